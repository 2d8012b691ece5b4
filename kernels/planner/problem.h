// What the searches are given and what they return. dotgen/planner/cost.py defines the prices.
#pragma once

#include <array>
#include <cmath>
#include <cstddef>
#include <vector>

namespace dotgen {

// Pair i makes term number terms.size() + i.
using Pairs = std::vector<std::array<int, 2>>;

using Lists = std::vector<std::vector<int>>;

struct Problem {
  Lists terms;
  std::vector<int> output;
  std::vector<double> sizes;  // by label, each at least 1
  double element;
  double step;
  std::vector<double> repeats;  // by term
};

// A sweep is the work of one offer of a rotation at every step. A rotation that adds `rise` to the
// cost of its two steps is taken with probability exp(-rise / (temperature * their cost)).
struct Cooling {
  double first_temperature;
  double last_temperature;
  long sweeps;
  unsigned long long seed;
};

struct Tree {
  double cost;
  Pairs pairs;
};

struct Annealed {
  Tree last;
  Tree best;
};

// Counts basic operations, each of a nanosecond or two. Once they are spent a search only winds up.
struct Work {
  double most;
  size_t done = 0;
  bool is_spent() const { return done > most; }
};

// dotgen/planner/partitions.py explains these three.
struct Rule {
  double fill, degree, mean, noise;
  unsigned long long seed;
};

struct Dissection {
  double imbalance, boundary;
  long smallest;
  unsigned long long seed;
};

struct Peeling {
  double imbalance, haste;
  long tries;
  unsigned long long seed;
};

inline std::vector<double> bits_of(const Problem& problem) {
  std::vector<double> bits;
  for (double size : problem.sizes) bits.push_back(std::log2(size));
  return bits;
}

// Returns the terms that have each label.
inline Lists holders_of(const Problem& problem) {
  Lists holders(problem.sizes.size());
  for (size_t term = 0; term < problem.terms.size(); ++term) {
    for (int label : problem.terms[term]) holders[label].push_back(static_cast<int>(term));
  }
  return holders;
}

// Bounds the tables of the exact search, which have an entry for each subset of the terms.
constexpr int kMaxExactTerms = 20;

Pairs exact(const Problem& problem);
Annealed anneal(const Problem& problem, const Pairs& pairs, const Cooling& schedule);
// Returns, by label, the depth of the bisection that cuts it, or -1.
std::vector<int> dissect(const Problem& problem, const Dissection& how, Work& work);
// Returns the terms in a sequence whose front passes through a small cut.
std::vector<int> peel(const Problem& problem, const Peeling& how, Work& work);
// Returns the labels in the sequence to sum them in. A label's delay adds to its score.
std::vector<int> eliminate(const Problem& problem, const Rule& rule,
                           const std::vector<double>& delays, Work& work);
Pairs join_buckets(const Problem& problem, const std::vector<int>& sequence, Work& work);

}  // namespace dotgen
