// activation(alpha * sum + beta * addend), on contiguous buffers.
#pragma once

#include "simd/functions.h"
#include "simd/update.h"

namespace dotgen {
namespace {

template <class T>
DOTGEN_INLINE T value_of(const Factor& factor) {
  return std::is_integral_v<T> ? T(factor.whole) : T(factor.real);
}

// The definitions are those of dotgen/core/activations.py. T is uint32_t for int32.
template <class T, class Apply>
void activate(const Epilogue& epilogue, const Apply& apply) {
  using V = Vector<T>;
  using Signed = Vector<std::conditional_t<std::is_integral_v<T>, int32_t, T>>;
  const V a = splat<V>(value_of<T>(epilogue.activation_alpha));
  const V b = splat<V>(value_of<T>(epilogue.activation_beta));
  const auto rectify = [](V x) { return Signed(x) < 0 ? V{} : x; };
  switch (epilogue.activation) {
    case Activation::kRelu:
      if (a[0] == 0) return apply(rectify);
      return apply([=](V x) { return Signed(x) < 0 ? a * x : x; });
    case Activation::kSquare:
      return apply([](V x) { return x * x; });
    case Activation::kLinear:
      return apply([=](V x) { return a * x + b; });
    case Activation::kBoundedRelu:
      return apply([=](V x) { return Signed(rectify(x)) > Signed(a) ? a : rectify(x); });
    default:
      break;
  }
  if constexpr (std::is_integral_v<T>) {
    if (epilogue.activation == Activation::kAbs) apply([](V x) { return Signed(x) < 0 ? -x : x; });
  } else {
    using F = Functions<T>;
    switch (epilogue.activation) {
      case Activation::kAbs:
        return apply([](V x) { return F::abs(x); });
      case Activation::kTanh:
        return apply([](V x) { return F::tanh(x); });
      case Activation::kElu:
        return apply([=](V x) { return x < 0 ? a * F::expm1(F::at_most(x, 0)) : x; });
      case Activation::kSoftRelu:
        return apply([=](V x) { return rectify(x) + F::log1p(F::exp(-F::abs(x))); });
      case Activation::kLogistic:
        return apply([](V x) { return F::logistic(x); });
      case Activation::kExp:
        return apply([](V x) { return F::exp(x); });
      case Activation::kSwish:
        return apply([=](V x) { return x * F::logistic(a * x); });
      case Activation::kDecay:
        return apply([](V x) {
          constexpr T kLeast = F::kSingle ? -87 : -708;
          return x < kLeast ? V{} : F::normal_exp(x < 0 ? F::at_least(x, kLeast) : V{});
        });
      case Activation::kTrustedLog:
        return apply([=](V x) { return x < a ? splat<V>(__builtin_nanf("")) : F::log(x); });
      default:
        break;
    }
  }
}

template <class T>
void finish_real(const Epilogue& epilogue, const char* sums, const char* addend, char* target,
                 Index count) {
  using V = Vector<T>;
  const T alpha = value_of<T>(epilogue.alpha), beta = value_of<T>(epilogue.beta);
  const auto apply = [&](auto function) {
    update_each<T>({sums, addend ? addend : sums, target, count},
                   [=](V x, V y) { return function(addend ? alpha * x + beta * y : alpha * x); });
  };
  if (epilogue.activation == Activation::kNone || (sizeof(T) != 4 && std::is_integral_v<T>))
    return apply([](V x) { return x; });
  if constexpr (sizeof(T) == 4 || std::is_floating_point_v<T>) activate<T>(epilogue, apply);
}

struct SwapParts {
  static constexpr unsigned source(int lane, int) { return lane ^ 1; }
};

template <class T>
void finish_complex(const Epilogue& epilogue, const char* sums, const char* addend, char* target,
                    Index count) {
  using V = Vector<T>;
  const auto scaled_by = [](const Factor& factor) {
    V imag;
    for (int lane = 0; lane < kLanesOf<V>; ++lane)
      imag[lane] = T(lane % 2 ? factor.imag : -factor.imag);
    const bool is_one = factor.real == 1 && factor.imag == 0;
    const T real = T(factor.real);
    return [=](V x) { return is_one ? x : real * x + imag * shuffle<SwapParts>(x, x); };
  };
  const auto alpha = scaled_by(epilogue.alpha), beta = scaled_by(epilogue.beta);
  update_each<T>({sums, addend ? addend : sums, target, 2 * count},
                 [=](V x, V y) { return addend ? alpha(x) + beta(y) : alpha(x); });
}

void finish_bool(const Epilogue&, const char* sums, const char* addend, char* target, Index count) {
  using V = Vector<uint8_t>;
  update_each<uint8_t>({sums, addend ? addend : sums, target, count},
                       [](V x, V y) { return V((x | y) != 0) & 1; });
}

Finish find_finish(DType accumulator) {
  switch (without_sign(accumulator)) {
    case DType::kBool:
      return finish_bool;
    case DType::kUInt8:
      return finish_real<uint8_t>;
    case DType::kUInt16:
      return finish_real<uint16_t>;
    case DType::kUInt32:
      return finish_real<uint32_t>;
    case DType::kUInt64:
      return finish_real<uint64_t>;
    case DType::kFloat32:
      return finish_real<float>;
    case DType::kFloat64:
      return finish_real<double>;
    case DType::kComplex64:
      return finish_complex<float>;
    default:
      return finish_complex<double>;
  }
}

}  // namespace
}  // namespace dotgen
