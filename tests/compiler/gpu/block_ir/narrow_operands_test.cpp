// What the passes make of products whose operands are loaded as bytes.

#include "tests/compiler/trace.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kScaledSum =
    R"(kernel k(A: i8[M, K], B: f16[K, 128], scales: f32[K / 64, M], out C: f16[M, 128]) {
  parallel m in tiles(M, 128) {
    var acc = zeros(f32, 128, 128)
    for k in tiles(K, 64) { acc += dot(f16(A[m, k]), B[k, :]) * scales[k.start / 64, m][:, None] }
    C[m, :] = acc
  }
})";

constexpr const char* kGathered =
    R"(kernel k<ALONG_K>(A: f16[8, 128], B: f8e4m3[L, 128], rows: i32[K], out C: f32[N, 8, 128]) {
  parallel n in 0..N {
    var acc = zeros(f32, 8, 128)
    let a = A[:, :]
    for k in tiles(K, 128) {
      let b = f16(B[rows[k], :] else 0)
      if ALONG_K == 1 { acc += dot(a, transpose(b)) } else { acc += dot(a, b) }
    }
    C[n, :, :] = acc
  }
})";

TEST(AssignLayouts, WidensBytesOnTheirWayFromTheRing) {
  for (const char* order : {"ALONG_K=0", "ALONG_K=1"}) {
    EXPECT_THAT(Trace(kGathered, "sm_89", "warps=4 stages=2 splits=1", {order}).after("insert_conversions"),
                testing::AllOf(HasSubstr("f8e4m3[128, 128] shared = part"), Not(HasSubstr("f16[128, 128] shared"))));
  }
}

TEST(PipelineLoops, ReadsATableATripBeforeTheCopiesThatNeedIt) {
  EXPECT_THAT(Trace(kGathered, "sm_89", "warps=4 stages=2 splits=1", {"ALONG_K=0"}).after("specialize_warps"),
              has_in_order({"load rows", "= for ", "by cp.async", "load rows", "mma"}));
}

TEST(LagProducts, UnpacksUnderTheProductOfTheTripBefore) {
  const Trace trace(kScaledSum, "sm_90a", "warps=8 stages=4 cluster=1 splits=1 producer=1");
  EXPECT_THAT(trace.after("alternate_consumers"), has_in_order({"take_turn", "mma.start", "pass_turn", "wait mma"}));
  EXPECT_THAT(trace.after("lag_products"),
              has_in_order({"acquire_full", "convert", "wait mma", "fma", "lag=1", "take_turn", "mma.start", "yield",
                            "wait mma", "fma", "lag=1"}));
}

}  // namespace
}  // namespace kiln::test
