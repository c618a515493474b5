// Products whose operands are loaded as bytes and widened in registers. Every sum is of small integers, and so exact.

#include <fmt/core.h>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using enum DType;
using NarrowOperands = BackendTest;
KILN_ON_EVERY_GPU(NarrowOperands);

constexpr const char* kWidening = R"(
kernel widening<T, SA, SB, BM, BN>(A: SA[M, K], B: SB[K, N], out C: f32[M, N], wide: T[]) {
  parallel m in tiles(M, BM), n in tiles(N, BN) {
    var acc = zeros(f32, BM, BN)
    for k in tiles(K, 64) { acc += dot(T(A[m, k]), T(B[k, n])) }
    C[m, n] = acc
  }
})";

struct Operand {
  DType type;
  bool is_transposed = false;

  HostTensor make(std::int64_t rows, std::int64_t columns, std::uint64_t seed) const {
    const HostTensor stored(type, is_transposed ? Extents{columns, rows} : Extents{rows, columns}, Strides::Aligned);
    return small_integers(is_transposed ? stored.view_of({rows, columns}, {1, stored.view().strides[0]}) : stored,
                          seed);
  }
};

void expect_exact(const std::string& backend, DType wide, Operand left, Operand right, int rows, int columns) {
  constexpr int kDepth = 136;
  const HostTensor a = left.make(rows - 3, kDepth, 1);
  const HostTensor b = right.make(kDepth, columns - 5, 2);
  const HostTensor c(F32, {rows - 3, columns - 5});
  run_on(backend, kWidening, {a, b, c, HostTensor(wide, {}), arg("BM", rows), arg("BN", columns)});
  const auto product = [&](At at) {
    double sum = 0;
    for (int k = 0; k < kDepth; ++k) sum += a(at.i, k) * b(k, at.j);
    return sum;
  };
  EXPECT_TRUE(matches(c, product)) << fmt::format("{} by {} in {} x {}, transposed {} {}, on {}", name_of(left.type),
                                                  name_of(right.type), rows, columns, left.is_transposed,
                                                  right.is_transposed, backend);
}

TEST_P(NarrowOperands, LieAlongEitherAxis) {
  for (const bool is_transposed : {false, true})
    expect_exact(GetParam() + "@warps=2 stages=2", F16, {F16}, {I8, is_transposed}, 8, 64);
}

using WidenedInRegisters = BackendTest;
INSTANTIATE_TEST_SUITE_P(, WidenedInRegisters, testing::ValuesIn(hopper_backends()), BackendTest::label_of);

TEST_P(WidenedInRegisters, OnEitherSideOrBoth) {
  const std::string backend = GetParam() + "@warps=4 stages=2 producer";
  for (const bool is_transposed : {false, true}) {
    expect_exact(backend, BF16, {BF16}, {F8E4M3, is_transposed}, 4, 96);
    expect_exact(GetParam() + "@warps=2 stages=3", BF16, {F8E5M2, is_transposed}, {BF16, true}, 32, 8);
    expect_exact(GetParam() + "@warps=1 stages=2", F16, {F8E4M3, is_transposed}, {I8}, 16, 32);
  }
}

TEST_P(WidenedInRegisters, ByGroupsThatTakeTurns) {
  expect_exact(GetParam() + "@warps=8 stages=2 producer", BF16, {I8}, {BF16, true}, 128, 64);
}

// Ranges of none, one and more trips than the ring has stages.
TEST_P(WidenedInRegisters, UnderTheScaledProductOfTheTripBefore) {
  const std::string program = R"(
kernel scaled<BM, BY_ROW>(A: i8[M, K], B: f16[64, K], scales: f32[K / 64, M], trips: i32[P], out C: f32[P, M, 64]) {
  parallel p in 0..P, m in tiles(M, BM) {
    fn scale(t) {
      if BY_ROW { return scales[t, m][:, None] }
      return scales[t, 0]
    }
    var acc = zeros(f32, BM, 64)
    for t in 0..trips[p] { acc += dot(f16(A[m, span(t * 64, 64)]), transpose(B[:, span(t * 64, 64)])) * scale(t) }
    C[p, m, :] = acc
  }
})";
  const HostTensor a = Operand{I8}.make(128, 192, 1);
  const HostTensor b = Operand{F16}.make(64, 192, 2);
  const HostTensor scales = Operand{F32}.make(3, 128, 3);
  const HostTensor trips = HostTensor(I32, {6}).fill({3, 0, 1, 2, 0, 3});
  for (const bool by_row : {true, false}) {
    const HostTensor c(F32, {6, 128, 64});
    run_on(fmt::format("{}@warps={} stages=2 splits=1 producer", GetParam(), by_row ? 8 : 4), program,
           {a, b, scales, trips, c, arg("BM", by_row ? 128 : 64), arg("BY_ROW", by_row)});
    EXPECT_TRUE(matches(c, [&](At at) {
      double sum = 0;
      for (int k = 0; k < 64 * trips(at.i); ++k) sum += a(at.j, k) * b(at.k, k) * scales(k / 64, by_row ? at.j : 0);
      return sum;
    })) << by_row;
  }
}

TEST_P(WidenedInRegisters, FromPagesWhoseTableRunsAheadOfALoopThatMayLeave) {
  const std::string program = R"(
kernel paged(A: f16[8, 32], B: f8e4m3[P, 32], rows: i32[L], out C: f32[8, 32], stop: i64) {
  parallel _ in 0..1 {
    var acc = zeros(f32, 8, 32)
    for l in tiles(L, 32) {
      if l.start == stop { break }
      acc += dot(A[:, :], f16(B[where(live(l), rows[l], -1), :] else 0))
    }
    C[:, :] = acc
  }
})";
  const HostTensor a = Operand{F16}.make(8, 32, 1);
  const HostTensor b = Operand{F8E4M3}.make(50, 32, 2);
  const HostTensor rows = HostTensor(I32, {200}).randomize(3, 0, 49);
  for (const int stop : {32, 160, 200}) {
    const HostTensor c(F32, {8, 32});
    run_on(GetParam() + "@warps=2 stages=3 splits=1", program, {a, b, rows, c, arg("stop", stop)});
    EXPECT_TRUE(matches(c, [&](At at) {
      double sum = 0;
      for (int l = 0; l < stop; ++l) sum += a(at.i, l % 32) * b(static_cast<std::int64_t>(rows(l)), at.j);
      return sum;
    })) << stop;
  }
}

// With a depth of 582 the rows are not aligned, so the words are put together from bytes.
TEST(FewRows, TakeFourBitCodesAWordAtATime) {
  struct Form {
    const char* backend;
    DType type;
    int rows;
    int group;
    int depth;
  };
  for (const Form& form : {Form{"sm_90a@warps=8 stages=2 producer", BF16, 16, 128, 608},
                           Form{"sm_86:smem48", F16, 8, 256, 582}, Form{"gfx1100", BF16, 4, 32, 288}}) {
    const int groups = (form.depth + form.group - 1) / form.group;
    const HostTensor x = small_integers(HostTensor(form.type, {5, form.depth}), 1);
    const HostTensor w = small_integers(HostTensor(U8, {80, form.depth / 2}), 2);
    const HostTensor scales = small_integers(HostTensor(form.type, {groups, 80}), 3);
    const HostTensor zero_points = HostTensor(U8, {groups, 80}).randomize(4, 0, 15);
    for (const bool has_zero_points : {false, true}) {
      const HostTensor y(F32, {5, 80});
      std::vector<Given> arguments = {x, w, scales, y};
      if (has_zero_points) arguments.emplace_back(zero_points);
      arguments.insert(arguments.end(),
                       {arg("GROUP", form.group), arg("BM", form.rows), arg("BN", 64), arg("GROUPS", 2)});
      run_on(form.backend, "lib:quantized_gemm", arguments);
      EXPECT_TRUE(matches(y,
                          [&](At at) {
                            double sum = 0;
                            for (int k = 0; k < form.depth; ++k) {
                              const int code = static_cast<int>(w(at.j, k / 2)) >> k % 2 * 4 & 15;
                              const double weight =
                                  has_zero_points ? code - zero_points(k / form.group, at.j) : (code ^ 8) - 8;
                              sum += x(at.i, k) * weight * scales(k / form.group, at.j);
                            }
                            return sum;
                          }))
          << form.backend << (has_zero_points ? ", with zero points" : "");
    }
  }
}

TEST_P(WidenedInRegisters, EveryEncodingKeepsItsValue) {
  const std::string program = R"(
kernel widen<T>(x: T[N], out half: f16[N], out brain: bf16[N], out single: f32[N]) {
  parallel n in tiles(N, 2048) {
    half[n] = f16(x[n])
    brain[n] = bf16(x[n])
    single[n] = f32(x[n])
  }
})";
  constexpr std::int64_t kCount = 2048;
  for (const DType type : {F8E4M3, F8E5M2, I8, U8}) {
    // Each comes to every place in a word.
    const HostTensor x =
        HostTensor(type, {kCount}).fill([&](At at) { return to_double(type, normalize(type, at.i + at.i / 256)); });
    const HostTensor half(F16, {kCount});
    const HostTensor brain(BF16, {kCount});
    const HostTensor single(F32, {kCount});
    run(program, {x, half, brain, single});
    for (const HostTensor& wide : {half, brain, single})
      EXPECT_TRUE(matches(wide, x.values())) << name_of(type) << " as " << name_of(wide.type());
  }
}

}  // namespace
}  // namespace kiln::test
