#pragma once

#include "frontend/check/context.h"
#include "frontend/check/subscripts.h"

namespace kiln::check {

/// Leaves the context's position at the expression.
Meaning evaluate(Context& context, const syntax::Expression& expression);
/// The indices of a subscript, or the arguments of a call.
Items evaluate_items(Context& context, const syntax::Expression& expression);

Meaning apply_operator(Context& context, const syntax::Operator& op, const Meaning& left, const Meaning& right);
Meaning subscript(Context& context, const Meaning& base, const Items& indices);
Meaning call(Context& context, const Meaning& callee, Items arguments);

}  // namespace kiln::check
