#pragma once

#include <chrono>
#include <functional>

namespace kiln::cpu {

/// Calls `work` on this thread and on up to `helpers` threads of the process's pool, and returns when every call has.
/// Helpers that are busy or slow to wake stay out, so one call alone must be able to do everything. Only the call on
/// this thread may throw.
void share_work(int helpers, const std::function<void()>& work);

/// Polls `done` without giving up the processor, for at most `patience`, and says whether it came true.
bool spin_until(const std::function<bool()>& done, std::chrono::microseconds patience);

}  // namespace kiln::cpu
