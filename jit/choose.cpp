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

std::vector<Choice> choices_for(const Job& job, const Candidate& candidate, const ScheduleOverride& forced) {
  const Definition& definition = job.definition;
  const auto kernel =
      std::make_shared<const ir::Kernel>(definition.program.instantiate(definition.name(), job.variant, candidate));
  const std::string prefix = describe_candidate(definition.signature, candidate) + (candidate.empty() ? "" : " ");
  std::vector<Proposal> proposals = job.backend.propose(*kernel, job.variant, job.sizes);
  std::vector<Choice> choices;
  choices.reserve(proposals.size());  // so that the texts stay in place
  std::unordered_set<std::string_view> seen(proposals.size());
  for (Proposal& proposal : proposals) {
    forced.apply(proposal.schedule);
    std::string text = prefix + to_string(proposal.schedule);
    choices.push_back({kernel, candidate, std::move(proposal.schedule), proposal.cost, std::move(text)});
    if (!seen.insert(choices.back().text).second) choices.pop_back();
  }
  return choices;
}

// There are thousands, and each is large, so they are moved only once.
std::vector<Choice> cheapest_first(std::vector<std::vector<Choice>>& by_candidate) {
  std::vector<Choice*> order;
  for (std::vector<Choice>& some : by_candidate) {
    for (Choice& choice : some) order.push_back(&choice);
  }
  std::ranges::stable_sort(order, {}, &Choice::cost);
  std::vector<Choice> choices;
  choices.reserve(order.size());
  for (Choice* choice : order) choices.push_back(std::move(*choice));
  return choices;
}

}  // namespace

std::vector<Choice> rank_choices(const Job& job, const ScheduleOverride& forced) {
  const Definition& definition = job.definition;
  const std::vector<Candidate> candidates = definition.program.candidates(definition.name(), job.variant);
  std::vector<std::vector<Choice>> by_candidate(candidates.size());
  in_parallel(candidates.size(), std::min(os::processors(), kMaxPricingThreads),
              [&](std::size_t i) { by_candidate[i] = choices_for(job, candidates[i], forced); });
  std::vector<Choice> choices = cheapest_first(by_candidate);
  if (logs(LogLevel::Debug)) {
    for (const Choice& choice : choices) log_at(LogLevel::Debug, "{:10.3f} us  {}", choice.cost * 1e6, choice.text);
  }
  return choices;
}

std::vector<Alias> safe_aliases(const Job& job, const ir::Kernel& kernel) {
  std::vector<Alias> aliases = aliases_of(job.definition.signature, job.variant);
  std::erase_if(aliases, [&](const Alias& alias) { return !is_safe_in_place(kernel, alias.input, alias.output); });
  return aliases;
}

bool is_safe_in_place(const Job& job) {
  const Definition& definition = job.definition;
  const std::vector<Alias> aliases = aliases_of(definition.signature, job.variant);
  return std::ranges::all_of(definition.program.candidates(definition.name(), job.variant), [&](const Candidate& one) {
    return safe_aliases(job, definition.program.instantiate(definition.name(), job.variant, one)) == aliases;
  });
}

void use_first_that_fits(const Job& job, const std::vector<Choice>& choices,
                         const std::function<void(const Choice&)>& use) {
  std::vector<std::string> refusals;
  for (const Choice& choice : choices) {
    try {
      return use(choice);
    } catch (const DoesNotFit& error) {
      refusals.push_back(fmt::format("{}: {}", choice.text, error.what()));
      log_at(LogLevel::Debug, "does not fit: {}", refusals.back());
    }
  }

  constexpr std::ptrdiff_t shown_at_each_end = 2;
  if (std::ssize(refusals) > 2 * shown_at_each_end + 1) {
    refusals.erase(refusals.begin() + shown_at_each_end + 1, refusals.end() - shown_at_each_end);
    refusals[shown_at_each_end] = fmt::format("({} more)", std::ssize(choices) - 2 * shown_at_each_end);
  }
  fail("kernel {} does not fit {}; give it smaller tiles. These were tried:\n  {}", job.definition.name(),
       job.backend.target.name, store::join(refusals, "\n  "));
}

}  // namespace kiln
