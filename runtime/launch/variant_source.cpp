#include "runtime/launch/variant_source.h"

#include "runtime/support/fail.h"

namespace kiln {

std::uint64_t callers_scratch(const LaunchOptions& options, std::uint64_t bytes) {
  const auto address = reinterpret_cast<std::uintptr_t>(options.scratch);
  if (address == 0) return 0;
  if (address % 256 != 0) fail("the scratch memory must be at a multiple of 256 bytes");
  if (options.scratch_bytes < bytes) {
    fail("this launch needs {} bytes of scratch memory, and was given {}", bytes, options.scratch_bytes);
  }
  return address;
}

}  // namespace kiln
