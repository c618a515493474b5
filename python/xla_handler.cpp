#include "python/xla_handler.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <mutex>
#include <numeric>

#include "3rdparty/xla_api.h"
#include "python/warnings.h"
#include "runtime/device/device.h"
#include "runtime/launch/variant_source.h"
#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"
#include "runtime/support/os/process.h"
#include "runtime/types/dtype.h"
#include "tools/commands/loaded_kernel.h"

namespace kiln::python {
namespace {

namespace nb = nanobind;

/// Nothing is removed, since an executable may outlive every Python object that led to it.
class Registry {
 public:
  void add(const std::string& key, Kernel kernel) {
    const std::scoped_lock lock(mutex_);
    std::swap(kernels_[key], kernel);  // The old one is destroyed outside the lock.
  }

  Kernel find(std::string_view key) {
    const std::scoped_lock lock(mutex_);
    const auto found = kernels_.find(key);
    if (found == kernels_.end()) fail("this process has no kernel {}; give it to `kiln.jax.operator` first", key);
    return found->second;
  }

 private:
  os::Mutex mutex_;
  std::map<std::string, Kernel, std::less<>> kernels_;
};

Registry& registry() {
  return immortal([] { return Registry(); });
}

std::string_view attribute(const xla::CallFrame& frame, std::string_view name) {
  const auto text_of = [](const xla::Text* text) { return std::string_view(text->data, text->size); };
  const xla::Attributes& all = frame.attributes;
  for (std::int64_t i = 0; i < all.count; ++i) {
    if (all.kinds[i] == xla::kStringAttribute && text_of(all.names[i]) == name)
      return text_of(static_cast<const xla::Text*>(all.values[i]));
  }
  fail("the call of a kernel has no attribute `{}`", name);
}

/// Takes from `text` up to the first `separator`, and that too.
std::string_view take_word(std::string_view& text, char separator = ' ') {
  const std::string_view word = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

template <typename Number>
std::optional<Number> number_in(std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

Argument value_in(std::string_view text) {
  if (text == "true" || text == "false") return text == "true";
  if (const auto integer = number_in<std::int64_t>(text)) return *integer;
  if (const auto natural = number_in<std::uint64_t>(text)) return *natural;
  if (const auto real = number_in<double>(text)) return *real;
  if (const auto type = parse_dtype(text)) return *type;
  fail("`{}` is not a number or a type", text);
}

LaunchOptions options_in(std::string_view words) {
  LaunchOptions options;
  while (!words.empty()) {
    std::string_view value = take_word(words);
    const std::string_view name = take_word(value, '=');
    if (name == "threads") options.threads = number_in<int>(value).value_or(-1);
    if (name == "tf32") options.tf32 = value == "true";
    if (name == "debug") options.debug = value == "true";
    if (name == "batch_invariant") options.batch_invariant = value == "true";
  }
  return options;
}

DType type_of(xla::Type type) {
  using enum xla::Type;
  // clang-format off
  static constexpr auto kTypes = std::to_array<std::pair<xla::Type, DType>>({
      {F32, DType::F32}, {BF16, DType::BF16}, {F16, DType::F16}, {F64, DType::F64}, {Bool, DType::Bool},
      {I8, DType::I8}, {I16, DType::I16}, {I32, DType::I32}, {I64, DType::I64},
      {U8, DType::U8}, {U16, DType::U16}, {U32, DType::U32}, {U64, DType::U64},
      {F8E4M3, DType::F8E4M3}, {F8E4M3FNUZ, DType::F8E4M3FNUZ}, {E8M0, DType::E8M0},
      {F8E5M2, DType::F8E5M2}, {F8E5M2FNUZ, DType::F8E5M2FNUZ},
  });
  // clang-format on
  for (const auto& [theirs, ours] : kTypes) {
    if (theirs == type) return ours;
  }
  fail("a kernel cannot take XLA's element type {}", static_cast<int>(type));
}

/// Of the axes from `first` on.
std::int64_t bytes_from(const xla::Buffer& buffer, std::int64_t first) {
  return std::accumulate(buffer.extents + first, buffer.extents + buffer.rank,
                         std::int64_t{size_of(type_of(buffer.type))}, std::multiplies());
}

/// One call from XLA. Under `vmap` every buffer has the same number of batch axes in front, with an extent of 1 where
/// it is shared, and the kernel is launched on each item where it lies.
class XlaCall {
 public:
  XlaCall(const xla::CallFrame& frame, Device device, void* stream)
      : frame_(frame),
        kernel_(registry().find(attribute(frame, "kernel"))),
        device_(device),
        options_(options_in(attribute(frame, "options"))) {
    options_.stream = stream;
    add_tensors(frame.results, attribute(frame, "results"));
    if (buffers_.empty()) fail("{}: the call has no results", kernel_.name());
    add_tensors(frame.operands, attribute(frame, "operands"));
    for (std::string_view words = attribute(frame, "values"); !words.empty();) {
      std::string_view value = take_word(words);
      const std::string_view name = take_word(value, '=');
      arguments_.push_back(arg(name, value_in(value)));
    }
  }

  xla::Error* launch_batch() {
    for (std::string_view names = attribute(frame_, "cleared"); !names.empty();) clear(take_word(names));
    std::int64_t items = 1;
    for (std::int64_t axis = 0; axis < batch_rank_; ++axis) items *= buffers_.front()->extents[axis];
    for (std::int64_t item = 0; item < items; ++item) {
      for (std::size_t i = 0; i < buffers_.size(); ++i) arguments_[i].value = view_of(*buffers_[i], item);
      if (xla::Error* error = launch()) return error;
    }
    return nullptr;
  }

 private:
  void add_tensors(const xla::Buffers& buffers, std::string_view names) {
    const std::vector<Parameter>& parameters = kernel_.source()->signature().parameters;
    for (const xla::Buffer* buffer : std::span(buffers.items, buffers.count)) {
      const std::string_view name = take_word(names);
      const auto parameter = std::ranges::find(parameters, name, &Parameter::name);
      if (parameter == parameters.end()) fail("{}: there is no parameter `{}`", kernel_.name(), name);
      const std::int64_t extra_axes = buffer->rank - std::ssize(parameter->extents);
      if (buffers_.empty()) batch_rank_ = extra_axes;
      if (extra_axes < 0 || extra_axes != batch_rank_)
        fail("{}: argument `{}` cannot have {} axes", kernel_.name(), name, buffer->rank);
      if (std::ranges::count(arguments_, name, &Argument::name) != 0) continue;  // an `inout`
      buffers_.push_back(buffer);
      arguments_.push_back(arg(name, absent));
    }
  }

  void clear(std::string_view name) const {
    for (std::size_t i = 0; i < buffers_.size(); ++i) {
      if (arguments_[i].name != name) continue;
      if (const std::int64_t bytes = bytes_from(*buffers_[i], 0))
        open_device(device_).clear(buffers_[i]->data, bytes, options_.stream);
    }
  }

  View view_of(const xla::Buffer& buffer, std::int64_t item) const {
    auto* data = static_cast<std::byte*>(buffer.data);
    for (std::int64_t axis = batch_rank_ - 1; axis >= 0; --axis) {
      const std::int64_t batch = buffers_.front()->extents[axis];
      if (buffer.extents[axis] != 1) data += item % batch * bytes_from(buffer, axis + 1);
      item /= batch;
    }
    return view(data, type_of(buffer.type), std::span(buffer.extents, buffer.rank).subspan(batch_rank_)).on(device_);
  }

  // Scratch comes from XLA, which has taken most of a GPU's memory for itself. It reuses memory in stream order.
  xla::Error* launch() {
    constexpr std::size_t alignment = 256;
    LaunchOptions options = options_;
    if (device_.kind != DeviceKind::Cpu) {
      options.scratch = &options;  // Told of any, `prepare` sets none aside in Kiln's own pool.
      options.scratch_bytes = kernel_.prepare(std::span<const Argument>(arguments_), options);
    }
    if (options.scratch_bytes == 0) {
      kernel_.launch(arguments_, options_);
      return nullptr;
    }
    xla::Allocate block{.context = frame_.context, .bytes = options.scratch_bytes + alignment};
    if (xla::Error* error = frame_.api->allocate(&block)) return error;
    xla::Free release{.context = frame_.context, .bytes = block.bytes, .data = block.data};
    options.scratch = std::align(alignment, options.scratch_bytes, block.data, block.bytes);
    try {
      kernel_.launch(arguments_, options);
    } catch (...) {
      frame_.api->free(&release);
      throw;
    }
    return frame_.api->free(&release);
  }

  const xla::CallFrame& frame_;
  const Kernel kernel_;
  const Device device_;
  LaunchOptions options_;
  std::vector<const xla::Buffer*> buffers_;  ///< of the first `arguments_`. A result comes first, as it has every item.
  std::vector<Argument> arguments_;
  std::int64_t batch_rank_ = 0;
};

template <DeviceKind Kind>
xla::Error* handle(const xla::CallFrame* frame) noexcept {
  // XLA asks this once, when the handler is registered.
  if (const xla::Extension* asked = frame->header.extension; asked && asked->type == xla::kMetadataExtension) {
    asked->metadata->version = {};
    asked->metadata->traits = 0;  // Not for CUDA graphs: a launch may compile, and its scratch is only lent.
    return nullptr;
  }
  xla::GetStream stream{.context = frame->context};
  xla::GetOrdinal ordinal{.context = frame->context};
  if constexpr (Kind != DeviceKind::Cpu) {
    if (xla::Error* error = frame->api->get_stream(&stream)) return error;
    if (xla::Error* error = frame->api->get_ordinal(&ordinal)) return error;
  }
  try {
    return XlaCall(*frame, {Kind, ordinal.ordinal}, stream.stream).launch_batch();
  } catch (const std::exception& error) {
    const bool is_callers = dynamic_cast<const Error*>(&error) != nullptr;
    xla::CreateError create{.message = error.what(), .code = is_callers ? xla::kInvalidArgument : xla::kInternal};
    return frame->api->create_error(&create);
  }
}

}  // namespace

void define_xla_handler(nb::module_& module) {
  nb::dict handlers;
  handlers["cpu"] = nb::capsule(reinterpret_cast<void*>(&handle<DeviceKind::Cpu>));
  handlers["CUDA"] = nb::capsule(reinterpret_cast<void*>(&handle<DeviceKind::Cuda>));
  handlers["ROCM"] = nb::capsule(reinterpret_cast<void*>(&handle<DeviceKind::Hip>));
  module.attr("xla_handlers") = handlers;
  module.def("register_with_xla",
             [](const std::string& key, const tools::LoadedKernel& loaded) { registry().add(key, loaded.kernel); });
  module.def("issue_warnings", issue_warnings);
}

}  // namespace kiln::python
