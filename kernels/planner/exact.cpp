// The cheapest order, by dynamic programming over subsets. dotgen/planner/exact.py is its twin.
#include <algorithm>
#include <limits>
#include <map>

#include "problem.h"

namespace dotgen {
namespace {

struct Subset {
  double summed = 1;  // the product of the sizes of the labels summed inside it
  double moved = 0;   // the price of writing or reading its result
  double cost = 0;
};

int highest_bit(unsigned mask) { return 31 - __builtin_clz(mask); }

int emit(const std::vector<unsigned>& halves, unsigned subset, int count, Pairs& pairs) {
  if (!halves[subset]) return highest_bit(subset);
  const int first = emit(halves, halves[subset], count, pairs);
  const int second = emit(halves, subset ^ halves[subset], count, pairs);
  pairs.push_back({first, second});
  return count + static_cast<int>(pairs.size()) - 1;
}

// Returns the labels' sizes by their holders: a bit for each term, and one more for the output.
std::vector<std::pair<unsigned, double>> group_labels(const Problem& problem) {
  std::vector<unsigned> masks(problem.sizes.size());
  for (size_t term = 0; term < problem.terms.size(); ++term) {
    for (int label : problem.terms[term]) masks[label] |= 1u << term;
  }
  for (int label : problem.output) masks[label] |= 1u << problem.terms.size();
  std::map<unsigned, double> groups;
  for (size_t label = 0; label < masks.size(); ++label) {
    groups.try_emplace(masks[label], 1.0).first->second *= problem.sizes[label];
  }
  return {groups.begin(), groups.end()};
}

}  // namespace

Pairs exact(const Problem& problem) {
  const int count = static_cast<int>(problem.terms.size());
  const unsigned whole = (1u << count) - 1;
  const auto groups = group_labels(problem);
  std::vector<Subset> table(whole + 1);
  std::vector<double> repeats(whole + 1);
  std::vector<unsigned> halves(whole + 1);

  for (unsigned subset = 1; subset <= whole; ++subset) {
    double summed = 1, elements = 1;
    for (const auto& [mask, size] : groups) {
      if (mask & subset) (mask & ~subset ? elements : summed) *= size;
    }
    table[subset] = {summed, problem.element * elements, 0};
    const int last = highest_bit(subset);
    const unsigned rest = subset ^ (1u << last);
    const double times = repeats[subset] = std::max(repeats[rest], problem.repeats[last]);
    if (!rest) continue;

    const double touched = summed * elements;
    double least = std::numeric_limits<double>::infinity();
    halves[subset] = rest;
    for (unsigned half = rest; half; half = (half - 1) & rest) {
      const Subset &a = table[half], &b = table[subset ^ half];
      if (a.cost + b.cost >= least) continue;
      const double step = touched / (a.summed * b.summed) + a.moved + b.moved;
      const double cost = a.cost + b.cost + times * step;
      if (cost < least) {
        least = cost;
        halves[subset] = half;
      }
    }
    table[subset].cost = least + times * (table[subset].moved + problem.step);
  }
  Pairs pairs;
  emit(halves, whole, count, pairs);
  return pairs;
}

}  // namespace dotgen
