// The caller's floating-point mode changes no result, and is as it was afterwards.

#include <cfenv>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using FloatMode = BackendTest;
KILN_ON_EVERY_BACKEND(FloatMode);

#if defined(__x86_64__)
constexpr std::uint64_t kFlushes = 0x8040;
constexpr std::uint64_t kMasksTraps = 0x0E80;  // of invalid operations, division by 0, overflow and underflow
std::uint64_t controls() { return _mm_getcsr() & ~0x3FU; }
void set_controls(std::uint64_t bits) { _mm_setcsr(static_cast<unsigned>(bits)); }
#else
constexpr std::uint64_t kFlushes = 1 << 24;
constexpr std::uint64_t kMasksTraps = 0;
std::uint64_t controls() {
  std::uint64_t bits = 0;
  asm volatile("mrs %0, fpcr" : "=r"(bits));
  return bits;
}
void set_controls(std::uint64_t bits) { asm volatile("msr fpcr, %0" : : "r"(bits)); }
#endif

// The rows depend on the kernel's own arithmetic, on literals and folding, on an argument, and on the launch plan.
constexpr const char* kProgram = R"(
kernel k(x: f32[N], out y: f32[8, N], a: f32, b: f32 = 0.7) {
  parallel i in tiles(N, 256) {
    let all = (x[i] / 3, x[i] * 1e-39, round(x[i] * 64), f32(f16(x[i])), x[i] / 0, f32(0.1) / 7 + 1e-3, a, b / N)
    unroll for row in 0..8 { y[row, i] = all[row] }
  }
})";

TEST_P(FloatMode, ChangesNoResultAndIsRestored) {
  const HostTensor x = HostTensor(F32, {GetParam() == "cpu" ? 20000 : 300}).randomize(1);
  const HostTensor expected(F32, {8, x.count()});
  const volatile float tiny = 1e-40F;
  run(kProgram, {x, expected, 1e-40});
  for (const int rounding : {FE_UPWARD, FE_TOWARDZERO}) {
    const HostTensor y(F32, expected.extents());
    const std::string program = fmt::format("{} // compiled afresh for mode {}", kProgram, rounding);
    const std::uint64_t before = controls();
    std::fesetround(rounding);
    const std::uint64_t chosen = (controls() | kFlushes) & ~kMasksTraps;
    set_controls(chosen);
    run(program, {x, y, float{tiny}}, {.threads = 3});
    const std::pair after(controls(), std::fegetround());
    std::fesetround(FE_TONEAREST);
    set_controls(before);
    EXPECT_EQ(after, std::pair(chosen, rounding));
    EXPECT_TRUE(matches_bits(y, [&](At at) { return expected.bits(at); }));
  }
  EXPECT_EQ(expected(6, 0), 1e-40F);
}

}  // namespace
}  // namespace kiln::test
