#include "runtime/launch/c_api.h"

#include <kiln/log.h>
#include <kiln/view_ops.h>

#include <array>
#include <cstring>
#include <new>

#include "3rdparty/dlpack_api.h"

namespace kiln::c_api {
namespace {

static_assert(KILN_F4E2M1 == static_cast<int>(DType::F4E2M1) && KILN_HIP == static_cast<int>(DeviceKind::Hip));
static_assert(KILN_CONSTANT == static_cast<int>(ParameterKind::Constant));
static_assert(KILN_LOG_DEBUG == static_cast<int>(LogLevel::Debug));
static_assert(std::extent_v<decltype(kiln_dims::extents)> == Dims::kCapacity);

// Plain storage, so that keeping a message cannot fail and a static destructor can still read it.
thread_local std::array<char, 4096> last_error;

kiln_status keep(kiln_status status, std::string_view message) {
  std::size_t size = std::min(message.size(), last_error.size() - 1);
  while (size > 0 && size < message.size() && (message[size] & 0xc0) == 0x80) --size;  // not within a character
  last_error[message.copy(last_error.data(), size)] = '\0';
  return status;
}

DType dtype_from(std::int64_t number) {
  if (number < 0 || number > KILN_F64) fail("{} is not a kiln_dtype", number);
  return static_cast<DType>(number);
}

void check_shape(int rank, const std::int64_t* extents) {
  if (rank < 0) fail("its rank is {}", rank);
  if (rank > 0) required(extents, "extents");
}

View view_from(const kiln_view& tensor) {
  check_shape(tensor.rank, tensor.extents);
  View result{tensor.data, dtype_from(tensor.dtype), true, device_from(tensor.device_kind, tensor.device_index)};
  for (int axis = 0; axis < tensor.rank; ++axis) {
    result.extents.push_back(tensor.extents[axis]);
    if (tensor.strides != nullptr) result.strides.push_back(tensor.strides[axis]);
  }
  return result;
}

View view_from_dlpack(const void* address) {
  dlpack::Tensor tensor;
  std::memcpy(&tensor, required(address, "dlpack"), sizeof tensor);
  check_shape(tensor.ndim, tensor.shape);
  return view(tensor);
}

Argument value_of(const kiln_argument& argument) {
  switch (argument.kind) {
    case KILN_ARGUMENT_ABSENT: return absent;
    case KILN_ARGUMENT_TENSOR: return view_from(argument.value.view);
    case KILN_ARGUMENT_DLPACK: return view_from_dlpack(argument.value.dlpack);
    case KILN_ARGUMENT_INT: return argument.value.integer;
    case KILN_ARGUMENT_UINT: return argument.value.natural;
    case KILN_ARGUMENT_FLOAT: return argument.value.real;
    case KILN_ARGUMENT_BOOL: return argument.value.integer != 0;
    case KILN_ARGUMENT_TYPE: return dtype_from(argument.value.integer);
    default: fail("{} is not a kiln_argument_kind", argument.kind);
  }
}

/// `tensor`, with its extents and strides copied to `dims`.
kiln_view described_in(kiln_dims* dims, const View& tensor) {
  kiln_view result = argument_of(tensor).value.view;
  std::ranges::copy(tensor.extents, required(dims, "dims")->extents);
  std::ranges::copy(tensor.strides, dims->strides);
  result.extents = dims->extents;
  if (result.strides != nullptr) result.strides = dims->strides;
  return result;
}

template <typename Derive>
kiln_status derive_view(kiln_argument* tensor, kiln_dims* dims, const Derive& derive) {
  return guarded([&] {
    const kiln_view derived = described_in(dims, derive(tensor_of(*required(tensor, "tensor"))));
    *tensor = {tensor->name, KILN_ARGUMENT_TENSOR, {.view = derived}};
  });
}

}  // namespace

Device device_from(int kind, int index) {
  if (kind < 0 || kind > KILN_HIP) fail("{} is not a kiln_device_kind", kind);
  return {static_cast<DeviceKind>(kind), kind == KILN_CPU ? 0 : index};
}

View tensor_of(const kiln_argument& argument) {
  const Argument converted = value_of(argument);
  const View* tensor = std::get_if<View>(&converted.value);
  if (tensor == nullptr) fail("the argument is not a tensor");
  return *tensor;
}

kiln_argument argument_of(const View& tensor) {
  const std::int64_t* const strides = tensor.strides.size() == 0 ? nullptr : tensor.strides.begin();
  const auto dtype = static_cast<kiln_dtype>(tensor.type);
  return kiln_on(kiln_tensor(tensor.data, dtype, tensor.extents.size(), tensor.extents.begin(), strides),
                 static_cast<kiln_device_kind>(tensor.device.kind), tensor.device.index);
}

Arguments::Arguments(const kiln_argument* arguments, std::size_t count)
    : many_(count > few_.size() ? count : 0), all_(many_.empty() ? few_.data() : many_.data(), count) {
  for (std::size_t i = 0; i < count; ++i) {
    const kiln_argument& argument = required(arguments, "arguments")[i];
    try {
      all_[i] = arg(or_empty(argument.name), value_of(argument));
    } catch (const Error& error) {
      fail("arguments[{}]: {}", i, error.what());
    }
  }
}

LaunchOptions options_from(const kiln_launch_options* options) {
  if (options == nullptr) return {};
  check_reserved(*options);
  return {.stream = options->stream,
          .threads = options->threads,
          .tf32 = options->tf32 != 0,
          .debug = options->debug != 0,
          .scratch = options->scratch,
          .scratch_bytes = options->scratch_bytes,
          .batch_invariant = options->batch_invariant != 0};
}

kiln_status record_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return keep(KILN_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return keep(KILN_OUT_OF_MEMORY, "out of memory");
  } catch (const std::exception& error) {
    return keep(KILN_INTERNAL_ERROR, error.what());
  } catch (...) {
    return keep(KILN_INTERNAL_ERROR, "an exception of an unknown type");
  }
}

}  // namespace kiln::c_api

using namespace kiln::c_api;

const char* kiln_last_error() { return last_error.data(); }

kiln_status kiln_set_log_handler(void (*handler)(kiln_log_level level, const char* message, void* context),
                                 void* context, kiln_log_level level) {
  return guarded([&] {
    if (handler == nullptr) return kiln::set_log_handler({});
    const auto pass_on = [handler, context](kiln::LogLevel its_level, std::string_view message) {
      handler(static_cast<kiln_log_level>(its_level), std::string(message).c_str(), context);
    };
    kiln::set_log_handler(pass_on, static_cast<kiln::LogLevel>(level));
  });
}

kiln_argument kiln_tensor(const void* data, kiln_dtype dtype, int rank, const int64_t* extents,
                          const int64_t* strides) {
  return {nullptr, KILN_ARGUMENT_TENSOR, {.view = {data, extents, strides, rank, dtype, KILN_CPU, 0}}};
}

kiln_argument kiln_on(kiln_argument tensor, kiln_device_kind kind, int index) {
  if (tensor.kind != KILN_ARGUMENT_TENSOR) return tensor;
  tensor.value.view.device_kind = kind;
  tensor.value.view.device_index = index;
  return tensor;
}

kiln_argument kiln_dlpack(const void* dl_tensor) { return {nullptr, KILN_ARGUMENT_DLPACK, {.dlpack = dl_tensor}}; }
kiln_argument kiln_int(int64_t value) { return {nullptr, KILN_ARGUMENT_INT, {.integer = value}}; }
kiln_argument kiln_uint(uint64_t value) { return {nullptr, KILN_ARGUMENT_UINT, {.natural = value}}; }
kiln_argument kiln_float(double value) { return {nullptr, KILN_ARGUMENT_FLOAT, {.real = value}}; }
kiln_argument kiln_bool(int value) { return {nullptr, KILN_ARGUMENT_BOOL, {.integer = value}}; }
kiln_argument kiln_type(kiln_dtype value) { return {nullptr, KILN_ARGUMENT_TYPE, {.integer = value}}; }
kiln_argument kiln_absent() { return {}; }

kiln_argument kiln_named(const char* name, kiln_argument argument) {
  argument.name = name;
  return argument;
}

kiln_status kiln_slice(kiln_argument* tensor, kiln_dims* dims, int axis, int64_t begin, int64_t end, int64_t step) {
  return derive_view(tensor, dims, [&](const kiln::View& view) { return slice(view, axis, begin, end, step); });
}

kiln_status kiln_select(kiln_argument* tensor, kiln_dims* dims, int axis, int64_t index) {
  return derive_view(tensor, dims, [&](const kiln::View& view) { return select(view, axis, index); });
}

kiln_status kiln_transpose(kiln_argument* tensor, kiln_dims* dims, int first, int second) {
  return derive_view(tensor, dims, [&](const kiln::View& view) { return transpose(view, first, second); });
}

kiln_status kiln_reshape(kiln_argument* tensor, kiln_dims* dims, int rank, const int64_t* extents) {
  return derive_view(tensor, dims, [&](const kiln::View& view) {
    check_shape(rank, extents);
    return reshape(view, std::span(extents, rank));
  });
}

kiln_status kiln_launch(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                        const kiln_launch_options* options) {
  return guarded(
      [&] { required(kernel, "kernel")->kernel.launch(Arguments(arguments, count).all(), options_from(options)); });
}

kiln_status kiln_prepare(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                         const kiln_launch_options* options, size_t* scratch_bytes) {
  return guarded([&] {
    const std::size_t bytes =
        required(kernel, "kernel")->kernel.prepare(Arguments(arguments, count).all(), options_from(options));
    if (scratch_bytes != nullptr) *scratch_bytes = bytes;
  });
}

kiln_status kiln_synchronize(kiln_device_kind kind, int index, void* stream) {
  return guarded([&] { kiln::synchronize(device_from(kind, index), stream); });
}

const char* kiln_kernel_name(const kiln_kernel* kernel) { return kernel != nullptr ? kernel->name.c_str() : nullptr; }

const char* kiln_kernel_signature(const kiln_kernel* kernel) {
  return kernel != nullptr ? kernel->signature.c_str() : nullptr;
}

const kiln_parameter* kiln_kernel_parameter(const kiln_kernel* kernel, size_t index) {
  return kernel != nullptr && index < kernel->parameters.size() ? &kernel->parameters[index] : nullptr;
}

kiln_status kiln_kernel_output(const kiln_kernel* kernel, const kiln_argument* arguments, size_t count,
                               const char* name, kiln_dims* dims, kiln_view* result) {
  return guarded([&] {
    const Arguments given(arguments, count);
    const std::vector<kiln::OutputShape> outputs = required(kernel, "kernel")->kernel.outputs(given.all());
    const auto output = std::ranges::find(outputs, std::string_view(required(name, "name")), &kiln::OutputShape::name);
    if (output == outputs.end())
      kiln::fail("{} has no `out` tensor `{}` that these arguments decide", kernel->name, name);
    kiln::View shape{.type = output->type, .extents = output->extents};
    for (const kiln::Argument& argument : given.all()) {
      if (const auto* tensor = std::get_if<kiln::View>(&argument.value)) shape.device = tensor->device;
    }
    *required(result, "result") = described_in(dims, shape);
  });
}

void kiln_kernel_free(kiln_kernel* kernel) { delete kernel; }

kiln_status kiln_bundle_open(const char* path, kiln_bundle** result) {
  return create(result, [&] { return kiln::Bundle(required(path, "path")); });
}

kiln_status kiln_bundle_from_bytes(const void* bytes, size_t size, kiln_bundle** result) {
  return create(result,
                [&] { return kiln::Bundle::from_bytes({static_cast<const char*>(required(bytes, "bytes")), size}); });
}

const char* kiln_bundle_kernel_name(const kiln_bundle* bundle, size_t index) {
  return bundle != nullptr && index < bundle->kernel_names.size() ? bundle->kernel_names[index].c_str() : nullptr;
}

kiln_status kiln_bundle_kernel(const kiln_bundle* bundle, const char* kernel_name, kiln_kernel** result) {
  return create(result, [&] { return required(bundle, "bundle")->bundle.kernel(or_empty(kernel_name)); });
}

kiln_status kiln_bundle_save(const kiln_bundle* bundle, const char* path) {
  return guarded([&] { required(bundle, "bundle")->bundle.save(required(path, "path")); });
}

void kiln_bundle_free(kiln_bundle* bundle) { delete bundle; }
