// Choose the sequence in which labels are summed, by the greedy heuristics for treewidth.
//
// Two labels are neighbours if some term has both. Summing a label joins the terms that have it,
// and so makes all its neighbours each other's. Its fill is the weight of the links that this adds.
#include <algorithm>
#include <cmath>

#include "problem.h"
#include "queue.h"
#include "random.h"

namespace dotgen {
namespace {

class Eliminator {
 public:
  Eliminator(const Problem& problem, const Rule& rule, const std::vector<double>& delays,
             Work& work)
      : rule_(rule),
        delays_(delays),
        work_(work),
        labels_(problem.sizes.size()),
        marks_(labels_.size(), -1),
        queue_(labels_.size()) {
    Random random(rule.seed);
    for (size_t a = 0; a < labels_.size(); ++a) {
      labels_[a].bits = std::log2(problem.sizes[a]);
      labels_[a].luck = 1 + rule.noise * random.fraction();
    }
    link_terms(problem);
    for (size_t a = 0; a < labels_.size() && !work_.is_spent(); ++a) count_fill(a);
    std::vector<bool> kept(labels_.size());
    for (int a : problem.output) kept[a] = true;
    for (size_t a = 0; a < labels_.size(); ++a) {
      if (!kept[a] && !labels_[a].is_gone) queue_.set(a, score(a));
    }
  }

  std::vector<int> run() {
    std::vector<int> sequence;
    while (!queue_.empty()) {
      sequence.push_back(queue_.pop());
      if (!work_.is_spent()) remove(sequence.back());
    }
    sequence.insert(sequence.end(), hubs_.begin(), hubs_.end());
    return sequence;
  }

 private:
  struct Label {
    std::vector<int> neighbours;  // may still list some that are gone
    double bits = 0, luck = 1;
    double degree = 0;  // the bits of its neighbours
    double fill = 0;    // over the pairs of neighbours with no link, the product of their bits
    bool is_gone = false, is_stale = false;
  };

  // A label that very many terms have would make the time quadratic. It is left for last.
  void link_terms(const Problem& problem) {
    const Lists holders = holders_of(problem);
    const double most = 50 + 8 * std::sqrt(problem.terms.size());
    for (size_t a = 0; a < labels_.size(); ++a) {
      if ((labels_[a].is_gone = holders[a].size() > most)) hubs_.push_back(a);
    }
    for (size_t a = 0; a < labels_.size() && !work_.is_spent(); ++a) {
      if (labels_[a].is_gone) continue;
      marks_[a] = ++stamp_;
      for (int term : holders[a]) {
        work_.done += 4 * problem.terms[term].size();
        for (int b : problem.terms[term]) {
          if (marks_[b] == stamp_ || labels_[b].is_gone) continue;
          marks_[b] = stamp_;
          labels_[a].neighbours.push_back(b);
          labels_[a].degree += labels_[b].bits;
        }
      }
    }
  }

  // Marks a label's neighbours, and drops those that are gone.
  void mark(int a) {
    auto& list = labels_[a].neighbours;
    work_.done += 8 + list.size();
    ++stamp_;
    size_t kept = 0;
    for (int b : list) {
      list[kept] = b;
      kept += !labels_[b].is_gone;
      marks_[b] = labels_[b].is_gone ? -1 : stamp_;
    }
    list.resize(kept);
  }

  void count_fill(int a) {
    mark(a);
    Label& label = labels_[a];
    for (int b : label.neighbours) {
      double linked = labels_[b].bits;
      for (int c : labels_[b].neighbours) linked += (marks_[c] == stamp_) * labels_[c].bits;
      work_.done += labels_[b].neighbours.size();
      label.fill += labels_[b].bits * (label.degree - linked) / 2;
    }
  }

  double score(int a) const {
    const Label& label = labels_[a];
    const double fill = std::max(0.0, label.fill);
    const double own = rule_.fill * std::sqrt(2 * fill) + rule_.degree * label.degree +
                       rule_.mean * 2 * fill / (label.degree + 1);
    return own * label.luck + delays_[a];
  }

  void touch(int a) {
    if (!labels_[a].is_stale) stale_.push_back(a);
    labels_[a].is_stale = true;
  }

  // The neighbours of `a` must be marked.
  void link(int a, int b) {
    Label &first = labels_[a], &second = labels_[b];
    double common = 0;
    for (int c : second.neighbours) {
      if (marks_[c] != stamp_) continue;
      common += labels_[c].bits;
      labels_[c].fill -= first.bits * second.bits;
      touch(c);
    }
    work_.done += 8 + 2 * second.neighbours.size();
    first.fill += second.bits * (first.degree - common);
    second.fill += first.bits * (second.degree - common);
    first.degree += second.bits;
    second.degree += first.bits;
    first.neighbours.push_back(b);
    second.neighbours.push_back(a);
    marks_[b] = stamp_;
  }

  void remove(int gone) {
    mark(gone);
    Label& label = labels_[gone];
    const auto& clique = label.neighbours;
    for (size_t i = 0; i < clique.size() && label.fill > 1e-9 && !work_.is_spent(); ++i) {
      mark(clique[i]);
      for (size_t j = i + 1; j < clique.size(); ++j) {
        if (marks_[clique[j]] != stamp_) link(clique[i], clique[j]);
      }
    }
    label.is_gone = true;
    for (int a : clique) {
      labels_[a].degree -= label.bits;
      labels_[a].fill -= label.bits * (labels_[a].degree - label.degree + labels_[a].bits);
      touch(a);
    }
    work_.done += 300 + 12 * stale_.size();
    for (int a : stale_) {
      labels_[a].is_stale = false;
      if (queue_.has(a)) queue_.set(a, score(a));
    }
    stale_.clear();
    label.neighbours = {};
  }

  const Rule& rule_;
  const std::vector<double>& delays_;
  Work& work_;
  std::vector<Label> labels_;
  std::vector<int> marks_, stale_, hubs_;
  int stamp_ = 0;
  Queue queue_;
};

}  // namespace

std::vector<int> eliminate(const Problem& problem, const Rule& rule,
                           const std::vector<double>& delays, Work& work) {
  return Eliminator(problem, rule, delays, work).run();
}

}  // namespace dotgen
