#include "compiler/gradient/analysis/activity.h"

#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;
using Edges = std::vector<std::vector<std::size_t>>;

// Which values and tensors have a derivative with respect to which.
class Graph {
 public:
  Edges forward;
  Edges backward;

  explicit Graph(const ir::Kernel& kernel)
      : forward(kernel.types.size() + kernel.tensors.size()), backward(forward.size()), kernel_(kernel) {
    ir::walk(kernel.body, [&](const Op& op) { add(op); });
    for (int i = 0; i < std::ssize(kernel.tensors); ++i) {
      if (const auto& view = kernel.tensors[i].view) {
        link(node(view->base), node(i));
        link(node(i), node(view->base));
      }
    }
  }

  std::size_t node(int tensor) const { return kernel_.types.size() + tensor; }

 private:
  void link(std::size_t from, std::size_t to) {
    forward[from].push_back(to);
    backward[to].push_back(from);
  }
  void link(Value from, Value to) { link(ir::index_of(from), ir::index_of(to)); }

  std::span<const Value> smooth_operands(const Op& op) const {
    const std::span all(op.operands);
    if (op.is<ir::Dot>()) return all.first(3);
    if (op.is<ir::WithGradient>()) return all.subspan(1);
    if (op.is<ir::Gather>() || op.is<ir::Load>() || op.applies(Asm)) return all.first(1);
    const DType type = kernel_.type_of(op.result()).dtype;
    const bool truncates = op.applies(Convert) && !is_float(type) && is_float(kernel_.type_of(op.source()).dtype);
    const bool is_step = truncates || op.applies(Floor) || op.applies(Ceil) || op.applies(Round);
    return type == DType::Bool || is_step ? all.first(0) : all;
  }

  // A fold is taken as a loop that carries the earlier element.
  void add_fold(const Op& op) {
    const ir::FoldOp fold(op);
    const ir::Region& combiner = fold.combiner();
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      link(fold.inputs()[i], combiner.parameters[op.results.size() + i]);
      link(fold.inits().empty() ? fold.inputs()[i] : fold.inits()[i], combiner.parameters[i]);
      link(combiner.yields[i], combiner.parameters[i]);
      link(combiner.parameters[i], op.results[i]);
    }
  }

  void add(const Op& op) {
    if (op.is<ir::Reduce>() || op.is<ir::Scan>()) return add_fold(op);
    if (const ir::TensorAccess* access = op.access()) {
      if (!op.is<ir::Load>()) link(ir::index_of(ir::AccessOp(op).value()), node(access->tensor));
      for (const Value result : op.results) link(node(access->tensor), ir::index_of(result));
      if (!op.is<ir::Load>()) return;
    }
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      if (op.is<ir::For>()) {
        const ir::LoopOp loop(op);
        link(loop.init(i), loop.carried(i));
        link(loop.next(i), loop.carried(i));
        link(loop.carried(i), op.results[i]);
      } else if (op.is<ir::If>()) {
        for (const ir::Region& side : op.regions) link(side.yields[i], op.results[i]);
      } else {
        for (const Value operand : smooth_operands(op)) link(operand, op.result());
      }
    }
  }

  const ir::Kernel& kernel_;
};

std::vector<bool> reached_from(std::vector<std::size_t> pending, const Edges& edges) {
  std::vector<bool> is_reached(edges.size());
  while (!pending.empty()) {
    const std::size_t node = pending.back();
    pending.pop_back();
    if (!is_reached[node]) pending.insert(pending.end(), edges[node].begin(), edges[node].end());
    is_reached[node] = true;
  }
  return is_reached;
}

}  // namespace

Activity::Activity(const ir::Kernel& kernel, const Request& request) : first_tensor_(kernel.types.size()) {
  const Graph graph(kernel);
  std::vector<std::size_t> wanted;
  std::vector<std::size_t> given;
  for (int i = 0; i < std::ssize(kernel.tensors); ++i) {
    const ir::Tensor& tensor = kernel.tensors[i];
    if (!tensor.parameter || tensor.view || !is_float(tensor.dtype) || !request[*tensor.parameter].gradient) continue;
    if (tensor.access != Access::Out) wanted.push_back(graph.node(i));
    if (tensor.access != Access::In) given.push_back(graph.node(i));
  }
  is_active_ = reached_from(wanted, graph.forward);
  const std::vector<bool> is_useful = reached_from(given, graph.backward);
  for (std::size_t i = 0; i < is_active_.size(); ++i) is_active_[i] = is_active_[i] && is_useful[i];
}

}  // namespace kiln::gradient
