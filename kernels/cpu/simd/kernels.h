// The interface between the planner and the code that is built once for each instruction set.
//
// The files in isa/ are compiled with that set's flags. They must define no inline function or
// template that another file could share, or the linker might pick their copy for a processor that
// cannot run it. So this header is plain data, and the rest of simd/ has internal linkage.
#pragma once

#include "dtype.h"

namespace dotgen {

// Which group of modes lies along the lanes of a vector.
enum class Form {
  kTile,   // columns: an element of a is broadcast against vectors of b
  kLanes,  // batch: each lane holds its own small product
  kDot,    // k: the lanes are added up at the end
  kCopy,   // nothing is multiplied or summed
};

// What one lane computes. In the kinds from kPairs to kGradualBFloat16, a 32-bit lane holds several
// terms of the sum.
enum class Arithmetic {
  kBool,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
  kWidenedFloat16,  // b is of halves, which become float32 in registers
  kWidenedBFloat16,
  kBothFloat16,  // a is too
  kBothBFloat16,
  kRoundedFloat16,  // a product of halves with nothing to sum, stored as a half
  kRoundedBFloat16,
  kPairs,            // two int16
  kQuads,            // four bytes, right modulo 256
  kBits,             // 32 bools
  kBFloat16,         // two bfloat16, on an instruction that flushes subnormals
  kGradualBFloat16,  // the same with subnormals kept, at half the rate
  kMaxPlusFloat32,   // the semirings, from here on
  kMaxPlusFloat64,
  kMinPlusFloat32,
  kMinPlusFloat64,
  kMaxTimesFloat32,
  kMaxTimesFloat64,
  kLogFloat32,
  kLogFloat64,
  kTaggedFloat32,
  kTaggedFloat64,
  kMaxPlusInt64,
  kMinPlusInt64,
  kMaxTimesInt64,
  kCount,
};

// Where a block of an operand lies. Offsets and steps are in bytes. The group along the lanes has
// no table: it is contiguous, and kernels read it in whole vectors, past its end if need be.
struct View {
  const Index* batch;
  const Index* free;  // the rows of a, the columns of b
  const Index* runs;  // k is a list of runs of equal length
  Index k_step;       // within a run: from term to term, or in a dot from vector to vector
  Index panel_step;   // in b of a tile, from one tile's columns to the next
};

// The commonest epilogues, which a tile of floats applies in registers if it holds the whole sum.
struct ShortEpilogue {
  const Index *batch, *rows;  // of the addend, or null if there is none
  bool repeats;     // the addend has one value for all columns, and is otherwise contiguous
  bool is_one_row;  // it is the same for all rows
  bool rectifies;
};

// c[batch, row, col] = sum over k of a[batch, row, k] * b[batch, col, k], for one block.
struct Product {
  View a, b;
  const Index *c_batch, *c_rows, *c_cols;
  Index run_length;
  bool conjugate_a, conjugate_b;
  bool a_is_real;  // so that a sum of complex numbers never multiplies an infinity by 0
  ShortEpilogue epilogue;
};

struct Range {
  Index begin, end;
};

// A part of a block that tiles of one shape cover. Only its last vector may be partly filled.
struct Patch {
  Range batch, rows, cols, runs;
  Index first_panel;
};

// The cache lines of the next block. Kernels ask for them at an even pace while they work on this
// one, so that memory and arithmetic are busy at once, however scattered the lines are.
struct Lookahead {
  const char* const* lines;
  Index count, done;
  Index cycles;  // of work so far in this block, roughly
  Index pace;    // lines for each 2^16 cycles
};

// For a block that will take about `cycles`, or 0 if that is not known yet.
static constexpr Index pace_for(Index lines, Index cycles) {
  return cycles ? (lines << 16) / cycles + 1 : 0;
}

struct Pointers {
  const char *a, *b, *addend;
  char* c;
  bool accumulate;  // add to c
  bool bypasses;    // rows of c start on cache lines, and may go straight to memory
  Lookahead* ahead;
};

using Kernel = void (*)(const Product&, const Patch&, const Pointers&);

// Returns the kernel with a tile of `rows` by `cols`, or null. The columns of a kTile count
// vectors. If a shape exists, so does every smaller one.
using FindKernel = Kernel (*)(Form, Arithmetic, int rows, int cols);
constexpr int kMaxTileRows = 8, kMaxTileCols = 4;
// A kLanes kernel of one row and one column takes this many vectors at a time.
constexpr int kLoneVectors = 4;

struct Products {
  Index vector_bytes;
  FindKernel find;
  Kernel (*find_outer)(Arithmetic);  // for those of a tile that have one term in a lane
};

struct Offsets {
  Index source, target;
};

struct OffsetTable {
  const Offsets* at;
  Index size;
};

using Convert = void (*)(const char* source, char* target, Index count);

// Moves one piece for each triple of entries, whose offsets add up.
struct Copy {
  OffsetTable inner, cross, outer;
  Index piece_bytes;
  const Index* lengths;  // for each inner entry, where the pieces differ in size
  Convert convert;       // for `converted_runs`, whose pieces have this many elements
  Index piece_elements;
};

// A transpose between this many pixels or more, of up to four channels, has kernels of its own.
constexpr Index kFewestPixels = 16;

using CopyKernel = void (*)(const Copy&, const char* source, char* target, Lookahead&);
// Turns `groups` x terms x `width` narrow elements into `groups` x `width` lanes. Returns whether
// the block needs the arithmetic that keeps subnormals and raises flags.
using Condense = bool (*)(const char* source, char* target, Index groups, Index width);
// `addend` may be null, and `target` may be `sums`.
using Finish = void (*)(const Epilogue&, const char* sums, const char* addend, char* target,
                        Index count);

struct Moves {
  CopyKernel (*runs)(Index piece_bytes);  // 0 if the lengths differ
  CopyKernel converted_runs;
  // For a copy whose inner entries are neighbours in the target, and cross entries in the source.
  CopyKernel (*transpose)(const Copy&);
  // For a copy whose pieces each repeat one element of this size.
  CopyKernel (*fill)(Index size);
  Convert (*convert)(DType source, DType target);
  Condense (*condense)(Arithmetic);
  Finish (*finish)(DType accumulator);
  Convert (*conjugate)(DType);
};

// Those of one `Arithmetic` of a semiring.
struct SemiringKernels {
  FindKernel find;
  Finish combine;  // the semiring's sum of the sums and the addend
};

namespace baseline {
extern const SemiringKernels* const semirings;
extern const Products products;
extern const Moves moves;
}  // namespace baseline

namespace avx2 {
extern const SemiringKernels* const semirings;
extern const Products products, halves;
extern const Moves moves;
}  // namespace avx2

namespace avx512 {
extern const SemiringKernels* const semirings;
extern const Products products, halves;
extern const Moves moves;
Kernel find_vnni_kernel(Form, Arithmetic, int rows, int cols);
Kernel find_bfloat16_kernel(Form, Arithmetic, int rows, int cols);
}  // namespace avx512

}  // namespace dotgen
