// Simulated annealing on the contraction tree (Kalachev, Panteleev and Yung, arXiv:2108.05665).
// dotgen/planner/rotations.py is its twin.
//
// The one move is a rotation, ((kept, dropped), uncle) -> ((kept, uncle), dropped). It changes one
// intermediate and the cost of two steps, and nothing else in the tree.
#include <algorithm>
#include <cmath>
#include <cstdint>

#include "problem.h"

namespace dotgen {
namespace {

using Word = std::uint64_t;
constexpr int kWordBits = 64;
constexpr int kDraws = 1024;

// Quantiles of the exponential distribution, so that a move takes no logarithm.
const std::array<double, kDraws> kExponential = [] {
  std::array<double, kDraws> table{};
  for (int i = 0; i < kDraws; ++i) table[i] = -std::log((i + 0.5) / kDraws);
  return table;
}();

struct Node {
  double elements = 1;
  double summed = 1;  // the step's multiply-adds are elements * summed
  double repeats = 1;
  double cost = 0;  // without the fixed price of a step
};

class Annealer {
 public:
  Annealer(const Problem& problem, const Pairs& start)
      : problem_(problem),
        leaves_(static_cast<int>(problem.terms.size())),
        words_((problem.sizes.size() + kWordBits - 1) / kWordBits),
        children_(start),
        nodes_(leaves_ + start.size()),
        labels_(nodes_.size() * words_) {
    find_labels();
  }

  Annealed run(const Schedule& schedule) {
    double total = total_cost(), least = total;
    Pairs best = children_;
    Word state = schedule.seed * 0x9E3779B97F4A7C15 + 1;
    double temperature = schedule.first_temperature;
    const double cooling = (schedule.last_temperature - temperature) / schedule.sweeps;
    for (long sweep = 0; sweep < schedule.sweeps; ++sweep) {
      temperature += cooling;
      for (int parent = static_cast<int>(nodes_.size()) - 1; parent >= leaves_; --parent) {
        // Knuth's MMIX generator, of which only the high bits are used.
        state = state * 6364136223846793005 + 1442695040888963407;
        const double slack = temperature * kExponential[(state >> 52) % kDraws];
        rotate(parent, state >> 63, (state >> 62) & 1, slack, schedule.cap);
      }
      total = total_cost();
      if (total < least) {
        least = total;
        best = children_;
      }
    }
    return {{total, in_order(children_)}, {least, in_order(best)}};
  }

 private:
  Word* labels(int node) { return labels_.data() + node * words_; }

  double product(Word bits, size_t word) const {
    double result = 1;
    for (; bits; bits &= bits - 1) result *= size_at(bits, word);
    return result;
  }

  double size_at(Word bits, size_t word) const {
    return problem_.sizes[word * kWordBits + __builtin_ctzll(bits)];
  }

  Node step(const Node& a, const Node& b, double elements, double summed) const {
    const double repeats = std::max(a.repeats, b.repeats);
    const double moved = a.elements + b.elements + elements;
    return {elements, summed, repeats, repeats * (elements * summed + problem_.element * moved)};
  }

  // A node's labels are those that it shares with the output or with terms outside it.
  void find_labels() {
    std::vector<int> uses(problem_.sizes.size());
    for (int label : problem_.output) ++uses[label];
    for (int leaf = 0; leaf < leaves_; ++leaf) {
      nodes_[leaf].repeats = problem_.repeats[leaf];
      for (int label : problem_.terms[leaf]) {
        ++uses[label];
        labels(leaf)[label / kWordBits] |= Word{1} << (label % kWordBits);
        nodes_[leaf].elements *= problem_.sizes[label];
      }
    }
    for (int node = leaves_; node < static_cast<int>(nodes_.size()); ++node) {
      const auto [a, b] = children_[node - leaves_];
      double elements = 1, summed = 1;
      for (size_t word = 0; word < words_; ++word) {
        Word kept = labels(a)[word] | labels(b)[word];
        for (Word shared = labels(a)[word] & labels(b)[word]; shared; shared &= shared - 1) {
          if (--uses[word * kWordBits + __builtin_ctzll(shared)] > 1) continue;
          kept ^= shared & -shared;
          summed *= size_at(shared, word);
        }
        labels(node)[word] = kept;
        elements *= product(kept, word);
      }
      nodes_[node] = step(nodes_[a], nodes_[b], elements, summed);
    }
  }

  void rotate(int parent, int side, int drop, double slack, double cap) {
    auto& upper = children_[parent - leaves_];
    side ^= upper[side] < leaves_;
    const int child = upper[side], uncle = upper[side ^ 1];
    if (child < leaves_) return;
    auto& lower = children_[child - leaves_];
    const int dropped = lower[drop], kept = lower[drop ^ 1];

    const Word *k = labels(kept), *u = labels(uncle), *d = labels(dropped), *p = labels(parent);
    double shared = 1, summed = 1;
    for (size_t base = 0; base < words_; base += kWordBits) {
      // Few words have a shared label. Marking them first spares a mispredicted branch each.
      Word marked = 0;
      for (size_t i = std::min<size_t>(words_ - base, kWordBits); i-- > 0;) {
        marked = 2 * marked + ((k[base + i] & u[base + i]) != 0);
      }
      for (; marked; marked &= marked - 1) {
        const size_t word = base + __builtin_ctzll(marked);
        const Word needed = d[word] | p[word];
        for (Word bits = k[word] & u[word]; bits; bits &= bits - 1) {
          const double size = size_at(bits, word);
          shared *= size;
          summed *= bits & -bits & needed ? 1.0 : size;
        }
      }
    }
    Node &old_child = nodes_[child], &old_parent = nodes_[parent];
    const double elements = nodes_[kept].elements / shared * (nodes_[uncle].elements / summed);
    const Node new_child = step(nodes_[kept], nodes_[uncle], elements, summed);
    const Node new_parent = step(new_child, nodes_[dropped], old_parent.elements,
                                 old_parent.summed * old_child.summed / summed);
    const double before = old_child.cost + old_parent.cost;
    const double rise = new_child.cost + new_parent.cost - before +
                        problem_.step * (new_child.repeats - old_child.repeats);
    // Written so that a cost that overflows is refused.
    if (!(rise <= slack * before)) return;
    if (elements > cap && elements > old_child.elements) return;

    Word* c = labels(child);
    for (size_t word = 0; word < words_; ++word) {
      c[word] = (k[word] | u[word]) & (d[word] | p[word]);
    }
    old_child = new_child;
    old_parent = new_parent;
    lower[drop] = uncle;
    upper[side ^ 1] = dropped;
  }

  double total_cost() const {
    double total = 0;
    for (size_t node = leaves_; node < nodes_.size(); ++node) {
      total += nodes_[node].cost + problem_.step * nodes_[node].repeats;
    }
    return total;
  }

  // Renumbers the steps so that each follows its operands.
  Pairs in_order(const Pairs& children) const {
    std::vector<int> visits, pending{static_cast<int>(nodes_.size()) - 1}, numbers(nodes_.size());
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      numbers[node] = node;
      if (node < leaves_) continue;
      visits.push_back(node);
      for (int child : children[node - leaves_]) pending.push_back(child);
    }
    Pairs pairs;
    for (auto node = visits.rbegin(); node != visits.rend(); ++node) {
      const auto [a, b] = children[*node - leaves_];
      numbers[*node] = leaves_ + static_cast<int>(pairs.size());
      pairs.push_back({numbers[a], numbers[b]});
    }
    return pairs;
  }

  const Problem& problem_;
  const int leaves_;
  const size_t words_;
  Pairs children_;  // of node leaves_ + i; the last node is the root throughout
  std::vector<Node> nodes_;
  std::vector<Word> labels_;  // a bit set of `words_` words for each node
};

}  // namespace

Annealed anneal(const Problem& problem, const Pairs& start, const Schedule& schedule) {
  return Annealer(problem, start).run(schedule);
}

}  // namespace dotgen
