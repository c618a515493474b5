// The chunked gated delta rule and its gradients, against a loop over the steps in float64.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using enum DType;
using std::int64_t;
using testing::HasSubstr;
using Values = std::vector<double>;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kHeads = 2;  // They share one head of q and k.

struct Shape {
  DType type = F32;
  int64_t batch = 1;
  int64_t length = 0;
  int64_t keys = 0;
  int64_t values = 0;
  int64_t gates = 1;
  Values offsets = {};  ///< empty if the sequences are the rows of the batch
};

class Problem {
 public:
  explicit Problem(Shape shape) : shape_(std::move(shape)) {
    const auto& [type, batch, length, keys, values, gates, offsets] = shape_;
    const DType sum = type == F64 ? F64 : F32;
    const Extents state = {offsets.empty() ? batch : std::ssize(offsets) - 1, kHeads, keys, values};
    const auto add = [&](const char* name, DType of, const Extents& extents, double lowest, double highest) {
      const std::uint64_t seed = inputs_.size();
      inputs_.emplace(name, HostTensor(of, extents).randomize(seed, lowest, highest));
    };
    for (const char* name : {"q", "k"}) add(name, type, {batch, length, 1, keys}, -1, 1);
    for (const char* name : {"v", "do"}) add(name, type, {batch, length, kHeads, values}, -1, 1);
    for (const char* name : {"initial_state", "dfinal_state"}) add(name, sum, state, -1, 1);
    add("g", sum, {batch, length, kHeads, gates}, -0.1, 0);
    add("beta", sum, {batch, length, kHeads}, 0, 1);
  }

  const HostTensor& input(const std::string& name) const { return inputs_.at(name); }
  void set(const std::string& name, At at, double value) const {
    input(name).set_bits(at, from_double(input(name).type(), value));
  }

  void spoil_step(int64_t t) const {
    for (const char* name : {"q", "k", "v", "g", "beta", "do"}) set(name, {0, t}, kNan);
  }

  void expect_forward(const std::string& backend, const std::vector<Given>& constants = {}) const {
    const HostTensor o = like("v");
    const HostTensor final_state = like("initial_state");
    std::vector<Given> arguments = {input("q"), input("k"), input("v"), input("g"), input("beta"), o};
    run(backend, "lib:delta_rule", arguments, {input("initial_state"), final_state}, constants);
    const Results expected = step_by_step();
    expect_near("o", o, expected);
    expect_near("final_state", final_state, expected);
  }

  void expect_backward(const std::string& backend, const std::vector<Given>& constants = {}) const {
    std::map<std::string, HostTensor> found;
    std::vector<Given> arguments = {input("q"), input("k"), input("v"), input("g"), input("beta"), input("do")};
    for (const std::string name : {"q", "k", "v", "g", "beta"})
      arguments.emplace_back(found.emplace("d" + name, like(name)).first->second);
    const HostTensor& dinitial = found.emplace("dinitial_state", like("initial_state")).first->second;
    run(backend, "lib:delta_rule_backward", arguments, {input("initial_state"), input("dfinal_state"), dinitial},
        constants);
    const Results expected = step_by_step();
    for (const auto& [name, gradient] : found) expect_near(name, gradient, expected);
  }

 private:
  using Results = std::map<std::string, Values>;

  HostTensor like(const std::string& name) const { return {input(name).type(), input(name).extents()}; }

  void run(const std::string& backend, const std::string& program, std::vector<Given> arguments,
           const std::vector<Given>& states, const std::vector<Given>& constants) const {
    if (shape_.offsets.empty()) {
      arguments.emplace_back(std::nullopt);
    } else {
      arguments.emplace_back(HostTensor(I32, {std::ssize(shape_.offsets)}).fill(shape_.offsets));
    }
    arguments.insert(arguments.end(), states.begin(), states.end());
    arguments.insert(arguments.end(), constants.begin(), constants.end());
    arguments.emplace_back(arg("NORMALIZE", true));
    run_on(backend, program, arguments);
  }

  // Within a few roundings to the type, of the largest element. Just the same elements must be NaN.
  void expect_near(const std::string& name, const HostTensor& found, const Results& expected) const {
    const std::map<DType, double> tolerances = {{BF16, 0x1p-6}, {F16, 0x1p-9}, {F32, 1e-5}, {F64, 1e-13}};
    const Values& wanted = expected.at(name);
    double largest = 0;
    for (const double value : wanted) largest = std::fmax(largest, std::abs(value));
    const Values values = found.values();
    EXPECT_THAT(values,
                testing::Pointwise(testing::NanSensitiveDoubleNear(tolerances.at(shape_.type) * largest), wanted))
        << name;
  }

  double norm(const std::string& name, int64_t b, int64_t t) const {
    double squares = 1e-6;
    for (int64_t d = 0; d < shape_.keys; ++d) squares += std::pow(input(name)(b, t, 0, d), 2);
    return std::sqrt(squares);
  }

  Values unit(const std::string& name, int64_t b, int64_t t) const {
    Values row(shape_.keys);
    const double length = norm(name, b, t);
    for (int64_t d = 0; d < shape_.keys; ++d) row[d] = input(name)(b, t, 0, d) / length;
    return row;
  }

  void add_through_norm(Results& results, const std::string& name, int64_t b, int64_t t, const Values& dunit) const {
    const Values row = unit(name, b, t);
    const double along = std::inner_product(row.begin(), row.end(), dunit.begin(), 0.0);
    const double length = norm(name, b, t);
    for (int64_t d = 0; d < shape_.keys; ++d)
      results["d" + name][(b * shape_.length + t) * shape_.keys + d] += (dunit[d] - along * row[d]) / length;
  }

  // One column of one head's state depends on no other.
  void add_column(Results& results, int64_t n, int64_t h, int64_t c) const {
    const auto& [type, batch, length, keys, values, gates, offsets] = shape_;
    const int64_t b = offsets.empty() ? n : 0;
    const int64_t first = offsets.empty() ? 0 : std::llround(offsets[n]);
    const int64_t end = offsets.empty() ? length : std::llround(offsets[n + 1]);
    const double scale = 1 / std::sqrt(keys);
    const auto inner = [](const Values& x, const Values& y) {
      return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
    };
    Values state(keys);
    Values dstate(keys);
    for (int64_t d = 0; d < keys; ++d) {
      state[d] = input("initial_state")(n, h, d, c);
      dstate[d] = input("dfinal_state")(n, h, d, c);
    }
    std::vector<Values> decayed;
    for (int64_t t = first; t < end; ++t) {
      const Values key = unit("k", b, t);
      for (int64_t d = 0; d < keys; ++d) state[d] *= std::exp(input("g")(b, t, h, d % gates));
      decayed.push_back(state);
      const double error = input("v")(b, t, h, c) - inner(state, key);
      for (int64_t d = 0; d < keys; ++d) state[d] += input("beta")(b, t, h) * error * key[d];
      results["o"][((b * length + t) * kHeads + h) * values + c] = scale * inner(state, unit("q", b, t));
    }
    for (int64_t t = end - 1; t >= first; --t) {
      const int64_t step = (b * length + t) * kHeads + h;
      const Values& before = decayed[t - first];
      const Values query = unit("q", b, t);
      const Values key = unit("k", b, t);
      const double beta = input("beta")(b, t, h);
      const double error = input("v")(b, t, h, c) - inner(before, key);
      const double doutput = scale * input("do")(b, t, h, c);
      for (int64_t d = 0; d < keys; ++d) dstate[d] += doutput * query[d];
      const double dupdate = inner(dstate, key);
      results["dv"][step * values + c] = beta * dupdate;
      results["dbeta"][step] += error * dupdate;
      Values dquery(keys);
      Values dkey(keys);
      for (int64_t d = 0; d < keys; ++d) {
        dquery[d] = doutput * (before[d] + beta * error * key[d]);
        dkey[d] = beta * (error * dstate[d] - dupdate * before[d]);
        dstate[d] -= beta * dupdate * key[d];
        results["dg"][step * gates + d % gates] += dstate[d] * before[d];
        dstate[d] *= std::exp(input("g")(b, t, h, d % gates));
      }
      add_through_norm(results, "q", b, t, dquery);
      add_through_norm(results, "k", b, t, dkey);
    }
    for (int64_t d = 0; d < keys; ++d) {
      results["final_state"][((n * kHeads + h) * keys + d) * values + c] = state[d];
      results["dinitial_state"][((n * kHeads + h) * keys + d) * values + c] = dstate[d];
    }
  }

  Results step_by_step() const {
    Results results = {{"o", Values(input("v").count())}, {"final_state", Values(input("initial_state").count())}};
    for (const auto& [name, tensor] : inputs_) results["d" + name].resize(tensor.count());
    for (int64_t n = 0; n < input("initial_state").extents()[0]; ++n) {
      for (int64_t i = 0; i < kHeads * shape_.values; ++i) add_column(results, n, i % kHeads, i / kHeads);
    }
    return results;
  }

  Shape shape_;
  std::map<std::string, HostTensor> inputs_;
};

// Fixed tiles spare each test the pricing of all the others.
std::vector<Given> tiles(int chunk, int strip) { return {arg("CHUNK", chunk), arg("STRIP", strip)}; }

using ChunkedDeltaRule = BackendTest;
KILN_ON_EVERY_BACKEND(ChunkedDeltaRule);

TEST_P(ChunkedDeltaRule, TakesPackedSequencesWithAGateForEachChannel) {
  const Problem problem(
      {.type = F16, .length = 44, .keys = 24, .values = 9, .gates = 24, .offsets = {1, 22, 22, 23, 42}});
  problem.set("g", {0, 5, 0, 3}, -std::numeric_limits<double>::infinity());
  problem.set("g", {0, 9, 1, 0}, -60);
  problem.spoil_step(0);
  problem.spoil_step(42);
  problem.expect_forward(GetParam(), tiles(16, 8));
  problem.expect_backward(GetParam(), tiles(16, 8));
}

TEST_P(ChunkedDeltaRule, KeepsANanFromEarlierStepsAndOtherRows) {
  const Problem problem({.batch = 2, .length = 21, .keys = 8, .values = 8});
  problem.set("k", {1, 18, 0, 2}, kNan);
  problem.expect_forward(GetParam(), tiles(16, 8));
}

TEST(ChunkedDeltaRuleOnHopper, TakesWholeTilesInBf16) {
  for (const int64_t gates : {1, 64}) {
    const Problem problem({.type = BF16, .length = 70, .keys = 64, .values = 64, .gates = gates, .offsets = {0, 67}});
    problem.spoil_step(68);
    problem.expect_forward("sm_90a", tiles(64, 64));
    problem.expect_backward("sm_90a", tiles(64, 64));
  }
}

TEST(ChunkedDeltaRuleOnSmallCards, TakesTheLargestKeys) {
  const Problem problem({.length = 3, .keys = 256, .values = 16, .gates = 256});
  problem.expect_forward("sm_61");
  problem.expect_backward("sm_61");
}

TEST(ChunkedDeltaRuleInF64, KeepsItsAccuracyAtEveryLength) {
  for (const int64_t length : {0, 1, 32, 33}) {
    const Problem problem({.type = F64, .batch = 2, .length = length, .keys = 5, .values = 3});
    problem.expect_forward("interpreter", tiles(32, 8));
    problem.expect_backward("interpreter", tiles(32, 8));
  }
}

TEST(ChunkedDeltaRuleSizes, MustGiveEachSequenceOneState) {
  const HostTensor x = HostTensor(F32, {1, 4, 1, 1}).randomize(1);
  const auto call = [&] {
    run_on("interpreter", "lib:delta_rule",
           {x, x, x, x, HostTensor(F32, {1, 4, 1}).randomize(2), HostTensor(F32, x.extents()),
            HostTensor(I32, {3}).fill(Values{0, 1, 4}), HostTensor(F32, {1, 1, 1, 1}).randomize(3)});
  };
  EXPECT_THAT(call, testing::ThrowsMessage<Error>(HasSubstr("each sequence has one state")));
}

}  // namespace
}  // namespace kiln::test
