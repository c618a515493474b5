#pragma once

// The statements that hold blocks.

#include "frontend/check/context.h"

namespace kiln::check {

void execute_if(Context& context, const syntax::Statement& statement);
void execute_unrolled(Context& context, const syntax::Statement& statement);
void execute_for(Context& context, const syntax::Statement& statement);
void execute_while(Context& context, const syntax::Statement& statement);
void execute_parallel(Context& context, const syntax::Statement& statement);

}  // namespace kiln::check
