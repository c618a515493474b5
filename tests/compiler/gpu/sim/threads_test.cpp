// What every GPU has: arithmetic, control flow, memory and barriers.

#include <bit>
#include <limits>
#include <numeric>

#include "tests/compiler/gpu/sim/outcome.h"

namespace kiln::gpu {
namespace {

using enum ScalarOp;
using enum Space;
using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using Scope = inst::Barrier::Scope;

class Threads : public testing::TestWithParam<const char*> {
 protected:
  static constexpr int kThreads = 128;

  void put(Reg value) { a.store(Global, a.element(out_address, a.thread, 4), value); }
  Reg slot_of(Reg thread) { return a.times(thread, 4); }
  Reg partner(int distance) { return a.apply(Xor, a.thread, distance); }

  Assembler a{GetParam(), kThreads, 4 * kThreads};
  std::vector<std::int32_t> out = std::vector<std::int32_t>(kThreads, -1);
  Reg out_address = a.tensor(out);
  int wave = a.target.wave_width;
};

INSTANTIATE_TEST_SUITE_P(Waves, Threads, testing::Values("sm_61", "gfx942"), [](const auto& i) { return i.param; });

TEST_P(Threads, LanesTakeTheirOwnBranchesAndTrips) {
  const Reg sum = a.variable(a.i32(0));
  const Reg weight = a.apply(Add, a.thread, 1000);
  a.loop(a.apply(Mod, a.thread, 7), [&](Reg i) {
    a.nest(inst::If{}, {a.apply(Eq, a.apply(And, a.apply(Add, i, a.thread), 1), 0)}, {},
           {[&] { a.emit(inst::Assign{}, {sum, a.apply(Add, sum, weight)}); },
            [&] { a.emit(inst::Assign{}, {sum, a.apply(Sub, a.times(sum, 2), i)}); }});
  });
  put(sum);
  ASSERT_EQ(fault_of(a), "");
  for (int t = 0; t < kThreads; ++t) {
    int expected = 0;
    for (int i = 0; i < t % 7; ++i) expected = (i + t) % 2 == 0 ? expected + t + 1000 : expected * 2 - i;
    EXPECT_EQ(out[t], expected);
  }
}

TEST_P(Threads, ShufflesSpanTheWave) {
  using Mode = inst::Shuffle::Mode;
  const auto shuffle = [&](Mode mode, Reg value, int n) {
    return a.value(inst::Shuffle{mode}, {value, a.i32(n)}, DType::I32);
  };
  put(a.apply(Add, shuffle(Mode::Up, shuffle(Mode::Xor, a.thread, wave / 2), 1),
              a.times(shuffle(Mode::Lane, shuffle(Mode::Down, a.thread, 3), 20), 1000)));
  ASSERT_EQ(fault_of(a), "");
  for (int t = 0; t < kThreads; ++t) {
    const int expected = ((t - 1) ^ (wave / 2)) + (t / wave * wave + 23) * 1000;
    EXPECT_EQ(out[t] == expected, t % wave != 0) << t;
  }
}

TEST_P(Threads, ABarrierOrdersAnExchange) {
  a.store(Shared, slot_of(a.thread), a.thread);
  a.barrier();
  put(a.load(Shared, slot_of(partner(64))));
  ASSERT_EQ(fault_of(a), "");
  for (int t = 0; t < kThreads; ++t) EXPECT_EQ(out[t], t ^ 64);
}

TEST_P(Threads, LanesOfOneWarpRaceAndBothPositionsAreNamed) {
  a.store(Shared, slot_of(a.thread), a.thread);
  const std::string writer = "test.kiln:" + std::to_string(a.line) + ":";
  a.load(Shared, slot_of(partner(1)));
  EXPECT_THAT(fault_of(a),
              AllOf(HasSubstr("race"), HasSubstr(writer), HasSubstr("test.kiln:" + std::to_string(a.line) + ":")));
}

TEST_P(Threads, AWarpBarrierOrdersOnlyItsWarp) {
  a.store(Shared, slot_of(a.thread), a.i32(0));
  a.barrier();
  a.store(Shared, slot_of(a.thread), a.thread);
  a.barrier(Scope::Warp);
  a.load(Shared, slot_of(partner(wave / 2)));
  EXPECT_EQ(fault_of(a), "");
  a.load(Shared, slot_of(partner(wave)));
  EXPECT_THAT(fault_of(a), HasSubstr("race"));
}

TEST_P(Threads, AWriteMustWaitForEveryReaderWhateverTheOrder) {
  a.when(a.below(1), [&] { a.store(Shared, a.i32(0), a.thread); });
  a.barrier();
  a.load(Shared, a.i32(0));
  a.barrier(Scope::Warp);
  a.when(a.below(1), [&] { a.store(Shared, a.i32(0), a.i32(5)); });
  for (std::uint64_t seed = 0; seed < 8; ++seed) EXPECT_THAT(fault_of(a, 1, {.seed = seed}), HasSubstr("race"));
}

TEST_P(Threads, NeighbouringBytesDoNotRace) {
  a.store(Shared, a.thread, a.convert(DType::U8, a.thread));
  a.barrier();
  put(a.load(Shared, a.i32(4)));
  ASSERT_EQ(fault_of(a), "");
  EXPECT_THAT(out, Each(0x07060504));
}

TEST_P(Threads, StoresToOnePlaceNeedOneValueOrAScatter) {
  a.store(Global, out_address, a.i32(3));
  a.emit(inst::Store{.offset = 4, .scatter = true}, {out_address, a.yes(), a.thread});
  EXPECT_EQ(fault_of(a), "");
  a.store(Global, out_address, a.thread, 8);
  EXPECT_THAT(fault_of(a), AllOf(HasSubstr("race"), HasSubstr("byte 8 of 't0'")));
}

TEST_P(Threads, GlobalMemoryRacesWithinABlockOnly) {
  put(a.thread);
  a.barrier();
  a.load(Global, a.element(out_address, partner(64), 4));
  EXPECT_EQ(fault_of(a, 5), "");
  put(a.i32(0));
  EXPECT_THAT(fault_of(a), HasSubstr("race"));
}

TEST_P(Threads, AtomicsApplyAll) {
  a.emit(inst::Atomic{AtomicOp::Add}, {out_address, a.yes(), a.i32(2)});
  ASSERT_EQ(fault_of(a, 3), "");
  EXPECT_EQ(out[0], 3 * kThreads * 2 - 1);
  a.load(Global, out_address);
  EXPECT_THAT(fault_of(a), HasSubstr("race"));
}

TEST_P(Threads, AReadOnlyLoadMustBeOfMemoryThatStays) {
  a.value(inst::Load{.read_only = true}, {a.element(out_address, a.thread, 4), a.yes(), a.i32(0)}, DType::I32);
  put(a.thread);
  EXPECT_THAT(fault_of(a), HasSubstr("not read-only"));
}

TEST_P(Threads, AFalsePredicateTouchesNothing) {
  put(a.value(inst::Load{.offset = 1 << 20}, {out_address, a.below(0), a.i32(9)}, DType::I32));
  ASSERT_EQ(fault_of(a), "");
  EXPECT_THAT(out, Each(9));
  a.load(Global, out_address, DType::I32, 4 * kThreads);
  EXPECT_THAT(fault_of(a), HasSubstr("out of bounds"));
}

TEST_P(Threads, TheGapsOfAViewAreOutOfBounds) {
  std::vector<std::int32_t> rows(40);
  const Reg view = a.tensor(&rows[30], DType::I32, {4, 6}, {-10, 1});
  a.load(Global, view, DType::I32, -4 * 25);
  EXPECT_EQ(fault_of(a), "");
  a.load(Global, view, DType::I32, -4 * 24);
  EXPECT_THAT(fault_of(a), AllOf(HasSubstr("out of bounds"), HasSubstr("byte -96 of 't1'")));
}

TEST_P(Threads, AViewMayOverlapItself) {
  std::vector<std::int32_t> elements(40);
  const Reg view = a.tensor(elements.data(), DType::I32, {4, 3}, {4, 6}, Access::In);
  for (const int index : {0, 4, 6, 8, 10, 12, 14, 16, 18, 20, 24}) a.load(Global, view, DType::I32, 4 * index);
  EXPECT_EQ(fault_of(a), "");
  a.load(Global, view, DType::I32, 4 * 22);
  EXPECT_THAT(fault_of(a), HasSubstr("out of bounds"));
}

TEST_P(Threads, AnInputIsNotWritable) {
  std::vector<std::int32_t> input(1);
  a.store(Global, a.tensor(input, Access::In), a.i32(1));
  EXPECT_THAT(fault_of(a), HasSubstr("writable"));
}

TEST_P(Threads, AccessesMustBeAligned) {
  a.load(Global, out_address, DType::I64, 4);
  EXPECT_THAT(fault_of(a), HasSubstr("misaligned"));
}

TEST_P(Threads, SharedMemoryEnds) {
  a.store(Shared, slot_of(a.thread), a.thread, 4);
  EXPECT_THAT(fault_of(a), HasSubstr("out of bounds"));
}

TEST_P(Threads, SharedMemoryStartsUnwritten) {
  a.load(Shared, a.i32(0));
  EXPECT_THAT(fault_of(a), HasSubstr("unwritten"));
}

TEST_P(Threads, AVariableIsAssignedLaneByLane) {
  const Reg variable = a.value(inst::Declare{}, {}, DType::I32);
  a.when(a.below(5), [&] { a.emit(inst::Assign{}, {variable, a.thread}); });
  a.when(a.below(5), [&] { put(variable); });
  EXPECT_EQ(fault_of(a), "");
  a.when(a.below(6), [&] { put(variable); });
  EXPECT_THAT(fault_of(a), HasSubstr("unassigned"));
}

TEST_P(Threads, AShuffleNeedsEveryLane) {
  a.when(a.below(wave - 1), [&] { a.value(inst::Shuffle{}, {a.thread, a.i32(0)}, DType::I32); });
  EXPECT_THAT(fault_of(a), HasSubstr("divergent"));
}

TEST_P(Threads, ABarrierNeedsEveryWarp) {
  a.when(a.below(wave), [&] { a.barrier(); });
  EXPECT_THAT(fault_of(a), HasSubstr("deadlock"));
  a.barrier();
  EXPECT_THAT(fault_of(a), HasSubstr("divergent"));
}

class Chains : public Threads {
 protected:
  /// The block waits until `out[place]` is set, and sets the next one.
  void pass_on(Reg place) {
    const Reg address = a.element(out_address, place, 4);
    const Reg waiting = a.variable(a.apply(Ne, place, 0));
    a.nest(inst::While{}, {waiting}, {}, {[&] {
             const Reg seen = a.value(inst::Load{.coherent = true}, {address, a.yes(), a.i32(0)}, DType::I32);
             a.emit(inst::Assign{}, {waiting, a.apply(Lt, seen, 0)});
           }});
    a.emit(inst::Store{.offset = 4, .coherent = true}, {address, a.yes(), place});
  }
};

INSTANTIATE_TEST_SUITE_P(Waves, Chains, testing::Values("sm_61", "gfx942"), [](const auto& i) { return i.param; });

TEST_P(Chains, ThatTakeTicketsEnd) {
  std::vector<std::int32_t> counter(1);
  const Reg tickets = a.tensor(counter);
  a.when(a.below(1), [&] { pass_on(a.value(inst::Atomic{AtomicOp::Add}, {tickets, a.yes(), a.i32(1)}, DType::I32)); });
  ASSERT_EQ(fault_of(a, 50), "");
  EXPECT_EQ(out[50], 49);
}

TEST_P(Chains, ThatTrustTheOrderOfBlocksDeadlock) {
  a.when(a.below(1), [&] { pass_on(a.value(inst::Index{inst::Index::Kind::BlockX}, {}, DType::I32)); });
  EXPECT_THAT(fault_of(a, 50), HasSubstr("deadlock"));
}

TEST_P(Threads, PrintsAndTraps) {
  a.when(a.below(2),
         [&] { a.emit(inst::Print{"at"}, {a.thread, a.constant(DType::F32, std::bit_cast<std::uint32_t>(0.1F))}); });
  std::vector<std::string> lines;
  ASSERT_EQ(fault_of(a, 1, {.print = [&](std::string_view line) { lines.emplace_back(line); }}), "");
  EXPECT_THAT(lines, testing::ElementsAre("at 0 0.1", "at 1 0.1"));
  a.emit(inst::Trap{"too big"});
  EXPECT_THAT([&] { fault_of(a); }, testing::ThrowsMessage<Error>(HasSubstr("too big")));
}

TEST_P(Threads, RefusesWhatTheTargetLacks) {
  a.emit(inst::Commit{inst::Queue::CopyAsync});
  EXPECT_THAT(fault_of(a), HasSubstr("the target lacks this instruction"));
}

TEST_P(Threads, RefusesAValueOutsideItsBlock) {
  Reg inner{};
  a.when(a.below(1), [&] { inner = a.times(a.thread, 2); });
  put(inner);
  EXPECT_THAT(fault_of(a), HasSubstr("not visible"));
}

TEST_P(Threads, RefusesMixedTypes) {
  a.apply(Add, a.thread, out_address);
  EXPECT_THAT(fault_of(a), HasSubstr("add i32 i64 -> i32"));
}

}  // namespace
}  // namespace kiln::gpu
