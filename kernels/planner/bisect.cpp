// Multilevel bisection: merge neighbours until few terms are left, split those, and on the way
// back improve the split by the moves of Fiduccia and Mattheyses.
#include "bisect.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "queue.h"

namespace dotgen {
namespace {

constexpr int kCoarsest = 40;     // terms
constexpr int kTries = 6;         // to split the coarsest graph
constexpr int kPatience = 60;     // moves with no gain that end a pass
constexpr int kMostHolders = 64;  // of a label that says which terms belong together

class Split {
 public:
  Split(const Hypergraph& graph, std::vector<char> start, double imbalance, Work& work)
      : sides(std::move(start)),
        graph_(graph),
        imbalance_(imbalance),
        work_(work),
        counts_(graph.bits.size()),
        losses_(sides.size()),
        locked_(sides.size()),
        queues_{Queue(sides.size()), Queue(sides.size())} {
    for (size_t term = 0; term < sides.size(); ++term) {
      mass_ += sides[term] * graph.masses[term];
      for (int label : graph.terms[term]) ++counts_[label][sides[term]];
    }
    for (size_t label = 0; label < counts_.size(); ++label) {
      cut_ += is_cut(label) * graph.bits[label];
    }
  }

  std::pair<double, double> badness() const { return {excess(), cut_}; }

  void improve(Random& random) {
    while (!work_.is_spent() && pass(random)) {
    }
  }

  std::vector<char> sides;

 private:
  bool is_cut(int label) const { return counts_[label][0] && counts_[label][1]; }
  double excess() const { return std::max(0.0, std::abs(2 * mass_ - 1) - imbalance_); }

  // Moves terms, each at most once and the least loss first, and goes back to the best split seen.
  bool pass(Random& random) {
    const bool is_lopsided = excess() > 0;
    for (auto& queue : queues_) queue.clear();
    for (size_t term = 0; term < sides.size(); ++term) {
      bool is_on_cut = false;
      losses_[term] = 1e-4 * random.fraction();
      for (int label : graph_.terms[term]) {
        const auto& count = counts_[label];
        losses_[term] += graph_.bits[label] * (!count[!sides[term]] - (count[sides[term]] == 1));
        is_on_cut |= count[!sides[term]] > 0;
      }
      locked_[term] = false;
      if (is_on_cut || is_lopsided) queues_[sides[term]].set(term, losses_[term]);
    }
    work_.done += 3 * graph_.terms.items() + 10 * sides.size();
    auto best = badness();
    std::vector<int> since_best;
    bool has_gained = false;
    const size_t patience = std::min<size_t>(kPatience, 4 + sides.size() / 4);
    for (int side; since_best.size() < patience && (side = next_side()) >= 0;) {
      const int term = queues_[side].pop();
      locked_[term] = true;
      update_losses(term);
      flip(term);
      since_best.push_back(term);
      if (excess() < best.first - 1e-9 || (excess() <= best.first && cut_ < best.second - 1e-9)) {
        best = badness();
        since_best.clear();
        has_gained = true;
      }
    }
    for (int term : since_best) flip(term);
    return has_gained;
  }

  // Returns the side to move a term from, or -1.
  int next_side() const {
    int side = mass_ > 0.5;
    if (excess() == 0 && !queues_[!side].empty()) {
      side ^= queues_[side].empty() || queues_[!side].least() < queues_[side].least();
    }
    return queues_[side].empty() ? -1 : side;
  }

  void update_losses(int term) {
    const int from = sides[term];
    for (int label : graph_.terms[term]) {
      const int here = counts_[label][from], there = counts_[label][!from];
      const int changes[2] = {-(there == 0) - (here == 2), (there == 1) + (here == 1)};
      work_.done += 6;
      if (!changes[0] && !changes[1]) continue;
      work_.done += 12 * graph_.holders[label].size();
      for (int other : graph_.holders[label]) {
        const int change = changes[sides[other] != from];
        if (locked_[other] || !change) continue;
        // Among equals the latest comes first, so that a pass follows a group of terms through.
        losses_[other] += change * (graph_.bits[label] + 1e-4);
        queues_[sides[other]].set(other, losses_[other]);
      }
    }
  }

  void flip(int term) {
    mass_ += (1 - 2 * sides[term]) * graph_.masses[term];
    for (int label : graph_.terms[term]) {
      const int was_cut = is_cut(label);
      --counts_[label][sides[term]];
      ++counts_[label][!sides[term]];
      cut_ += (is_cut(label) - was_cut) * graph_.bits[label];
    }
    sides[term] ^= 1;
  }

  const Hypergraph& graph_;
  const double imbalance_;
  Work& work_;
  std::vector<std::array<int, 2>> counts_;  // of each label's terms on either side
  std::vector<double> losses_;              // what moving each term would add to the cut
  std::vector<char> locked_;
  std::array<Queue, 2> queues_;
  double mass_ = 0;  // of side 1
  double cut_ = 0;
};

// Returns each term's group, and fills in the groups' masses.
std::vector<int> match(const Hypergraph& graph, std::vector<double>& masses, Random& random,
                       Work& work) {
  std::vector<int> groups(graph.masses.size(), -1), near;
  std::vector<double> ties(groups.size());
  for (int term : random.permutation(groups.size())) {
    if (groups[term] >= 0) continue;
    for (int label : graph.terms[term]) {
      const auto holders = graph.holders[label];
      if (holders.size() > kMostHolders) continue;
      work.done += 10 + 4 * holders.size();
      for (int other : holders) {
        if (ties[other] == 0) near.push_back(other);
        ties[other] += graph.bits[label] / (holders.size() - 1);
      }
    }
    int partner = term;
    double strongest = 0;
    for (int other : near) {
      const double mass = groups[other] < 0 ? graph.masses[other] : masses[groups[other]];
      const double strength = ties[other] * (1 + 0.2 * random.fraction()) / mass;
      if (other != term && strength > strongest && mass + graph.masses[term] < 3.0 / kCoarsest) {
        strongest = strength;
        partner = other;
      }
      ties[other] = 0;
    }
    near.clear();
    if (groups[partner] < 0) {
      groups[partner] = masses.size();
      masses.push_back(partner == term ? 0 : graph.masses[partner]);
    }
    masses[groups[term] = groups[partner]] += graph.masses[term];
  }
  return groups;
}

void merge_labels(const Hypergraph& graph, const std::vector<int>& groups, Hypergraph& coarse) {
  std::vector<int> marks(coarse.masses.size(), -1), row;
  for (int label = 0; label < graph.holders.size(); ++label) {
    row.clear();
    for (int term : graph.holders[label]) {
      if (std::exchange(marks[groups[term]], label) != label) row.push_back(groups[term]);
    }
    if (row.size() < 2) continue;
    coarse.holders.append(row);
    coarse.bits.push_back(graph.bits[label]);
  }
  coarse.terms = coarse.holders.transposed(coarse.masses.size());
}

}  // namespace

std::vector<char> bisect(const Hypergraph& graph, double imbalance, Random& random, Work& work) {
  const size_t count = graph.masses.size();
  Hypergraph coarse;
  std::vector<int> groups;
  if (count > kCoarsest) groups = match(graph, coarse.masses, random, work);
  if (count > kCoarsest && coarse.masses.size() < 0.9 * count) {
    merge_labels(graph, groups, coarse);
    work.done += 1000 + 12 * graph.terms.items();
    const auto rough = bisect(coarse, imbalance, random, work);
    std::vector<char> sides(count);
    for (size_t term = 0; term < count; ++term) sides[term] = rough[groups[term]];
    Split split(graph, std::move(sides), imbalance, work);
    split.improve(random);
    return split.sides;
  }
  std::vector<char> best;
  std::pair<double, double> lowest{INFINITY, 0};
  for (int attempt = 0; attempt < kTries; ++attempt) {
    std::vector<char> sides(count);
    sides[random.below(count)] = 1;  // the first pass grows this side
    Split split(graph, std::move(sides), imbalance, work);
    split.improve(random);
    if (split.badness() < lowest) {
      lowest = split.badness();
      best = split.sides;
    }
  }
  return best;
}

}  // namespace dotgen
