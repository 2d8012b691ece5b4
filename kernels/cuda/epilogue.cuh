// activation(alpha * sum + beta * addend), as dotgen/core/activations.py defines it.
#pragma once

#include "access.cuh"
#include "semirings.cuh"

enum Activation {
  kGivenAtRunTime = -1,
  kNoActivation,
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
  kTrustedLog
};

template <class T>
DEVICE T logistic(T x) {
  const T decay = exp(-fabs(x));
  return (x < 0 ? decay : T{1}) / (1 + decay);
}

// Every comparison is written so that a nan passes through.
template <class T>
DEVICE T activate(int activation, T x, T alpha, T beta) {
  // clang-format off
  switch (activation) {
    case kRelu: return x < 0 ? (alpha != 0 ? alpha * x : T{0}) : x;
    case kTanh: return tanh(x);
    case kElu: return x < 0 ? alpha * expm1(x) : x;
    case kSquare: return x * x;
    case kAbs: return fabs(x);
    case kLinear: return alpha * x + beta;
    case kBoundedRelu: x = x < 0 ? T{0} : x; return x > alpha ? alpha : x;
    case kSoftRelu: return (x < 0 ? T{0} : x) + log1p(exp(-fabs(x)));
    case kLogistic: return logistic(x);
    case kExp: return exp(x);
    case kSwish: return x * logistic(alpha * x);
    case kDecay: return exp(fmin(x, T{0}));
    case kTrustedLog: return x < alpha ? not_a_number<T>() : log(x);
    default: return x;
  }
  // clang-format on
}

// For int32, whose sums are held unsigned.
DEVICE u32 activate(int activation, u32 x, u32 alpha, u32 beta) {
  const bool negative = static_cast<i32>(x) < 0;
  // clang-format off
  switch (activation) {
    case kRelu: return negative ? alpha * x : x;
    case kSquare: return x * x;
    case kAbs: return negative ? 0 - x : x;
    case kLinear: return alpha * x + beta;
    case kBoundedRelu: return lesser<i32>(negative ? 0 : x, alpha);
    default: return x;
  }
  // clang-format on
}

template <class Config>
DEVICE Value<typename Config::Out> finish(const Formula& formula, typename Config::Sum sum,
                                          Value<typename Config::Addend> addend) {
  using Sum = typename Config::Sum;
  using Addend = typename Config::Addend;
  if (!is_ring<Sum> && formula.scales) sum = multiply(value_of<Sum>(formula.alpha), sum);
  if constexpr (is_present<Addend>) {
    Sum term = convert<Sum>(addend);
    if (!is_ring<Sum> && formula.scales_addend) term = multiply(value_of<Sum>(formula.beta), term);
    if constexpr (semiring_of<Sum> == kMendedLog) {
      if (term.top == term.top) sum = term;
    } else if (is_same<Addend, Value<Addend>> || formula.dtypes[kAddend] != kNoDtype) {
      sum = add(sum, term);
    }
  }
  if constexpr (Config::activation != kNoActivation && is_one_of<Sum, float, double, u32>) {
    sum = activate(Config::activation == kGivenAtRunTime ? static_cast<int>(formula.activation)
                                                         : Config::activation,
                   sum, value_of<Sum>(formula.activation_alpha),
                   value_of<Sum>(formula.activation_beta));
  }
  return convert<Value<typename Config::Out>>(sum);
}

// The same for a step of a chain, whose sums may be too short to test for factors at run time.
template <class Types>
DEVICE typename Types::Out finish_step(const Formula& formula, typename Types::Sum sum,
                                       typename Types::Addend addend) {
  if constexpr (Types::is_plain) {
    return finish<Types>(Formula{}, sum, addend);
  } else {
    return finish<Types>(formula, sum, addend);
  }
}

template <class Config>
DEVICE void finish_and_store(const Arguments& arguments, typename Config::Sum sum, Index addend,
                             Index out) {
  const auto term = load_element<typename Config::Addend, kAddend>(arguments, addend);
  store_run<typename Config::Out, 1>(arguments, out, {{finish<Config>(arguments, sum, term)}});
}
