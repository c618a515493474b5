// A `dot` keeps its accuracy on matrix units that sum in few bits or flush, and the simulator sums as they do.

#include <cmath>

#include "runtime/device/device.h"
#include "runtime/device/resolve_target.h"
#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using enum DType;

constexpr const char* kProduct = R"(
kernel product<T, BK>(A: T[64, K], B: T[16, K], out C: f32[64, 16]) {
  parallel _ in 0..1 {
    var acc = zeros(f32, 64, 16)
    for k in tiles(K, BK) { acc += dot(A[:, k], transpose(B[:, k])) }
    C[:, :] = acc
  }
})";

HostTensor product_on(const std::string& backend, const HostTensor& a, const HostTensor& b, int depth) {
  HostTensor c(F32, {64, 16});
  run_on(backend, kProduct, {a, b, c, arg("BK", depth)}, {.tf32 = true});
  return c;
}

// The terms are positive, so that the error is relative.
void expect_close(const std::string& backend, const HostTensor& a, const HostTensor& b, int depth, double tolerance) {
  const HostTensor c = product_on(backend, a, b, depth);
  const std::vector<double> left = a.values();
  const std::vector<double> right = b.values();
  const std::int64_t terms = a.extents()[1];
  const HostTensor ratio = HostTensor(F64, c.extents()).fill([&](At at) {
    double sum = 0;
    for (std::int64_t k = 0; k < terms; ++k) sum += left[at.i * terms + k] * right[at.j * terms + k];
    return c(at) / sum;
  });
  EXPECT_TRUE(matches(ratio, [](At) { return 1; }, tolerance / 2));
}

using F8Sums = BackendTest;
INSTANTIATE_TEST_SUITE_P(, F8Sums, testing::Values("sm_89", "sm_90a", "sm_120", "gpu"), BackendTest::label_of);

TEST_P(F8Sums, StayAccurateOverALongAxisInShallowOrDeepTiles) {
  const HostTensor a = HostTensor(F8E4M3, {64, 4096}).randomize(1, 0, 1);
  const HostTensor b = HostTensor(F8E4M3, {16, 4096}).randomize(2, 0, 1);
  for (const int depth : {64, 512}) expect_close(GetParam(), a, b, depth, 2e-3);
}

using MatrixSums = BackendTest;
KILN_ON_EVERY_GPU(MatrixSums);

TEST_P(MatrixSums, KeepSubnormalOperands) {
  for (const DType type : {F16, F8E5M2}) {
    const HostTensor tiny = HostTensor(type, {64, 32}).randomize(1, 0, 6e-5);
    expect_close(GetParam(), tiny, HostTensor(type, {16, 32}).randomize(2, 0, 1e-4), 32, 1e-3);
  }
}

TEST(SimulatedSums, HaveTheBitsOfTheLiveGpu) {
  if (const std::optional<std::string> reason = why_unavailable("gpu")) GTEST_SKIP() << *reason;
  const Target target = resolve_target("").target;
  if (target.name != open_device(choose_device("")).info().arch)
    GTEST_SKIP() << "the card runs " << target.name << "'s code on matrix units of its own";
  if (target.has(Feature::WmmaRdna3) || target.has(Feature::WmmaRdna4)) GTEST_SKIP() << "WMMA has no exact model";
  for (const DType type : {F16, BF16, F32, F8E4M3, F8E5M2}) {
    const auto spread = [&](std::int64_t rows) {
      const HostTensor noise = HostTensor(F32, {rows, 256}).randomize(static_cast<std::uint64_t>(rows));
      return HostTensor(type, noise.extents()).fill([&](At at) { return 8 * std::pow(noise(at), 5); });
    };
    const HostTensor a = spread(64);
    const HostTensor b = spread(16);
    for (const char* schedule :
         {"@warps=4 splits=1", "@warps=2 splits=1"}) {  // with wgmma, if there is any, and without
      const HostTensor live = product_on(std::string("gpu") + schedule, a, b, 32);
      const HostTensor simulated = product_on(target.name + schedule, a, b, 32);
      EXPECT_TRUE(matches(simulated, live.values())) << name_of(type) << schedule;
    }
  }
}

}  // namespace
}  // namespace kiln::test
