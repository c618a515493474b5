#include "runtime/launch/c_api.h"

#include <array>
#include <cstring>
#include <new>

#include "3rdparty/dlpack_api.h"

namespace kiln::c_api {
namespace {

static_assert(KILN_F64 == static_cast<int>(DType::F64) && KILN_HIP == static_cast<int>(DeviceKind::Hip));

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

Device device_from(int kind, int index) {
  if (kind < 0 || kind > KILN_HIP) fail("{} is not a kiln_device_kind", kind);
  return {static_cast<DeviceKind>(kind), kind == KILN_CPU ? 0 : index};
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

/// The C++ form of a call's arguments. Those of most kernels need no heap.
class Arguments {
 public:
  Arguments(const kiln_argument* arguments, std::size_t count)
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

  std::span<const Argument> all() const { return all_; }

 private:
  std::array<Argument, 32> few_;
  std::vector<Argument> many_;
  std::span<Argument> all_;
};

LaunchOptions options_from(const kiln_launch_options* options) {
  if (options == nullptr) return {};
  check_reserved(*options);
  return {.stream = options->stream,
          .threads = options->threads,
          .tf32 = options->tf32 != 0,
          .debug = options->debug != 0,
          .scratch = options->scratch,
          .scratch_bytes = options->scratch_bytes};
}

}  // namespace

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

void kiln_bundle_free(kiln_bundle* bundle) { delete bundle; }
