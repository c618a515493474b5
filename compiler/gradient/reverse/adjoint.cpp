#include "compiler/gradient/reverse/adjoint.h"

#include <fmt/core.h>

#include <ranges>
#include <utility>

#include "compiler/ir/operands.h"
#include "runtime/support/scoped.h"

namespace kiln::gradient {
namespace {

// A loop inside a recurrence is derived several times over.
constexpr std::size_t kMostValues = 1 << 20;

}  // namespace

Adjoint::Adjoint(const Places& places, const Activity& activity, const Request& request, const HistoryNeeds& needs)
    : Copier(places.defs.kernel), places(places), activity(activity), needs(needs), memory(*this, request) {}

void Adjoint::add(Value value, Cotangent g) {
  if (!wants(value)) return;
  if (std::optional<Cotangent> earlier = take(value)) g = sum(e, std::move(*earlier), std::move(g));
  cotangents_[value] = std::move(g);
}

std::optional<Cotangent> Adjoint::take(Value value) {
  auto entry = cotangents_.extract(value);
  return entry ? std::optional(std::move(entry.mapped())) : std::nullopt;
}

int Adjoint::add_private_table(std::string_view name, const Values& rows, const ir::Type& tile) {
  Values extents = {iterations};
  extents.insert(extents.end(), rows.begin(), rows.end());
  return *derivation.private_tensors.insert(e.add_table(name, extents, tile)).first;
}

void Adjoint::copy(const Op& op) {
  e.position = op.position;
  if (e.kernel.types.size() > kMostValues)
    throw NotDifferentiable(op.position,
                            fmt::format("deriving the gradient takes more than {} operations", kMostValues));
  if (op.is<ir::Assert>() || op.is<ir::Print>()) return;
  const bool needs_prefixes = purpose == Purpose::Record || (purpose == Purpose::Rerun && ir::is_across(op));
  if (op.is<ir::WithGradient>()) {
    bind(op.result(), (*this)[op.source()]);
  } else if (op.access() != nullptr) {
    memory.copy(op);
  } else if (purpose == Purpose::Record && op.is<ir::For>()) {
    record_loop(*this, op);
  } else if (op.is<ir::Scan>() && needs_prefixes && activity.has_active_result(op)) {
    record_scan(*this, op);
  } else {
    const Scoped inside(purpose, std::min(purpose, Purpose::Replay));
    Copier::copy(op);
  }
  saved_outputs.reload_results(op);
}

// Masks are hoisted so that they outlast a loop's adjoint.
Values Adjoint::copy_for(Purpose why, const Region& region, const Values& arguments) {
  const Scoped scoped(purpose, why);
  const Scoped hoisting(e.hoisting, Emitter::Hoisting::Masks);
  return copy_region(region, arguments);
}

// What a rule makes of a cotangent from outside a loop is made once, as a product's operand must be.
void Adjoint::reverse(const Region& region) {
  const Scoped hoisting(e.hoisting, Emitter::Hoisting::Tiles);
  for (const Op& op : region.ops | std::views::reverse) {
    e.position = op.position;
    if (op.access() != nullptr) {
      memory.reverse(op);
    } else if (op.is<ir::For>()) {
      reverse_loop(*this, op);
    } else if (op.is<ir::If>()) {
      reverse_branch(*this, op);
    } else if (op.is<ir::Reduce>() || op.is<ir::Scan>()) {
      reverse_fold(*this, op);
    } else if (const std::optional<Cotangent> g = op.results.empty() ? std::nullopt : take(op.result())) {
      reverse_pure(*this, op, *g);
    }
  }
}

void Adjoint::for_each_iteration(const Op& parallel, const std::function<void(const Values&)>& body) {
  e.position = parallel.position;
  const Values counts = all(parallel.operands);
  e.parallel(counts, [&](const Values& indices) {
    iteration = e.flatten(indices, counts);
    iterations = e.product(counts);
    body(indices);
  });
}

// The whole forward kernel runs again first. Usually nothing reads what it stores, and it is dead code.
ir::Kernel Adjoint::derive() {
  const std::vector<const Op*> parallels = ir::parallels_of(old);
  memory.begin();
  for (const Op* parallel : parallels)
    for_each_iteration(*parallel, [&](const Values& indices) { copy_for(Purpose::Rerun, parallel->body(), indices); });
  for (const Op* parallel : parallels | std::views::reverse) {
    for_each_iteration(*parallel, [&](const Values& indices) {
      copy_for(Purpose::Record, parallel->body(), indices);
      reverse(parallel->body());
    });
  }
  memory.end();
  return finish();
}

// Whether a loop needs a history shows only in its adjoint, but changes the forward loop before that. So a kernel that
// has such a loop is derived twice.
Derivation differentiate(const ir::Kernel& forward, const Request& request) {
  const Places places(forward);
  const Activity activity(forward, request);
  HistoryNeeds needs;
  while (true) {
    Adjoint adjoint(places, activity, request, needs);
    Derivation& derivation = adjoint.derivation;
    derivation.replace(adjoint.derive());
    std::set<int> read;
    ir::walk(derivation.kernel.body, [&](const Op& op) {
      if (op.is<ir::Load>()) read.insert(op.access()->tensor);
    });
    const std::size_t known = needs.size();
    for (const auto& [table, carried] : adjoint.unfilled_tables) {
      if (read.contains(table)) needs[places.defs.owner(carried)].insert(carried);
    }
    if (needs.size() > known) continue;
    adjoint.memory.refuse_what_is_missing(derivation.kernel, read);
    return std::move(derivation);
  }
}

}  // namespace kiln::gradient
