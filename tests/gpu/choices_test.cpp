// What the cost model picks in cases where the alternatives were timed on an H100, and are slower.

#include <gmock/gmock.h>

#include "tests/gpu/every_gpu.h"
#include "tests/simulator/lowered.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

std::string choice_for(const std::string& program, const std::vector<Extents>& shapes) {
  std::vector<HostTensor> tensors;
  for (const Extents& extents : shapes) tensors.push_back(untouched(DType::BF16, extents));
  const Definition definition = gpu::definition_of(program);
  const Binding binding = gpu::bind_tensors(definition, tensors);
  const Job job{definition, binding.variant, binding.sizes, {parse_target("sm_90a")}};
  std::string text;
  use_first_that_fits(job, rank_choices(job, ScheduleOverride("")), [&](const Choice& choice) {
    gpu::lower(*choice.kernel, job.variant, choice.schedule, job.backend.target);
    text = choice.text;
  });
  return text;
}

std::string gemm_choice(std::int64_t m, std::int64_t n, std::int64_t k) {
  return choice_for("lib:gemm", {{m, k}, {k, n}, {m, n}});
}

TEST(Choices, SplitASkinnyProductRatherThanLeaveHalfTheCardIdle) {
  EXPECT_THAT(gemm_choice(8, 4096, 11008), AllOf(HasSubstr("cluster=1"), HasSubstr("splits=2")));
}

TEST(Choices, MulticastLargeTilesButNotSmallOnes) {
  EXPECT_THAT(gemm_choice(4000, 5000, 3000), HasSubstr("cluster=2"));
  EXPECT_THAT(gemm_choice(256, 256, 65536), HasSubstr("cluster=1"));
}

TEST(Choices, GiveUpStagesForWiderTilesWhereProductsFeedOneAnother) {
  const Extents heads = {4, 8, 2048, 256};
  EXPECT_THAT(choice_for("lib:attention", {heads, heads, heads, heads}),
              AllOf(HasSubstr("BM=128 BN=32"), HasSubstr("stages=2")));
}

}  // namespace
}  // namespace kiln::test
