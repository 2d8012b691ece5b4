// dotgen._search: reads Python values, checks every index, and searches without the GIL.
// Callers keep each call short, so Python sees Ctrl-C between them.
#include "python/objects.h"
// Python's header must come first.
#include <new>

#include "planner/problem.h"
#include "python/thread_data.h"

namespace dotgen {
namespace {

std::vector<int> read_indices(PyObject* sequence, size_t end) {
  return read_each(sequence, [end](PyObject* item) {
    const long value = PyLong_AsLong(item);
    require(value >= 0 && static_cast<size_t>(value) < end, "an index is out of range");
    return static_cast<int>(value);
  });
}

std::vector<double> read_counts(PyObject* sequence) {
  return read_each(sequence, [](PyObject* item) {
    const double value = PyFloat_AsDouble(item);
    require(value >= 0, "a count is negative");
    return value < 1 ? 1.0 : value;
  });
}

Problem read_network(PyObject* network) {
  Problem problem;
  PyObject *terms, *output, *sizes;
  unpack(network, "OOO", &terms, &output, &sizes);
  problem.sizes = read_counts(sizes);
  const auto read_labels = [&](PyObject* term) { return read_indices(term, problem.sizes.size()); };
  problem.terms = read_each(terms, read_labels);
  problem.output = read_labels(output);
  require(!problem.terms.empty(), "there is no term");
  return problem;
}

Problem read_problem(PyObject* network, PyObject* prices) {
  Problem problem = read_network(network);
  PyObject *repeats, *seconds;
  unpack(prices, "ddOO", &problem.element, &problem.step, &repeats, &seconds);
  problem.repeats = read_counts(repeats);
  require(problem.repeats.size() == problem.terms.size(), "each term needs its repeats");
  return problem;
}

Pairs read_pairs(PyObject* sequence, size_t terms) {
  std::vector<bool> taken(terms);
  Pairs pairs = read_each(sequence, [&](PyObject* item) {
    const auto pair = read_indices(item, taken.size());
    require(pair.size() == 2, "a step needs two terms");
    for (int term : pair) {
      require(!taken[term], "a term is taken twice");
      taken[term] = true;
    }
    taken.push_back(false);
    return std::array<int, 2>{pair[0], pair[1]};
  });
  require(pairs.size() + 1 == terms, "the order is incomplete");
  return pairs;
}

Owned write_pairs(const Pairs& pairs) {
  return tuple_of(pairs.size(),
                  [&](size_t i) { return Py_BuildValue("ii", pairs[i][0], pairs[i][1]); });
}

template <class Search>
auto without_gil(Search search) {
  struct Unlocked {
    PyThreadState* state = PyEval_SaveThread();
    ~Unlocked() noexcept(false) { PyEval_RestoreThread(state); }  // may unwind a daemon thread
  } unlocked;
  return search();
}

PyObject* call_exact(PyObject* args) {
  PyObject *network, *prices;
  if (!PyArg_ParseTuple(args, "O!O!", &PyTuple_Type, &network, &PyTuple_Type, &prices)) {
    return nullptr;
  }
  const Problem problem = read_problem(network, prices);
  require(problem.terms.size() <= kMaxExactTerms, "too many terms for the exact search");
  return write_pairs(without_gil([&] { return exact(problem); })).release();
}

PyObject* call_anneal(PyObject* args) {
  PyObject *network, *prices, *pairs;
  Cooling s;
  if (!PyArg_ParseTuple(args, "O!O!O(ddlK)", &PyTuple_Type, &network, &PyTuple_Type, &prices,
                        &pairs, &s.first_temperature, &s.last_temperature, &s.sweeps, &s.seed)) {
    return nullptr;
  }
  const Problem problem = read_problem(network, prices);
  const Pairs start = read_pairs(pairs, problem.terms.size());
  const auto [last, best] = without_gil([&] { return anneal(problem, start, s); });
  return Py_BuildValue("(dO)(dO)", last.cost, write_pairs(last.pairs).get(), best.cost,
                       write_pairs(best.pairs).get());
}

PyObject* call_eliminate(PyObject* args) {
  PyObject *network, *given;
  Rule rule;
  Work work;
  unpack(args, "O!(ddddK)Od", &PyTuple_Type, &network, &rule.fill, &rule.degree, &rule.mean,
         &rule.noise, &rule.seed, &given, &work.most);
  const Problem problem = read_network(network);
  const auto delays = read_each(given, PyFloat_AsDouble);
  require(!PyErr_Occurred() && delays.size() == problem.sizes.size(), "each label needs a delay");
  const Pairs pairs = without_gil(
      [&] { return join_buckets(problem, eliminate(problem, rule, delays, work), work); });
  return Py_BuildValue("On", write_pairs(pairs).get(), work.done);
}

template <class How, std::vector<int> (*partition)(const Problem&, const How&, Work&)>
PyObject* call_partition(PyObject* args) {
  PyObject* network;
  How how;
  Work work;
  auto& [imbalance, shape, count, seed] = how;
  unpack(args, "O!(ddlK)d", &PyTuple_Type, &network, &imbalance, &shape, &count, &seed, &work.most);
  const Problem problem = read_network(network);
  const auto found = without_gil([&] { return partition(problem, how, work); });
  const Owned numbers = tuple_of(found.size(), [&](size_t i) { return PyLong_FromLong(found[i]); });
  return Py_BuildValue("On", numbers.get(), work.done);
}

template <PyObject* (*call)(PyObject*)>
PyObject* guarded(PyObject*, PyObject* args) {
  if (!make_thread_data()) return nullptr;
  try {
    return call(args);
  } catch (const PythonError&) {
    return nullptr;
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  }
}

PyMethodDef methods[] = {
    {"exact", guarded<call_exact>, METH_VARARGS, "Return the cheapest order."},
    {"anneal", guarded<call_anneal>, METH_VARARGS, "Return the last and the best tree seen."},
    {"eliminate", guarded<call_eliminate>, METH_VARARGS,
     "Return an order that sums label by label."},
    {"dissect", guarded<call_partition<Dissection, dissect>>, METH_VARARGS,
     "Return the depth at which each label is cut."},
    {"peel", guarded<call_partition<Peeling, peel>>, METH_VARARGS,
     "Return the terms in a sequence with a small front."},
    {nullptr, nullptr, 0, nullptr},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "dotgen._search", "The planner's inner loops.", 0,
                          methods};

}  // namespace
}  // namespace dotgen

PyMODINIT_FUNC PyInit__search() { return PyModule_Create(&dotgen::definition); }
