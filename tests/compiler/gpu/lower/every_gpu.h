#pragma once

#include "tests/support/backend.h"

namespace kiln::test {

/// One simulated target for each family of instructions, and the live GPU.
inline std::vector<std::string> gpu_backends() {
  return {"sm_50",  "sm_61",           "sm_70",   "sm_75",   "sm_80",  "sm_89",  "sm_90a",
          "sm_120", "sm_100a:tcgen05", "gfx900",  "gfx906",  "gfx908", "gfx90a", "gfx942",
          "gfx950", "gfx1030",         "gfx1100", "gfx1201", "gpu"};
}

/// On a live GPU that is no Hopper, the schedules that these tests force fall back to what it has.
inline std::vector<std::string> hopper_backends() { return {"sm_90a", "gpu"}; }

#define KILN_ON_EVERY_GPU(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(gpu_backends()), BackendTest::label_of)

/// Every type holds these exactly, and their sums too.
inline HostTensor small_integers(HostTensor tensor, std::uint64_t seed) {
  const HostTensor source =
      HostTensor(DType::I32, tensor.extents())
          .randomize(seed, tensor.type() == DType::U8 ? 0 : -2, tensor.type() == DType::U8 ? 255 : 2);
  return tensor.fill([&](At at) { return source(at); });
}

}  // namespace kiln::test
