// The part of the extension that runs whole calls: their arrays, their programs and their cache.
#pragma once

#include "binding.h"

namespace dotgen {

// Returns false with a Python error set.
bool add_calls(PyObject* module);

}  // namespace dotgen
