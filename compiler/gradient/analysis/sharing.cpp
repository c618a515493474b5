#include "compiler/gradient/analysis/sharing.h"

#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

bool is_scattered(const Places& places, const Op& update) {
  if (has_gather(update)) return true;
  const IndexSet shared = places.shared_dimensions(update);
  return std::ranges::any_of(update.access()->subscripts, [&](const ir::Subscript& subscript) {
    const Values atoms = places.bounds.polynomial(ir::AccessOp(update).index(subscript)).atoms();
    return std::ranges::any_of(
        atoms, [&](Value atom) { return places.is_data(atom) && (places.indices_in(atom) & shared) != 0; });
  });
}

}  // namespace

std::map<const Op*, Sharing> sharing_in(const Derivation& derivation, const Places& places, const Op& parallel) {
  std::map<int, std::vector<const Op*>> by_tensor;
  for (const Op* update : derivation.updates_in(parallel)) by_tensor[update->access()->tensor].push_back(update);
  std::map<const Op*, Sharing> sharing;
  for (const auto& [tensor, updates] : by_tensor) {
    const bool is_partial = derivation.updated_by(*updates[0])->is_partial;
    std::vector<const Op*> owned;
    for (const Op* update : updates) {
      const auto agrees = [&](const Op* other) {
        return places.have_same_owners(*update, *other) || places.are_disjoint(*update, *other);
      };
      if (!has_gather(*update) && (is_partial || (places.is_owned(*update) && std::ranges::all_of(owned, agrees))))
        owned.push_back(update);
    }
    // An update of sums that the same `parallel` reads must stay where it is. Beside an atomic, all are atomic.
    const bool is_read = std::ranges::any_of(places.accesses_of(tensor), [&](const Op* access) {
      return !access->results.empty() && &places.parallel_around(*access) == &parallel;
    });
    const bool is_atomic =
        owned.size() < updates.size() &&
        (is_read || std::ranges::any_of(updates, [&](const Op* update) { return is_scattered(places, *update); }));
    for (const Op* update : updates) sharing[update] = is_atomic ? Sharing::Scattered : Sharing::Shared;
    for (const Op* update : is_atomic ? std::vector<const Op*>() : owned) sharing[update] = Sharing::Owned;
  }
  return sharing;
}

}  // namespace kiln::gradient
