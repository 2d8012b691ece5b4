// Nested dissection: bisect the terms, then each half, and note how early each label is cut.
#include <algorithm>

#include "bisect.h"

namespace dotgen {
namespace {

class Dissector {
 public:
  Dissector(const Problem& problem, const Dissection& how, Work& work)
      : depths(problem.sizes.size(), -1),
        problem_(problem),
        how_(how),
        work_(work),
        random_(how.seed),
        bits_(bits_of(problem)),
        numbers_(depths.size(), -1) {
    for (int label : problem.output) depths[label] = 0;
  }

  void divide(const std::vector<int>& members, int depth) {
    if (members.size() <= std::max<size_t>(2, how_.smallest) || work_.is_spent()) return;
    std::vector<int> labels;
    const Hypergraph graph = graph_of(members, labels);
    const auto sides = bisect(graph, how_.imbalance, random_, work_);
    for (size_t label = 0; label < labels.size(); ++label) {
      if (graph.is_cut(label, sides)) depths[labels[label]] = depth;
    }
    std::vector<int> halves[2];
    for (size_t term = 0; term < members.size(); ++term)
      halves[+sides[term]].push_back(members[term]);
    if (halves[0].empty() || halves[1].empty()) return;
    for (const auto& half : halves) divide(half, depth + 1);
  }

  std::vector<int> depths;

 private:
  // Labels that are already cut are left out. A share of the mass lies on the terms that have
  // them, so that a split also divides the part's boundary.
  Hypergraph graph_of(const std::vector<int>& members, std::vector<int>& labels) {
    Hypergraph graph;
    std::vector<int> row;
    double boundary = 0;
    for (int term : members) {
      row.clear();
      graph.masses.push_back(0);
      for (int label : problem_.terms[term]) {
        if (depths[label] >= 0) {
          graph.masses.back() += bits_[label];
          continue;
        }
        if (numbers_[label] < 0) {
          numbers_[label] = labels.size();
          labels.push_back(label);
          graph.bits.push_back(bits_[label]);
        }
        row.push_back(numbers_[label]);
      }
      boundary += graph.masses.back();
      graph.terms.append(row);
    }
    for (int label : labels) numbers_[label] = -1;
    const double share = boundary > 0 ? how_.boundary : 0;
    for (double& mass : graph.masses) {
      mass = (1 - share) / members.size() + (share > 0 ? share * mass / boundary : 0);
    }
    graph.holders = graph.terms.transposed(labels.size());
    work_.done += 1000 + 15 * graph.terms.items();
    return graph;
  }

  const Problem& problem_;
  const Dissection& how_;
  Work& work_;
  Random random_;
  std::vector<double> bits_;
  std::vector<int> numbers_;  // of the labels within the part at hand
};

}  // namespace

std::vector<int> dissect(const Problem& problem, const Dissection& how, Work& work) {
  std::vector<int> everything(problem.terms.size());
  std::iota(everything.begin(), everything.end(), 0);
  Dissector dissector(problem, how, work);
  dissector.divide(everything, 0);
  return dissector.depths;
}

}  // namespace dotgen
