// Fits a family's machine model to a selftest's timings by coordinate descent, starting from the row that Kiln has, and
// prints the row for compiler/gpu/schedule/machine.cpp.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "benchmarks/machine/timings.h"
#include "jit/parallel.h"

namespace kiln::benchmarks {
namespace {

/// The model only has to rank, so being near the measured times counts for little.
constexpr double kWeightOfError = 0.02;
/// What a step must take off the loss. Less may be noise, and would change choices for shapes that were not timed.
constexpr double kLeastGain = 0.003;

struct Score {
  double regret = 0;  ///< log of the time of the config that the model picks, over the best time
  double error = 0;   ///< mean square of the log of an estimate over its measured time

  double loss() const { return regret + kWeightOfError * error; }
};

Score score(const Case& one, const gpu::Fit& fit) {
  const std::vector<double>& measured = one.measured();
  const std::vector<double> estimated = one.estimated(fit);
  const auto picked = std::ranges::min_element(estimated) - estimated.begin();
  Score result{.regret = std::log(measured[picked] / std::ranges::min(measured))};
  for (std::size_t i = 0; i < measured.size(); ++i)
    result.error += std::pow(std::log(estimated[i] / measured[i]), 2) / static_cast<double>(measured.size());
  return result;
}

std::vector<Score> scores(const std::vector<Case>& cases, const gpu::Fit& fit) {
  std::vector<Score> all(cases.size());
  in_parallel(cases.size(), 0, [&](std::size_t i) { all[i] = score(cases[i], fit); });
  return all;
}

/// In the mean loss. The case that gains most is left out, so that no one shape decides a number.
double gain(const std::vector<Score>& before, const std::vector<Score>& after) {
  std::vector<double> gains(before.size());
  for (std::size_t i = 0; i < gains.size(); ++i) gains[i] = before[i].loss() - after[i].loss();
  return (std::reduce(gains.begin(), gains.end()) - std::max(std::ranges::max(gains), 0.0)) /
         static_cast<double>(gains.size());
}

double to_two_digits(double value) { return std::stod(fmt::format("{:.2g}", value)); }

/// Takes the best step in any one field, for as long as there is one that gains enough.
gpu::Fit descend(const std::vector<Case>& cases, gpu::Fit fit) {
  while (true) {
    const std::vector<Score> before = scores(cases, fit);
    std::optional<gpu::Fit> best;
    double most = kLeastGain;
    for (const gpu::FitField& field : gpu::fit_fields()) {
      for (const double factor : {0.5, 0.8, 1.25, 2.0}) {
        gpu::Fit tried = fit;
        tried.*field.member = std::clamp(to_two_digits(fit.*field.member * factor), field.lowest, field.highest);
        if (const double gained = gain(before, scores(cases, tried)); gained > most) {
          best = tried;
          most = gained;
        }
      }
    }
    if (!best) return fit;
    fit = *best;
  }
}

void report(const std::vector<Case>& cases, const gpu::Fit& before, const gpu::Fit& after) {
  fmt::print("// The time of the model's pick over the best time, before and after:\n");
  const std::vector<Score> was = scores(cases, before);
  const std::vector<Score> now = scores(cases, after);
  double mean_before = 0;
  double mean_after = 0;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    fmt::print("//   {:.3f}  {:.3f}  {}\n", std::exp(was[i].regret), std::exp(now[i].regret), cases[i].name());
    mean_before += was[i].regret / static_cast<double>(cases.size());
    mean_after += now[i].regret / static_cast<double>(cases.size());
  }
  fmt::print("//   {:.3f}  {:.3f}  in the geometric mean\n", std::exp(mean_before), std::exp(mean_after));
  fmt::print("Fit{{\n");
  for (const gpu::FitField& field : gpu::fit_fields()) fmt::print("    .{} = {},\n", field.name, after.*field.member);
  fmt::print("}}\n");
}

}  // namespace
}  // namespace kiln::benchmarks

int main(int argc, char** argv) try {
  using namespace kiln::benchmarks;
  if (argc != 2) throw kiln::Error("give one file of timings");
  const std::vector<Case> cases = read_timings(argv[1]);
  const kiln::gpu::Fit before = kiln::gpu::machine_for(cases.front().backend().target).fit;
  report(cases, before, descend(cases, before));
} catch (const std::exception& error) {
  std::fprintf(stderr, "fit_machine: %s\n", error.what());
  return 1;
}
