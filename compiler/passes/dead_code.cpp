// Dead code elimination: marks what the effects depend on, through loops and branches, and sweeps the rest.

#include "compiler/passes/dead_code.h"

#include <utility>

#include "compiler/ir/operands.h"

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
  /// Writes count only to the tensors that are `is_read`, or that a live op turns out to read.
  Liveness(const ir::Kernel& kernel, std::vector<bool> is_read)
      : origins_(kernel.types.size()),
        is_live_(kernel.types.size()),
        is_read_(std::move(is_read)),
        writes_(is_read_.size()) {
    note(kernel.body, kNone);
    for (const ir::Tensor& tensor : kernel.tensors) need(tensor.extents);
    while (!pending_.empty()) {
      const Value value = pending_.back();
      pending_.pop_back();
      if (!is_live(value)) follow(value);
    }
  }

  bool is_live(Value value) const { return is_live_[ir::index_of(value)]; }
  /// Ops are numbered in the order of `ir::walk`.
  bool is_kept(int number) const { return nodes_[number].is_kept; }
  int after(int number) const { return nodes_[number].end; }

 private:
  static constexpr int kNone = -1;

  struct Node {
    const Op* op = nullptr;
    int parent = kNone;
    int end = 0;  // the number after those of the ops inside it
    bool is_kept = false;
  };
  struct Origin {
    int op = kNone;
    int result = kNone;  // a carried value counts as the loop's result
  };

  void note(const Region& region, int parent) {
    for (int i = 0; i < std::ssize(region.parameters); ++i)
      origins_[ir::index_of(region.parameters[i])] = {parent, i - 1};
    for (const Op& op : region.ops) {
      const int number = static_cast<int>(nodes_.size());
      nodes_.push_back({&op, parent});
      for (int i = 0; i < std::ssize(op.results); ++i) origins_[ir::index_of(op.results[i])] = {number, i};
      for (const Region& inner : op.regions) note(inner, number);
      nodes_[number].end = static_cast<int>(nodes_.size());
      if (!has_effect(op)) continue;
      if (op.access() == nullptr || is_read_[op.access()->tensor]) {
        keep(number);
      } else {
        writes_[op.access()->tensor].push_back(number);
      }
    }
  }

  void need(const std::vector<Value>& values) { pending_.insert(pending_.end(), values.begin(), values.end()); }

  void keep(int number) {
    if (number == kNone || std::exchange(nodes_[number].is_kept, true)) return;
    keep(nodes_[number].parent);
    const Op& op = *nodes_[number].op;
    if (ir::leaves_early(op)) pending_.push_back(op.results.back());
    if (has_separate_results(op)) return pending_.push_back(op.operands[0]);
    need(op.operands);
    for (const Region& region : op.regions) need(region.yields);
  }

  void follow(Value value) {
    is_live_[ir::index_of(value)] = true;
    const auto [number, result] = origins_[ir::index_of(value)];
    keep(number);
    const Op* op = nodes_[number].op;
    if (op->access() != nullptr) {
      for (const int write : std::exchange(writes_[op->access()->tensor], {})) keep(write);
    }
    if (!has_separate_results(*op) || result < 0) return;
    pending_.push_back(op->results[result]);
    if (op->is<ir::For>()) pending_.push_back(ir::LoopOp(*op).init(result));
    for (const Region& region : op->regions) pending_.push_back(region.yields[result]);
  }

  std::vector<Origin> origins_;
  std::vector<bool> is_live_;
  std::vector<bool> is_read_;
  std::vector<std::vector<int>> writes_;  // by tensor, that are not kept yet
  std::vector<Node> nodes_;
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
  filter(op.body().parameters);
}

// Takes the number of the region's first op, and gives the one after its last.
int sweep(Region& region, const Liveness& liveness, int number) {
  auto kept = region.ops.begin();
  for (Op& op : region.ops) {
    if (liveness.is_kept(number)) {
      if (has_separate_results(op)) drop_dead_results(op, liveness);
      if (op.is<ir::Atomic>()) std::erase_if(op.results, [&](Value old) { return !liveness.is_live(old); });
      int first = number + 1;
      for (Region& inner : op.regions) first = sweep(inner, liveness, first);
      if (&*kept != &op) *kept = std::move(op);
      ++kept;
    }
    number = liveness.after(number);
  }
  region.ops.erase(kept, region.ops.end());
  return number;
}

void renumber(ir::Kernel& kernel) {
  std::vector<ir::Type> old_types = std::exchange(kernel.types, {});
  kernel.types.reserve(old_types.size());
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
  sweep(kernel.body, Liveness(kernel, std::vector<bool>(kernel.tensors.size(), true)), 0);
  renumber(kernel);
}

void remove_dead_stores(ir::Kernel& kernel, const std::vector<int>& results) {
  std::vector<bool> is_read;
  for (const ir::Tensor& tensor : kernel.tensors) is_read.push_back(tensor.parameter.has_value());
  for (const int result : results) is_read[result] = true;
  sweep(kernel.body, Liveness(kernel, std::move(is_read)), 0);
  renumber(kernel);
}

void remove_unused_scratch(ir::Kernel& kernel) {
  std::vector<int> indices(kernel.tensors.size(), -1);
  ir::walk(kernel.body, [&](const Op& op) {
    if (op.access() != nullptr) indices[op.access()->tensor] = 0;
  });
  std::vector<ir::Tensor> old = std::exchange(kernel.tensors, {});
  for (std::size_t i = 0; i < old.size(); ++i) {
    if (indices[i] < 0 && !old[i].parameter) continue;
    indices[i] = static_cast<int>(kernel.tensors.size());
    if (old[i].view) old[i].view->base = indices[old[i].view->base];
    kernel.tensors.push_back(std::move(old[i]));
  }
  ir::walk(kernel.body, [&](Op& op) {
    std::visit(
        [&]<typename Kind>(Kind& kind) {
          if constexpr (std::is_base_of_v<ir::TensorAccess, Kind>) kind.tensor = indices[kind.tensor];
        },
        op.kind);
  });
  remove_dead_code(kernel);
}

}  // namespace kiln
