#include "jit/cache/tuned.h"

#include <algorithm>

namespace kiln {
namespace {

using Settings = std::vector<store::Setting>;

std::optional<Constant> value_in(const Settings& settings, const std::string& name) {
  const auto found = std::ranges::find(settings, name, &store::Setting::name);
  return found == settings.end() ? std::nullopt : std::optional(found->value);
}

/// Takes out of `kept` each position where `offered` disagrees with a setting of `wanted` that leaves a choice.
void narrow(std::vector<std::size_t>& kept, const Settings& wanted, const std::vector<Settings>& offered) {
  for (const auto& setting : wanted) {
    const std::optional<Constant> first = value_in(offered.front(), setting.name);
    if (std::ranges::all_of(offered, [&](const Settings& one) { return value_in(one, setting.name) == first; }))
      continue;
    std::erase_if(kept, [&](std::size_t i) { return value_in(offered[i], setting.name) != setting.value; });
  }
}

Settings settings_of(const Signature& signature, const Candidate& candidate) {
  Settings settings;
  for (std::size_t i = 0; i < candidate.size(); ++i) settings.push_back({signature.constants[i].name, candidate[i]});
  return settings;
}

// `resident` follows from the other fields, by an estimate that a later release may make better.
bool is_same_choice(ParallelSchedule a, const ParallelSchedule& b) {
  a.resident = b.resident;
  return a == b;
}

// `config`, with each stored schedule that is still proposed for its `parallel`.
Config with_schedules(Config config, const std::vector<Settings>& stored, const CompileRequest& request) {
  const Proposals& proposals = config.menu().proposals;
  // A kernel that has gained or lost a `parallel` gives no clue to which is which.
  if (stored.size() != proposals.size()) return config;
  Proposals wanted;
  for (std::size_t i = 0; i < stored.size(); ++i)
    apply_settings(stored[i], wanted.emplace_back(1, proposals[i][0])[0].schedule);
  request.backend.settle(wanted, config.kernel(), request.variant);
  for (std::size_t i = 0; i < stored.size(); ++i) {
    const auto found = std::ranges::find_if(
        proposals[i], [&](const Proposal& one) { return is_same_choice(one.schedule, wanted[i][0].schedule); });
    if (found != proposals[i].end()) config = config.with(i, found - proposals[i].begin());
  }
  return config;
}

}  // namespace

store::Tuning tuning_of(const Signature& signature, const Config& config) {
  store::Tuning tuning{settings_of(signature, config.menu().candidate)};
  for (const ParallelSchedule& schedule : config.schedule()) tuning.schedule.push_back(settings_of(schedule));
  return tuning;
}

void put_first(const store::Tuning& tuning, const CompileRequest& request, std::vector<Config>& configs) {
  std::vector<std::size_t> kept;
  std::vector<Settings> candidates;
  for (const Config& config : configs) {
    kept.push_back(kept.size());
    candidates.push_back(settings_of(request.kernel_source.signature, config.menu().candidate));
  }
  narrow(kept, tuning.candidate, candidates);
  if (kept.empty()) return;
  const Config winner = with_schedules(configs[kept.front()], tuning.schedule, request);
  std::erase(configs, winner);
  configs.insert(configs.begin(), winner);
}

}  // namespace kiln
