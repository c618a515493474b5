#pragma once

// The language's arithmetic, as runtime/types/scalar.h defines it, on any number of lanes.

#include "compiler/cpu/llvm/builder.h"

namespace kiln::cpu {

Vec apply(ScalarOp op, DType result, const Vecs& operands);
Vec convert(const Vec& x, DType to);
/// `Exp` to `Softplus`. docs/cpu.md has their error bounds.
Vec apply_function(ScalarOp op, const Vec& x);

/// `quick`, except in the `hard` lanes, where the host works out `op`.
Vec ask_host_where(const Vec& hard, const Vec& quick, ScalarOp op, const Vecs& operands);

Vec magnitude(const Vec& x);
Vec copy_sign(const Vec& x, const Vec& sign);

}  // namespace kiln::cpu
