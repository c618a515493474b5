#pragma once

#include "compiler/cpu/plan/plan.h"
#include "compiler/explanation.h"

namespace kiln::cpu {

/// Along which axis each tile is walked, and which tiles pass through working memory.
std::vector<Explanation::Remark> remarks_on(const Plan& plan);

}  // namespace kiln::cpu
