// The sums of an online softmax are plain sums once the maximum is known:
//
//     for n { higher = max(top, max(s)); sum = sum * exp(top - higher) + f(exp(s - higher)); top = higher }
//     for n { again += f(exp(s - top)) }
//
// The first loop gives their value, and the second their gradient. Its trips are independent, so its adjoint needs no
// history and may be interchanged, which makes FlashAttention's backward pass.

#include "compiler/analysis/online_softmax.h"

#include <cmath>
#include <unordered_set>

#include "compiler/analysis/running_values.h"
#include "compiler/gradient/analysis/activity.h"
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

  bool has_flattened = false;

  void copy(const Op& op) override {
    Copier::copy(op);
    if (!op.is<ir::For>() || ir::leaves_early(op) || !activity_.has_active_result(op) ||
        !ir::effects_of(op).writes.empty())
      return;
    const std::optional<OnlineSoftmax> softmax = online_softmax_of(defs_, *defs_.definition(op.result()));
    const auto is_active = [&](const OnlineSoftmax::Sum& sum) { return activity_.is_active(op.results[sum.carried]); };
    if (softmax && std::ranges::any_of(softmax->sums, is_active)) flatten(ir::LoopOp(op), *softmax);
  }

 private:
  void flatten(const ir::LoopOp<const Op>& loop, const OnlineSoftmax& softmax) {
    const Values& results = loop.op.results;
    const Value top = (*this)[results[softmax.maximum]];
    Values inits = all(loop.inits());
    const bool starts_empty = e.is_all(inits[softmax.maximum], -HUGE_VAL);
    for (const OnlineSoftmax::Sum& sum : softmax.sums) {
      Value& init = inits[sum.carried];
      if (starts_empty && !activity_.is_active(loop.init(sum.carried))) init = e.zeros(e.type_of(init));
      if (e.is_all(init, 0)) continue;
      Shape rows(e.type_of(init).rank(), 1);
      if (sum.axis) rows[*sum.axis] = e.shape_of(top)[0];
      init = e.apply(Mul, {init, e.reshape(shrinkage(loop, softmax), rows)});
    }
    const Values again = e.loop((*this)[loop.count()], inits, [&](Value index, Values carried) {
      carried.insert(carried.begin(), index);
      bind(loop.op.body().parameters, carried);
      add_terms(loop, softmax.maximum, top);
      return all(loop.op.body().yields);
    });
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (i != softmax.maximum) bind(results[i], with_gradient_of(e, (*this)[results[i]], again[i]));
    }
    has_flattened = true;
  }

  // The factor by which all the trips together shrink what a sum starts with, as after an earlier loop.
  Value shrinkage(const ir::LoopOp<const Op>& loop, const OnlineSoftmax& softmax) {
    const Value first = (*this)[loop.init(softmax.maximum)];
    const DType type = e.type_of(first).dtype;
    Value gap = e.apply(Sub, {first, (*this)[loop.op.results[softmax.maximum]]});
    for (const Value factor : softmax.factors) {
      gap = e.apply(Mul, {gap, old.type_of(factor).elements() == 1 ? e.reshape((*this)[factor], {}) : (*this)[factor]});
    }
    const Value shrink = e.masked(e.apply(softmax.exponential, {gap}), e.apply(Ne, {first, e.number(type, -HUGE_VAL)}));
    const Value has_no_trip = e.apply(Eq, (*this)[loop.count()], 0);
    return with_gradient_of(e, e.apply(Select, {has_no_trip, e.number(type, 1), shrink}), shrink);
  }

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
  // A loop may hold several, and each round takes one out of it.
  for (bool has_flattened = true; has_flattened;) {
    Flattener flattener(kernel, request);
    ir::Kernel flat = flattener.run();
    has_flattened = flattener.has_flattened;
    kernel = std::move(flat);
    simplify(kernel);
  }
}

}  // namespace kiln::gradient
