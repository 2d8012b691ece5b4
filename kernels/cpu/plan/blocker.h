// Cuts a described contraction into blocks, in any of a few styles.
#pragma once

#include <array>
#include <vector>

#include "plan/blocking.h"

namespace dotgen {

// The choices that no rule makes well for all shapes. The cost model picks among their values.
enum Knob {
  kCover,  // bytes in a row that a block should take from a large array
  kRoom,   // a block may fill L2 this many times over
  kPackA,  // even where it could be read in place
  kPackB,
  kDirect,           // end a block where the result's run does, so that it is written in place
  kDepth,            // terms of the sum in a block, for each lane
  kBudget,           // kilobytes for a block of b, or for several small products
  kUnfetchedRun,     // bytes in a row from which an array's lines are not asked for ahead
  kFetchStreams,     // ask for them even where kernels walk long runs
  kWidth,            // the most columns of a tile
  kLongestSumFirst,  // and then a is read in place
  kKnobs,
};
constexpr Index kNoRun = Index{1} << 62;
using Style = std::array<Index, kKnobs>;

class Blocker {
 public:
  // Puts the loops in order.
  explicit Blocker(Blocking& blocking);

  Style usual_style() const;
  void apply(const Style& style);

 private:
  void order_loops();
  void merge_loops();
  void move_longest_sum(bool to_front);
  bool prefers_whole_rows() const;
  void leave_work_for_all_threads();

  void cut();
  void cover_cache_lines(Array array);
  void stop_at_run(Array array);
  void grow(Group group, Index wanted, Index granule = 1);
  void grow_batch(Index most);
  void block_tiles();
  void block_lanes();
  void block_dots();

  double largest_buffer() const;
  bool is_large(Array array) const;
  bool is_worth_fetching(Array array) const;
  bool is_usable(Array array) const;
  bool lies_across(Array array) const;

  Blocking& b_;
  const Index size_, lanes_, terms_;
  Array by_weight_[kArrays] = {kA, kB, kOut, kAddend};
  Index share_[kGroups];  // the most elements of a group that leave work for every thread

  Style style_{};
  Index longest_sum_ = 0;           // its place among the loops of the sum, before it was moved
  Index l2_budget_ = 0, room_ = 0;  // for what a kernel reuses, and for any one buffer
  Index run_limit_ = 0;             // on the group along the lanes
};

}  // namespace dotgen
