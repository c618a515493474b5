// Tiles so large that they become a loop, and the sums that cross a block's warps inside and outside one.

#include <fmt/core.h>

#include "tests/compiler/gpu/lower/every_gpu.h"
#include "tests/compiler/gpu/sim/lowered.h"

namespace kiln::test {
namespace {

using enum DType;

// Is strip-mined along the axis of 16. One sum along that axis starts from an earlier value, and one from a later one.
constexpr const char* kSums = R"(
  kernel sums(x: f32[32, 64], w: f32[16, 64], out rows: f32[32, 64], out columns: f32[16, 64]) {
    parallel _ in 0..1 {
      let early = x[:, :] * 2
      let running = cumsum(x[:, None, :] * w[:, :], axis = 2)
      let by_column = sum(running, axis = 0)
      rows[:, :] = (early + sum(running, axis = 1)) * (sum(running * 3, axis = 1) + by_column[0])
      columns[:, :] = by_column
    }
  })";

int count_barriers(const gpu::Block& block, bool is_in_loop) {
  int count = 0;
  for (const gpu::Instruction& instruction : block) {
    count += is_in_loop && instruction.as<gpu::inst::Barrier>() != nullptr ? 1 : 0;
    for (const gpu::Block& inner : instruction.blocks)
      count += count_barriers(inner, is_in_loop || instruction.as<gpu::inst::For>() != nullptr);
  }
  return count;
}

int barriers_in_loops(const std::string& results) {
  const KernelSource kernel_source = gpu::kernel_source_of(fmt::format(R"(
    kernel k(x: f32[32, 64], w: f32[16, 64], out y: f32[32, 64]) {{
      parallel _ in 0..1 {{
        let running = cumsum(x[:, None, :] * w[:, :], axis = 2)
        {}
      }}
    }})",
                                                                       results));
  const HostTensor x(F32, {32, 64});
  const Binding binding = gpu::bind_tensors(kernel_source, {x, HostTensor(F32, {16, 64}), HostTensor(F32, {32, 64})});
  const CompileRequest request{kernel_source, binding.variant, binding.sizes, {parse_target("sm_80")}};
  return count_barriers(gpu::lowered(request, "warps=4").functions.at(0).body, false);
}

TEST(StripMinedLoops, HaveOneBarrierForEachSumAcrossWarps) {
  EXPECT_EQ(barriers_in_loops("y[:, :] = sum(running, axis = 1)"), 0);
  EXPECT_EQ(barriers_in_loops("y[0..16, :] = sum(running, axis = 0) * max(running, axis = 0)\n"
                              "y[:, :] += sum(running, axis = 1) * max(running, axis = 1)"),
            2);
}

using LargeTiles = BackendTest;
INSTANTIATE_TEST_SUITE_P(, LargeTiles, testing::Values("sm_61", "sm_90a", "gfx942", "gpu"), BackendTest::label_of);

TEST_P(LargeTiles, AddUpAlongEachAxisUnderEverySchedule) {
  const HostTensor x = small_integers(HostTensor(F32, {32, 64}), 1);
  const HostTensor w = small_integers(HostTensor(F32, {16, 64}), 2);
  std::vector<double> by_row(std::size_t{32} * 64);
  std::vector<double> by_column(std::size_t{16} * 64);
  for (int i = 0; i < 32 * 16; ++i) {
    double running = 0;
    for (int t = 0; t < 64; ++t) {
      running += x(i / 16, t) * w(i % 16, t);
      by_row[i / 16 * 64 + t] += running;
      by_column[i % 16 * 64 + t] += running;
    }
  }
  const auto product = [&](At at) {
    const double row = by_row[at.i * 64 + at.j];
    return (2 * x(at) + row) * (3 * row + by_column[at.j]);
  };
  for (const char* schedule : {"", "@warps=1", "@warps=16", "@warps=4 scan_lanes=2"}) {
    const HostTensor rows(F32, {32, 64});
    const HostTensor columns(F32, {16, 64});
    run_on(GetParam() + schedule, kSums, {x, w, rows, columns});
    EXPECT_TRUE(matches(rows, product)) << schedule;
    EXPECT_TRUE(matches(columns, by_column)) << schedule;
  }
}

// A loop over whole tiles and then a cut one, whose padding is NaN. Five tiles outlast its strips, and are loaded
// again.
TEST_P(LargeTiles, MaskTheirPaddingAndKeepWhatOutlastsThem) {
  const std::string program = R"(
    kernel k(x: f32[32, L], z: f32[32, L], w: f32[16, L], out y: f32[32, L], out total: f32[32]) {
      parallel _ in 0..1 {
        var all = zeros(f32, 32)
        for l in tiles(L, 64) {
          let (a, b) = (x[:, l] else 0, z[:, l] else 0)
          let (c, d, e, f) = (a + b, a * b, a - b, a + 1)
          let terms = c[:, None, :] * (w[:, l] else inf)
          let sums = sum(cumsum(where(live(l), terms, 0), axis = 2, reverse = true), axis = 1)
          y[:, l] = ((sums + a) * b + d) * e + f * sums
          all += sum(sums, axis = 1)
        }
        total[:] = all
      }
    })";
  const HostTensor x = small_integers(HostTensor(F32, {32, 140}), 1);
  const HostTensor z = small_integers(HostTensor(F32, {32, 140}), 2);
  const HostTensor w = small_integers(HostTensor(F32, {16, 140}), 3);
  const HostTensor expected_y(F32, {32, 140});
  const HostTensor expected_total(F32, {32});
  run_on("interpreter", program, {x, z, w, expected_y, expected_total});
  for (const char* schedule : {"@stages=0", GetParam() == "sm_90a" ? "@stages=2" : "@warps=8"}) {
    const HostTensor y(F32, {32, 140});
    const HostTensor total(F32, {32});
    run_on(GetParam() + schedule, program, {x, z, w, y, total});
    EXPECT_TRUE(matches(y, expected_y.values())) << schedule;
    EXPECT_TRUE(matches(total, expected_total.values())) << schedule;
  }
}

}  // namespace
}  // namespace kiln::test
