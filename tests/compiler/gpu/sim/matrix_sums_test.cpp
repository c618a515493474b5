// Sums in which the matrix units differ from one another, and from exact arithmetic.

#include "compiler/gpu/sim/matrix_sums.h"

#include <gtest/gtest.h>

#include <cmath>
#include <vector>

namespace kiln::gpu::sim {
namespace {

using enum DType;

/// `c`, plus as many products of `a` and `b` as one instruction has: 16, or 32 of an `f8`.
float sum_on(const char* arch, DType type, float a, float b, float c) {
  const Target target = parse_target(arch);
  const inst::MatrixUnit unit = target.kind == TargetKind::Cuda ? inst::MatrixUnit::Mma : inst::MatrixUnit::Mfma;
  const inst::Mma shape{unit, 16, 16, 32 / size_of(type), type, type};
  std::vector<float> d(256, c);
  add_products(adder_of(target, shape), shape, std::vector(512, a).data(), std::vector(512, b).data(), d.data());
  return d.back();
}

TEST(MatrixSums, DropWhatLiesBelowTheirAlignedBits) {
  for (const char* arch : {"sm_70", "sm_80"}) EXPECT_EQ(sum_on(arch, F16, 0x1p-12F, 0x1p-13F, 1), 1) << arch;
  for (const char* arch : {"sm_90a", "gfx908", "gfx942"})
    EXPECT_EQ(sum_on(arch, F16, 0x1p-12F, 0x1p-13F, 1), 1 + 0x1p-21F) << arch;
  for (const char* arch : {"sm_89", "sm_90a"}) EXPECT_EQ(sum_on(arch, F8E4M3, 1, 1, 16384), 16384) << arch;
  EXPECT_EQ(sum_on("sm_120", F8E4M3, 1, 1, 16384), 16416);
}

TEST(MatrixSums, FlushSubnormalsOnlyOnGfx90a) {
  for (const char* arch : {"sm_80", "sm_90a", "gfx90a", "gfx942"}) {
    const float kept = arch == std::string_view("gfx90a") ? 0 : 16;
    EXPECT_EQ(sum_on(arch, F16, 0x1p-20F, 1, 0), kept * 0x1p-20F) << arch;
    EXPECT_EQ(sum_on(arch, BF16, 0x1p-130F, 0x1p100F, 0), kept * 0x1p-30F) << arch;
  }
}

TEST(MatrixSums, KeepInfinityAndNan) {
  for (const char* arch : {"sm_80", "gfx908", "gfx90a", "gfx942"}) {
    EXPECT_EQ(sum_on(arch, F16, HUGE_VALF, -1, 0), -HUGE_VALF) << arch;
    EXPECT_TRUE(std::isnan(sum_on(arch, F16, HUGE_VALF, 0, 0))) << arch;
  }
}

}  // namespace
}  // namespace kiln::gpu::sim
