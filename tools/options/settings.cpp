#include "tools/options/settings.h"

#include <algorithm>
#include <bit>
#include <charconv>

#include "runtime/abi/evaluate_formula.h"
#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln::tools {
namespace {

std::vector<std::string> names_of(const Signature& signature) {
  std::vector<std::string> names;
  for (const ConstantParameter& constant : signature.constants) names.push_back(constant.name);
  names.insert(names.end(), signature.sizes.begin(), signature.sizes.end());
  for (const Parameter& parameter : signature.parameters) names.push_back(parameter.name);
  return names;
}

template <typename Number, typename... Base>
std::optional<Number> parse_whole(std::string_view text, Base... base) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number, base...);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

/// Of the kind that the default has, as a launch would take it.
Constant parse_constant(const ConstantParameter& parameter, std::string_view text) {
  const Constant given = std::visit(
      Overloaded{[](DType type) { return Constant(type); }, [](bool flag) { return Constant(flag); },
                 [](std::int64_t integer) { return Constant(integer); }, [](double real) { return Constant(real); },
                 [&](const auto& /*other*/) -> Constant { fail("{}={} is too large", parameter.name, text); }},
      parse_value(text, parameter.name).value);
  if (!parameter.fallback || parameter.fallback->index() == given.index()) return given;
  if (std::holds_alternative<double>(given) && std::holds_alternative<std::int64_t>(*parameter.fallback)) return given;
  if (const auto* integer = std::get_if<std::int64_t>(&given)) {
    if (std::holds_alternative<double>(*parameter.fallback)) return static_cast<double>(*integer);
    if (std::holds_alternative<bool>(*parameter.fallback) && (*integer == 0 || *integer == 1)) return *integer == 1;
  }
  fail("compile-time parameter `{}` cannot be {}; its default is {}", parameter.name, text,
       store::to_string(*parameter.fallback));
}

std::int64_t parse_size(std::string_view name, std::string_view text) {
  const std::optional<std::int64_t> size = parse_whole<std::int64_t>(text);
  if (!size || *size < 0) fail("the size {} must be a whole number from 0 up, not '{}'", name, text);
  return *size;
}

Bits bits_of(const Argument& scalar, DType type) {
  return std::visit(Overloaded{[&](double real) { return from_double(type, real); },
                               [&](std::int64_t integer) { return convert(type, DType::I64, integer); },
                               [&](std::uint64_t natural) { return convert(type, DType::U64, natural); },
                               [&](bool flag) { return convert(type, DType::Bool, flag); },
                               [](const auto& /*other*/) { return Bits{0}; }},
                    scalar.value);
}

}  // namespace

std::vector<bool> presence_of(const Signature& signature, const std::optional<Program>& program,
                              const Settings& settings) {
  std::vector<bool> present;
  for (std::size_t i = 0; i < signature.parameters.size(); ++i)
    present.push_back(!signature.parameters[i].optional || settings.parameters[i].value_or("absent") != "absent");
  if (!program) return present;
  for (const auto& [usual, tensor] : program->usual_parameters(signature.name)) {
    if (signature.parameters[usual].optional && !settings.parameters[usual])
      present[usual] = !tensor || present[*tensor];
  }
  return present;
}

std::string name_in(const std::string& setting) { return setting.substr(0, setting.find('=')); }

bool has_name(const Signature& signature, const std::string& name) {
  return std::ranges::count(names_of(signature), name) > 0;
}

Settings::Settings(const Signature& signature, const std::vector<std::string>& words) {
  const std::vector<std::string> names = names_of(signature);
  std::vector<std::optional<std::string>> values(names.size());
  for (const std::string& word : words) {
    const std::string name = name_in(word);
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) {
      fail("{} has no parameter or size `{}`; it has {}", signature.name, name, store::join(names, ", "));
    }
    std::optional<std::string>& value = values[found - names.begin()];
    if (value) fail("`{}` is given twice", name);
    if (word.size() <= name.size() + 1) fail("`{}` is given no value", name);
    value = word.substr(name.size() + 1);
  }
  const auto first_size = values.begin() + std::ssize(signature.constants);
  const auto first_parameter = first_size + std::ssize(signature.sizes);
  constants.assign(values.begin(), first_size);
  sizes.assign(first_size, first_parameter);
  parameters.assign(first_parameter, values.end());
}

Argument parse_value(std::string_view text, std::string_view setting) {
  if (const std::optional<DType> type = parse_dtype(text)) return *type;
  if (text == "true" || text == "false") return text == "true";
  const std::string_view number = text.substr(text.starts_with('+') ? 1 : 0);
  const bool is_hex = number.starts_with("0x");
  if (const auto integer = parse_whole<std::int64_t>(number.substr(is_hex ? 2 : 0), is_hex ? 16 : 10)) return *integer;
  if (const auto natural = parse_whole<std::uint64_t>(number.substr(is_hex ? 2 : 0), is_hex ? 16 : 10)) return *natural;
  if (const auto real = parse_whole<double>(number)) return *real;
  fail("`{}` cannot be '{}': expected a number, true, false or a type such as f16", setting, text);
}

Argument argument_of(const Constant& constant) {
  return std::visit([](auto value) { return Argument(value); }, constant);
}

Dimensions::Dimensions(const Signature& kernel, const Settings& settings)
    : signature(kernel),
      constants(kernel.constants.size()),
      sizes(kernel.sizes.size()),
      scalars(kernel.parameters.size()) {
  for (std::size_t i = 0; i < constants.size(); ++i) {
    if (settings.constants[i]) constants[i] = parse_constant(signature.constants[i], *settings.constants[i]);
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    if (settings.sizes[i]) sizes[i] = parse_size(signature.sizes[i], *settings.sizes[i]);
  }
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    const Parameter& parameter = signature.parameters[i];
    if (!parameter.is_tensor && settings.parameters[i])
      scalars[i] = parse_value(*settings.parameters[i], parameter.name);
  }
}

void Dimensions::settle_constants(const std::vector<bool>& present, const std::function<KernelSource()>& text) {
  std::vector<std::uint32_t> derived;
  for (std::uint32_t i = 0; i < constants.size(); ++i) {
    const ConstantParameter& declared = signature.constants[i];
    if (!constants[i]) constants[i] = declared.fallback;
    if (constants[i]) continue;
    const Parameter* user = nullptr;
    bool is_needed = false;
    for (std::size_t p = 0; p < present.size(); ++p) {
      if (!implies(signature.parameters[p], i)) continue;
      if (user == nullptr) user = &signature.parameters[p];
      is_needed = is_needed || present[p];
    }
    if (declared.compiler_decides) {
      if (is_needed) derived.push_back(i);
    } else if (user != nullptr && !is_needed) {
      // Only absent tensors name it, and a launch gives it this harmless value.
      constants[i] = user->type_constant == i ? Constant(DType::F32) : Constant(std::int64_t{1});
    } else {
      fail("{0}: compile-time parameter `{1}` has no value; give one with -D {1}=VALUE", signature.name, declared.name);
    }
  }
  if (derived.empty()) return;
  const std::vector<std::optional<Constant>> defaults = text().program->with_defaults(signature.name, constants);
  for (const std::uint32_t i : derived) constants[i] = defaults[i];
}

DType Dimensions::type_of(const Parameter& parameter) const {
  if (!parameter.type_constant) return parameter.type;
  const std::optional<Constant>& constant = constants[*parameter.type_constant];
  if (constant && std::holds_alternative<DType>(*constant)) return std::get<DType>(*constant);
  fail("`{0}` is the type of `{1}`; give it as in -D {0}=f32", signature.constants[*parameter.type_constant].name,
       parameter.name);
}

Shape Dimensions::shape_of(const Parameter& parameter, std::optional<std::int64_t> unknown) const {
  const auto size = [&](std::size_t index) {
    if (sizes[index] || unknown) return sizes[index] ? *sizes[index] : *unknown;
    fail("the shape of `{0}` needs the size {1}; give it as in {1}=1024, or give a file that has it", parameter.name,
         signature.sizes[index]);
  };
  const auto constant = [&](std::size_t index) -> std::int64_t {
    const std::optional<Constant>& value = constants[index];
    if (value && std::holds_alternative<bool>(*value) && signature.constants[index].fallback)
      return std::get<bool>(*value) ? 1 : 0;
    if (value && std::holds_alternative<std::int64_t>(*value)) return std::get<std::int64_t>(*value);
    fail("`{0}` is used in a shape; give it as an integer, as in -D {0}=16", signature.constants[index].name);
  };
  const auto read = [&](const Input& input) -> Bits {
    if (input.kind == Input::Kind::Constant) return constant(input.index);
    // The launch checks the shape, so a size that only absent tensors name may be left out here.
    if (input.kind == Input::Kind::Size) return sizes[input.index].value_or(unknown.value_or(0));
    const Parameter& scalar = signature.parameters[input.index];
    const bool is_given = scalars[input.index].value.index() != 0;
    return bits_of(is_given ? scalars[input.index] : argument_of(scalar.fallback.value_or(std::int64_t{1})),
                   type_of(scalar));
  };

  Shape shape;
  for (const Extent& extent : parameter.extents) {
    if (extent.kind == Extent::Kind::Expression) {
      FormulaValues values(signature.formula);
      values.evaluate(read);
      shape.push_back(static_cast<std::int64_t>(values[extent.index]));
    } else {
      shape.push_back(extent.kind == Extent::Kind::Size ? size(extent.index) : constant(extent.index));
    }
  }
  return shape;
}

}  // namespace kiln::tools
