// Block-scaled products, with the instructions that take the scales and without. The sums are exact in any order.

#include <array>
#include <cmath>

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using enum DType;
using ScaledProducts = BackendTest;
INSTANTIATE_TEST_SUITE_P(, ScaledProducts,
                         testing::Values("sm_120a:blockscale", "sm_100a:tcgen05:blockscale", "sm_100a:tcgen05", "sm_89",
                                         "gfx942", "interpreter", "gpu"),
                         BackendTest::label_of);

HostTensor codes(DType type, std::int64_t rows, std::int64_t depth, std::uint64_t seed) {
  if (type == F4E2M1) return HostTensor(U8, {rows, depth / 2}).randomize(seed, 0, 255);
  return small_integers(HostTensor(type, {rows, depth}), seed);
}

double decoded(const HostTensor& codes, std::int64_t row, std::int64_t k) {
  if (codes.type() != U8) return codes(row, k);
  constexpr std::array kF4 = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  const int bits = static_cast<int>(codes(row, k / 2)) >> (k % 2 * 4) & 15;
  return (bits < 8 ? 1 : -1) * kF4[bits % 8];
}

HostTensor scales(std::int64_t rows, std::int64_t blocks, int seed) {
  return HostTensor(E8M0, {rows, blocks}).fill([&](At at) { return 1 << (at.i * seed + at.j + at.i / 7) % 3; });
}

TEST_P(ScaledProducts, GiveEachBlockItsOwnScale) {
  constexpr std::int64_t kDepth = 352;
  const HostTensor x_scales = scales(150, kDepth / 32, 1);
  const HostTensor w_scales = scales(136, kDepth / 32, 2);
  for (const DType type : {F8E4M3, F8E5M2, F4E2M1}) {
    const HostTensor x = codes(type, 150, kDepth, 1);
    const HostTensor w = codes(type, 136, kDepth, 2);
    const HostTensor y(F32, {150, 136});
    run("lib:scaled_gemm",
        {x, x_scales, w, w_scales, y, arg("T", type), arg("BM", 128), arg("BN", type == F8E5M2 ? 64 : 128)});
    EXPECT_TRUE(matches(y, [&](At at) {
      double sum = 0;
      for (std::int64_t k = 0; k < kDepth; ++k)
        sum += decoded(x, at.i, k) * x_scales(at.i, k / 32) * decoded(w, at.j, k) * w_scales(at.j, k / 32);
      return sum;
    })) << name_of(type);
  }
}

TEST_P(ScaledProducts, LeaveOutWhatLiesPastTheirSpan) {
  const HostTensor x = codes(F8E4M3, 128, 256, 1);
  const HostTensor s = HostTensor(E8M0, {128, 8}).fill([](At at) { return at.j < 5 ? 2 : NAN; });
  const HostTensor y(F32, {128, 128});
  run(R"(kernel k(x: f8e4m3[128, K], s: e8m0[128, K / 32], out y: f32[128, 128]) {
  parallel _ in 0..1 {
    var acc = zeros(f32, 128, 128)
    for k in tiles(K - 96, 128) {
      let scales = s[:, span(k.start / 32, 4)]
      acc += dot_scaled(x[:, k], scales, transpose(x[:, k]), transpose(scales))
    }
    y[:, :] = acc
  }
})",
      {x, s, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    double sum = 0;
    for (std::int64_t k = 0; k < 160; ++k) sum += 4 * x(at.i, k) * x(at.j, k);
    return sum;
  }));
}

}  // namespace
}  // namespace kiln::test
