#pragma once

#include <cstddef>
#include <functional>
#include <future>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/support/interrupt.h"

namespace kiln {

/// Calls `work` on each number below `count`, on `threads` threads, or on one for each processor if that is 0. After a
/// call throws no more are started, and the exception of the lowest number is thrown again. An interrupt of the caller
/// reaches every thread.
void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work);

/// Calls `work`, which cannot be stopped, so that the caller can: after an interrupt it ends alone on a thread of its
/// own. So it must own all that it uses.
template <typename Work>
auto run_abandonably(const Work& work) {
  if (Interruptible::current() == nullptr) return work();
  check_interrupt();
  std::packaged_task<decltype(work())()> task(work);
  auto result = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error&) {
    return work();  // The process is at its limit of threads.
  }
  return get_or_interrupt(result);
}

}  // namespace kiln
