#include "frontend/jit/tune/stopwatch.h"

#include <algorithm>

namespace kiln {
namespace {

constexpr double kShortestTime = 1e-9;

}  // namespace

Stopwatch::Stopwatch(DeviceApi& device)
    : device_(device), flush_bytes_(std::max<std::size_t>(4 * device.info().cache_bytes, std::size_t{64} << 20)) {
  if (device.info().device.kind != DeviceKind::Cpu) flush_ = device.allocate(flush_bytes_);
}

std::vector<double> Stopwatch::measure(const std::function<void()>& launch, double budget, int repeats) const {
  const auto time_one = [&] {
    // This also keeps the GPU busy while the launch is queued, so the host's share of it is not counted.
    if (flush_) device_.clear(flush_.get(), flush_bytes_);
    return device_.time(launch);
  };
  const double estimate = std::max(time_one(), kShortestTime);
  std::vector<double> seconds(repeats > 0 ? repeats : static_cast<int>(std::clamp(budget / estimate, 5.0, 200.0)));
  std::ranges::generate(seconds, time_one);
  std::ranges::sort(seconds);
  return seconds;
}

double median_of(const std::vector<double>& seconds) {
  return std::max((seconds[(seconds.size() - 1) / 2] + seconds[seconds.size() / 2]) / 2, kShortestTime);
}

}  // namespace kiln
