// Split a hypergraph in two, so that the labels with terms on both sides weigh little.
#pragma once

#include <vector>

#include "problem.h"
#include "random.h"

namespace dotgen {

// Lists end to end in one array, since a bisection builds many of them.
class Rows {
 public:
  struct Row {
    const int *first, *last;
    const int* begin() const { return first; }
    const int* end() const { return last; }
    int size() const { return static_cast<int>(last - first); }
  };

  Row operator[](int row) const {
    return {items_.data() + starts_[row], items_.data() + starts_[row + 1]};
  }
  int size() const { return static_cast<int>(starts_.size()) - 1; }
  size_t items() const { return items_.size(); }

  void append(const std::vector<int>& row) {
    items_.insert(items_.end(), row.begin(), row.end());
    starts_.push_back(static_cast<int>(items_.size()));
  }

  Rows transposed(int columns) const {
    Rows other;
    other.starts_.assign(columns + 1, 0);
    other.items_.resize(items_.size());
    for (int item : items_) ++other.starts_[item];
    std::partial_sum(other.starts_.begin(), other.starts_.end(), other.starts_.begin());
    for (int row = size(); row-- > 0;) {
      for (int item : (*this)[row]) other.items_[--other.starts_[item]] = row;
    }
    return other;
  }

 private:
  std::vector<int> starts_{0}, items_;
};

struct Hypergraph {
  Rows holders, terms;
  std::vector<double> bits;    // by label
  std::vector<double> masses;  // by term; they add up to one

  bool is_cut(int label, const std::vector<char>& sides) const {
    int count = 0;
    for (int term : holders[label]) count += sides[term];
    return count && count < holders[label].size();
  }
};

// Returns each term's side. The masses of the sides differ by at most `imbalance`, if they can.
std::vector<char> bisect(const Hypergraph& graph, double imbalance, Random& random, Work& work);

}  // namespace dotgen
