// The selective scan, its gradients and its update, on every back end.

#include <gmock/gmock.h>

#include "runtime/abi/executor.h"
#include "tests/compiler/gpu/sim/lowered.h"
#include "tests/kernels/mamba/selective_scan_problem.h"

namespace kiln::test {
namespace {

using enum DType;
using testing::HasSubstr;
using Names = std::vector<const char*>;
using Settings = std::vector<Given>;

double tolerance_of(DType type) { return type == BF16 ? 4e-3 : type == F16 ? 6e-4 : 1e-4; }

Tensors joined(Tensors first, const Tensors& second) {
  first.insert(second.begin(), second.end());
  return first;
}

std::vector<Given> arguments(const ScanShape& shape, const Tensors& tensors, const Names& names, const Settings& more) {
  std::vector<Given> given;
  for (const char* name : names) given.push_back(tensors.contains(name) ? Given(tensors.at(name)) : Given(Argument()));
  given.insert(given.end(), {arg("SOFTPLUS", !shape.is_plain), arg("COMPLEX", shape.is_complex),
                             arg("FIXED_B", shape.fixed_b), arg("FIXED_C", shape.fixed_c)});
  given.insert(given.end(), more.begin(), more.end());
  return given;
}

std::vector<Given> forward_arguments(const ScanShape& shape, const Tensors& tensors, const Settings& settings = {}) {
  return arguments(shape, tensors,
                   {"u", "delta", "A", "B", "C", "y", "D", "z", "delta_bias", "offsets", "initial_state", "final_state",
                    "checkpoints", "ungated"},
                   settings);
}

void expect_close(const Tensors& actual, const Tensors& expected, const Names& names) {
  for (const char* name : names) {
    if (!actual.contains(name)) continue;
    EXPECT_TRUE(matches(actual.at(name), expected.at(name).values(), tolerance_of(actual.at(name).type()))) << name;
  }
}

const Names kResults = {"y", "ungated", "final_state"};
const Names kGradients = {"du", "ddelta", "dA", "dB", "dC", "dD", "dz", "ddelta_bias", "dinitial_state", "y"};

// A view of the positions from `first` to `end` along the last axis of a row-major tensor.
HostTensor steps_of(const HostTensor& tensor, std::int64_t first, std::int64_t end) {
  Extents extents = tensor.extents();
  extents.back() = end - first;
  return tensor.view_of(extents, row_major_strides(tensor.extents()), first);
}

Tensors steps_of(Tensors tensors, std::int64_t first, std::int64_t end) {
  for (const char* name : {"u", "delta", "B", "C", "z", "y", "ungated", "dy", "du", "ddelta", "dB", "dC", "dz"})
    tensors.at(name) = steps_of(tensors.at(name), first, end);
  return tensors;
}

class SelectiveScan : public BackendTest {
 protected:
  // From now on, each loop that can be split has that many parts.
  void split_into(int parts) { backend_ = GetParam() + "@splits=" + std::to_string(parts); }

  void forward(const ScanShape& shape, const Tensors& tensors, const Settings& settings = {}) const {
    run_on(backend_, "lib:selective_scan", forward_arguments(shape, tensors, settings));
  }

  void backward(const ScanShape& shape, const Tensors& tensors, const Settings& settings = {}) const {
    run_on(backend_, "lib:selective_scan_backward",
           arguments(shape, tensors,
                     {"u",
                      "delta",
                      "A",
                      "B",
                      "C",
                      "dy",
                      "du",
                      "ddelta",
                      "dA",
                      "dB",
                      "dC",
                      "D",
                      "z",
                      "delta_bias",
                      "offsets",
                      "initial_state",
                      "dfinal_state",
                      "checkpoints",
                      "dD",
                      "dz",
                      "ddelta_bias",
                      "dinitial_state",
                      "y"},
                     settings));
  }

  void expect_both_passes(const ScanShape& shape, const Settings& forwards = {}, const Settings& backwards = {},
                          bool keeps_checkpoints = true) const {
    const ScanProblem problem(shape);
    const Tensors expected = problem.expected();
    Tensors tensors = joined(problem.inputs, problem.outputs());
    if (!keeps_checkpoints) tensors.erase("checkpoints");
    forward(shape, tensors, forwards);
    expect_close(tensors, expected, kResults);
    tensors.at("y") = problem.outputs().at("y");
    backward(shape, tensors, backwards);
    expect_close(tensors, expected, kGradients);
  }

 private:
  std::string backend_ = GetParam();
};
KILN_ON_EVERY_BACKEND(SelectiveScan);

TEST(SelectiveScanReference, HasTheGradientsThatFiniteDifferencesGive) {
  constexpr double kStep = 1e-5;
  for (const bool is_complex : {false, true}) {
    const ScanProblem problem({.batch = 1,
                               .channels = 2,
                               .length = 4,
                               .states = 2,
                               .type = F64,
                               .is_complex = is_complex,
                               .fixed_c = is_complex});
    const Tensors expected = problem.expected();
    for (const std::string name : {"u", "delta", "A", "B", "C", "D", "z", "delta_bias", "initial_state"}) {
      const HostTensor& input = problem.inputs.at(name);
      const auto slope = [&](At at) {
        const double value = input(at);
        const auto loss_at = [&](double moved) {
          input.set_bits(at, from_double(F64, moved));
          const double loss = problem.loss();
          input.set_bits(at, from_double(F64, value));
          return loss;
        };
        return (loss_at(value + kStep) - loss_at(value - kStep)) / (2 * kStep);
      };
      EXPECT_TRUE(matches(expected.at("d" + name), slope, 1e-8)) << name;
    }
  }
}

TEST_P(SelectiveScan, RunsAsMambaDoes) {
  expect_both_passes({.channels = 40, .length = 136, .states = 16, .type = BF16}, {arg("BL", 64)});
}

TEST_P(SelectiveScan, NeedsNoOptionalTensor) {
  expect_both_passes({.states = 1, .groups = 3, .type = F16, .strides = Strides::Columns, .is_plain = true});
}

TEST_P(SelectiveScan, TakesManyStatesAndAnyStrides) {
  expect_both_passes({.batch = 1, .channels = 3, .length = 66, .states = 250, .strides = Strides::Reversed});
}

TEST_P(SelectiveScan, SplitsALoopOfManyStatesInOneTile) {
  if (GetParam() != "sm_90a") GTEST_SKIP() << "that tile needs more shared memory than some cards have";
  split_into(2);
  expect_both_passes({.batch = 1, .channels = 3, .length = 130, .states = 40}, {arg("BN", 64)}, {arg("BN", 64)});
}

TEST_P(SelectiveScan, TakesComplexNumbers) {
  expect_both_passes({.batch = 1, .length = 130, .states = 9, .groups = 2, .is_complex = true, .fixed_c = true},
                     {arg("BL", 64), arg("BN", 16)}, {arg("BN", 16), arg("DETERMINISTIC", true)});
}

TEST_P(SelectiveScan, FitsComplexNumbersWithBothBAndCVarying) {
  split_into(2);
  expect_both_passes({.batch = 1, .channels = 11, .length = 70, .states = 8, .is_plain = true, .is_complex = true});
}

TEST_P(SelectiveScan, TakesFixedBAndC) {
  expect_both_passes({.states = 7, .type = BF16, .fixed_b = true, .fixed_c = true}, {arg("BL", 128)});
}

TEST_P(SelectiveScan, GivesOneAnswerWithEveryTile) {
  const ScanProblem problem({.batch = 1, .channels = 9, .length = 600, .states = 16});
  const Tensors expected = problem.expected();
  for (const int steps : {32, 256, 512}) {
    Tensors tensors = joined(problem.inputs, problem.outputs());
    tensors.erase("checkpoints");
    // The widest tile of 16 states needs more shared memory than some cards have.
    if (steps == 512 && GetParam() != "sm_90a") continue;
    forward(problem.shape, tensors, {arg("BL", steps)});
    expect_close(tensors, expected, kResults);
  }
}

TEST_P(SelectiveScan, PacksSequencesWithTheirStates) {
  // One is empty, so its state passes through. The first and the last steps belong to none.
  const ScanShape shape{.batch = 1, .length = 340, .states = 8, .offsets = {2, 131, 131, 132, 196, 333}};
  expect_both_passes(shape, {arg("BL", 128)}, {arg("DETERMINISTIC", true)});
}

TEST_P(SelectiveScan, MayBeSplitAlongLongSequences) {
  const ScanShape shape{
      .batch = 1, .channels = 2, .length = 3000, .states = 6, .fastest_decay = 0.2, .offsets = {0, 2900, 3000}};
  split_into(20);
  expect_both_passes(shape, {arg("BL", 64)}, {arg("DETERMINISTIC", true)}, false);
}

TEST_P(SelectiveScan, KeepsItsGradientsUnderStrongDecay) {
  split_into(1);
  for (const int length : {255, 257})
    expect_both_passes({.batch = 1, .length = length, .fastest_decay = 2000}, {arg("BL", 64)});
}

// The first sequence grows by 2^400 or more, from states that are 0 or tiny. Its outputs are only asked about early, so
// that its gradients are finite too. The second is too short to overflow, and is scanned as ever.
TEST_P(SelectiveScan, GrowthMayOverflowWhereNoStateDoes) {
  ScanProblem problem({.batch = 1, .channels = 2, .length = 620, .states = 2, .offsets = {0, 610, 620}});
  Tensors& inputs = problem.inputs;
  inputs.at("A").fill({5, 4, -1, 5});
  inputs.at("delta").fill([](At) { return -2; });
  inputs.at("delta_bias").fill({0, 0});
  inputs.at("u").fill([&](At at) { return at.k >= 605 ? inputs.at("u")(at) : at.k == 470 ? 1e-36 : 0; });
  inputs.at("dy").fill([&](At at) { return at.k < 5 || at.k >= 610 ? inputs.at("dy")(at) : at.k == 140 ? 1e-36 : 0; });
  for (const char* name : {"initial_state", "dfinal_state"}) inputs.at(name).fill([](At at) { return at.i; });
  const Tensors expected = problem.expected();
  for (const int parts : {1, 2}) {
    split_into(parts);
    Tensors tensors = joined(inputs, problem.outputs());
    if (parts > 1) tensors.erase("checkpoints");
    forward(problem.shape, tensors, {arg("BL", 64)});
    expect_close(tensors, expected, kResults);
    backward(problem.shape, tensors);
    expect_close(tensors, expected, kGradients);
  }
}

// Channel 0 forgets at once. Channel 1 has a rate whose exponential overflows, and no state until the last step.
TEST_P(SelectiveScan, TakesInfiniteAndHugeRates) {
  split_into(1);
  for (const double rate : {-1.0, 5000.0}) {
    ScanProblem problem({.batch = 1, .channels = 2, .length = 9, .states = 1, .offsets = {0, 9}});
    problem.inputs.at("A").fill({-INFINITY, rate});
    problem.inputs.at("delta").fill([](At) { return -3; });
    problem.inputs.at("u").fill([](At at) { return at.j == 0 || at.k == 8; });
    problem.inputs.at("initial_state").fill({1, 0});
    const Tensors tensors = joined(problem.inputs, problem.outputs());
    forward(problem.shape, tensors, {arg("BL", 64)});
    expect_close(tensors, problem.expected(), kResults);
  }
}

TEST_P(SelectiveScan, ANaNStaysInItsSequenceAndChannel) {
  split_into(1);
  ScanProblem problem({.batch = 1, .channels = 3, .length = 90, .states = 2, .offsets = {2, 30, 70, 88}});
  for (const At at : {At{0, 0, 0}, At{0, 1, 50}, At{0, 2, 87}, At{0, 2, 89}})
    problem.inputs.at("u").set_bits(at, from_double(F32, NAN));
  const Tensors expected = problem.expected();
  const Tensors tensors = joined(problem.inputs, problem.outputs());
  forward(problem.shape, tensors, {arg("BL", 64)});
  expect_close(tensors, expected, kResults);
  backward(problem.shape, tensors);
  expect_close(tensors, expected, kGradients);
}

TEST_P(SelectiveScan, GivesTheSameBitsEveryTimeIfAsked) {
  const ScanProblem problem(
      {.batch = 3, .channels = is_live_gpu(GetParam()) ? 2000 : 100, .length = 40, .is_plain = true});
  const Tensors first = joined(problem.inputs, problem.outputs());
  const Tensors second = joined(problem.inputs, problem.outputs());
  for (const Tensors& tensors : {first, second}) backward(problem.shape, tensors, {arg("DETERMINISTIC", true)});
  expect_close(first, problem.expected(), kGradients);
  for (const char* name : {"du", "ddelta", "dA", "dB", "dC"})
    EXPECT_TRUE(matches_bits(second.at(name), [&](At at) { return first.at(name).bits(at); })) << name;
}

TEST_P(SelectiveScan, SplitAnywhereEqualsOneCall) {
  split_into(1);
  const ScanProblem problem({.batch = 1, .channels = 3, .length = 131});
  const Tensors expected = problem.expected();
  for (const int cut : {0, 1, 63, 64, 65, 130}) {
    SCOPED_TRACE(cut);
    Tensors whole = joined(problem.inputs, problem.outputs());
    whole.erase("checkpoints");
    const Tensors between = problem.outputs();
    Tensors early = steps_of(whole, 0, cut);
    Tensors late = steps_of(whole, cut, 131);
    early.at("final_state") = late.at("initial_state") = between.at("final_state");
    early.at("dfinal_state") = late.at("dinitial_state") = between.at("dinitial_state");
    const Names summed = {"dA", "dD", "ddelta_bias"};
    for (const char* name : summed) late.at(name) = between.at(name);

    for (const Tensors& part : {early, late}) forward(problem.shape, part, {arg("BL", 64)});
    expect_close(whole, expected, kResults);
    for (const Tensors& part : {late, early}) backward(problem.shape, part);
    for (const char* name : summed) whole.at(name).fill([&](At at) { return early.at(name)(at) + late.at(name)(at); });
    expect_close(whole, expected, kGradients);
  }
}

TEST_P(SelectiveScan, WorksInPlace) {
  split_into(2);
  const ScanProblem problem({.batch = 1, .channels = 3, .length = 520, .fastest_decay = 0.05});
  const Tensors expected = problem.expected();
  Tensors tensors = joined(problem.inputs, problem.outputs());
  tensors.at("final_state") = tensors.at("initial_state");
  tensors.at("y") = tensors.at("u");
  forward(problem.shape, tensors, {arg("BL", 64)});
  expect_close(tensors, expected, kResults);

  tensors = joined(ScanProblem(problem.shape).inputs,
                   joined({{"checkpoints", tensors.at("checkpoints")}}, problem.outputs()));
  for (const auto& [output, input] :
       {std::pair{"du", "dy"}, {"ddelta", "delta"}, {"dz", "z"}, {"dinitial_state", "dfinal_state"}})
    tensors.at(output) = tensors.at(input);
  backward(problem.shape, tensors);
  expect_close(tensors, expected, kGradients);
}

// Every row repeats one channel. Only a live GPU is given all the rows between the first and the last.
TEST_P(SelectiveScan, ReachesPastTwoToThe31Elements) {
  const bool is_full = is_live_gpu(GetParam());
  const ScanProblem problem({.batch = 1, .channels = 1, .length = is_full ? 2048 : 8, .type = BF16, .is_plain = true});
  const Extents extents = {is_full ? 260 : 4, is_full ? 4096 : 2, problem.shape.length};
  const Extents strides = {is_full ? 4096 * 2048 : 3 << 28, extents[2], 1};
  const Extents varying = {extents[0], 1, problem.shape.states, extents[2]};
  Tensors tensors;
  for (const char* name : {"u", "delta", "dy"})
    tensors.emplace(name, problem.inputs.at(name).view_of(extents, {0, 0, 1}));
  for (const char* name : {"B", "C"})
    tensors.emplace(name, problem.inputs.at(name).view_of(varying, {0, 0, extents[2], 1}));
  tensors.emplace("A", problem.inputs.at("A").view_of({extents[1], problem.shape.states}, {0, 1}));
  const Tensors expected = problem.expected();
  const auto expect_rows = [&](const char* name) {
    for (const std::int64_t offset : {std::int64_t{0}, (extents[0] - 1) * strides[0] + (extents[1] - 1) * strides[1]})
      expect_close({{name, tensors.at(name).view_of({1, 1, extents[2]}, strides, offset)}}, expected, {name});
    tensors.erase(name);
  };

  tensors.emplace("y", HostTensor::sparse(BF16, extents, strides));
  forward(problem.shape, tensors);
  expect_rows("y");
  for (const char* name : {"du", "ddelta"}) tensors.emplace(name, HostTensor::sparse(BF16, extents, strides));
  for (const std::string name : {"A", "B", "C"})
    tensors.emplace("d" + name, HostTensor(F32, tensors.at(name).extents()));
  backward(problem.shape, tensors);
  expect_rows("du");
  expect_rows("ddelta");
}

// The update's form of step t of a row-major B or C.
HostTensor coefficients_at(const HostTensor& tensor, std::int64_t t, std::int64_t parts) {
  const Extents& extents = tensor.extents();
  const std::int64_t first = extents[3] == parts ? 0 : t * parts;
  return HostTensor(tensor.type(), {extents[0], extents[1], extents[2] * parts}).fill([&](At at) {
    return tensor(at.i, at.j, at.k / parts, first + at.k % parts);
  });
}

TEST_P(SelectiveScan, UpdatesOneTokenAtATime) {
  for (const ScanShape& shape : {ScanShape{.channels = 70, .length = 3, .states = 16, .groups = 2, .type = BF16},
                                 ScanShape{.length = 3, .states = 37, .is_complex = true, .fixed_b = true}}) {
    const ScanProblem problem(shape);
    const Tensors expected = problem.expected();
    const Tensors whole = joined(problem.inputs, problem.outputs());
    for (std::int64_t t = 0; t < shape.length; ++t) {
      Tensors step = whole;
      for (const char* name : {"u", "delta", "z", "y"})
        step.at(name) = whole.at(name).view_of({shape.batch, shape.channels}, {shape.channels * 3, 3}, t);
      for (const char* name : {"B", "C"}) step.at(name) = coefficients_at(whole.at(name), t, shape.is_complex ? 2 : 1);
      run("lib:selective_scan_update",
          arguments(shape, step, {"u", "delta", "A", "B", "C", "initial_state", "y", "D", "z", "delta_bias"}, {}));
    }
    expect_close({{"y", whole.at("y")}, {"final_state", whole.at("initial_state")}}, expected, kResults);
  }
}

TEST_P(SelectiveScan, UpdateFindsItsStatesByIndexAndSkipsPadding) {
  const auto ones = [](const Extents& extents) { return HostTensor(F32, extents).fill([](At) { return 1; }); };
  const HostTensor rates = HostTensor(F32, {2, 4}).fill([](At) { return 0; });
  const HostTensor state = HostTensor(F16, {4, 2, 4}).fill([](At at) { return 10 * at.i; });
  const HostTensor indices = HostTensor(I32, {3}).fill({2, -1, 0});
  const HostTensor y(F32, {3, 2});
  run("lib:selective_scan_update", {ones({3, 2}), ones({3, 2}), rates, ones({3, 1, 4}), ones({3, 1, 4}), state, y,
                                    Argument(), Argument(), Argument(), indices});
  EXPECT_TRUE(matches(y, {84, 84, 0, 0, 4, 4}));
  EXPECT_TRUE(matches(state, [](At at) { return 10 * at.i + (at.i % 2 == 0 ? 1 : 0); }));

  const auto refusal_of = [&](const std::vector<double>& slots) {
    return refusal("lib:selective_scan_update",
                   {ones({3, 2}), ones({3, 2}), rates, ones({3, 1, 4}), ones({3, 1, 4}), state, y, Argument(),
                    Argument(), Argument(), HostTensor(I32, {3}).fill(slots)});
  };
  EXPECT_THAT(refusal_of({-1, -1, 4}), HasSubstr("past the last row of the state"));
  EXPECT_THAT(refusal_of({2, 0, 2}), HasSubstr("the same state index"));
}

TEST(SelectiveScanMemory, TheBackwardPassNeedsAtMostTwiceTheBytesOfU) {
  const KernelSource kernel_source = gpu::kernel_source_of("lib:selective_scan_backward");
  const Target target = parse_target("sm_90a");
  for (const Extents& extents : {Extents{8, 4096, 2048}, Extents{1, 1536, 65536}, Extents{64, 1536, 256}}) {
    const Extents rates = {extents[1], 16};
    const Extents varying = {extents[0], 1, 16, extents[2]};
    const HostTensor u = untouched(BF16, extents);
    const HostTensor b = untouched(BF16, varying);
    const Binding binding = gpu::bind_tensors(
        kernel_source, {u, u, untouched(F32, rates), b, b, u, untouched(BF16, extents), untouched(BF16, extents),
                        untouched(F32, rates), untouched(F32, varying), untouched(F32, varying)});
    const LaunchPlan launch_plan = gpu::lowered({kernel_source, binding.variant, binding.sizes, {target}}).launch_plan;
    const std::uint64_t scratch = workspace_bytes(launch_plan, binding.call, target.typical_processors);
    EXPECT_GT(scratch, 0);  // for checkpoints of its own
    EXPECT_LE(scratch, 2 * u.count() * size_of(BF16));
  }
}

TEST(SelectiveScanRefusals, NameTheirCause) {
  const auto refusal = [](const ScanShape& shape, const Tensors& changed) -> std::string {
    const ScanProblem problem(shape);
    try {
      run_on("interpreter", "lib:selective_scan",
             forward_arguments(shape, joined(changed, joined(problem.inputs, problem.outputs()))));
    } catch (const Error& error) {
      return error.what();
    }
    return "(the call was not refused)";
  };
  EXPECT_THAT(refusal({}, {{"B", HostTensor(F64, {2, 1, 5, 70})}}), HasSubstr("f32, f16 or bf16"));
  EXPECT_THAT(refusal({.groups = 4}, {}), HasSubstr("groups must divide the number of channels"));
  EXPECT_THAT(refusal({}, {{"C", HostTensor(F32, {2, 2, 5, 70})}}), HasSubstr("the same number of groups"));
  EXPECT_THAT(refusal({.fixed_b = true}, {{"B", HostTensor(F32, {1, 3, 5, 1})}}), HasSubstr("runs over the channels"));
  EXPECT_THAT(refusal({.fixed_b = true}, {{"B", HostTensor(F32, {2, 6, 5, 70})}}), HasSubstr("`B` has shape"));
  EXPECT_THAT(refusal({.offsets = {0, 70}}, {}), HasSubstr("the batch is one row"));
  EXPECT_THAT(refusal({.batch = 1, .offsets = {0, 9, 5}}, {}), HasSubstr("offsets must"));
  EXPECT_THAT(refusal({.batch = 1}, {{"offsets", HostTensor(I32, {3})}}), HasSubstr("one row for each sequence"));
}

}  // namespace
}  // namespace kiln::test
