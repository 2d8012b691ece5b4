// From a sequence of labels to an order: each label in turn joins the terms that have it.
#include <algorithm>
#include <cmath>
#include <functional>

#include "problem.h"

namespace dotgen {
namespace {

// The smallest term of a bucket chooses its partner among this many of the next smallest.
constexpr size_t kPartners = 12;

class Buckets {
 public:
  Buckets(const Problem& problem, Work& work)
      : work_(work),
        terms_(problem.terms),
        holders_(holders_of(problem)),
        marks_(holders_.size(), -1),
        bits_(bits_of(problem)) {
    for (const auto& terms : holders_) uses_.push_back(terms.size());
    for (int label : problem.output) ++uses_[label];
    for (size_t term = 0; term < terms_.size(); ++term) add(term);
  }

  Pairs run(const std::vector<int>& sequence) {
    for (int label : sequence) {
      if (uses_[label] > 1) join_all(holders_[label]);
    }
    std::vector<int> everything(sizes_.size());
    for (size_t term = 0; term < everything.size(); ++term) everything[term] = term;
    join_all(everything);
    return pairs_;
  }

 private:
  using Entry = std::pair<double, int>;

  void add(int term) {
    double size = 0;
    for (int label : terms_[term]) size += bits_[label];
    sizes_.push_back(size);
    products_.push_back(term);
  }

  // Returns the live term that has taken this one in.
  int product_of(int term) {
    while (products_[term] != term) term = products_[term] = products_[products_[term]];
    return term;
  }

  void join_all(const std::vector<int>& members) {
    heap_.clear();
    for (int term : members) heap_.push_back({sizes_[product_of(term)], product_of(term)});
    std::sort(heap_.begin(), heap_.end());
    heap_.erase(std::unique(heap_.begin(), heap_.end()), heap_.end());
    while (heap_.size() > 1) {
      const int first = take().second;
      for (int label : terms_[first]) marks_[label] = first;
      tried_.clear();
      Entry best{INFINITY, 0};
      while (!heap_.empty() && tried_.size() < kPartners) {
        tried_.push_back(take());
        best = std::min(best, {growth(first, tried_.back().second), tried_.back().second});
      }
      for (Entry entry : tried_) {
        if (entry.second != best.second) give(entry);
      }
      const int product = join(first, best.second);
      give({sizes_[product], product});
    }
  }

  Entry take() {
    std::pop_heap(heap_.begin(), heap_.end(), std::greater<>());
    const Entry least = heap_.back();
    heap_.pop_back();
    return least;
  }

  void give(Entry entry) {
    heap_.push_back(entry);
    std::push_heap(heap_.begin(), heap_.end(), std::greater<>());
  }

  // Returns the bits that `second` adds to `first`, whose labels are marked.
  double growth(int first, int second) {
    work_.done += 20 + terms_[second].size();
    double bits = 0;
    for (int label : terms_[second]) {
      bits += bits_[label] * (marks_[label] != first ? 1 : uses_[label] == 2 ? -1 : 0);
    }
    return bits;
  }

  int join(int first, int second) {
    std::vector<int> kept;
    kept.reserve(terms_[first].size() + terms_[second].size());
    work_.done += 250 + 3 * kept.capacity();
    for (int label : terms_[second]) {
      uses_[label] -= marks_[label] == first;
      if (marks_[label] != first) kept.push_back(label);
    }
    for (int label : terms_[first]) {
      if (uses_[label] > 1) kept.push_back(label);
    }
    const int product = products_[first] = products_[second] = terms_.size();
    std::vector<int>().swap(terms_[first]);
    std::vector<int>().swap(terms_[second]);
    terms_.push_back(std::move(kept));
    add(product);
    pairs_.push_back({first, second});
    return product;
  }

  Work& work_;
  Lists terms_, holders_;
  std::vector<int> marks_, uses_, products_;
  std::vector<double> bits_, sizes_;  // by label and by term, as logarithms
  std::vector<Entry> heap_, tried_;
  Pairs pairs_;
};

}  // namespace

Pairs join_buckets(const Problem& problem, const std::vector<int>& sequence, Work& work) {
  return Buckets(problem, work).run(sequence);
}

}  // namespace dotgen
