#include "compiler/layout/layout.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "compiler/layout/blocked.h"
#include "compiler/layout/shared_layout.h"
#include "compiler/layout/views.h"

namespace kiln::layout {
namespace {

using ::testing::ElementsAre;

Element held_by(const Layout& layout, int thread, int reg) {
  return layout.element(reg) ^ xor_of(layout.threads(), thread);
}

Layout shuffled(int bits, Threads threads, std::mt19937& random) {
  std::vector<Element> all = bits_of((1U << bits) - 1);
  std::ranges::shuffle(all, random);
  const auto lanes_end = all.begin() + threads.lane_bits;
  return {
      {lanes_end + threads.warp_bits, all.end()}, {all.begin(), lanes_end}, {lanes_end, lanes_end + threads.warp_bits}};
}

// The most distinct words that one bank must serve at once, among lanes that are served together.
int worst_conflict(const Layout& layout, const SharedLayout& shared) {
  const int bytes = shared.element_bytes << widest_access(layout, shared, false).moved.size();
  std::map<std::uint32_t, std::set<std::uint32_t>> words_by_bank;
  for (int lane = 0; lane < 128 / std::max(bytes, 4); ++lane) {
    const std::uint32_t word = shared.offset(held_by(layout, lane, 0)) / 4;
    words_by_bank[word % 32].insert(word);
  }
  std::size_t worst = 0;
  for (const auto& [bank, words] : words_by_bank) worst = std::max(worst, words.size());
  return static_cast<int>(worst);
}

TEST(Layout, FollowsTheExampleInItsHeader) {
  const Layout layout{{1, 8}, {2, 4}, {16}};
  const Element element = held_by(layout, /*thread=*/4 + 2, /*reg=*/3);
  EXPECT_EQ(Numbering({4, 8}).coordinate(element, 0), 3);
  EXPECT_EQ(Numbering({4, 8}).coordinate(element, 1), 5);
  EXPECT_EQ(layout.register_of(element), 3);
}

TEST(Layout, BlockedGivesEachElementOneOwner) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 300; ++trial) {
    Shape shape(1 + random() % 3);
    for (int& extent : shape) extent = 1 + static_cast<int>(random() % 20);
    const Threads threads{5 + static_cast<int>(random() % 2), static_cast<int>(random() % 4)};
    const BlockedRequest request{static_cast<int>(random() % shape.size()), static_cast<int>(random() % 4),
                                 static_cast<std::uint32_t>(random() % 8), static_cast<int>(random() % 6) - 1};
    const Layout layout = blocked(shape, threads, request);
    std::vector<int> owners(Numbering(shape).mask() + 1);
    for (int thread = 0; thread < threads.count(); ++thread) {
      for (int reg = 0; reg < layout.register_count() && (thread & layout.replica_bits()) == 0; ++reg)
        ++owners.at(held_by(layout, thread, reg));
    }
    ASSERT_THAT(owners, ::testing::Each(1)) << "trial " << trial;
  }
}

TEST(Layout, BlockedKeepsARowThatIsReducedInOneWarp) {
  const Layout layout = blocked({8, 1024}, {5, 3}, {.fast_axis = 1, .vector_bits = 2, .combined_axes = 2});
  EXPECT_EQ(span_of(layout.warps), Numbering({8, 1024}).mask(0));
}

TEST(Layout, TakesTheCheapestRoute) {
  const Layout from{{1, 2}, {4, 8}, {16}};
  EXPECT_EQ(route(from, {{2, 1}, {4, 8}, {16}}), Route::Rename);
  EXPECT_EQ(route({{1, 2, 4}, {0, 8}, {16}}, from), Route::Select);
  EXPECT_EQ(route(from, {{1, 2}, {8, 4}, {16}}), Route::Shuffle);
  EXPECT_EQ(route(from, {{1, 16}, {4, 8}, {2}}), Route::SharedMemory);
}

TEST(Views, ReshapeIsFreeOnlyWherePaddingAgrees) {
  EXPECT_TRUE(reshape_view({3, 4}, {12}));
  EXPECT_TRUE(reshape_view({2, 6}, {2, 3, 2}));
  EXPECT_TRUE(reshape_view({5}, {1, 5, 1}));
  EXPECT_FALSE(reshape_view({4, 3}, {12}));
}

TEST(Views, SliceIsFreeOnlyAtAMultipleOfItsPaddedExtent) {
  EXPECT_EQ(slice_view({4, 7}, {1, 3}, {2, 4})->origin, 2U * 8 + 4);
  EXPECT_FALSE(slice_view({4, 7}, {1, 3}, {2, 3}));
}

TEST(SharedLayout, TiledIsTheSwizzleOfTma) {
  const SharedLayout shared = tiled({16, 128}, 1, 2);
  for (Element row = 0; row < 16; ++row) {
    for (Element column = 0; column < 128; ++column) {
      const std::uint32_t vector = (column % 64 / 8) ^ (row % 8);
      ASSERT_EQ(shared.offset(row * 128 + column), column / 64 * 16 * 128 + row * 128 + vector * 16 + column % 8 * 2);
    }
  }
}

TEST(SharedLayout, ExchangeLosesNothingAndHasNoBankConflicts) {
  std::mt19937 random(2);
  for (int trial = 0; trial < 300; ++trial) {
    const int bits = 8 + static_cast<int>(random() % 4);
    const Layout writer = shuffled(bits, {}, random);
    const Layout reader = shuffled(bits, {}, random);
    const SharedLayout shared = for_exchange(writer, reader, 4);
    std::set<std::uint32_t> offsets;
    for (Element element = 0; element < 1U << bits; ++element) offsets.insert(shared.offset(element));
    ASSERT_EQ(offsets.size(), 1U << bits) << "trial " << trial;
    ASSERT_EQ(shared.bytes(), 4U << bits) << "trial " << trial;
    ASSERT_EQ(worst_conflict(writer, shared), 1) << "trial " << trial;
    ASSERT_EQ(worst_conflict(reader, shared), 1) << "trial " << trial;
  }
}

TEST(SharedLayout, MatrixFragmentsUseLdmatrixEitherWayRound) {
  const Numbering numbering({16, 64});
  const auto row = [&](int step) { return numbering.element(0, step); };
  const Layout fragment{{1, row(8), 8}, {2, 4, row(1), row(2), row(4)}, {}};
  const SharedAccess along_k = widest_access(fragment, tiled({16, 64}, 1, 2), true);
  EXPECT_EQ(along_k.kind, SharedAccess::Kind::Matrix);
  EXPECT_THAT(along_k.moved, ElementsAre(1, row(8), 8));
  EXPECT_EQ(widest_access(fragment, tiled({16, 64}, 0, 2), true).kind, SharedAccess::Kind::TransposedMatrix);
}

TEST(SharedLayout, LdmatrixTransposesPairsOfBytes) {
  const Numbering numbering({16, 128});
  const auto row = [&](int step) { return numbering.element(0, step); };
  const Layout fragment{{row(1), row(8), 1}, {row(2), row(4), 2, 4, 8}, {}};
  const SharedAccess access = widest_access(fragment, tiled({16, 128}, 1, 1), true);
  EXPECT_EQ(access.kind, SharedAccess::Kind::TransposedMatrix);
  EXPECT_THAT(access.moved, ElementsAre(1, row(1), row(8)));
}

}  // namespace
}  // namespace kiln::layout
