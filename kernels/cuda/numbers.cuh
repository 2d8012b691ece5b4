// The dtypes, the casts between them, and the arithmetic of sums.
#pragma once

#include "float8.cuh"

// As stored: any byte but 0 is true.
struct Bool {
  u8 byte;
};

// A bool in a sum: 0 or 1.
struct Truth {
  u32 bit;
};

template <class T>
struct Complex {
  T real, imag;
};

// In the order of `dotgen.core.dtypes.CODES`.
using Dtypes = List<Bool, i8, i16, i32, i64, u8, u16, u32, u64, Float8E4M3Fn, Float8E5M2, Half,
                    BFloat, float, double, Complex<float>, Complex<double>>;

// Stands for an array that the step lacks.
struct Absent {};

template <class T>
constexpr bool is_present = !is_same<T, Absent>;
template <class T>
constexpr bool is_real = is_one_of<T, float, double>;
// Such a float is only stored. Its arithmetic is that of float.
template <class T>
constexpr bool is_narrow = is_float8<T> || is_one_of<T, Half, BFloat>;
template <class T>
constexpr bool is_complex = is_one_of<T, Complex<float>, Complex<double>>;

// In the order of `dotgen.core.semirings.CODES`. semirings.cuh has the sums of all but the first.
enum Semiring { kOrdinary, kMaxPlus, kMinPlus, kMaxTimes, kLog, kTagged, kMendedLog };

template <class Sum>
constexpr Semiring semiring_of = kOrdinary;
template <template <Semiring, class> class Sum, Semiring Kind, class T>
constexpr Semiring semiring_of<Sum<Kind, T>> = Kind;
template <class Sum>
constexpr bool is_ring = semiring_of<Sum> != kOrdinary;

template <Semiring Kind, class T>
struct LogRing;

// NumPy's unsafe cast. As there, a float that the integer type cannot hold gives some integer.
template <class To, class From>
DEVICE To convert(From x) {
  if constexpr (is_same<To, From>) {
    return x;
  } else if constexpr (is_same<From, Absent>) {
    return To{};
  } else if constexpr (is_ring<From>) {
    return convert<To>(x.number());
  } else if constexpr (is_ring<To>) {
    return To::of(convert<typename To::Number>(x));
  } else if constexpr (is_same<From, Bool>) {
    return convert<To>(u32{x.byte != 0});
  } else if constexpr (is_same<From, Truth>) {
    return convert<To>(x.bit);
  } else if constexpr (is_float8<From>) {
    return convert<To>(widened(x));
  } else if constexpr (is_same<From, Half>) {
    return convert<To>(half_to_float(x));
  } else if constexpr (is_same<From, BFloat>) {
    return convert<To>(bit_cast<float>(u32{x.bits} << 16));
  } else if constexpr (is_complex<From> && is_complex<To>) {
    using Part = decltype(To::real);
    return {static_cast<Part>(x.real), static_cast<Part>(x.imag)};
  } else if constexpr (is_complex<From> && is_one_of<To, Bool, Truth>) {
    return {x.real != 0 || x.imag != 0};
  } else if constexpr (is_complex<From>) {
    return convert<To>(x.real);
  } else if constexpr (is_one_of<To, Bool, Truth>) {
    return {x != 0};
  } else if constexpr (is_complex<To>) {
    return {static_cast<decltype(To::real)>(x), 0};
  } else if constexpr (is_float8<To>) {
    return round_to_float8<To>(static_cast<Either<is_same<From, double>, double, float>>(x));
  } else if constexpr (is_same<To, Half>) {
    return round_to_half(static_cast<Either<is_same<From, double>, double, float>>(x));
  } else if constexpr (is_same<To, BFloat>) {
    return round_to_bfloat(static_cast<float>(x));
  } else if constexpr (is_real<From> && is_same<To, u64>) {
    return x < 0 ? static_cast<u64>(static_cast<i64>(x)) : static_cast<u64>(x);
  } else if constexpr (is_real<From> && !is_real<To>) {
    // A GPU saturates where a CPU wraps, so go through a type that is wide enough.
    return static_cast<To>(static_cast<Either<(sizeof(To) < 4), i32, i64>>(x));
  } else {
    return static_cast<To>(x);
  }
}

template <bool Conjugate, class T>
DEVICE T conjugate_if(T x) {
  if constexpr (Conjugate && is_complex<T>) x.imag = -x.imag;
  return x;
}

// Sums are Truth, u32, u64, float, double, Complex or those of a semiring. Integers are unsigned so
// that they wrap.
template <class T>
DEVICE T add(T a, T b) {
  if constexpr (is_ring<T>) {
    return a.plus(b);
  } else if constexpr (is_same<T, Truth>) {
    return {a.bit | b.bit};
  } else if constexpr (is_complex<T>) {
    return {a.real + b.real, a.imag + b.imag};
  } else {
    return a + b;
  }
}

template <class T>
DEVICE T multiply(T a, T b) {
  if constexpr (is_ring<T>) {
    return a.times(b);
  } else if constexpr (is_same<T, Truth>) {
    return {a.bit & b.bit};
  } else if constexpr (is_complex<T>) {
    return {a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real};
  } else {
    return a * b;
  }
}

// sum += a * b. One factor of a complex sum may be real, and `b` may be Absent.
template <class Sum, class A, class B>
DEVICE void accumulate(Sum& sum, A a, B b) {
  if constexpr (!is_present<B>) {
    sum = add(sum, a);
  } else if constexpr (is_complex<A> && is_complex<B>) {
    sum.real += a.real * b.real;
    sum.imag += a.real * b.imag;
    sum.real -= a.imag * b.imag;
    sum.imag += a.imag * b.real;
  } else if constexpr (is_complex<A>) {
    sum.real += a.real * b;
    sum.imag += a.imag * b;
  } else if constexpr (is_complex<B>) {
    accumulate(sum, b, a);
  } else {
    sum = add(sum, multiply(a, b));
  }
}

// An operand's element as a factor of a sum.
template <class Sum, bool Conjugate, class T>
DEVICE auto factor(T x) {
  if constexpr (is_present<T>) {
    return conjugate_if<Conjugate>(convert<Sum>(x));
  } else {
    return x;
  }
}

// Short runs of a long sum are added up in this type, so that the error does not grow with length.
template <class Sum>
using Total = Either<is_same<Sum, float>, double,
                     Either<is_same<Sum, Complex<float>>, Complex<double>,
                            Either<is_same<Sum, LogRing<semiring_of<Sum>, float>>,
                                   LogRing<semiring_of<Sum>, double>, Sum>>>;
