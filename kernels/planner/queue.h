// A binary heap of numbers below a bound, whose keys can change. The least key comes first.
#pragma once

#include <vector>

namespace dotgen {

class Queue {
 public:
  explicit Queue(size_t bound) : places_(bound, -1) {}

  bool empty() const { return heap_.empty(); }
  bool has(int item) const { return places_[item] >= 0; }
  int top() const { return heap_[0].item; }
  double least() const { return heap_[0].key; }

  void set(int item, double key) {
    if (!has(item)) {
      places_[item] = static_cast<int>(heap_.size());
      heap_.emplace_back();
    }
    settle(places_[item], {key, item});
  }

  int pop() {
    const int item = top();
    const Entry last = heap_.back();
    heap_.pop_back();
    if (!empty()) settle(0, last);
    places_[item] = -1;
    return item;
  }

  void clear() {
    for (const Entry& entry : heap_) places_[entry.item] = -1;
    heap_.clear();
  }

 private:
  struct Entry {
    double key;
    int item;
  };

  void put(size_t place, Entry entry) {
    heap_[place] = entry;
    places_[entry.item] = static_cast<int>(place);
  }

  void settle(size_t place, Entry entry) {
    for (; place && entry.key < heap_[(place - 1) / 2].key; place = (place - 1) / 2) {
      put(place, heap_[(place - 1) / 2]);
    }
    for (size_t child; (child = 2 * place + 1) < heap_.size(); place = child) {
      child += child + 1 < heap_.size() && heap_[child + 1].key < heap_[child].key;
      if (!(heap_[child].key < entry.key)) break;
      put(place, heap_[child]);
    }
    put(place, entry);
  }

  std::vector<Entry> heap_;
  std::vector<int> places_;
};

}  // namespace dotgen
