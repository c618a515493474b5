// What the cost model picks in cases where the alternatives were timed on an H100 or an H200, and are slower.

#include <gmock/gmock.h>

#include "tests/compiler/gpu/lower/every_gpu.h"
#include "tests/compiler/gpu/sim/lowered.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string choice_for(const std::string& program, const std::vector<HostTensor>& tensors) {
  const KernelSource kernel_source = gpu::kernel_source_of(program);
  const Binding binding = gpu::bind_tensors(kernel_source, tensors);
  const CompileRequest request{kernel_source, binding.variant, binding.sizes, {parse_target("sm_90a")}};
  std::string text;
  use_first_that_fits(request, rank_configs(request, ScheduleOverride("")), [&](const Config& config) {
    gpu::lower(config.kernel(), request.variant, config.schedule(), request.backend.target);
    text = config.text();
  });
  return text;
}

HostTensor bf16(const Extents& extents) { return untouched(DType::BF16, extents); }

std::string gemm_choice(std::int64_t m, std::int64_t n, std::int64_t k) {
  return choice_for("lib:gemm", {bf16({m, k}), bf16({k, n}), bf16({m, n})});
}

std::string scan_choice(const std::string& program, int tensors, const Extents& extents) {
  std::vector<HostTensor> all;
  while (std::ssize(all) < tensors) all.push_back(untouched(DType::F32, extents));
  return choice_for(program, all);
}

TEST(Choices, GiveASkinnyProductThinTilesAndWgmma) {
  EXPECT_THAT(gemm_choice(16, 8192, 8192), AllOf(HasSubstr("BM=16 "), HasSubstr("producer")));
}

TEST(Choices, SplitASumOnlyWhenFewTilesCannotFillTheCard) {
  EXPECT_THAT(gemm_choice(256, 256, 65536), HasSubstr("splits=8"));
  EXPECT_THAT(gemm_choice(640, 3072, 11008), HasSubstr("splits=1 "));
}

TEST(Choices, PreferLongRowsToMoreStages) { EXPECT_THAT(gemm_choice(2048, 4608, 2560), HasSubstr("BK=64")); }

TEST(Choices, LeaveRegistersForASumOfScaledProducts) {
  const HostTensor weights = untouched(DType::U8, {8192, 4096});
  EXPECT_THAT(choice_for("lib:quantized_gemm", {bf16({256, 8192}), weights, bf16({64, 8192}), bf16({256, 8192})}),
              HasSubstr("warps=8"));
}

TEST(Choices, GiveABlockManyShortRows) {
  EXPECT_THAT(scan_choice("lib:cumsum", 2, {1 << 19, 256}), HasSubstr("BR=32"));
}

TEST(Choices, FillTheRegistersWithALongScanUnlessItsRowsAreUnaligned) {
  EXPECT_THAT(scan_choice("lib:recurrence", 3, {1, 1 << 27}), HasSubstr("BL=8192 warps=4"));
  EXPECT_THAT(scan_choice("lib:recurrence", 3, {3, 44'739'241}), HasSubstr("BL=2048 warps=4"));
}

TEST(Choices, MulticastLargeTilesButNotSmallOnes) {
  EXPECT_THAT(gemm_choice(4000, 5000, 3000), HasSubstr("cluster=2"));
  EXPECT_THAT(gemm_choice(256, 256, 65536), HasSubstr("cluster=1"));
}

TEST(Choices, GiveUpStagesForWiderTilesWhereProductsFeedOneAnother) {
  const Extents size = {4, 8, 2048, 256};
  EXPECT_THAT(choice_for("lib:attention", {bf16(size), bf16(size), bf16(size), bf16(size)}),
              AllOf(HasSubstr("BM=128 BN=64"), HasSubstr("stages=2 "), HasSubstr("lookahead")));
}

TEST(Choices, SplitOnlyTheLastWaveWhereFewTilesAreLeftForIt) {
  EXPECT_THAT(gemm_choice(4096, 4096, 8192), testing::Not(HasSubstr("wave")));
  EXPECT_THAT(gemm_choice(3584, 5120, 16384), HasSubstr("wave=132"));
}

TEST(Choices, GiveTinyIterationsAThreadOrAWarpEach) {
  const std::string rows =
      "kernel k<W>(x: f32[N, W], out y: f32[N, W]) { parallel i in 0..N { y[i, :] = x[i, :] / sum(x[i, :]) } }";
  EXPECT_THAT(scan_choice(rows, 2, {1 << 20, 8}), HasSubstr("packed=256"));
  EXPECT_THAT(scan_choice(rows, 2, {1 << 20, 64}), HasSubstr("packed=8"));
  EXPECT_THAT(scan_choice(rows, 2, {100, 8}), testing::Not(HasSubstr("packed")));
}

TEST(Choices, KeepTheFewPartsOfARowInOneCluster) {
  const std::string twice = R"(kernel k(x: f32[R, C], out y: f32[R, C]) {
    parallel r in 0..R {
      var total = f32(0)
      for c in tiles(C, 1024) { total += sum(x[r, c]) }
      for c in tiles(C, 1024) { y[r, c] = x[r, c] / total }
    }
  })";
  EXPECT_THAT(scan_choice(twice, 2, {64, 32768}), AllOf(HasSubstr("cluster=8"), HasSubstr("splits=8")));
}

}  // namespace
}  // namespace kiln::test
