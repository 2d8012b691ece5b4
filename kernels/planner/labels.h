// The labels of every node of a tree, kept in two ways with one interface. A node's labels are
// those that it shares with the output or with terms outside it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "problem.h"

namespace dotgen {

// ((kept, dropped), uncle) -> ((kept, uncle), dropped), where `child` is the inner pair both times.
struct Rotation {
  int parent, child, kept, dropped, uncle;
};

// Products of sizes: of the labels that two nodes share, and of those among them that they sum.
struct Overlap {
  double shared = 1, summed = 1;
};

// A bit for each label, and a bit for each word of those that is not zero. Labels are numbered as
// the tree meets them, so a node's labels lie in few words.
class LabelBits {
 public:
  LabelBits(const Lists& lists, const std::vector<double>& sizes)
      : words_((sizes.size() + kBits - 1) / kBits),
        bits_(lists.size() * words_),
        used_(lists.size()) {
    std::vector<int> numbers(sizes.size(), -1);
    for (size_t node = lists.size(); node-- > 0;) {
      for (int label : lists[node]) {
        int& number = numbers[label];
        if (number < 0) {
          number = static_cast<int>(sizes_.size());
          sizes_.push_back(sizes[label]);
        }
        of(node)[number / kBits] |= Word{1} << (number % kBits);
        used_[node] |= Word{1} << (number / kBits);
      }
    }
  }

  static constexpr size_t kMostLabels = 64 * 64;
  size_t work = 0;

  Overlap overlap(const Rotation& r) {
    const Word *k = of(r.kept), *u = of(r.uncle), *d = of(r.dropped), *p = of(r.parent);
    Overlap found;
    for (Word both = used_[r.kept] & used_[r.uncle]; both; both &= both - 1) {
      const size_t word = __builtin_ctzll(both);
      work += 4;
      const Word needed = d[word] | p[word];
      for (Word bits = k[word] & u[word]; bits; bits &= bits - 1) {
        const double size = sizes_[word * kBits + __builtin_ctzll(bits)];
        const double factors[2] = {size, 1};  // a branch here would be hard to predict
        work += 2;
        found.shared *= size;
        found.summed *= factors[(bits & -bits & needed) != 0];
      }
    }
    return found;
  }

  void rotate(const Rotation& r) {
    const Word *k = of(r.kept), *u = of(r.uncle), *d = of(r.dropped), *p = of(r.parent);
    Word *c = of(r.child), used = 0;
    for (Word any = used_[r.kept] | used_[r.uncle] | used_[r.child]; any; any &= any - 1) {
      const size_t word = __builtin_ctzll(any);
      c[word] = (k[word] | u[word]) & (d[word] | p[word]);
      work += 3;
      used |= Word{c[word] != 0} << word;
    }
    used_[r.child] = used;
  }

 private:
  using Word = std::uint64_t;
  static constexpr int kBits = 64;

  Word* of(size_t node) { return bits_.data() + node * words_; }

  std::vector<double> sizes_;
  size_t words_;
  std::vector<Word> bits_, used_;
};

// A sorted list for each node, so that neither time nor memory grows with the network's labels.
class LabelLists {
 public:
  LabelLists(const Lists& lists, const std::vector<double>& sizes)
      : sizes_(sizes.data()), lists_(lists) {}

  size_t work = 0;

  Overlap overlap(const Rotation& r) {
    const auto &k = lists_[r.kept], &u = lists_[r.uncle];
    work += 15 + 2 * (k.size() + u.size());
    Overlap found;
    for (size_t i = 0, j = 0; i < k.size() && j < u.size();) {
      const int a = k[i], b = u[j];
      if (a == b) {
        found.shared *= sizes_[a];
        if (!is_needed(r, a)) found.summed *= sizes_[a];
      }
      i += a <= b;
      j += b <= a;
    }
    return found;
  }

  void rotate(const Rotation& r) {
    const auto &k = lists_[r.kept], &u = lists_[r.uncle];
    auto& c = lists_[r.child];
    work += 15 + 2 * (k.size() + u.size());
    c.clear();
    size_t i = 0, j = 0;
    while (i < k.size() && j < u.size()) {
      const int a = k[i], b = u[j];
      if (a != b || is_needed(r, a)) c.push_back(std::min(a, b));
      i += a <= b;
      j += b <= a;
    }
    c.insert(c.end(), k.begin() + i, k.end());
    c.insert(c.end(), u.begin() + j, u.end());
  }

 private:
  bool has(int node, int label) const {
    return std::binary_search(lists_[node].begin(), lists_[node].end(), label);
  }
  bool is_needed(const Rotation& r, int label) const {
    return has(r.dropped, label) || has(r.parent, label);
  }

  const double* sizes_;
  Lists lists_;
};

}  // namespace dotgen
