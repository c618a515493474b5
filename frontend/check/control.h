#pragma once

// The statements that hold blocks. Those that are resolved at compile time give what a `return` in them gave.

#include <optional>

#include "frontend/check/context.h"

namespace kiln::check {

std::optional<StaticValue> execute_if(Context& context, const syntax::Statement& statement);
std::optional<StaticValue> execute_unrolled(Context& context, const syntax::Statement& statement);
void execute_for(Context& context, const syntax::Statement& statement);
void execute_parallel(Context& context, const syntax::Statement& statement);

}  // namespace kiln::check
