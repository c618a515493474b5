#include "frontend/check/trial.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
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

// Gives what was guessed, as in `T = f32, N = 16`. A constant that no tensor implies may be a size or a type.
std::string fill_in(std::vector<std::optional<Constant>>& constants, const Signature& signature, const Guess& guess,
                    bool others_are_types) {
  constants.resize(signature.constants.size());
  std::string guessed;
  DType type = guess.first_type;
  for (std::uint32_t i = 0; i < constants.size(); ++i) {
    if (constants[i] || signature.constants[i].fallback || signature.constants[i].compiler_decides) continue;
    const bool is_implied =
        std::ranges::any_of(signature.parameters, [&](const Parameter& parameter) { return implies(parameter, i); });
    const bool is_type =
        is_implied ? std::ranges::count(signature.parameters, std::optional(i), &Parameter::type_constant) != 0
                   : others_are_types;
    constants[i] = is_type ? Constant(std::exchange(type, guess.other_types)) : Constant(guess.size);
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

}  // namespace

std::vector<Diagnostic> try_out(const syntax::Sources& sources, const KernelChecker& checker,
                                const std::vector<std::optional<Constant>>& given, bool for_any_size) {
  std::optional<SourceError> first_error;
  std::set<std::string> tried;
  for (std::size_t i = 0; i < 2 * kGuesses.size(); ++i) {
    Variant variant{.constants = given};
    const std::string guessed =
        fill_in(variant.constants, checker.signature(), kGuesses[i % kGuesses.size()], i >= kGuesses.size());
    if (guessed.empty()) return try_optional_tensors(checker, variant, for_any_size);
    if (!tried.insert(guessed).second) continue;
    try {
      return try_optional_tensors(checker, variant, for_any_size);
    } catch (const Refused&) {
      continue;  // the guess is at fault
    } catch (const SourceError& error) {
      if (first_error || i >= kGuesses.size()) continue;
      first_error.emplace(error.diagnostics,
                          fmt::format("{}{}`{}` was checked with {}", error.remark, error.remark.empty() ? "" : "\n",
                                      checker.signature().name, guessed));
    }
  }
  if (first_error) throw SourceError(*first_error);
  return {syntax::diagnose(sources, syntax::Severity::Warning, checker.position(),
                           "this kernel was not checked, since no guess at its compile-time parameters meets its "
                           "`require`s; give them with -D")};
}

}  // namespace kiln::check
