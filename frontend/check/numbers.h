#pragma once

// The rules of arithmetic: widening, literals, conversion and broadcasting.

#include <string_view>
#include <vector>

#include "frontend/check/context.h"
#include "runtime/abi/variant.h"

namespace kiln::check {

/// `f64` if that is the only float among the call's tensors or, where they have none, among its scalars. `chosen` holds
/// the first compile-time parameters. A type that neither it nor `variant` gives is left out.
DType default_float_of(const Signature& signature, const Variant& variant, const std::vector<Constant>& chosen);

/// Gives a literal the type that it has alone.
Tile settle(Context& context, const Tile& x);
/// Settles `x` and widens it as for arithmetic.
Tile widen(Context& context, const Tile& x);
/// A conversion that was written: from any type to any.
Tile cast(Context& context, const Tile& x, DType to);
/// The conversion that a store or an assignment makes.
Tile coerce(Context& context, const Tile& x, DType to);
/// An integer scalar as an `i64`.
Tile as_index(Context& context, const StaticValue& static_value, std::string_view role);

/// The shape to which both broadcast.
ir::Shape common_shape(Context& context, const ir::Shape& a, const ir::Shape& b);
/// `target` names what has the shape, for the message if `x` does not fit it.
Tile broadcast_to(Context& context, const Tile& x, const ir::Shape& shape, std::string_view target = "the result");
Tile reshaped(Context& context, const Tile& x, const ir::Shape& shape);

/// Converts the tiles to one type. Where no arithmetic is needed for that, they are not widened.
void unify(Context& context, std::vector<Tile>& tiles);

/// Widens, promotes, broadcasts and folds. `name` is the operation as written, if that is not `name_of(op)`.
Tile apply(Context& context, ScalarOp op, std::vector<Tile> operands, std::string_view name = {});
Tile select(Context& context, const Tile& condition, const Tile& if_true, const Tile& if_false);
Tile bitcast(Context& context, const Tile& x, DType to);

}  // namespace kiln::check
