#include "runtime/launch/view_ops.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>
#include <vector>

#include "runtime/support/fail.h"
#include "runtime/types/dtype.h"

namespace kiln {
namespace {

using Axes = std::vector<std::int64_t>;

constexpr double kMaxElements = 0x1p56;

Axes axes_of(const Dims& dims) { return {dims.begin(), dims.end()}; }

std::int64_t count_of(const Dims& extents) {
  double bound = 1;  // of the strides too, so an empty axis counts as 1
  for (const std::int64_t extent : extents) {
    if (extent < 0) fail("the shape {} has a negative extent", dims_text(extents));
    bound *= std::max(1.0, static_cast<double>(extent));
  }
  if (bound > kMaxElements) fail("the shape {} is larger than any memory", dims_text(extents));
  std::int64_t count = 1;
  for (const std::int64_t extent : extents) count *= extent;
  return count;
}

int element_bytes(DType type) {
  if (type > kTypeTable.back().type) fail("{} is not an element type", static_cast<int>(type));
  return size_of(type);
}

bool is_packed_type(DType type) { return element_bytes(type) == 1 && is_packed(type); }

/// In elements, from the first in memory to the last.
double reach_of(const Dims& extents, const Axes& strides) {
  double reach = 0;
  for (int axis = 0; axis < extents.size(); ++axis)
    reach += std::max(0.0, static_cast<double>(extents[axis]) - 1) * std::abs(static_cast<double>(strides[axis]));
  return reach;
}

/// Also checks that no offset into `tensor` overflows.
Axes strides_of(const View& tensor) {
  const int rank = tensor.extents.size();
  count_of(tensor.extents);
  if (tensor.strides.size() == 0) {
    Axes strides(rank, 1);
    for (int axis = rank - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * tensor.extents[axis];
    return strides;
  }
  if (tensor.strides.size() != rank) fail("the view has {} axes and {} strides", rank, tensor.strides.size());
  Axes strides = axes_of(tensor.strides);
  if (reach_of(tensor.extents, strides) > kMaxElements)
    fail("the strides {} reach further than any memory", dims_text(tensor.strides));
  return strides;
}

int axis_of(const View& tensor, int axis, std::string_view action) {
  const int rank = tensor.extents.size();
  if (axis < -rank || axis >= rank)
    fail("{}: a view of shape {} has no axis {}", action, dims_text(tensor.extents), axis);
  return axis < 0 ? axis + rank : axis;
}

View derive(const View& tensor, const Axes& extents, const Axes& strides, std::int64_t offset = 0) {
  View result = with_address(tensor);
  if (is_packed_type(tensor.type)) {
    if (offset % 2 != 0) fail("a view of {} cannot start in the middle of a byte", name_of(tensor.type));
    offset /= 2;
  }
  result.data = reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(result.data) +
                                              static_cast<std::uint64_t>(offset * element_bytes(tensor.type)));
  result.extents = extents;
  result.strides = strides;
  return result;
}

/// With its -1, if it has one, worked out. Nothing if they cannot hold just `count` elements.
std::optional<Axes> complete(Axes extents, std::int64_t count) {
  const auto open = std::ranges::find(extents, -1);
  if (open != extents.end()) {
    *open = 1;
    const std::int64_t others = count_of(extents);
    if (others == 0) return std::nullopt;
    *open = count / others;
  }
  return count_of(extents) == count ? std::optional(extents) : std::nullopt;
}

/// From the last axis back, each new axis takes its part of a run of old axes that step as one.
std::optional<Axes> restride(const Dims& old_extents, const Axes& old_strides, const Axes& extents) {
  Axes strides(extents.size());
  int next = old_extents.size() - 1;
  std::int64_t left = 1;  // of the run
  std::int64_t stride = 1;
  for (std::size_t axis = extents.size(); axis-- > 0;) {
    for (; left % extents[axis] != 0; left *= old_extents[next--]) {
      if (old_extents[next] == 1) continue;
      if (left == 1) stride = old_strides[next];
      if (old_strides[next] != stride * left) return std::nullopt;
    }
    strides[axis] = stride;
    stride *= extents[axis];
    left /= extents[axis];
  }
  return strides;
}

}  // namespace

View slice(const View& tensor, int axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  Axes extents = axes_of(tensor.extents);
  Axes strides = strides_of(tensor);
  axis = axis_of(tensor, axis, "slice");
  if (begin < 0 || begin > end || end > extents[axis])
    fail("slice: {}..{} is not a range in axis {} of shape {}", begin, end, axis, dims_text(tensor.extents));
  if (step < 1) fail("slice: the step must be 1 or more, not {}", step);
  extents[axis] = begin == end ? 0 : (end - begin - 1) / step + 1;
  const std::int64_t offset = begin == end ? 0 : begin * strides[axis];
  if (extents[axis] > 1) strides[axis] *= step;
  return derive(tensor, extents, strides, offset);
}

View select(const View& tensor, int axis, std::int64_t index) {
  Axes extents = axes_of(tensor.extents);
  Axes strides = strides_of(tensor);
  axis = axis_of(tensor, axis, "select");
  if (index < 0 || index >= extents[axis])
    fail("select: {} is not an index in axis {} of shape {}", index, axis, dims_text(tensor.extents));
  const std::int64_t offset = index * strides[axis];
  extents.erase(extents.begin() + axis);
  strides.erase(strides.begin() + axis);
  return derive(tensor, extents, strides, offset);
}

View transpose(const View& tensor, int first, int second) {
  Axes extents = axes_of(tensor.extents);
  Axes strides = strides_of(tensor);
  first = axis_of(tensor, first, "transpose");
  second = axis_of(tensor, second, "transpose");
  std::swap(extents[first], extents[second]);
  std::swap(strides[first], strides[second]);
  return derive(tensor, extents, strides);
}

View reshape(const View& tensor, const Dims& extents) {
  const Axes old_strides = strides_of(tensor);
  const std::int64_t count = count_of(tensor.extents);
  const std::optional<Axes> whole = complete(axes_of(extents), count);
  if (!whole) {
    fail("reshape: the {} elements of shape {} cannot take the shape {}", count, dims_text(tensor.extents),
         dims_text(extents));
  }
  if (count == 0 || tensor.strides.size() == 0) return derive(tensor, *whole, {});
  if (const std::optional<Axes> strides = restride(tensor.extents, old_strides, *whole))
    return derive(tensor, *whole, *strides);
  fail("reshape: shape {} with strides {} has no view of shape {}; copy it into a Buffer first",
       dims_text(tensor.extents), dims_text(tensor.strides), dims_text(*whole));
}

View placeholder(Device device, DType type, const Dims& extents) {
  return with_address({.type = type, .device = device, .extents = extents});
}

View with_address(const View& tensor) {
  if (tensor.data != nullptr) return tensor;
  // Addresses come round again after 16 PiB, far more than the tensors of one call.
  constexpr std::uint64_t range = std::uint64_t{1} << 54;
  static std::atomic<std::uint64_t> next = 0;
  const double bytes = reach_of(tensor.extents, strides_of(tensor)) * element_bytes(tensor.type);
  const std::uint64_t margin = (static_cast<std::uint64_t>(std::min(bytes, 0x1p50)) / 256 + 1) * 256;
  View result = tensor;
  result.data = reinterpret_cast<const void*>(kFirstPlaceholder + next.fetch_add(2 * margin) % range + margin);
  return result;
}

std::uint64_t dense_bytes(DType type, const Dims& extents) {
  return is_packed_type(type) ? (count_of(extents) + 1) / 2 : count_of(extents) * element_bytes(type);
}

std::optional<View> bytes_of_packed(const View& tensor) {
  const int last = tensor.extents.size() - 1;
  if (last < 0 || tensor.extents[last] % 2 != 0) return std::nullopt;
  View bytes{tensor.data, DType::U8, tensor.writable, tensor.device};
  for (int axis = 0; axis <= last; ++axis) bytes.extents.push_back(tensor.extents[axis] / (axis == last ? 2 : 1));
  for (int axis = 0; axis < tensor.strides.size(); ++axis) {
    const std::int64_t stride = tensor.strides[axis];
    if (axis <= last && tensor.extents[axis] > 1 && (axis == last ? stride != 1 : stride % 2 != 0)) return std::nullopt;
    bytes.strides.push_back(axis == last ? 1 : stride / 2);
  }
  return bytes;
}

std::string dims_text(const Dims& dims) {
  std::string text;
  for (const std::int64_t dim : dims) text += fmt::format("{}{}", text.empty() ? "" : ", ", dim);
  return "[" + text + "]";
}

}  // namespace kiln
