#include "frontend/jit/choose.h"

#include <algorithm>
#include <set>

#include "runtime/fail.h"
#include "runtime/log.h"
#include "runtime/store/describe.h"

namespace kiln {
namespace {

std::string describe_candidate(const Signature& signature, const Candidate& candidate) {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < candidate.size(); ++i) {
    words.push_back(signature.constants[i].name + "=" + store::to_string(candidate[i]));
  }
  return store::join(words);
}

}  // namespace

std::vector<Choice> rank_choices(const Job& job, const ScheduleOverride& forced) {
  const Definition& definition = job.definition;
  std::vector<Choice> choices;
  std::set<std::string> seen;
  for (const Candidate& candidate : definition.program.candidates(definition.name(), job.variant)) {
    const auto kernel =
        std::make_shared<const ir::Kernel>(definition.program.instantiate(definition.name(), job.variant, candidate));
    const std::string values = describe_candidate(definition.signature, candidate);
    for (Proposal& proposal : job.backend.propose(*kernel, job.variant, job.sizes)) {
      forced.apply(proposal.schedule);
      std::string text = store::join({values, to_string(proposal.schedule)});
      if (!seen.insert(text).second) continue;
      choices.push_back({kernel, std::move(proposal.schedule), proposal.cost, std::move(text)});
    }
  }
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
