#include "plan/transfer.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "machine.h"

namespace dotgen {

std::vector<Index> cache_lines(std::vector<Leg> legs, Index size) {
  constexpr Index kLine = 64;
  std::sort(legs.begin(), legs.end(),
            [](const Leg& x, const Leg& y) { return std::abs(x.array) < std::abs(y.array); });
  auto leg = legs.begin();
  Index first = 0, span = size;  // of the legs that leave no line out
  for (; leg != legs.end() && std::abs(leg->array) * size < span + kLine; ++leg) {
    const Index reach = (leg->extent - 1) * leg->array * size;
    first += std::min<Index>(0, reach), span += std::abs(reach);
  }
  std::vector<Index> lines;
  for (Index at = 0; at < span - size; at += kLine) lines.push_back(first + at);
  lines.push_back(first + span - size);
  for (; leg != legs.end(); ++leg) {
    const std::size_t count = lines.size();
    lines.resize(count * leg->extent);
    for (std::size_t i = count; i < lines.size(); ++i)
      lines[i] = lines[i - count] + leg->array * size;
  }
  return lines;
}

// A leg in bytes, and in the direction of the copy.
struct Transfer::Axis {
  Index extent, source, target;

  // Adds the axis to a table, as its slowest.
  void extend(std::vector<Offsets>& table) const {
    const std::size_t size = table.size();
    table.resize(size * extent);
    for (std::size_t i = size; i < table.size(); ++i) {
      table[i] = {table[i - size].source + source, table[i - size].target + target};
    }
  }

  // Moves to `table` the axis that continues it without a gap on one side, if there is one.
  static bool chain(Axes& axes, Index Axis::* side, Index size, std::vector<Offsets>& table) {
    const Index stride = size * static_cast<Index>(table.size());
    const auto next = std::find_if(axes.begin(), axes.end(),
                                   [&](const Axis& axis) { return axis.*side == stride; });
    if (next == axes.end() || table.size() >= 256) return false;
    next->extend(table);
    axes.erase(next);
    return true;
  }

  static void sort(Axes& axes, Index Axis::* side) {
    std::sort(axes.begin(), axes.end(),
              [&](const Axis& x, const Axis& y) { return std::abs(x.*side) < std::abs(y.*side); });
  }
};

Transfer::Transfer(Direction direction, std::vector<Leg> legs, const Panels& panels, Index elements,
                   DType array_dtype, DType buffer_dtype)
    : elements_(elements), inner_(1), cross_(1), outer_(1) {
  const Index size = size_of(array_dtype);
  const bool gathers = direction == kGather;
  Axes axes;
  axes.reserve(legs.size());
  for (const Leg& leg : legs) {
    axes.push_back({leg.extent, (gathers ? leg.array : leg.buffer) * size,
                    (gathers ? leg.buffer : leg.array) * size});
  }
  panels.legs ? plan_panels(std::move(axes), size, panels)
              : plan_dense(std::move(axes), size, direction);
  moves_runs_ = kernel_ == machine().moves->runs(copy_.piece_bytes);
  is_one_run_ = moves_runs_ && inner_.size() * cross_.size() * outer_.size() == 1;
  if (without_sign(array_dtype) == without_sign(buffer_dtype)) return;

  const Moves& moves = *machine().moves;
  convert_ =
      gathers ? moves.convert(array_dtype, buffer_dtype) : moves.convert(buffer_dtype, array_dtype);
  if (!is_one_run_ && !(moves_runs_ && copy_.piece_bytes >= (gathers ? 256 : 1024))) {
    staging_bytes_ = elements * size;
    return;
  }
  for (std::vector<Offsets>* table : {&inner_, &cross_, &outer_}) {
    for (Offsets& at : *table) {
      Index& offset = gathers ? at.target : at.source;
      offset = offset / size * size_of(buffer_dtype);
    }
  }
  copy_.convert = std::exchange(convert_, nullptr), copy_.piece_elements = copy_.piece_bytes / size;
  kernel_ = moves.converted_runs;
  moves_runs_ = is_one_run_ = false;
}

void Transfer::plan_dense(Axes axes, Index size, Direction direction) {
  // Takes out the axes that make one run of the target with this step in the source.
  const auto take_run = [&](bool repeats) {
    Index bytes = size;
    for (auto axis = axes.begin(); axis != axes.end();) {
      if (axis->target != bytes || axis->source != (repeats ? 0 : bytes)) {
        ++axis;
        continue;
      }
      bytes *= axis->extent;
      axes.erase(axis);
      axis = axes.begin();
    }
    return bytes;
  };
  copy_.piece_bytes = size = take_run(false);
  if (size == 1 || size == 2 || size == 4 || size == 8) copy_.piece_bytes = take_run(true);
  if (copy_.piece_bytes > size) {
    finish(std::move(axes), false, direction);
    kernel_ = machine().moves->fill(size);
    return;
  }

  const auto starts = [&](Index Axis::* side) {
    return std::any_of(axes.begin(), axes.end(),
                       [&](const Axis& axis) { return axis.*side == size; });
  };
  const bool transposes = size <= 8 && starts(&Axis::source) && starts(&Axis::target);
  if (transposes) {
    // Both sides may want the same axis, so the shorter one picks first.
    const auto grow_inner = [&] { return Axis::chain(axes, &Axis::target, size, inner_); };
    const auto grow_cross = [&] { return Axis::chain(axes, &Axis::source, size, cross_); };
    while (inner_.size() <= cross_.size() ? grow_inner() || grow_cross()
                                          : grow_cross() || grow_inner()) {
      // Pixels with a few channels: another axis would make their steps uneven.
      const auto are_pixels = [&](const std::vector<Offsets>& many, const std::vector<Offsets>& few,
                                  Index Offsets::* side) {
        const Index bytes = few.size() * size;
        return Index(many.size()) >= kFewestPixels && few.size() > 1 && bytes < 16 &&
               many[1].*side == bytes;
      };
      if (are_pixels(inner_, cross_, &Offsets::source) ||
          are_pixels(cross_, inner_, &Offsets::target))
        break;
    }
  } else {
    Axis::sort(axes, direction == kGather ? &Axis::source : &Axis::target);
    for (; axes.size() > 1 && inner_.size() < 16; axes.erase(axes.begin())) axes[0].extend(inner_);
  }
  finish(std::move(axes), transposes, direction);
}

void Transfer::plan_panels(Axes axes, Index size, const Panels& panels) {
  for (std::size_t i = 0; i < panels.legs; ++i) axes[i].extend(inner_);
  for (Index i = 0, start = 0, count = inner_.size(); i < count; start += panels.stride) {
    for (Index j = 0; j < panels.width && i < count; ++j) inner_[i++].target = (start + j) * size;
  }
  const bool has_runs = axes[0].source == size;
  axes.erase(axes.begin(), axes.begin() + panels.legs);
  copy_.piece_bytes = size;

  if (has_runs) {
    std::vector<Offsets> starts;
    for (const Offsets& at : inner_) {
      if (!starts.empty() && at.source - starts.back().source == lengths_.back() &&
          at.target - starts.back().target == lengths_.back()) {
        lengths_.back() += size;
      } else {
        starts.push_back(at);
        lengths_.push_back(size);
      }
    }
    inner_ = std::move(starts);
    const bool are_equal = std::equal(lengths_.begin() + 1, lengths_.end(), lengths_.begin());
    copy_.piece_bytes = are_equal ? lengths_[0] : 0;
    if (!are_equal) copy_.lengths = lengths_.data();
  } else {
    while (Axis::chain(axes, &Axis::source, size, cross_)) {
    }
  }
  finish(std::move(axes), cross_.size() > 1, kGather);
}

void Transfer::finish(Axes rest, bool transposes, Direction direction) {
  Axis::sort(rest, direction == kGather ? &Axis::source : &Axis::target);
  for (const Axis& axis : rest) axis.extend(transposes || cross_.size() >= 32 ? outer_ : cross_);
  const auto table = [](const std::vector<Offsets>& at) {
    return OffsetTable{at.data(), static_cast<Index>(at.size())};
  };
  copy_.inner = table(inner_), copy_.cross = table(cross_), copy_.outer = table(outer_);
  const Moves& moves = *machine().moves;
  kernel_ = transposes ? moves.transpose(copy_) : moves.runs(copy_.piece_bytes);
}

}  // namespace dotgen
