#include "frontend/check/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "frontend/check/static_value.h"
#include "frontend/syntax/diagnostics.h"

namespace kiln::check {
namespace {

// What stands in for constants with no value. A kernel passes if it is right with any one of these.
struct Guess {
  DType first_type;
  DType other_types;
  std::int64_t size;
};
using enum DType;
constexpr std::array<Guess, 9> kGuesses = {{{F32, F32, 16},
                                            {F16, F16, 64},
                                            {I32, I32, 16},
                                            {I8, I8, 128},
                                            {F32, F32, 256},
                                            {F32, F32, 4},
                                            {F32, F32, 1},
                                            {F32, I32, 16},
                                            {I32, F32, 16}}};

// For a kernel that fails with all of those: the first size, and by how much each next one differs.
constexpr std::array<std::pair<std::int64_t, std::int64_t>, 2> kOtherSizes = {{{48, 48}, {8192, -64}}};

// Gives what was guessed, as in `T = f32, N = 16`. A constant that no tensor implies may be a size or a type.
std::string fill_in(std::vector<std::optional<Constant>>& constants, const Signature& signature, const Guess& guess,
                    bool others_are_types, std::int64_t size_step) {
  constants.resize(signature.constants.size());
  std::string guessed;
  DType type = guess.first_type;
  std::int64_t size = guess.size;
  for (std::uint32_t i = 0; i < constants.size(); ++i) {
    if (constants[i] || signature.constants[i].fallback || signature.constants[i].compiler_decides) continue;
    const bool is_implied =
        std::ranges::any_of(signature.parameters, [&](const Parameter& parameter) { return implies(parameter, i); });
    const bool is_type =
        is_implied ? std::ranges::count(signature.parameters, std::optional(i), &Parameter::type_constant) != 0
                   : others_are_types;
    constants[i] =
        is_type ? Constant(std::exchange(type, guess.other_types)) : Constant(std::exchange(size, size + size_step));
    guessed +=
        fmt::format("{}{} = {}", guessed.empty() ? "" : ", ", signature.constants[i].name, to_string(*constants[i]));
  }
  return guessed;
}

// Tries all the optional tensors and none of them. If a `require` refuses both, it tries each by itself.
std::vector<Diagnostic> try_optional_tensors(const KernelChecker& checker, Variant variant, bool for_any_size) {
  const std::vector<Parameter>& parameters = checker.signature().parameters;
  std::vector<Diagnostic> warnings;
  std::vector<Diagnostic> refusal;
  bool passed = false;
  const auto try_with = [&](const auto& is_present) {
    variant.tensors.clear();
    for (const Parameter& parameter : parameters) variant.tensors.push_back({.present = is_present(parameter)});
    try {
      checker.finish(checker.lower(variant, checker.candidates(variant, 1)[0], passed ? nullptr : &warnings),
                     for_any_size);
      passed = true;
    } catch (const Refused& refused) {
      if (refusal.empty()) refusal = refused.diagnostics;
    }
  };
  try_with([](const Parameter&) { return true; });
  if (std::ranges::any_of(parameters, &Parameter::optional)) try_with([](const Parameter&) { return false; });
  for (const Parameter& only : parameters) {
    if (only.optional && !passed) try_with([&](const Parameter& parameter) { return &parameter == &only; });
  }
  if (!passed) throw Refused(refusal);
  return warnings;
}

// Whether the `others`, which came with other sizes, show that an error is the sizes' fault: the checker got as far as
// it, and found something else there or nothing.
bool is_fault_of_sizes(const Diagnostic& error, const std::vector<Diagnostic>& others) {
  const auto place = [](const Diagnostic& one) {
    const SourceRange& range = one.notes.empty() ? one.range : one.notes.back().range;
    return std::pair(range.begin.line, range.begin.column);
  };
  return std::ranges::none_of(others, [&](const Diagnostic& other) {
    return place(other) < place(error) || (place(other) == place(error) && other.message == error.message);
  });
}

class Trials {
 public:
  Trials(const KernelChecker& checker, const std::vector<std::optional<Constant>>& given, bool for_any_size)
      : checker_(checker), given_(given), for_any_size_(for_any_size) {}

  /// Neither is set if a `require` refuses the guess.
  struct Outcome {
    std::string guessed;
    std::optional<std::vector<Diagnostic>> warnings;
    std::optional<SourceError> error;
  };

  const Outcome& run(const Guess& guess, bool others_are_types, std::int64_t size_step = 0) {
    Variant variant{.constants = given_};
    const std::string guessed = fill_in(variant.constants, checker_.signature(), guess, others_are_types, size_step);
    const auto [entry, is_new] = outcomes_.try_emplace(guessed, Outcome{guessed});
    try {
      if (is_new) entry->second.warnings = try_optional_tensors(checker_, variant, for_any_size_);
    } catch (const Refused&) {
      if (guessed.empty()) throw;
    } catch (const SourceError& error) {
      if (guessed.empty()) throw;
      entry->second.error = error;
    }
    return entry->second;
  }

 private:
  const KernelChecker& checker_;
  const std::vector<std::optional<Constant>>& given_;
  bool for_any_size_;
  std::map<std::string, Outcome> outcomes_;
};

}  // namespace

std::vector<Diagnostic> try_out(const syntax::Sources& sources, const KernelChecker& checker,
                                const std::vector<std::optional<Constant>>& given, bool for_any_size) {
  Trials trials(checker, given, for_any_size);
  for (const bool others_are_types : {false, true}) {
    for (const Guess& guess : kGuesses) {
      if (const auto& warnings = trials.run(guess, others_are_types).warnings) return *warnings;
    }
  }
  const auto unchecked = [&](const std::string& reason) {
    return std::vector{syntax::diagnose(sources, syntax::Severity::Warning, checker.position(),
                                        "this kernel was not checked, since " + reason + "; give them with -D")};
  };
  std::optional<SourceError> first_error;
  for (const Guess& guess : kGuesses) {
    const Trials::Outcome& outcome = trials.run(guess, false);
    if (!outcome.error) continue;
    std::vector<Diagnostic> certain = outcome.error->diagnostics;
    for (const auto& [size, step] : kOtherSizes) {
      const Trials::Outcome& other = trials.run({guess.first_type, guess.other_types, size}, false, step);
      if (other.warnings) return *other.warnings;
      if (!other.error) continue;
      std::erase_if(certain, [&](const Diagnostic& one) { return is_fault_of_sizes(one, other.error->diagnostics); });
    }
    if (certain.empty()) {
      std::vector<Diagnostic> warning = unchecked("no guess at its sizes fits it");
      Diagnostic& cause = warning[0].notes.emplace_back(outcome.error->diagnostics[0]);
      cause.severity = syntax::Severity::Note;
      cause.message = fmt::format("with {}: {}", outcome.guessed, cause.message);
      return warning;
    }
    const std::string& remark = outcome.error->remark;
    if (!first_error) {
      first_error.emplace(certain, fmt::format("{}{}`{}` was checked with {}", remark, remark.empty() ? "" : "\n",
                                               checker.signature().name, outcome.guessed));
    }
  }
  if (first_error) throw SourceError(*first_error);
  return unchecked("no guess at its compile-time parameters meets its `require`s");
}

}  // namespace kiln::check
