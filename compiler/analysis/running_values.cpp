#include "compiler/analysis/running_values.h"

#include <algorithm>

namespace kiln {

bool uses_any(const ir::Op& op, const std::unordered_set<ir::Value>& values) {
  const auto any_in = [&](const std::vector<ir::Value>& used) {
    return std::ranges::any_of(used, [&](ir::Value value) { return values.contains(value); });
  };
  return ir::holds(op, [&](const ir::Op& part) {
    return any_in(part.operands) || std::ranges::any_of(part.regions, any_in, &ir::Region::yields);
  });
}

std::unordered_set<ir::Value> values_from(const ir::Op& loop, std::unordered_set<ir::Value> seeds) {
  for (const ir::Op& op : loop.body().ops) {
    if (uses_any(op, seeds)) seeds.insert(op.results.begin(), op.results.end());
  }
  return seeds;
}

std::unordered_set<ir::Value> running_values(const ir::Op& loop) {
  return values_from(loop, {loop.body().parameters.begin() + 1, loop.body().parameters.end()});
}

}  // namespace kiln
