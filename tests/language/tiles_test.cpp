// Shapes, products and reductions.

#include "tests/language/common.h"

namespace kiln::test {
namespace {

using enum DType;
using Tiles = BackendTest;
KILN_ON_EVERY_BACKEND(Tiles);

std::string join(const Extents& extents, const char* each = nullptr) {
  std::string text;
  for (const Int extent : extents)
    text += (text.empty() ? "" : ", ") + (each != nullptr ? each : std::to_string(extent));
  return text;
}

// Runs `statements` on the tile `t`, which is all of `x`, and gives the tile `result`.
HostTensor transform(const std::string& backend, const HostTensor& x, const std::string& statements,
                     const Extents& result) {
  HostTensor y(x.type(), result);
  run_on(backend,
         fmt::format(
             "kernel k<T>(x: T[{}], out y: T[{}]) {{ parallel _ in 0..1 {{\nlet t = x[{}]\n{}\ny[{}] = result }} }}",
             join(x.extents()), join(result), join(x.extents(), ":"), statements, join(result, ":")),
         {x, y});
  return y;
}

HostTensor distinct(const Extents& extents, DType type = I32) {
  return HostTensor(type, extents).randomize(1, 1, 2000);
}

TEST_P(Tiles, AreMadeAndBroadcast) {
  const HostTensor x = distinct({3, 5});
  const HostTensor y = transform(
      GetParam(), x, "let result = t[:, None, :] + iota(48)[:, None] * full(i32, 2, 2, 1, 1, 1) + zeros(i8, 5)",
      {2, 3, 48, 5});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.j, at.l) + real(2 * at.k); }));
}

TEST_P(Tiles, AreWrittenAsLiteralsAndReducedOverSeveralAxes) {
  const HostTensor x = distinct({2, 3, 4});
  const HostTensor y = transform(GetParam(), x, R"(let totals = sum(t, axis = (0, -1), keepdims = true)
                                                   let result = reshape(totals + [[1, 2], [3, 4], [5, 6]], -1))",
                                 {6});
  EXPECT_TRUE(
      matches(y, [&](At at) { return total(8, [&](Int n) { return x(n / 4, at.i / 2, n % 4); }) + real(at.i + 1); }));
}

TEST_P(Tiles, AreReadAndAssignedAtRunTimePositions) {
  HostTensor x = whole(F16, {5, 40});
  x.set_bits({2, 3}, 0x8000);  // -0
  x.set_bits({1, 3}, 0x7E00);  // NaN, which must not reach its neighbours
  HostTensor picked(F16, {7, 40});
  HostTensor changed(F16, {7, 5, 40});
  run(R"(kernel k(x: f16[5, 40], out picked: f16[7, 40], out changed: f16[7, 5, 40]) {
    parallel i in -1..6 {
      var t = x[:, :]
      picked[i + 1, :] = x[:, :][i]
      t[i, 0..8] = 9
      t[4, i * 7] += t[0, i + (1 << 32)] + 1
      changed[i + 1, :, :] = t
    } })",
      {x, picked, changed});
  EXPECT_TRUE(matches_bits(picked, [&](At at) { return at.i % 6 == 0 ? 0 : x.bits({at.i - 1, at.j}); }));
  EXPECT_TRUE(matches(changed, [&](At at) {
    return (at.j == at.i - 1 && at.k < 8 ? 9 : x(at.j, at.k)) + (at.j == 4 && at.k == 7 * (at.i - 1) ? 1 : 0);
  }));
}

TEST_P(Tiles, AreGatheredFromByAnIntegerTile) {
  const HostTensor x = distinct({2, 5, 3});
  const HostTensor y = transform(GetParam(), x, "let result = t[:, reshape(iota(8) - 1, 2, 4)]", {2, 2, 4, 3});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.i, 4 * at.j + at.k - 1, at.l); }));
}

TEST_P(Tiles, BitcastBetweenWidthsPutsTheLowestBitsFirst) {
  const HostTensor x = distinct({3, 8}, I16);
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = bitcast(u8, t)", {3, 16}),
                      [&](At at) { return real((integer(x(at.i, at.j / 2)) >> (8 * (at.j % 2))) & 255); }));
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = bitcast(i16, bitcast(i64, i16(-t)))", {3, 8}),
                      [&](At at) { return -x(at); }));
}

TEST_P(Tiles, AVectorIsARowOnTheLeftOfAProductAndAColumnOnTheRight) {
  const HostTensor x = whole(F32, {24, 24});
  const HostTensor y = transform(GetParam(), x, "let result = dot(t[0], t) + 2 * dot(t, t[1]) + dot(t[2], t[3])", {24});
  EXPECT_TRUE(matches(y, [&](At at) {
    return total(24, [&](Int k) { return x(0, k) * x(k, at.i) + 2 * x(at.i, k) * x(1, k) + x(2, k) * x(3, k); });
  }));
}

TEST_P(Tiles, Transpose) {
  for (const auto& [type, rows, columns] : {std::tuple{I32, 64, 32}, {F16, 48, 3}, {I64, 1, 70}, {U8, 33, 65}}) {
    const HostTensor x = distinct({rows, columns}, type);
    const HostTensor y = transform(GetParam(), x, "let result = transpose(t)", {columns, rows});
    EXPECT_TRUE(matches(y, [&](At at) { return x(at.j, at.i); })) << rows << " x " << columns;
  }
}

TEST_P(Tiles, Permute) {
  const HostTensor x = distinct({2, 3, 8, 5});
  const HostTensor y = transform(GetParam(), x, "let result = permute(t, 2, 0, 3, 1)", {8, 2, 5, 3});
  EXPECT_TRUE(matches(y, [&](At at) { return x(at.j, at.l, at.i, at.k); }));
}

TEST_P(Tiles, ReshapeIsRowMajor) {
  for (const auto& [from, to] :
       {std::pair<Extents, Extents>{{16, 32}, {4, 8, 16}}, {{6, 10}, {4, 15}}, {{105}, {3, 5, 7}}, {{3, 16}, {48}}}) {
    const HostTensor x = distinct(from);
    EXPECT_TRUE(matches(transform(GetParam(), x, fmt::format("let result = reshape(t, {})", join(to)), to), x.values()))
        << join(to);
  }
}

// With its padding, the tile is larger than any GPU's shared memory.
TEST_P(Tiles, ALargeOddTileIsReshaped) {
  const HostTensor x = distinct({33, 17, 17});
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = reshape(t, 51, 187)", {51, 187}), x.values()));
}

TEST_P(Tiles, PartsAreTaken) {
  const HostTensor x = distinct({12, 40});
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = t[3..10, 5..38]", {7, 33}),
                      [&](At at) { return x(at.i + 3, at.j + 5); }));
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = t[-1] - t[2, -3] + t[:, 17][4]", {40}),
                      [&](At at) { return x(11, at.i) - x(2, 37) + x(4, 17); }));
}

TEST_P(Tiles, PartsAreAssigned) {
  const HostTensor x = distinct({6, 40});
  const HostTensor y = transform(GetParam(), x, R"(var result = t
    result[1..4, 3..36] = t[0, 0..33]
    result[-1] += 1
    result[:, 0] = t[:, -1]
    result[0, 1] = 0)",
                                 {6, 40});
  EXPECT_TRUE(matches(y, [&](At at) {
    if (at.j == 0) return x(at.i, 39);
    if (at.i >= 1 && at.i < 4 && at.j >= 3 && at.j < 36) return x(0, at.j - 3);
    return at.i == 0 && at.j == 1 ? 0 : x(at) + (at.i == 5 ? 1 : 0);
  }));
}

TEST_P(Tiles, Concat) {
  const HostTensor x = distinct({5, 32});
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = concat(t, -t, axis = 1)", {5, 64}),
                      [&](At at) { return x(at) - x(at.i, at.j - 32); }));
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = concat(t[3..5], t, axis = 0)", {7, 32}),
                      [&](At at) { return x((at.i + 3) % 5, at.j); }));
}

TEST_P(Tiles, AMaskChangesShapeLikeAnyTile) {
  const HostTensor x = distinct({20, 20});
  const HostTensor y =
      transform(GetParam(), x, "let result = where(transpose(t > 1000) ^ (t[0] < 500), t, 0)", {20, 20});
  EXPECT_TRUE(matches(y, [&](At at) { return (x(at.j, at.i) > 1000) != (x(0, at.j) < 500) ? x(at) : 0; }));
}

TEST_P(Tiles, PaddingAddsNothingToASum) {
  const HostTensor y(F32, {3});
  run(R"(kernel k(out y: f32[3]) {
    parallel i in 0..1 {
      let t = f32(iota(48) + 1 + i)
      y[0] = sum(t, axis = 0); y[1] = max(-t, axis = 0); y[2] = reduce(mul, t[0..5], axis = 0)
    }
  })",
      {y});
  EXPECT_TRUE(matches(y, Values{1176, -1, 120}));
}

TEST_P(Tiles, ReduceAlongEachAxis) {
  const HostTensor x = whole(I32, {5, 33, 12});
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = sum(t + 1, axis = 0)", {33, 12}),
                      [&](At at) { return 5 + total(5, [&](Int n) { return x(n, at.i, at.j); }); }));
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = sum(t + 1, axis = 1)", {5, 12}),
                      [&](At at) { return 33 + total(33, [&](Int n) { return x(at.i, n, at.j); }); }));
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = sum(t + 1, axis = -1)", {5, 33}),
                      [&](At at) { return 12 + total(12, [&](Int n) { return x(at.i, at.j, n); }); }));
}

TEST_P(Tiles, ReduceALongRowAndAShortOne) {
  for (const Int length : {1, 3000}) {
    const HostTensor x = whole(F64, {2, length});
    EXPECT_TRUE(matches(transform(GetParam(), x, "let result = sum(t, axis = 1)", {2}),
                        [&](At at) { return total(length, [&](Int n) { return x(at.i, n); }); }));
  }
}

TEST_P(Tiles, AMinimumKeepsNaN) {
  const HostTensor x =
      HostTensor(F32, {2, 100}).fill([](At at) { return at.i == 1 && at.j == 61 ? kNan : real(200 - at.j); });
  EXPECT_TRUE(matches(transform(GetParam(), x, "let result = min(t, axis = 1)", {2}), Values{101, kNan}));
}

TEST_P(Tiles, AReductionKeepsTheOrderOfItsOperands) {
  const HostTensor x = whole(F32, {37, 300});
  const HostTensor across(I32, {37});
  const HostTensor down(I32, {300});
  run(R"(fn first_best((v1, i1), (v2, i2)) {
    var best = (v1, i1)
    if v2 > v1 { best = (v2, i2) }
    return best
  }
  kernel k(x: f32[37, 300], out across: i32[37], out down: i32[300]) {
    parallel r in tiles(37, 4) { across[r] = reduce(first_best, (x[r, :], iota(300) + zeros(i32, 4, 1)), axis = 1)[1] }
    parallel c in tiles(300, 32) { down[c] = reduce(first_best, (x[:, c], iota(37)[:, None]), axis = 0)[1] }
  })",
      {x, across, down});
  const auto first_best = [](const Values& line) { return real(std::ranges::max_element(line) - line.begin()); };
  EXPECT_TRUE(matches(across, [&](At at) { return first_best(x.view_of({300}, {1}, at.i * 300).values()); }));
  EXPECT_TRUE(matches(down, [&](At at) { return first_best(x.view_of({37}, {300}, at.i).values()); }));
}

void check_dot(const std::string& backend, const HostTensor& a, const HostTensor& b) {
  const Int depth = a.extents()[1];
  const HostTensor c(widened(a.type()), {a.extents()[0], b.extents()[1]});
  run_on(backend, R"(kernel k<A, B, C, M, K, N>(a: A[M, K], b: B[K, N], out c: C[M, N]) {
    parallel _ in 0..1 { c[:, :] = dot(a[:, :], b[:, :]) }
  })",
         {a, b, c});
  EXPECT_TRUE(matches(c, [&](At at) { return total(depth, [&](Int k) { return a(at.i, k) * b(k, at.j); }); }))
      << name_of(a.type()) << " by " << name_of(b.type()) << ", " << join(c.extents()) << " with depth " << depth;
}

TEST_P(Tiles, DotOfEveryType) {
  for (const DType type : {F16, BF16, F32, F64, F8E4M3, F8E5M2, I8}) {
    check_dot(GetParam(), whole(type, {64, 32}, 1), whole(type, {32, 32}, 2));
  }
}

TEST_P(Tiles, DotOfOddShapes) {
  for (const DType type : {F16, F32, I8}) {
    for (const auto& [m, k, n] : {std::tuple{16, 24, 104}, {48, 5, 3}, {1, 1, 1}, {1, 70, 17}}) {
      check_dot(GetParam(), whole(type, {m, k}, 1), whole(type, {k, n}, 2));
    }
  }
}

TEST_P(Tiles, DotOfUnsignedBytes) {
  const HostTensor large = HostTensor(U8, {32, 32}).randomize(1, 200, 255);
  const HostTensor either = HostTensor(I8, {32, 32}).randomize(2, -128, 127);
  check_dot(GetParam(), large, large);
  check_dot(GetParam(), large, either);
  check_dot(GetParam(), either, large);
}

TEST_P(Tiles, AnF32ProductIsTrueF32) {
  check_dot(GetParam(), HostTensor(F32, {64, 64}).fill([](At) { return 1 + 0x1p-12; }),
            HostTensor(F32, {64, 64}).fill([](At at) { return at.i == at.j ? 1 : 0; }));
}

TEST_P(Tiles, DotWithABatchAxis) {
  const HostTensor a = whole(BF16, {3, 16, 20}, 1);
  const HostTensor b = whole(BF16, {3, 20, 24}, 2);
  const HostTensor c(F32, {3, 16, 24});
  run(R"(kernel k(a: bf16[3, 16, 20], b: bf16[3, 20, 24], out c: f32[3, 16, 24]) {
    parallel _ in 0..1 { c[:, :, :] = dot(a[:, :, :], b[:, :, :]) + dot(a[:, :, :], b[1, :, :]) }
  })",
      {a, b, c});
  EXPECT_TRUE(matches(c, [&](At at) {
    return total(20, [&](Int k) { return a(at.i, at.j, k) * (b(at.i, k, at.k) + b(1, k, at.k)); });
  }));
}

TEST_P(Tiles, PaddingAddsNothingToADotOfComputedOperands) {
  const HostTensor x = whole(F32, {20, 24});
  const HostTensor y = transform(GetParam(), x, "let result = dot(f16(t + 1), transpose(f16(2 - t)))", {20, 20});
  EXPECT_TRUE(matches(y, [&](At at) { return total(24, [&](Int k) { return (x(at.i, k) + 1) * (2 - x(at.j, k)); }); }));
}

TEST_P(Tiles, ProductsFeedProducts) {
  const HostTensor x = whole(F32, {64, 64});
  const HostTensor y = transform(GetParam(), x, R"(let square = f16(dot(f16(t), f16(t)))
    let result = dot(square, f16(t)) - 2 * dot(f16(t), square) + sum(square, axis = 0))",
                                 {64, 64});
  const HostTensor square =
      HostTensor(F32, {64, 64}).fill([&](At at) { return total(64, [&](Int k) { return x(at.i, k) * x(k, at.j); }); });
  EXPECT_TRUE(matches(
      y, [&](At at) { return total(64, [&](Int k) { return square(k, at.j) - square(at.i, k) * x(k, at.j); }); }));
}

TEST_P(Tiles, NaNFromAnEarlierTileNeverReachesARaggedOne) {
  const HostTensor a = whole(F16, {64, 40});
  const HostTensor c(F32, {2, 64, 64});
  run(R"(kernel k(nans: f16[64, 64], a: f16[64, K], out c: f32[2, 64, 64]) {
    parallel _ in 0..1 {
      c[0, :, :] = dot(nans[:, :], nans[:, :])
      var acc = zeros(f32, 64, 64)
      for k in tiles(K, 64) { acc += dot(a[:, k], transpose(a[:, k])) }
      c[1, :, :] = acc
    }
  })",
      {HostTensor(F16, {64, 64}), a, c});
  EXPECT_TRUE(
      matches(c, [&](At at) { return at.i == 0 ? kNan : total(40, [&](Int k) { return a(at.j, k) * a(at.k, k); }); }));
}

TEST_P(Tiles, GathersFromLongAxesAndBySeveralTiles) {
  const HostTensor x = whole(DType::F16, {5, 300});
  const HostTensor places = HostTensor(DType::I32, {5, 300}).randomize(2, -3, 302);
  const HostTensor y(DType::F32, {3, 5, 300});
  run(R"(kernel k(x: f16[5, 300], places: i32[5, 300], out y: f32[3, 5, 300]) {
  parallel _ in 0..1 {
    let (v, p) = (x[:, :], places[:, :])
    y[0, :, :] = v[iota(5)[:, None], p]
    y[1, :, :] = v[:, p[0]]
    y[2, :, :] = v[:, 7][p % 6]
  }
})",
      {x, places, y});
  EXPECT_TRUE(matches(y, [&](At at) {
    const Int place = integer(places(at.i == 1 ? 0 : at.j, at.k));
    return at.i < 2 ? x(at.j, place) : x((place + 6) % 6, 7);
  }));
}

TEST_P(Tiles, StepsTakeAndAssignEveryNthElement) {
  const HostTensor x = whole(DType::F32, {4, 16});
  const HostTensor turned(DType::F32, {4, 16});
  const HostTensor some(DType::F32, {2, 2, 5});
  run(R"(kernel k(x: f32[4, 16], out turned: f32[4, 16], out some: f32[2, 2, 5]) {
  parallel _ in 0..1 {
    var v = x[:, :]
    some[0, :, :] = v[step(1..4, 2), step(3..16, 3)]
    some[1, :, :] = x[0..2, step(1..14, 3)]
    (v[:, step(0..16, 2)], v[:, step(1..16, 2)]) = (-v[:, step(1..16, 2)], v[:, step(0..16, 2)])
    v[2, step(3..16, 3)] = 9
    turned[:, :] = v
  }
})",
      {x, turned, some});
  EXPECT_TRUE(matches(some, [&](At at) { return at.i == 0 ? x(1 + 2 * at.j, 3 + 3 * at.k) : x(at.j, 1 + 3 * at.k); }));
  EXPECT_TRUE(matches(turned, [&](At at) {
    return at.i == 2 && at.j > 0 && at.j % 3 == 0 ? 9 : x(at.i, at.j ^ 1) * (at.j % 2 == 0 ? -1 : 1);
  }));
}

}  // namespace
}  // namespace kiln::test
