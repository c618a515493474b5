#pragma once

// The builtins that make, reshape and multiply tiles.

#include "frontend/check/builtins.h"

namespace kiln::check {

StaticValue full(Context& context, const Arguments& arguments);  ///< also `zeros`
StaticValue iota(Context& context, const Arguments& arguments);
StaticValue transpose(Context& context, const Arguments& arguments);
StaticValue permute(Context& context, const Arguments& arguments);
StaticValue reshape(Context& context, const Arguments& arguments);
StaticValue concat(Context& context, const Arguments& arguments);
StaticValue reinterpret(Context& context, const Arguments& arguments);  ///< `bitcast`
StaticValue dot(Context& context, const Arguments& arguments);
/// For the prelude: `dot` of scaled operands, which also names the codes and the scales that they were made of.
StaticValue dot_of_blocks(Context& context, const Arguments& arguments);

/// The literal `[a, b]`: tiles of one shape along a new first axis.
Tile stack(Context& context, std::vector<Tile> items);

}  // namespace kiln::check
