// With `batch_invariant`, a row has the same bits in a batch of any size, and at any place in it.

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;

constexpr std::int64_t kLargestBatch = 300;

using BatchInvariance = BackendTest;
INSTANTIATE_TEST_SUITE_P(, BatchInvariance, testing::Values("cpu", "sm_90a", "gfx942", "gpu"), BackendTest::label_of);

struct Operand {
  DType type = F32;
  Extents extents;  // without the batch
  enum Role : std::uint8_t { Rows, Shared, Result } role = Rows;
  double lowest = -1;
  double highest = 1;
};

Extents with_batch(std::int64_t batch, Extents extents) {
  extents.insert(extents.begin(), batch);
  return extents;
}

// The simulator is slow, so it takes only sizes on each side of a tile's edge.
std::vector<std::int64_t> batch_sizes(const std::string& backend) {
  if (backend != "cpu" && !is_live_gpu(backend)) return {1, 2, 17, 129};
  std::vector<std::int64_t> all(kLargestBatch - 1);
  std::iota(all.begin(), all.end(), 1);
  return all;
}

// Each smaller batch is the last rows of the largest, so a row's place changes too.
testing::AssertionResult keeps_bits(const std::string& backend, const std::string& program,
                                    const std::vector<Operand>& operands,
                                    const LaunchOptions& options = {.batch_invariant = true}) {
  std::vector<HostTensor> whole;
  for (const Operand& operand : operands) {
    const bool is_shared = operand.role == Operand::Shared;
    whole.emplace_back(operand.type, is_shared ? operand.extents : with_batch(kLargestBatch, operand.extents));
    whole.back().randomize(whole.size(), operand.lowest, operand.highest);
  }
  const auto last_rows = [&](const HostTensor& tensor, std::int64_t batch) {
    const Extents strides = row_major_strides(tensor.extents());
    const Extents extents = with_batch(batch, {tensor.extents().begin() + 1, tensor.extents().end()});
    return tensor.view_of(extents, strides, (kLargestBatch - batch) * strides[0]);
  };
  run_on(backend, program, {whole.begin(), whole.end()}, options);
  const std::size_t result = std::ranges::find(operands, Operand::Result, &Operand::role) - operands.begin();
  for (const std::int64_t batch : batch_sizes(backend)) {
    std::vector<Given> arguments;
    for (std::size_t i = 0; i < operands.size(); ++i)
      arguments.emplace_back(operands[i].role == Operand::Shared ? whole[i] : last_rows(whole[i], batch));
    const HostTensor expected = last_rows(whole[result], batch);
    arguments[result] = HostTensor(expected.type(), expected.extents());
    run_on(backend, program, arguments, options);
    testing::AssertionResult same = matches_bits(*arguments[result].tensor, [&](At at) { return expected.bits(at); });
    if (!same) return same << " with a batch of " << batch;
  }
  return testing::AssertionSuccess();
}

TEST_P(BatchInvariance, OfProducts) {
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:gemm",
                         {{F32, {2048}}, {F32, {2048, 8}, Operand::Shared}, {F32, {8}, Operand::Result}}));
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:linear",
                         {{BF16, {1027}}, {BF16, {40, 1027}, Operand::Shared}, {F32, {40}, Operand::Result}}));
}

TEST(BatchInvarianceOption, IsWhatKeepsTheBitsOfALongSum) {
  const std::vector<Operand> operands = {{F16, {8192}}, {F16, {8192, 8}, Operand::Shared}, {F32, {8}, Operand::Result}};
  EXPECT_FALSE(keeps_bits("sm_90a", "lib:gemm", operands, {}));
}

TEST_P(BatchInvariance, OfNorms) {
  EXPECT_TRUE(
      keeps_bits(GetParam(), "lib:norm", {{F32, {301}}, {F32, {301}, Operand::Shared}, {F32, {301}, Operand::Result}}));
}

TEST_P(BatchInvariance, OfAttention) {
  const Operand cache{F16, {1, 70, 16}};
  EXPECT_TRUE(
      keeps_bits(GetParam(), "lib:attention", {{F16, {1, 2, 16}}, cache, cache, {F16, {1, 2, 16}, Operand::Result}}));
}

TEST_P(BatchInvariance, OfScans) {
  const Operand rows{F32, {201}};
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:cumsum", {rows, {F32, {201}, Operand::Result}}));
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:recurrence", {rows, rows, {F32, {201}, Operand::Result}}));
  const Operand states{F32, {1, 16, 70}};
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:selective_scan",
                         {{F32, {2, 70}},
                          {F32, {2, 70}, Operand::Rows, 0, 0.3},
                          {F32, {2, 16}, Operand::Shared, -1, 0},
                          states,
                          states,
                          {F32, {2, 70}, Operand::Result}}));
  const Operand vectors{F32, {70, 1, 8}};
  EXPECT_TRUE(keeps_bits(GetParam(), "lib:chunked_scan",
                         {vectors,
                          {F32, {70, 1}, Operand::Rows, 0, 0.3},
                          {F32, {1}, Operand::Shared, -1, 0},
                          vectors,
                          vectors,
                          {F32, {70, 1, 8}, Operand::Result}}));
}

}  // namespace
}  // namespace kiln::test
