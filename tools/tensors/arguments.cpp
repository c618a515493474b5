#include "tools/tensors/arguments.h"

#include <algorithm>
#include <random>

#include "runtime/support/fail.h"
#include "runtime/support/os/memory.h"
#include "tools/options/programs.h"
#include "tools/options/settings.h"
#include "tools/options/text.h"
#include "tools/tensors/tensor_files.h"
#include "tools/tensors/test_inputs.h"

namespace kiln::tools {
namespace {

/// What the command line says of one parameter.
struct Given {
  bool present = true;
  std::string read_from;
  std::string member;  ///< the tensor's name in a file of several, or empty
  std::string save_to;
  std::optional<Array> array;
};

constexpr std::array<std::string_view, 2> kArchiveExtensions = {".npz", ".safetensors"};

/// Splits `IN[:NAME]` or, for an `inout`, `IN[:NAME][:OUT]`. Only an archive takes a NAME.
void split_paths(std::string_view setting, bool is_inout, Given& given) {
  const auto take = [&](std::size_t colon) {
    const std::string_view taken = setting.substr(0, colon);
    setting.remove_prefix(std::min(taken.size() + 1, setting.size()));
    return taken;
  };
  // A Windows path has a colon of its own.
  const auto first_colon = [&] { return setting.find(':') == 1 ? std::string_view::npos : setting.find(':'); };
  const auto end_of = [&](std::string_view extension) -> std::optional<std::size_t> {
    const std::size_t found = setting.find(fmt::format("{}:", extension));
    return found == std::string_view::npos ? std::nullopt : std::optional(found + extension.size());
  };
  for (const std::string_view extension : kArchiveExtensions) {
    const std::optional<std::size_t> end = end_of(extension);
    if (!end) continue;
    given.read_from = take(*end);
    const bool has_drive = setting.find(":\\") == 1;
    const bool is_only_out = setting.ends_with(".npy") && (has_drive || setting.find(':') == std::string_view::npos);
    if (!is_inout || !is_only_out) given.member = take(is_inout ? setting.find(':') : std::string_view::npos);
    given.save_to = setting;
    return;
  }
  given.read_from = take(is_inout ? end_of(".npy").value_or(first_colon()) : std::string_view::npos);
  given.save_to = setting;
}

/// As in a launch, bytes stand for a 4-bit type.
Array unpacked(const Array& bytes, DType type) {
  Shape shape = bytes.shape();
  if (!shape.empty()) shape.back() *= 2;
  Array array(type, shape);
  std::copy_n(bytes.data(), array.bytes(), array.data());
  return array;
}

Given read_given(const Parameter& parameter, const std::optional<std::string>& setting, bool is_present) {
  Given given{.present = is_present};
  if (!parameter.is_tensor || !setting || !given.present || *setting == "present" || *setting == "random") return given;
  if (parameter.access == Access::Out) {
    given.save_to = *setting;
  } else {
    split_paths(*setting, parameter.access == Access::InOut, given);
  }
  try {
    for (const std::string_view extension : kArchiveExtensions) {
      if (given.save_to.ends_with(extension) || given.save_to.find(fmt::format("{}:", extension)) != std::string::npos)
        fail("an output is saved as an .npy file, and not in {}", extension);
    }
    if (!given.read_from.empty()) given.array = read_tensor_file(given.read_from, given.member, parameter.name);
    if (given.array && given.array->type() == DType::U8 && !parameter.type_constant && is_packed(parameter.type))
      given.array = unpacked(*given.array, parameter.type);
  } catch (const Error& error) {
    fail("{}={}: {}", parameter.name, *setting, error.what());
  }
  return given;
}

/// Takes sizes and types from a file. If they disagree with another's, the launch says so.
void learn_from(const Given& given, const Parameter& parameter, const Settings& settings, Dimensions& dimensions) {
  const Array& array = *given.array;
  if (array.shape().size() != parameter.extents.size()) {
    fail("`{}` must have {} axes, and {} holds {}", parameter.name, parameter.extents.size(), given.read_from,
         to_string(array.type(), array.shape()));
  }
  for (std::size_t axis = 0; axis < parameter.extents.size(); ++axis) {
    const Extent& extent = parameter.extents[axis];
    const std::int64_t found = array.shape()[axis];
    if (extent.kind == Extent::Kind::Constant && !dimensions.constants[extent.index]) {
      dimensions.constants[extent.index] = found;
    } else if (extent.kind == Extent::Kind::Size) {
      std::optional<std::int64_t>& size = dimensions.sizes[extent.index];
      if (settings.sizes[extent.index] && size != found) {
        fail("{}={} was given, but `{}` in {} is {}", extent.text, *size, parameter.name, given.read_from,
             to_string(array.type(), array.shape()));
      }
      size = size.value_or(found);
    }
  }
  if (parameter.type_constant && !settings.constants[*parameter.type_constant]) {
    // Of several files, the widest decides, so that none loses anything.
    std::optional<Constant>& type = dimensions.constants[*parameter.type_constant];
    const DType* known = type ? std::get_if<DType>(&*type) : nullptr;
    if (known == nullptr || *known < array.type()) type = array.type();
  }
}

/// Floats round to a float type. Any other conversion must lose nothing.
Array with_type(Array array, DType type, const Given& given, const Parameter& parameter) {
  if (array.type() == type) return array;
  if (is_float(type) && !is_float(array.type())) {
    fail("`{}` must hold {}, and {} holds {}; convert it with astype() before saving", parameter.name, name_of(type),
         given.read_from, name_of(array.type()));
  }
  Array converted = array.converted(type);
  for (std::size_t i = 0; !is_float(type) && i < array.size(); ++i) {
    if (converted.number(i) != array.number(i)) {
      fail("`{}` must hold {}, and {} holds {}, with {} at {}", parameter.name, name_of(type), given.read_from,
           name_of(array.type()), array.number(i), array.position(i));
    }
  }
  return converted;
}

/// Floats are in [-1, 1), 8-bit integers take any value, and wider ones are small enough to be indices.
void fill_randomly(Array& array, std::uint64_t seed) {
  constexpr std::uint64_t index_limit = 64;
  std::mt19937_64 random(seed);
  const DType type = array.type();
  for (std::size_t i = 0; i < array.size(); ++i) {
    const std::uint64_t bits = random();
    if (is_float(type)) {
      array.set(i, from_double(type, static_cast<double>(bits >> 11) * 0x1p-52 - 1));
    } else {
      array.set(i, type == DType::Bool ? bits % 2 : size_of(type) == 1 ? bits : bits % index_limit);
    }
  }
}

/// Gives `given` the array that the launch will see. Outputs are zeros.
void complete(Given& given, const Parameter& parameter, const Dimensions& dimensions, std::uint64_t seed,
              const std::optional<Program>& program) {
  const DType type = dimensions.type_of(parameter);
  if (given.array) {
    given.array = with_type(std::move(*given.array), type, given, parameter);
    return;
  }
  given.array.emplace(type, dimensions.shape_of(parameter));
  if (parameter.access == Access::Out) return;
  fill_randomly(*given.array, seed);
  if (program) suit_to_kernel(*given.array, parameter, *program, dimensions);
}

std::optional<Program> text_of(Selection selection) {
  try {
    return load_kernel_source(selection).program;
  } catch (const Error&) {
    return std::nullopt;  // A bundle need not carry its text.
  }
}

/// The system may promise memory that it lacks, and then kill the process for touching it.
void expect_room(const Dimensions& dimensions, const std::vector<Given>& given, int copies) {
  std::uint64_t bytes = 0;
  for (std::size_t i = 0; i < given.size(); ++i) {
    const Parameter& parameter = dimensions.signature.parameters[i];
    if (!parameter.is_tensor || !given[i].present) continue;
    const DType type = dimensions.type_of(parameter);
    const Shape shape = given[i].array ? given[i].array->shape() : dimensions.shape_of(parameter);
    if (std::ranges::any_of(shape, [](std::int64_t extent) { return extent < 0; })) {
      fail("with these sizes `{}` would have a negative extent: {}", parameter.name, to_string(type, shape));
    }
    bytes += count_elements(type, shape) * size_of(type) * copies;
  }
  if (const std::uint64_t room = os::memory_bytes(); bytes > room) {
    fail("the tensors need {} of host memory, and there is {}; give smaller sizes", byte_count(bytes),
         byte_count(room));
  }
}

}  // namespace

std::vector<Argument> Arguments::on_host() {
  std::vector<Argument> all = values;
  for (Tensor& tensor : tensors) {
    all.push_back(arg(tensor.parameter->name, view(tensor.array.data(), tensor.array.type(), tensor.array.shape())));
  }
  return all;
}

Arguments make_arguments(const Signature& signature, const RunOptions& options) {
  const Selection& selection = options.selection;
  const std::vector<Parameter>& parameters = signature.parameters;
  const Settings settings(signature, selection.settings);
  Dimensions dimensions(signature, settings);
  std::vector<Given> given;
  const std::optional<Program> program = text_of(selection);
  const std::vector<bool> present = presence_of(signature, program, settings);
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    given.push_back(read_given(parameters[i], settings.parameters[i], present[i]));
    if (given[i].array) learn_from(given[i], parameters[i], settings, dimensions);
  }
  dimensions.settle_constants(present, [copy = selection]() mutable { return load_kernel_source(copy); });
  expect_room(dimensions, given, options.verify ? 2 : 1);

  const bool reads_files = std::ranges::any_of(given, [](const Given& one) { return one.array.has_value(); });
  const bool gives_sizes = std::ranges::any_of(settings.sizes, [](const auto& size) { return size.has_value(); });

  Arguments arguments;
  for (std::size_t i = 0; i < signature.constants.size(); ++i) {
    const std::optional<Constant>& constant = dimensions.constants[i];
    if (constant) arguments.values.push_back(arg(signature.constants[i].name, argument_of(*constant)));
  }
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (!parameters[i].is_tensor) {
      arguments.values.push_back(arg(parameters[i].name, dimensions.scalars[i]));
    } else if (present[i]) {
      // Beside files, an input that was forgotten must not quietly turn random.
      if (reads_files && !gives_sizes && parameters[i].access != Access::Out && !settings.parameters[i]) {
        fail("the input `{0}` is missing; give {0}=FILE.npy, or {0}=random", parameters[i].name);
      }
      complete(given[i], parameters[i], dimensions, options.seed * kMaxParameters + i, program);
      arguments.tensors.push_back({&parameters[i], std::move(*given[i].array), given[i].save_to});
    }
  }
  return arguments;
}

}  // namespace kiln::tools
