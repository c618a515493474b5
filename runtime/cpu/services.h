#pragma once

#include <atomic>
#include <string_view>

#include "runtime/cpu/abi.h"

namespace kiln::cpu {

/// The services of one call, with what they record.
struct Host : Services {
  Host();

  std::atomic<bool> failed = false;
  std::string_view failure;  ///< the first message, which lies in the image; read it once no task is running
};

}  // namespace kiln::cpu
