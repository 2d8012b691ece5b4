#include "calls/calls.h"

#define DOTGEN_IMPORTS_NUMPY
#include "calls/python.h"

namespace dotgen {

bool add_calls(PyObject* module) {
  return PyArray_ImportNumPyAPI() == 0 && add_array_functions(module) && add_program_type(module) &&
         add_call_cache_type(module);
}

}  // namespace dotgen
