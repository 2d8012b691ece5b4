// Simulated annealing on the contraction tree (Kalachev, Panteleev and Yung, arXiv:2108.05665).
// dotgen/planner/rotations.py is its twin.
//
// The one move is a rotation. It changes one intermediate and the cost of two steps, and nothing
// else in the tree. A run lasts as long as its sweeps would on a typical tree, by a count of its
// work.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>

#include "labels.h"
#include "problem.h"
#include "random.h"

namespace dotgen {
namespace {

constexpr int kDraws = 1024;
// A step that costs less than this share of the whole is cold. Cold steps get only about
// kColdShare as many turns as the others. Both were tuned on lattices, circuits and formulas.
constexpr double kCold = 1e-7, kColdShare = 0.3;
// The longest run of rotations that carries one subtree along.
constexpr int kMostCarries = 30;
// Work, as in problem.h.
constexpr int kSweepWork = 30, kOfferWork = 12;  // for each term, and for one offer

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

Node step(const Problem& problem, const Node& a, const Node& b, double elements, double summed) {
  const double repeats = std::max(a.repeats, b.repeats);
  const double moved = a.elements + b.elements + elements;
  return {elements, summed, repeats, repeats * (elements * summed + problem.element * moved)};
}

// The terms, and then the products of an order.
struct Start {
  Lists labels;
  std::vector<Node> nodes;

  Start(const Problem& problem, const Pairs& pairs) : labels(problem.terms) {
    const auto elements = [&](const std::vector<int>& list) {
      double product = 1;
      for (int label : list) product *= problem.sizes[label];
      return product;
    };
    std::vector<int> uses(problem.sizes.size());
    for (int label : problem.output) ++uses[label];
    for (size_t term = 0; term < labels.size(); ++term) {
      std::sort(labels[term].begin(), labels[term].end());
      for (int label : labels[term]) ++uses[label];
      nodes.push_back({elements(labels[term]), 1, problem.repeats[term], 0});
    }
    for (const auto [a, b] : pairs) {
      std::vector<int> both, kept, summed;
      std::merge(labels[a].begin(), labels[a].end(), labels[b].begin(), labels[b].end(),
                 std::back_inserter(both));
      for (size_t i = 0; i < both.size(); ++i) {
        const bool is_shared = i + 1 < both.size() && both[i + 1] == both[i];
        i += is_shared;
        (is_shared && --uses[both[i]] == 1 ? summed : kept).push_back(both[i]);
      }
      nodes.push_back(step(problem, nodes[a], nodes[b], elements(kept), elements(summed)));
      labels.push_back(std::move(kept));
    }
  }
};

// Renumbers the steps so that each follows its operands.
Pairs in_order(const Pairs& children) {
  const int leaves = static_cast<int>(children.size()) + 1;
  std::vector<int> visits, pending{2 * leaves - 2}, numbers(2 * leaves - 1);
  while (!pending.empty()) {
    const int node = pending.back();
    pending.pop_back();
    numbers[node] = node;
    if (node < leaves) continue;
    visits.push_back(node);
    for (int child : children[node - leaves]) pending.push_back(child);
  }
  Pairs pairs;
  for (auto node = visits.rbegin(); node != visits.rend(); ++node) {
    const auto [a, b] = children[*node - leaves];
    numbers[*node] = leaves + static_cast<int>(pairs.size());
    pairs.push_back({numbers[a], numbers[b]});
  }
  return pairs;
}

template <class Labels>
class Annealer {
 public:
  Annealer(const Problem& problem, const Pairs& pairs, const Start& start, const Cooling& schedule)
      : problem_(problem),
        schedule_(schedule),
        leaves_(static_cast<int>(problem.terms.size())),
        children_(pairs),
        nodes_(start.nodes),
        parents_(nodes_.size(), -1),
        labels_(start.labels, problem.sizes),
        random_(schedule.seed) {
    for (int node = leaves_; node < static_cast<int>(nodes_.size()); ++node) {
      for (int child : children(node)) parents_[child] = node;
    }
  }

  Annealed run() {
    double total = total_cost(), least = total;
    Pairs best = children_;
    const double most = 1.0 * kSweepWork * leaves_ * schedule_.sweeps;
    const double fall = schedule_.first_temperature - schedule_.last_temperature;
    std::vector<int> visits(leaves_);
    for (double cold_visits = 0, hot_visits = 0; work() < most;) {
      temperature_ = schedule_.first_temperature -
                     fall * std::min(1.0, (work() + kSweepWork * leaves_) / most);
      const bool is_whole = cold_visits <= kColdShare * hot_visits;
      const double cold = kCold * total;
      int count = 0, hot = 0;
      for (int node = static_cast<int>(nodes_.size()) - 1; node >= leaves_; --node) {
        visits[count] = node;
        const bool is_hot = nodes_[node].cost >= cold;
        count += is_hot | is_whole;
        hot += is_hot;
      }
      hot_visits += std::max(1, hot);
      cold_visits += count - hot;
      work_ += 2 * leaves_ + 4 * count;
      for (int i = 0; i < count; ++i) carry(visits[i]);
      total = total_cost();
      if (total < least) {
        least = total;
        best = children_;
      }
    }
    return {{total, in_order(children_)}, {least, in_order(best)}};
  }

 private:
  double work() const { return work_ + labels_.work; }
  std::array<int, 2>& children(int node) { return children_[node - leaves_]; }

  // Offers a rotation. While they are taken, more move the same subtree further up or down.
  void carry(int parent) {
    std::uint64_t bits = random_.bits();
    int side = bits >> 63, drop = (bits >> 62) & 1;
    const bool goes_up = (bits >> 61) & 1;
    side ^= children(parent)[side] < leaves_;
    for (int n = 0; n < kMostCarries && children(parent)[side] >= leaves_; ++n) {
      if (!offer(parent, side, drop, temperature_ * kExponential[(bits >> 50) % kDraws])) return;
      bits = random_.bits();
      if (goes_up) {
        if (parents_[parent] < 0) return;
        drop = side ^ 1;
        side = children(parents_[parent])[1] == parent;
        parent = parents_[parent];
      } else {
        parent = children(parent)[side];
        side = drop ^ 1;
        drop = bits >> 63;
      }
    }
  }

  bool offer(int parent, int side, int drop, double slack) {
    auto &upper = children(parent), &lower = children(upper[side]);
    const Rotation r{parent, upper[side], lower[drop ^ 1], lower[drop], upper[side ^ 1]};
    work_ += kOfferWork;

    const auto [shared, summed] = labels_.overlap(r);
    Node &old_child = nodes_[r.child], &old_parent = nodes_[parent];
    const double elements = nodes_[r.kept].elements / shared * (nodes_[r.uncle].elements / summed);
    const Node new_child = step(problem_, nodes_[r.kept], nodes_[r.uncle], elements, summed);
    const Node new_parent = step(problem_, new_child, nodes_[r.dropped], old_parent.elements,
                                 old_parent.summed * old_child.summed / summed);
    const double before = old_child.cost + old_parent.cost;
    const double rise = new_child.cost + new_parent.cost - before +
                        problem_.step * (new_child.repeats - old_child.repeats);
    // Written so that a cost that overflows is refused.
    if (!(rise <= slack * before)) return false;

    labels_.rotate(r);
    old_child = new_child;
    old_parent = new_parent;
    lower[drop] = r.uncle;
    upper[side ^ 1] = r.dropped;
    parents_[r.uncle] = r.child;
    parents_[r.dropped] = parent;
    return true;
  }

  double total_cost() const {
    double total = 0;
    for (size_t node = leaves_; node < nodes_.size(); ++node) {
      total += nodes_[node].cost + problem_.step * nodes_[node].repeats;
    }
    return total;
  }

  const Problem& problem_;
  const Cooling& schedule_;
  const int leaves_;
  Pairs children_;  // of node leaves_ + i; the last node is the root throughout
  std::vector<Node> nodes_;
  std::vector<int> parents_;
  Labels labels_;
  Random random_;
  double temperature_ = 0;
  size_t work_ = 0;
};

}  // namespace

Annealed anneal(const Problem& problem, const Pairs& pairs, const Cooling& schedule) {
  const Start start(problem, pairs);
  return problem.sizes.size() <= LabelBits::kMostLabels
             ? Annealer<LabelBits>(problem, pairs, start, schedule).run()
             : Annealer<LabelLists>(problem, pairs, start, schedule).run();
}

}  // namespace dotgen
