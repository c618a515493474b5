#include "tools/options/variants.h"

#include <algorithm>

#include "jit/build_plan.h"
#include "runtime/launch/binding.h"
#include "runtime/support/fail.h"
#include "tools/options/settings.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

/// Stands for a size that was not given, when some others were.
constexpr std::int64_t kTypicalSize = 4096;
constexpr std::int64_t kMaxSize = std::int64_t{1} << 56;

TensorFacts dense_along(int axis, const Shape& shape, DType type) {
  if (axis < 0) return {};
  const bool is_whole = shape[axis] % (kVectorBytes / size_of(type)) == 0;
  return {.unit_axis = static_cast<std::int8_t>(axis),
          .alignment = is_whole            ? Alignment::Whole
                       : shape.size() == 1 ? Alignment::Rows
                                           : Alignment::Element};
}

/// Reads `strided`, `present` or `unit1`, then perhaps `/element`, `/rows` or `/whole`, then perhaps `/same:NAME`.
TensorFacts parse_layout(const Dimensions& dimensions, std::size_t index, const std::string& text) {
  const std::vector<Parameter>& parameters = dimensions.signature.parameters;
  const Parameter& parameter = parameters[index];
  const Shape shape = dimensions.shape_of(parameter, kTypicalSize);
  const int rank = static_cast<int>(shape.size());
  const DType type = dimensions.type_of(parameter);

  TensorFacts facts = dense_along(rank - 1, shape, type);
  for (const std::string& word : split(text, '/')) {
    const int axis = word.size() == 5 && word.starts_with("unit") ? word.back() - '0' : -1;
    const auto same = std::ranges::find_if(parameters, [&](const Parameter& p) { return word == "same:" + p.name; });
    if (word == "strided") {
      facts = {};
    } else if (axis >= 0 && axis < rank) {
      facts = dense_along(axis, shape, type);
    } else if (facts.unit_axis >= 0 && (word == "element" || word == "rows" || word == "whole")) {
      facts.alignment = word == "whole" ? Alignment::Whole : word == "rows" ? Alignment::Rows : Alignment::Element;
    } else if (same < parameters.begin() + index && same->is_tensor) {
      facts.same_as = static_cast<std::int8_t>(same - parameters.begin());
    } else if (word != "present") {
      fail("'{}' is no layout of `{}`, which has {} axes; write strided, or unitN for the axis N whose stride is 1{}",
           text, parameter.name, rank, parameter.optional ? ", or present or absent" : "");
    }
  }
  return facts;
}

SizeClass size_class_of(const Dimensions& dimensions) {
  SizeClass result;
  if (std::ranges::none_of(dimensions.sizes, [](const auto& size) { return size.has_value(); })) return result;
  for (const std::optional<std::int64_t>& size : dimensions.sizes) {
    result.sizes.push_back(kiln::size_class_of(std::min(size.value_or(kTypicalSize), kMaxSize)));
  }
  return result;
}

std::vector<std::vector<std::string>> combinations(const std::vector<std::string>& settings) {
  std::vector<std::vector<std::string>> all(1);
  for (const std::string& setting : settings) {
    const std::string name = name_in(setting);
    const std::vector<std::string> values = split(std::string_view(setting).substr(name.size() + 1), ',');
    if (all.size() * values.size() > kMaxVariants) {
      fail("that is more than {} variants; list fewer values, or give optional tensors as NAME=present or NAME=absent",
           kMaxVariants);
    }
    std::vector<std::vector<std::string>> longer;
    for (const std::vector<std::string>& start : all) {
      for (const std::string& value : values) longer.emplace_back(start).push_back(name + "=" + value);
    }
    all = std::move(longer);
  }
  return all;
}

bool gives_layout(const Signature& signature, const Settings& settings) {
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    const std::string text = settings.parameters[i].value_or("present");
    if (signature.parameters[i].is_tensor && text != "present" && text != "absent") return true;
  }
  return false;
}

}  // namespace

WantedVariant one_variant(const KernelSource& kernel_source, const Selection& selection) {
  const Signature& signature = kernel_source.signature;
  const Settings settings(signature, selection.settings);
  const std::vector<bool> present = presence_of(signature, kernel_source.program, settings);
  Dimensions dimensions(signature, settings);
  dimensions.settle_constants(present, [&] { return kernel_source; });

  Variant variant{.constants = dimensions.constants,
                  .compact = !selection.huge,
                  .may_alias = selection.may_alias,
                  .tf32 = selection.tf32,
                  .debug = selection.debug,
                  .batch_invariant = selection.batch_invariant};
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    variant.tensors.push_back(signature.parameters[i].is_tensor && present[i]
                                  ? parse_layout(dimensions, i, settings.parameters[i].value_or("present"))
                                  : TensorFacts{.present = present[i]});
  }
  SizeClass sizes = size_class_of(dimensions);
  forget_batch(signature, variant, sizes);
  return {std::move(variant), std::move(sizes)};
}

std::vector<WantedVariant> all_variants(const KernelSource& kernel_source, const Selection& selection) {
  const Signature& signature = kernel_source.signature;
  std::vector<std::string> lists = selection.settings;
  Settings given(signature, lists);
  if (kernel_source.program) {
    for (const auto& [usual, tensor] : kernel_source.program->usual_parameters(signature.name))
      given.parameters[usual] = "";
  }
  for (std::size_t i = 0; i < signature.parameters.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (parameter.optional && !given.parameters[i]) lists.push_back(parameter.name + "=present,absent");
  }

  std::vector<WantedVariant> variants;
  Selection single = selection;
  for (std::vector<std::string>& settings : combinations(lists)) {
    single.settings = std::move(settings);
    const WantedVariant wanted = one_variant(kernel_source, single);
    variants.push_back(wanted);
    if (!gives_layout(signature, Settings(signature, single.settings)))
      variants.push_back({for_any_alignment(wanted.variant), wanted.sizes});
    variants.push_back({for_any_strides(wanted.variant), {}});
  }
  return variants;
}

}  // namespace kiln::tools
