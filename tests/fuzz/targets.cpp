// The parser of targets. What it accepts, it must read back from its own spelling.

#include <cstdint>

#include "runtime/support/fail.h"
#include "runtime/target/target.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace kiln;
  std::vector<TargetRequest> requests;
  try {
    requests = parse_targets({reinterpret_cast<const char*>(data), size});
  } catch (const Error&) {
  }
  for (const TargetRequest& request : requests) {
    const std::vector<TargetRequest> again = parse_targets(to_string(request));
    ensure(again.size() == 1 && to_string(again[0]) == to_string(request), "a target's name reads back");
  }
  return 0;
}
