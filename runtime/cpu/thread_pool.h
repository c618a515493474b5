#pragma once

#include <functional>
#include <thread>

#if defined(_M_X64) || defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace kiln::cpu {

/// Calls `work` on this thread and on up to `helpers` threads of the process's pool, and returns when every call has.
/// Helpers that are busy or slow to wake stay out, so one call alone must be able to do everything. Only the call on
/// this thread may throw.
void share_work(int helpers, const std::function<void()>& work);

/// Polls `done` for some tens of microseconds, which is about what it costs to sleep and be woken.
template <typename Predicate>
bool spin_until(const Predicate& done) {
  for (int round = 0; round < 1024; ++round) {
    if (done()) return true;
#if defined(_M_X64) || defined(__x86_64__)
    _mm_pause();
#endif
    if (round % 128 == 127) std::this_thread::yield();
  }
  return false;
}

}  // namespace kiln::cpu
