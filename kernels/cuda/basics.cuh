// The little of the standard library that the kernels need. NVRTC has none of it.
#pragma once

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class T, class... Candidates>
constexpr bool is_one_of = (is_same<T, Candidates> || ...);

template <bool Condition, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool Condition, class A, class B>
using Either = typename Choice<Condition, A, B>::Type;

template <class T>
constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }
constexpr int round_up(int a, int b) { return ceil_div(a, b) * b; }
constexpr int floor_power_of_two(int a) { return a < 2 ? 1 : 2 * floor_power_of_two(a / 2); }

template <class T, int N>
struct Vector {
  T items[N];
};

template <class... Items>
struct List {
  static constexpr int length = sizeof...(Items);
};

struct Half {
  u16 bits;
};

struct BFloat {
  u16 bits;
};
