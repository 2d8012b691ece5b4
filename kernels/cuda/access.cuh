// Reads and writes of an array's elements in global memory.
#pragma once

#include "arguments.cuh"

// An array whose dtype is known only at run time, read as T. It needs no more than NumPy's
// alignment, which for a complex number is that of its parts.
template <class T>
struct Coded {};

template <class Stored>
struct Reading {
  using Type = Stored;
};
template <class T>
struct Reading<Coded<T>> {
  using Type = T;
};
template <class Stored>
using Value = typename Reading<Stored>::Type;

constexpr Index kNoDtype = Dtypes::length;

// The addend may be the result, so it cannot go through the read-only cache.
template <class T, int From, class Stored>
DEVICE T load(const Stored* address) {
  return From == kAddend ? load_global<T>(address) : load_constant<T>(address);
}

template <class T, class Stored, int From>
DEVICE T load_as(const Arguments& arguments, Index offset) {
  const Stored* address = element<Stored>(arguments, From, offset);
  if constexpr (is_complex<Stored>) {
    using Part = decltype(Stored::real);
    return convert<T>(Stored{load<Part, From>(&address->real), load<Part, From>(&address->imag)});
  } else {
    return convert<T>(load<Stored, From>(address));
  }
}

// The compiler makes one switch of these tests.
template <class T, int From, class First, class... Rest>
DEVICE T load_coded(const Arguments& arguments, Index offset, List<First, Rest...>) {
  if (arguments.dtypes[From] == kNoDtype - 1 - sizeof...(Rest)) {
    return load_as<T, First, From>(arguments, offset);
  }
  if constexpr (sizeof...(Rest) > 0) return load_coded<T, From>(arguments, offset, List<Rest...>{});
  return T{};
}

template <class Stored, int From>
DEVICE Value<Stored> load_element(const Arguments& arguments, Index offset) {
  if constexpr (!is_present<Stored>) {
    return {};
  } else if constexpr (is_same<Stored, Value<Stored>>) {
    return load<Stored, From>(element<Stored>(arguments, From, offset));
  } else {
    return load_coded<Value<Stored>, From>(arguments, offset, Dtypes{});
  }
}

// How an array holds the run of elements that one thread takes.
enum Access { kGathered, kContiguous, kBroadcast };

// A run that waits in registers. Narrow elements stay packed in words until they are read: unpacked
// at once, each would take a register, and the next load would wait for this one.
template <class T, int N, bool Packs = true>
struct Held {
  using Run = Vector<T, N>;
  static constexpr bool packed = Packs && sizeof(T) < 4 && sizeof(Run) >= 4;
  using Words = Either<packed, Vector<u32, ceil_div(sizeof(Run), 4)>, Run>;
  Words words;

  DEVICE T at(int i) const {
    if constexpr (packed) {
      constexpr int in_word = 4 / sizeof(T);
      return bit_cast<Vector<T, in_word>>(words.items[i / in_word]).items[i % in_word];
    } else {
      return words.items[i];
    }
  }
};

template <class Stored, int How, int N>
using HeldRun = Held<Value<Stored>, N, How == kContiguous && is_present<Stored>>;

template <class Stored, int From, int How, int N>
DEVICE HeldRun<Stored, How, N> load_run(const Arguments& arguments, Index offset, Index stride) {
  using Run = typename HeldRun<Stored, How, N>::Words;
  if constexpr (How == kContiguous && is_present<Stored>) {
    return {load<Run, From>(element<Stored>(arguments, From, offset))};
  } else {
    Run run;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      run.items[i] = How == kBroadcast && i > 0
                         ? run.items[0]
                         : load_element<Stored, From>(arguments, offset + i * stride);
    }
    return {run};
  }
}

template <class Stored, int N>
DEVICE void store_run(const Arguments& arguments, Index offset,
                      const Vector<Value<Stored>, N>& run) {
  Value<Stored>* address = element<Value<Stored>>(arguments, kOut, offset);
  if constexpr (is_complex<Value<Stored>> && !is_complex<Stored>) {
    static_assert(N == 1);
    store_global(&address->real, run.items[0].real);
    store_global(&address->imag, run.items[0].imag);
  } else {
    store_global(address, run);
  }
}
