// Reads a contraction from Python.
#pragma once

#include "binding.h"

namespace dotgen {

// A converter for `PyArg_ParseTuple`'s "O&". It fills a `Contraction` from the tuple that
// `dotgen.backends.cpu.native.encode` makes, and refuses one that the kernels could not run.
int read_contraction(PyObject* encoded, void* contraction);

}  // namespace dotgen
