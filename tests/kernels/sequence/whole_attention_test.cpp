// Attention's options, its gradients and decoding over caches of floats, against their definitions in float64.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "frontend/program.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;
using std::int64_t;
using testing::HasSubstr;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

HostTensor random(DType type, const Extents& extents, std::uint64_t seed, double bound = 1) {
  return HostTensor(type, extents).randomize(seed, -bound, bound);
}

HostTensor zeros_like(const HostTensor& x) {
  return HostTensor(F64, x.extents()).fill([](At) { return 0; });
}

void add(const HostTensor& x, At at, double value) { x.set_bits(at, from_double(F64, x(at) + value)); }

// For operands of at most 1. A result is rounded to the type, and so are the weights or slopes that it sums.
double tolerance_of(DType type) { return type == BF16 ? 0x1p-7 : type == F16 ? 0x1p-10 : type == F32 ? 1e-5 : 1e-13; }

struct Options {
  bool causal = false;
  int64_t window = 0;
  double softcap = 0;
  bool has_functions = false;  // those of `with_functions`
  std::optional<HostTensor> sinks;

  /// A score and its derivative by s, for head h's query at key i, and key j.
  std::pair<double, double> score(double s, int64_t h, int64_t i, int64_t j) const {
    if ((causal && j > i) || (window > 0 && std::abs(i - j) >= window)) return {-kInfinity, 0};
    const double capped = softcap > 0 ? softcap * std::tanh(s / softcap) : s;
    const double slope = softcap > 0 ? std::pow(std::cosh(s / softcap), -2) : 1;
    if (!has_functions) return {capped, slope};
    if (i == 7 || (i + j + h) % 3 == 0) return {-kInfinity, 0};
    return {2 * capped - static_cast<double>(std::abs(i - j)) / 16, 2 * slope};
  }

  std::vector<Given> after(std::vector<Given> arguments) const {
    arguments.insert(arguments.end(), {arg("WINDOW", window), arg("SOFTCAP", softcap)});
    return arguments;
  }
};

std::string with_functions(const std::string& kernel, const Options& options) {
  if (!options.has_functions) return "lib:" + kernel;
  Program program = Program::load("lib:" + kernel)
                        .specialized(kernel, "score", "fn(s, b, h, i, j) = 2 * s - abs(i - j) / 16.0")
                        .specialized(kernel, "mask", "fn(b, h, i, j) = i != 7 && (i + j + h) % 3 != 0");
  if (kernel.ends_with("backward")) program = program.specialized(kernel, "slope", "fn(s, b, h, i, j) = 2");
  return program.files().front().text;
}

/// Attention on tensors of [1, heads, tokens, size], a sequence at a time.
struct Definition {
  Definition(HostTensor q, HostTensor k, HostTensor v, Options options, bool has_gradients = false)
      : q(std::move(q)), k(std::move(k)), v(std::move(v)), options(std::move(options)), has_gradients(has_gradients) {}

  /// The queries from `first` up to `end`, over the keys from `first_key` up to `keys_end`.
  void add_sequence(int64_t first, int64_t end, int64_t first_key, int64_t keys_end) const {
    for (int64_t h = 0; h < q.extents()[1]; ++h) {
      for (int64_t m = first; m < end; ++m) add_query(h, m, m - end + keys_end - first_key, first_key, keys_end);
    }
  }

  void add_query(int64_t h, int64_t m, int64_t place, int64_t first, int64_t end) const {
    const int64_t g = h / (q.extents()[1] / k.extents()[1]);
    const double scale = 1 / std::sqrt(q.extents()[3]);
    const auto product = [&](const HostTensor& a, const HostTensor& b, int64_t n) {
      double sum = 0;
      for (int64_t d = 0; d < a.extents()[3]; ++d) sum += a(0, h, m, d) * b(0, g, n, d);
      return sum;
    };
    std::vector<std::pair<double, double>> scores;
    const double sink = options.sinks ? std::exp((*options.sinks)(h)) : 0;
    double total = sink;
    for (int64_t n = first; n < end; ++n)
      total += std::exp(scores.emplace_back(options.score(scale * product(q, k, n), h, place, n - first)).first);
    add(lse, {0, h, m}, std::log(total));
    if (total == 0) return;
    std::vector<double> row(v.extents()[3]);
    for (int64_t n = first; n < end; ++n) {
      const double weight = std::exp(scores[n - first].first) / total;
      for (int64_t d = 0; d < std::ssize(row); ++d) row[d] += weight * v(0, g, n, d);
    }
    for (int64_t d = 0; d < std::ssize(row); ++d) add(o, {0, h, m, d}, row[d]);
    if (!has_gradients) return;
    double delta = 0;
    for (int64_t n = first; n < end; ++n) delta += std::exp(scores[n - first].first) / total * product(d_o, v, n);
    add(dsinks, {h}, -sink / total * delta);
    for (int64_t n = first; n < end; ++n) {
      const double weight = std::exp(scores[n - first].first) / total;
      if (weight == 0) continue;
      const double ds = scale * weight * (product(d_o, v, n) - delta) * scores[n - first].second;
      for (int64_t d = 0; d < v.extents()[3]; ++d) add(dv, {0, g, n, d}, weight * d_o(0, h, m, d));
      for (int64_t d = 0; d < q.extents()[3]; ++d) {
        add(dq, {0, h, m, d}, ds * k(0, g, n, d));
        add(dk, {0, g, n, d}, ds * q(0, h, m, d));
      }
    }
  }

  HostTensor q, k, v;
  Options options;
  bool has_gradients;
  HostTensor d_o = random(q.type(), {1, q.extents()[1], q.extents()[2], v.extents()[3]}, 4);
  HostTensor o = zeros_like(d_o), dq = zeros_like(q), dk = zeros_like(k), dv = zeros_like(v);
  HostTensor lse = zeros_like(HostTensor(F64, {1, q.extents()[1], q.extents()[2]}));
  HostTensor dsinks = zeros_like(HostTensor(F64, {q.extents()[1]}));
};

struct Sizes {
  int64_t heads, groups, queries, keys, size, value_size;
};

Definition random_problem(DType type, Sizes sizes, const Options& options) {
  return {random(type, {1, sizes.heads, sizes.queries, sizes.size}, 1),
          random(type, {1, sizes.groups, sizes.keys, sizes.size}, 2),
          random(type, {1, sizes.groups, sizes.keys, sizes.value_size}, 3), options, /*has_gradients=*/true};
}

HostTensor without_batch(const HostTensor& x) {
  const Extents extents(x.extents().begin() + 1, x.extents().end());
  return x.view_of(extents, row_major_strides(extents));
}

/// Runs both passes. With `offsets`, those of the queries and of the keys, they are the packed kernels'.
void expect_both_passes(const std::string& backend, const Definition& exact, const std::vector<Given>& offsets = {},
                        const std::vector<Given>& tiles = {}) {
  const Options& options = exact.options;
  const DType type = exact.q.type();
  const auto given = [&](const HostTensor& x) { return offsets.empty() ? x : without_batch(x); };
  const auto output = [&](const HostTensor& x, DType own) { return given(HostTensor(own, x.extents())); };
  const HostTensor o = output(exact.o, type), lse = output(exact.lse, type == F64 ? F64 : F32);
  const HostTensor dq = output(exact.dq, type), dk = output(exact.dk, type), dv = output(exact.dv, type);
  const HostTensor dsinks(lse.type(), exact.dsinks.extents());
  const auto run = [&](const std::string& kernel, const std::vector<Given>& rest) {
    std::vector<Given> arguments = {given(exact.q), given(exact.k), given(exact.v)};
    for (const std::vector<Given>& more : {offsets, rest}) arguments.insert(arguments.end(), more.begin(), more.end());
    arguments.emplace_back(arg("CAUSAL", options.causal));
    run_on(backend, with_functions((offsets.empty() ? "" : "packed_") + kernel, options), options.after(arguments));
  };
  std::vector<Given> forward = {o, lse, 0.0};
  std::vector<Given> backward = {o, lse, given(exact.d_o), dq, dk, dv, 0.0};
  if (options.sinks) {
    forward.emplace_back(*options.sinks);
    backward.insert(backward.end(), {given(HostTensor(lse.type(), exact.lse.extents()).fill([](At) { return 0; })),
                                     *options.sinks, dsinks});
  }
  backward.insert(backward.end(), tiles.begin(), tiles.end());
  run("attention", forward);
  run("attention_backward", backward);
  EXPECT_TRUE(matches(o, exact.o.values(), tolerance_of(type) / 2));
  EXPECT_TRUE(matches(lse, exact.lse.values(), tolerance_of(lse.type())));
  EXPECT_TRUE(matches(dq, exact.dq.values(), tolerance_of(type)));
  EXPECT_TRUE(matches(dk, exact.dk.values(), tolerance_of(type)));
  EXPECT_TRUE(matches(dv, exact.dv.values(), tolerance_of(type)));
  if (options.sinks) {
    EXPECT_TRUE(matches(dsinks, exact.dsinks.values(), tolerance_of(type)));
  }
}

void expect_training(const std::string& backend, DType type, Sizes sizes, const Options& options,
                     const std::vector<Given>& tiles = {}) {
  const Definition exact = random_problem(type, sizes, options);
  exact.add_sequence(0, sizes.queries, 0, sizes.keys);
  expect_both_passes(backend, exact, {}, tiles);
}

using Training = BackendTest;
KILN_ON_EVERY_BACKEND(Training);

TEST_P(Training, TakesAWindowACapAndSinks) {
  expect_training(GetParam(), F16, {4, 2, 45, 110, 32, 16},
                  {.causal = true, .window = 21, .softcap = 0.5, .sinks = random(F32, {4}, 5)});
}

TEST_P(Training, TakesACallersFunctionsAndQueriesThatSeeNoKey) {
  expect_training(GetParam(), F32, {2, 1, 70, 30, 24, 24}, {.window = 12, .has_functions = true});
}

TEST_P(Training, KeepsPackedSequencesApart) {
  const std::vector<double> queries = {0, 3, 3, 80, 90, 95}, keys = {0, 20, 25, 110, 114, 114};
  const Definition exact = random_problem(BF16, {2, 1, 95, 114, 16, 16}, {.causal = true});
  for (const HostTensor& x : {exact.k, exact.v}) x.set_bits({0, 0, 22, 3}, from_double(BF16, kNan));  // No query's.
  const HostTensor m = HostTensor(I32, {6}).fill(queries), n = HostTensor(I32, {6}).fill(keys);
  const auto at = [](const HostTensor& offsets, int b) { return static_cast<int64_t>(offsets(b)); };
  for (int b = 0; b < 5; ++b) exact.add_sequence(at(m, b), at(m, b + 1), at(n, b), at(n, b + 1));
  expect_both_passes(GetParam(), exact, {m, n});
}

TEST(Gradients, AreRefusedWhereTheLogSumIsTooCoarse) {
  const HostTensor x = HostTensor(F32, {1, 1, 2, 16}).fill([](At) { return 1000; });
  const HostTensor o(F32, x.extents()), lse(F32, {1, 1, 2});
  run_on("interpreter", "lib:attention", {x, x, x, o, lse});
  const auto gradient = [&] { return HostTensor(F32, x.extents()); };
  EXPECT_THAT(
      [&] {
        run_on("interpreter", "lib:attention_backward", {x, x, x, o, lse, x, gradient(), gradient(), gradient()});
      },
      testing::ThrowsMessage<Error>(HasSubstr("a score is too large")));
}

// Small problems get small tiles, so these are forced. Three stages fit only if the two stores share their buffers.
TEST(Gradients, AreRightInTheTilesOfLargeProblems) {
  expect_training("sm_90a@warps=8 stages=3 producer", BF16, {2, 1, 100, 150, 128, 128}, {.causal = true},
                  {arg("HELD", 128), arg("BM", 64), arg("BN", 64)});
}

/// One sequence's tokens in pages that run backward, with NaN in each slot that is not in use.
HostTensor in_pages(const HostTensor& tokens, DType type, int64_t page, int64_t count) {
  const Extents& shape = tokens.extents();
  return HostTensor(type, {count, shape[1], page, shape[3]}).fill([&](At at) {
    const int64_t token = (count - 1 - at.i) * page + at.k;
    return token < shape[2] ? tokens(0, at.j, token, at.l) : kNan;
  });
}

/// `sizes.keys` is the length, and `sizes.queries` the count of last tokens.
void expect_paged(const std::string& backend, DType type, DType cache, Sizes sizes, int64_t page, Options options) {
  options.causal = true;
  const Definition stored = random_problem(cache, sizes, options);
  const Definition exact(random(type, stored.q.extents(), 1, 3), stored.k, stored.v, options);
  exact.add_sequence(0, sizes.queries, 0, sizes.keys);
  const int64_t count = sizes.keys / page + 2;
  const HostTensor pages = HostTensor(I32, {1, count}).fill([&](At at) { return count - 1 - at.j; });
  const HostTensor lengths = HostTensor(I32, {1}).fill([&](At) { return sizes.keys; });
  const HostTensor o(type, exact.o.extents()), lse(F32, exact.lse.extents());
  run_on(backend, with_functions("paged_attention", options),
         options.after({exact.q, in_pages(exact.k, cache, page, count), in_pages(exact.v, cache, page, count), pages,
                        lengths, o, lse}));
  EXPECT_TRUE(matches(o, exact.o.values(), tolerance_of(type) / 2));
  EXPECT_TRUE(matches(lse, exact.lse.values(), tolerance_of(F32)));
}

void expect_latent(const std::string& backend, int64_t heads, int64_t size, int64_t rope, int64_t length,
                   const std::vector<Given>& tiles = {}) {
  constexpr int64_t kPage = 64;
  const int64_t both = size + rope, count = length / kPage + 1;
  const HostTensor tokens = random(BF16, {1, 1, length, both}, 2);
  const Definition exact(random(BF16, {1, heads, 2, both}, 1, 3), tokens,
                         tokens.view_of({1, 1, length, size}, {0, 0, both, 1}), {.causal = true});
  exact.add_sequence(0, 2, 0, length);
  const HostTensor cache = in_pages(tokens, BF16, kPage, count), o(BF16, exact.o.extents());
  const Extents query_strides = row_major_strides(exact.q.extents()), cache_strides = {kPage * both, both, 1};
  std::vector<Given> arguments = {exact.q.view_of({1, heads, 2, size}, query_strides),
                                  exact.q.view_of({1, heads, 2, rope}, query_strides, size),
                                  cache.view_of({count, kPage, size}, cache_strides),
                                  cache.view_of({count, kPage, rope}, cache_strides, size),
                                  HostTensor(I32, {1, count}).fill([&](At at) { return count - 1 - at.j; }),
                                  HostTensor(I32, {1}).fill([&](At) { return length; }),
                                  o};
  arguments.insert(arguments.end(), tiles.begin(), tiles.end());
  run_on(backend, "lib:latent_attention", arguments);
  EXPECT_TRUE(matches(o, exact.o.values(), tolerance_of(BF16) / 2));
}

using PagedCaches = BackendTest;
KILN_ON_EVERY_BACKEND(PagedCaches);

TEST_P(PagedCaches, SplitALongSequence) { expect_paged(GetParam(), BF16, BF16, {3, 1, 1, 700, 64, 64}, 64, {}); }

TEST_P(PagedCaches, HoldF8InPagesOfAnySize) {
  expect_paged(GetParam(), F16, F8E4M3, {4, 2, 3, 75, 32, 16}, 5, {.window = 40, .softcap = 2, .has_functions = true});
}

TEST_P(PagedCaches, HoldLatentVectors) { expect_latent(GetParam(), 5, 64, 16, 90); }

TEST(PagedCache, RefusesALengthOrAPagePastTheEnd) {
  const HostTensor q = random(F16, {1, 1, 1, 16}, 1), cache = random(F16, {2, 1, 16, 16}, 2);
  const auto decoding = [&](const std::vector<double>& pages, double length) {
    return [=] {
      run_on("interpreter", "lib:paged_attention",
             {q, cache, cache, HostTensor(I32, {1, 2}).fill(pages),
              HostTensor(I32, {1}).fill([=](At) { return length; }), HostTensor(F16, q.extents())});
    };
  };
  EXPECT_THAT(decoding({0, 1}, 33), testing::ThrowsMessage<Error>(HasSubstr("a length is past")));
  EXPECT_THAT(decoding({0, 2}, 17), testing::ThrowsMessage<Error>(HasSubstr("a page is past")));
  EXPECT_NO_THROW(decoding({0, 2}, 16)());
}

TEST(PagedCache, FeedsLatentVectorsToWarpGroups) {
  expect_latent("sm_90a@warps=8 stages=2 cluster=2 producer", 33, 512, 64, 135, {arg("BR", 64), arg("BN", 64)});
}

TEST(SmallCards, TrainAndDecodeWithTheLargestHeads) {
  for (const char* backend : {"sm_50", "sm_86:smem48", "gfx900"}) {
    SCOPED_TRACE(backend);
    expect_training(backend, F32, {1, 1, 9, 20, 256, 256}, {.causal = true});
    expect_paged(backend, F32, F32, {2, 1, 1, 20, 256, 256}, 16, {});
    expect_latent(backend, 4, 512, 64, 20);
  }
}

}  // namespace
}  // namespace kiln::test
