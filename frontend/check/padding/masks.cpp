#include "frontend/check/padding/masks.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/reshapes.h"

namespace kiln::check::padding {
namespace {

using ir::Shape;
using ir::Value;

constexpr int kDeepestPattern = 24;

std::vector<int> picked(const std::vector<int>& numbers, const Axes& axes) {
  std::vector<int> result;
  for (const int axis : axes) result.push_back(numbers[axis]);
  return result;
}

int position_of(int axis, const Axes& axes) { return static_cast<int>(std::ranges::find(axes, axis) - axes.begin()); }

// The positions in `shape` of the extents above 1.
Axes real_axes(const Shape& shape) {
  Axes axes;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] > 1) axes.push_back(axis);
  }
  return axes;
}

// Whether a step along axis `j` of `to` can change the coordinate along axis `i` of `from`, divided by `multiple`.
bool crosses(const Shape& from, int i, int multiple, const Shape& to, int j) {
  const std::int64_t low = stride_of(from, i);
  const std::int64_t step = stride_of(to, j);
  return low * multiple % (step * to[j]) != 0 && step % (low * from[i]) != 0;
}

// The axes on each side of a reshape that share elements with `seeds`, which are axes of `from`.
std::pair<Axes, Axes> regrouped_axes(const Shape& from, const Shape& to, const Axes& seeds) {
  const Axes left = real_axes(from);
  const Axes right = real_axes(to);
  std::pair<Axes, Axes> found;
  for (auto i = left.begin(), j = right.begin(); i != left.end();) {
    const auto [first_i, first_j] = std::pair(i++, j++);
    while (stride_of(from, i[-1]) != stride_of(to, j[-1])) ++(stride_of(from, i[-1]) > stride_of(to, j[-1]) ? i : j);
    if (std::find_first_of(first_i, i, seeds.begin(), seeds.end()) == i) continue;
    found.first.insert(found.first.end(), first_i, i);
    found.second.insert(found.second.end(), first_j, j);
  }
  return found;
}

Value scalar(ir::Builder& builder, const Tile& tile) {
  return tile.value ? *tile.value : builder.literal(tile.type.dtype, tile.bits);
}

Value any_live(ir::Builder& builder, Value live, int axis) {
  std::vector<ir::Region> regions(1);
  ir::Builder combiner(builder.kernel(), regions[0], builder.position);
  const Value earlier = combiner.parameter({DType::Bool, {}});
  regions[0].yields = {combiner.apply(ScalarOp::Or, {earlier, combiner.parameter({DType::Bool, {}})})};
  ir::Type type = builder.type_of(live);
  type.shape.erase(type.shape.begin() + axis);
  return builder.add(ir::Reduce{axis}, {live}, {type}, std::move(regions))[0];
}

}  // namespace

int Mask::span() const { return pattern->span; }
bool Mask::is_whole_span() const { return !pattern->step && !is_lost(); }
bool Mask::is_cut() const { return pattern->cut != nullptr || is_lost(); }
bool Mask::is_lost() const { return pattern->is_lost; }
bool Mask::varies_along(int axis) const { return std::ranges::find(axes, axis) != axes.end(); }

Masks::Masks(const SpanNotes& notes, std::vector<LiveCount> counts) : notes_(notes), counts_(std::move(counts)) {
  for (int span = 0; span < std::ssize(counts_); ++span) {
    whole_.push_back({.span = span});
    lost_.push_back({.span = span, .is_lost = true});
  }
}

Axes Masks::sorted(Axes axes) {
  std::ranges::sort(axes);
  return axes;
}

std::optional<Mask> Masks::of_span(int span, int axis) const {
  if (counts_[span].least >= notes_.spans[span].extent()) return std::nullopt;
  return Mask{&whole_[span], {axis}};
}

Mask Masks::derive(const Mask& mask, const Axes& from_axes, Pattern::Step step, const Axes& to_axes) {
  Mask result{mask.pattern, picked(to_axes, step.kept)};
  if (mask.is_lost() || mask.pattern->depth == kDeepestPattern) return lost(result);
  step.source.pattern = mask.pattern;
  for (const int axis : mask.axes) step.source.axes.push_back(position_of(axis, from_axes));
  for (const Pattern* known : mask.pattern->derived) {
    if (known->step == step) return {known, result.axes};
  }
  const bool cuts = std::holds_alternative<ir::Slice>(step.op) || std::holds_alternative<ir::Insert>(step.op);
  Pattern& made = derived_.emplace_back(Pattern{
      .span = mask.span(), .step = std::move(step), .cut = mask.pattern->cut, .depth = mask.pattern->depth + 1});
  if (cuts) made.cut = &made;
  mask.pattern->derived.push_back(&made);
  return {&made, result.axes};
}

Mask Masks::permute(Mask mask, const std::vector<int>& order) {
  for (int& axis : mask.axes) axis = position_of(axis, order);
  if (mask.is_lost()) std::ranges::sort(mask.axes);
  return mask;
}

Mask Masks::reshape(const Mask& mask, const Shape& from, const Shape& to) {
  const auto [from_axes, to_axes] = regrouped_axes(from, to, mask.axes);
  Pattern::Step step{.from = picked(from, from_axes), .op = ir::Reshape{}, .to = picked(to, to_axes)};
  Axes within;
  for (const int axis : mask.axes) within.push_back(position_of(axis, from_axes));
  if (step.from == step.to) return {mask.pattern, picked(to_axes, within)};
  const std::optional<Pattern::Step>& last = mask.pattern->step;
  if (last && last->op == step.op && last->from == step.to && last->to == step.from && last->kept == within) {
    return {last->source.pattern, picked(to_axes, last->source.axes)};
  }
  const int multiple = mask.is_whole_span() ? counts_[mask.span()].multiple : 1;
  for (int j = 0; j < std::ssize(step.to); ++j) {
    if (std::ranges::any_of(within, [&](int i) { return crosses(step.from, i, multiple, step.to, j); })) {
      step.kept.push_back(j);
    }
  }
  return derive(mask, from_axes, std::move(step), to_axes);
}

bool Masks::is_always_live(const Mask& mask, const std::vector<int>& offsets, const Shape& window) const {
  return mask.is_whole_span() && offsets[mask.axes[0]] + window[mask.axes[0]] <= counts_[mask.span()].least;
}

std::optional<Mask> Masks::slice(const Mask& mask, const Shape& from, const std::vector<int>& offsets,
                                 const Shape& to) {
  if (is_always_live(mask, offsets, to)) return std::nullopt;
  const Axes& axes = mask.axes;
  if (picked(from, axes) == picked(to, axes)) return mask;
  return derive(mask, axes,
                {.from = picked(from, axes),
                 .op = ir::Slice{picked(offsets, axes)},
                 .to = picked(to, axes),
                 .kept = real_axes(picked(to, axes))},
                axes);
}

Mask Masks::insert(const Mask& mask, bool is_part, const Shape& whole, const std::vector<int>& offsets,
                   const Shape& part) {
  // Where the part takes the padded axes whole, they stay the span's.
  const bool takes_them_whole = picked(whole, mask.axes) == picked(part, mask.axes);
  if (takes_them_whole && !(is_part && mask.axes.empty())) return mask;
  if (!is_part && is_always_live(mask, offsets, part)) return mask;
  Axes axes;
  for (int axis = 0; axis < std::ssize(whole); ++axis) {
    if (mask.varies_along(axis) || part[axis] < whole[axis]) axes.push_back(axis);
  }
  const Shape extents = picked(whole, axes);
  return derive(mask, axes,
                {.from = picked(part, axes),
                 .op = ir::Insert{picked(offsets, axes)},
                 .to = extents,
                 .is_part = is_part,
                 .kept = real_axes(extents)},
                axes);
}

std::optional<Mask> Masks::any_along(const Mask& mask, const Shape& from, int axis) {
  if (!mask.varies_along(axis)) return mask;
  const Pattern* cut = mask.pattern->cut;
  const bool may_be_all_padding = cut != nullptr && std::holds_alternative<ir::Slice>(cut->step->op);
  if (mask.axes.size() == 1 && !may_be_all_padding) return std::nullopt;
  Axes rest = mask.axes;
  std::erase(rest, axis);
  const Shape to = picked(from, rest);
  return derive(mask, mask.axes,
                {.from = picked(from, mask.axes),
                 .op = ir::Reduce{position_of(axis, mask.axes)},
                 .to = to,
                 .kept = real_axes(to)},
                rest);
}

Value Masks::emit(ir::Builder& builder, const Mask& mask, const Shape& shape) const {
  std::vector<int> order;
  Shape placed(shape.size(), 1);
  for (const int axis : sorted(mask.axes)) {
    order.push_back(position_of(axis, mask.axes));
    placed[axis] = shape[axis];
  }
  return builder.broadcast(builder.reshape(builder.permute(emit(builder, *mask.pattern), order), placed), shape);
}

Value Masks::emit(ir::Builder& builder, const Pattern& pattern) const {
  using enum ScalarOp;
  if (!pattern.step) {
    // As `live` does it, so that the two become one.
    const TiledSpan& span = notes_.spans[pattern.span];
    const Value left = builder.apply(Sub, {scalar(builder, span.range.hi), scalar(builder, span.start)});
    const Value count = builder.apply(Min, {left, builder.integer(span.extent())});
    return builder.apply(Lt, {builder.iota(span.extent()), builder.convert(count, DType::I32)});
  }
  const Pattern::Step& step = *pattern.step;
  const ir::Type type{DType::Bool, step.to};
  Value live{};
  if (std::holds_alternative<ir::Insert>(step.op)) {
    const Value own = emit(builder, step.source, step.is_part ? step.from : step.to);
    const Value other = builder.broadcast(builder.literal(DType::Bool, 1), step.is_part ? step.to : step.from);
    live = builder.value(step.op, {step.is_part ? other : own, step.is_part ? own : other}, type);
  } else if (const auto* reduce = std::get_if<ir::Reduce>(&step.op)) {
    live = any_live(builder, emit(builder, step.source, step.from), reduce->axis);
  } else {
    live = builder.value(step.op, {emit(builder, step.source, step.from)}, type);
  }
  Shape one_of_each(step.to.size(), 1);
  for (const int axis : step.kept) one_of_each[axis] = step.to[axis];
  return builder.reshape(builder.slice(live, std::vector<int>(step.to.size()), one_of_each),
                         picked(step.to, step.kept));
}

}  // namespace kiln::check::padding
