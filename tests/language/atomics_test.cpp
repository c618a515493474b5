// What atomics give, and those that do more than accumulate.

#include <numeric>

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Atomics = BackendTest;
KILN_ON_EVERY_BACKEND(Atomics);

TEST_P(Atomics, EachGivesTheOldValueInProgramOrder) {
  for (const DType type : {I32, U64, F32, F64}) {
    const HostTensor t = HostTensor(type, {3, 37}).fill([](At at) { return real(at.j % 5); });
    const HostTensor seen(type, {6, 3, 37});
    run(R"(kernel k<T>(inout t: T[R, C], out seen: T[6, R, C]) {
  parallel r in 0..R, c in tiles(C, 16) {
    seen[0, r, c] = atomic_add(t[r, c], 2)
    seen[1, r, c] = atomic_max(t[r, c], 3)
    seen[2, r, c] = atomic_min(t[r, c], 5)
    seen[3, r, c] = atomic_cas(t[r, c], 3, index(c))
    atomic_cas(t[r, c], 5, 50)
    seen[4, r, c] = atomic_exchange(t[r, c], 7)
    seen[5, r, c] = sum(atomic_add(t[r, c], 1) + 1)
  }
})",
        {t, seen});
    EXPECT_TRUE(matches(t, [](At) { return 8; }));
    EXPECT_TRUE(matches(seen, [](At at) {
      const double first = real(at.k % 5);
      const double clamped = std::clamp(first + 2, 3.0, 5.0);
      const double swapped = clamped == 3 ? real(at.k) : clamped;
      return Values{first,
                    first + 2,
                    std::max(first + 2, 3.0),
                    clamped,
                    swapped == 5 ? 50 : swapped,
                    at.k < 32 ? 128.0 : 40.0}[at.i];
    })) << name_of(type);
  }
}

TEST_P(Atomics, HalvesGiveTheOldValue) {
  for (const DType type : {F16, BF16}) {
    const HostTensor t = whole(type, {10});
    const Values before = t.values();
    const HostTensor seen(type, {10});
    run("kernel k<T>(inout t: T[N], out seen: T[N]) { parallel i in 0..N { seen[i] = atomic_add(t[i], 1) } }",
        {t, seen});
    EXPECT_TRUE(matches(seen, before));
    EXPECT_TRUE(matches(t, [&](At at) { return before[at.i] + 1; }));
  }
}

TEST_P(Atomics, BitsCombineOverIterations) {
  const HostTensor bits = HostTensor(U32, {3, 4}).fill([](At at) { return at.i == 0 ? 0xFFFF : 0; });
  run(R"(kernel k(inout bits: u32[3, 4]) {
  parallel i in tiles(1003, 512) {
    let (word, bit) = (index(i) % 4, 1 << index(i) % 7)
    atomic_and(bits[0, word], ~bit)
    atomic_or(bits[1, word], bit)
    atomic_xor(bits[2, word], index(i))
  }
})",
      {bits});
  EXPECT_TRUE(matches(bits, [](At at) {
    Int all = 0;
    for (Int i = at.j; i < 1003; i += 4) all ^= i;
    return at.i == 0 ? 0xFF80 : at.i == 1 ? 0x7F : real(all);
  }));
}

TEST_P(Atomics, ACounterHandsOutEachPlaceOnce) {
  const HostTensor counts = list(I32, {0, 0, 0, 0});
  const HostTensor slots(I32, {4, 100});
  run(R"(kernel k(inout counts: i32[4], out slots: i32[4, 100]) {
  parallel i in tiles(300, 64) {
    let bin = index(i) % 3
    slots[bin, atomic_add(counts[bin], 1)] = index(i)
  }
  parallel _ in 0..7 {
    while true {
      let job = atomic_add(counts[3], 1)
      if job >= 100 { break }
      slots[3, job] = 300 + job
    }
  }
})",
      {counts, slots});
  EXPECT_TRUE(matches(counts, {100, 100, 100, 107}));
  Values found = slots.values();
  std::ranges::sort(found);
  Values all(400);
  std::iota(all.begin(), all.end(), 0);
  EXPECT_EQ(found, all);
}

}  // namespace
}  // namespace kiln::test
