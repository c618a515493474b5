#include "compiler/passes/dead_code.h"
#include "compiler/passes/host_plan.h"
#include "tests/compiler/trace.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kWasteful = R"(
kernel k(x: f32[N], out y: f32[N]) {
  parallel i in tiles(N, 64) {
    var (kept, _lost) = (x[i], x[i])
    for _ in 0..N { (kept, _lost) = (kept * 2, tanh(_lost)) }
    y[i] = kept + x[i]
  }
})";

ir::Kernel as_written(const Trace& trace) {
  return trace.request().kernel_source.generator->as_written(trace.request().variant, trace.config().menu().candidate);
}

TEST(Simplify, MergesEqualLoads) {
  const Trace trace(kWasteful, "sm_80");
  EXPECT_EQ(count_of(trace.before("simplify"), "load x"), 3);
  EXPECT_EQ(count_of(trace.after("simplify"), "load x"), 1);
}

TEST(Simplify, TakesTheSumIntoTheProductAndHoistsTheCountOfTrips) {
  const Trace trace(kPlainGemm, "sm_80");
  EXPECT_THAT(trace.before("simplify"), has_in_order({"parallel", "cdiv", "dot", "f32[128, 128] = add"}));
  EXPECT_THAT(trace.after("simplify"), Not(HasSubstr("= add")));
  EXPECT_THAT(trace.after("simplify"), Not(has_in_order({"parallel", "cdiv"})));
}

TEST(DeadCode, DropsACarriedValueThatOnlyFeedsItself) {
  ir::Kernel kernel = as_written(Trace(kWasteful, "sm_80"));
  EXPECT_THAT(ir::to_string(kernel), HasSubstr("tanh"));
  remove_dead_code(kernel);
  EXPECT_THAT(ir::to_string(kernel), Not(HasSubstr("tanh")));
  EXPECT_THAT(ir::to_string(kernel), has_in_order({"for", "mul", "store y"}));
}

TEST(HostPlan, PlacesScratchAndTurnsARequireIntoAGuard) {
  const Trace trace(R"(kernel k(x: f32[N], out y: f32[N]) {
    require N % 3 == 0, "threes"
    scratch t: f32[N]
    parallel i in tiles(N, 64) { t[i] = x[i] }
    parallel i in tiles(N, 64) { y[i] = t[i] }
  })",
                    "sm_80");
  const HostPlan host = plan_host(trace.config().kernel(), trace.request().variant);
  ASSERT_EQ(host.tensors.size(), 3);
  EXPECT_NE(host.tensors[2].alias_class, host.tensors[0].alias_class);
  EXPECT_THAT(host.launch_plan.guards, testing::Contains(testing::Field(&Guard::message, HasSubstr("threes"))));
  EXPECT_TRUE(host.launch_plan.steps.empty());
}

TEST(SwapSkinnyOperands, TransposesAProductOnlyWhereTheUnitWantsMoreRows) {
  const char* pass = "swap_skinny_operands";
  const Trace skinny(kPlainGemm, "sm_90a", "", {"BM=16"});
  EXPECT_THAT(skinny.before(pass), HasSubstr("f32[16, 128] = dot"));
  EXPECT_THAT(skinny.after(pass), has_in_order({"f32[128, 16] = dot", "permute", "store C"}));
  EXPECT_THAT(Trace(kPlainGemm, "sm_80", "", {"BM=16"}).after(pass), HasSubstr("f32[16, 128] = dot"));
}

TEST(PadK, LoadsWholeStepsOfKOnlyForAUnitThatNeedsThem) {
  const Trace trace(kChainedProducts, "sm_90a", "", {"D=72"});
  EXPECT_THAT(trace.after("pad_k"),
              has_in_order({"f16[128, 80] = load Q", "f16[64, 80] = load K", "f16[64, 72] = load V"}));
  EXPECT_THAT(Trace(kChainedProducts, "sm_80", "", {"D=72"}).after("pad_k"), Not(HasSubstr(", 80]")));
}

TEST(DeferScaling, ScalesAProductAfterTheNextHasStarted) {
  const Trace trace(R"(kernel k(A: i8[M, K], B: f16[K, 64], s: f32[K, M], out C: f32[M, 64]) {
    parallel m in tiles(M, 64) {
      var acc = zeros(f32, 64, 64)
      for g in 0..K / 64 {
        unroll for i in 0..2 {
          let k = span(64 * g + 32 * i, 32)
          acc += dot(f16(A[m, k]), B[k, :]) * s[2 * g + i, m][:, None]
        }
      }
      C[m, :] = acc
    }
  })",
                    "sm_90a");
  const std::string scaling = "f32[64, 64] = mul";
  EXPECT_THAT(trace.before("defer_scaling"), has_in_order({"= dot", scaling, "= dot", scaling}));
  EXPECT_THAT(trace.after("defer_scaling"), has_in_order({"= dot", "= dot", scaling, scaling}));
}

TEST(SplitK, LeavesWholeWavesAloneWhenAskedForStreamK) {
  const Trace trace(kPlainGemm, "sm_80", "splits=4 wave=108");
  EXPECT_THAT(trace.after("split_k"), has_in_order({"parallel ", "dot", "store C", "parallel ", "dot", "store",
                                                    "parallel ", "load", "add", "store C"}));
}

TEST(SplitK, StoresPartialSumsAndAddsThemInASecondParallel) {
  const Trace trace(kPlainGemm, "sm_80", "splits=4");
  EXPECT_EQ(count_of(trace.before("split_k"), "parallel "), 1);
  EXPECT_THAT(trace.after("split_k"),
              has_in_order({"scratch", "parallel ", "dot", "store", "parallel ", "load", "add", "store C"}));
}

TEST(SinkReductions, LeavesOnlyElementwiseWorkInTheLoop) {
  const Trace trace(R"(kernel k(x: f32[R, C], out y: f32[R]) {
    parallel r in 0..R {
      var total = f32(0)
      for c in tiles(C, 1024) { total += sum(x[r, c]) }
      y[r] = total
    }
  })",
                    "sm_80");
  EXPECT_THAT(trace.before("sink_reductions"), has_in_order({"f32 = for", "reduce"}));
  EXPECT_THAT(trace.after("sink_reductions"), has_in_order({"f32[1024] = for", "f32[1024] = add", "yield", "reduce"}));
}

TEST(SplitAcross, SeparatesScansThatRunBothWays) {
  const Trace trace(R"(kernel k(x: f32[N], out y: f32[N]) {
    parallel i in tiles(N, 256) {
      y[i] = cumsum(x[i], axis = 0, across = i) + cumsum(x[i], axis = 0, across = i, reverse = true)
    }
  })",
                    "sm_80");
  EXPECT_EQ(count_of(trace.before("split_across"), "across"), 2);
  EXPECT_EQ(count_of(trace.after("split_across"), "across="), 0);
  EXPECT_EQ(count_of(trace.after("split_across"), "parallel "), 5);
}

TEST(SplitAcrossReductions, LeavesPlainParallelsAndNoRaceInStoringTotals) {
  const Trace trace(R"(kernel k(x: f32[N], out y: f32[2]) {
    parallel i in tiles(N, 256) { y[0] = sum(x[i], across = i); y[1] = max(x[i], across = i) }
  })",
                    "sm_80");
  EXPECT_EQ(count_of(trace.before("split_k"), "parallel "), 5);
}

TEST(NarrowScans, CountsIn32BitsOnlyWhereTheCountIsBounded) {
  const auto after = [](const std::string& term) {
    return Trace("kernel k(x: f32[N], out y: i64[N]) { parallel i in tiles(N, 256) { y[i] = cumsum(where(x[i] > 0, " +
                     term + ", 0), across = i) } }",
                 "sm_80")
        .after("narrow_scans");
  };
  EXPECT_EQ(count_of(after("1"), "i32[256] = scan"), 1);
  EXPECT_EQ(count_of(after("4"), "i64[256] = scan"), 1);
  EXPECT_EQ(count_of(after("-1"), "i64[256] = scan"), 1);
}

TEST(StripMine, LoopsOverALargeTileThatOnlySmallOnesEnterAndLeave) {
  const Trace trace(R"(kernel k(a: f32[N, 64], b: f32[N, 16, 64], out y: f32[N, 64, 64]) {
    parallel i in 0..N { y[i, :, :] = sum(tanh(a[i, :][:, None, None] * b[i, :, :][None, :, :]), axis = 1) }
  })",
                    "sm_80");
  EXPECT_THAT(trace.before("strip_mine"), HasSubstr("f32[64, 16, 64] = tanh"));
  EXPECT_THAT(trace.after("strip_mine"), has_in_order({"for ", "tanh", "store y"}));
  EXPECT_THAT(trace.after("strip_mine"), Not(HasSubstr("f32[64, 16, 64]")));
}

TEST(TileK, ChainsProductsWhosePaddedOperandsWouldNotFit) {
  const Trace trace(R"(kernel k(A: f32[N, 65, 65], B: f32[N, 65, 65], out C: f32[N, 65, 65]) {
    parallel i in 0..N { C[i, :, :] = dot(A[i, :, :], B[i, :, :]) }
  })",
                    "sm_61", "sliced=1");
  EXPECT_EQ(count_of(trace.before("tile_k"), "= dot"), 1);
  EXPECT_GT(count_of(trace.after("tile_k"), "= dot"), 1);
}

TEST(GuardMasks, PutsTheMaskOfScoresBehindABranch) {
  const Trace trace(R"(kernel k(Q: f16[M, 64], K: f16[N, 64], out top: f32[M]) {
    parallel m in tiles(M, 64) {
      var best = full(f32, -inf, 64)
      for n in tiles(N, 64) { best = max(best, max(dot(Q[m, :], transpose(K[n, :])), axis = 1)) }
      top[m] = best
    }
  })",
                    "sm_80");
  EXPECT_THAT(trace.before("guard_masks"), Not(HasSubstr("= if")));
  EXPECT_THAT(trace.after("guard_masks"), has_in_order({"dot", "= if", "select", "yield", "yield", "reduce"}));
}

}  // namespace
}  // namespace kiln::test
