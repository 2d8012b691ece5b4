// Which element each lane holds in mma.sync and ldmatrix, from the PTX manual's figures.
// tests/routes/test_cuda_layouts.py checks every function here against CuTe.
#pragma once

struct Cell {
  int row, column;
};

// A lane holds 4 registers of A and 2 of B, with `packed` items in each: 1 for TF32 and doubles, 2
// for halves and 4 for bytes. The column is k in both.
constexpr Cell cell_of_a(int lane, int item, int packed) {
  const int reg = item / packed;
  return {lane / 4 + reg % 2 * 8, (reg / 2 * 4 + lane % 4) * packed + item % packed};
}

constexpr Cell cell_of_b(int lane, int item, int packed) {
  return {lane / 4, (item / packed * 4 + lane % 4) * packed + item % packed};
}

constexpr Cell cell_of_c(int lane, int item) {
  return {lane / 4 + item / 2 * 8, lane % 4 * 2 + item % 2};
}

// The source of a lane's 16-bit item: the row is the lane that gave its address.
constexpr Cell cell_of_matrices(int lane, int item, bool transposed) {
  const int first = item / 2 * 8, along = lane % 4 * 2 + item % 2;
  return transposed ? Cell{first + along, lane / 4} : Cell{first + lane / 4, along};
}
