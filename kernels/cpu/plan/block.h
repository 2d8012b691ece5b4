// The offset tables and the kernels for every shape of block that a step has.
#pragma once

#include <forward_list>
#include <memory>
#include <vector>

#include "plan/blocking.h"
#include "plan/transfer.h"

namespace dotgen {

struct Operand {
  bool is_in_place = false;
  // Kernels read whole vectors. If this many bytes from the start of a block would pass the end of
  // the array's last page, the block is packed after all. It is 0 if they read nothing extra.
  Index reach = 0;
  View in_place{}, packed{};
  Transfer transfer;
  std::vector<Index> lines;  // to fetch ahead
  Index buffer_bytes = 0;
  bool has_padding = false;

  // Where a lane holds several terms, the buffer may be condensed into a second one.
  Condense condense = nullptr;
  Index groups = 0, width = 0;
  bool needs_zeros = false;  // in the spare terms of a word, and wherever else condensing looks
};

struct Result {
  const Index *batch, *rows, *cols;  // into the result itself, or into a buffer of sums
  ShortEpilogue epilogue{};
  Index elements;
  Transfer out, addend;
  std::vector<Index> lines;  // to fetch ahead
};

struct Call {
  Kernel kernel, gradual_kernel;  // the second for bfloat16 blocks with extreme numbers
  Patch patch;
};

struct Block {
  const Operand* operands[2];
  const Result* result;
  Product product;  // with each operand in its usual place
  std::vector<Call> calls;
};

// A block's shape is a mask, with a bit for each ragged loop in whose last block it lies.
class Blocks {
 public:
  Blocks(const Blocking& blocking, const Contraction& contraction);
  Blocks(const Blocks&) = delete;

  const Block& operator[](unsigned shape) const { return blocks_[shape]; }
  unsigned size() const { return static_cast<unsigned>(blocks_.size()); }

 private:
  friend class BlockBuilder;

  Index* new_table(Index size);

  std::vector<Block> blocks_;
  std::forward_list<Operand> operands_;
  std::forward_list<Result> results_;
  std::forward_list<std::unique_ptr<Index[]>> tables_;
  Index *next_ = nullptr, room_ = 0;  // in the newest of those
};

// The bit of each loop in a block's shape, or 0.
using RaggedBits = SmallVector<unsigned, 8>;
RaggedBits ragged_bits(const Blocking& blocking);

}  // namespace dotgen
