#include "frontend/program.h"

#include "compiler/passes/split_across_reductions.h"
#include "frontend/check/kernel.h"
#include "frontend/check/names.h"
#include "frontend/check/trial.h"
#include "frontend/limits.h"
#include "frontend/syntax/diagnostics.h"
#include "frontend/syntax/loader.h"
#include "runtime/support/fail.h"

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

}  // namespace

Program Program::load(const std::string& path) {
  return Program(syntax::load_sources(path, syntax::read_source(path)));
}

Program Program::parse(std::string_view text, const std::string& name) {
  return Program(syntax::load_sources(name, text));
}

Program Program::from_files(const std::vector<SourceFile>& files) {
  if (files.empty()) fail("a program needs a file");
  return Program(syntax::load_sources(files[0].name, files[0].text, files));
}

const std::vector<SourceFile>& Program::files() const { return sources_->files; }

std::vector<SourceFile> Program::portable_files() const { return syntax::portable_files(*sources_); }

std::vector<std::string> Program::kernel_names() const {
  std::vector<std::string> names;
  for (const syntax::KernelDeclaration& kernel : sources_->modules[0].kernels) names.emplace_back(kernel.name.text);
  return names;
}

std::optional<std::vector<std::string>> Program::parameters_of(std::string_view function) const {
  const auto found = sources_->defined[0].find(function);
  if (found == sources_->defined[0].end() || found->second->is_const) return std::nullopt;
  std::vector<std::string> names;
  for (const syntax::Expression& parameter : found->second->parameters) names.emplace_back(parameter.text);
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
  const check::KernelChecker checker = checker_for(*sources_, kernel);
  return checker.finish(checker.lower(variant, candidate, nullptr), /*for_any_size=*/false);
}

ir::Kernel Program::as_written(std::string_view kernel, const Variant& variant, const Candidate& candidate) const {
  ir::Kernel written = checker_for(*sources_, kernel).lower(variant, candidate, nullptr);
  split_across_reductions(written);
  return written;
}

std::vector<Diagnostic> Program::warnings(std::string_view kernel, const Variant& variant) const {
  const check::KernelChecker checker = checker_for(*sources_, kernel);
  std::vector<Diagnostic> warnings;
  checker.lower(variant, checker.candidates(variant, 1).front(), &warnings);
  return warnings;
}

std::vector<Diagnostic> Program::check(std::string_view kernel, const std::vector<std::optional<Constant>>& given,
                                       bool for_any_size) const {
  std::vector<Diagnostic> warnings = check::try_out(*sources_, checker_for(*sources_, kernel), given, for_any_size);
  if (for_any_size) check::check_names(*sources_);
  return warnings;
}

}  // namespace kiln
