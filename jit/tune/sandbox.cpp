#include "jit/tune/sandbox.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "jit/parallel.h"

namespace kiln {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::int64_t kElementsInTask = 1 << 20;

struct Axis {
  std::int64_t extent = 1;
  std::int64_t stride = 0;  // in bytes
};

template <typename Measure>
double largest_along(std::span<const Axis> axes, std::int64_t offset, const Measure& measure) {
  double largest = 0;
  for (std::int64_t i = 0; i < axes[0].extent; ++i, offset += axes[0].stride) {
    largest = std::max(largest, axes.size() == 1 ? measure(offset) : largest_along(axes.subspan(1), offset, measure));
  }
  return largest;
}

std::int64_t count_elements(const BoundArgument& view, int rank) {
  return std::accumulate(view.extents.begin(), view.extents.begin() + rank, std::int64_t{1}, std::multiplies());
}

/// The largest `measure` of the byte offset of an element. An output may have billions, so threads share them.
template <typename Measure>
double largest_over(const BoundArgument& view, int rank, int element_bytes, const Measure& measure) {
  std::vector<Axis> axes;
  for (int axis = 0; axis < rank; ++axis) {
    if (view.extents[axis] > 1) axes.push_back({view.extents[axis], view.strides[axis] * element_bytes});
  }
  if (axes.empty()) axes.emplace_back();
  std::ranges::sort(axes, std::greater(), [](const Axis& axis) { return std::abs(axis.stride); });

  const Axis outer = axes[0];
  const std::int64_t share = std::max<std::int64_t>(kElementsInTask / (count_elements(view, rank) / outer.extent), 1);
  std::vector<double> largest((outer.extent + share - 1) / share);
  in_parallel(largest.size(), 0, [&](std::size_t task) {
    const std::int64_t first = static_cast<std::int64_t>(task) * share;
    std::vector<Axis> own = axes;
    own[0].extent = std::min(share, outer.extent - first);
    largest[task] = largest_along(own, static_cast<std::int64_t>(view.value) + first * outer.stride, measure);
  });
  return std::ranges::max(largest);
}

/// The bytes that a view with some elements spans, and the same view with an offset into them for its address.
std::pair<std::string, BoundArgument> copy_to_host(DeviceApi& device, BoundArgument view, int rank, DType type) {
  std::int64_t before = 0;
  std::int64_t after = size_of(type);
  for (int axis = 0; axis < rank; ++axis) {
    const std::int64_t reach = (view.extents[axis] - 1) * view.strides[axis] * size_of(type);
    (reach < 0 ? before : after) += std::abs(reach);
  }
  std::string bytes(before + after, 0);
  device.copy(bytes.data(), reinterpret_cast<const void*>(view.value - before), bytes.size());
  view.value = before;
  return {std::move(bytes), view};
}

double largest_magnitude(const std::string& bytes, const BoundArgument& view, int rank, DType type) {
  return largest_over(view, rank, size_of(type), [&](std::int64_t offset) {
    const double magnitude = std::abs(to_double(type, load_scalar(type, &bytes[offset])));
    return std::isfinite(magnitude) ? magnitude : 0;
  });
}

bool shows_its_scale(const BoundArgument& view, int rank) { return count_elements(view, rank) >= kEnoughToShowScale; }

int first_alias_of(int parameter, const Variant& variant) {
  return variant.tensors[parameter].same_as < 0 ? parameter : variant.tensors[parameter].same_as;
}

}  // namespace

TuningSandbox::TuningSandbox(const ir::Kernel& kernel, const Binding& binding, DeviceApi& device,
                             const LaunchOptions& options)
    : device_(device),
      call_(binding.call),
      options_{.threads = options.threads},
      error_(working_error(kernel, binding)) {
  device.synchronize(options.stream);
  for (const ir::Tensor& tensor : kernel.tensors) {
    if (tensor.parameter && !tensor.view && tensor.access != Access::In) substitute(kernel, tensor, binding);
  }
  repeated_call_ = call_;
  repeated_call_.ignores_failures = true;
  if (std::ranges::all_of(outputs_, [](const Output& output) { return shows_its_scale(output.view, output.rank); }))
    return;
  for (const ir::Tensor& tensor : kernel.tensors) {
    if (!tensor.parameter || tensor.view || tensor.access != Access::In || !is_float(tensor.dtype)) continue;
    const BoundArgument& view = binding.call.arguments[*tensor.parameter];
    const int rank = static_cast<int>(tensor.extents.size());
    if (count_elements(view, rank) == 0) continue;
    const auto [bytes, in_bytes] = copy_to_host(device, view, rank, tensor.dtype);
    input_scale_ = std::max(input_scale_, largest_magnitude(bytes, in_bytes, rank, tensor.dtype));
  }
}

void TuningSandbox::substitute(const ir::Kernel& kernel, const ir::Tensor& tensor, const Binding& binding) {
  const BoundArgument& view = binding.call.arguments[*tensor.parameter];
  if (call_.arguments[*tensor.parameter].value != view.value) return;  // It is the same view as an earlier one.
  const int rank = static_cast<int>(tensor.extents.size());
  if (count_elements(view, rank) == 0) return;
  Output output{tensor.dtype, rank};
  std::tie(output.original, output.view) = copy_to_host(device_, view, rank, tensor.dtype);
  const Bits before = output.view.value;
  output.memory = device_.allocate(output.original.size() + kAlignment);
  output.copy = static_cast<char*>(output.memory.get()) + (view.value - before) % kAlignment;

  const int first = first_alias_of(*tensor.parameter, binding.variant);
  for (const ir::Tensor& other : kernel.tensors) {
    if (!other.parameter || first_alias_of(*other.parameter, binding.variant) != first) continue;
    call_.arguments[*other.parameter].value = reinterpret_cast<std::uintptr_t>(output.copy + before);
  }
  outputs_.push_back(std::move(output));
}

void TuningSandbox::launch(const Runnable& code) const { code.run(repeated_call_, options_); }

bool TuningSandbox::gives_right_results(const Runnable& code) {
  for (Output& output : outputs_) device_.copy(output.copy, output.original.data(), output.original.size());
  code.run(call_, options_);
  device_.synchronize();
  return std::ranges::all_of(outputs_, [&](Output& output) {
    std::string actual(output.original.size(), 0);
    device_.copy(actual.data(), output.copy, actual.size());
    return accept(output, std::move(actual));
  });
}

bool TuningSandbox::accept(Output& output, std::string actual) const {
  if (!output.tolerance) {
    const double scale = std::max(largest_magnitude(actual, output.view, output.rank, output.type),
                                  shows_its_scale(output.view, output.rank) ? 0 : input_scale_);
    output.tolerance.emplace(output.type, scale, error_);
    output.expected = std::move(actual);
    return true;
  }
  const auto share_at = [&](std::int64_t offset) {
    return output.tolerance->share(load_scalar(output.type, &output.expected[offset]),
                                   load_scalar(output.type, &actual[offset]));
  };
  return actual == output.expected || largest_over(output.view, output.rank, size_of(output.type), share_at) <= 1;
}

}  // namespace kiln
