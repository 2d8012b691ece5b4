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
  kUnalignedStores,
  kOuterRows,
  kOuterVectors,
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
  kTransposedElements,
  kTransposedRows,
  kPixelBytes,  // transposed to or from a few channels
  kConvertedBytes,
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
  kFarJumpyLines,
  kFarWrittenLines,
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
    150,     // kBlocks
    28,      // kCopies
    0.97,    // kTileCycles
    1,       // kLanesCycles
    0.86,    // kDotCycles
    5.6,     // kRuns
    4.7,     // kTiles
    0.97,    // kLanesTiles
    7,       // kDotTiles
    3.4,     // kStores
    5.2,     // kPartialStores
    5,       // kLanesStores
    0.28,    // kUnalignedStores
    12,      // kOuterRows
    2.4,     // kOuterVectors
    6.7,     // kFolds
    0.013,   // kTileLoads
    0.4,     // kVectorLoads
    0.22,    // kPartialLoads
    0.18,    // kUnalignedLoads
    0.22,    // kStridedLoads
    0.074,   // kL2Loads
    0.16,    // kScatteredRows
    0.62,    // kConflicts
    1.1,     // kPieces
    1.8,     // kSingles
    0.078,   // kMovedBytes
    0.11,    // kTransposedBytes
    0.054,   // kTransposedElements
    1.1,     // kTransposedRows
    0.2,     // kPixelBytes
    0.11,    // kConvertedBytes
    0.0099,  // kL2BufferBytes
    0.066,   // kL3BufferBytes
    0.036,   // kRevisitedBytes
    0.53,    // kL2Lines
    1.2,     // kMiddleLines
    1,       // kMiddleRuns
    1.7,     // kLines
    2.2,     // kJumpyLines
    0.72,    // kWrittenLines
    12,      // kFarLines
    13,      // kFarJumpyLines
    16,      // kFarWrittenLines
    3.8,     // kLineRuns
    10,      // kFarRuns
    3,       // kStreamedLines
    7.1,     // kFarStreamedLines
    31,      // kStreamedRuns
    140,     // kBrokenStreams
    7.3,     // kFetchedLines
    3.4,     // kFarFetchedLines
    5.9,     // kFetchedRuns
};

}  // namespace dotgen
