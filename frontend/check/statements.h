#pragma once

#include <optional>
#include <span>

#include "frontend/check/context.h"

namespace kiln::check {

/// After an error it goes on with the next statement.
void execute(Context& context, std::span<const syntax::Statement> block);

/// Binds the names of a pattern in the current scope.
void bind_names(Context& context, const syntax::Expression& pattern, const StaticValue& static_value,
                bool is_variable = false);
/// The same with no values, as after an error: uses of these names are passed over in silence.
void bind_unusable(Context& context, const syntax::Expression& pattern);

/// Adds a tensor to the kernel.
Tensor declare_tensor(Context& context, Tensor tensor, Access access, std::optional<int> parameter);

/// The target of an assignment, less its subscripts and fields.
const syntax::Expression& root_of(const syntax::Expression& target);

}  // namespace kiln::check
