// The element types. Nothing here emits code, so files built for any instruction set include it.
#pragma once

#include <cstdint>

namespace dotgen {

using Index = std::int64_t;

enum class Bool : std::uint8_t {};
enum class Float8E4M3 : std::uint8_t {};
enum class Float8E5M2 : std::uint8_t {};
enum class Float16 : std::uint16_t {};
enum class BFloat16 : std::uint16_t {};
template <class T>
struct ComplexOf {
  T real, imag;
};

template <class... Types>
struct TypeList {};

// The type of each DType from kBool on. Sizes and the table of conversions follow from this list.
using Elements = TypeList<Bool, std::int8_t, std::int16_t, std::int32_t, std::int64_t, std::uint8_t,
                          std::uint16_t, std::uint32_t, std::uint64_t, Float8E4M3, Float8E5M2,
                          Float16, BFloat16, float, double, ComplexOf<float>, ComplexOf<double>>;

// In the order of `dotgen.core.dtypes.CODES`. kNone stands for an array that a step lacks.
enum class DType : int {
  kNone = -1,
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat8E4M3,
  kFloat8E5M2,
  kFloat16,
  kBFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};
constexpr int kDTypeCount = static_cast<int>(DType::kComplex128) + 1;

template <class... Types>
static constexpr Index size_of(DType type, TypeList<Types...>) {
  static_assert(sizeof...(Types) == kDTypeCount);
  constexpr int kSizes[] = {0, sizeof(Types)...};
  return kSizes[static_cast<int>(type) + 1];
}
static constexpr Index size_of(DType type) { return size_of(type, Elements{}); }
static constexpr bool is_integer(DType type) {
  return type >= DType::kInt8 && type <= DType::kUInt64;
}
static constexpr bool is_complex(DType type) { return type >= DType::kComplex64; }
static constexpr bool is_inexact(DType type) { return type > DType::kUInt64; }
// Such a float is only stored. Its sums are float32.
static constexpr bool is_narrow(DType type) { return is_inexact(type) && type < DType::kFloat32; }

// Arithmetic modulo 2^bits is the same with or without a sign, so kernels know unsigned types only.
static constexpr DType without_sign(DType type) {
  const bool is_signed = type >= DType::kInt8 && type <= DType::kInt64;
  return is_signed ? static_cast<DType>(static_cast<int>(type) + 4) : type;
}

// In the order of `dotgen.core.activations.DEFINITIONS`.
enum class Activation : int {
  kNone,
  kRelu,
  kTanh,
  kElu,
  kSquare,
  kAbs,
  kLinear,
  kBoundedRelu,
  kSoftRelu,
  kLogistic,
  kExp,
  kSwish,
  kDecay,
  kTrustedLog,
};

// In the order of `dotgen.core.semirings.CODES`.
enum class Semiring : int { kOrdinary, kMaxPlus, kMinPlus, kMaxTimes, kLog, kTagged, kMendedLog };

// A number in the epilogue. An integer accumulator reads `whole`, which is exact modulo 2^64.
struct Factor {
  double real = 1, imag = 0;
  std::uint64_t whole = 1;
};

// activation(alpha * sum + beta * addend)
struct Epilogue {
  Factor alpha, beta;
  Activation activation = Activation::kNone;
  Factor activation_alpha, activation_beta;
};

}  // namespace dotgen
