// What the cost model counts, and the cycles that each takes on one thread. The cycles are a
// least-squares fit of log time on Zen 4, over random contractions in every form and style.
#pragma once

namespace dotgen {

enum Weight {
  kBlocks,
  kCopies,      // arrays that go through a buffer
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
  kStridedLoads,    // the same, with rows far apart
  kL2Loads,
  kScatteredRows,  // elements of a that each need a cache line
  kConflicts,      // loads that compete for a cache set
  kPieces,         // runs that a copy moves
  kSingles,        // elements that it moves one by one
  kMovedBytes,
  kTransposedBytes,
  kTransposedRows,
  kL2BufferBytes,  // copied to or from a buffer too large for L1
  kL3BufferBytes,
  kRevisitedBytes,  // of results that are added to again
  kL2Lines,         // cache lines of an array that fits in L2
  kMiddleLines,     // of one a little larger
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
    370,    // kBlocks
    45,     // kCopies
    1.2,    // kTileCycles
    0.61,   // kLanesCycles
    0.4,    // kDotCycles
    4.6,    // kRuns
    23,     // kTiles
    4.2,    // kLanesTiles
    4.3,    // kDotTiles
    3.4,    // kStores
    4.3,    // kPartialStores
    6.8,    // kLanesStores
    9.1,    // kFolds
    0.031,  // kTileLoads
    1.8,    // kVectorLoads
    0.31,   // kPartialLoads
    0.99,   // kUnalignedLoads
    1.8,    // kStridedLoads
    0.24,   // kL2Loads
    0.37,   // kScatteredRows
    0.72,   // kConflicts
    1.3,    // kPieces
    1.7,    // kSingles
    0.1,    // kMovedBytes
    0.14,   // kTransposedBytes
    1.9,    // kTransposedRows
    0.019,  // kL2BufferBytes
    0.11,   // kL3BufferBytes
    0.04,   // kRevisitedBytes
    0.17,   // kL2Lines
    0.51,   // kMiddleLines
    1.3,    // kMiddleRuns
    3.9,    // kLines
    8,      // kJumpyLines
    0.64,   // kWrittenLines
    9.9,    // kFarLines
    4.9,    // kLineRuns
    11,     // kFarRuns
    7,      // kFetchedLines
    14,     // kFarFetchedLines
    1.6,    // kFetchedRuns
};

}  // namespace dotgen
