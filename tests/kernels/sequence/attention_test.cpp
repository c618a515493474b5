// Attention, decoding and the delta rule, against their definitions in float64.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;
using std::int64_t;
using testing::HasSubstr;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

HostTensor random(DType type, const Extents& extents, std::uint64_t seed, double bound = 1) {
  return HostTensor(type, extents).randomize(seed, -bound, bound);
}

// For outputs and values of at most 1: half a unit in the last place for the weights, and as much for the result.
double tolerance_of(DType type) { return type == BF16 ? 0x1p-8 : type == F16 ? 0x1p-11 : type == F32 ? 1e-5 : 1e-14; }

DType sum_type(DType type) { return type == F64 ? F64 : F32; }

HostTensor constant(DType type, const Extents& extents, double value) {
  return HostTensor(type, extents).fill([=](At) { return value; });
}

/// What one query makes of the keys and values that it sees.
struct Row {
  using Channel = std::function<double(int64_t)>;
  using Table = std::function<double(int64_t, int64_t)>;

  Row(int64_t keys, int64_t size, double scale, const Channel& query, const Table& key, const Table& value)
      : output(size) {
    std::vector<double> scores(std::max<int64_t>(keys, 0));
    for (int64_t n = 0; n < keys; ++n) {
      for (int64_t d = 0; d < size; ++d) scores[n] += scale * query(d) * key(n, d);
    }
    if (scores.empty()) return;
    const double top = std::ranges::max(scores);
    double total = 0;
    for (const double score : scores) total += std::exp(score - top);
    log_sum = top + std::log(total);
    for (int64_t n = 0; n < keys; ++n) {
      const double weight = std::exp(scores[n] - top) / total;
      for (int64_t d = 0; d < size; ++d) output[d] += weight * value(n, d);
    }
  }

  std::vector<double> output;
  double log_sum = -std::numeric_limits<double>::infinity();
};

/// `lse` has one element for each row of `o`.
void expect_rows(const HostTensor& o, const HostTensor& lse, const std::function<Row(At)>& row_at) {
  std::vector<double> outputs;
  std::vector<double> log_sums;
  for (int64_t i = 0; i < lse.count(); ++i) {
    const Row row = row_at(lse.position(i));
    outputs.insert(outputs.end(), row.output.begin(), row.output.end());
    log_sums.push_back(to_double(lse.type(), from_double(lse.type(), row.log_sum)));  // which may overflow
  }
  EXPECT_TRUE(matches(o, outputs, tolerance_of(o.type())));
  EXPECT_TRUE(matches(lse, log_sums, tolerance_of(lse.type())));
}

void expect_attention(const std::string& backend, const HostTensor& q, const HostTensor& k, const HostTensor& v,
                      bool causal, double scale = 0, const std::vector<Given>& settings = {}) {
  const Extents& shape = q.extents();
  const HostTensor o(q.type(), shape);
  const HostTensor lse(sum_type(q.type()), {shape[0], shape[1], shape[2]});
  std::vector<Given> arguments = {q, k, v, o, lse, scale, arg("CAUSAL", causal)};
  arguments.insert(arguments.end(), settings.begin(), settings.end());
  run_on(backend, "lib:attention", arguments);
  // Decoded once, since a large test reads each element hundreds of times.
  const auto decoded = [](const HostTensor& x) {
    return [values = x.values(), extents = x.extents()](int64_t b, int64_t h, int64_t n, int64_t d) {
      return values[((b * extents[1] + h) * extents[2] + n) * extents[3] + d];
    };
  };
  expect_rows(o, lse, [&, q = decoded(q), key = decoded(k), v = decoded(v)](At at) {
    const int64_t g = at.j / (shape[1] / k.extents()[1]);
    return Row(
        k.extents()[2] - (causal ? shape[2] - 1 - at.k : 0), shape[3], scale == 0 ? 1 / std::sqrt(shape[3]) : scale,
        [&](auto d) { return q(at.i, at.j, at.k, d); }, [&](auto n, auto d) { return key(at.i, g, n, d); },
        [&](auto n, auto d) { return v(at.i, g, n, d); });
  });
}

struct Sizes {
  int64_t batch, heads, groups, queries, keys, size;
};

void expect_random_attention(const std::string& backend, DType type, Sizes sizes, bool causal,
                             const std::vector<Given>& settings = {}) {
  const Extents keys = {sizes.batch, sizes.groups, sizes.keys, sizes.size};
  expect_attention(backend, random(type, {sizes.batch, sizes.heads, sizes.queries, sizes.size}, 1, 3),
                   random(type, keys, 2, 3), random(type, keys, 3), causal, 0, settings);
}

using Attention = BackendTest;
KILN_ON_EVERY_BACKEND(Attention);

TEST_P(Attention, SharesKeysAmongHeads) { expect_random_attention(GetParam(), F16, {2, 4, 2, 19, 75, 64}, false); }

TEST_P(Attention, IsCausalFromTheLastQuery) {
  expect_random_attention(GetParam(), BF16, {1, 1, 1, 70, 150, 128}, true);
}

TEST_P(Attention, GivesZeroForAQueryThatSeesNoKey) {
  expect_random_attention(GetParam(), F16, {1, 1, 1, 140, 9, 40}, true);
}

TEST_P(Attention, TakesHeadsOf256) { expect_random_attention(GetParam(), F16, {1, 1, 1, 5, 40, 256}, false); }

TEST_P(Attention, TakesScoresThatAreAllFarBelowZero) {
  const HostTensor q = HostTensor(F16, {1, 1, 3, 16}).fill([](At) { return 125; });
  const HostTensor k = HostTensor(F16, {1, 1, 70, 16}).fill([](At) { return -100; });
  expect_attention(GetParam(), q, k, random(F16, {1, 1, 70, 16}, 1), false, 0.5);
}

TEST_P(Attention, TakesHugeScores) {
  for (const auto& [type, value] : {std::pair{F16, 20000.0}, {BF16, 133120.0}, {BF16, 1e25}, {BF16, -3e38}}) {
    const HostTensor q = constant(type, {1, 1, 2, 16}, std::abs(value));
    const HostTensor k =
        HostTensor(type, {1, 1, 20, 16}).fill([&, value = value](At at) { return value / (1 + at.k % 3); });
    expect_attention(GetParam(), q, k, random(type, k.extents(), 1), false);
    expect_attention(GetParam(), q, constant(type, {1, 1, 1, 16}, value), constant(type, {1, 1, 1, 16}, 1), false);
  }
}

TEST_P(Attention, TakesValuesWhoseSumOverflows) {
  const HostTensor zeros = constant(BF16, {1, 1, 20, 16}, 0);
  expect_attention(GetParam(), zeros, zeros, constant(BF16, zeros.extents(), 3e38), false);
}

TEST_P(Attention, HidesLaterKeysAndValuesEvenIfTheyAreNan) {
  const HostTensor q = random(F16, {1, 2, 26, 16}, 1);
  const HostTensor k = random(F16, {1, 2, 20, 16}, 2);
  const HostTensor v = random(F16, k.extents(), 3);
  k.set_bits({0, 0, 11, 3}, from_double(F16, kNan));
  v.set_bits({0, 1, 9, 5}, from_double(F16, kNan));
  v.set_bits({0, 1, 17, 0}, from_double(F16, std::numeric_limits<double>::infinity()));
  expect_attention(GetParam(), q, k, v, true);
}

TEST_P(Attention, KeepsTheAccuracyOfF64) { expect_random_attention(GetParam(), F64, {1, 1, 1, 5, 40, 24}, true); }

TEST_P(Attention, RefusesOffsetsThatFallOrPassTheEnd) {
  const HostTensor x = random(F16, {1, 4, 32}, 1);
  const HostTensor good = HostTensor(I32, {4}).fill({0, 1, 2, 4});
  for (const std::vector<double>& ends : {std::vector<double>{0, 3, 1, 2}, {-1, 1, 2, 4}, {0, 1, 2, 2e9}}) {
    const HostTensor bad = HostTensor(I32, {4}).fill(ends);
    EXPECT_THAT(refusal("lib:packed_attention", {x, x, x, good, bad, HostTensor(F16, x.extents())}),
                HasSubstr("never fall"));
    EXPECT_THAT(refusal("lib:packed_attention", {x, x, x, bad, good, HostTensor(F16, x.extents())}),
                HasSubstr("never fall"));
  }
}

TEST_P(Attention, KeepsPackedSequencesApart) {
  const HostTensor query_offsets = HostTensor(I32, {6}).fill({0, 3, 3, 140, 150, 155});
  const HostTensor key_offsets = HostTensor(I32, {6}).fill({0, 40, 45, 190, 194, 194});
  const HostTensor q = random(F16, {2, 155, 32}, 1, 3);
  const HostTensor k = random(F16, {1, 194, 32}, 2, 3);
  const HostTensor clean = random(F16, {1, 194, 32}, 3);
  // The second sequence has no query, so nothing may read its values. The third's first queries do not see its NaN.
  const HostTensor v =
      HostTensor(F16, {1, 194, 32}).fill([&](At at) { return at.j / 5 == 8 || at.j == 187 ? kNan : clean(at); });
  for (const bool causal : {false, true}) {
    const HostTensor o(F16, {2, 155, 32});
    const HostTensor lse(F32, {2, 155});
    run("lib:packed_attention", {q, k, v, query_offsets, key_offsets, o, lse, 0.25, arg("CAUSAL", causal)});
    expect_rows(o, lse, [&](At at) {
      int b = 0;
      while (query_offsets(b + 1) <= static_cast<double>(at.j)) ++b;
      const auto first = static_cast<int64_t>(key_offsets(b));
      const int64_t later_queries = static_cast<int64_t>(query_offsets(b + 1)) - 1 - at.j;
      return Row(
          static_cast<int64_t>(key_offsets(b + 1)) - first - (causal ? later_queries : 0), 32, 0.25,
          [&](auto d) { return q(at.i, at.j, d); }, [&](auto n, auto d) { return k(0, first + n, d); },
          [&](auto n, auto d) { return v(0, first + n, d); });
    });
  }
}

// Small problems get small tiles, so these are forced: the tiles that large ones get, with every stage reused.
TEST(LargeTiles, OverlapProductsWithTheSoftmax) {
  const std::vector<Given> tiles = {arg("BM", 128), arg("BN", 64)};
  expect_random_attention("sm_90a@warps=8 stages=3 cluster=1 producer", BF16, {1, 1, 1, 300, 420, 128}, true, tiles);
  expect_random_attention("sm_90a@warps=8 stages=3 cluster=2 producer", F16, {1, 1, 1, 260, 400, 64}, false, tiles);
}

TEST(LargeTiles, RunOnAGpu) {
  if (const auto reason = why_unavailable("gpu")) GTEST_SKIP() << *reason;
  for (const bool causal : {false, true}) {
    expect_random_attention("gpu", BF16, {2, 12, 3, 700, 260, 128}, causal);
    expect_random_attention("gpu", F16, {1, 2, 1, 300, 900, 128}, causal, {arg("BM", 128), arg("BN", 64)});
    expect_random_attention("gpu", BF16, {1, 1, 1, 300, 500, 256}, causal, {arg("BM", 128), arg("BN", 32)});
  }
}

TEST(Refusals, NameWhatIsWrongWithAttention) {
  const auto refusal = [](int64_t groups, double scale) {
    const HostTensor q = random(F16, {1, 3, 2, 16}, 1);
    const HostTensor k = random(F16, {1, groups, 2, 16}, 2);
    return
        [=] { run_on("interpreter", "lib:attention", {q, k, k, HostTensor(F16, q.extents()), arg("scale", scale)}); };
  };
  EXPECT_THAT(refusal(2, 1), testing::ThrowsMessage<Error>(HasSubstr("a multiple of the key heads")));
  EXPECT_THAT(refusal(0, 1), testing::ThrowsMessage<Error>(HasSubstr("a multiple of the key heads")));
  EXPECT_THAT(refusal(1, -1), testing::ThrowsMessage<Error>(HasSubstr("scale is positive")));
}

/// A cache whose pages are out of order, with NaN for the scale of every token past a sequence's end.
struct Cache {
  Cache(const std::vector<double>& ends, int64_t groups, int64_t page, int64_t size)
      : batch(std::ssize(ends)),
        page(page),
        width(static_cast<int64_t>(std::ranges::max(ends)) / page + 1),
        lengths(HostTensor(I32, {batch}).fill(ends)),
        pages(HostTensor(I32, {batch, width}).fill([&](At at) { return (width - 1 - at.j) * batch + at.i; })),
        k(HostTensor(I8, {batch * width, groups, page, size}).randomize(1, -128, 127)),
        v(HostTensor(I8, k.extents()).randomize(2, -128, 127)),
        k_scale(scales(3, 3.0 / 128)),
        v_scale(scales(4, 1.0 / 128)) {}

  HostTensor scales(std::uint64_t seed, double most) const {
    const HostTensor all = HostTensor(F32, {batch * width, k.extents()[1], page}).randomize(seed, most / 4, most);
    return HostTensor(F32, all.extents()).fill([&](At at) {
      const int64_t token = (width - 1 - at.i / batch) * page + at.k;
      return static_cast<double>(token) < lengths(at.i % batch) ? all(at) : kNan;
    });
  }

  void decode(const std::string& backend, const HostTensor& q, const HostTensor& o, const HostTensor& lse) const {
    run_on(backend, "lib:decode_attention", {q, k, v, k_scale, v_scale, pages, lengths, o, lse});
  }

  void expect_decoded(const std::string& backend, DType type, int64_t heads, int64_t rows,
                      double unit = 0x1p-12) const {
    const int64_t size = k.extents()[3];
    // Queries are exact if none of a row's elements has bits below 2^-13 of its largest.
    const HostTensor steps = HostTensor(I32, {batch, heads, rows, size}).randomize(5, -8191, 8191);
    const HostTensor q = HostTensor(type, steps.extents()).fill([&](At at) { return steps(at) * unit; });
    const HostTensor o(type, q.extents());
    const HostTensor lse(F32, {batch, heads, rows});
    decode(backend, q, o, lse);
    expect_rows(o, lse, [&](At at) {
      const int64_t g = at.j / (heads / k.extents()[1]);
      const auto table = [&](const HostTensor& bytes, const HostTensor& scale) {
        return [&](int64_t n, int64_t d) {
          const auto place = static_cast<int64_t>(pages(at.i, n / page));
          return bytes(place, g, n % page, d) * scale(place, g, n % page);
        };
      };
      return Row(
          static_cast<int64_t>(lengths(at.i)) - (rows - 1 - at.k), size, 1 / std::sqrt(size),
          [&](auto d) { return q(at.i, at.j, at.k, d); }, table(k, k_scale), table(v, v_scale));
    });
  }

  int64_t batch, page, width;
  HostTensor lengths, pages, k, v, k_scale, v_scale;
};

using Decoding = BackendTest;
KILN_ON_EVERY_BACKEND(Decoding);

TEST_P(Decoding, SplitsLongSequencesAndSkipsEmptyOnes) {
  Cache({530, 0, 1}, 1, 64, 128).expect_decoded(GetParam(), BF16, 2, 1);
}

TEST_P(Decoding, IsCausalAmongSeveralQueries) { Cache({37, 2}, 2, 16, 48).expect_decoded(GetParam(), F16, 6, 3); }

TEST_P(Decoding, TakesHugeScoresAndHidesLaterTokens) {
  const Cache cache({37, 2}, 2, 16, 48);
  cache.expect_decoded(GetParam(), F16, 6, 3, 4);
  cache.k_scale.set_bits({0, 0, 4}, from_double(F32, kNan));  // of the first sequence's last token
  cache.v_scale.set_bits({0, 1, 4}, from_double(F32, kNan));
  cache.expect_decoded(GetParam(), F16, 6, 3, 0);
}

TEST_P(Decoding, RefusesALengthOrAPagePastTheEnd) {
  for (const bool is_page : {false, true}) {
    const Cache cache({37, 2}, 2, 16, 48);
    (is_page ? cache.pages : cache.lengths).set_bits({}, 49);
    const HostTensor q = random(F16, {2, 6, 3, 48}, 1);
    const auto decode = [&] { cache.decode(GetParam(), q, HostTensor(F16, q.extents()), HostTensor(F32, {2, 6, 3})); };
    EXPECT_THAT(decode, testing::ThrowsMessage<Error>(HasSubstr(is_page ? "a page is past" : "a length is past")));
  }
}

TEST(LongContexts, DecodeOnAGpu) {
  if (const auto reason = why_unavailable("gpu")) GTEST_SKIP() << *reason;
  Cache({131072}, 1, 128, 128).expect_decoded("gpu", BF16, 4, 1);
  Cache({3000, 17, 4096}, 2, 32, 64).expect_decoded("gpu", F16, 8, 8);
}

// Over one token, the logarithm of the sum is just the scaled integer product.
TEST(IntegerProducts, HaveTheSameBitsWithAndWithoutDp4a) {
  const Cache cache({1, 1}, 1, 16, 64);
  const HostTensor q = random(F16, {2, 8, 1, 64}, 1);
  const auto scores_on = [&](const char* backend) {
    HostTensor lse(F32, {2, 8, 1});
    cache.decode(backend, q, HostTensor(F16, q.extents()), lse);
    return lse;
  };
  const HostTensor expected = scores_on("sm_60");
  for (const char* backend : {"sm_61", "sm_80", "gfx900", "gfx906", "gfx942"})
    EXPECT_TRUE(matches_bits(scores_on(backend), [&](At at) { return expected.bits(at); })) << backend;
}

void expect_delta_step(const std::string& backend, int64_t keys, int64_t values, bool normalize,
                       const std::vector<double>& indices, DType type = BF16, DType state_type = F32,
                       double bound = 0.25) {
  const int64_t batch = indices.empty() ? 1 : std::ssize(indices);
  const HostTensor q = random(type, {batch, 1, keys}, 1, bound);
  const HostTensor k = random(type, {batch, 1, keys}, 2, bound);
  const HostTensor v = random(type, {batch, 2, values}, 3);
  const HostTensor g = HostTensor(sum_type(type), {batch, 2, keys}).randomize(4, -3, 0);
  g.set_bits({}, from_double(g.type(), -std::numeric_limits<double>::infinity()));
  const HostTensor beta = HostTensor(g.type(), {batch, 2}).randomize(5, 0, 1);
  const HostTensor state = random(state_type, {batch, 2, keys, values}, 6);
  const HostTensor o(type, v.extents());
  std::vector<double> states = state.values();
  std::vector<double> outputs(o.count());
  for (int64_t i = 0; i < o.count(); ++i) {
    const At at = o.position(i);
    const int64_t slot = indices.empty() ? at.i : static_cast<int64_t>(indices[at.i]);
    if (slot < 0) continue;
    const auto norm = [&](const HostTensor& x) {
      double squares = 1e-6;
      for (int64_t d = 0; d < keys; ++d) squares += x(at.i, 0, d) * x(at.i, 0, d);
      return normalize ? std::sqrt(squares) : 1;
    };
    const double key_norm = norm(k);
    const double query_norm = norm(q);
    const auto cell = [&](int64_t d) -> double& { return states[((slot * 2 + at.j) * keys + d) * values + at.k]; };
    double error = v(at);
    for (int64_t d = 0; d < keys; ++d) {
      cell(d) *= std::exp(g(at.i, at.j, d));
      error -= cell(d) * k(at.i, 0, d) / key_norm;
    }
    for (int64_t d = 0; d < keys; ++d) {
      cell(d) += beta(at.i, at.j) * error * k(at.i, 0, d) / key_norm;
      outputs[i] += cell(d) * q(at.i, 0, d) / query_norm / std::sqrt(keys);
    }
  }
  std::vector<Given> arguments = {q, k, v, g, beta, state, o};
  if (!indices.empty()) arguments.emplace_back(HostTensor(I32, {batch}).fill(indices));
  arguments.emplace_back(arg("NORMALIZE", normalize));
  run_on(backend, "lib:delta_step", arguments);
  EXPECT_TRUE(matches(state, states, state_type == F32 ? 2e-6 : tolerance_of(state_type)));
  EXPECT_TRUE(matches(o, outputs, tolerance_of(type) / 8));  // They are below 1/4.
}

using DeltaRule = BackendTest;
KILN_ON_EVERY_BACKEND(DeltaRule);

TEST_P(DeltaRule, UpdatesTheStateInPlace) { expect_delta_step(GetParam(), 128, 128, false, {}); }

TEST_P(DeltaRule, NormalizesAndFindsStatesByIndex) { expect_delta_step(GetParam(), 24, 41, true, {2, -1, 0}); }

TEST_P(DeltaRule, TakesAStateInBf16AndHugeKeys) { expect_delta_step(GetParam(), 24, 41, true, {}, BF16, BF16, 1e30); }

TEST_P(DeltaRule, KeepsTheAccuracyOfF64) { expect_delta_step(GetParam(), 24, 9, true, {}, F64, F64); }

TEST_P(DeltaRule, RefusesAnIndexPastTheEnd) {
  const HostTensor x = random(BF16, {1, 1, 8}, 1);
  EXPECT_THAT(
      refusal("lib:delta_step", {x, x, x, random(F32, {1, 1, 8}, 2), random(F32, {1, 1}, 3),
                                 random(F32, {2, 1, 8, 8}, 4), HostTensor(BF16, x.extents()), constant(I32, {1}, 2)}),
      HasSubstr("a state index is past"));
}

TEST(SmallCards, RunTheLargestHeads) {
  for (const char* backend : {"sm_50", "sm_70", "sm_75", "gfx900"}) {
    SCOPED_TRACE(backend);
    expect_random_attention(backend, F16, {1, 1, 1, 3, 20, 256}, true);
    Cache({20}, 1, 16, 256).expect_decoded(backend, F16, 1, 1);
    expect_delta_step(backend, 128, 128, true, {});
  }
}

}  // namespace
}  // namespace kiln::test
