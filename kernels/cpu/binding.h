// What any code in the extension needs to run steps for Python.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <memory>

#include "step.h"
#include "thread_data.h"
#include "threads.h"

namespace dotgen {

// Returns the step inside a `dotgen._native.Step`, or null with a TypeError set.
std::shared_ptr<const Step> step_of(PyObject* object);

// Call inside a `catch (...)`, with the GIL. Sets the Python error that stands for the exception.
void set_python_error();

bool run_without_gil(void (*work)(const void*), const void* context);

// Runs `work`, which must not touch Python, and returns false with a Python error set if it threw
// or a signal handler raised. `seconds` is an estimate: short work keeps the GIL, because getting
// it back from a busy thread takes 5 ms.
template <class Work>
bool run_guarded(double seconds, const Work& work) {
  constexpr double kShortSeconds = 10e-6;
  if (!make_thread_data(prepare_thread)) return false;
  if (seconds >= kShortSeconds) {
    return run_without_gil([](const void* w) { (*static_cast<const Work*>(w))(); }, &work);
  }
  try {
    work();
    return true;
  } catch (...) {
    set_python_error();
    return false;
  }
}

}  // namespace dotgen
