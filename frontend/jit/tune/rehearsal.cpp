#include "frontend/jit/tune/rehearsal.h"

#include <algorithm>
#include <cmath>

namespace kiln {
namespace {

constexpr std::size_t kAlignment = 256;

/// Calls `visit` with the byte offset of each element of a view, from `axis` inwards.
template <typename Visit>
void for_each_offset(const BoundArgument& view, int rank, int element_bytes, const Visit& visit, std::int64_t offset,
                     int axis = 0) {
  if (axis == rank) return visit(offset);
  for (std::int64_t i = 0; i < view.extents[axis]; ++i) {
    for_each_offset(view, rank, element_bytes, visit, offset + i * view.strides[axis] * element_bytes, axis + 1);
  }
}

int first_alias_of(int parameter, const Variant& variant) {
  return variant.tensors[parameter].same_as < 0 ? parameter : variant.tensors[parameter].same_as;
}

}  // namespace

Rehearsal::Rehearsal(const ir::Kernel& kernel, const Binding& binding, DeviceApi& device, const LaunchOptions& options)
    : device_(device),
      call_(binding.call),
      options_{.threads = options.threads},
      error_(working_error(kernel, binding)) {
  device.synchronize(options.stream);
  for (const ir::Tensor& tensor : kernel.tensors) {
    if (tensor.parameter && tensor.access != Access::In) substitute(kernel, tensor, binding);
  }
}

void Rehearsal::substitute(const ir::Kernel& kernel, const ir::Tensor& tensor, const Binding& binding) {
  const BoundArgument& view = binding.call.arguments[*tensor.parameter];
  if (call_.arguments[*tensor.parameter].value != view.value) return;  // It is the same view as an earlier one.
  const int rank = static_cast<int>(tensor.extents.size());
  std::int64_t before = 0;
  std::int64_t after = size_of(tensor.dtype);
  for (int axis = 0; axis < rank; ++axis) {
    if (view.extents[axis] == 0) return;
    const std::int64_t reach = (view.extents[axis] - 1) * view.strides[axis] * size_of(tensor.dtype);
    (reach < 0 ? before : after) += std::abs(reach);
  }

  const Bits start = view.value - before;
  Output output{tensor.dtype, rank, view, device_.allocate(before + after + kAlignment)};
  output.view.value = before;
  output.copy = static_cast<char*>(output.memory.get()) + start % kAlignment;
  output.original.resize(before + after);
  device_.copy(output.original.data(), reinterpret_cast<const void*>(start), output.original.size());

  const int first = first_alias_of(*tensor.parameter, binding.variant);
  for (const ir::Tensor& other : kernel.tensors) {
    if (!other.parameter || first_alias_of(*other.parameter, binding.variant) != first) continue;
    call_.arguments[*other.parameter].value = reinterpret_cast<std::uintptr_t>(output.copy + before);
  }
  outputs_.push_back(std::move(output));
}

bool Rehearsal::gives_right_results(const Runnable& code) {
  for (Output& output : outputs_) device_.copy(output.copy, output.original.data(), output.original.size());
  launch(code);
  device_.synchronize();
  return std::ranges::all_of(outputs_, [&](Output& output) {
    std::string actual(output.original.size(), 0);
    device_.copy(actual.data(), output.copy, actual.size());
    return accept(output, std::move(actual));
  });
}

bool Rehearsal::accept(Output& output, std::string actual) const {
  const auto for_each_element = [&](const auto& visit) {
    for_each_offset(output.view, output.rank, size_of(output.type), visit,
                    static_cast<std::int64_t>(output.view.value));
  };
  const auto at = [&](const std::string& bytes, std::int64_t offset) {
    return load_scalar(output.type, &bytes[offset]);
  };

  if (!output.tolerance) {
    double scale = 0;
    for_each_element([&](std::int64_t offset) {
      const double magnitude = std::abs(to_double(output.type, at(actual, offset)));
      if (std::isfinite(magnitude)) scale = std::max(scale, magnitude);
    });
    output.tolerance.emplace(output.type, scale, error_);
    output.expected = std::move(actual);
    return true;
  }
  if (actual == output.expected) return true;
  double worst = 0;
  for_each_element([&](std::int64_t offset) {
    worst = std::max(worst, output.tolerance->share(at(output.expected, offset), at(actual, offset)));
  });
  return worst <= 1;
}

}  // namespace kiln
