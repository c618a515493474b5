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

}  // namespace

store::Tuning tuning_of(const Signature& signature, const Config& config) {
  store::Tuning tuning;
  for (std::size_t i = 0; i < config.candidate.size(); ++i)
    tuning.candidate.push_back({signature.constants[i].name, config.candidate[i]});
  for (const BlockSchedule& block : config.schedule) tuning.schedule.push_back(settings_of(block));
  return tuning;
}

void put_first(const store::Tuning& tuning, const Signature& signature, std::vector<Config>& configs) {
  std::vector<std::size_t> kept;
  std::vector<Settings> candidates;
  std::vector<std::vector<Settings>> blocks(tuning.schedule.size());
  for (const Config& config : configs) {
    store::Tuning offer = tuning_of(signature, config);
    // A kernel that has gained or lost a block gives no clue to which is which.
    if (offer.schedule.size() != blocks.size()) offer.schedule.assign(blocks.size(), {});
    kept.push_back(kept.size());
    candidates.push_back(std::move(offer.candidate));
    for (std::size_t i = 0; i < blocks.size(); ++i) blocks[i].push_back(std::move(offer.schedule[i]));
  }
  if (!kept.empty()) narrow(kept, tuning.candidate, candidates);
  if (kept.empty()) return;
  const std::size_t cheapest = kept.front();
  for (std::size_t i = 0; i < blocks.size(); ++i) narrow(kept, tuning.schedule[i], blocks[i]);
  const auto winner = configs.begin() + static_cast<std::ptrdiff_t>(kept.empty() ? cheapest : kept.front());
  std::rotate(configs.begin(), winner, winner + 1);
}

}  // namespace kiln
