#include "jit/choose.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/in_place.h"
#include "jit/parallel.h"
#include "runtime/launch/aliasing.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/os.h"

namespace kiln {
namespace {

constexpr int kMaxPricingThreads = 8;

std::string describe_candidate(const Signature& signature, const Candidate& candidate) {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < candidate.size(); ++i) {
    words.push_back(signature.constants[i].name + "=" + store::to_string(candidate[i]));
  }
  return store::join(words);
}

std::vector<Config> configs_for(const CompileRequest& request, const Candidate& candidate,
                                const ScheduleOverride& forced) {
  const KernelSource& kernel_source = request.kernel_source;
  const auto kernel =
      std::make_shared<const ir::Kernel>(kernel_source.generator->instantiate(request.variant, candidate));
  const std::string prefix = describe_candidate(kernel_source.signature, candidate) + (candidate.empty() ? "" : " ");
  std::vector<Proposal> proposals = request.backend.propose(*kernel, request.variant, request.sizes);
  std::vector<Config> configs;
  configs.reserve(proposals.size());  // so that the texts stay in place
  std::unordered_set<std::string_view> seen(proposals.size());
  for (Proposal& proposal : proposals) {
    forced.apply(proposal.schedule);
    std::string text = prefix + to_string(proposal.schedule);
    configs.push_back({kernel, candidate, std::move(proposal.schedule), proposal.cost, std::move(text)});
    if (!seen.insert(configs.back().text).second) configs.pop_back();
  }
  return configs;
}

// There are thousands, and each is large, so they are moved only once.
std::vector<Config> cheapest_first(std::vector<std::vector<Config>>& by_candidate) {
  std::vector<Config*> order;
  for (std::vector<Config>& some : by_candidate) {
    for (Config& config : some) order.push_back(&config);
  }
  std::ranges::stable_sort(order, {}, &Config::cost);
  std::vector<Config> configs;
  configs.reserve(order.size());
  for (Config* config : order) configs.push_back(std::move(*config));
  return configs;
}

}  // namespace

std::vector<Config> rank_configs(const CompileRequest& request, const ScheduleOverride& forced) {
  const KernelSource& kernel_source = request.kernel_source;
  const std::vector<Candidate> candidates = kernel_source.generator->candidates(request.variant);
  std::vector<std::vector<Config>> by_candidate(candidates.size());
  in_parallel(candidates.size(), std::min(os::processors(), kMaxPricingThreads),
              [&](std::size_t i) { by_candidate[i] = configs_for(request, candidates[i], forced); });
  std::vector<Config> configs = cheapest_first(by_candidate);
  if (logs(LogLevel::Debug)) {
    for (const Config& config : configs) log_at(LogLevel::Debug, "{:10.3f} us  {}", config.cost * 1e6, config.text);
  }
  return configs;
}

std::vector<Alias> safe_aliases(const CompileRequest& request, const ir::Kernel& kernel) {
  std::vector<Alias> aliases = aliases_of(request.kernel_source.signature, request.variant);
  std::erase_if(aliases, [&](const Alias& alias) { return !is_safe_in_place(kernel, alias.input, alias.output); });
  return aliases;
}

bool is_safe_in_place(const CompileRequest& request) {
  const KernelSource& kernel_source = request.kernel_source;
  const std::vector<Alias> aliases = aliases_of(kernel_source.signature, request.variant);
  return std::ranges::all_of(kernel_source.generator->candidates(request.variant), [&](const Candidate& one) {
    return safe_aliases(request, kernel_source.generator->instantiate(request.variant, one)) == aliases;
  });
}

void use_first_that_fits(const CompileRequest& request, const std::vector<Config>& configs,
                         const std::function<void(const Config&)>& use) {
  std::vector<std::string> refusals;
  for (const Config& config : configs) {
    try {
      return use(config);
    } catch (const DoesNotFit& error) {
      refusals.push_back(fmt::format("{}: {}", config.text, error.what()));
      log_at(LogLevel::Debug, "does not fit: {}", refusals.back());
    }
  }

  constexpr std::ptrdiff_t shown_at_each_end = 2;
  if (std::ssize(refusals) > 2 * shown_at_each_end + 1) {
    refusals.erase(refusals.begin() + shown_at_each_end + 1, refusals.end() - shown_at_each_end);
    refusals[shown_at_each_end] = fmt::format("({} more)", std::ssize(configs) - 2 * shown_at_each_end);
  }
  fail("kernel {} does not fit {}; give it smaller tiles. These were tried:\n  {}", request.kernel_source.name(),
       request.backend.target.name, store::join(refusals, "\n  "));
}

}  // namespace kiln
