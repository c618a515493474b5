#include "compiler/layout/views.h"

namespace kiln::layout {
namespace {

// The view in which a step along an axis of the result is `source_element(axis, step)`.
template <typename SourceElement>
View view_by_axis(const Shape& result, const SourceElement& source_element) {
  const Numbering numbering(result);
  View view;
  for (int axis = numbering.rank() - 1; axis >= 0; --axis) {
    for (int bit = 0; bit < numbering.bits(axis); ++bit) view.images.push_back(source_element(axis, 1 << bit));
  }
  return view;
}

// The lengths of the runs of axes that have no padding inside them, last run first.
std::vector<std::int64_t> dense_runs(const Shape& shape) {
  std::vector<std::int64_t> runs = {1};
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    runs.back() *= shape[axis];
    if (!std::has_single_bit(static_cast<unsigned>(shape[axis]))) runs.push_back(1);
  }
  return runs;
}

}  // namespace

View broadcast_view(const Shape& source, const Shape& result) {
  const Numbering numbering(source);
  return view_by_axis(result, [&](int axis, int step) { return source.empty() ? 0 : numbering.element(axis, step); });
}

View permute_view(const Shape& source, const std::vector<int>& axes) {
  const Numbering numbering(source);
  Shape result;
  for (const int axis : axes) result.push_back(source[axis]);
  return view_by_axis(result, [&](int axis, int step) { return numbering.element(axes[axis], step); });
}

std::optional<View> reshape_view(const Shape& source, const Shape& result) {
  if (dense_runs(source) != dense_runs(result)) return std::nullopt;
  return View{bits_of(Numbering(result).mask())};
}

std::optional<View> slice_view(const Shape& source, const Shape& result, const std::vector<int>& offsets) {
  const Numbering numbering(source);
  View view = broadcast_view(source, result);
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    if (offsets[axis] % (1 << ceil_log2(result[axis])) != 0) return std::nullopt;
    view.origin |= numbering.element(axis, offsets[axis]);
  }
  return view;
}

View drop_axis_view(const Shape& source, int axis) {
  const Numbering numbering(source);
  return {bits_of(numbering.mask() & ~numbering.mask(axis))};
}

}  // namespace kiln::layout
