#pragma once

#include "frontend/check/context.h"
#include "frontend/check/subscripts.h"

namespace kiln::check {

/// Leaves the context's position at the expression.
StaticValue evaluate(Context& context, const syntax::Expression& expression);
/// The indices of a subscript, or the arguments of a call.
Items evaluate_items(Context& context, const syntax::Expression& expression);

StaticValue apply_operator(Context& context, const syntax::Operator& op, const StaticValue& left,
                           const StaticValue& right);
StaticValue subscript(Context& context, const StaticValue& base, const Items& indices);
StaticValue call(Context& context, const StaticValue& callee, Items arguments);

}  // namespace kiln::check
