// A tile's product on the tensor cores: each warp keeps a rectangle of 16 x 8 sums in registers.
#pragma once

#include "tiled/fragments.cuh"

// The parts that a register is multiplied in. A complex number has its real and imaginary parts.
// A float in three products has its leading bits, the rest, and the leading bits again but zero if
// it is not finite: the small terms must not turn an infinite product into a nan.
template <class Item, int Products, bool Conjugate, class Register>
DEVICE auto part_of(Register x, int part) {
  if constexpr (is_complex<Item>) {
    return part == 0 ? x.real : Conjugate ? -x.imag : x.imag;
  } else if constexpr (Products == 3) {
    const float value = bit_cast<float>(x);
    const bool finite = (x & 0x7f800000) != 0x7f800000;
    const u32 leading = finite ? x & 0xffffe000 : 0;
    if (part == 0) return finite ? leading : bit_cast<u32>(value + value);
    return part == 2 ? leading : finite ? round_to_tf32(value - bit_cast<float>(leading)) : 0;
  } else if constexpr (is_same<Item, float>) {
    return round_to_tf32(bit_cast<float>(x));
  } else {
    return x;
  }
}

template <class Config>
struct Mma {
  using M = typename Config::M;
  using N = typename Config::N;
  using A = typename M::Item;
  using B = typename N::Item;
  using Lhs = Fragments<M, Config::depth, true>;
  using Rhs = Fragments<N, Config::depth, false>;
  static constexpr bool complex = is_complex<A> || is_complex<B>;
  using Part = Either<sizeof(A) == 1, i32, Either<(sizeof(A) > 4), double, float>>;
  using Partial = Either<complex, Complex<double>, Part>;
  using Operand = Either<(sizeof(A) > 4), double, u32>;

  struct Rows {
    static constexpr int count = Lhs::blocks, run = 1;
    const Lhs fragments{thread_index() / 32 % M::warps, thread_index() % 32};
    DEVICE u32 row(int i) const { return fragments.row(i, thread_index() % 32 / 4); }
  };

  struct Columns {
    static constexpr int count = 2 * Rhs::blocks, run = Rhs::interleaved ? 1 : 2;
    const Rhs fragments{thread_index() / 32 / M::warps, thread_index() % 32};
    DEVICE u32 row(int j) const { return fragments.row(j / 2, thread_index() % 4 * 2 + j % 2); }
  };

  const Rows rows{};
  const Columns columns{};
  Part sums[complex ? 2 : 1][Lhs::blocks / 2][Rhs::blocks][4] = {};

  DEVICE Partial sum(int i, int j) const {
    const int item = i % 2 * 2 + j % 2;
    if constexpr (complex) {
      return {sums[0][i / 2][j / 2][item], sums[1][i / 2][j / 2][item]};
    } else {
      return sums[0][i / 2][j / 2][item];
    }
  }

  // into += (part PartA of a's i-th 16 rows) * (part PartB of b's j-th 8), or -= if Negate.
  template <int PartA, int PartB, bool Negate = false, class Left, class Right>
  static DEVICE void add_block(Part (&into)[4], const Left& a, int i, const Right& b, int j) {
    constexpr int products = Config::products;
    Operand left[4], right[2];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      left[r] = part_of<A, products, Config::conjugate_lhs>(a[2 * i + r % 2][r / 2], PartA);
    }
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      right[r] = part_of<B, products, Config::conjugate_rhs>(b[j][r], PartB);
      if constexpr (Negate) right[r] = -right[r];
    }
    mma<Either<complex, double, A>, B>(into, left, right);
  }

  template <int Into, int PartA, int PartB, bool Negate = false, class Left, class Right>
  DEVICE void add_product(const Left& a, const Right& b) {
#pragma unroll
    for (int i = 0; i < Lhs::blocks / 2; ++i) {
#pragma unroll
      for (int j = 0; j < Rhs::blocks; ++j) {
        add_block<PartA, PartB, Negate>(sums[Into][i][j], a, i, b, j);
      }
    }
  }

  // Tensor cores truncate a float sum, a bias that grows with every step. So each step starts from
  // zero, and joins the sums by an ordinary addition (Ootomo and Yokota, 2022).
  template <class Left, class Right>
  DEVICE void add_three_products(const Left& a, const Right& b) {
#pragma unroll
    for (int i = 0; i < Lhs::blocks / 2; ++i) {
#pragma unroll
      for (int j = 0; j < Rhs::blocks; ++j) {
        Part step[4] = {};
        add_block<1, 2>(step, a, i, b, j);
        add_block<2, 1>(step, a, i, b, j);
        add_block<0, 0>(step, a, i, b, j);
#pragma unroll
        for (int r = 0; r < 4; ++r) sums[0][i][j][r] += step[r];
      }
    }
  }

  DEVICE void multiply(u32 lhs, u32 rhs) {
    // Unrolled, the parts of two steps of three products would not fit in the registers.
#pragma unroll(Config::products == 3 ? 1 : Config::depth)
    for (int k = 0; k < Config::depth; k += Lhs::step) {
      typename Lhs::Register a[Lhs::blocks][2];
      typename Rhs::Register b[Rhs::blocks][2];
      rows.fragments.load(a, lhs, k);
      columns.fragments.load(b, rhs, k);
      if constexpr (Config::products == 3) {
        add_three_products(a, b);
      } else {
        add_product<0, 0, 0>(a, b);
      }
      if constexpr (is_complex<A>) add_product<1, 1, 0>(a, b);
      if constexpr (is_complex<B>) add_product<1, 0, 1>(a, b);
      if constexpr (is_complex<A> && is_complex<B>) add_product<0, 1, 1, true>(a, b);
    }
  }
};
