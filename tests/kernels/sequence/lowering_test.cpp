// What these kernels need of the GPU back end: products that run while other work goes on, and wide gathers.

#include <gmock/gmock.h>

#include "tests/compiler/gpu/lower/every_gpu.h"
#include "tests/compiler/gpu/sim/lowered.h"

namespace kiln::test {
namespace {

using enum DType;
namespace inst = gpu::inst;

gpu::Function lowered_for(const char* arch, const std::string& program, const std::vector<HostTensor>& tensors) {
  const KernelSource kernel_source = gpu::kernel_source_of(program);
  const Binding binding = gpu::bind_tensors(kernel_source, tensors);
  return gpu::lowered({kernel_source, binding.variant, {}, {parse_target(arch)}}).functions.at(0);
}

void visit(const gpu::Block& block, const std::function<void(const gpu::Instruction&)>& see) {
  for (const gpu::Instruction& instruction : block) {
    see(instruction);
    for (const gpu::Block& inner : instruction.blocks) visit(inner, see);
  }
}

TEST(RunningProducts, OverlapAttentionsSoftmaxOnHopper) {
  const HostTensor x(BF16, {1, 1, 8, 128});
  // A TMA load, a group of wgmmas, an exponential, or a wait that leaves so many groups running. A left operand in
  // shared memory would show as an exclamation mark.
  std::string events;
  const auto note = [&](char event) {
    if (!events.ends_with(event)) events += event;
  };
  visit(lowered_for("sm_90a", "lib:attention", {x, x, x, HostTensor(BF16, x.extents())}).body,
        [&](const gpu::Instruction& instruction) {
          if (instruction.as<inst::TensorLoad>() != nullptr) note('T');
          if (const auto* product = instruction.as<inst::WarpgroupMma>(); product != nullptr && product->a) note('!');
          if (const auto* commit = instruction.as<inst::Commit>();
              commit != nullptr && commit->queue == inst::Queue::WarpgroupMma)
            events += 'G';
          if (const auto* compute = instruction.as<inst::Compute>();
              compute != nullptr && compute->op == ScalarOp::Exp2)
            note('e');
          if (const auto* await = instruction.as<inst::Await>();
              await != nullptr && await->queue == inst::Queue::WarpgroupMma)
            events += std::to_string(await->pending);
        });
  EXPECT_EQ(events, "TG0e0GG1e0G0e");  // The last is the plain loop's.
}

// Results are needed out of order, inside a branch, and as the start of another product, while the shared memory of
// their operands is wanted for other tiles.
TEST(Stores, GoByTmaBesideAnotherThatOnlyTheOtherBranchMakes) {
  const HostTensor x(BF16, {1, 1, 8, 128});
  int by_tma = 0;
  visit(lowered_for("sm_90a", "lib:attention", {x, x, x, HostTensor(BF16, x.extents())}).body,
        [&](const gpu::Instruction& instruction) { by_tma += instruction.as<inst::TensorStore>() != nullptr; });
  EXPECT_GT(by_tma, 0);
}

// The pass over the keys has two large accumulators, and two operands that outlast its loop.
TEST(Gradients, LeaveTheRegistersToTheirAccumulators) {
  const KernelSource kernel_source = gpu::kernel_source_of("lib:attention_backward");
  const auto rows = [] { return HostTensor(BF16, {1, 1, 8, 128}); };
  const HostTensor x = rows();
  const Binding binding =
      gpu::bind_tensors(kernel_source, {x, x, x, x, HostTensor(F32, {1, 1, 8}), x, rows(), rows(), rows()});
  const gpu::Function keys =
      gpu::lowered({kernel_source, binding.variant, {}, {parse_target("sm_90a")}}).functions.at(1);
  int from_shared = 0;
  visit(keys.body, [&](const gpu::Instruction& instruction) {
    const auto* product = instruction.as<inst::WarpgroupMma>();
    from_shared += product != nullptr && product->a;
  });
  EXPECT_EQ(from_shared, 2 * 128 / 16);
}

TEST(Streams, ThatAreReshapedFeedAProductInPlace) {
  const auto product_with = [](const std::string& operand) {
    const std::string program = R"(
      kernel k(a: f16[64, 64], flat: f16[S, 2048], b: f16[S, 64, 32], out c: f32[64, 32]) {
        parallel i in 0..1 {
          var acc = zeros(f32, 64, 32)
          let left = a[:, :]
          for s in 0..S { acc += dot(left, )" +
                                operand + R"() }
          c[:, :] = acc
        }
      })";
    const HostTensor a = small_integers(HostTensor(F16, {64, 64}), 1);
    const HostTensor b = small_integers(HostTensor(F16, {3, 64, 32}), 2);
    const HostTensor flat = b.view_of({3, 2048}, {2048, 1});
    const HostTensor c(F32, {64, 32});
    run_on("sm_90a", program, {a, flat, b, c});
    int shared_loads = 0;
    visit(lowered_for("sm_90a", program, {a, flat, b, c}).body, [&](const gpu::Instruction& instruction) {
      const auto* load = instruction.as<inst::Load>();
      shared_loads += load != nullptr && load->space == gpu::Space::Shared;
    });
    return std::pair(c.values(), shared_loads);
  };
  const auto [values, shared_loads] = product_with("reshape(flat[s, :], 64, 32)");
  EXPECT_EQ(values, product_with("b[s, :, :]").first);
  EXPECT_EQ(shared_loads, 0) << "an operand is copied within shared memory";
}

TEST(RunningProducts, AreFinishedBeforeTheirResultsOrOperandsAreTouched) {
  const std::string program = R"(
kernel k(a: f16[3, 64, 64], out y: f32[64, 64], n: i64) {
  parallel i in 0..1 {
    let (p, q, r) = (a[0, :, :], a[1, :, :], a[2, :, :])
    let first = dot(p, q)
    let second = dot(q, r) + dot(r, p)
    var total = f32(transpose(p)) + r
    if n > 0 { total += second }
    let third = dot(f16(total), r)
    for j in 0..n { total += sum(first, axis = 0) }
    y[:, :] = total + transpose(third)
  }
})";
  const HostTensor a = small_integers(HostTensor(F16, {3, 64, 64}), 1);
  const HostTensor expected(F32, {64, 64});
  run_on("interpreter", program, {a, expected, 2});
  for (const char* backend : {"sm_90a@warps=4", "sm_90a@warps=8", "gpu@warps=8"}) {
    if (why_unavailable(backend)) continue;
    const HostTensor y(F32, {64, 64});
    run_on(backend, program, {a, y, 2});
    EXPECT_TRUE(matches(y, expected.values())) << backend;
  }
}

// The sum's barrier passes while the product of that trip still runs, and the result is then staged where `b` was.
TEST(RunningProducts, KeepAnOperandFromBeforeTheirLoopUntilTheyEnd) {
  const std::string program = R"(
kernel k(A: f16[H, M, 128], B: f16[H, 128, 256], out C: f16[H, 128, 256], out S: f32[H]) {
  parallel h in 0..H {
    let b = B[h, :, :]
    var acc = zeros(f32, 128, 256)
    var s = f32(0)
    for m in tiles(M, 128) {
      let a = A[h, m, :]
      acc += dot(a, b)
      s += sum(a)
    }
    C[h, :, :] = acc
    S[h] = s
  }
})";
  const HostTensor a = small_integers(HostTensor(F16, {5, 512, 128}), 1);
  const HostTensor b = small_integers(HostTensor(F16, {5, 128, 256}), 2);
  const HostTensor expected(F16, b.extents());
  const HostTensor c(F16, b.extents());
  run_on("interpreter", program, {a, b, expected, HostTensor(F32, {5})});
  run_on("sm_90a", program, {a, b, c, HostTensor(F32, {5})});
  EXPECT_TRUE(matches(c, expected.values()));
}

TEST(Branches, OnWhatOtherIterationsStoreAreTakenByAWholeBlock) {
  const HostTensor x = small_integers(HostTensor(F32, {100, 2048}), 1);
  const HostTensor seen = HostTensor(I32, {1}).fill([](At) { return 0; });
  run_on("sm_80", R"(
kernel k(x: f32[R, 2048], inout seen: i32[1], out y: f32[R]) {
  parallel r in 0..R {
    for i in 0..50 {
      if seen[0] % 2 == 0 { y[r] = max(x[r, :]) }
      atomic_add(seen[0], 1)
    }
  }
})",
         {x, seen, HostTensor(F32, {100})});
  EXPECT_EQ(seen(0), 5000);
}

TEST(Barriers, ArePlacedInLoopsNestedFortyDeep) {
  std::string program = "kernel k(inout y: f32[1], n: i64) { parallel p in 0..1 {\n";
  for (int depth = 0; depth < 40; ++depth) program += "for i" + std::to_string(depth) + " in 0..n { y[0] += 1\n";
  const HostTensor y = HostTensor(F32, {1}).fill([](At) { return 0; });
  run_on("sm_80", program + std::string(42, '}'), {y, 1});
  EXPECT_EQ(y(0), 40);
}

// Checks a kernel from x[R, L] to y[R, L] with one stage, and counts its prefetches.
int prefetches_of(const std::string& body) {
  const std::string program = "kernel k(x: f32[R, L], out y: f32[R, L]) {" + body + "}";
  const HostTensor x = small_integers(HostTensor(F32, {5, 1000}), 1);
  const HostTensor expected(F32, x.extents());
  run_on("interpreter", program, {x, expected});
  for (const char* backend : {"sm_61@stages=1", "sm_80@stages=1", "gfx942@stages=1", "gpu@stages=1"}) {
    if (why_unavailable(backend)) continue;
    const HostTensor y(F32, x.extents());
    run_on(backend, program, {x, y});
    EXPECT_TRUE(matches(y, expected.values())) << backend;
  }

  const KernelSource kernel_source = gpu::kernel_source_of(program);
  const Binding binding = gpu::bind_tensors(kernel_source, {x, expected});
  const gpu::Program lowered = gpu::lowered({kernel_source, binding.variant, {}, {parse_target("sm_80")}}, "stages=1");
  int prefetches = 0;
  visit(lowered.functions.at(0).body,
        [&](const gpu::Instruction& instruction) { prefetches += instruction.as<inst::Prefetch>() != nullptr; });
  return prefetches;
}

TEST(OneStage, PrefetchesTheNextTripAndChangesNoResult) {
  const std::string body = R"(
parallel l in tiles(L, 512) {
  var total = zeros(f32, 512)
  for r in 0..R {
    total += x[r, l] + x[r, l + 4]
    y[r, l] = total
  }
})";
  EXPECT_EQ(prefetches_of(body), 1);
}

TEST(OneStage, PrefetchesAnInnerLoopsFirstTripFromTheOuterOne) {
  const auto nest = [](const std::string& rows) {
    return "parallel i in 0..1 { var (total, first) = (zeros(f32, 256), 0); for l in tiles(L, 256) { for r in " + rows +
           " { total += x[r, l]; y[r, l] = total }; first = i64(total[0] > 1000) } }";
  };
  EXPECT_EQ(prefetches_of(nest("0..R")), 2);
  EXPECT_EQ(prefetches_of(nest("first..R")), 1);  // Where the next one starts is not known yet.
}

constexpr const char* kRuns = R"(
kernel runs(x: f16[L], starts: i32[16], out y: f16[L], out rows: f16[16, 64]) {
  parallel i in 0..1 {
    let at = starts[:][:, None] + iota(64)
    rows[:, :] = x[at]
    y[at] = x[at] + x[at - iota(64) * 2]
  }
})";

using ConsecutiveIndices = BackendTest;
KILN_ON_EVERY_BACKEND(ConsecutiveIndices);

TEST_P(ConsecutiveIndices, MayStartAnywhereAndRunOffEitherEnd) {
  for (const int length : {1000, 1003}) {
    const HostTensor x = small_integers(HostTensor(F16, {length}), 1);
    const HostTensor starts =
        HostTensor(I32, {16}).fill([](At at) { return at.i * 72 - 24 + (at.i % 4 == 2 ? 3 : 0); });
    const HostTensor y = HostTensor(F16, {length}).fill([](At) { return 9; });
    const HostTensor rows(F16, {16, 64});
    run(kRuns, {x, starts, y, rows});
    const auto start = [&](std::int64_t row) { return static_cast<std::int64_t>(starts(row)); };
    EXPECT_TRUE(matches(rows, [&](At at) { return x(start(at.i) + at.j); }));
    EXPECT_TRUE(matches(y, [&](At at) {
      const std::int64_t first = start((at.i + 24) / 72);
      return at.i >= first && at.i < first + 64 ? x(at.i) + x(2 * first - at.i) : 9;
    }));
  }
}

TEST_P(ConsecutiveIndices, AreNotAssumedOfARunThatWrapsAround) {
  const HostTensor x = HostTensor(F32, {512}).fill([](At at) { return at.i; });
  const HostTensor y(F32, {2048});
  run("kernel k(x: f32[L], out y: f32[2048]) { parallel i in 0..1 { y[:] = x[u8(iota(2048) + 3) + 5] } }", {x, y});
  EXPECT_TRUE(matches(y, [](At at) { return (at.i + 3) % 256 + 5; }));
}

TEST(Gathers, OfConsecutiveIndicesMoveSixteenBytesAtATime) {
  int wide_loads = 0;
  int wide_stores = 0;
  visit(
      lowered_for("sm_80", kRuns,
                  {HostTensor(F16, {1000}), HostTensor(I32, {16}), HostTensor(F16, {1000}), HostTensor(F16, {16, 64})})
          .body,
      [&](const gpu::Instruction& instruction) {
        const auto* store = instruction.as<inst::Store>();
        wide_loads += instruction.as<inst::Load>() != nullptr && instruction.results.size() == 4;
        wide_stores += store != nullptr && store->scatter && instruction.operands.size() == 6;
      });
  EXPECT_GT(wide_loads, 0);
  EXPECT_GT(wide_stores, 0);
}

}  // namespace
}  // namespace kiln::test
