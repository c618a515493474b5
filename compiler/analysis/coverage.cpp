// Looks for one store that reaches all of a tensor. It must be in no branch, and each of its subscripts must either
// hold a whole axis or sweep one with a loop of its own, in either direction:
//
//   parallel m in 0..M { for n in reverse(tiles(N, 64)) { y[m, n, :] = ... } }

#include "compiler/analysis/coverage.h"

#include <algorithm>

#include "compiler/analysis/index_bounds.h"
#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

struct Loop {
  Value index;
  Value count;
};

class Coverage {
 public:
  explicit Coverage(const ir::Kernel& kernel) : kernel_(kernel), uses_(kernel), bounds_(kernel) {
    for (const Op& op : kernel.body.ops) {
      const Op* bound = op.is<ir::Require>() ? uses_.defined_by(op.source(), ScalarOp::Le) : nullptr;
      if (bound != nullptr) required_bounds_.push_back(bound);
    }
  }

  std::vector<int> filled_parameters() {
    for (const Op* parallel : ir::parallels_of(kernel_)) {
      ir::walk(parallel->body(), [&](const Op& op) {
        if (op.access() != nullptr && !op.is<ir::Store>()) read_.push_back(tensor_of(op).parameter);
      });
      visit(*parallel, {});
    }
    return filled_;
  }

 private:
  const ir::Tensor& tensor_of(const Op& access) const { return kernel_.tensors[access.access()->tensor]; }

  void visit(const Op& loop, std::vector<Loop> around) {
    const std::size_t indices = loop.is<ir::Parallel>() ? loop.operands.size() : 1;
    for (std::size_t i = 0; i < indices; ++i) around.push_back({loop.body().parameters[i], loop.operands[i]});
    for (const Op& op : loop.body().ops) {
      if (op.is<ir::For>() && !ir::leaves_early(op)) visit(op, around);
      if (!op.is<ir::Store>()) continue;
      const std::optional<int> parameter = tensor_of(op).parameter;
      if (!parameter || std::ranges::count(read_, parameter) != 0 || std::ranges::count(filled_, *parameter) != 0)
        continue;
      if (fills(op, around)) filled_.push_back(*parameter);
    }
  }

  bool fills(const Op& store, std::vector<Loop> loops) {
    const ir::AccessOp access(store);
    for (std::size_t axis = 0; axis < store.access()->subscripts.size(); ++axis) {
      const ir::Subscript& subscript = store.access()->subscripts[axis];
      if (subscript.kind == ir::Subscript::Kind::Gather) return false;
      const Value extent = tensor_of(store).extents[axis];
      const bool is_span = subscript.kind == ir::Subscript::Kind::Span;
      if (is_span && !is_within(extent, bounds_.polynomial(access.limit(subscript)))) return false;

      const int width = is_span ? uses_.type_of(access.tile()).shape[subscript.tile_axis] : 1;
      const Polynomial start = bounds_.polynomial(access.index(subscript));
      if (start.constant() == 0 && is_within(extent, width)) continue;
      const auto own = std::ranges::find_if(loops, [&](Loop loop) { return sweeps(loop, start, width, extent); });
      if (own == loops.end()) return false;
      loops.erase(own);
    }
    return std::ranges::all_of(loops, [&](Loop loop) { return bounds_.is_at_most(1, bounds_.polynomial(loop.count)); });
  }

  bool sweeps(Loop loop, const Polynomial& start, int width, Value extent) {
    const Polynomial index(loop.index);
    const Polynomial count = bounds_.polynomial(loop.count);
    if (!count.is_small() || !Polynomial(width).is_small()) return false;
    if ((start - index * width).constant() != 0 && (start - (count - 1 - index) * width).constant() != 0) return false;
    const Op* tiling = uses_.defined_by(loop.count, ScalarOp::CeilDiv);
    const bool counts_tiles = tiling != nullptr && uses_.literal(tiling->rhs()) == static_cast<Bits>(width);
    return is_within(extent, counts_tiles ? bounds_.polynomial(tiling->lhs()) : count * width);
  }

  bool is_within(Value extent, const Polynomial& end) {
    const auto is_below = [&](Value value) { return bounds_.is_at_most(bounds_.polynomial(value), end); };
    const auto shows_it = [&](const Op* bound) { return bound->lhs() == extent && is_below(bound->rhs()); };
    return is_below(extent) || std::ranges::any_of(required_bounds_, shows_it);
  }

  const ir::Kernel& kernel_;
  const ir::UseDef uses_;
  IndexBounds bounds_;
  std::vector<const Op*> required_bounds_;  // as in `require N <= 1024`
  std::vector<std::optional<int>> read_;    // parameters, up to the end of this `parallel`
  std::vector<int> filled_;
};

}  // namespace

std::vector<int> filled_parameters(const ir::Kernel& kernel) { return Coverage(kernel).filled_parameters(); }

}  // namespace kiln
