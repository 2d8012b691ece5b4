// Elementwise operations. OPERATIONS in dotgen/backends/cuda/sources.py names one struct for each.
//
// `apply` takes three operands, of which the last ones may be Absent, and returns the result's
// type. The map's parameters are doubles in `alpha`, `beta`, `activation_alpha` and
// `activation_beta`.
#pragma once

#include "stream.cuh"

template <class Out>
struct AsType {
  template <class T>
  static DEVICE Out apply(const Arguments&, T x, Absent, Absent) {
    return convert<Out>(x);
  }
};

template <class Config>
DEVICE void map(const Arguments& arguments) {
  stream<Config, typename Config::Operation>(arguments);
}
