#pragma once

#include <atomic>
#include <chrono>
#include <string_view>

#include "runtime/abi/cpu_abi.h"

namespace kiln::cpu {

/// The services of one call, with what they record.
struct Host : Services {
  Host();

  std::atomic<bool> failed = false;
  std::string_view failure;  ///< the first message, which lies in the image; read it once no task is running
};

/// The times that this thread has waited for a task whose own thread seemed not to be running.
struct Stalls {
  int count = 0;
  std::chrono::steady_clock::duration time{};
};
Stalls& stalls_of_this_thread();

}  // namespace kiln::cpu
