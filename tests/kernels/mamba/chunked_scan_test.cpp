// Mamba-2's scan, its gradients and its update, against the recurrence in float64, one step at a time.

#include <gmock/gmock.h>

#include "tests/kernels/mamba/tape.h"

namespace kiln::test::tape {
namespace {

using enum DType;

struct Scan {
  DType type = F32;
  std::int64_t batch = 1;
  std::int64_t length = 0;
  std::int64_t heads = 2;
  std::int64_t groups = 1;
  std::int64_t channels = 5;
  std::int64_t states = 3;
  std::int64_t skip_columns = 1;
  std::optional<std::int64_t> chunk = 16;  ///< or the compiler's choice
  Strides strides = Strides::Rows;
  bool plain = false;  ///< with nothing that is optional
  double dt_min = plain ? 0 : 0.0625;
  double dt_max = plain ? INFINITY : 0.25;
  DType wide = sum_type(type);

  HostTensor like_x() const { return {type, {batch, length, heads, channels}, strides}; }
  HostTensor like_b() const { return {type, {batch, length, groups, states}, strides}; }
  HostTensor like_state() const { return {wide, {batch, heads, channels, states}, strides}; }
  MaybeTensor unless_plain(const HostTensor& tensor) const { return plain ? MaybeTensor() : tensor; }

  HostTensor x = like_x().randomize(1);
  HostTensor dt = HostTensor(type, {batch, length, heads}, strides).randomize(2, plain ? 0.01 : -3, plain ? 0.2 : -1);
  HostTensor a = HostTensor(wide, {heads}).randomize(3, -0.4, -0.05);
  HostTensor b = like_b().randomize(4);
  HostTensor c = like_b().randomize(5);
  HostTensor dy = like_x().randomize(6);
  MaybeTensor d = unless_plain(HostTensor(wide, {heads, skip_columns}).randomize(7));
  MaybeTensor z = unless_plain(like_x().randomize(8, -3, 3));
  MaybeTensor bias = unless_plain(HostTensor(wide, {heads}).randomize(9, -0.2, 0.2));
  MaybeTensor initial = unless_plain(like_state().randomize(10));
  MaybeTensor dfinal = unless_plain(like_state().randomize(11));
  MaybeTensor ids;

  HostTensor y = like_x();
  HostTensor dx = like_x();
  HostTensor ddt{type, dt.extents(), strides};
  HostTensor da{wide, {heads}};
  HostTensor db = like_b();
  HostTensor dc = like_b();
  MaybeTensor dd = unless_plain({wide, {heads, skip_columns}});
  MaybeTensor dz = unless_plain(like_x());
  MaybeTensor dbias = unless_plain({wide, {heads}});
  MaybeTensor final = unless_plain(like_state());
  MaybeTensor dinitial = unless_plain(like_state());
};

class Reference {
 public:
  explicit Reference(const Scan& scan) : s_((start(), scan)) {
    for (std::int64_t i = 0; i < s_.batch * s_.heads; ++i) {
      for (std::int64_t t = 0; t < s_.length; ++t) take_step(i / s_.heads, t, i % s_.heads);
    }
  }

  void expect_outputs() const {
    EXPECT_TRUE(is_close(s_.y, y_.values(), tolerance_));
    EXPECT_TRUE(is_close(s_.final, state_.values(), tolerance_));
  }

  void expect_gradients() const {
    y_.add_gradients(s_.dy);
    state_.add_gradients(s_.dfinal);
    run_backwards();
    const std::vector<std::tuple<const char*, MaybeTensor, const Reals*>> gradients = {
        {"x", s_.dx, &x_},
        {"dt", s_.ddt, &dt_},
        {"A", s_.da, &a_},
        {"B", s_.db, &b_},
        {"dt_bias", s_.dbias, &bias_},
        {"C", s_.dc, &c_},
        {"D", s_.dd, &d_},
        {"z", s_.dz, &z_},
        {"initial_state", s_.dinitial, &initial_}};
    for (const auto& [name, actual, input] : gradients) {
      EXPECT_TRUE(is_close(actual, input->gradients(), tolerance_)) << name;
    }
  }

 private:
  void take_step(std::int64_t b, std::int64_t t, std::int64_t h) {
    const std::int64_t g = h * s_.groups / s_.heads;
    Real step = s_.plain ? dt_(b, t, h) : log1p(exp(dt_(b, t, h) + bias_(h)));
    if (step.value < s_.dt_min || step.value > s_.dt_max) step = std::clamp(step.value, s_.dt_min, s_.dt_max);
    const bool starts = s_.ids && t > 0 && (*s_.ids)(b, t) != (*s_.ids)(b, t - 1);
    const Real decay = exp(step * a_(h));
    for (std::int64_t p = 0; p < s_.channels; ++p) {
      const Real input = step * x_(b, t, h, p);
      Real output = d_(h, p % s_.skip_columns) * x_(b, t, h, p);
      for (std::int64_t n = 0; n < s_.states; ++n) {
        state_(b, h, p, n) = (starts ? 0 : decay * state_(b, h, p, n)) + input * b_(b, t, g, n);
        output = output + state_(b, h, p, n) * c_(b, t, g, n);
      }
      y_(b, t, h, p) = s_.z ? output * silu(z_(b, t, h, p)) : output;
    }
  }

  const Scan& s_;
  double tolerance_ = tolerance_of(s_.type);
  Reals x_{s_.x};
  Reals dt_{s_.dt};
  Reals a_{s_.a};
  Reals b_{s_.b};
  Reals c_{s_.c};
  Reals d_{{s_.heads, s_.skip_columns}, s_.d};
  Reals z_{s_.x.extents(), s_.z};
  Reals bias_{{s_.heads}, s_.bias};
  Reals initial_{{s_.batch, s_.heads, s_.channels, s_.states}, s_.initial};
  Reals state_ = initial_;
  Reals y_{s_.x.extents()};
};

class ChunkedScan : public BackendTest {
 protected:
  static Argument chunk_of(const Scan& s) { return arg("CHUNK", s.chunk ? Argument(*s.chunk) : absent); }
  static void forward(const Scan& s) {
    run("lib:chunked_scan",
        {s.x, s.dt, s.a, s.b, s.c, s.y, given(s.d), given(s.z), given(s.bias), given(s.ids), given(s.initial),
         given(s.final), s.dt_min, s.dt_max, arg("SOFTPLUS", !s.plain), chunk_of(s)});
  }
  static void backward(const Scan& s) {
    std::vector<Given> arguments = {s.x, s.dt, s.a, s.b, s.c, s.dy, s.dx, s.ddt, s.da, s.db, s.dc};
    for (const MaybeTensor& tensor : {s.d, s.z, s.bias, s.ids, s.initial, s.dfinal, s.dd, s.dz, s.dbias, s.dinitial}) {
      arguments.push_back(given(tensor));
    }
    arguments.insert(arguments.end(), {s.dt_min, s.dt_max, arg("SOFTPLUS", !s.plain), chunk_of(s)});
    run("lib:chunked_scan_backward", arguments);
  }
  // Scans of one variant share its code, if the passes do not take turns.
  static void check_all(const std::vector<Scan>& scans) {
    for (const Scan& s : scans) forward(s);
    for (const Scan& s : scans) backward(s);
    for (const Scan& s : scans) {
      SCOPED_TRACE(&s - scans.data());
      const Reference reference(s);
      reference.expect_outputs();
      reference.expect_gradients();
    }
  }
  static void check(const Scan& s) { check_all({s}); }
};
KILN_ON_EVERY_BACKEND(ChunkedScan);

TEST_P(ChunkedScan, MambasOwnHeads) {
  check({.type = BF16, .length = 131, .heads = 1, .channels = 64, .states = 128, .chunk = {}, .plain = true});
}

TEST_P(ChunkedScan, TheMostStatesFitInF32) {
  check({.length = 20, .heads = 1, .channels = 16, .states = 256, .chunk = {}, .plain = true});
}

// Five heads to a group make two teams, and 24 channels two strips.
TEST_P(ChunkedScan, PackedSequencesWithEveryOption) {
  Scan s{
      .type = F16, .batch = 2, .length = 37, .heads = 10, .groups = 2, .channels = 24, .states = 8, .skip_columns = 24};
  s.ids = HostTensor(I32, {2, 37}).fill([](At at) {
    return at.i == 0 ? 7 + (at.j > 4) + (at.j > 5) + (at.j > 31) : (at.j > 20) * 3;
  });
  check(s);
}

// Few heads with many chunks run in pieces side by side. A sequence starts within one, and runs through the rest.
TEST_P(ChunkedScan, LongSequencesShareOutTheirChunks) {
  Scan s{.type = BF16, .length = 1545, .heads = 1, .channels = 64, .states = 16, .chunk = {}};
  s.a.randomize(3, -0.02, -0.01);
  s.ids = HostTensor(I32, {1, s.length}).fill([&](At at) { return 2 * at.j > s.length; });
  check(s);
}

// The gradient of A is tiny here beside the terms that cancel in a careless sum, and is checked on its own scale.
TEST_P(ChunkedScan, StrongDecayKeepsGradientsRight) {
  for (const std::int64_t length : {255, 257}) {
    Scan s{.length = length, .strides = Strides::Reversed, .plain = true};
    s.dt.randomize(2, 0.5, 1);
    s.a.fill({-20, -3000});
    check(s);
  }
}

// One step erases the state, and those after it decay by 1 / e each.
Scan with_a_cliff(DType type) {
  Scan s{.type = type, .length = 70, .heads = 1, .chunk = 64, .plain = true};
  s.a.fill({-0x1p20});
  s.dt.fill([](At at) { return at.j % 30 == 0 ? 100 : 0x1p-20; });
  s.x.fill([&](At at) { return at.j % 30 == 0 ? 0 : 1000 * s.x(at); });
  return s;
}

TEST_P(ChunkedScan, ASteepStepLeavesTheDecaysAfterItRight) {
  Scan impulse = with_a_cliff(F32);
  impulse.a.fill({-1e6});
  impulse.dt.fill([](At at) { return at.j == 0 ? 100 : 1e-6; });
  impulse.x.fill([](At at) { return at.j == 1; });
  for (HostTensor* tensor : {&impulse.b, &impulse.c}) tensor->fill([](At) { return 1; });
  Scan many = with_a_cliff(F32);
  many.dt.fill([](At at) { return at.j < 55 ? 1e-4 : 0.7e-6; });
  many.x.fill([&](At at) { return at.j < 55 ? 0 : many.x(at); });
  check_all({impulse, with_a_cliff(F32), many});
  EXPECT_NEAR(impulse.y(0, 4) / impulse.y(0, 1), 0.049787, 1e-6);
}

TEST_P(ChunkedScan, ANaNReachesNoEarlierStepAndAnInfiniteRateForgets) {
  Scan ones{.length = 70, .heads = 1, .states = 1, .chunk = 64, .plain = true};
  for (HostTensor* tensor : {&ones.x, &ones.dt, &ones.b, &ones.c}) tensor->fill([](At) { return 1; });
  multiply(ones.a, 0);
  set(ones.x, {0, 63}, NAN);
  forward(ones);
  EXPECT_TRUE(matches(ones.y, [](At at) { return at.j >= 63 && at.l == 0 ? NAN : static_cast<double>(at.j + 1); }));

  set(ones.x, {0, 63}, 1);
  ones.a.fill({-INFINITY});
  forward(ones);
  EXPECT_TRUE(matches(ones.y, [](At) { return 1; }));
}

// Row 0 has three sequences, of which the second holds the bad number.
TEST_P(ChunkedScan, WhatIsNotFiniteStaysInItsSequence) {
  std::vector<Scan> scans;
  for (const auto input : {&Scan::x, &Scan::dt, &Scan::b, &Scan::c, &Scan::dy}) {
    Scan& s = scans.emplace_back(Scan{.batch = 2, .length = 35});
    s.ids = HostTensor(I32, {2, 35}).fill([](At at) { return (at.j > 18) + (at.j > 26); });
    set(s.*input, {0, 22}, input == &Scan::b ? INFINITY : NAN);
  }
  check_all(scans);
}

// A chunk's growth overflows, but the state is 0 until near the end.
TEST_P(ChunkedScan, GrowthLeavesZerosAsTheyAre) {
  Scan s{.length = 60, .heads = 1, .chunk = 64, .plain = true};
  s.a.fill({20});
  s.x.fill([&](At at) { return at.j < 55 ? 0 : s.x(at); });
  forward(s);
  Reference(s).expect_outputs();
}

// The state and the products of B and C are far above the range of f16, or far below it, and every result is within it.
TEST_P(ChunkedScan, IntermediatesMayLeaveTheRangeOfF16) {
  std::vector<Scan> scans;
  for (const auto& [x, b, c, dy] : {std::array{0x1p12, 0x1p12, 0x1p-12, 0x1p-10},
                                    {0x1p-12, 0x1p12, 0x1p12, 0x1p-12},
                                    {0x1p-10, 0x1p-10, 0x1p12, 0x1p12},
                                    {0x1p12, 0x1p-10, 0x1p-10, 0x1p12}}) {
    const Scan& s = scans.emplace_back(Scan{.type = F16, .length = 40, .heads = 1, .plain = true});
    for (const auto& [tensor, factor] : {std::pair{s.x, x}, {s.b, b}, {s.c, c}, {s.dy, dy}}) multiply(tensor, factor);
  }
  check_all(scans);
}

TEST_P(ChunkedScan, F64HasItsOwnAccuracy) { check({.type = F64, .length = 37, .dt_min = 0.07, .dt_max = 0.3}); }

// Each call updates the state, or its gradient, in place.
TEST_P(ChunkedScan, SeveralCallsGiveWhatOneDoes) {
  Scan whole{.length = 300};
  const std::vector<std::int64_t> cuts = {0, 19, 19, 20, 300};
  std::vector<Scan> calls;
  for (std::size_t i = 0; i + 1 < cuts.size(); ++i) {
    Scan s{.length = cuts[i + 1] - cuts[i], .strides = Strides::Spread};
    for (const auto input : {&Scan::x, &Scan::dt, &Scan::b, &Scan::c, &Scan::dy}) {
      s.*input = part_of(whole.*input, 1, cuts[i], cuts[i + 1], s.strides);
    }
    s.z = part_of(*whole.z, 1, cuts[i], cuts[i + 1], s.strides);
    if (i > 0) s.initial = calls.back().final;
    calls.push_back(s);
    s.initial = s.final->fill(s.initial->values());
    forward(s);
  }
  for (std::size_t i = calls.size(); i-- > 0;) {
    Scan& s = calls[i];
    if (i + 1 < calls.size()) s.dfinal = calls[i + 1].dinitial;
    s.dfinal = s.dinitial->fill(s.dfinal->values());
    backward(s);
    for (const auto output : {&Scan::y, &Scan::dx, &Scan::ddt, &Scan::db, &Scan::dc}) {
      put_part(whole.*output, 1, cuts[i], s.*output);
    }
    put_part(*whole.dz, 1, cuts[i], *s.dz);
    for (auto [sum, part] : {std::pair{whole.da, s.da}, {*whole.dd, *s.dd}, {*whole.dbias, *s.dbias}}) {
      sum.fill([&](At at) { return (i + 1 < calls.size() ? sum(at) : 0) + part(at); });
    }
  }
  whole.final = calls.back().final;
  whole.dinitial = calls.front().dinitial;
  const Reference reference(whole);
  reference.expect_outputs();
  reference.expect_gradients();
}

// The sequence is row 1 of a batch whose row 0 is padding, and has row 2 of the state.
TEST_P(ChunkedScan, UpdatesTakeTheSameSteps) {
  Scan s{.type = BF16, .length = 3, .heads = 4, .groups = 2, .channels = 20, .states = 40};
  const HostTensor state =
      HostTensor(F32, {3, 4, 20, 40}).fill([&](At at) { return (*s.initial)(0, at.j, at.k, at.l); });
  const HostTensor rows = HostTensor(I32, {2}).fill({-1, 2});
  for (std::int64_t t = 0; t < s.length; ++t) {
    const auto step_of = [&](const HostTensor& whole) {
      Extents extents(whole.extents().begin() + 1, whole.extents().end());
      extents[0] = 2;
      return HostTensor(whole.type(), extents).fill([&](At at) { return whole(0, t, at.j, at.k); });
    };
    const HostTensor y(BF16, {2, 4, 20});
    run("lib:chunked_scan_update", {step_of(s.x), step_of(s.dt), s.a, step_of(s.b), step_of(s.c), state, y, *s.d,
                                    step_of(*s.z), *s.bias, rows, s.dt_min, s.dt_max, arg("SOFTPLUS", true)});
    EXPECT_TRUE(matches(y, [&](At at) { return at.i == 0 ? 0 : y(at); }));
    s.y.fill([&](At at) { return at.j == t ? y(1, at.k, at.l) : s.y(at); });
  }
  EXPECT_TRUE(matches(state, [&](At at) { return at.i == 2 ? state(at) : (*s.initial)(0, at.j, at.k, at.l); }));
  s.final->fill([&](At at) { return state(2, at.j, at.k, at.l); });
  Reference(s).expect_outputs();
}

TEST_P(ChunkedScan, RefusesGroupsThatDoNotDivideTheHeads) {
  const Scan s{.length = 1, .heads = 3, .groups = 2};
  EXPECT_THAT(refusal("lib:chunked_scan", {s.x, s.dt, s.a, s.b, s.c, s.y}),
              testing::HasSubstr("the groups must divide the heads"));
}

}  // namespace
}  // namespace kiln::test::tape
