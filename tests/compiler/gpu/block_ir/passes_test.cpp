#include "compiler/gpu/block_ir/verify.h"
#include "compiler/gpu/observer.h"
#include "tests/compiler/trace.h"

namespace kiln::test {
namespace {

namespace block = gpu::block;
using testing::HasSubstr;
using testing::Not;

constexpr const char* kSpecialized = "warps=8 stages=4 cluster=1 producer=1";

TEST(AssignLayouts, GivesEachTileAHomeThatItsUnitAccepts) {
  EXPECT_THAT(Trace(kPlainGemm, "sm_90a").after("assign_layouts"),
              has_in_order({"shared = load A", "shared = load B", "#0 = mma", "by wgmma", "#0 = registers ["}));
  EXPECT_THAT(Trace(kPlainGemm, "gfx942").after("assign_layouts"), HasSubstr("by mfma"));
}

TEST(AssignLayouts, PrivatizesAtomicsOnlyWhereTheTableMayBeSmall) {
  const auto after = [](const std::string& bins) {
    return Trace("kernel k(x: i32[L], inout count: i32[" + bins + R"(]) {
      parallel l in tiles(L, 1024) { atomic_add(count[x[l]], 1) }
    })",
                 "sm_61")
        .after("assign_layouts");
  };
  EXPECT_THAT(after("100"), HasSubstr("private=100"));
  EXPECT_THAT(after("BINS"), HasSubstr("private=512"));
  EXPECT_THAT(after("5000"), Not(HasSubstr("private")));
}

TEST(PipelineLoops, StartsCopiesAheadOfTheTripThatReadsThem) {
  const Trace trace(kPlainGemm, "sm_80", "warps=4 stages=3");
  EXPECT_THAT(trace.before("pipeline_loops"), Not(HasSubstr("ring")));
  const std::string& after = trace.after("pipeline_loops");
  EXPECT_THAT(after, has_in_order({"ring 3 x", "commit", "commit", "for ", "wait copies pending=1", "barrier",
                                   "acquire_empty", "by cp.async", "commit", "acquire_full", "mma"}));
  EXPECT_THAT(after, Not(HasSubstr("load A")));
}

TEST(PipelineLoops, RunsAheadAlongAChain) {
  const Trace trace("lib:recurrence", "sm_80", "carry_across=1 stages=3", {"BR=1", "BL=1024"});
  EXPECT_THAT(trace.after("loop_along_chains"), has_in_order({"parallel", "for ", "load a", "scan"}));
  EXPECT_THAT(trace.after("pipeline_loops"), has_in_order({"ring 3 x", "by cp.async", "for ", "by cp.async", "scan"}));
}

TEST(PipelineLoops, CopiesOnceATileThatIsLoadedAgainAfterStrips) {
  const Trace trace(R"(kernel k(x: f32[32, L], z: f32[32, L], w: f32[16, L], out y: f32[32, L]) {
    parallel _ in 0..1 {
      for l in tiles(L, 64) {
        let (a, b) = (x[:, l], z[:, l])
        let (c, d, e) = (a + 1, a * b, a - b)
        let sums = sum(where(live(l), (a + b)[:, None, :] * w[:, l], 0), axis = 1)
        y[:, l] = ((sums * a + b) * c + d) * e
      }
    }
  })",
                    "sm_90a", "stages=2 splits=1");
  EXPECT_THAT(trace.after("rematerialize_after_strips"), has_in_order({"load x", "moving_axis", "yield", "load x"}));
  EXPECT_THAT(trace.after("unswitch_strips"), has_in_order({"= if", "for ", "moving_axis", "for ", "moving_axis"}));
  EXPECT_EQ(count_of(trace.after("pipeline_loops"), "by cp.async"), 2 * 3);  // before the loop and in it
}

TEST(PipelineLoops, RunsAheadOfABreak) {
  const Trace trace(R"(kernel k(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
    parallel m in tiles(M, 64), n in tiles(N, 64) {
      var acc = zeros(f32, 64, 64)
      for k in tiles(K, 64) {
        if max(acc) > 100 { break }
        acc += dot(A[m, k], B[k, n])
      }
      C[m, n] = acc
    }
  })",
                    "sm_80", "warps=4 stages=3");
  EXPECT_THAT(trace.after("pipeline_loops"), has_in_order({"ring 3 x", "by cp.async", "for ", "by cp.async", "mma"}));
}

TEST(PipelineLoops, KnowsThatAnAlignedStartStaysAlignedWhenItIsHalved) {
  const Trace trace(R"(kernel k(A: f16[M, K], B: f16[N, L], out C: f16[M, N]) {
    parallel m in tiles(M, 64), n in tiles(N, 64) {
      var acc = zeros(f32, 64, 64)
      for k in tiles(L, 128) { acc += dot(A[m, span(k.start / 2, 64)], transpose(B[n, span(k.start, 64)])) }
      C[m, n] = acc
    }
  })",
                    "sm_90a", "warps=4 stages=3 producer=1");
  EXPECT_EQ(count_of(trace.after("pipeline_loops"), "copy.bulk"), 2);
}

TEST(PipelineLoops, ClipsABulkCopyOnlyWhereItsSpanMayEndEarly) {
  const Trace trace(R"(kernel k(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
    parallel m in tiles(M, 64), n in tiles(N, 64) {
      var acc = zeros(f32, 64, 64)
      for k in tiles(min(K, M), 64) { acc += dot(A[m, k], B[k, n]) }
      C[m, n] = acc
    }
  })",
                    "sm_90a", "warps=4 stages=3 producer=1");
  EXPECT_THAT(trace.after("pipeline_loops"), has_in_order({"copy.bulk", "acquire_full", "clip", "clip", "mma"}));
  EXPECT_THAT(Trace(kPlainGemm, "sm_90a", kSpecialized).after("pipeline_loops"), Not(HasSubstr("clip")));
}

TEST(PipelineLoops, ReadsAGathersIndicesATripAheadOfItsCopy) {
  const Trace trace(R"(kernel k(A: f16[64, K], B: f16[L, 64], rows: i32[K], out C: f16[64, 64]) {
    parallel _ in 0..1 {
      var acc = zeros(f32, 64, 64)
      for k in tiles(K, 64) { acc += dot(A[:, k], B[rows[k], :]) }
      C[:, :] = acc
    }
  })",
                    "sm_80", "warps=4 stages=3");
  EXPECT_THAT(trace.after("pipeline_loops"),
              has_in_order({"load rows", "for ", " = B[", "commit", "load rows", "acquire_full"}));
}

TEST(PipelineLoops, MixesAGatherWithBulkCopiesInOneRing) {
  const Trace trace(R"(kernel k(A: f16[L, K], B: f16[K, 128], rows: i32[M], out C: f16[M, 128]) {
    parallel m in tiles(M, 128) {
      var acc = zeros(f32, 128, 128)
      for k in tiles(K, 64) { acc += dot(A[rows[m], k], B[k, :]) }
      C[m, :] = acc
    }
  })",
                    "sm_90a", kSpecialized);
  EXPECT_THAT(trace.after("specialize_warps"), has_in_order({"role load", "load rows", "acquire_empty", "by cp.async",
                                                             "by TMA", "commit", "role math"}));
}

TEST(PipelineHeldLoad, BringsAnOperandOfEveryTripThroughARingOfOneStage) {
  const Trace trace(kChainedProducts, "sm_90a", kSpecialized);
  EXPECT_THAT(trace.before("pipeline_held_load"), HasSubstr("load Q"));
  EXPECT_THAT(trace.after("pipeline_held_load"),
              has_in_order({"ring 1 x", "copy.bulk", " = Q[", "acquire_full", "release", "for "}));
}

TEST(AlternateConsumers, GivesTurnsAtASoftmaxAndNotAtAPlainSum) {
  const Trace trace(kChainedProducts, "sm_90a", std::string(kSpecialized) + " lookahead=0");
  EXPECT_THAT(trace.after("alternate_consumers"),
              has_in_order({"turns", "wait mma", "take_turn", "exp2", "mma.start", "pass_turn"}));
  EXPECT_THAT(Trace(kPlainGemm, "sm_90a", kSpecialized).after("alternate_consumers"), Not(HasSubstr("turn")));
}

TEST(PipelineLoops, HoldsTheNextTileInRegistersWhereNothingCopiesAsynchronously) {
  EXPECT_THAT(Trace(kPlainGemm, "sm_75", "warps=4 stages=2", {"BM=64"}).after("pipeline_loops"),
              has_in_order({"ring 2 x", "for ", "load A", "mma", "fill"}));
}

TEST(PipelineStores, LeavesTheEpilogueToABulkEngine) {
  const Trace trace(kPlainGemm, "sm_90a", kSpecialized);
  EXPECT_THAT(trace.before("pipeline_stores"), Not(HasSubstr("store.bulk")));
  EXPECT_THAT(trace.after("pipeline_stores"), has_in_order({"if ", "store.bulk C", "else", "store C", "wait stores"}));
}

TEST(SpecializeWarps, GivesTheCopiesToAProducerAndNothingElse) {
  const Trace trace(kPlainGemm, "sm_90a", kSpecialized);
  EXPECT_THAT(trace.before("specialize_warps"), Not(HasSubstr("role")));
  const std::string& after = trace.after("specialize_warps");
  EXPECT_THAT(after, has_in_order({"role load", "acquire_empty", "copy.bulk", "copy.bulk", "commit",
                                   "role math warps=0..8", "acquire_full", "mma", "release"}));
  EXPECT_EQ(count_of(after, "copy.bulk"), 2);
  EXPECT_EQ(count_of(after, "= mma"), 1);
}

TEST(PlaceWaits, KeepsAnAccumulatorInFlightAndReleasesItsStageLate) {
  const Trace trace(kPlainGemm, "sm_90a", kSpecialized);
  EXPECT_THAT(trace.before("place_waits"), Not(HasSubstr("wait mma")));
  EXPECT_THAT(trace.after("place_waits"), has_in_order({"in flight = for", "mma.start", "wait mma pending=1", "lag=1",
                                                        "yield", "wait mma pending=0", "lag=1", "store"}));
}

TEST(RotateLoops, StartsTheNextTripsFirstProductBeforeThisTripsSecond) {
  const Trace trace(kChainedProducts, "sm_90a", std::string(kSpecialized) + " lookahead=1");
  EXPECT_EQ(count_of(trace.before("rotate_loops"), "= mma"), 2);
  EXPECT_EQ(count_of(trace.after("rotate_loops"), "= mma"), 4);
  EXPECT_THAT(trace.after("place_waits"), has_in_order({"role math", "= mma", "for ", "exp2", "mma.start", "mma.start",
                                                        "wait mma pending=1", "yield", "exp2", "= mma"}));
}

TEST(OrderProducts, StartsFirstTheOneThatArithmeticWaitsFor) {
  const Trace trace(R"(kernel k(X: f16[N, 64], Y: f16[N, 64], bias: f32[N], out O: f16[N, 64]) {
    parallel m in tiles(N, 128) {
      let held = X[m, :]
      var (first, second) = (zeros(f32, 128, 64), zeros(f32, 128, 64))
      for n in tiles(N, 64) {
        let (x, y) = (X[n, :], Y[n, :])
        let p = exp2(dot(held, transpose(x)) - bias[n])
        first += dot(f16(p), y)
        second += dot(f16(p * dot(held, transpose(y))), x)
      }
      O[m, :] = first - second
    }
  })",
                    "sm_90a", kSpecialized);
  EXPECT_THAT(trace.before("order_products"), has_in_order({"exp2", "= convert ", "= mma", "= mma", "= mul", "= mma"}));
  EXPECT_THAT(trace.after("alternate_consumers"), has_in_order({"take_turn", "exp2", "mma.start", "= convert ",
                                                                "mma.start", "wait mma pending=1", "= mul"}));
}

TEST(ScheduleTiles, MakesBlocksPersistentOnlyBesideAProducer) {
  const Trace persistent(kPlainGemm, "sm_90a", kSpecialized);
  EXPECT_EQ(count_of(persistent.before("schedule_tiles"), "parallel "), 2);
  EXPECT_EQ(count_of(persistent.after("schedule_tiles"), "parallel "), 0);
  EXPECT_EQ(count_of(persistent.after("schedule_tiles"), "strided_for"), 2);
  EXPECT_THAT(Trace(kPlainGemm, "sm_80").after("schedule_tiles"), Not(HasSubstr("strided_for")));
}

TEST(ScheduleTiles, PairsUnevenTilesUnlessALoopAlreadySharesThemOut) {
  const auto after = [](const std::string& end) {
    return Trace(R"(kernel k(A: f16[H, M, K], B: f16[H, K, 128], out C: f16[M, 128]) {
      parallel m in tiles(M, 128) {
        var acc = zeros(f32, 128, 128)
        for h in 0..H { for k in tiles()" +
                     end + R"(, 64) { acc += dot(A[h, m, k], B[h, k, :]) } }
        C[m, :] = acc
      }
    })",
                 "sm_90a", kSpecialized)
        .after("schedule_tiles");
  };
  EXPECT_THAT(after("m.start"), Not(HasSubstr("strided_for")));
  EXPECT_THAT(after("K"), HasSubstr("strided_for"));
  EXPECT_THAT(after("where(h == 0, m.start, M - m.start)"), HasSubstr("strided_for"));
}

TEST(ScheduleTiles, HandsOutTheTilesOfALookBackByTicket) {
  EXPECT_THAT(Trace("lib:cumsum", "sm_80", "carry_across=0").after("schedule_tiles"), has_in_order({"ticket", "scan"}));
  EXPECT_THAT(Trace("lib:cumsum", "sm_80", "carry_across=1").after("schedule_tiles"), Not(HasSubstr("ticket")));
}

TEST(BlockDeadCode, DropsTheSubscriptsThatWentToTheProducer) {
  const std::string after = Trace(kPlainGemm, "sm_90a", kSpecialized).after("specialize_warps");
  EXPECT_EQ(count_of(after, ", 64\n"), 1);  // k's start is the trip times 64
}

TEST(InsertConversions, ConvertsWhereTwoLayoutsMeetAndLeavesNothingDeferred) {
  const Trace trace(R"(kernel k(x: f32[N, 64, 64], out y: f32[N, 64, 64]) {
    parallel i in 0..N { y[i, :, :] = transpose(x[i, :, :]) }
  })",
                    "sm_80");
  EXPECT_THAT(trace.before("insert_conversions"), HasSubstr("deferred"));
  EXPECT_THAT(trace.after("insert_conversions"), Not(HasSubstr("deferred")));
  EXPECT_EQ(count_of(trace.after("insert_conversions"), "convert_layout"), 1);
}

// Verifies the finished function with every op of one kind taken out.
template <typename Kind>
class Remover : public gpu::Observer {
 public:
  using Observer::after;

  void after(std::string_view pass, const block::Function& function) override {
    if (pass != "insert_conversions") return;
    block::Function damaged = function;
    remove(damaged.body);
    block::verify(damaged);
  }

 private:
  static void remove(block::Region& region) {
    std::erase_if(region.ops, [](const block::Op& op) { return op.is<Kind>(); });
    for (block::Op& op : region.ops) std::ranges::for_each(op.regions, remove);
  }
};

template <typename Kind>
void expect_refusal_without(const char* rule) {
  const Trace trace(kPlainGemm, "sm_90a", kSpecialized);
  const auto lower = [&] {
    Remover<Kind> remover;
    gpu::lower(trace.config().kernel(), trace.request().variant, trace.config().schedule(),
               trace.request().backend.target, remover);
  };
  EXPECT_THAT(lower, testing::ThrowsMessage<InternalError>(HasSubstr(rule)));
}

TEST(BlockVerifier, RefusesAStageThatIsNotAcquired) { expect_refusal_without<block::AcquireFull>("defined before"); }
TEST(BlockVerifier, RefusesAProductThatIsNotWaitedFor) { expect_refusal_without<block::WaitMma>("defined before"); }

}  // namespace
}  // namespace kiln::test
