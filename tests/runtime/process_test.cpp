// Ctrl-C, fork and exit while other threads are at work. The sleeps only give a fault the time to show.

#include "runtime/support/os/process.h"

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <latch>
#include <mutex>
#include <thread>

#include "runtime/launch/variant_table.h"
#include "runtime/support/interrupt.h"
#include "tests/runtime/fixtures.h"

namespace kiln::test {
namespace {

using namespace std::chrono_literals;

class Idle final : public Runnable {
 public:
  void run(const Call& /*call*/, const LaunchOptions& /*options*/) const override {}
};

/// Another thread is making a variant for as long as the test runs.
class WhileAVariantIsMade : public testing::Test {
 protected:
  WhileAVariantIsMade() { begun_.wait(); }
  ~WhileAVariantIsMade() override { may_end_.set_value(); }

  template <typename Before>
  void get(const Before& before) {
    const std::uint64_t key = 7;
    table_.get({&key, 1}, [&] {
      before();
      return std::make_shared<Idle>();
    });
  }

 private:
  VariantTable table_;
  // Not latches: on Windows, those of libstdc++ 12 can miss their wake-up.
  std::promise<void> has_begun_;
  std::promise<void> may_end_;
  std::future<void> begun_ = has_begun_.get_future();
  std::future<void> end_ = may_end_.get_future();
  std::future<void> maker_ = std::async(std::launch::async, [this] {
    get([this] {
      has_begun_.set_value();
      end_.wait();
    });
  });
};

TEST_F(WhileAVariantIsMade, AWaitForItCanBeInterrupted) {
  const Interruptible interruptible([] { return true; });
  EXPECT_THROW(get([] {}), Interrupted);
}

#ifndef _WIN32

TEST_F(WhileAVariantIsMade, AForkedChildMakesItItself) {
  EXPECT_EXIT(get([] { std::_Exit(7); }), testing::ExitedWithCode(7), "");
}

template <typename Hold>
void expect_fork_to_wait(const Hold& hold) {
  std::latch is_held(1);
  std::atomic<bool> is_whole = false;
  const std::jthread holder([&] {
    const auto held = hold();
    is_held.count_down();
    std::this_thread::sleep_for(30ms);
    is_whole = true;
  });
  is_held.wait();
  const auto child = [&] {
    const auto held = hold();
    std::_Exit(is_whole ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

TEST(Fork, WaitsForLocksAndCompilers) {
  os::Mutex mutex;
  expect_fork_to_wait([&] { return std::scoped_lock(mutex); });
  expect_fork_to_wait([] { return os::CompilerCall(); });
}

TEST(Exit, DestroysNothingUnderACompiler) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [] {
    static std::atomic<bool> is_compiling = false;
    std::thread([] {
      while (true) {
        const os::CompilerCall call;
        static const struct OfTheCompiler {
          ~OfTheCompiler() { std::_Exit(is_compiling ? 1 : 0); }
        } made_on_first_use;
        is_compiling = true;
        std::this_thread::sleep_for(30ms);
        is_compiling = false;
      }
    }).detach();
    while (!is_compiling) std::this_thread::yield();
    std::exit(2);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

#endif

}  // namespace
}  // namespace kiln::test
