// The causal convolution, its gradients and its update, against the definition in float64.

#include <gmock/gmock.h>

#include "tests/kernels/mamba/tape.h"

namespace kiln::test::tape {
namespace {

using enum DType;
using testing::HasSubstr;

struct Convolution {
  DType type = F32;
  std::int64_t batch = 2;
  std::int64_t channels = 3;
  std::int64_t length = 0;
  std::int64_t width = 4;
  Strides strides = Strides::Rows;
  bool channels_last = false;
  bool plain = false;  ///< with no bias, no SiLU and no states
  DType state_type = type;

  HostTensor state() const { return steps(width - 1, state_type); }
  HostTensor steps(std::int64_t count, std::optional<DType> of = {}) const {
    if (!channels_last) return {of.value_or(type), {batch, channels, count}, strides};
    return HostTensor(of.value_or(type), {batch, count, channels})
        .view_of({batch, channels, count}, {count * channels, 1, channels});
  }
  MaybeTensor unless_plain(const HostTensor& tensor) const { return plain ? MaybeTensor() : tensor; }

  HostTensor x = steps(length).randomize(1);
  HostTensor dy = steps(length).randomize(2);
  HostTensor weight = HostTensor(channels_last ? F32 : type, {channels, width}).randomize(3);
  MaybeTensor bias = unless_plain(HostTensor(weight.type(), {channels}).randomize(4));
  MaybeTensor initial = unless_plain(state().randomize(5));
  MaybeTensor dfinal = unless_plain(state().randomize(6));
  MaybeTensor ids;

  HostTensor y = steps(length);
  HostTensor dx = steps(length);
  HostTensor dweight{sum_type(type), {channels, width}};
  MaybeTensor dbias = unless_plain({sum_type(type), {channels}});
  MaybeTensor final = unless_plain(state());
  MaybeTensor dinitial = unless_plain(state());
};

void expect_as_defined(const Convolution& c) {
  start();
  const Extents state = {c.batch, c.channels, c.width - 1};
  Reals x(c.x);
  Reals weight(c.weight);
  Reals bias({c.channels}, c.bias);
  Reals initial(state, c.initial);
  Reals y(c.y.extents());
  Reals final(state);
  for (std::int64_t b = 0; b < c.batch; ++b) {
    const auto id = [&](std::int64_t t) { return c.ids ? (*c.ids)(b, std::max<std::int64_t>(t, 0)) : 0; };
    for (std::int64_t d = 0; d < c.channels; ++d) {
      const auto seen_from = [&](std::int64_t t, std::int64_t s) {
        return id(s) != id(t) || id(t) < 0 ? Real() : s < 0 ? initial(b, d, s + c.width - 1) : x(b, d, s);
      };
      for (std::int64_t t = 0; t < c.length; ++t) {
        Real sum = bias(d);
        for (std::int64_t k = 0; k < c.width; ++k) sum = sum + weight(d, k) * seen_from(t, t - (c.width - 1) + k);
        if (id(t) >= 0) y(b, d, t) = c.plain ? sum : silu(sum);
      }
      for (std::int64_t k = 0; k < c.width - 1; ++k) {
        final(b, d, k) = seen_from(c.length - 1, c.length - (c.width - 1) + k);
      }
    }
  }
  y.add_gradients(c.dy);
  final.add_gradients(c.dfinal);
  run_backwards();

  const double tolerance = tolerance_of(c.type);
  EXPECT_TRUE(is_close(c.y, y.values(), tolerance));
  EXPECT_TRUE(is_close(c.final, final.values(), 0));
  EXPECT_TRUE(is_close(c.dx, x.gradients(), tolerance));
  EXPECT_TRUE(is_close(c.dinitial, initial.gradients(), tolerance_of(c.state_type)));
  EXPECT_TRUE(is_close(c.dweight, weight.gradients(), tolerance_of(c.dweight.type())));
  EXPECT_TRUE(is_close(c.dbias, bias.gradients(), tolerance_of(c.dweight.type())));
}

class Conv1d : public BackendTest {
 protected:
  static void forward(const Convolution& c, const Argument& tile = absent) {
    run("lib:causal_conv1d", {c.x, c.weight, c.y, given(c.bias), given(c.ids), given(c.initial), given(c.final),
                              arg("SILU", !c.plain), arg("BD", tile)});
  }
  static void backward(const Convolution& c, const Argument& tile = absent) {
    run("lib:causal_conv1d_backward",
        {c.x, c.weight, c.dy, c.dx, c.dweight, given(c.bias), given(c.ids), given(c.initial), given(c.dfinal),
         given(c.dbias), given(c.dinitial), arg("SILU", !c.plain), arg("BD", tile)});
  }
  static void check(const Convolution& c, const Argument& tile = absent) {
    forward(c, tile);
    backward(c, tile);
    expect_as_defined(c);
  }
};
KILN_ON_EVERY_BACKEND(Conv1d);

TEST_P(Conv1d, ChannelsFirst) { check({.type = BF16, .batch = 1, .length = 2056}, 1); }

TEST_P(Conv1d, ChannelsLastInPackedSequencesWithPadding) {
  Convolution c{.type = F16, .channels = 136, .length = 45, .width = 3, .channels_last = true};
  c.ids = HostTensor(I32, {2, 45}).fill([](At at) {
    return at.j == 20 || at.j > 44 - 3 * at.i ? -1 : (at.j > 0) + (at.j > 2) + (at.j > 31) + (at.j > 43);
  });
  const HostTensor numbers = part_of(c.x, 2, 0, 45);
  c.x.fill([&](At at) { return (*c.ids)(at.i, at.k) < 0 ? NAN : numbers(at); });
  check(c, 128);
}

TEST_P(Conv1d, AddsTheWeightsGradientsOverRowsAndStretches) {
  check({.batch = 11, .length = 40, .channels_last = true}, 128);
  check({.batch = 3, .length = 150, .channels_last = true}, 128);
}

TEST_P(Conv1d, TheWidestOnOddRows) { check({.batch = 1, .length = 259, .width = 8, .plain = true}, 8); }

TEST_P(Conv1d, TheNarrowestOnAnyStrides) {
  check({.channels = 9, .length = 11, .width = 2, .strides = Strides::Reversed, .plain = true});
}

TEST_P(Conv1d, F64HasItsOwnAccuracy) { check({.type = F64, .length = 11}, 8); }

// Two of the initial steps pass on to the final state, unrounded.
TEST_P(Conv1d, TheStateMayHaveItsOwnType) {
  const Convolution c{.type = BF16, .length = 1, .state_type = F32};
  check(c, 8);
  const HostTensor y = c.steps(1);
  run("lib:causal_conv1d_update", {c.x, c.weight, *c.initial, y, *c.bias, arg("SILU", true)});
  EXPECT_TRUE(matches(y, c.y.values(), 0x1p-7));
  EXPECT_TRUE(matches(*c.initial, c.final->values()));
}

// Only the newest weight ever meets the last step.
TEST_P(Conv1d, ANaNInTheLastStepReachesOneWeight) {
  const Convolution c{.length = 11, .plain = true};
  set(c.x, {0, 0, 10}, NAN);
  check(c, 8);
  EXPECT_TRUE(std::isfinite(c.dweight(0, 2)));
}

TEST_P(Conv1d, CentredFiltersKeepF64AndMeetNothingPastTheEnds) {
  const HostTensor x = HostTensor(F64, {1, 1, 3}).fill({NAN, 0.1, 0.2});
  const HostTensor weight = HostTensor(F64, {1, 3}).fill({0.3, 0.7, 1.1});
  const HostTensor y(F64, x.extents());
  const HostTensor dweight(F64, {1, 3});
  run("lib:depthwise_conv1d", {x, weight, y});
  EXPECT_TRUE(matches(y, {NAN, NAN, 0.17}, 1e-15));
  run("lib:depthwise_conv1d_backward", {x, weight, HostTensor(F64, {1, 1, 3}).fill({0.1, 0.3, 0.9}), y, dweight});
  EXPECT_TRUE(matches(y, {0.16, 0.59, 0.96}, 1e-15));
  EXPECT_TRUE(matches(dweight, {NAN, NAN, 0.07}, 1e-15));
}

// Chunks shorter than the window pass part of their initial state on, and an empty one all of it. States are in place.
TEST_P(Conv1d, ChunksGiveWhatOneCallDoes) {
  Convolution whole{.batch = 1, .length = 13};
  const std::vector<std::int64_t> cuts = {0, 1, 3, 3, 4, 6, 13};
  std::vector<Convolution> chunks;
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    Convolution c{.batch = 1, .length = cuts[i + 1] - cuts[i], .strides = Strides::Spread};
    c.x = part_of(whole.x, 2, cuts[i], cuts[i + 1], c.strides);
    c.dy = part_of(whole.dy, 2, cuts[i], cuts[i + 1], c.strides);
    if (i > 0) c.initial = chunks.back().final;
    Convolution in_place = c;
    in_place.initial = c.final->fill(c.initial->values());
    forward(in_place, 8);
    put_part(whole.y, 2, cuts[i], c.y);
    chunks.push_back(c);
  }
  whole.dweight.fill([](At) { return 0; });
  whole.dbias->fill([](At) { return 0; });
  for (std::size_t i = chunks.size(); i-- > 0;) {
    Convolution& c = chunks[i];
    if (i + 1 < chunks.size()) c.dfinal = chunks[i + 1].dinitial;
    c.dfinal = c.dinitial->fill(c.dfinal->values());
    backward(c);
    put_part(whole.dx, 2, cuts[i], c.dx);
    whole.dweight.fill([&](At at) { return whole.dweight(at) + c.dweight(at); });
    whole.dbias->fill([&](At at) { return (*whole.dbias)(at) + (*c.dbias)(at); });
  }
  whole.final = chunks.back().final;
  whole.dinitial = chunks.front().dinitial;
  expect_as_defined(whole);
}

TEST_P(Conv1d, ReachesPastTwoToThe31Elements) {
  constexpr std::int64_t kFar = (std::int64_t{1} << 31) + 64;
  Convolution c{.type = BF16, .channels = 1, .length = 16, .width = 2, .plain = true};
  const HostTensor memory = HostTensor::sparse(BF16, {2, 4, 16}, {kFar, 16, 1});
  std::int64_t offset = 0;
  for (HostTensor* tensor : {&c.x, &c.dy, &c.y, &c.dx}) {
    *tensor = memory.view_of({2, 1, 16}, {kFar, 16, 1}, offset).randomize(offset);
    offset += 16;
  }
  check(c, 8);
}

// Rows 0 and 2 of the batch use rows 3 and 1 of the state, and row 1 is padding. Each output takes its input's place.
TEST_P(Conv1d, UpdatesGoOnFromTheState) {
  constexpr std::int64_t kKept = 5;
  const Convolution whole{.type = BF16, .batch = 3, .channels = 130, .length = 14};
  const HostTensor rows = HostTensor(I32, {3}).fill({3, -1, 1});
  forward(whole, 8);
  for (const bool is_ring : {false, true}) {
    const auto place = [&](std::int64_t t, std::int64_t end) { return (is_ring ? t + 2 : t - end + kKept) % kKept; };
    HostTensor state = HostTensor(BF16, {4, 130, kKept}).randomize(7);
    HostTensor expected = part_of(state, 2, 0, kKept);
    const auto keep_latest = [&](const HostTensor& kept, std::int64_t end, std::int64_t count) {
      for (std::int64_t i = 0; i < 2 * whole.channels * count; ++i) {
        const auto [b, d, t] = std::tuple(i % 2 * 2, i / 2 / count, end - 1 - i / 2 % count);
        kept.set_bits({3 - b, d, place(t, end)}, whole.x.bits({b, d, t}));
      }
    };
    keep_latest(state, 5, kKept);
    for (const auto& [first, end] : {std::pair{5, 6}, {6, 8}, {8, 14}}) {
      const HostTensor x = part_of(whole.x, 2, first, end, Strides::Spread);
      const HostTensor positions = HostTensor(I32, {3}).fill({first + 2.0, 0, first + 2.0 + 3 * kKept});
      run("lib:causal_conv1d_update",
          {x, whole.weight, state, x, *whole.bias, is_ring ? Given(positions) : absent, rows, arg("SILU", true)});
      const HostTensor y = part_of(whole.y, 2, first, end);
      EXPECT_TRUE(matches(x, [&](At at) { return at.i == 1 ? 0 : y(at); }, 0x1p-7)) << is_ring << end;
      keep_latest(expected, end, kKept);
      EXPECT_TRUE(matches(state, expected.values())) << is_ring << end;
    }
  }
}

TEST_P(Conv1d, RefusesWhatItCannotDo) {
  const Convolution wide{.length = 4, .width = 9};
  EXPECT_THAT(refusal("lib:causal_conv1d", {wide.x, wide.weight, wide.y}), HasSubstr("the width is 2 to 8"));
  const Convolution c{.length = 1};
  EXPECT_THAT(refusal("lib:causal_conv1d_update", {c.x, c.weight, c.steps(2), c.y}), HasSubstr("at least WIDTH - 1"));
}

}  // namespace
}  // namespace kiln::test::tape
