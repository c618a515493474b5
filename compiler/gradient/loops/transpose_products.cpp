// A matrix unit takes its first operand from registers only as an earlier product left it. Where such a result is only
// used transposed, as in the gradient of attention's keys, this works out the transpose from the start:
//
//     p = exp(dot(q, k^T)); dot(p^T, g)     =>     p = exp(dot(k, q^T)); dot(p, g)

#include <unordered_set>

#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

class Transposer : public Copier {
 public:
  explicit Transposer(const ir::Kernel& kernel) : Copier(kernel), defs_(kernel) {
    ir::walk(kernel.body, [&](const Op& op) {
      if (op.is<ir::For>()) plan(op.body());
    });
  }

  void copy(const Op& op) override {
    if (op.results.empty() || !flipped_.contains(op.result())) return Copier::copy(op);
    e.position = op.position;
    if (op.is<ir::If>()) {
      const auto side = [&](bool is_taken) { return transposed(copy_region(op.regions[is_taken ? 0 : 1], {})); };
      return bind(op.results, transposed(e.branch((*this)[ir::IfOp(op).condition()], side)));
    }
    Values operands = transposed(all(op.operands));
    if (op.is<ir::Dot>()) std::swap(operands[0], operands[1]);
    const ir::Type& type = old.type_of(op.result());
    bind(op.result(), e.transpose(e.make(op.kind, operands, {type.dtype, {type.shape[1], type.shape[0]}})));
  }

 private:
  Values transposed(Values values) {
    for (Value& value : values) value = e.type_of(value).rank() == 2 ? e.transpose(value) : value;
    return values;
  }

  // What the trip's transposed operands are made from, if that includes a product and nothing else uses it.
  void plan(const Region& body) {
    Values pending;
    for (const Op& op : body.ops) {
      if (const Op* operand = op.is<ir::Dot>() ? defs_.defined_by<ir::Permute>(op.lhs()) : nullptr)
        pending.push_back(operand->source());
    }
    std::unordered_set<Value> found;
    bool has_product = false;
    while (!pending.empty()) {
      const Value value = pending.back();
      pending.pop_back();
      const Op* op = defs_.definition(value);
      if (op == nullptr || old.type_of(value).rank() != 2 || found.contains(value)) continue;
      if (op->is<ir::If>() && op->results.size() == 1) {
        for (const Region& side : op->regions) pending.push_back(side.yields[0]);
      } else if (op->is<ir::Elementwise>()) {
        pending.insert(pending.end(), op->operands.begin(), op->operands.end());
      } else if (op->is<ir::Dot>() && op->as<ir::Dot>()->form == ir::Dot::Form::Plain) {
        pending.push_back(ir::DotOp(*op).accumulator());
        has_product = true;
      } else {
        continue;
      }
      found.insert(value);
    }
    const auto is_only_transposed = [&](Value value) {
      return std::ranges::all_of(defs_.users(value), [&](const Op* user) {
        return user->is<ir::Permute>() || (!user->results.empty() && found.contains(user->result()));
      });
    };
    if (has_product && std::ranges::all_of(found, is_only_transposed)) flipped_.merge(found);
  }

  ir::UseDef defs_;
  std::unordered_set<Value> flipped_;
};

}  // namespace

void transpose_products(Derivation& derivation) { derivation.replace(Transposer(derivation.kernel).run()); }

}  // namespace kiln::gradient
