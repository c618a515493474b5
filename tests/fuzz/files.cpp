// The readers of bundles, cache entries and `.npy` files.

#include <cstdint>

#include "tests/jit/readers.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  kiln::test::read_or_refuse({reinterpret_cast<const char*>(data), size});
  return 0;
}
