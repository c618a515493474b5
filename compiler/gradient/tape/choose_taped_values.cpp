// A trial derivation, with every candidate on the tape, shows which of them the backward kernel would read. A loop is
// spared only if all of its own are kept, so they go there together or not at all.

#include <map>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"
#include "compiler/gradient/tape/tape.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

Values candidates(const Places& places) {
  Values values;
  ir::walk(places.defs.kernel.body, [&](const Op& op) {
    const bool is_loop = op.is<ir::For>() && !ir::leaves_early(op);
    const bool takes_launch = op.is<ir::Reduce>() && ir::chain_of(op);
    if (!(is_loop || takes_launch) || !places.has_fixed_trips(*places.defs.parent(op))) return;
    values.insert(values.end(), op.results.begin(), op.results.end());
    if (is_loop && places.has_fixed_trips(op))
      values.insert(values.end(), op.body().parameters.begin() + 1, op.body().parameters.end());
  });
  return values;
}

Values read_by_gradient(const ir::Kernel& forward, const Values& offered) {
  ir::Kernel trial = load_from_tape(forward, offered, {.parameter = kMaxParameters - 1});
  const std::size_t first_table = trial.tensors.size() - offered.size();
  try {
    trial = differentiate(trial, full_request(trial)).kernel;
  } catch (const NotDifferentiable&) {
    return {};  // The gradients that are in fact wanted may not meet that.
  }
  const Places places(trial);
  Values read;
  for (std::size_t i = 0; i < offered.size(); ++i) {
    if (!places.accesses_of(static_cast<int>(first_table + i)).empty()) read.push_back(offered[i]);
  }
  return read;
}

}  // namespace

Request full_request(const ir::Kernel& forward) {
  Request request(kMaxParameters);
  for (int i = 0; i < kMaxParameters; ++i) request[i].value = i;
  for (const ir::Tensor& tensor : forward.tensors) {
    if (!tensor.parameter || tensor.view) continue;
    if (tensor.access == Access::Out) request[*tensor.parameter].value.reset();
    if (is_float(tensor.dtype)) request[*tensor.parameter].gradient = tensor.parameter;
  }
  return request;
}

Values choose_taped_values(const ir::Kernel& forward) {
  const Places places(forward);
  const Values offered = candidates(places);
  if (offered.empty()) return {};
  std::vector<Values> by_maker;
  for (const Value value : read_by_gradient(forward, offered)) {
    if (by_maker.empty() || &maker_of(places.defs, by_maker.back()[0]) != &maker_of(places.defs, value))
      by_maker.emplace_back();
    by_maker.back().push_back(value);
  }

  Values taped;
  std::map<const Op*, std::int64_t> room;  // in each iteration of a `parallel`, or trip of a loop
  for (const Values& values : by_maker) {
    std::map<const Op*, std::int64_t> left = room;
    for (const Value value : values) {
      const Op* scope = places.indices_inside(*places.defs.owner(value)).back().op;
      left.try_emplace(scope, places.room_in(*scope));
      left[scope] -= forward.type_of(value).elements();
    }
    if (std::ranges::any_of(left, [](const auto& entry) { return entry.second < 0; })) continue;
    room = std::move(left);
    taped.insert(taped.end(), values.begin(), values.end());
  }
  return taped;
}

}  // namespace kiln::gradient
