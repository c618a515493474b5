#include "runtime/store/describe.h"

#include <fmt/core.h>

#include "runtime/support/overloaded.h"
#include "runtime/target/processor.h"

namespace kiln::store {
namespace {

std::vector<std::string> constant_words(const Signature& signature, const Variant& variant) {
  std::vector<std::string> words;
  for (std::size_t i = 0; i < variant.constants.size(); ++i) {
    if (variant.constants[i]) words.push_back(signature.constants[i].name + "=" + to_string(*variant.constants[i]));
  }
  return words;
}

std::string layout_of(const TensorFacts& facts, const Signature& signature) {
  constexpr std::array<std::string_view, 3> alignments = {"element", "rows", "whole"};
  if (!facts.present) return "absent";
  std::string text = facts.unit_axis < 0 ? "strided"
                                         : fmt::format("unit{}/{}", int{facts.unit_axis},
                                                       alignments[static_cast<std::size_t>(facts.alignment)]);
  if (facts.same_as >= 0) text += "/same:" + signature.parameters[facts.same_as].name;
  return text;
}

}  // namespace

std::string to_string(const Constant& constant) {
  const auto of_double = [](double value) {
    const std::string text = fmt::format("{}", value);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  };
  return std::visit(Overloaded{[](DType type) { return std::string(name_of(type)); }, of_double,
                               [](auto value) { return fmt::format("{}", value); }},
                    constant);
}

std::string arch_of(const Image& image) {
  const bool is_ptx = image.format == CodeFormat::Ptx && image.arch.starts_with("sm_");
  return is_ptx ? "compute_" + image.arch.substr(3) : image.arch;
}

std::string arch_to_ask_for(const std::string& target) {
  const cpu::Platform& host = cpu::host_platform();
  if (target != "cpu" || !host.windows) return target;
  if (host.isa == cpu::Isa::AArch64) return "cpu:aarch64-windows";
  return host.has(cpu::Extension::Avx2) ? "cpu:x86-64-v3-windows" : "cpu:x86-64-windows";
}

std::string describe_essentials(const Signature& signature, const Variant& variant) {
  std::vector<std::string> words = constant_words(signature, variant);
  for (std::size_t i = 0; i < variant.tensors.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (parameter.is_tensor && parameter.optional) {
      words.push_back(parameter.name + (variant.tensors[i].present ? "=present" : "=absent"));
    }
  }
  for (std::string& word : words) word.insert(0, "-D ");
  if (variant.debug) words.emplace_back("--debug");
  if (variant.batch_invariant) words.emplace_back("--batch-invariant");
  return join(words);
}

std::string describe(const Signature& signature, const Variant& variant, const SizeClass& sizes) {
  std::vector<std::string> words = constant_words(signature, variant);
  for (std::size_t i = 0; i < variant.tensors.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (parameter.is_tensor) words.push_back(parameter.name + "=" + layout_of(variant.tensors[i], signature));
  }
  for (std::size_t i = 0; i < sizes.sizes.size(); ++i) {
    words.push_back(fmt::format("{}={}", signature.sizes[i], sizes.sizes[i]));
  }
  if (!variant.compact) words.emplace_back("--huge");
  if (variant.may_alias) words.emplace_back("--may-alias");
  if (variant.tf32) words.emplace_back("--tf32");
  if (variant.debug) words.emplace_back("--debug");
  if (variant.batch_invariant) words.emplace_back("--batch-invariant");
  return join(words);
}

std::string join(const std::vector<std::string>& words, std::string_view separator) {
  std::string text;
  for (const std::string& word : words) {
    if (!word.empty()) text.append(text.empty() ? "" : separator).append(word);
  }
  return text;
}

}  // namespace kiln::store
