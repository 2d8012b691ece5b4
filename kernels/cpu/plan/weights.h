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
  kStreamedLines,  // from here on: traffic that overlaps with the rest
  kFarStreamedLines,
  kStreamedRuns,
  kBrokenStreams,
  kFetchedLines,
  kFarFetchedLines,
  kFetchedRuns,
  kWeights,
};

constexpr double kCycles[kWeights] = {
    320,    // kBlocks
    49,     // kCopies
    1.2,    // kTileCycles
    0.7,    // kLanesCycles
    0.56,   // kDotCycles
    5.5,    // kRuns
    22,     // kTiles
    1.6,    // kLanesTiles
    6.5,    // kDotTiles
    3.6,    // kStores
    5.1,    // kPartialStores
    8,      // kLanesStores
    8.2,    // kFolds
    0.018,  // kTileLoads
    1.6,    // kVectorLoads
    0.25,   // kPartialLoads
    1,      // kUnalignedLoads
    1.4,    // kStridedLoads
    0.3,    // kL2Loads
    0.4,    // kScatteredRows
    0.96,   // kConflicts
    1.4,    // kPieces
    2.2,    // kSingles
    0.11,   // kMovedBytes
    0.15,   // kTransposedBytes
    2.1,    // kTransposedRows
    0.016,  // kL2BufferBytes
    0.098,  // kL3BufferBytes
    0.054,  // kRevisitedBytes
    0.26,   // kL2Lines
    0.29,   // kMiddleLines
    1.6,    // kMiddleRuns
    1.5,    // kLines
    0.75,   // kJumpyLines
    0.7,    // kWrittenLines
    18,     // kFarLines
    3.7,    // kLineRuns
    21,     // kFarRuns
    0.21,   // kStreamedLines
    14,     // kFarStreamedLines
    26,     // kStreamedRuns
    400,    // kBrokenStreams
    7.5,    // kFetchedLines
    12,     // kFarFetchedLines
    2.5,    // kFetchedRuns
};

}  // namespace dotgen
