#pragma once

#include "compiler/ir/ir.h"
#include "runtime/abi/variant.h"

namespace kiln {

struct StripMineLimits {
  std::int64_t largest = 0;  ///< A tile with more elements is too large.
  std::int64_t step = 0;     ///< the elements that one trip should have, at least
};

/// Turns each connected set of ops on tiles that are too large into a loop over one axis, if every op is independent
/// along that axis or reduces it, and only smaller tiles go in and come out.
void strip_mine(ir::Kernel& kernel, const Variant& variant, const StripMineLimits& limits);

}  // namespace kiln
