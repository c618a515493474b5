// Loop unswitching, for the arithmetic between a trip's products. The adjoint of attention masks its scores, its
// weights and their gradients, each for the diagonal and for the padding. Few trips need any of that, and each branch
// stalls the matrix unit. So all of it goes behind one:
//
//     s = dot(...); dp = dot(...)                 s = dot(...); dp = dot(...)
//     if diagonal { s = ... }             =>      ds = if diagonal || has_padding { as before }
//     ds = where(live, exp(s) * dp, 0)                 else { exp(s) * dp }

#include <map>
#include <set>

#include "compiler/analysis/idioms.h"
#include "compiler/analysis/reshapes.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr std::int64_t kLeastElements = 2048;  // With fewer, a thread has too few for a branch to pay.
constexpr int kDeepestMask = 8;

// The ops of one trip that are to be copied twice.
struct Stretch {
  std::vector<const Op*> ops;
  Values results;                 // that other ops use
  std::set<const Op*> skipped;    // the branches and selects that most trips can do without
  std::vector<const Op*> bounds;  // `iota < count`, of which those selects' conditions are made
};

class Unswitcher : public Copier {
 public:
  explicit Unswitcher(const ir::Kernel& kernel) : Copier(kernel), defs_(kernel) {
    ir::walk(kernel.body, [&](const Op& op) {
      if (op.is<ir::For>()) plan(op.body());
    });
  }

  bool has_work() const { return !stretches_.empty(); }

  void copy(const Op& op) override {
    if (const auto last = stretches_.find(&op); last != stretches_.end()) return copy_twice(last->second);
    if (!deferred_.contains(&op)) Copier::copy(op);
  }

 private:
  // Whether it is false only in the padding of spans.
  bool find_bounds(Value mask, std::vector<const Op*>& bounds, int depth = kDeepestMask) const {
    const Op* op = defs_.definition(mask);
    if (op == nullptr || depth == 0) return false;
    if (is_view(*op) || op->applies(And))
      return std::ranges::all_of(op->operands, [&](Value part) { return find_bounds(part, bounds, depth - 1); });
    bounds.push_back(op);
    return masks_padding(defs_, *op);
  }

  static bool is_arithmetic(const Op& op) {
    return !ir::holds(op, [](const Op& part) {
      return !(part.is<ir::Elementwise>() || part.is<ir::If>() || is_view(part) || part.is<ir::Iota>());
    });
  }

  void plan(const Region& body) {
    Stretch stretch;
    std::set<Value> scores;  // the results of products, and what is worked out from them by element
    for (const Op& op : body.ops) {
      if (op.results.empty() || old.type_of(op.result()).elements() < kLeastElements) continue;
      const bool is_member = is_arithmetic(op) && !is_view(op) &&
                             std::ranges::any_of(free_values(op), [&](Value value) { return scores.contains(value); });
      if (is_member || op.is<ir::Dot>()) scores.insert(op.results.begin(), op.results.end());
      if (!is_member) continue;
      stretch.ops.push_back(&op);
      std::vector<const Op*> bounds;
      if (op.is<ir::If>() ? ir::IfOp(op).otherwise().ops.empty()
                          : op.applies(Select) && find_bounds(ir::SelectOp(op).condition(), bounds)) {
        stretch.skipped.insert(&op);
        stretch.bounds.insert(stretch.bounds.end(), bounds.begin(), bounds.end());
      }
    }
    if (stretch.skipped.size() < 2) return;
    const std::set<const Op*> members(stretch.ops.begin(), stretch.ops.end());
    std::set<Value> results(body.yields.begin(), body.yields.end());
    for (const Op& op : body.ops) {
      for (const Value value : members.contains(&op) ? Values() : free_values(op)) {
        if (members.contains(defs_.definition(value)) && &op < stretch.ops.back()) return;
        results.insert(value);
      }
    }
    std::ranges::copy_if(results, std::back_inserter(stretch.results),
                         [&](Value value) { return members.contains(defs_.definition(value)); });
    deferred_.insert(members.begin(), members.end());
    stretches_[stretch.ops.back()] = std::move(stretch);
  }

  void copy_twice(const Stretch& stretch) {
    Value is_rare = e.literal(DType::Bool, 0);
    for (const Op* op : stretch.ops) {
      if (op->is<ir::If>() && stretch.skipped.contains(op))
        is_rare = e.apply(Or, {is_rare, (*this)[ir::IfOp(*op).condition()]});
    }
    for (const Op* bound : stretch.bounds) {
      const Value extent = e.number(DType::I32, old.type_of(bound->result()).shape[0]);
      is_rare = e.apply(Or, {is_rare, e.apply(Lt, {(*this)[bound->rhs()], extent})});
    }
    bind(stretch.results, e.branch(is_rare, [&](bool is_taken) {
      for (const Op* op : stretch.ops) {
        if (is_taken || !stretch.skipped.contains(op)) {
          Copier::copy(*op);
        } else if (op->is<ir::If>()) {
          bind(op->results, all(ir::IfOp(*op).otherwise().yields));
        } else {
          bind(op->result(), e.broadcast((*this)[ir::SelectOp(*op).if_true()], old.type_of(op->result()).shape));
        }
      }
      return all(stretch.results);
    }));
  }

  ir::UseDef defs_;
  std::map<const Op*, Stretch> stretches_;  // by their last ops
  std::set<const Op*> deferred_;
};

}  // namespace

void unswitch_masks(Derivation& derivation) {
  if (Unswitcher unswitcher(derivation.kernel); unswitcher.has_work()) derivation.replace(unswitcher.run());
}

}  // namespace kiln::gradient
