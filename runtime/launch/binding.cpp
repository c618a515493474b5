#include "runtime/launch/binding.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

#include "runtime/abi/evaluate_formula.h"
#include "runtime/device/device.h"
#include "runtime/launch/strided.h"
#include "runtime/launch/view_ops.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln {
namespace {

using Value = decltype(Argument::value);

// No machine addresses this many elements, and sums of a few such offsets, in bytes, cannot overflow.
constexpr double kMaxReach = 0x1p56;
constexpr Bits kSurelyInReach = 1 << 26;  // for extents and strides

double reach_of(const Strided& tensor) {
  double reach = 0;
  for (int axis = 0; axis < tensor.rank; ++axis) {
    reach += static_cast<double>(tensor.extent(axis) - 1) *
             std::max(1.0, std::abs(static_cast<double>(tensor.stride(axis))));
  }
  return reach;
}

template <typename... Kinds>
std::string describe(const std::variant<Kinds...>& value) {
  return std::visit(Overloaded{[](std::monostate) { return std::string("nothing"); },
                               [](const View& /*tensor*/) { return std::string("a tensor"); },
                               [](DType type) { return std::string(name_of(type)); },
                               [](auto number) { return fmt::format("{}", number); }},
                    value);
}

template <typename Items, typename Project>
std::string list_of(const Items& items, Project text_of) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + item.*text_of;
  return text;
}

/// `value` in `type`; nothing if it is no number, or if an integer type cannot hold it exactly.
std::optional<Bits> to_scalar(DType type, const Value& value) {
  DType from = DType::I64;
  Bits bits = 0;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    bits = static_cast<Bits>(*integer);
  } else if (const auto* natural = std::get_if<std::uint64_t>(&value)) {
    from = DType::U64;
    bits = *natural;
  } else if (const auto* real = std::get_if<double>(&value)) {
    from = DType::F64;
    bits = std::bit_cast<Bits>(*real);
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    bits = *flag ? 1 : 0;
  } else {
    return std::nullopt;
  }
  const Bits result = convert(type, from, bits);
  if (is_float(type)) return result;
  const bool fits = to_double(type, result) == to_double(from, bits) && (from == DType::F64 || result == bits);
  return fits ? std::optional(result) : std::nullopt;
}

/// `value` as the kind of constant that `like` is or, with no `like`, as the kind that it is itself.
std::optional<Constant> to_constant(const Value& value, const std::optional<Constant>& like) {
  const auto wanted = [&]<typename Kind>(Kind /*kind*/) {
    return like ? std::holds_alternative<Kind>(*like) : std::holds_alternative<Kind>(value);
  };
  if (wanted(DType{})) {
    if (const auto* type = std::get_if<DType>(&value)) return *type;
  } else if (wanted(bool{})) {
    if (const auto bits = to_scalar(DType::Bool, value)) return *bits != 0;
  } else if (wanted(double{})) {
    if (const auto bits = to_scalar(DType::F64, value)) return std::bit_cast<double>(*bits);
  } else if (const auto bits = to_scalar(DType::I64, value)) {
    return static_cast<std::int64_t>(*bits);
  } else if (const auto* real = std::get_if<double>(&value)) {
    return *real;  // `<SCALE = 1>` may well be given 0.5
  }
  return std::nullopt;
}

class Binder {
 public:
  Binder(const Signature& signature, Demand demand, CheckedCall& result)
      : signature_(signature),
        demand_(demand),
        parameters_(signature.parameters),
        count_(std::ssize(parameters_)),
        result_(result),
        tensors_(result.placed) {
    std::fill_n(values_.begin(), count_, nullptr);
    std::fill_n(result.positions.begin(), count_, -1);
    std::fill_n(result.call.sizes.begin(), signature.sizes.size(), 0);
    std::fill_n(size_origins_.begin(), signature.sizes.size(), kNobody);
    std::fill_n(constant_origins_.begin(), signature.constants.size(), kNobody);
  }

  void bind(std::span<const Argument> arguments) {
    match(arguments);
    for (int i = 0; i < count_; ++i) {
      if (parameters_[i].is_tensor) bind_tensor(i);
    }
    for (int i = 0; i < count_; ++i) {
      if (!parameters_[i].is_tensor) bind_scalar(i);
    }
    settle_constants();
    if (has_expressions_) check_expressions();
    check_overlap();
  }

 private:
  /// What gave a size or a constant its value: a parameter, by its index, or one of these.
  static constexpr int kNobody = -1;
  static constexpr int kCaller = -2;

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{}: {}", signature_.name, fmt::format(format, std::forward<Args>(args)...));
  }

  const std::string& name(int parameter) const { return parameters_[parameter].name; }
  bool is_given(int parameter) const { return values_[parameter] != nullptr && values_[parameter]->index() != 0; }
  bool is_present_tensor(int parameter) const { return parameters_[parameter].is_tensor && is_given(parameter); }
  const View& view_of(int parameter) const { return std::get<View>(*values_[parameter]); }

  std::string origin_text(int origin) const {
    return origin == kCaller ? "as the caller set it" : fmt::format("from argument `{}`", name(origin));
  }

  void match(std::span<const Argument> arguments) {
    int position = 0;
    for (const Argument& argument : arguments) {
      const auto index =
          static_cast<int>(argument.name.empty()
                               ? position++
                               : std::ranges::find(parameters_, argument.name, &Parameter::name) - parameters_.begin());
      if (index < count_) {
        if (values_[index] != nullptr) refuse("argument `{}` is given twice", name(index));
        values_[index] = &argument.value;
        result_.positions[index] = static_cast<int>(&argument - arguments.data());
      } else if (argument.name.empty()) {
        refuse("too many arguments: it takes {} ({})", count_, list_of(parameters_, &Parameter::name));
      } else if (demand_ != Demand::InputShapes || !set_size(argument)) {
        set_constant(argument);
      }
    }
  }

  /// False if the argument names no size.
  bool set_size(const Argument& argument) {
    const auto index = std::ranges::find(signature_.sizes, argument.name) - signature_.sizes.begin();
    if (index == std::ssize(signature_.sizes)) return false;
    if (argument.value.index() == 0) return true;
    const std::optional<Bits> size = to_scalar(DType::I64, argument.value);
    if (!size || static_cast<std::int64_t>(*size) < 0)
      refuse("the size {} cannot be {}", argument.name, describe(argument.value));
    result_.call.sizes[index] = static_cast<std::int64_t>(*size);
    size_origins_[index] = kCaller;
    return true;
  }

  void set_constant(const Argument& argument) {
    const auto& constants = signature_.constants;
    const auto found = std::ranges::find(constants, argument.name, &ConstantParameter::name);
    if (found == constants.end()) {
      refuse("there is no parameter `{}`; it takes <{}>({})", argument.name,
             list_of(constants, &ConstantParameter::name), list_of(parameters_, &Parameter::name));
    }
    if (argument.value.index() == 0) return;
    const auto index = found - constants.begin();
    if (constant_origins_[index] != kNobody) refuse("`{}` is given twice", argument.name);
    constant_origins_[index] = kCaller;
    result_.constants[index] = to_constant(argument.value, found->fallback);
    if (!result_.constants[index]) {
      refuse("compile-time parameter `{}` cannot be {}{}", argument.name, describe(argument.value),
             found->fallback ? fmt::format("; its default is {}", describe(*found->fallback)) : "");
    }
  }

  /// Lets `parameter` decide a constant, or checks that it agrees.
  template <typename Kind>
  bool imply(std::uint32_t constant, Kind value, int parameter) {
    std::optional<Constant>& known = result_.constants[constant];
    if (known) return std::holds_alternative<Kind>(*known) && std::get<Kind>(*known) == value;
    known.emplace(value);
    constant_origins_[constant] = parameter;
    return true;
  }

  std::string constant_text(std::uint32_t constant) const {
    return fmt::format("{} is {}, {}", signature_.constants[constant].name, describe(*result_.constants[constant]),
                       origin_text(constant_origins_[constant]));
  }

  void bind_tensor(int i) {
    const Parameter& parameter = parameters_[i];
    if (!is_given(i)) {
      const bool is_asked_about = demand_ == Demand::InputShapes && parameter.access == Access::Out;
      if (!parameter.optional && !is_asked_about) refuse("argument `{}` is missing", name(i));
      result_.call.arguments[i] = {};
      result_.tensors[i].present = false;
      return;
    }
    const View* view = std::get_if<View>(values_[i]);
    if (view == nullptr) refuse("argument `{}` must be a tensor, and is {}", name(i), describe(*values_[i]));
    // Few frameworks have 4-bit types, so the bytes will do.
    const bool is_bytes = view->type == DType::U8 && wants_packed(parameter);
    if (!is_bytes) check_type(i, *view);
    check_device(i, view->device);
    if (parameter.access != Access::In && !view->writable)
      refuse("argument `{}` is written, and is read-only", name(i));
    is_packed_[i] = is_bytes || is_packed(view->type);
    bind_extents(i, view->extents, is_bytes ? 2 : 1);
    if (!is_packed(view->type)) return place(i, *view);
    const std::optional<View> bytes = bytes_of_packed(*view);
    if (!bytes) refuse("argument `{}` holds {}, {}", name(i), name_of(view->type), kPackingRule);
    place(i, *bytes);
  }

  bool wants_packed(const Parameter& parameter) const {
    if (!parameter.type_constant) return is_packed(parameter.type);
    const std::optional<Constant>& known = result_.constants[*parameter.type_constant];
    return known && std::holds_alternative<DType>(*known) && is_packed(std::get<DType>(*known));
  }

  void check_type(int i, const View& view) {
    const Parameter& parameter = parameters_[i];
    if (view.type > kTypeTable.back().type) refuse("argument `{}` has an unknown element type", name(i));
    if (!parameter.type_constant) {
      if (view.type == parameter.type) return;
      refuse("argument `{}` holds {}, and must hold {}", name(i), name_of(view.type), name_of(parameter.type));
    }
    if (!imply(*parameter.type_constant, view.type, i)) {
      refuse("argument `{}` holds {}, but {}", name(i), name_of(view.type), constant_text(*parameter.type_constant));
    }
  }

  void check_device(int i, Device device) {
    if (first_tensor_ == kNobody) {
      first_tensor_ = i;
      result_.device = device;
    } else if (device != result_.device) {
      refuse("argument `{}` is on {}, but `{}` is on {}", name(i), to_string(device), name(first_tensor_),
             to_string(result_.device));
    }
  }

  [[noreturn]] void refuse_shape(int i, std::string_view cause) const {
    refuse("argument `{}` has shape {} and must be [{}]{}{}", name(i), dims_text(view_of(i).extents),
           list_of(parameters_[i].extents, &Extent::text), cause.empty() ? "" : ", where ", cause);
  }

  /// Each step along the last of the `extents` is `pack` elements.
  void bind_extents(int i, const Dims& extents, int pack) {
    if (extents.size() != std::ssize(parameters_[i].extents)) refuse_shape(i, "");
    for (int axis = 0; axis < extents.size(); ++axis) {
      const Extent& declared = parameters_[i].extents[axis];
      const auto extent = static_cast<std::int64_t>(Bits(extents[axis]) * (axis == extents.size() - 1 ? pack : 1));
      if (extent < 0) refuse("argument `{}` has a negative extent: {}", name(i), dims_text(extents));
      if (declared.kind == Extent::Kind::Expression) {
        has_expressions_ = true;
      } else if (declared.kind == Extent::Kind::Constant) {
        if (!imply(declared.index, extent, i)) refuse_shape(i, constant_text(declared.index));
      } else if (int& origin = size_origins_[declared.index]; origin == kNobody) {
        origin = i;
        result_.call.sizes[declared.index] = extent;
      } else if (const std::int64_t size = result_.call.sizes[declared.index]; size != extent) {
        refuse_shape(i, fmt::format("{} is {}, {}", signature_.sizes[declared.index], size, origin_text(origin)));
      }
    }
  }

  // Offsets wrap around here, and are used only once `reach_of` has shown that they did not.
  void place(int i, const View& view) {
    const int rank = view.extents.size();
    const int bytes = size_of(view.type);
    const bool is_dense = view.strides.size() == 0;
    if (!is_dense && view.strides.size() != rank) {
      refuse("argument `{}` has {} axes and {} strides", name(i), rank, view.strides.size());
    }
    BoundArgument& bound = result_.call.arguments[i];
    bound.value = reinterpret_cast<std::uintptr_t>(demand_ == Demand::Memory ? view.data : with_address(view).data);
    Strided& tensor = tensors_[i] = {&bound, rank, bytes, bound.value, bound.value + bytes};
    Bits dense_stride = 1;
    Bits below = 0;
    Bits above = 0;
    Bits extent_bits = 0;
    Bits stride_bits = 0;
    bool is_empty = false;
    for (int axis = rank - 1; axis >= 0; --axis) {
      const std::int64_t extent = bound.extents[axis] = view.extents[axis];
      const std::int64_t stride = is_dense ? static_cast<std::int64_t>(dense_stride) : view.strides[axis];
      bound.strides[axis] = extent > 1 ? stride : 0;
      dense_stride *= static_cast<Bits>(extent);
      is_empty |= extent == 0;
      const Bits step = stride < 0 ? 0 - static_cast<Bits>(stride) : static_cast<Bits>(stride);
      extent_bits |= static_cast<Bits>(extent);
      stride_bits |= extent > 1 ? step : 0;
      (stride < 0 ? below : above) += step * static_cast<Bits>(extent - 1);
    }
    tensor.low -= below * bytes;
    tensor.high += above * bytes;
    if ((extent_bits | stride_bits) >= kSurelyInReach && reach_of(tensor) > kMaxReach)
      refuse("argument `{}` is larger than any memory: {}", name(i), dims_text(view.extents));
    if (is_empty) {
      tensor.low = tensor.high;
    } else if (!is_memory(bound.value) && demand_ == Demand::Memory) {
      refuse("argument `{}` {}", name(i), bound.value == 0 ? "has a null address" : "is a placeholder, with no memory");
    } else if ((bound.value & (bytes - 1)) != 0) {
      refuse("argument `{}` holds {}, so its address must be a multiple of {}", name(i), name_of(view.type), bytes);
    }

    result_.tensors[i] = settle_facts(tensor);
    result_.compact &= (extent_bits | (is_empty ? 0 : stride_bits)) < kCompactLimit;
  }

  // A type that nothing else decides is the one that the value would have as a literal.
  DType scalar_type(int i, const Value& value) {
    if (!parameters_[i].type_constant) return parameters_[i].type;
    const std::uint32_t index = *parameters_[i].type_constant;
    std::optional<Constant>& constant = result_.constants[index];
    if (!constant) {
      const DType literal = std::holds_alternative<double>(value) ? DType::F32
                            : std::holds_alternative<bool>(value) ? DType::Bool
                                                                  : DType::I64;
      constant = signature_.constants[index].fallback.value_or(literal);
      constant_origins_[index] = i;
    }
    if (const auto* type = std::get_if<DType>(&*constant)) return *type;
    refuse("argument `{}` needs a type, but {}", name(i), constant_text(index));
  }

  void bind_scalar(int i) {
    const std::optional<Constant>& fallback = parameters_[i].fallback;
    if (!is_given(i) && !fallback) refuse("argument `{}` is missing", name(i));
    const Value value = is_given(i) ? *values_[i] : std::visit([](auto given) { return Value(given); }, *fallback);
    const DType type = scalar_type(i, value);
    const std::optional<Bits> bits = to_scalar(type, value);
    if (!bits)
      refuse("argument `{}` is a scalar of type {}, and cannot be {}", name(i), name_of(type), describe(value));
    result_.call.arguments[i].value = *bits;
  }

  void settle_constants() {
    for (std::uint32_t i = 0; i < signature_.constants.size(); ++i) {
      if (settle_constant(signature_, i, result_.constants[i])) continue;
      refuse("compile-time parameter `{0}` has no value: pass `-D {0}=VALUE`, or an argument named `{0}`",
             signature_.constants[i].name);
    }
  }

  Bits read(const Input& input) const {
    if (input.kind == Input::Kind::Size) return static_cast<Bits>(result_.call.sizes[input.index]);
    if (input.kind == Input::Kind::Scalar) return result_.call.arguments[input.index].value;
    ensure(input.kind == Input::Kind::Constant, "a shape reads only sizes, scalars and compile-time parameters");
    const std::optional<Constant>& constant = result_.constants[input.index];
    if (constant && std::holds_alternative<bool>(*constant) && signature_.constants[input.index].fallback)
      return std::get<bool>(*constant) ? 1 : 0;
    if (!constant || !std::holds_alternative<std::int64_t>(*constant)) {
      refuse("`{}` is used in a shape, so it must be given as an integer", signature_.constants[input.index].name);
    }
    return static_cast<Bits>(std::get<std::int64_t>(*constant));
  }

  void check_expressions() const {
    FormulaValues values(signature_.formula);
    values.evaluate([this](const Input& input) { return read(input); });
    for (int i = 0; i < count_; ++i) {
      for (int axis = 0; is_present_tensor(i) && axis < tensors_[i].rank; ++axis) {
        const Extent& declared = parameters_[i].extents[axis];
        if (declared.kind != Extent::Kind::Expression) continue;
        if (declared.exact && values[*declared.exact] == 0) {
          refuse_shape(i, fmt::format("`{}` does not divide exactly", declared.text));
        }
        const auto wanted = static_cast<std::int64_t>(values[declared.index]);
        if (wanted == tensors_[i].extent(axis) * (is_packed_[i] && axis == tensors_[i].rank - 1 ? 2 : 1)) continue;
        const bool is_number = declared.text == std::to_string(wanted);
        refuse_shape(i, is_number ? "" : fmt::format("{} is {}", declared.text, wanted));
      }
    }
  }

  void check_overlap() {
    for (int i = 0; i < count_; ++i) {
      if (parameters_[i].access == Access::In || !is_present_tensor(i) || tensors_[i].empty()) continue;
      const Overlap within = view_of(i).strides.size() == 0 ? Overlap::None : overlap_within(tensors_[i]);
      if (within != Overlap::None) {
        refuse("argument `{}` is written, and some of its elements {}: it has shape {} and strides {}", name(i),
               overlap_text(within), dims_text(view_of(i).extents), dims_text(view_of(i).strides));
      }
      int first_alias = i;
      for (int other = 0; other < count_; ++other) {
        if (other != i && !(is_present_tensor(other) && is_alias(i, other))) continue;
        first_alias = std::min(first_alias, other);
        if (other != first_alias) result_.tensors[other].same_as = static_cast<std::int8_t>(first_alias);
      }
    }
  }

  static std::string_view overlap_text(Overlap found) { return found == Overlap::Certain ? "overlap" : "may overlap"; }

  /// Whether `other` is an input that is the very same view as `written`. Notes or refuses any other overlap.
  bool is_alias(int written, int other) {
    if (!tensors_[written].spans_part_of(tensors_[other])) return false;
    const bool is_input = parameters_[other].access == Access::In;
    if (is_input && view_of(written).type == view_of(other).type && same_view(tensors_[written], tensors_[other]))
      return true;
    const Overlap found = overlap(tensors_[written], tensors_[other]);
    if (found != Overlap::None && !is_input) {
      refuse("the outputs `{}` and `{}` {}; give each its own memory", name(written), name(other), overlap_text(found));
    }
    if (found != Overlap::None) result_.overlapped.set(other);
    return false;
  }

  const Signature& signature_;
  const Demand demand_;
  const std::vector<Parameter>& parameters_;
  const std::ptrdiff_t count_;
  CheckedCall& result_;
  std::array<Strided, kMaxParameters>& tensors_;
  std::array<const Value*, kMaxParameters> values_;
  std::array<int, kMaxParameters> size_origins_;
  std::array<int, kMaxParameters> constant_origins_;
  int first_tensor_ = kNobody;
  bool has_expressions_ = false;
  ParameterSet is_packed_;  // Those are placed as their bytes.
};

}  // namespace

CheckedCall::CheckedCall(const Signature& signature, std::span<const Argument> arguments, Demand demand)
    : constants(signature.constants.size()), tensors(signature.parameters.size()) {
  Binder(signature, demand, *this).bind(arguments);
}

bool settle_constant(const Signature& signature, std::uint32_t index, std::optional<Constant>& value) {
  if (!value) value = signature.constants[index].fallback;
  if (value || signature.constants[index].compiler_decides) return true;
  // A constant that only absent tensors name must not make the caller supply it, so it gets a harmless value.
  const auto user = std::ranges::find_if(signature.parameters, [&](const Parameter& p) { return implies(p, index); });
  if (user == signature.parameters.end()) return false;
  value = user->type_constant == index ? Constant(DType::F32) : Constant(std::int64_t{1});
  return true;
}

Variant variant_of(const CheckedCall& checked, const LaunchOptions& options) {
  return {.constants = {checked.constants.begin(), checked.constants.end()},
          .tensors = {checked.tensors.begin(), checked.tensors.end()},
          .compact = checked.compact,
          .tf32 = options.tf32,
          .debug = options.debug,
          .batch_invariant = options.batch_invariant};
}

SizeClass size_class_of(const Signature& signature, const Call& call) {
  SizeClass result;
  for (std::size_t i = 0; i < signature.sizes.size(); ++i) result.sizes.push_back(size_class_of(call.sizes[i]));
  return result;
}

int processors_of(const DeviceInfo& device, const LaunchOptions& options) {
  return device.device.kind == DeviceKind::Cpu && options.threads > 0 ? options.threads : device.processors;
}

void set_processors(SizeClass& sizes, const Call& call, int processors) {
  sizes.processors = processors;
  for (std::size_t i = 0; i < sizes.sizes.size(); ++i) sizes.sizes[i] = size_class_of(call.sizes[i], processors);
}

// A vector may be as long as the batch. Rows of a ragged length are aligned only if there is just one.
void forget_batch(const Signature& signature, Variant& variant, SizeClass& sizes) {
  if (!variant.batch_invariant) return;
  sizes.sizes.clear();
  for (std::size_t i = 0; i < variant.tensors.size(); ++i) {
    Alignment& alignment = variant.tensors[i].alignment;
    if (alignment == Alignment::Rows || signature.parameters[i].extents.size() == 1) alignment = Alignment::Element;
  }
}

Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments, const LaunchOptions& options) {
  const CheckedCall checked(signature, arguments);
  Binding binding{checked.call, variant_of(checked, options), size_class_of(signature, checked.call), checked.device};
  forget_batch(signature, binding.variant, binding.sizes);
  return binding;
}

}  // namespace kiln
