#include "runtime/device/gpu/failed_checks.h"

#include <mutex>
#include <new>

#include "runtime/support/fail.h"

namespace kiln::driver {

void FailedChecks::add(std::span<const Check> checks) {
  const std::scoped_lock lock(mutex_);
  for (const Check& check : checks) messages_.emplace(check.code, check.message);
  if (checks.empty() || words_ != nullptr) return;
  void* memory = nullptr;
  driver_.check(driver_.allocate_mapped(&memory, 2 * sizeof(Bits)), "allocate pinned memory");
  words_ = new (memory) std::atomic<Bits>(0);
}

void FailedChecks::report_failure(void* stream) {
  // A kernel that is still running would store its code again, and so be reported twice.
  if (!is_capturing(driver_, stream)) {
    const RelaxedCapture relaxed(driver_);
    driver_.check(driver_.calls.synchronize_stream(stream), "finish the stream's work");
  }
  const Bits code = words_.load()->exchange(0);
  if (code == 0) return;  // Another thread has reported it.
  const std::scoped_lock lock(mutex_);
  fail("{} (in an earlier launch on this GPU, whose results are not to be used)", messages_[code]);
}

}  // namespace kiln::driver
