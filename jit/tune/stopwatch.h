#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "runtime/device/device.h"

namespace kiln {

/// Times launches on a device's default stream. On a GPU each starts with nothing of its tensors in L2.
class Stopwatch {
 public:
  explicit Stopwatch(DeviceApi& device);

  /// The seconds of each of `repeats` launches, sorted. For 0 there are 5 to 200, which take about `budget` seconds.
  std::vector<double> measure(const std::function<void()>& launch, double budget, int repeats = 0) const;

  /// The median seconds of each, from about `budget` seconds apiece. They take turns launch by launch, since a card
  /// that nears its power limit changes its clock within milliseconds.
  std::vector<double> compare(const std::vector<std::function<void()>>& launches, double budget) const;

 private:
  double time_one(const std::function<void()>& launch) const;

  DeviceApi& device_;
  std::size_t flush_bytes_;
  std::shared_ptr<void> flush_;
};

/// Of sorted times; never 0.
double median_of(const std::vector<double>& seconds);

}  // namespace kiln
