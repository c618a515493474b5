#include "frontend/program.h"

#include <algorithm>
#include <array>

#include "compiler/ir/verify.h"
#include "compiler/passes/simplify.h"
#include "frontend/check/kernel.h"
#include "frontend/limits.h"
#include "frontend/syntax/diagnostics.h"
#include "frontend/syntax/loader.h"
#include "runtime/fail.h"

namespace kiln {
namespace {

check::KernelChecker checker_for(const syntax::Sources& sources, std::string_view kernel) {
  std::vector<std::string_view> names;
  for (const syntax::KernelDeclaration& declaration : sources.modules[0].kernels) {
    if (declaration.name.text == kernel) return {sources, declaration};
    names.push_back(declaration.name.text);
  }
  fail("{} has no kernel called `{}`{}", sources.files[0].name, kernel, syntax::suggest(kernel, names));
}

// What stands in for constants with no value. A kernel passes if it is right with any one of these.
struct Guess {
  DType type;
  std::int64_t size;
  DType other_types = type;
};
constexpr std::array<Guess, 9> kGuesses = {{{DType::F32, 16},
                                            {DType::F16, 64},
                                            {DType::I32, 16},
                                            {DType::I8, 128},
                                            {DType::F32, 256},
                                            {DType::F32, 4},
                                            {DType::F32, 1},
                                            {DType::F32, 16, DType::I32},
                                            {DType::I32, 16, DType::F32}}};

// Says whether anything had to be guessed.
bool fill_in(std::vector<std::optional<Constant>>& constants, const Signature& signature, const Guess& guess) {
  constants.resize(signature.constants.size());
  bool guessed = false;
  DType type = guess.type;
  for (std::uint32_t i = 0; i < constants.size(); ++i) {
    if (constants[i] || signature.constants[i].fallback || signature.constants[i].compiler_decides) continue;
    const bool is_type = std::ranges::count(signature.parameters, std::optional(i), &Parameter::type_constant) != 0;
    constants[i] = is_type ? Constant(std::exchange(type, guess.other_types)) : Constant(guess.size);
    guessed = true;
  }
  return guessed;
}

std::vector<std::string> check_variant(const check::KernelChecker& checker, Variant variant) {
  std::vector<std::string> warnings;
  ir::verify(checker.lower(variant, checker.candidates(variant, 1)[0], &warnings));
  if (std::ranges::none_of(checker.signature().parameters, &Parameter::optional)) return warnings;
  variant.tensors.assign(checker.signature().parameters.size(), {.present = false});
  // A kernel may `require` one of its optional tensors.
  std::vector<Candidate> without_optional;
  try {
    without_optional = checker.candidates(variant, 1);
  } catch (const Error&) {
    return warnings;
  }
  ir::verify(checker.lower(variant, without_optional[0], nullptr));
  return warnings;
}

}  // namespace

Program Program::load(const std::string& path) {
  return Program(syntax::load_sources(path, syntax::read_source(path), syntax::read_source));
}

Program Program::parse(std::string_view text, const std::string& name) {
  return Program(syntax::load_sources(name, text, syntax::read_source));
}

Program Program::from_files(const std::vector<SourceFile>& files) {
  if (files.empty()) fail("a program needs a file");
  const auto read = [&](const std::string& name) {
    const auto file = std::ranges::find(files, name, &SourceFile::name);
    if (file == files.end()) fail("{} is not among the program's files", name);
    return file->text;
  };
  return Program(syntax::load_sources(files[0].name, files[0].text, read));
}

const std::vector<SourceFile>& Program::files() const { return sources_->files; }

std::vector<std::string> Program::kernel_names() const {
  std::vector<std::string> names;
  for (const syntax::KernelDeclaration& kernel : sources_->modules[0].kernels) names.emplace_back(kernel.name.text);
  return names;
}

Signature Program::signature(std::string_view kernel) const { return checker_for(*sources_, kernel).signature(); }

std::vector<std::optional<Constant>> Program::with_defaults(std::string_view kernel,
                                                            std::vector<std::optional<Constant>> given) const {
  checker_for(*sources_, kernel).add_defaults(given);
  return given;
}

std::vector<Candidate> Program::candidates(std::string_view kernel, const Variant& variant) const {
  return checker_for(*sources_, kernel).candidates(variant, limits::kCandidates);
}

ir::Kernel Program::instantiate(std::string_view kernel, const Variant& variant, const Candidate& candidate) const {
  ir::Kernel result = checker_for(*sources_, kernel).lower(variant, candidate, nullptr);
  simplify(result);
  ir::verify(result);
  return result;
}

std::vector<std::string> Program::check(std::string_view kernel,
                                        const std::vector<std::optional<Constant>>& given) const {
  const check::KernelChecker checker = checker_for(*sources_, kernel);
  std::string first_error;
  for (const Guess& guess : kGuesses) {
    Variant variant{.constants = given};
    const bool guessed = fill_in(variant.constants, checker.signature(), guess);
    try {
      return check_variant(checker, variant);
    } catch (const Error& error) {
      if (!guessed) throw;
      if (first_error.empty()) first_error = error.what();
    }
  }
  throw Error(first_error);
}

}  // namespace kiln
