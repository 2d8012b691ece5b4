// What the cost model counts, and the cycles that each takes on one thread. The cycles are a
// least-squares fit of log time on Zen 4, over random contractions in every form and style.
#pragma once

namespace dotgen {

enum Weight {
  kBlocks,
  kCopies,  // arrays that go through a buffer
  kTileCycles,  // the bound from multiply-adds, loads and latency
  kLanesCycles,
  kDotCycles,
  kRuns,  // of the sum, in each tile
  kTiles,
  kLanesTiles,
  kDotTiles,
  kStores,
  kPartialStores,
  kLanesStores,
  kFolds,  // of a vector into one number
  kTileLoads,
  kVectorLoads,  // in lanes and dots
  kPartialLoads,
  kUnalignedLoads,  // from an array in place
  kStridedLoads,  // the same, with rows far apart
  kL2Loads,
  kScatteredRows,  // elements of a that each need a cache line
  kConflicts,  // loads that compete for a cache set
  kPieces,  // runs that a copy moves
  kSingles,  // elements that it moves one by one
  kMovedBytes,
  kTransposedBytes,
  kTransposedRows,
  kL2BufferBytes,  // copied to or from a buffer too large for L1
  kL3BufferBytes,
  kRevisitedBytes,  // of results that are added to again
  kL2Lines,  // cache lines of an array that fits in L2
  kMiddleLines,  // of one a little larger
  kMiddleRuns,
  kLines,  // of a large one, not fetched ahead
  kJumpyLines,
  kWrittenLines,
  kFarLines,  // more, where it is not in L3
  kLineRuns,  // places where such lines start afresh
  kFarRuns,
  kFetchedLines,  // from here on: what is fetched ahead
  kFarFetchedLines,
  kFetchedRuns,
  kWeights,
};

constexpr double kCycles[kWeights] = {
  340,  // kBlocks
  56,  // kCopies
  1.1,  // kTileCycles
  0.98,  // kLanesCycles
  0.74,  // kDotCycles
  5.7,  // kRuns
  18,  // kTiles
  3.9,  // kLanesTiles
  4.6,  // kDotTiles
  2.3,  // kStores
  5.9,  // kPartialStores
  5.5,  // kLanesStores
  8,  // kFolds
  0.021,  // kTileLoads
  0.98,  // kVectorLoads
  0.33,  // kPartialLoads
  0.52,  // kUnalignedLoads
  0.81,  // kStridedLoads
  0.25,  // kL2Loads
  0.28,  // kScatteredRows
  0.52,  // kConflicts
  1.2,  // kPieces
  1.7,  // kSingles
  0.094,  // kMovedBytes
  0.13,  // kTransposedBytes
  1.3,  // kTransposedRows
  0.014,  // kL2BufferBytes
  0.11,  // kL3BufferBytes
  0.043,  // kRevisitedBytes
  1.1,  // kL2Lines
  0.32,  // kMiddleLines
  0.66,  // kMiddleRuns
  0.2,  // kLines
  16,  // kJumpyLines
  0.59,  // kWrittenLines
  10,  // kFarLines
  4.4,  // kLineRuns
  9.4,  // kFarRuns
  3,  // kFetchedLines
  5,  // kFarFetchedLines
  3,  // kFetchedRuns
};

}  // namespace dotgen
