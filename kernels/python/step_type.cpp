// `dotgen._native.Step`, and the estimates for a contraction.
#include <new>

#include "plan/cost.h"
#include "plan/routes.h"
#include "plan/schedule.h"
#include "python/native.h"
#include "ragged.h"

namespace dotgen {
namespace {

Mode read_mode(PyObject* tuple) {
  require(PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == 5, "a mode has five fields");
  const auto field = [&](int i) -> Index { return read_integer(PyTuple_GET_ITEM(tuple, i)); };
  require(field(0) > 0, "an extent must be positive");
  return {field(0), field(1), field(2), field(3), field(4)};
}

// An int is the factor of an integer accumulator.
int read_factor(PyObject* number, void* target) {
  Factor& factor = *static_cast<Factor*>(target);
  if (PyLong_Check(number)) {
    factor.whole = PyLong_AsUnsignedLongLongMask(number);
    factor.real = static_cast<double>(static_cast<Index>(factor.whole));
  } else {
    const Py_complex value = PyComplex_AsCComplex(number);
    factor.real = value.real, factor.imag = value.imag;
  }
  return !PyErr_Occurred();
}

int kind_of(DType type) { return (type > DType::kBool) + is_inexact(type) + is_complex(type); }

bool suits_semiring(const Contraction& c) {
  const DType sums = c.accumulator;
  const bool is_real = sums == DType::kFloat32 || sums == DType::kFloat64;
  switch (c.semiring) {
    case Semiring::kOrdinary:
      return true;
    case Semiring::kMaxPlus:
    case Semiring::kMinPlus:
    case Semiring::kMaxTimes:
      return is_real || sums == DType::kInt64;
    case Semiring::kLog:
      return is_real;
    case Semiring::kTagged:
      return is_complex(sums);
    case Semiring::kMendedLog:
      return is_real && c.addend_dtype == sums && c.out_dtype == sums;
  }
  return false;
}

const char* fault_in(const Contraction& c) {
  for (DType type : {c.lhs_dtype, c.rhs_dtype, c.addend_dtype, c.out_dtype, c.accumulator}) {
    if (type < DType::kNone || type > DType::kComplex128) return "no such dtype";
    if (kind_of(type) > kind_of(c.accumulator))
      return "an array does not convert to the accumulator";
  }
  if (c.lhs_dtype == DType::kNone || c.accumulator == DType::kNone) return "a dtype is missing";
  if (is_narrow(c.accumulator)) return "the accumulator is a narrow float";
  if (c.out_dtype != c.accumulator &&
      !(is_narrow(c.out_dtype) && c.accumulator == DType::kFloat32)) {
    return "the result is not of the accumulator's type";
  }
  if (!suits_semiring(c)) return "the semiring does not take these dtypes";
  if (c.watch != Watch::kNone && c.out_dtype < DType::kFloat32)
    return "the result cannot be watched";
  if (c.rhs_dtype == DType::kNone && !c.n.empty()) return "there are n modes but no rhs";
  for (const std::vector<Mode>* group : {&c.batch, &c.m, &c.n, &c.k}) {
    double size = 1;
    for (const Mode& mode : *group) size *= mode.extent;
    if (size > 0x1p61) return "a group of modes has over 2^61 elements";
  }
  return nullptr;
}

struct StepObject {
  PyObject_HEAD std::shared_ptr<const Step> step;
};

PyTypeObject* step_type;

PyObject* wrapped(std::shared_ptr<const Step> step) {
  PyObject* self = step_type->tp_alloc(step_type, 0);
  if (self) new (&reinterpret_cast<StepObject*>(self)->step) std::shared_ptr(std::move(step));
  return self;
}

PyObject* create(PyTypeObject*, PyObject* arguments, PyObject*) {
  return guarded([&] {
    PyObject* encoded;
    Choice choice;
    unpack(arguments, "Oi", &encoded, &choice);
    return wrapped(make_step(read_contraction(encoded), choice));
  });
}

PyObject* ragged_step_function(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject* encoded;
    int is_sum_ragged, code;
    unpack(arguments, "Opi", &encoded, &is_sum_ragged, &code);
    const Contraction c = read_contraction(encoded);
    for (const std::vector<Mode>* group : {&c.batch, &c.m, &c.n, &c.k})
      require(group->size() == 1, "a ragged step has one mode in each group");
    require(is_integer(DType{code}), "the sizes are not integers");
    return wrapped(make_ragged_step(c, is_sum_ragged, DType{code}));
  });
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  reinterpret_cast<StepObject*>(self)->step.~shared_ptr();
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* call(PyObject* self, PyObject* arguments, PyObject* keywords) {
  if (PyTuple_GET_SIZE(arguments) != 4 || (keywords && PyDict_GET_SIZE(keywords))) {
    return PyErr_Format(PyExc_TypeError, "a step takes four addresses: lhs, rhs, addend and out");
  }
  return guarded([&] {
    char* at[4];
    for (int i = 0; i < 4; ++i) at[i] = read_address(PyTuple_GET_ITEM(arguments, i));
    const Step& step = *reinterpret_cast<StepObject*>(self)->step;
    run_for(step.estimate().serial_seconds, [&] { step.run(at[0], at[1], at[2], at[3]); });
    return Py_NewRef(Py_None);
  });
}

PyObject* estimate_function(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject* encoded;
    int route;
    unpack(arguments, "Oi", &encoded, &route);
    const Estimate found = estimate(read_contraction(encoded), Route{route});
    return Py_BuildValue("idni", static_cast<int>(found.route), found.seconds,
                         static_cast<Py_ssize_t>(found.scratch_bytes), found.choice);
  });
}

PyObject* count_work_function(PyObject*, PyObject* arguments) {
  return guarded([&] {
    PyObject* encoded;
    Choice choice;
    unpack(arguments, "Oi", &encoded, &choice);
    Blocking blocking = chosen_blocking(read_contraction(encoded), choice);
    const Counts counts = count_work(blocking);
    const Owned floats =
        tuple_of(counts.size(), [&](std::size_t i) { return PyFloat_FromDouble(counts[i]); });
    return Py_BuildValue("idO", blocking.choice,
                         busy_threads(blocking, make_schedule(blocking).threads), floats.get());
  });
}

PyObject* faster_layout_function(PyObject*, PyObject* encoded) {
  return guarded([&] {
    const std::vector<Index> order = faster_layout(read_contraction(encoded));
    return tuple_of(order.size(), [&](std::size_t i) { return PyLong_FromLongLong(order[i]); })
        .release();
  });
}

PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                       {Py_tp_call, reinterpret_cast<void*>(call)},
                       {}};
PyType_Spec spec{"dotgen._native.Step", sizeof(StepObject), 0, Py_TPFLAGS_DEFAULT, slots};
PyMethodDef functions[] = {{"estimate", estimate_function, METH_VARARGS, nullptr},
                           {"ragged_step", ragged_step_function, METH_VARARGS, nullptr},
                           {"count_work", count_work_function, METH_VARARGS, nullptr},
                           {"faster_layout", faster_layout_function, METH_O, nullptr},
                           {}};

}  // namespace

Contraction read_contraction(PyObject* encoded) {
  require(PyTuple_Check(encoded), "a contraction must be a tuple");
  Contraction c;
  Epilogue& e = c.epilogue;
  PyObject *batch, *m, *n, *k;
  int codes[5], activation = 0, conjugates[2], is_serial, watch = 0, semiring = 0;
  unpack(encoded, "OOOOiiiiippp|O&O&iO&O&ii", &batch, &m, &n, &k, codes, codes + 1, codes + 2,
         codes + 3, codes + 4, conjugates, conjugates + 1, &is_serial, read_factor, &e.alpha,
         read_factor, &e.beta, &activation, read_factor, &e.activation_alpha, read_factor,
         &e.activation_beta, &watch, &semiring);
  c.batch = read_each(batch, read_mode), c.m = read_each(m, read_mode);
  c.n = read_each(n, read_mode), c.k = read_each(k, read_mode);
  c.lhs_dtype = DType{codes[0]}, c.rhs_dtype = DType{codes[1]}, c.accumulator = DType{codes[2]};
  c.out_dtype = DType{codes[3]}, c.addend_dtype = DType{codes[4]};
  c.conjugate_lhs = conjugates[0], c.conjugate_rhs = conjugates[1];
  c.is_serial = is_serial, c.watch = Watch{watch}, c.semiring = Semiring{semiring};
  e.activation = Activation{activation};
  const char* const fault = fault_in(c);
  require(!fault, fault);
  return c;
}

std::shared_ptr<const Step> step_of(PyObject* object) {
  return Py_IS_TYPE(object, step_type) ? reinterpret_cast<StepObject*>(object)->step : nullptr;
}

bool add_step_type(PyObject* module) {
  step_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return step_type && PyModule_AddType(module, step_type) == 0 &&
         PyModule_AddFunctions(module, functions) == 0;
}

}  // namespace dotgen
