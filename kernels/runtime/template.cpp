#include "runtime/template.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "plan/routes.h"

namespace dotgen {
namespace {

// Far below what the kernels can count, whatever the operands' broadcast axes claim.
constexpr double kMostTerms = 0x1p50;

bool has(const std::vector<int>& labels, int label) {
  return std::find(labels.begin(), labels.end(), label) != labels.end();
}

Index size(const std::vector<Mode>& modes) {
  Index product = 1;
  for (const Mode& mode : modes) product *= mode.extent;
  return product;
}

// Stable, and with no allocation.
template <class Item, class Key>
void sort_by(std::vector<Item>& items, const Key& key) {
  const auto before = [&](const Item& x, const Item& y) { return key(x) < key(y); };
  for (auto item = items.begin(); item != items.end(); ++item)
    std::rotate(std::upper_bound(items.begin(), item, *item, before), item, item + 1);
}

void merge(std::vector<Mode>& modes) {
  for (std::size_t i = modes.size(); i-- > 1;) {
    Mode &inner = modes[i - 1], &outer = modes[i];
    if (outer.lhs == inner.extent * inner.lhs && outer.rhs == inner.extent * inner.rhs &&
        outer.out == inner.extent * inner.out) {
      inner.extent *= outer.extent;
      modes.erase(modes.begin() + i);
    }
  }
}

}  // namespace

Instance::Instance(const Template& structure)
    : template_(structure),
      extents_(structure.network.sizes.size(), 0),
      strides_(structure.axes.size() * extents_.size(), 0) {}

bool Instance::add_axis(std::size_t operand, std::size_t axis, Index extent, Index stride) {
  const int label = template_.axes[operand][axis];
  if (label < 0) return true;
  this->stride(operand, label) += stride;
  const Index before = std::exchange(extents_[label], extent);
  return !before || before == extent;
}

Pairs Instance::order() const {
  if (template_.pairs) return *template_.pairs;
  Problem problem = template_.network;
  problem.sizes.assign(extents_.begin(), extents_.end());
  return exact(problem);
}

double Instance::elements(const std::vector<int>& labels) const {
  double product = 1;
  for (int label : labels) product *= static_cast<double>(extents_[label]);
  return product;
}

// As `contraction_of` in dotgen/lowering/describe.py.
Contraction Instance::work_of(const TemplateStep& step, std::size_t value) {
  Contraction work = step.work;
  const auto& [left, right] = step.terms;
  const auto add = [&](std::vector<Mode>& group, int label, Index out) {
    if (extents_[label] == 1) return;
    group.push_back({extents_[label], has(left, label) ? stride(step.sources[0], label) : 0,
                     has(right, label) ? stride(step.sources[1], label) : 0, out, 0});
  };
  for (int label : step.kept)
    add(!has(right, label) ? work.m
        : has(left, label) ? work.batch
                           : work.n,
        label, stride(value, label));
  for (int label : left) {
    if (!has(step.kept, label)) add(work.k, label, 0);
  }
  const bool lhs_is_larger = size(work.m) >= size(work.n);
  sort_by(work.k, [&](const Mode& mode) {
    const Index lhs = std::abs(mode.lhs), rhs = std::abs(mode.rhs);
    return lhs_is_larger ? std::pair(lhs, rhs) : std::pair(rhs, lhs);
  });
  for (std::vector<Mode>* group : {&work.batch, &work.m, &work.n})
    sort_by(*group, [](const Mode& mode) { return mode.out; });
  for (std::vector<Mode>* group : {&work.batch, &work.m, &work.n, &work.k}) merge(*group);
  return work;
}

void Instance::lay_out(const TemplateStep& step, std::size_t value,
                       const std::vector<int>& nesting) {
  Index next = 1;
  for (int axis : nesting) {
    stride(value, step.kept[axis]) = next;
    next *= extents_[step.kept[axis]];
  }
}

// As `for_writer` in dotgen/lowering/advice.py.
std::shared_ptr<const Step> Instance::fastest_step(const TemplateStep& step, std::size_t value) {
  std::vector<int> nesting(step.kept.size());
  std::iota(nesting.rbegin(), nesting.rend(), 0);
  lay_out(step, value, nesting);
  const Contraction in_c_order = work_of(step, value);
  Choice choice = kNoChoice;
  const std::vector<Index> advice = faster_layout(in_c_order, &choice);
  if (advice.empty()) return make_step(in_c_order, choice);
  // One mode may stand for several neighbouring axes.
  SmallVector<Index, 16> ranks(nesting.size(), 0);
  Index rank = 0;
  for (int axis : nesting) {
    const auto found = std::find(advice.begin(), advice.end(), stride(value, step.kept[axis]));
    ranks[axis] = rank = found == advice.end() ? rank : found - advice.begin();
  }
  sort_by(nesting, [&](int axis) { return ranks[axis]; });
  lay_out(step, value, nesting);
  return make_step(work_of(step, value));
}

std::optional<DotgenProgram> Instance::program(const std::vector<TemplateStep>& steps) {
  const Limits& limits = template_.limits;
  const int operands = static_cast<int>(template_.axes.size());
  double bytes = 0, largest = 0;  // of everything, and of one intermediate
  for (const TemplateStep& step : steps) {
    double rows = 1, cols = 1, terms = 1;
    for (int label : step.terms[0])
      (!has(step.kept, label) ? terms : rows) *=
          has(step.kept, label) && has(step.terms[1], label) ? 1 : extents_[label];
    for (int label : step.terms[1]) cols *= has(step.terms[0], label) ? 1 : extents_[label];
    const double own = elements(step.kept) * size_of(step.work.out_dtype);
    if (std::min({rows, cols, terms}) >= limits.blas_side || own * terms > kMostTerms) return {};
    bytes += own, largest = std::max(largest, &step == &steps.back() ? 0 : own);
  }
  if (bytes > limits.most_bytes || largest >= limits.chain_bytes) return {};

  // The last step writes the result, whose buffer comes before the intermediates.
  const auto slot_of = [&](int value) {
    const int last = operands + static_cast<int>(steps.size()) - 1;
    return Slot{value < operands ? value : value == last ? operands : value + 1, 0, 0};
  };
  std::vector<Stage> stages;
  stages.reserve(steps.size());
  double seconds = 0;
  for (const TemplateStep& step : steps) {
    const int value = operands + static_cast<int>(stages.size());
    const bool is_last = &step == &steps.back(), is_fixed = is_last && template_.nesting;
    for (std::size_t label = 0; label < extents_.size(); ++label) strides_.push_back(0);
    if (is_fixed) lay_out(step, value, *template_.nesting);
    const Launch launch{is_fixed ? make_step(work_of(step, value)) : fastest_step(step, value)};
    const Estimate& estimate = launch.step->estimate();
    seconds += estimate.seconds, bytes += static_cast<double>(estimate.scratch_bytes);
    const auto [lhs, rhs] = step.sources;
    Stage& stage = stages.emplace_back();
    stage.blocks = 1;
    stage.steps.push_back(
        {launch, launch, {slot_of(lhs), slot_of(rhs), slot_of(-1), slot_of(value)}, 4});
    const auto own = static_cast<std::size_t>(elements(step.kept)) * size_of(step.work.out_dtype);
    if (!is_last) stage.allocate.push_back({slot_of(value).buffer, own});
    for (int source : step.sources) {
      if (source >= operands) stage.release.push_back(slot_of(source).buffer);
    }
  }
  const bool needs_thought = largest >= limits.large_bytes && seconds >= limits.most_seconds;
  if (needs_thought || bytes > limits.most_bytes) return {};
  return DotgenProgram(std::move(stages), std::vector<char*>(operands + steps.size()));
}

}  // namespace dotgen
