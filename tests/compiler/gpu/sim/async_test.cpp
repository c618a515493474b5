// cp.async, TMA, mbarriers and clusters.

#include <numeric>

#include "tests/compiler/gpu/sim/outcome.h"

namespace kiln::gpu {
namespace {

using enum ScalarOp;
using enum Space;
using inst::Queue;
using testing::HasSubstr;

std::vector<std::int32_t> counting(std::size_t count) {
  std::vector<std::int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 1);
  return numbers;
}

/// Copies in two groups, and reads the word of group `group` that thread `reader ^ distance` copied.
std::string copy_and_read(int pending, int group, int distance, std::vector<std::int32_t>& out) {
  Assembler a("sm_80", 32, 1024);
  std::vector<std::int32_t> in = counting(256);
  const Reg from = a.element(a.tensor(in, Access::In), a.thread, 16);
  for (const int offset : {0, 512}) {
    a.emit(inst::CopyAsync{16, offset, offset}, {a.times(a.thread, 16), from, a.i32(offset == 0 ? 16 : 8)});
    a.emit(inst::Commit{});
  }
  a.emit(inst::Await{Queue::CopyAsync, pending});
  const Reg word = a.load(Shared, a.times(a.apply(Xor, a.thread, distance), 16), DType::I32, 512 * group + 8);
  a.store(Global, a.element(a.tensor(out), a.thread, 4), word);
  return fault_of(a);
}

TEST(CopyAsync, CompletesOnlyTheAwaitedGroupsOfTheThreadItself) {
  std::vector<std::int32_t> out(32);
  EXPECT_EQ(copy_and_read(1, 0, 0, out), "");
  EXPECT_EQ(out[5], 23);
  EXPECT_EQ(copy_and_read(0, 1, 0, out), "");
  EXPECT_THAT(out, testing::Each(0));
  EXPECT_THAT(copy_and_read(1, 1, 0, out), HasSubstr("not known to have completed"));
  EXPECT_THAT(copy_and_read(0, 0, 1, out), HasSubstr("race"));
}

/// A box of 8 rows of 32 words, which 256 threads read or write a word each of.
class TensorCopy : public testing::Test {
 protected:
  static constexpr int kBoxBytes = 1024;

  void initialise(int arrivals, inst::Barrier::Scope scope = inst::Barrier::Scope::Block) {
    a.when(a.below(1), [&] {
      a.emit(inst::MbarrierInit{arrivals}, {full});
      a.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
    });
    a.barrier(scope);
  }
  void load(int map, int column, int row, int expected_bytes = kBoxBytes) {
    a.when(a.below(1), [&] {
      a.emit(inst::MbarrierArrive{expected_bytes}, {full});
      a.emit(inst::TensorLoad{map}, {a.i32(0), full, a.i32(column), a.i32(row)});
    });
  }
  void wait(int parity) { a.emit(inst::MbarrierWait{}, {full, a.i32(parity)}); }
  void dump() { a.store(Global, a.element(a.tensor(out), a.thread, 4), a.load(Shared, a.times(a.thread, 4))); }
  void fill() { a.store(Shared, a.times(a.thread, 4), a.apply(Add, a.thread, 1000)); }
  void store(int column, int row, bool awaits = true) {
    const int map = a.tensor_map(matrix, 40, {32, 8}, 0);
    a.when(a.below(1), [&] {
      a.emit(inst::TensorStore{map}, {a.i32(0), a.i32(column), a.i32(row)});
      a.emit(inst::Commit{Queue::TensorStore});
      if (awaits) a.emit(inst::Await{Queue::TensorStore, 0, true});
    });
  }

  Assembler a{"sm_90", 256, kBoxBytes + 8};
  Reg full = a.i32(kBoxBytes);
  std::vector<std::int32_t> matrix = counting(40 * 10);
  std::vector<std::int32_t> out = std::vector<std::int32_t>(256);
};

class Swizzles : public TensorCopy, public testing::WithParamInterface<int> {};
INSTANTIATE_TEST_SUITE_P(Bytes, Swizzles, testing::Values(32, 64, 128));

TEST_P(Swizzles, PermuteChunksByLine) {
  const auto columns = static_cast<std::uint32_t>(GetParam() / 4);
  matrix = counting(256);
  initialise(1);
  load(a.tensor_map(matrix, static_cast<int>(columns), {columns, 256 / columns}, GetParam()), 0, 0);
  wait(0);
  dump();
  ASSERT_EQ(fault_of(a), "");
  for (int line = 0; line < 8; ++line) {
    for (int chunk = 0; chunk < 8; ++chunk) {
      EXPECT_EQ(out[line * 32 + (chunk ^ line % (GetParam() / 16)) * 4], line * 32 + chunk * 4 + 1);
    }
  }
}

TEST_F(TensorCopy, FillsWhatIsOutsideWithZeros) {
  initialise(1);
  load(a.tensor_map(matrix, 40, {32, 8}, 0), 12, -2);
  wait(0);
  dump();
  ASSERT_EQ(fault_of(a), "");
  for (int i = 0; i < 256; ++i) {
    const int row = i / 32 - 2;
    const int column = i % 32 + 12;
    EXPECT_EQ(out[i], row >= 0 && column < 40 ? row * 40 + column + 1 : 0);
  }
}

TEST_F(TensorCopy, IsNotSeenWithoutTheRightWait) {
  fill();
  a.emit(inst::Fence{});
  initialise(1);
  load(a.tensor_map(matrix, 40, {32, 8}, 0), 0, 0);
  wait(1);
  dump();
  const std::string fault = fault_of(a);
  EXPECT_THAT(fault, testing::AnyOf(HasSubstr("race"), HasSubstr("deadlock")));
}

TEST_F(TensorCopy, MustNotOverwriteWhatIsStillRead) {
  const int map = a.tensor_map(matrix, 40, {32, 8}, 0);
  initialise(1);
  load(map, 0, 0);
  wait(0);
  a.barrier();
  dump();
  a.emit(inst::Fence{});
  load(map, 0, 0);
  wait(1);
  EXPECT_THAT(fault_of(a), HasSubstr("race"));
}

TEST_F(TensorCopy, DeadlocksIfTooMuchIsExpected) {
  initialise(1);
  load(a.tensor_map(matrix, 40, {32, 8}, 0), 0, 0, 2 * kBoxBytes);
  wait(0);
  EXPECT_THAT(fault_of(a), HasSubstr("deadlock"));
}

TEST_F(TensorCopy, NeedsAnMbarrierThatIsKnownToBeInitialised) {
  a.when(a.below(1), [&] { a.emit(inst::MbarrierInit{1}, {full}); });
  wait(1);
  EXPECT_THAT(fault_of(a), HasSubstr("before it is known to be initialised"));
}

TEST_F(TensorCopy, RefusesAMapThatTheDriverWould) {
  a.tensor_map(matrix, 10, {8, 8}, 0);
  EXPECT_THAT(fault_of(a), HasSubstr("each stride must be a multiple of 16"));
}

TEST_F(TensorCopy, ClipsAStore) {
  fill();
  a.emit(inst::Fence{});
  a.barrier();
  store(12, 5);
  ASSERT_EQ(fault_of(a), "");
  for (int i = 0; i < 400; ++i) {
    EXPECT_EQ(matrix[i], i / 40 >= 5 && i % 40 >= 12 ? 1000 + (i / 40 - 5) * 32 + i % 40 - 12 : i + 1);
  }
}

TEST_F(TensorCopy, StoresWholeChunksPastTheEndOfARow) {
  fill();
  a.emit(inst::Fence{});
  a.barrier();
  store(12, 0);
  a.step.tensor_maps[0].extents[0] = a.launch_plan.formula.integer(37);
  ASSERT_EQ(fault_of(a), "");
  EXPECT_EQ(matrix[39], 1000 + 39 - 12);
}

TEST_F(TensorCopy, NeedsTheProxyFenceBeforeTheBarrier) {
  fill();
  a.barrier();
  a.when(a.below(1), [&] { a.emit(inst::Fence{}); });
  store(0, 0);
  EXPECT_THAT(fault_of(a), HasSubstr("no async proxy fence"));
}

TEST_F(TensorCopy, MustEndBeforeItsBlock) {
  fill();
  a.emit(inst::Fence{});
  a.barrier();
  store(0, 0, false);
  EXPECT_THAT(fault_of(a), HasSubstr("the block may end"));
}

TEST_F(TensorCopy, MulticastsHalvesToBothBlocks) {
  a.function.cluster = 2;
  const int map = a.tensor_map(matrix, 40, {32, 4}, 0);
  const Reg rank = a.value(inst::Index{inst::Index::Kind::BlockX}, {}, DType::I32);
  initialise(1, inst::Barrier::Scope::Cluster);
  a.when(a.below(1), [&] {
    a.emit(inst::MbarrierArrive{kBoxBytes}, {full});
    a.emit(inst::TensorLoad{map, 3}, {a.times(rank, kBoxBytes / 2), full, a.i32(0), a.times(rank, 4)});
  });
  wait(0);
  dump();
  ASSERT_EQ(fault_of(a, 2), "");
  for (int i = 0; i < 256; ++i) EXPECT_EQ(out[i], i / 32 * 40 + i % 32 + 1);
}

TEST_F(TensorCopy, ABlockMustOutliveArrivalsFromItsPartner) {
  a.function.cluster = 2;
  const Reg partner = a.apply(Xor, a.value(inst::Index{inst::Index::Kind::BlockX}, {}, DType::I32), 1);
  initialise(1, inst::Barrier::Scope::Cluster);
  a.when(a.below(1), [&] { a.emit(inst::MbarrierArrive{}, {full, partner}); });
  EXPECT_THAT(fault_of(a, 2), HasSubstr("race"));
  a.barrier(inst::Barrier::Scope::Cluster);
  EXPECT_EQ(fault_of(a, 2), "");
}

TEST(SetRegisters, CanTakeOnlyWhatIsGivenUp) {
  for (const int wanted : {232, 240}) {
    Assembler a("sm_90a", 384);
    a.nest(inst::If{}, {a.below(256)}, {},
           {[&] { a.emit(inst::SetRegisters{wanted, true}); }, [&] { a.emit(inst::SetRegisters{40, false}); }});
    EXPECT_EQ(fault_of(a).starts_with("deadlock"), wanted == 240);
  }
}

}  // namespace
}  // namespace kiln::gpu
