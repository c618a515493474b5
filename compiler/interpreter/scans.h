#pragma once

#include <vector>

#include "compiler/interpreter/elements.h"

namespace kiln::ir::interpreter {

/// Elements for each item of a tuple.
using Columns = std::vector<Elements>;

/// Combines neighbours, then pairs and so on, so that the rounding error of a float sum grows slowly.
void reduce(const Kernel& kernel, const Op& op, std::vector<Elements>& values);

/// `running` is what comes before this tile in scan order, or empty if no tile does. For an `across` scan it is left
/// holding what comes before the next. A tile is scanned by itself first, so that a long float sum does not stall.
void scan(const Kernel& kernel, const Op& op, std::vector<Elements>& values, Columns& running);

}  // namespace kiln::ir::interpreter
