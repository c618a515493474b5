#include "compiler/passes/dead_code.h"

#include <unordered_map>
#include <unordered_set>
#include <utility>

namespace kiln {
namespace {

using ir::Op;
using ir::Region;
using ir::Value;

bool has_effect(const Op& op) {
  return op.is<ir::Store>() || op.is<ir::Atomic>() || op.is<ir::Require>() || op.is<ir::Assert>() || op.is<ir::Print>();
}

bool has_separate_results(const Op& op) { return op.is<ir::For>() || op.is<ir::If>(); }

class Liveness {
 public:
  explicit Liveness(const ir::Kernel& kernel) : origins_(kernel.types.size()), is_live_(kernel.types.size()) {
    ir::walk(kernel.body, [&](const Op& op) {
      note_origins(op);
      if (has_effect(op)) keep(op);
    });
    for (const ir::Tensor& tensor : kernel.tensors) need(tensor.extents);
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      if (!is_live(value)) follow(value);
    }
  }

  bool is_live(Value value) const { return is_live_[ir::index_of(value)]; }
  bool is_live(const Op& op) const { return kept_.contains(&op); }

 private:
  struct Origin {
    const Op* op = nullptr;
    int result = -1;  // a carried value counts as the loop's result
  };

  void note_origins(const Op& op) {
    for (int i = 0; i < std::ssize(op.results); ++i) origins_[ir::index_of(op.results[i])] = {&op, i};
    for (const Region& region : op.regions) {
      for (int i = 0; i < std::ssize(region.parameters); ++i)
        origins_[ir::index_of(region.parameters[i])] = {&op, i - 1};
      for (const Op& inner : region.ops) parents_[&inner] = &op;
    }
  }

  void need(const std::vector<Value>& values) { pending_.insert(pending_.end(), values.begin(), values.end()); }

  void keep(const Op& op) {
    if (!kept_.insert(&op).second) return;
    if (const auto parent = parents_.find(&op); parent != parents_.end()) keep(*parent->second);
    if (has_separate_results(op)) return pending_.push_back(op.operands[0]);
    need(op.operands);
    for (const Region& region : op.regions) need(region.yields);
  }

  void follow(Value value) {
    is_live_[ir::index_of(value)] = true;
    const auto [op, result] = origins_[ir::index_of(value)];
    keep(*op);
    if (!has_separate_results(*op) || result < 0) return;
    pending_.push_back(op->results[result]);
    if (op->is<ir::For>()) pending_.push_back(op->operands[result + 1]);
    for (const Region& region : op->regions) pending_.push_back(region.yields[result]);
  }

  std::vector<Origin> origins_;
  std::vector<bool> is_live_;
  std::unordered_map<const Op*, const Op*> parents_;
  std::unordered_set<const Op*> kept_;
  std::vector<Value> pending_;
};

void drop_dead_results(Op& op, const Liveness& liveness) {
  const std::vector<Value> results = op.results;
  // The last entries of `values` go with the results.
  const auto filter = [&](std::vector<Value>& values) {
    std::size_t kept = values.size() - results.size();
    for (std::size_t i = 0, first = kept; i < results.size(); ++i) {
      if (liveness.is_live(results[i])) values[kept++] = values[first + i];
    }
    values.resize(kept);
  };
  filter(op.results);
  for (Region& region : op.regions) filter(region.yields);
  if (!op.is<ir::For>()) return;
  filter(op.operands);
  filter(op.regions[0].parameters);
}

void sweep(Region& region, const Liveness& liveness) {
  std::vector<Op> kept;
  for (Op& op : region.ops) {
    if (!liveness.is_live(op)) continue;
    if (has_separate_results(op)) drop_dead_results(op, liveness);
    for (Region& inner : op.regions) sweep(inner, liveness);
    kept.push_back(std::move(op));
  }
  region.ops = std::move(kept);
}

void renumber(ir::Kernel& kernel) {
  std::vector<ir::Type> old_types = std::exchange(kernel.types, {});
  std::vector<Value> numbers(old_types.size());
  const auto define = [&](std::vector<Value>& values) {
    for (Value& value : values)
      numbers[ir::index_of(value)] = kernel.new_value(std::move(old_types[ir::index_of(value)]));
  };
  const auto rename = [&](std::vector<Value>& values) {
    for (Value& value : values) value = numbers[ir::index_of(value)];
  };
  ir::walk(kernel.body, [&](Op& op) {
    define(op.results);
    for (Region& region : op.regions) define(region.parameters);
  });
  ir::walk(kernel.body, [&](Op& op) {
    rename(op.operands);
    rename(op.results);
    for (Region& region : op.regions) {
      rename(region.parameters);
      rename(region.yields);
    }
  });
  for (ir::Tensor& tensor : kernel.tensors) rename(tensor.extents);
}

}  // namespace

void remove_dead_code(ir::Kernel& kernel) {
  sweep(kernel.body, Liveness(kernel));
  renumber(kernel);
}

}  // namespace kiln
