#pragma once

// Ranges and the spans that they yield.

#include "frontend/check/context.h"

namespace kiln::check {

Range as_range(Context& context, const StaticValue& static_value);
/// How many items the range yields.
Tile count_of(Context& context, const Range& range);
/// The item at `index`, of `count`: an `i64` or a span. `dimension` is that of a `parallel`.
StaticValue item_of(Context& context, const Range& range, const Tile& count, const Tile& index,
                    std::optional<int> dimension = {});

/// `op` is `Add` or `Sub`.
Span shift(Context& context, Span span, ScalarOp op, const StaticValue& offset);
Tile limit_of(Context& context, const Span& span);
Tile indices_of(Context& context, const Span& span);
Tile mask_of(Context& context, const Span& span);

/// Gives `value`, marked for `mask_padding` as what a variable takes.
ir::Value mark_assignment(Context& context, ir::Value value, const SpanNotes::Assignment& assignment);

}  // namespace kiln::check
