// The labels of every node of a tree, kept in two ways with one interface. A node's labels are
// those that it shares with the output or with terms outside it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace dotgen {

using Lists = std::vector<std::vector<int>>;

// ((kept, dropped), uncle) -> ((kept, uncle), dropped), where `child` is the inner pair both times.
struct Rotation {
  int parent, child, kept, dropped, uncle;
};

// Products of sizes: of the labels that two nodes share, and of those among them that they sum.
struct Overlap {
  double shared = 1, summed = 1;
};

// A bit for each label. This is the faster way up to a few thousand labels.
class LabelBits {
 public:
  LabelBits(const Lists& lists, const std::vector<double>& sizes)
      : sizes_(sizes.data()),
        words_((sizes.size() + kBits - 1) / kBits),
        bits_(lists.size() * words_) {
    for (size_t node = 0; node < lists.size(); ++node) {
      for (int label : lists[node]) of(node)[label / kBits] |= Word{1} << (label % kBits);
    }
  }

  static constexpr size_t kMostLabels = 32 * 64;

  Overlap overlap(const Rotation& r) {
    const Word *k = of(r.kept), *u = of(r.uncle), *d = of(r.dropped), *p = of(r.parent);
    // Few words have a shared label. Marking them first spares a mispredicted branch each.
    Word marked = 0;
    for (size_t word = words_; word-- > 0;) marked = 2 * marked + ((k[word] & u[word]) != 0);
    Overlap found;
    for (; marked; marked &= marked - 1) {
      const size_t word = __builtin_ctzll(marked);
      const Word needed = d[word] | p[word];
      for (Word bits = k[word] & u[word]; bits; bits &= bits - 1) {
        const double size = sizes_[word * kBits + __builtin_ctzll(bits)];
        found.shared *= size;
        found.summed *= bits & -bits & needed ? 1.0 : size;
      }
    }
    return found;
  }

  void rotate(const Rotation& r) {
    const Word *k = of(r.kept), *u = of(r.uncle), *d = of(r.dropped), *p = of(r.parent);
    Word* c = of(r.child);
    for (size_t word = 0, end = words_; word < end; ++word) {
      c[word] = (k[word] | u[word]) & (d[word] | p[word]);
    }
  }

 private:
  using Word = std::uint64_t;
  static constexpr int kBits = 64;

  Word* of(size_t node) { return bits_.data() + node * words_; }

  const double* sizes_;
  size_t words_;
  std::vector<Word> bits_;
};

// A sorted list for each node, so that neither time nor memory grows with the network's labels.
class LabelLists {
 public:
  LabelLists(const Lists& lists, const std::vector<double>& sizes)
      : sizes_(sizes.data()), lists_(lists) {}

  Overlap overlap(const Rotation& r) {
    const auto &k = lists_[r.kept], &u = lists_[r.uncle];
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
