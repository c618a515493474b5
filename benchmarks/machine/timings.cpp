#include "benchmarks/machine/timings.h"

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "compiler/gpu/gpu.h"
#include "runtime/support/fail.h"
#include "tools/options/variants.h"

namespace kiln::benchmarks {
namespace {

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> fields;
  std::istringstream stream(text);
  for (std::string field; std::getline(stream, field, separator);) fields.push_back(field);
  return fields;
}

CompileRequest request_for(const KernelSource& kernel_source, const std::string& words, const Backend& backend) {
  const std::vector<std::string> settings = split(words.substr(words.find(' ') + 1), ' ');
  auto [variant, sizes] = tools::one_variant(kernel_source, {.settings = settings});
  sizes.processors = backend.rates.processors;
  return {kernel_source, variant, sizes, backend};
}

}  // namespace

Case::Case(const std::string& words, const Backend& backend)
    : name_(words),
      kernel_source_(std::make_unique<KernelSource>(Program::load("lib:" + words.substr(0, words.find(' '))), "")),
      request_(request_for(*kernel_source_, words, backend)),
      proposed_(rank_configs(request_, ScheduleOverride(""))) {}

void Case::add(const std::string& config, double seconds) {
  const auto found = std::ranges::find(proposed_, config, &Config::text);
  if (found == proposed_.end()) return;
  timed_.push_back(*found);
  measured_.push_back(seconds);
}

std::vector<double> Case::estimated(const gpu::Fit& fit) const {
  const Target& target = backend().target;
  gpu::Machine machine = gpu::machine_for(target, backend().rates);
  machine.fit = fit;
  std::map<const Menu*, Proposals> priced;
  std::vector<double> seconds;
  for (const Config& config : timed_) {
    Proposals& proposals = priced[&config.menu()];
    if (proposals.empty())
      proposals = gpu::price_list(config.kernel(), request_.variant, target, machine)->propose(request_.sizes);
    const Schedule schedule = config.schedule();
    double& sum = seconds.emplace_back();
    for (std::size_t i = 0; i < schedule.size(); ++i)
      sum += std::ranges::find(proposals[i], schedule[i], &Proposal::schedule)->cost;
  }
  return seconds;
}

std::vector<Case> read_timings(const std::string& path) {
  std::ifstream file(path);
  if (!file) fail("cannot read {}", path);
  std::optional<Backend> card;
  std::vector<Case> cases;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    const std::vector<std::string> fields = split(line, '\t');
    if (fields.size() == 6 && fields[0] == "card") {
      card = {.target = parse_target(fields[2]),
              .rates = {std::stoi(fields[3]), std::stod(fields[4]), std::stod(fields[5])}};
    } else if (fields.size() == 2 && fields[0] == "case" && card) {
      cases.emplace_back(fields[1], *card);
    } else if (fields.size() == 2 && !cases.empty()) {
      cases.back().add(fields[1], std::stod(fields[0]) * 1e-6);
    } else {
      fail("{} has a line that `kiln selftest` does not write: {}", path, line);
    }
  }
  if (cases.empty()) fail("{} has no cases", path);
  for (const Case& one : cases) {
    if (one.measured().empty()) fail("Kiln no longer proposes any config of `{}`; time it again", one.name());
  }
  return cases;
}

}  // namespace kiln::benchmarks
