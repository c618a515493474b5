#include "jit/tune/stopwatch.h"

#include <gmock/gmock.h>

namespace kiln::test {
namespace {

/// Each launch says how much work it is, and the clock slows down from one launch to the next, as a hot card's does.
class SlowingDevice : public DeviceApi {
 public:
  double work = 0;

  const DeviceInfo& info() const override { return info_; }
  std::shared_ptr<const Runnable> load(Image /*image*/) override { return nullptr; }
  std::shared_ptr<void> borrow(std::size_t /*bytes*/, void* /*stream*/) override { return nullptr; }
  void copy_rows(const RowCopy& /*copy*/, void* /*stream*/) override {}
  bool is_capturing(void* /*stream*/) override { return false; }
  std::shared_ptr<void> allocate(std::size_t /*bytes*/) override { return nullptr; }
  void copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) override {}
  void clear(void* /*address*/, std::size_t /*bytes*/, void* /*stream*/) override {}
  void synchronize(void* /*stream*/) override {}
  double time(const std::function<void()>& launch, void* /*stream*/) override {
    launch();
    return work * (slowness_ += 0.002);
  }

 private:
  DeviceInfo info_;
  double slowness_ = 1;
};

TEST(Stopwatch, ComparesFairlyWhileTheClockDrifts) {
  SlowingDevice device;
  const auto launch_of = [&](double work) { return [&device, work] { device.work = work; }; };
  const std::vector<double> seconds =
      Stopwatch(device).compare({launch_of(1.05e-3), launch_of(1.1e-3), launch_of(1e-3)}, 0.1);
  EXPECT_NEAR(seconds[0] / seconds[2], 1.05, 0.01);
  EXPECT_NEAR(seconds[1] / seconds[2], 1.1, 0.01);
}

}  // namespace
}  // namespace kiln::test
