#include "compiler/ir/ir.h"

#include <algorithm>
#include <utility>

namespace kiln::ir {

std::int64_t Type::elements() const {
  std::int64_t count = 1;
  for (const int extent : shape) count *= extent;
  return count;
}

const TensorAccess* Op::access() const {
  if (const auto* load = as<Load>()) return load;
  if (const auto* store = as<Store>()) return store;
  return as<Atomic>();
}

Value Kernel::new_value(Type type) {
  types.push_back(std::move(type));
  return static_cast<Value>(types.size() - 1);
}

std::vector<const Op*> parallels_of(const Kernel& kernel) {
  std::vector<const Op*> parallels;
  for (const Op& op : kernel.body.ops) {
    if (op.is<Parallel>()) parallels.push_back(&op);
  }
  return parallels;
}

Effects effects_of(const Op& op) {
  Effects effects;
  const auto note = [&](const Op& part) {
    if (const TensorAccess* access = part.access()) {
      std::vector<int>& tensors = part.is<Load>() ? effects.reads : effects.writes;
      if (std::ranges::find(tensors, access->tensor) == tensors.end()) tensors.push_back(access->tensor);
    }
    effects.reports = effects.reports || part.is<Print>() || part.is<Assert>() || part.is<Require>();
  };
  note(op);
  for (const Region& region : op.regions) walk(region, note);
  return effects;
}

}  // namespace kiln::ir
