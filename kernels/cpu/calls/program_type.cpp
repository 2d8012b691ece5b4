// `dotgen._native.Program`: reads the stages of dotgen/runtime/program.py.
#include <utility>

#include "calls/python.h"

namespace dotgen {
namespace {

struct ProgramObject {
  PyObject ob_base;
  const Program* program;
};

PyTypeObject* program_type;

template <class Read>
auto read_each(PyObject* sequence, const Read& read) {
  const Owned items = owned(PySequence_Tuple(sequence));
  std::vector<decltype(read(sequence))> values;
  values.reserve(PyTuple_GET_SIZE(items.get()));
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i) {
    values.push_back(read(PyTuple_GET_ITEM(items.get(), i)));
  }
  return values;
}

template <class... Fields>
void unpack(PyObject* tuple, const char* format, Fields*... fields) {
  if (!PyArg_ParseTuple(tuple, format, fields...)) throw PythonError{};
}

Index read_integer(PyObject* number) {
  const long long value = PyLong_AsLongLong(number);
  if (value == -1 && PyErr_Occurred()) throw PythonError{};
  return value;
}

char* read_address(PyObject* number) { return reinterpret_cast<char*>(read_integer(number)); }

Allocation read_allocation(PyObject* tuple) {
  int buffer;
  Py_ssize_t bytes;
  unpack(tuple, "in", &buffer, &bytes);
  return {buffer, static_cast<std::size_t>(bytes)};
}

Slot read_slot(PyObject* tuple) {
  int buffer;
  long long offset, advance = 0;
  unpack(tuple, "iL|L", &buffer, &offset, &advance);
  return {buffer, offset, advance};
}

Launch read_launch(PyObject* tuple) {
  PyObject *step, *last_step, *slots[4];
  unpack(tuple, "OO(OOOO)", &step, &last_step, &slots[0], &slots[1], &slots[2], &slots[3]);
  Launch launch{step_of(step), step_of(last_step), {}};
  if (!launch.step || !launch.last_step) throw PythonError{};
  for (int i = 0; i < 4; ++i) launch.slots[i] = read_slot(slots[i]);
  return launch;
}

Stage read_stage(PyObject* tuple) {
  PyObject *launches, *allocate, *local, *release;
  long long blocks;
  unpack(tuple, "OLOOO", &launches, &blocks, &allocate, &local, &release);
  return {read_each(launches, read_launch), blocks, read_each(allocate, read_allocation),
          read_each(local, read_allocation),
          read_each(release, [](PyObject* n) { return static_cast<int>(read_integer(n)); })};
}

PyObject* create(PyTypeObject* type, PyObject* arguments, PyObject*) {
  return guarded([&] {
    PyObject *stages, *addresses;
    unpack(arguments, "OO", &stages, &addresses);
    auto program = std::make_unique<Program>(read_each(stages, read_stage),
                                             read_each(addresses, read_address));
    Owned self = owned(type->tp_alloc(type, 0));
    reinterpret_cast<ProgramObject*>(self.get())->program = program.release();
    return self.release();
  });
}

void destroy(PyObject* self) {
  PyTypeObject* type = Py_TYPE(self);
  delete reinterpret_cast<ProgramObject*>(self)->program;
  type->tp_free(self);
  Py_DECREF(type);
}

PyObject* run(PyObject* self, PyObject* addresses) {
  return guarded([&]() -> PyObject* {
    const Program& program = program_of(self);
    const std::vector<char*> given = read_each(addresses, read_address);
    if (given.size() > program.buffer_count()) {
      return PyErr_Format(PyExc_ValueError, "there are more addresses than buffers");
    }
    const auto work = [&] { program.run(given.data(), given.size()); };
    return run_guarded(program.seconds(), work) ? Py_NewRef(Py_None) : nullptr;
  });
}

PyMethodDef methods[] = {{"run", run, METH_O, nullptr}, {}};
PyType_Slot slots[] = {{Py_tp_new, reinterpret_cast<void*>(create)},
                       {Py_tp_dealloc, reinterpret_cast<void*>(destroy)},
                       {Py_tp_methods, methods},
                       {}};
PyType_Spec spec{"dotgen._native.Program", sizeof(ProgramObject), 0, Py_TPFLAGS_DEFAULT, slots};

}  // namespace

const Program& program_of(PyObject* object) {
  if (!Py_IS_TYPE(object, program_type)) {
    PyErr_SetString(PyExc_TypeError, "expected a Program");
    throw PythonError{};
  }
  return *reinterpret_cast<ProgramObject*>(object)->program;
}

bool add_program_type(PyObject* module) {
  program_type = reinterpret_cast<PyTypeObject*>(PyType_FromSpec(&spec));
  return program_type && PyModule_AddType(module, program_type) == 0;
}

}  // namespace dotgen
