// The sums of an online softmax are plain sums once the maximum is known:
//
//     for n { higher = max(top, max(s)); sum = sum * exp(top - higher) + f(exp(s - higher)); top = higher }
//     for n { again += f(exp(s - top)) }
//
// The first loop gives their value, and the second their gradient. Its trips are independent, so its adjoint needs no
// history and may be interchanged, which makes FlashAttention's backward pass.

#include "compiler/analysis/online_softmax.h"

#include <unordered_set>

#include "compiler/analysis/running_values.h"
#include "compiler/gradient/activity.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// With the same values.
ir::Kernel without_guards(const ir::Kernel& kernel) {
  const ir::ValueTracking defs(kernel);
  ir::Kernel plain = kernel;
  ir::walk(plain.body, [&](Op& op) {
    if (const std::optional<Value> top = guarded_maximum(defs, op))
      op = {ir::Reshape{}, {*top}, op.results, {}, op.position};
  });
  return plain;
}

class Flattener : public Copier {
 public:
  Flattener(const ir::Kernel& kernel, const Request& request)
      : Copier(kernel), plain_(without_guards(kernel)), defs_(plain_), activity_(kernel, request) {}

  void copy(const Op& op) override {
    Copier::copy(op);
    if (!op.is<ir::For>() || ir::leaves_early(op) || !activity_.has_active_result(op) ||
        !ir::effects_of(op).writes.empty())
      return;
    const std::optional<OnlineSoftmax> softmax = online_softmax_of(defs_, *defs_.definition(op.result()));
    const ir::LoopOp loop(op);
    const auto starts_at_zero = [&](const OnlineSoftmax::Sum& sum) {
      return e.is_all((*this)[loop.init(sum.carried)], 0);
    };
    if (!softmax || !std::ranges::all_of(softmax->sums, starts_at_zero)) return;

    const Value top = (*this)[op.results[softmax->maximum]];
    const Values again = e.loop((*this)[loop.count()], all(loop.inits()), [&](Value index, Values carried) {
      carried.insert(carried.begin(), index);
      bind(op.body().parameters, carried);
      add_terms(loop, softmax->maximum, top);
      return all(op.body().yields);
    });
    for (const OnlineSoftmax::Sum& sum : softmax->sums) {
      const Value result = op.results[sum.carried];
      const ir::Type type = old.type_of(result);
      const Region identity = e.region({type}, [](const Values& g) { return g; });
      bind(result, e.emit(ir::WithGradient{.is_same_value = true}, {(*this)[result], again[sum.carried]}, {type},
                          {identity})[0]);
    }
  }

 private:
  void add_terms(const ir::LoopOp<const Op>& loop, std::size_t maximum, Value top) {
    std::unordered_set<Value> from_old_top = {loop.carried(maximum)};
    for (const Op& op : loop.op.body().ops) {
      Copier::copy(op);
      if (op.results.empty() || !uses_any(op, from_old_top)) continue;
      const ir::Type& type = old.type_of(op.result());
      if (op.result() == loop.next(maximum)) {
        bind(op.result(), top);
      } else if (op.applies(Exp) || op.applies(Exp2) || op.applies(Exp4)) {
        bind(op.result(), e.broadcast(e.number(type.dtype, 1), type.shape));
      } else {
        from_old_top.insert(op.result());
      }
    }
  }

  ir::Kernel plain_;
  ir::UseDef defs_;
  Activity activity_;
};

}  // namespace

void flatten_online_softmaxes(ir::Kernel& kernel, const Request& request) {
  kernel = Flattener(kernel, request).run();
  simplify(kernel);
}

}  // namespace kiln::gradient
