#pragma once

// Each of these gives the simplest value that means the op it is named for.

#include "compiler/passes/simplify/numbering.h"

namespace kiln::simplifier {

Value elementwise(Numbering& ops, ScalarOp op, std::vector<Value> operands, const ir::Type& type);

Value broadcast(Numbering& ops, Value x, const ir::Shape& shape);
Value reshape(Numbering& ops, Value x, const ir::Shape& shape);
Value permute(Numbering& ops, Value x, std::vector<int> axes);
Value slice(Numbering& ops, Value x, std::vector<int> offsets, const ir::Shape& shape);

/// The scalar that `x` repeats, or else `x`.
Value unrepeated(const Numbering& ops, Value x);

}  // namespace kiln::simplifier
