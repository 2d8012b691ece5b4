// Groups a warp's accesses into requests, and counts what each would cost a GPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <tuple>
#include <vector>

// The fields of `Counts` in device.py.
struct Counts {
  uint64_t load_sectors, load_bytes, store_sectors, store_bytes, passes, least_passes;
};

// The n-th time that the lanes of a warp reach one instruction, between two barriers, is a request.
class Requests {
 public:
  enum Kind { kLoad, kStore, kShared };

  void add(Kind kind, const void* site, unsigned thread, uint64_t address, unsigned bytes) {
    const unsigned turn = turns_[{site, kind, thread}]++;
    requests_[{site, kind, thread / 32, turn}].push_back({thread % 32, address, bytes});
  }

  void flush(Counts& counts) {
    for (const auto& [key, accesses] : requests_) {
      const Kind kind = std::get<1>(key);
      if (kind == kShared) {
        count_passes(accesses, counts);
        continue;
      }
      std::set<uint64_t> sectors;
      std::map<uint64_t, unsigned> pieces;
      for (const Access& access : accesses) {
        sectors.insert(access.address / 32);
        pieces[access.address] = access.bytes;
      }
      (kind == kLoad ? counts.load_sectors : counts.store_sectors) += sectors.size();
      for (const auto& piece : pieces) {
        (kind == kLoad ? counts.load_bytes : counts.store_bytes) += piece.second;
      }
    }
    requests_.clear();
    turns_.clear();
  }

 private:
  struct Access {
    unsigned lane;
    uint64_t address;
    unsigned bytes;
  };

  // Shared memory serves the lanes in phases of at most 128 bytes, and a phase takes as many passes
  // as it has different words in one of the 32 banks.
  static void count_passes(const std::vector<Access>& accesses, Counts& counts) {
    const unsigned lanes = 128 / std::max(4u, accesses[0].bytes);
    std::map<unsigned, std::set<uint64_t>> phases;
    for (const Access& access : accesses) {
      for (uint64_t at = access.address; at < access.address + access.bytes; at += 4) {
        phases[access.lane / lanes].insert(at / 4);
      }
    }
    for (const auto& phase : phases) {
      unsigned banks[32] = {};
      for (uint64_t word : phase.second) ++banks[word % 32];
      counts.passes += *std::max_element(banks, banks + 32);
      counts.least_passes += 1;
    }
  }

  std::map<std::tuple<const void*, Kind, unsigned>, unsigned> turns_;
  std::map<std::tuple<const void*, Kind, unsigned, unsigned>, std::vector<Access>> requests_;
};
