#include "frontend/program.h"

#include "compiler/passes/split_across_reductions.h"
#include "frontend/check/kernel.h"
#include "frontend/check/names.h"
#include "frontend/check/trial.h"
#include "frontend/limits.h"
#include "frontend/syntax/diagnostics.h"
#include "frontend/syntax/encoding.h"
#include "frontend/syntax/loader.h"
#include "runtime/support/fail.h"

namespace kiln {
namespace {

const syntax::KernelDeclaration& declaration_of(const syntax::Sources& sources, std::string_view kernel) {
  std::vector<std::string_view> names;
  for (const syntax::KernelDeclaration& declaration : sources.modules[0].kernels) {
    if (declaration.name.text == kernel) return declaration;
    names.push_back(declaration.name.text);
  }
  fail("{} has no kernel called `{}`{}", sources.files[0].name, kernel, syntax::suggest(kernel, names));
}

check::KernelChecker checker_for(const syntax::Sources& sources, std::string_view kernel) {
  return {sources, declaration_of(sources, kernel)};
}

// It is about to become part of a program, and must not end its parameter and go on with others.
void expect_one_value(const std::string& declaration, std::string_view parameter) {
  const auto trial =
      syntax::load_sources(fmt::format("<{}>", parameter), fmt::format("kernel k<{}>() {{}}", declaration));
  const syntax::Module& module = trial->modules[0];
  if (!module.definitions.empty() || !module.imports.empty() || module.kernels.size() != 1 ||
      module.kernels[0].constants.size() != 1 || !module.kernels[0].functions.empty() ||
      !module.kernels[0].parameters.empty() || !module.kernels[0].body.empty()) {
    fail("`{}` takes one function, one value or one list of candidates", parameter);
  }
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

std::vector<std::string> Program::function_parameters(std::string_view kernel) const {
  std::vector<std::string> names;
  for (const auto& function : check::written_kernel(*sources_, declaration_of(*sources_, kernel)).functions)
    names.emplace_back(function.name.text);
  return names;
}

Program Program::specialized(std::string_view kernel, std::string_view parameter, std::string_view text) const {
  const auto declaration = check::kernel_to_check(*sources_, declaration_of(*sources_, kernel));
  std::vector<std::string_view> names;
  for (const auto* list : {&declaration->constants, &declaration->functions}) {
    for (const syntax::ConstantDeclaration& old : *list) {
      if (names.emplace_back(old.name.text) != parameter) continue;
      if (old.name.position.file != 0)
        fail("{} is the gradient of an imported kernel; specialize that one, and then take its gradient", kernel);
      std::string value = syntax::decode_source(text, parameter);
      if (value.find("//") != std::string::npos) value += '\n';
      if (list == &declaration->functions) value = "(" + value + ")";
      const std::string replacement = fmt::format("{} = {}", parameter, value);
      expect_one_value(replacement, parameter);
      std::string whole = files()[0].text;
      whole.replace(old.text.data() - files()[0].text.data(), old.text.size(), replacement);
      return Program(syntax::with_first_text(*sources_, std::move(whole)));
    }
  }
  fail("{} has no compile-time parameter `{}`{}", kernel, parameter, syntax::suggest(parameter, names));
}

bool Program::is_specialized() const { return sources_->is_specialized; }

Program Program::with_gradient(std::string_view kernel) const {
  const std::string name = backward_name(kernel);
  if (std::ranges::count(kernel_names(), name) != 0) return *this;
  const std::string line =
      fmt::format("\nkernel {} = gradient({})\n", name, declaration_of(*sources_, kernel).name.text);
  return Program(syntax::with_first_text(*sources_, files()[0].text + line));
}

Program Program::with_tape(std::string_view kernel) const {
  std::string name = std::string(declaration_of(*sources_, kernel).name.text) + "_taped";
  while (files()[0].text.find(name) != std::string::npos) name += '_';
  const std::string line = fmt::format("\nkernel {} = taped({})\n", name, kernel);
  return Program(syntax::with_first_text(*sources_, files()[0].text + line));
}

Signature Program::signature(std::string_view kernel) const { return checker_for(*sources_, kernel).signature(); }

std::vector<std::pair<int, std::optional<int>>> Program::usual_parameters(std::string_view kernel) const {
  return declaration_of(*sources_, kernel).gradient_of ? checker_for(*sources_, kernel).usual_parameters()
                                                       : decltype(usual_parameters(kernel))();
}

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

gradient::TapeSize Program::tape_size(std::string_view kernel, const Variant& variant,
                                      const Candidate& candidate) const {
  return checker_for(*sources_, kernel).tape_size(variant, candidate);
}

std::vector<Diagnostic> Program::warnings(std::string_view kernel, const Variant& variant) const {
  if (declaration_of(*sources_, kernel).gradient_of) return {};
  const check::KernelChecker checker = checker_for(*sources_, kernel);
  std::vector<Diagnostic> warnings;
  checker.lower(variant, checker.candidates(variant, 1).front(), &warnings);
  return warnings;
}

std::vector<Diagnostic> Program::check(std::string_view kernel, const std::vector<std::optional<Constant>>& given,
                                       bool for_any_size) const {
  return check::try_out(*sources_, checker_for(*sources_, kernel), given, for_any_size);
}

void Program::check_names() const { check::check_names(*sources_); }

}  // namespace kiln
