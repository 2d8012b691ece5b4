// What the files of this folder share: NumPy's C API, owned references, and each other's types.
#pragma once

#include "binding.h"

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define NPY_TARGET_VERSION NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL dotgen_calls_array_api
#ifndef DOTGEN_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <memory>
#include <vector>

#include "calls/program.h"

namespace dotgen {

struct Decref {
  void operator()(PyObject* object) const { Py_DECREF(object); }
};
using Owned = std::unique_ptr<PyObject, Decref>;

// Thrown when a Python error is already set.
struct PythonError {};

inline Owned owned(PyObject* object) {
  if (!object) throw PythonError{};
  return Owned(object);
}

inline Owned shared(PyObject* object) { return Owned(Py_NewRef(object)); }

// Returns what `body` returns, or null with the Python error that stands for what it threw.
template <class Body>
PyObject* guarded(const Body& body) {
  if (!make_thread_data(prepare_thread)) return nullptr;
  try {
    return body();
  } catch (const PythonError&) {
  } catch (...) {
    set_python_error();
  }
  return nullptr;
}

// The shape, strides in bytes and dtype of an array to be made.
struct ArrayForm {
  explicit ArrayForm(PyArrayObject* model);
  ArrayForm(std::vector<npy_intp> shape, std::vector<npy_intp> strides, Owned dtype);

  Owned new_array() const;  // the strides are dense
  Owned new_view(PyArrayObject* base) const;

  std::vector<npy_intp> shape, strides;
  Owned dtype;
};

// Returns the program inside a `dotgen._native.Program`.
const Program& program_of(PyObject* object);

bool add_array_functions(PyObject* module);
bool add_program_type(PyObject* module);
bool add_call_cache_type(PyObject* module);

}  // namespace dotgen
