// Products through every generation's instructions and every kind of pipeline. The data are small integers, so that
// every sum is exact in any order.

#include <fmt/core.h>

#include <cmath>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

constexpr const char* kGemm = R"(
kernel gemm<T, S, U, BM, BN, BK>(A: T[M, K], B: S[K, N], out C: U[M, N]) {
  parallel m in tiles(M, BM), n in tiles(N, BN) {
    var acc = dot(A[m, span(0, BK)], B[span(0, BK), n]) * 0
    for k in tiles(K, BK) { acc += dot(A[m, k], B[k, n]) }
    C[m, n] = acc
  }
})";

constexpr const char* kFloatGemm = R"(
kernel gemm<T, S, U, BM, BN, BK>(A: T[M, K], B: S[K, N], out C: U[M, N]) {
  parallel m in tiles(M, BM), n in tiles(N, BN) {
    var acc = zeros(f32, BM, BN)
    for k in tiles(K, BK) { acc += dot(A[m, k], B[k, n]) }
    C[m, n] = acc
  }
})";

// Rows or columns start at multiples of 16 bytes.
HostTensor matrix(DType type, std::int64_t rows, std::int64_t columns, bool transposed, std::uint64_t seed) {
  HostTensor stored(type, transposed ? Extents{columns, rows} : Extents{rows, columns}, Strides::Aligned);
  const std::int64_t pitch = stored.view().strides[0];
  HostTensor result = transposed ? stored.view_of({rows, columns}, {1, pitch}) : stored;
  return small_integers(result, seed);
}

double product(const HostTensor& a, const HostTensor& b, std::int64_t row, std::int64_t column) {
  double sum = 0;
  for (std::int64_t k = 0; k < a.extents()[1]; ++k) sum += a(row, k) * b(k, column);
  return sum;
}

struct Gemm {
  DType type = DType::F16;
  std::array<int, 3> size;
  std::array<int, 3> tile;
  bool a_transposed = false;
  bool b_transposed = false;
  DType output = DType::F32;
  std::optional<DType> b_type;
  bool tf32 = false;
};

void expect_exact(const std::string& backend, const Gemm& gemm) {
  const auto [m, n, k] = gemm.size;
  SCOPED_TRACE(fmt::format("{} {}x{}x{} in {}x{}x{}, transposed {} {}, on {}", name_of(gemm.type), m, n, k,
                           gemm.tile[0], gemm.tile[1], gemm.tile[2], gemm.a_transposed, gemm.b_transposed, backend));
  const HostTensor a = matrix(gemm.type, m, k, gemm.a_transposed, 1);
  const HostTensor b = matrix(gemm.b_type.value_or(gemm.type), k, n, gemm.b_transposed, 2);
  const HostTensor c(gemm.output, {m, n}, Strides::Aligned);
  const bool sums_in_f32 = is_float(gemm.type) && gemm.type != DType::F64;
  run_on(backend, sums_in_f32 ? kFloatGemm : kGemm,
         {a, b, c, arg("BM", gemm.tile[0]), arg("BN", gemm.tile[1]), arg("BK", gemm.tile[2])}, {.tf32 = gemm.tf32});
  EXPECT_TRUE(
      matches(c, [&](At at) { return to_double(gemm.output, from_double(gemm.output, product(a, b, at.i, at.j))); }));
}

using Products = BackendTest;
KILN_ON_EVERY_GPU(Products);

// As they are, the operands take 31 KiB. Padded, they take 96.
TEST_P(Products, FitWhereOnlyTheirPaddingWouldNot) {
  expect_exact(GetParam(), {DType::F64, {40, 70, 50}, {33, 66, 40}, false, false, DType::F64});
}

// Padded, the operands fill all 64 KiB, and `kept` waits there too.
TEST(PaddedProducts, LeaveRoomForTheBlocksOtherTiles) {
  const std::string program = R"(
kernel k(x: f32[48, N], out y: f64[48, 48]) {
  parallel n in tiles(N, 48) {
    let kept = cumsum(dot(transpose(x[:, n]), x[:, n]), axis = 0)
    let sums = cumsum(kept, axis = 1, across = n)
    y[:, :] = dot(f64(sums), f64(kept)) + f64(kept)
  }
})";
  const HostTensor x = HostTensor(DType::F32, {48, 40}).fill([](At at) { return (at.i * 5 + at.j) % 3 - 1; });
  const HostTensor expected(DType::F64, {48, 48});
  const HostTensor y(DType::F64, {48, 48});
  run_on("interpreter", program, {x, expected});
  run_on("gfx942", program, {x, y});
  EXPECT_TRUE(matches(y, expected.values()));
}

TEST(GroupProducts, ReadOnlyTheRowsThatTheirStagesHold) {
  const std::string backend = "sm_90a@warps=8 producer=1 stages=2 cluster=1";
  expect_exact(backend, {DType::F16, {384, 128, 256}, {320, 64, 64}});
  expect_exact(backend, {DType::F16, {384, 128, 256}, {192, 128, 128}});
}

TEST(TensorMemoryProducts, TakeEveryShapeAndPipeline) {
  for (const char* schedule : {"warps=4 stages=0", "warps=8 stages=3 producer=0", "warps=8 stages=3 producer=1"}) {
    const std::string backend = std::string("sm_100a:tcgen05@") + schedule;
    for (const bool transposed : {false, true}) {
      expect_exact(backend, {DType::BF16, {136, 264, 200}, {128, 256, 64}, transposed, !transposed, DType::BF16});
      expect_exact(backend, {DType::F16, {264, 104, 72}, {256, 64, 32}, transposed, transposed});
    }
    expect_exact(backend, {DType::F16, {136, 200, 72}, {128, 160, 64}});
    expect_exact(backend, {DType::F8E5M2, {136, 72, 272}, {128, 64, 128}, false, true});
    expect_exact(
        backend,
        {.type = DType::F32, .size = {136, 72, 72}, .tile = {128, 64, 32}, .b_transposed = true, .tf32 = true});
  }
}

TEST_P(Products, TakeEveryType) {
  for (const DType type : {DType::F16, DType::BF16, DType::F32, DType::F8E4M3, DType::F8E5M2, DType::F8E4M3FNUZ}) {
    expect_exact(GetParam(), {type, {70, 40, 100}, {64, 32, 64}, false, true});
  }
  expect_exact(GetParam(), {DType::F64, {70, 40, 50}, {32, 32, 16}, false, false, DType::F64});
  expect_exact(GetParam(), {.type = DType::F32, .size = {70, 40, 50}, .tile = {64, 32, 32}, .tf32 = true});
  for (const DType a : {DType::I8, DType::U8}) {
    for (const DType b : {DType::I8, DType::U8})
      expect_exact(GetParam(), {a, {70, 40, 100}, {64, 32, 64}, false, a == b, DType::I32, b});
  }
}

TEST_P(Products, TakeOperandsEitherWayRound) {
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true}) {
      expect_exact(GetParam(), {DType::F16, {136, 72, 72}, {128, 64, 32}, a_transposed, b_transposed, DType::F16});
      expect_exact(GetParam(), {DType::F32, {70, 72, 20}, {64, 64, 8}, a_transposed, b_transposed});
    }
  }
}

TEST_P(Products, TakeTilesSmallerThanTheInstructionAndOddOnes) {
  for (const std::array<int, 3> tile : {std::array{1, 1, 1}, {3, 5, 7}, {16, 104, 24}, {48, 8, 40}}) {
    expect_exact(GetParam(), {DType::F16, {tile[0] + 2, tile[1] + 1, 2 * tile[2] + 1}, tile});
  }
}

TEST_P(Products, RunAPipelineOfAnyNumberOfTrips) {
  for (const int trips : {0, 1, 2, 4}) {
    expect_exact(GetParam() + "@warps=4 stages=1", {DType::F16, {64, 64, 32 * trips}, {64, 64, 32}});
    expect_exact(GetParam() + "@warps=4 stages=3", {DType::F16, {64, 64, 32 * trips}, {64, 64, 32}});
  }
}

TEST_P(Products, SplitALongSum) { expect_exact(GetParam() + "@splits=4", {DType::F16, {70, 72, 300}, {64, 64, 32}}); }

// Attention with powers of two for weights: the second product's left side is computed, and its sum is rescaled.
TEST_P(Products, FeedOneAnother) {
  const std::string program = R"(
    kernel attend(Q: f16[M, 32], K: f16[N, 32], V: f16[N, 32], out O: f32[M, 32], out top: f32[M]) {
      parallel m in tiles(M, 64) {
        let q = Q[m, :]
        var acc = zeros(f32, 64, 32)
        var best = full(f32, -inf, 64)
        for n in tiles(N, 32) {
          let scores = dot(q, transpose(K[n, :]))
          best = max(best, max(scores, axis = 1))
          acc = 2 * acc + dot(f16(min(scores, 3)), V[n, :])
        }
        O[m, :] = acc
        top[m] = best
      }
    })";
  const HostTensor q = matrix(DType::F16, 100, 32, false, 1);
  const HostTensor keys = matrix(DType::F16, 96, 32, false, 2);
  const HostTensor values = matrix(DType::F16, 96, 32, false, 3);
  const HostTensor transposed = keys.view_of({32, 96}, {1, 32});
  const HostTensor out(DType::F32, {100, 32});
  const HostTensor top(DType::F32, {100});
  run(program, {q, keys, values, out, top});
  EXPECT_TRUE(matches(out, [&](At at) {
    double sum = 0;
    for (int n = 0; n < 96; ++n)
      sum += std::ldexp(std::min(product(q, transposed, at.i, n), 3.0) * values(n, at.j), 2 - n / 32);
    return sum;
  }));
  EXPECT_TRUE(matches(top, [&](At at) {
    double best = -HUGE_VAL;
    for (int n = 0; n < 96; ++n) best = std::max(best, product(q, transposed, at.i, n));
    return best;
  }));
}

TEST_P(Products, TakeBatchesAComputedOperandAndAnEpilogue) {
  const std::string program = R"(
    kernel layer(X: f16[G, M, K], W: i8[K, N], scale: f32[N], bias: f32[N], out Y: f16[G, M, N]) {
      parallel g in 0..G, m in tiles(M, 64), n in tiles(N, 64) {
        var acc = zeros(f32, 64, 64)
        for k in tiles(K, 32) { acc += dot(X[g, m, k], f16(W[k, n] * scale[n])) }
        Y[g, m, n] = max(acc + bias[n], 0)
      }
    })";
  const HostTensor x = small_integers(HostTensor(DType::F16, {2, 70, 48}), 1);
  const HostTensor w = matrix(DType::I8, 48, 80, false, 2);
  const HostTensor scale = small_integers(HostTensor(DType::F32, {80}), 3);
  const HostTensor bias = small_integers(HostTensor(DType::F32, {80}), 4);
  const HostTensor y(DType::F16, {2, 70, 80});
  run(program, {x, w, scale, bias, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    double sum = bias(at.k);
    for (int k = 0; k < 48; ++k) sum += x(at.i, at.j, k) * w(k, at.k) * scale(at.k);
    return std::max(sum, 0.0);
  }));
}

using HopperProducts = BackendTest;
INSTANTIATE_TEST_SUITE_P(, HopperProducts, testing::ValuesIn(hopper_backends()), BackendTest::label_of);

TEST_P(HopperProducts, TakeThinTilesOfEveryNarrowTypeEitherWayRound) {
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true}) {
      expect_exact(GetParam(), {DType::BF16, {19, 72, 200}, {16, 64, 64}, a_transposed, b_transposed, DType::BF16});
      expect_exact(GetParam(), {DType::I8, {19, 72, 200}, {16, 64, 64}, a_transposed, b_transposed, DType::I32});
    }
  }
  expect_exact(GetParam(), {DType::F8E4M3, {5, 136, 300}, {8, 128, 128}, false, true});
  expect_exact(GetParam(), {DType::F16, {50, 200, 100}, {24, 192, 32}});
  expect_exact(GetParam() + "@splits=4", {DType::F16, {3, 72, 300}, {16, 64, 32}});
}

// The sums start from a bias, share an operand, and one of them is read within the loop too.
TEST_P(HopperProducts, KeepTheMeaningOfThinSumsThatAreUsedElsewhere) {
  const std::string program = R"(
    kernel gated(X: f16[16, K], W: f16[64, K], V: f16[K, 64], bias: f32[64], out Y: f32[16, 64]) {
      parallel _ in 0..1 {
        var gate = zeros(f32, 16, 64) + bias[:]
        var up = zeros(f32, 16, 64)
        var trail = zeros(f32, 16, 64)
        for k in tiles(K, 32) {
          trail += up
          gate += dot(X[:, k], transpose(W[:, k]))
          up += dot(X[:, k], V[k, :])
          trail += 2 * up
        }
        Y[:, :] = gate * up + trail
      }
    })";
  const HostTensor x = matrix(DType::F16, 16, 96, false, 1);
  const HostTensor w = matrix(DType::F16, 64, 96, false, 2);
  const HostTensor v = matrix(DType::F16, 96, 64, false, 3);
  const HostTensor bias = small_integers(HostTensor(DType::F32, {64}), 4);
  const HostTensor expected(DType::F32, {16, 64});
  const HostTensor y(DType::F32, {16, 64});
  run_on("interpreter", program, {x, w, v, bias, expected});
  run(program, {x, w, v, bias, y});
  EXPECT_TRUE(matches(y, expected.values()));
}

TEST_P(HopperProducts, UseEverySwizzleEitherWayRound) {
  for (const int extent : {16, 32, 64, 128}) {
    for (const bool transposed : {false, true}) {
      expect_exact(GetParam() + "@warps=4 stages=2 producer=1 cluster=1", {DType::BF16,
                                                                           {72, 2 * extent + 8, 2 * extent + 8},
                                                                           {64, extent, extent},
                                                                           transposed,
                                                                           !transposed,
                                                                           DType::BF16});
    }
  }
}

TEST_P(HopperProducts, ShareTilesInAClusterWithAnOddNumberOfRows) {
  for (const bool transposed : {false, true}) {
    expect_exact(GetParam() + "@warps=8 stages=3 producer=1 cluster=2",
                 {DType::BF16, {296, 264, 136}, {128, 256, 64}, false, transposed, DType::BF16});
    expect_exact(GetParam() + "@warps=8 stages=3 producer=1 cluster=2",
                 {DType::F16, {264, 136, 72}, {256, 64, 32}, transposed, transposed});
  }
}

TEST_P(HopperProducts, TakeWidthsThatAreNoPowerOfTwo) {
  for (const int width : {40, 160, 192}) {
    for (const bool transposed : {false, true}) {
      expect_exact(GetParam() + "@warps=8 stages=3 producer=1 cluster=2",
                   {DType::F16, {136, width + 24, 72}, {128, width, 64}, false, transposed, DType::F16});
    }
  }
}

TEST_P(HopperProducts, SplitColumnsAmongWarpGroups) {
  for (const char* schedule :
       {"@warps=8 stages=2 producer=1", "@warps=8 stages=3 producer=0", "@warps=8 stages=0 producer=0"}) {
    for (const bool transposed : {false, true})
      expect_exact(GetParam() + schedule, {DType::F16, {72, 136, 72}, {64, 128, 32}, false, transposed});
  }
}

TEST_P(HopperProducts, RunAProducerForAnyNumberOfTrips) {
  const std::string program = R"(
    kernel part(A: f16[M, K], B: f16[K, N], first: i32[G], last: i32[G], out C: f32[G, M, N]) {
      parallel g in 0..G, m in tiles(M, 64), n in tiles(N, 64) {
        var acc = zeros(f32, 64, 64)
        for step in first[g]..last[g] {
          let k = span(step * 32, 32)
          acc += dot(A[m, k], B[k, n])
        }
        C[g, m, n] = acc
      }
    })";
  const HostTensor a = matrix(DType::F16, 72, 160, false, 1);
  const HostTensor b = matrix(DType::F16, 160, 64, false, 2);
  const HostTensor first = HostTensor(DType::I32, {5}).fill({2, 1, 3, 1, -1});
  const HostTensor last = HostTensor(DType::I32, {5}).fill({2, 2, 5, 5, 7});
  const HostTensor c(DType::F32, {5, 72, 64});
  run_on(GetParam() + "@warps=4 stages=3 producer=1 cluster=2", program, {a, b, first, last, c});
  EXPECT_TRUE(matches(c, [&](At at) {
    double sum = 0;
    for (auto k = static_cast<int>(32 * first(at.i)); k < 32 * last(at.i); ++k) sum += a(at.j, k) * b(k, at.k);
    return sum;
  }));
}

}  // namespace
}  // namespace kiln::test
