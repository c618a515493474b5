#include "compiler/gpu/schedule/occupancy.h"
#include "jit/price_book.h"
#include "tests/compiler/trace.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

TEST(Machines, EachTargetHasItsOwnFamilysRow) {
  for (const auto& [arch, family] : {std::pair("sm_52", "maxwell"),
                                     {"sm_61", "pascal"},
                                     {"sm_87", "ampere"},
                                     {"sm_89", "ada"},
                                     {"sm_90a", "hopper"},
                                     {"gfx906", "vega"},
                                     {"gfx942", "cdna3"},
                                     {"gfx1101", "rdna3"}}) {
    const gpu::Machine machine = gpu::machine_for(parse_target(arch));
    EXPECT_EQ(machine.family, family);
    for (const gpu::FitField& field : gpu::fit_fields()) {
      EXPECT_GE(machine.fit.*field.member, field.lowest) << arch << " " << field.name;
      EXPECT_LE(machine.fit.*field.member, field.highest) << arch << " " << field.name;
    }
  }
}

TEST(Machines, PtxForAnOlderCardIsPricedOnTheCardThatRunsIt) {
  EXPECT_EQ(gpu::machine_for(parse_target("sm_89"), {.version = 120}).family, "blackwell");
  EXPECT_EQ(gpu::machine_for(parse_target("sm_86")).shared_bytes_per_processor, 100 * 1024);
  EXPECT_EQ(gpu::machine_for(parse_target("sm_86"), {.version = 90}).shared_bytes_per_processor, 228 * 1024);
}

TEST(Machines, ALongScanIsPricedByTheLiveDevicesMemory) {
  const Trace trace("lib:cumsum", "sm_89", "", {"R=65536", "L=4096"});
  CompileRequest request = trace.request();
  const auto seconds_at = [&](double gb_per_second) {
    request.backend.rates = {.processors = 128, .memory_gb_per_second = gb_per_second};
    return rank_configs(request, ScheduleOverride("")).front().cost();
  };
  const double gigabytes = 65536.0 * 4096 * 8 / 1e9;
  for (const double rate : {250, 1000}) EXPECT_NEAR(seconds_at(rate) * rate / gigabytes, 1.25, 0.25) << rate;
}

TEST(Occupancy, CountsTheSharedMemoryThatTheDriverKeepsForEachBlock) {
  const Target target = parse_target("sm_86");  // 100 KiB, less 1 for each block
  EXPECT_EQ(gpu::occupancy_of({.threads = 128, .shared_bytes = 49 * 1024}, target).blocks, 2);
  const gpu::Occupancy full = gpu::occupancy_of({.threads = 128, .shared_bytes = 50 * 1024}, target);
  EXPECT_EQ(full.blocks, 1);
  EXPECT_EQ(full.limit, "shared memory");
  EXPECT_EQ(gpu::occupancy_of({.threads = 256, .registers = 81}, target).blocks, 2);
}

TEST(Schedules, AParallelThatDoesNotFitChangesNoOther) {
  const std::string product = R"(
    parallel m in tiles(M, 128), n in tiles(N, 128) {
      var acc = zeros(f32, 128, 128)
      for k in tiles(K, 32) { acc += dot(A[m, k], B[k, n]) }
      C[m, n] = acc
    })";
  const Trace trace("kernel k(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {" + product + product + "\n}", "sm_80");
  const Schedule cheapest = trace.config().schedule();
  int refusals = 0;
  use_first_that_fits(trace.request(), rank_configs(trace.request(), ScheduleOverride("")), [&](const Config& config) {
    if (config.rank(1) < 3) {
      ++refusals;
      throw DoesNotFit("too large", 1);
    }
    EXPECT_EQ(config.schedule()[0], cheapest[0]);
    EXPECT_EQ(config.rank(1), 3);
  });
  EXPECT_EQ(refusals, 3);
}

TEST(Schedules, ThatSpillGiveWayToMoreWarpsIfThatIsCheaper) {
  const Trace trace("lib:gemm", "sm_80", "", {"T=f16", "BM=128", "BN=128", "BK=32"});
  const std::vector<Config> configs = rank_configs(trace.request(), {});
  const int warps = configs[0].schedule()[0].warps;
  const auto choose = [&](int own_bytes, int other_bytes) {
    const auto compile = [&](const Config& config) {
      EXPECT_TRUE(config == configs[0] || config.schedule()[0].warps > warps) << config.text();
      return std::vector{config == configs[0] ? own_bytes : other_bytes};
    };
    return choose_by_compiling(trace.request(), configs, compile);
  };
  EXPECT_EQ(choose(0, 0), configs[0]);
  EXPECT_GT(choose(2000, 0).schedule()[0].warps, warps);
  EXPECT_EQ(choose(2000, 2000), configs[0]);
}

TEST(Schedules, ThatSpillEvenAWordGiveWayToOneThatIsNearlyAsCheap) {
  const Trace trace("lib:gemm", "sm_80", "", {"T=f16", "BN=128", "BK=32"});
  const std::vector<Config> configs = rank_configs(trace.request(), {});
  const auto compile = [&](const Config& config) { return std::vector{config == configs[0] ? 4 : 0}; };
  EXPECT_NE(choose_by_compiling(trace.request(), configs, compile), configs[0]);
}

TEST(Schedules, OfAChainOfSmallProductsKeepEachRowInOneWarp) {
  const Trace trace("lib:chunked_scan", "sm_86", "",
                    {"T=f16", "P=64", "N=128", "HEADS=80", "GROUPS=1", "L=4096", "BATCH=4", "CHUNK=32"});
  CompileRequest request = trace.request();
  request.backend.rates.version = 90;
  request.sizes.processors = 132;
  EXPECT_EQ(rank_configs(request, {}).front().schedule()[1].warps, 2);
}

TEST(Schedules, OfALoopThatScansHaveARingWhereTheIterationsAreFew) {
  const auto stages = [](const char* rows) {
    const char* program = R"(kernel k(x: f32[R, L], out y: f32[R, L]) {
      parallel r in 0..R {
        var last = f32(0)
        for l in tiles(L, 1024) {
          let sums = cumsum(x[r, l]) + sin(last)
          y[r, l] = sums
          last = sums[-1]
        }
      }
    })";
    return Trace(program, "sm_86", "", {rows, "L=65536"}).config().schedule()[0].stages;
  };
  EXPECT_GE(stages("R=64"), 2);
  EXPECT_EQ(stages("R=8192"), 0);
}

TEST(Schedules, PayForABranchOnlyWhereTheSizesOrInfiniteDataLeadToIt) {
  const auto cost = [](const char* length) {
    const char* program = R"(kernel k(x: f32[R, 4096], flags: f32[L], out y: f32[R, 4096]) {
      parallel r in 0..R {
        if L == 1 || !(abs(flags[r]) < inf) { y[r, :] = x[r, :] }
      }
    })";
    return Trace(program, "sm_86", "", {"R=65536", length}).config().cost();
  };
  EXPECT_GT(cost("L=1"), 5 * cost("L=2"));
}

TEST(Schedules, OneRowOfGgufsBlocksGoesByWordsWhereThoseHaveAnInstruction) {
  for (const char* format : {"FORMAT=2", "FORMAT=8", "FORMAT=12", "FORMAT=14"}) {
    const auto choice = [&](const char* rows) {
      return Trace("lib:gguf_linear", "sm_90a", "", {"T=bf16", "N=8192", "K=8192", format, rows}).config().text();
    };
    EXPECT_THAT(choice("M=1"), HasSubstr("BY_WORDS=true"));
    EXPECT_THAT(choice("M=64"), Not(HasSubstr("BM=1 ")));
  }
}

TEST(Schedules, SplitDecodingAndRecurrencesOnlyWhereTheirIterationsAreFew) {
  const auto decoding = [](const char* batch) {
    const Trace trace("lib:decode_attention", "sm_90a", "", {"D=128", "PAGE=64", "H=32", "G=8", "R=1", "W=512", batch});
    return trace.config().schedule()[0].splits;
  };
  EXPECT_GE(decoding("B=1"), 16);
  EXPECT_EQ(decoding("B=64"), 1);
  const auto scan = [](const char* batch) {
    const Trace trace("lib:chunked_scan", "sm_90a", "", {"P=64", "N=128", "HEADS=24", "GROUPS=1", "L=8192", batch});
    return trace.config().schedule()[1].splits;
  };
  EXPECT_EQ(scan("BATCH=1"), 5);
  EXPECT_EQ(scan("BATCH=16"), 1);
}

TEST(Schedules, ALoopOfLoadedLengthCostsTheSameOverTilesOrTheirNumbers) {
  const auto cost = [](const std::string& loop) {
    const Trace trace(R"(kernel k(A: f16[M, K], B: f16[K, 64], ends: i32[M], out C: f16[M, 64]) {
      parallel m in tiles(M, 64) {
        var acc = zeros(f32, 64, 64)
        let end = i64(ends[m.start]))" +
                          loop + R"(
          acc += dot(A[m, k], B[k, :])
        }
        C[m, :] = acc
      }})",
                      "sm_80");
    return trace.config().cost();
  };
  EXPECT_NEAR(cost("; for i in 0..cdiv(end, 16) { let k = span(i * 16, 16)") / cost("; for k in tiles(end, 16) {"), 1,
              0.25);
}

TEST(Schedules, APriceBookChoosesAsRankingDoesAtAnySizes) {
  const Trace trace("lib:gemm", "sm_90a", "", {"T=bf16", "M=4096", "N=4096", "K=4096"});
  CompileRequest request = trace.request();
  const std::vector<Config> first = rank_configs(request, {});
  PriceBook book(first);
  for (const std::int64_t m : {3, 160, 896, 9216}) {
    for (const std::int64_t k : {64, 30720}) {
      request.sizes.sizes = {m, k, 5120};
      EXPECT_EQ(book.cheapest(request.sizes), rank_configs(request, {}).front().text()) << m << " " << k;
    }
  }
  book.refuse(first[0].menu(), 0, first[0].schedule()[0]);
  EXPECT_EQ(book.cheapest(trace.request().sizes), first[1].text());
}

TEST(Schedules, SplitTheSelectiveScanOnlyWhereItsChannelsAreFew) {
  const auto splits = [](const char* batch) {
    const Trace trace("lib:selective_scan_backward", "sm_90a", "", {batch, "DIM=1536", "L=65536", "GB=1", "GC=1"});
    return trace.config().schedule().end()[-3].splits;  // The steep sequences and the sums follow it.
  };
  EXPECT_GE(splits("BATCH=1"), 8);
  EXPECT_EQ(splits("BATCH=22"), 1);
}

TEST(Schedules, SplitAReductionOnlyWhereItIsLongAndTheRowsAreFew) {
  const auto splits = [](const char* rows, const char* columns) {
    const char* program = R"(kernel k(x: f32[R, C], out y: f32[R]) {
      parallel r in 0..R {
        var top = f32(0)
        for c in tiles(C, 1024) { top = max(top, max(x[r, c])) }
        y[r] = top
      }
    })";
    return Trace(program, "sm_86", "", {rows, columns}).config().schedule()[0].splits;
  };
  EXPECT_GE(splits("R=1", "C=10000000"), 128);
  EXPECT_EQ(splits("R=1", "C=2000"), 1);
  EXPECT_EQ(splits("R=100000", "C=100000"), 1);
}

TEST(Schedules, AForcedFieldThatComesToNothingIsNotPrinted) {
  const Trace trace("lib:cumsum", "sm_80", "producer=1 splits=4 cluster=2");
  EXPECT_THAT(trace.config().text(), Not(HasSubstr("producer")));
  EXPECT_THAT(trace.config().text(), has_in_order({"cluster=1", "splits=1"}));
}

}  // namespace
}  // namespace kiln::test
