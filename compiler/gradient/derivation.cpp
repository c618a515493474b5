#include <utility>

#include "compiler/gradient/passes.h"
#include "compiler/passes/dead_code.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {

const Sums* Derivation::updated_by(const Op& op) const {
  const auto* atomic = op.as<ir::Atomic>();
  if (atomic == nullptr || atomic->op != AtomicOp::Add) return nullptr;
  const auto found = std::ranges::find(sums, atomic->tensor, &Sums::tensor);
  return found != sums.end() ? &*found : nullptr;
}

std::vector<const Op*> Derivation::updates_in(const Op& op) const {
  std::vector<const Op*> updates;
  for (const Region& region : op.regions) {
    ir::walk(region, [&](const Op& inner) {
      if (updated_by(inner) != nullptr) updates.push_back(&inner);
    });
  }
  return updates;
}

void Derivation::replace(ir::Kernel rewritten) {
  kernel = std::move(rewritten);
  std::vector<int> results;
  for (const Sums& one : sums) {
    if (one.result) results.push_back(one.tensor);
  }
  remove_dead_stores(kernel, results);
  simplify(kernel);
}

}  // namespace kiln::gradient
