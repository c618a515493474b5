#pragma once

#include "compiler/ir/ir.h"

namespace kiln {

/// Rewrites `kernel`, with the same meaning, into the form that the back ends count on:
///  - Constants are folded, integer identities applied, and equal pure ops with no region are one op. So are equal
///    loads with no write to any tensor between them, since it is not known here which tensors share memory.
///  - Nothing is dead: no op, no carried value, no result of an `If`. Values are numbered in order from 0.
///  - A pure scalar op stands in the outermost region that has its operands; so one that depends only on arguments,
///    and every literal outside a combiner, is in the kernel's own body. An `If` on a literal is gone.
///  - `acc + dot(a, b, zeros)` is `dot(a, b, acc)`.
///  - `exp(x * y)` on `f32`, where `y` is a scalar or a broadcast, is `exp4(x * (y * log4(e)))`.
///  - An elementwise op or a load's fill takes a scalar in place of its broadcast, and elementwise work comes before
///    a broadcast that all its tile operands share.
///  - A chain of reshapes, of permutes, of broadcasts or of slices is one op, and none of them is an identity.
void simplify(ir::Kernel& kernel);

}  // namespace kiln
