// Programs chosen to reach each way in which the back end can emit an op, against the interpreter.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiler/cpu/cpu.h"
#include "compiler/interpreter/interpret.h"
#include "tests/compiler/cpu/harness.h"

namespace kiln::cpu::testing {
namespace {

using enum DType;

// Composing such steps does not commute, and integers make it exact.
const std::string kAffine = "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n";

Array odd_numbers(std::vector<std::int64_t> extents) {
  Array array = random(I32, std::move(extents), 7);
  for (std::int64_t i = 0; i < array.size(); ++i) array.set(i, array.at(i) | 1);
  return array;
}

std::string gemm(int rows, int columns, int depth) {
  return fmt::format(R"(kernel gemm<T, U>(A: T[M, K], B: T[K, N], out C: U[M, N]) {{
    parallel m in tiles(M, {0}), n in tiles(N, {1}) {{
      var acc = zeros(U, {0}, {1})
      for k in tiles(K, {2}) {{ acc += dot(A[m, k], B[k, n]) }}
      C[m, n] = acc
    }}
  }})",
                     rows, columns, depth);
}

void expect_library_right(const std::vector<std::string>& archs) {
  expect_as_interpreted("lib:gemm", {random(F32, {131, 70}), random(F32, {70, 261}), {F32, {131, 261}}}, 1e-5, archs);
  expect_as_interpreted("lib:cumsum", {random(F32, {1, 700001}), {F32, {1, 700001}}}, 1e-3, archs);
  expect_as_interpreted("lib:recurrence", {random(F32, {2, 9001}), random(F32, {2, 9001}, 1), {F32, {2, 9001}}}, 1e-5,
                        archs);
}

TEST(CpuKernels, LibraryAtRaggedSizesOnEveryFloor) { expect_library_right(runnable_archs()); }

class CpuEmulated : public ::testing::TestWithParam<std::string> {
  void SetUp() override {
    if (!can_run(GetParam())) GTEST_SKIP() << "this needs qemu-user, and for AArch64 g++-aarch64-linux-gnu";
  }
};

// QEMU faults on any instruction that the emulated processor lacks.
TEST_P(CpuEmulated, RunsCodeForItsFloor) {
  expect_library_right({GetParam()});
  expect_as_interpreted(gemm(20, 40, 16), {random(I8, {37, 41}), random(I8, {41, 53}), {I32, {37, 53}}}, 0,
                        {GetParam()});
  expect_as_interpreted(R"(kernel k(x: f16[R, L], out y: f32[L, R]) {
    parallel r in tiles(R, 12), l in tiles(L, 20) {
      let v = x[r, l] * 8
      y[l, r] = transpose(fma(floor(v), exp(v / 8), sin(v)) + max(v, axis = 1)[:, None] + (index(l) << r.start % 7))
    }
  })",
                        {random(F16, {30, 50}), {F32, {50, 30}}}, 1e-5, {GetParam()});
}

TEST(CpuLoading, AnOldProcessorRefusesNewerCode) {
  const std::string too_new = "cpu:x86-64-v3@SandyBridge";
  if (!can_run(too_new)) GTEST_SKIP() << "this needs qemu-user";
  Arrays arrays = {random(F32, {1, 9}), {F32, {1, 9}}};
  EXPECT_THAT(
      [&] { Instance("lib:cumsum", arrays).run(too_new); },
      ::testing::ThrowsMessage<Error>(::testing::HasSubstr("it needs f16c, fma, avx2, bmi, bmi2, lzcnt, which")));
}

INSTANTIATE_TEST_SUITE_P(, CpuEmulated,
                         ::testing::Values("cpu:x86-64@qemu64", "cpu:x86-64-v2@Nehalem", "cpu:avx@SandyBridge",
                                           "cpu:x86-64-v3@Haswell", kEmulatedArm),
                         [](const auto& info) {
                           std::string name = info.param.substr(info.param.find('@') + 1);
                           std::erase(name, '-');
                           return name;
                         });

TEST(CpuKernels, DotsOfEveryRegisterBlock) {
  for (const auto& [m, n, k] :
       {std::tuple{1, 100, 7}, {3, 40, 8}, {64, 1, 16}, {13, 29, 5}, {48, 104, 24}, {1, 1, 1}}) {
    expect_as_interpreted(gemm(m, n, k), {random(F32, {67, 50}), random(F32, {50, 109}), {F32, {67, 109}}}, 1e-5);
  }
}

TEST(CpuKernels, DotsOfEveryType) {
  for (const auto& [in, out] : {std::pair{BF16, F32}, {F16, F32}, {F8E4M3, F32}, {F64, F64}, {I8, I32}, {U8, I32}}) {
    for (const int depth : {16, 5}) {
      expect_as_interpreted(gemm(20, 40, depth), {random(in, {37, 41}), random(in, {41, 53}), {out, {37, 53}}}, 1e-5);
    }
  }
}

// Whether or not this machine can run it.
TEST(CpuKernels, DotsUseThePairInstructions) {
  for (const auto& [type, sum, instruction] : {std::tuple{BF16, F32, "dpbf16ps.512"}, {I8, I32, "pmaddw.d.512"}}) {
    Arrays arrays = {random(type, {37, 41}), random(type, {41, 53}), {sum, {37, 53}}};
    const Instance instance(gemm(20, 40, 16), arrays);
    EXPECT_THAT(emit_source(instance.kernel, instance.binding.variant, {}, parse_target("cpu:sapphirerapids")),
                ::testing::HasSubstr(instruction));
    EXPECT_FALSE(instance.compile("cpu:sapphirerapids").code.empty());
  }
}

TEST(CpuKernels, DotsWithOperandsStoredEitherWayRound) {
  for (const DType type : {F32, BF16, F64}) {
    const DType sum = widened(type);
    Array a = random(type, {45, 45});
    Array b = random(type, {45, 45}, 1);
    for (int layout = 0; layout < 8; ++layout) {
      Arrays results(2, Array(sum, {45, 45}));
      const auto bind = [&](Array& c) {
        std::vector<View> views = {a.view(), b.view(), c.view()};
        for (int i = 0; i < 3; ++i) views[i].strides = (layout >> i & 1) != 0 ? Dims{1, 45} : Dims{45, 1};
        return Instance(gemm(20, 32, 12), {views[0], views[1], views[2]});
      };
      bind(results[0]).run();
      const Instance reference = bind(results[1]);
      ir::interpret(reference.kernel, reference.binding.call);
      expect_close({results[0]}, {results[1]}, 1e-5);
    }
  }
}

TEST(CpuKernels, SelectiveScan) {
  expect_as_interpreted(kAffine + R"(
    kernel ssm<N>(u: f32[D, L], delta: f32[D, L], A: f32[D, N], Bs: f32[N, L], Cs: f32[N, L], out y: f32[D, L],
                  out last: f32[D, N]) {
      parallel d in tiles(D, 32) {
        var h = zeros(f32, 32, N)
        for l in tiles(L, 64) {
          let dt = where(live(l), softplus(delta[d, l]), 0)
          let decay = exp(dt[:, None, :] * -abs(A[d, :])[:, :, None])
          let input = (dt * u[d, l])[:, None, :] * Bs[:, l]
          let (_, states) = scan(affine, (decay, input), axis = 2, init = (1, h))
          h = states[:, :, -1]
          y[d, l] = sum(states * Cs[:, l], axis = 1)
        }
        last[d, :] = h
      }
    })",
                        {random(F32, {37, 150}),
                         random(F32, {37, 150}, 1),
                         random(F32, {37, 16}),
                         random(F32, {16, 150}),
                         random(F32, {16, 150}, 1),
                         {F32, {37, 150}},
                         {F32, {37, 16}}},
                        1e-4, unlike_archs());
}

TEST(CpuKernels, AcrossScansAlongAndAcrossTheLanes) {
  for (const char* options : {"", ", reverse = true", ", init = (3, 5), exclusive = true",
                              ", init = (3, 5), reverse = true", ", init = (3, 5), exclusive = true, reverse = true"}) {
    for (const auto& [rows, length] : {std::pair{1, 21}, {1, 64}, {16, 5}}) {
      // Positions that are not live are stored too.
      const std::string text = kAffine + fmt::format(R"(kernel k(a: i32[R, L], b: i32[R, L], out h: i32[R, W]) {{
        parallel r in tiles(R, {0}), l in tiles(L, {1}) {{
          let (_, state) = scan(affine, (a[r, l], b[r, l]), axis = 1, across = l{2})
          h[r, span(l.start, {1})] = state
        }}
      }})",
                                                     rows, length, options);
      expect_as_interpreted(text, {odd_numbers({19, 151}), random(I32, {19, 151}), {I32, {19, 220}}});
    }
  }
}

TEST(CpuKernels, CrossingScansKeepTheOrderOfLoadsAndStores) {
  expect_as_interpreted(kAffine + R"(kernel k(a: i32[R, L], inout b: i32[R, L], out h: i32[R, L]) {
    parallel r in tiles(R, 3), l in tiles(L, 12) {
      let old = b[r, l]
      b[r, l] = old + 1
      let (_, forward) = scan(affine, (a[r, l], b[r, l]), axis = 1, across = l)
      b[r, l] = forward
      let (_, backward) = scan(affine, (a[r, l], forward + old), axis = 1, across = l, reverse = true, init = (1, 9),
                               exclusive = true)
      h[r, l] = cumsum(backward - old, axis = 0, across = r) + b[r, l]
    }
  })",
                        {odd_numbers({8, 4301}), random(I32, {8, 4301}), {I32, {8, 4301}}});
}

TEST(CpuKernels, CarriedTilesThatReadEachOther) {
  expect_as_interpreted(R"(kernel k(x: i32[24, 24], out y: i32[24, 24], out z: i32[24, 24]) {
    parallel i in 0..1 {
      var a = x[:, :]
      var b = a * 3
      var c = a + 1
      for j in 0..5 {
        let t = a
        a = b + transpose(a)
        b = t
        c = c * 3 + b
        c[2] = a[5]
        if j % 2 == 0 { c += sum(a, axis = 0) }
      }
      y[:, :] = a - b
      z[:, :] = c
    }
  })",
                        {random(I32, {24, 24}), {I32, {24, 24}}, {I32, {24, 24}}});
}

TEST(CpuKernels, WorkingMemoryIsReused) {
  const std::string text = R"(kernel k(x: i32[32, 32], out y: i32[32, 32]) {
    parallel i in 0..1 {
      var v = x[:, :]
      unroll for j in 0..12 { v = v * 3 + transpose(v)[j][:, None] + sum(v, axis = 0) }
      y[:, :] = v
    }
  })";
  Arrays arrays = {random(I32, {32, 32}), {I32, {32, 32}}};
  expect_as_interpreted(text, arrays);
  EXPECT_LE(std::get<LaunchStep>(Instance(text, arrays).compile().launch_plan.steps[0]).shared_bytes,
            5 * arrays[0].bytes.size());
}

TEST(CpuKernels, GathersAndScattersOfRowsAndOfElements) {
  expect_as_interpreted(
      R"(kernel k(table: i32[V, D], ids: i32[N], out rows: i32[N, D], out picks: i32[N],
                                    out moved: i32[N, D], inout counts: i32[V]) {
    parallel n in tiles(N, 10), d in tiles(D, 24) {
      let i = ids[n] else -1
      rows[n, d] = table[i, d] else 7
      moved[N - 1 - index(n), d] = table[n, d]
      if d.start == 0 { picks[n] = table[i, i % 5] }
      atomic_add(counts[i], 1)
    }
  })",
      {random(I32, {60, 50}), random(I32, {33}), {I32, {33, 50}}, {I32, {33}}, {I32, {33, 50}}, {I32, {60}}});
}

TEST(CpuKernels, RaggedEndsAreSkippedOnlyWhereNothingNeedsThem) {
  expect_as_interpreted(R"(kernel k(x: i32[R, L], out y: i32[R, S], out z: i32[R, L], out total: i32[R]) {
    parallel r in tiles(R, 40) {
      let v = x[r, span(0, 96)] + 1
      y[r, span(-3, 96)] = v
      z[r, span(0, 96)] = v * 2
      total[r] = sum(x[r, span(1, 96)] + 1, axis = 1)
    }
  })",
                        {random(I32, {45, 50}), {I32, {45, 20}}, {I32, {45, 50}}, {I32, {45}}});
}

}  // namespace
}  // namespace kiln::cpu::testing
