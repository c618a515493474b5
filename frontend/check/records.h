#pragma once

// Tuples, and records, which are tuples whose items have names.

#include "frontend/check/builtins.h"

namespace kiln::check {

StaticValue evaluate_tuple(Context& context, const syntax::Expression& expression);

/// The position of the field that `name` names.
std::size_t field_of(Context& context, const Tuple& tuple, const syntax::Expression& name);

/// Items meet by position, so it is an error if two records, at any depth, differ in their fields or their order.
void check_fields(Context& context, const StaticValue& a, const StaticValue& b);

/// Whether both are tiles, or tuples whose items match in turn.
bool same_form(const StaticValue& a, const StaticValue& b);
/// `where`, through tuples.
StaticValue choose(Context& context, const Tile& condition, const StaticValue& a, const StaticValue& b);
/// `value`, with the name that `item` has in its record.
StaticValue in_place_of(const StaticValue& item, StaticValue value);

StaticValue length(Context& context, const Arguments& arguments);
/// Calls a function on the tiles that stand in one place of tuples of one form.
StaticValue map(Context& context, const Arguments& arguments);

}  // namespace kiln::check
