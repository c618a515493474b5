#pragma once

// Padding is the positions of a span that are not live. It must not change a result, so once a kernel is checked, a
// data-flow analysis follows it from the loads and masks it wherever it would count:
//
//     sum(exp(x[i]))          becomes    sum(where(live(i), exp(x[i]), 0))
//     top = max(top, x[i])    becomes    top = where(live(i), max(top, x[i]), top)
//     sum(x[i] * y[i])        stays, since its padding is 0 already
//
// The back ends see only the selects. docs/language.md has the rules.

#include <map>
#include <optional>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "frontend/check/static_value.h"
#include "frontend/syntax/diagnostics.h"

namespace kiln::check {

/// The span that one `tiles` yields, before any shift.
struct TiledSpan {
  Range range;
  Tile start;
  Tile index;                    ///< of the loop or the `parallel`; known if the loop is unrolled
  std::optional<int> dimension;  ///< of the `parallel`

  int extent() const { return *range.span_extent; }
};

/// What the checker knows of spans and variables, and the IR does not say. An `int` is a position in `spans`.
struct SpanNotes {
  /// A `Reshape` that changes nothing marks where a variable takes a value.
  struct Assignment {
    ir::Value old{};
    int first_span = 0;      ///< This one and the later ones come from loops that the variable outlives.
    bool ends_trip = false;  ///< `old` is then the value with which the trip began.
  };

  std::vector<TiledSpan> spans;
  std::map<std::pair<ir::Value, ir::Value>, int> subscripts;  ///< by their start and limit
  std::unordered_set<ir::Value> filled;                       ///< the loads with an `else`
  std::unordered_map<ir::Value, int> masks;                   ///< the results of `live`
  std::unordered_map<ir::Value, int> indices;                 ///< the results of `index`
  std::unordered_map<ir::Value, int> live_positions;          ///< the results of the prelude's `_live`, with their axes
  std::unordered_map<ir::Value, int> zero_padding;  ///< likewise, where the padding along the axis becomes zeros
  std::unordered_map<ir::Value, Assignment> assignments;
  /// For a gradient, sums mask even padding that is neutral: the slope of `sqrt` at a padded 0 is not.
  bool masks_neutral_terms = false;
};

/// Stops with an error where padding could count and it is not known which positions it has.
void mask_padding(ir::Kernel& kernel, const SpanNotes& notes, syntax::Diagnostics& diagnostics);

}  // namespace kiln::check
