#include "frontend/jit/choose.h"

#include <algorithm>
#include <set>

#include "frontend/jit/parallel.h"
#include "runtime/fail.h"
#include "runtime/log.h"
#include "runtime/os/os.h"
#include "runtime/store/describe.h"

namespace kiln {
namespace {

constexpr int kMaxPricingThreads = 4;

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
  const std::string values = describe_candidate(definition.signature, candidate);
  std::vector<Choice> choices;
  std::set<std::string> seen;
  for (Proposal& proposal : job.backend.propose(*kernel, job.variant, job.sizes)) {
    forced.apply(proposal.schedule);
    std::string text = store::join({values, to_string(proposal.schedule)});
    if (seen.insert(text).second)
      choices.push_back({kernel, candidate, std::move(proposal.schedule), proposal.cost, std::move(text)});
  }
  return choices;
}

}  // namespace

std::vector<Choice> rank_choices(const Job& job, const ScheduleOverride& forced) {
  const Definition& definition = job.definition;
  const std::vector<Candidate> candidates = definition.program.candidates(definition.name(), job.variant);
  std::vector<std::vector<Choice>> by_candidate(candidates.size());
  in_parallel(candidates.size(), std::min(os::processors(), kMaxPricingThreads),
              [&](std::size_t i) { by_candidate[i] = choices_for(job, candidates[i], forced); });
  std::vector<Choice> choices;
  for (std::vector<Choice>& some : by_candidate) std::ranges::move(some, std::back_inserter(choices));
  std::ranges::stable_sort(choices, {}, &Choice::cost);
  if (logs(LogLevel::Debug)) {
    for (const Choice& choice : choices) log_at(LogLevel::Debug, "{:10.3f} us  {}", choice.cost * 1e6, choice.text);
  }
  return choices;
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
