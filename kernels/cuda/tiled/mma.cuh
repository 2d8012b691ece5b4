// A tile's product on the tensor cores: each warp keeps a rectangle of 16 x 8 sums in registers.
#pragma once

#include "tiled/fragments.cuh"

constexpr float kLowestFloat = -0x1.fffffep127f;

// The parts that a register is multiplied in. A complex number has its real and imaginary parts.
// A float in three products has its leading bits and the rest, which is a nan unless it is finite.
template <class Item, int Products, bool Conjugate, class Register>
DEVICE auto part_of(Register x, int part) {
  if constexpr (is_complex<Item>) {
    return part == 0 ? x.real : Conjugate ? -x.imag : x.imag;
  } else if constexpr (Products == 3) {
    // The addition makes any nan a quiet one, which is still a nan without its last bits.
    const float value = bit_cast<float>(x) + 0.0f;
    const u32 leading = bit_cast<u32>(value) & 0xffffe000;
    return part == 0 ? leading : bit_cast<u32>(value - bit_cast<float>(leading));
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
  using Part = Either<is_one_of<A, i8, u8>, i32, Either<(sizeof(A) > 4), double, float>>;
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

  DEVICE u32 column_lane() const { return thread_index() % 4; }

  DEVICE Partial sum(int i, int j) const {
    const int item = i % 2 * 2 + j % 2;
    if constexpr (complex) {
      return {sums[0][i / 2][j / 2][item], sums[1][i / 2][j / 2][item]};
    } else {
      return sums[0][i / 2][j / 2][item];
    }
  }

  // The instruction for float8 needs sm_89, and its sums may keep fewer bits than a float has. So a
  // step becomes two of float16. Each takes the same half of k from both operands.
  static DEVICE void add_widened(Part (&into)[4], const u32 (&a)[4], const u32 (&b)[2]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      u32 left[4], right[2];
#pragma unroll
      for (int r = 0; r < 4; ++r) left[r] = widened_pair<A>(a[2 * half + r % 2], r / 2);
#pragma unroll
      for (int r = 0; r < 2; ++r) right[r] = widened_pair<B>(b[half], r);
      mma<Half, Half>(into, left, right);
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
    if constexpr (is_float8<A>) {
      add_widened(into, left, right);
    } else {
      mma<Either<complex, double, A>, B>(into, left, right);
    }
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

  // Adds the products of one run's steps to `into`, for 16 rows of lhs.
  template <int PartA, int PartB, class Left, class Right>
  static DEVICE void add_strip(Part (&into)[Rhs::blocks][4], const Left& a, const Right& b) {
#pragma unroll
    for (int s = 0; s < Config::run; ++s) {
#pragma unroll
      for (int j = 0; j < Rhs::blocks; ++j) add_block<PartA, PartB>(into[j], a[s], 0, b[s], j);
    }
  }

  // Tensor cores truncate a float sum, a bias that grows with every step. So each run of steps
  // starts from zero, and joins the sums by an ordinary addition (Ootomo and Yokota, 2022).
  DEVICE void add_run(u32 lhs, u32 rhs, int k) {
    u32 b[Config::run][Rhs::blocks][2];
#pragma unroll
    for (int s = 0; s < Config::run; ++s) columns.fragments.load(b[s], rhs, k + s * Rhs::step);
#pragma unroll
    for (int i = 0; i < Lhs::blocks / 2; ++i) {
      u32 a[Config::run][2][2];
#pragma unroll
      for (int s = 0; s < Config::run; ++s)
        rows.fragments.load(a[s], lhs, k + s * Lhs::step, 2 * i);
      float run[Rhs::blocks][4] = {};
      if constexpr (Config::products == 3) {
        add_strip<1, 0>(run, a, b);
        add_strip<0, 1>(run, a, b);
        // The small terms are a nan just where the leading ones are not finite. Any finite number
        // in its place leaves the choice between an infinity and a nan to those.
#pragma unroll
        for (int x = 0; x < 4 * Rhs::blocks; ++x) {
          run[x / 4][x % 4] = fmax(run[x / 4][x % 4], kLowestFloat);
        }
      }
      add_strip<0, 0>(run, a, b);
#pragma unroll
      for (int x = 0; x < 4 * Rhs::blocks; ++x) sums[0][i][x / 4][x % 4] += run[x / 4][x % 4];
    }
  }

  DEVICE void add_step(u32 lhs, u32 rhs, int k) {
    typename Lhs::Register a[Lhs::blocks][2];
    typename Rhs::Register b[Rhs::blocks][2];
    rows.fragments.load(a, lhs, k);
    columns.fragments.load(b, rhs, k);
    add_product<0, 0, 0>(a, b);
    if constexpr (is_complex<A>) add_product<1, 1, 0>(a, b);
    if constexpr (is_complex<B>) add_product<1, 0, 1>(a, b);
    if constexpr (is_complex<A> && is_complex<B>) add_product<0, 1, 1, true>(a, b);
  }

  DEVICE void multiply(u32 lhs, u32 rhs) {
    if constexpr (Config::run > 0) {
      // Unrolled, the compiler would fill every register with the next run's operands.
#pragma unroll 1
      for (int k = 0; k < Config::depth; k += Config::run * Lhs::step) add_run(lhs, rhs, k);
    } else {
#pragma unroll
      for (int k = 0; k < Config::depth; k += Lhs::step) add_step(lhs, rhs, k);
    }
  }
};
