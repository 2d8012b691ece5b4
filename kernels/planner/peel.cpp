// Sequences of terms whose front passes through a small cut. From the cut, terms are taken off each
// side one at a time, always the one that leaves the least boundary.
#include <algorithm>

#include "bisect.h"
#include "queue.h"

namespace dotgen {
namespace {

// The output's labels stay to the end wherever the cut runs, so they weigh nothing.
Hypergraph graph_of(const Problem& problem) {
  Hypergraph graph;
  for (const auto& term : problem.terms) graph.terms.append(term);
  graph.holders = graph.terms.transposed(problem.sizes.size());
  graph.bits = bits_of(problem);
  for (int label : problem.output) graph.bits[label] = 0;
  graph.masses.assign(problem.terms.size(), 1.0 / problem.terms.size());
  return graph;
}

std::vector<char> best_sides(const Hypergraph& graph, const Peeling& how, Random& random,
                             Work& work) {
  std::vector<char> best;
  double least = 0;
  for (long n = 0; n == 0 || (n < how.tries && !work.is_spent()); ++n) {
    const auto sides = bisect(graph, how.imbalance, random, work);
    double cut = 0;
    for (int label = 0; label < graph.holders.size(); ++label) {
      cut += graph.is_cut(label, sides) * graph.bits[label];
    }
    if (n == 0 || cut < least) {
      least = cut;
      best = sides;
    }
  }
  return best;
}

// Appends the terms of one side. A term's key is the bits by which taking it widens the boundary,
// plus `pull` for each term that was taken before the boundary reached it.
void peel_side(const Hypergraph& graph, const std::vector<char>& sides, int side, double pull,
               Random& random, std::vector<int>& sequence) {
  std::vector<int> inside(graph.bits.size());
  std::vector<char> is_open(inside.size());
  for (int label = 0; label < graph.holders.size(); ++label) {
    for (int term : graph.holders[label]) inside[label] += sides[term] == side;
    is_open[label] = inside[label] < graph.holders[label].size();
  }
  Queue queue(sides.size());
  std::vector<double> growths(sides.size()), waits(sides.size(), pull * sides.size() + 100);
  for (size_t term = 0; term < sides.size(); ++term) {
    if (sides[term] != side) continue;
    growths[term] = 0.01 * random.fraction();
    for (int label : graph.terms[term]) {
      growths[term] += graph.bits[label] * (!is_open[label] - (inside[label] == 1));
      if (is_open[label] && graph.bits[label] > 0) waits[term] = 0;
    }
    queue.set(term, growths[term] + waits[term]);
  }
  for (int taken = 1; !queue.empty(); ++taken) {
    sequence.push_back(queue.pop());
    for (int label : graph.terms[sequence.back()]) {
      // An open label costs the others nothing, and the last of them closes it.
      const int gains = !is_open[label] + (--inside[label] == 1);
      is_open[label] = true;
      if (!gains || graph.bits[label] == 0) continue;
      for (int other : graph.holders[label]) {
        if (!queue.has(other)) continue;
        growths[other] -= gains * graph.bits[label];
        waits[other] = std::min(waits[other], pull * taken);
        queue.set(other, growths[other] + waits[other]);
      }
    }
  }
}

}  // namespace

std::vector<int> peel(const Problem& problem, const Peeling& how, Work& work) {
  Random random(how.seed);
  const Hypergraph graph = graph_of(problem);
  const auto sides = best_sides(graph, how, random, work);
  const double pull = how.haste / std::sqrt(sides.size());
  std::vector<int> sequence;
  peel_side(graph, sides, 0, pull, random, sequence);
  std::reverse(sequence.begin(), sequence.end());
  peel_side(graph, sides, 1, pull, random, sequence);
  work.done += 50 * graph.terms.items();
  return sequence;
}

}  // namespace dotgen
