#include "frontend/check/spans.h"

#include "frontend/check/numbers.h"

namespace kiln::check {

using enum ScalarOp;

Range as_range(Context& context, const StaticValue& static_value) {
  if (const auto* range = static_value.as<Range>()) return *range;
  context.error("expected a range, such as `0..N` or `tiles(N, 64)`, but found {}", describe(static_value));
}

Tile count_of(Context& context, const Range& range) {
  const Tile length = apply(context, Max, {apply(context, Sub, {range.hi, range.lo}), known_integer(0)});
  if (range.step) return apply(context, CeilDiv, {length, *range.step});
  return range.span_extent ? apply(context, CeilDiv, {length, known_integer(*range.span_extent)}) : length;
}

StaticValue item_of(Context& context, const Range& range, const Tile& count, const Tile& index,
                    std::optional<int> dimension) {
  const Tile rank =
      range.reversed ? apply(context, Sub, {apply(context, Sub, {count, known_integer(1)}), index}) : index;
  if (!range.span_extent)
    return apply(context, Add, {range.lo, range.step ? apply(context, Mul, {rank, *range.step}) : rank});
  const Tile start = apply(context, Add, {range.lo, apply(context, Mul, {rank, known_integer(*range.span_extent)})});
  std::vector<TiledSpan>& spans = context.span_notes.spans;
  spans.push_back({range, start, index, dimension});
  return Span{.start = start,
              .limit = range.hi,
              .extent = *range.span_extent,
              .origin = static_cast<int>(spans.size()) - 1,
              .dimension = dimension,
              .remaining = dimension ? apply(context, Sub, {range.hi, start}) : Tile{}};
}

Span shift(Context& context, Span span, ScalarOp op, const StaticValue& offset) {
  const Tile by = as_index(context, offset, "what shifts a span");
  span.start = apply(context, op, {span.start, by});
  if (span.limit) span.limit = apply(context, op, {*span.limit, by});
  return span;
}

Tile limit_of(Context& context, const Span& span) {
  return span.limit ? *span.limit : apply(context, Add, {span.start, known_integer(span.extent)});
}

Tile indices_of(Context& context, const Span& span) {
  const Tile indices =
      apply(context, Add, {context.tile(context.builder_for({span.extent}).iota(span.extent)), span.start});
  if (span.origin) context.span_notes.indices[*indices.value] = *span.origin;
  return indices;
}

Tile mask_of(Context& context, const Span& span) {
  if (!span.limit) return broadcast_to(context, known_bool(true), {span.extent});
  // One count is worked out in 64 bits, so that each position is compared in 32.
  const Tile left = apply(context, Min, {apply(context, Sub, {*span.limit, span.start}), known_integer(span.extent)});
  const Tile positions = context.tile(context.builder_for({span.extent}).iota(span.extent));
  const Tile mask = apply(context, Lt, {positions, cast(context, left, DType::I32)});
  context.span_notes.masks[*mask.value] = *span.origin;
  return mask;
}

ir::Value mark_assignment(Context& context, ir::Value value, const SpanNotes::Assignment& assignment) {
  SpanNotes& notes = context.span_notes;
  const bool outlives_a_span = context.place == Place::Iteration && assignment.first_span < std::ssize(notes.spans);
  if (!outlives_a_span || value == assignment.old) return value;
  const ir::Value marked = context.builder().value(ir::Reshape{}, {value}, context.kernel.type_of(value));
  notes.assignments[marked] = assignment;
  return marked;
}

}  // namespace kiln::check
