// The arithmetic of mma.sync, on the registers of a whole warp.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#include "layouts.h"
#include "runtime.h"

struct MmaOperands {
  void* c;
  const void *a, *b;
};

template <class T>
T item_at(const void* registers, int item) {
  T value;
  std::memcpy(&value, static_cast<const char*>(registers) + item * sizeof(T), sizeof(T));
  return value;
}

inline float float_of_bits(uint32_t bits) { return item_at<float>(&bits, 0); }

inline float float_of_half(uint16_t bits) {
  const uint32_t sign = uint32_t{bits} >> 15 << 31, rest = (bits & 0x7fffu) << 13;
  const float magnitude =
      rest >> 23 == 31 ? float_of_bits(rest | 0x7f800000) : float_of_bits(rest) * 0x1p112f;
  return sign ? -magnitude : magnitude;
}

// PTX leaves the rounding open, but tensor cores have been found to truncate a float sum.
inline void add_to(float& sum, double products) {
  const double exact = sum + products;
  sum = exact;
  if (std::isfinite(sum) && std::fabs(sum) > std::fabs(exact)) sum = std::nextafter(sum, 0.0f);
}

template <class Sum, class Wide>
void add_to(Sum& sum, Wide products) {
  sum += products;
}

// The products are exact, and are added in `Wide`.
template <class Sum, class Wide, int Packed, class ReadA, class ReadB>
void multiply_fragments(const MmaOperands* lanes, ReadA read_a, ReadB read_b) {
  constexpr int depth = 8 * Packed;
  Wide a[16][depth], b[depth][8], c[16][8] = {};
  for (int lane = 0; lane < 32; ++lane) {
    for (int item = 0; item < 4 * Packed; ++item) {
      const Cell cell = cell_of_a(lane, item, Packed);
      a[cell.row][cell.column] = read_a(lanes[lane].a, item);
    }
    for (int item = 0; item < 2 * Packed; ++item) {
      const Cell cell = cell_of_b(lane, item, Packed);
      b[cell.column][cell.row] = read_b(lanes[lane].b, item);
    }
  }
  for (int row = 0; row < 16; ++row) {
    for (int k = 0; k < depth; ++k) {
      for (int column = 0; column < 8; ++column) c[row][column] += a[row][k] * b[k][column];
    }
  }
  for (int lane = 0; lane < 32; ++lane) {
    for (int item = 0; item < 4; ++item) {
      const Cell cell = cell_of_c(lane, item);
      add_to(static_cast<Sum*>(lanes[lane].c)[item], c[cell.row][cell.column]);
    }
  }
}

inline void multiply_fragments(const MmaOperands* lanes, int a_type, int b_type) {
  const auto half = [](const void* r, int i) { return float_of_half(item_at<uint16_t>(r, i)); };
  const auto bfloat = [](const void* r, int i) {
    return float_of_bits(uint32_t{item_at<uint16_t>(r, i)} << 16);
  };
  const auto tf32 = [](const void* r, int i) {
    return float_of_bits(item_at<uint32_t>(r, i) & 0xffffe000);
  };
  const auto byte = [](int type) {
    return [type](const void* r, int i) -> int {
      return type == kMmaSigned ? item_at<int8_t>(r, i) : item_at<uint8_t>(r, i);
    };
  };
  switch (a_type) {
    case kMmaHalf:
      return multiply_fragments<float, double, 2>(lanes, half, half);
    case kMmaBFloat:
      return multiply_fragments<float, double, 2>(lanes, bfloat, bfloat);
    case kMmaTf32:
      return multiply_fragments<float, double, 1>(lanes, tf32, tf32);
    case kMmaDouble:
      return multiply_fragments<double, double, 1>(lanes, item_at<double>, item_at<double>);
    default:
      return multiply_fragments<uint32_t, int, 4>(lanes, byte(a_type), byte(b_type));
  }
}
