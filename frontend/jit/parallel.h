#pragma once

#include <cstddef>
#include <functional>

namespace kiln {

/// Calls `work` on each number below `count`, on `threads` threads, or on one for each processor if that is 0. After a
/// call throws no more are started, and the exception of the lowest number is thrown again.
void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work);

}  // namespace kiln
