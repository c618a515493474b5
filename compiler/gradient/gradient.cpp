// First comes the textbook transformation, in which the gradient of a load is an atomic *update* of a tensor of sums.
// The passes after it give each element of those tensors one owner, so that the atomics go and the bits repeat.

#include "compiler/gradient/gradient.h"

#include <unordered_map>

#include "compiler/gradient/passes.h"
#include "compiler/gradient/tape/tape.h"
#include "compiler/passes/dead_code.h"

namespace kiln::gradient {
namespace {

void normalise(ir::Kernel& forward, const Request& request) {
  loosen_limits(forward);
  expose_padding(forward);
  flatten_online_softmaxes(forward, request);
  stop_shifts(forward, request);
  give_folds_identities(forward, request);
}

}  // namespace

ir::Kernel derive(ir::Kernel forward, const Request& request, std::optional<TapeParameter> tape) {
  normalise(forward, tape ? full_request(forward) : request);
  if (tape) forward = load_from_tape(forward, choose_taped_values(forward), *tape);

  Derivation derivation = differentiate(forward, request);
  unflatten_loops(derivation);
  gather_stencils(derivation);
  merge_updates(derivation);
  promote_updates(derivation);
  interchange_loops(derivation);
  promote_updates(derivation);
  transpose_products(derivation);
  order_parallels(derivation);
  lower_updates(derivation);
  // That leaves only the updates of the partial sums that it made.
  promote_updates(derivation);
  lower_updates(derivation);
  unswitch_masks(derivation);
  halve_trips(derivation);
  sink_broadcasts(derivation);
  remove_unused_scratch(derivation.kernel);
  return std::move(derivation.kernel);
}

ir::Kernel with_tape(ir::Kernel forward, TapeParameter tape) {
  normalise(forward, full_request(forward));
  ir::Kernel kernel = store_on_tape(forward, choose_taped_values(forward), tape);
  drop_gradient_rules(kernel);
  return kernel;
}

TapeSize tape_size(ir::Kernel forward) {
  normalise(forward, full_request(forward));
  return size_of_tape(forward, choose_taped_values(forward));
}

Value with_gradient_of(Emitter& e, Value value, Value same) {
  const ir::Type type = e.type_of(value);
  const Region identity = e.region({type}, [](const Values& g) { return g; });
  return e.emit(ir::WithGradient{.is_same_value = true}, {value, same}, {type}, {identity})[0];
}

void drop_gradient_rules(ir::Kernel& kernel) {
  std::unordered_map<Value, Value> plain;
  const auto rename = [&](Values& values) {
    for (Value& value : values) {
      if (const auto found = plain.find(value); found != plain.end()) value = found->second;
    }
  };
  ir::walk(kernel.body, [&](Op& op) {
    if (!plain.empty()) rename(op.operands);
    if (op.is<ir::WithGradient>()) plain[op.result()] = op.source();
  });
  if (plain.empty()) return;
  const auto drop_from = [&](Region& region) {
    std::erase_if(region.ops, [](const Op& op) { return op.is<ir::WithGradient>(); });
    rename(region.yields);
  };
  ir::walk(kernel.body, [&](Op& op) { std::ranges::for_each(op.regions, drop_from); });
}

}  // namespace kiln::gradient
