#include "jit/tune/stopwatch.h"

#include <algorithm>

#include "runtime/support/interrupt.h"

namespace kiln {
namespace {

constexpr double kShortestTime = 1e-9;

int launches_in(double budget, double seconds_each) {
  return static_cast<int>(std::clamp(budget / std::max(seconds_each, kShortestTime), 5.0, 200.0));
}

}  // namespace

Stopwatch::Stopwatch(DeviceApi& device)
    : device_(device), flush_bytes_(std::max<std::size_t>(4 * device.info().cache_bytes, std::size_t{64} << 20)) {
  if (device.info().device.kind != DeviceKind::Cpu) flush_ = device.allocate(flush_bytes_);
}

double Stopwatch::time_one(const std::function<void()>& launch) const {
  check_interrupt();
  // This also keeps the GPU busy while the launch is queued, so the host's share of it is not counted.
  if (flush_) device_.clear(flush_.get(), flush_bytes_);
  return device_.time(launch);
}

std::vector<double> Stopwatch::measure(const std::function<void()>& launch, double budget, int repeats) const {
  const int affordable = launches_in(budget, time_one(launch));
  std::vector<double> seconds(repeats > 0 ? repeats : affordable);
  std::ranges::generate(seconds, [&] { return time_one(launch); });
  std::ranges::sort(seconds);
  return seconds;
}

std::vector<double> Stopwatch::compare(const std::vector<std::function<void()>>& launches, double budget) const {
  const int rounds = launches_in(budget, time_one(launches.front()));
  std::vector<std::vector<double>> seconds(launches.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t turn = 0; turn < launches.size(); ++turn) {
      const std::size_t which = (round + turn) % launches.size();
      seconds[which].push_back(time_one(launches[which]));
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& own : seconds) {
    std::ranges::sort(own);
    medians.push_back(median_of(own));
  }
  return medians;
}

double median_of(const std::vector<double>& seconds) {
  return std::max((seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2, kShortestTime);
}

}  // namespace kiln
