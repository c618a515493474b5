// LayerNorm and RMSNorm with their gradients, against the definition in float64.

#include <gmock/gmock.h>

#include "tests/kernels/mamba/tape.h"

namespace kiln::test::tape {
namespace {

using enum DType;

constexpr double kEpsilon = 1e-3;

enum class Gate : std::uint8_t { None, First, Last };

struct Normalisation {
  DType type = F32;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::int64_t group = columns;
  bool rms = false;
  Gate gate = Gate::None;
  bool has_residual = false;
  Strides strides = Strides::Rows;

  HostTensor matrix(DType of) const { return {of, {rows, columns}, strides}; }
  static MaybeTensor only_if(bool wanted, const HostTensor& tensor) { return wanted ? tensor : MaybeTensor(); }

  HostTensor x = matrix(type).randomize(1, 0, 2);
  HostTensor dy = matrix(type).randomize(2);
  HostTensor weight = HostTensor(has_residual ? F32 : type, {columns}).randomize(3);
  MaybeTensor bias = only_if(!rms, HostTensor(weight.type(), {columns}).randomize(4));
  MaybeTensor z = only_if(gate != Gate::None, matrix(type).randomize(5, -3, 3));
  MaybeTensor residual = only_if(has_residual, matrix(F32).randomize(6));
  MaybeTensor dtotal = only_if(has_residual, matrix(F32).randomize(7));

  HostTensor y = matrix(type);
  HostTensor dx = matrix(type);
  HostTensor dweight{sum_type(type), {columns}};
  MaybeTensor dbias = only_if(!rms, {sum_type(type), {columns}});
  MaybeTensor dz = only_if(gate != Gate::None, matrix(type));
  MaybeTensor total = only_if(has_residual, matrix(F32));
  MaybeTensor dresidual = only_if(has_residual, matrix(F32));
};

std::vector<Real> normalised(std::vector<Real> group, bool rms) {
  const double share = 1 / static_cast<double>(group.size());
  Real mean;
  for (const Real value : group) mean = mean + value * (rms ? 0 : share);
  Real variance = kEpsilon;
  for (const Real value : group) variance = variance + (value - mean) * (value - mean) * share;
  for (Real& value : group) value = (value - mean) * pow(variance, -0.5);
  return group;
}

void expect_as_defined(const Normalisation& c) {
  start();
  Reals x(c.x);
  Reals weight(c.weight);
  Reals bias({c.columns}, c.bias);
  Reals z(c.x.extents(), c.z);
  Reals residual(c.x.extents(), c.residual);
  Reals total(c.x.extents());
  Reals y(c.x.extents());
  for (std::int64_t m = 0; m < c.rows; ++m) {
    const auto gate = [&](Gate here, std::int64_t n) { return c.gate == here ? silu(z(m, n)) : 1; };
    for (std::int64_t first = 0; first < c.columns; first += c.group) {
      std::vector<Real> group;
      for (std::int64_t n = first; n < first + c.group; ++n) {
        total(m, n) = x(m, n) + residual(m, n);
        group.push_back(total(m, n) * gate(Gate::First, n));
      }
      group = normalised(group, c.rms);
      for (std::int64_t n = first; n < first + c.group; ++n) {
        y(m, n) = (group[n - first] * weight(n) + bias(n)) * gate(Gate::Last, n);
      }
    }
  }
  y.add_gradients(c.dy);
  total.add_gradients(c.dtotal);
  run_backwards();

  EXPECT_TRUE(is_close(c.y, y.values(), tolerance_of(c.type)));
  EXPECT_TRUE(is_close(c.dx, x.gradients(), tolerance_of(c.type)));
  EXPECT_TRUE(is_close(c.dz, z.gradients(), tolerance_of(c.type)));
  EXPECT_TRUE(is_close(c.total, total.values(), tolerance_of(F32)));
  EXPECT_TRUE(is_close(c.dresidual, residual.gradients(), tolerance_of(F32)));
  EXPECT_TRUE(is_close(c.dweight, weight.gradients(), tolerance_of(c.dweight.type())));
  EXPECT_TRUE(is_close(c.dbias, bias.gradients(), tolerance_of(c.dweight.type())));
}

class Norm : public BackendTest {
 protected:
  static void check(const Normalisation& c) {
    const auto with_settings = [&](std::vector<Given> tensors) {
      tensors.insert(tensors.end(),
                     {kEpsilon, arg("GROUP", c.group), arg("RMS", c.rms), arg("GATE_FIRST", c.gate == Gate::First)});
      return tensors;
    };
    run("lib:norm", with_settings({c.x, c.weight, c.y, given(c.bias), given(c.z), given(c.residual), given(c.total)}));
    run("lib:norm_backward",
        with_settings({c.total.value_or(c.x), c.weight, c.dy, c.dx, c.dweight, given(c.bias), given(c.z),
                       given(c.dtotal), given(c.dbias), given(c.dz), given(c.dresidual)}));
    expect_as_defined(c);
  }
};
KILN_ON_EVERY_BACKEND(Norm);

TEST_P(Norm, RmsWithAWiderResidual) {
  check({.type = BF16, .rows = 3, .columns = 2560, .rms = true, .has_residual = true});
}

TEST_P(Norm, RmsOfGatedGroups) {
  check({.type = F16, .rows = 37, .columns = 288, .group = 144, .rms = true, .gate = Gate::First});
}

TEST_P(Norm, LayerNormThenGateOnOddRows) {
  check({.rows = 531, .columns = 13, .gate = Gate::Last, .has_residual = true, .strides = Strides::Padded});
}

// The mean of the squares less the square of the mean would lose all of this variance.
TEST_P(Norm, ALargeMeanCostsNoPrecisionInPlace) {
  const HostTensor x = HostTensor(F32, {1, 4}).fill({30001, 29999, 30001, 29999});
  run("lib:norm", {x, HostTensor(F32, {4}).fill({1, 1, 2, 2}), x, arg("eps", 0)});
  EXPECT_TRUE(matches(x, {1, -1, 2, -2}, 1e-6));
}

TEST_P(Norm, AConstantRowGivesZerosAndAnyOtherItsSigns) {
  const std::vector<std::pair<double, double>> means_and_deviations = {
      {0.1, 0}, {1234567.1, 0}, {-3.3e38, 0}, {1e7, 1}, {0, 3e38}, {1e25, 1e24}, {0, 1e-25}};
  const auto sign = [](At at) { return at.j % 2 == 0 ? 1 : -1; };
  const HostTensor x = HostTensor(F32, {7, 766}).fill([&](At at) {
    return means_and_deviations[at.i].first + sign(at) * means_and_deviations[at.i].second;
  });
  const HostTensor weight = HostTensor(F32, {766}).fill([](At) { return 1; });
  const HostTensor y(F32, x.extents());
  run("lib:norm", {x, weight, y, arg("eps", 1e-12)});
  EXPECT_TRUE(matches(y, [&](At at) { return at.i < 3 || at.i == 6 ? 0 : sign(at); }, 2e-6));
  run("lib:norm", {x, weight, y, arg("eps", 0)});
  EXPECT_TRUE(matches(y, [&](At at) { return at.i < 3 ? NAN : sign(at); }, 2e-6));
}

TEST_P(Norm, SquaresAndGatesMayBeHuge) {
  const Normalisation c{.rows = 3, .columns = 13, .rms = true, .gate = Gate::First};
  multiply(c.x, 1e25);
  HostTensor(*c.z).fill([](At at) { return 1e9 * static_cast<double>(at.j + 1); });
  check(c);
}

TEST_P(Norm, F64HasItsOwnAccuracy) { check({.type = F64, .rows = 19, .columns = 13, .gate = Gate::Last}); }

TEST_P(Norm, TheGradientOfTheBiasNeedsNoBias) {
  Normalisation c{.rows = 5, .columns = 13, .gate = Gate::Last};
  c.bias.reset();
  check(c);
}

TEST_P(Norm, RefusesAGroupThatDoesNotDivideTheRow) {
  const Normalisation c{.rows = 1, .columns = 8};
  EXPECT_THAT(refusal("lib:norm", {c.x, c.weight, c.y, arg("GROUP", 3)}), testing::HasSubstr("GROUP must divide"));
}

}  // namespace
}  // namespace kiln::test::tape
