#include "compiler/analysis/likely_branches.h"

#include <limits>
#include <unordered_set>

namespace kiln {

std::unordered_map<const ir::Op*, int> likely_branches(const ir::Kernel& kernel) {
  std::unordered_set<ir::Value> infinities;
  std::unordered_map<ir::Value, bool> likely;
  std::unordered_map<const ir::Op*, int> branches;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (const auto* literal = op.as<ir::Literal>()) {
      if (to_double(kernel.type_of(op.result()).dtype, literal->value) == std::numeric_limits<double>::infinity())
        infinities.insert(op.result());
    } else if (op.applies(ScalarOp::Lt) && infinities.contains(op.operands[1])) {
      likely[op.result()] = true;
    } else if (op.applies(ScalarOp::Not) && likely.contains(op.operands[0])) {
      likely.emplace(op.result(), !likely.at(op.operands[0]));
    } else if (op.is<ir::If>() && likely.contains(op.operands[0])) {
      branches[&op] = likely.at(op.operands[0]) ? 0 : 1;
    }
  });
  return branches;
}

}  // namespace kiln
