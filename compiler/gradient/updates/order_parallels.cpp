// Sums take their updates in any order. So a `parallel` that updates only some elements, as the adjoint of a fix-up
// does, goes after one that reaches them all. That one can then store, and nothing need clear the sums first.

#include <map>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"

namespace kiln::gradient {
namespace {

enum class Use : std::uint8_t { Load, Update, Other };

struct Footprint {
  std::map<int, Use> uses;  // by tensor
  std::set<int> covered;    // the sums of which an update reaches every element

  bool commutes_with(const Footprint& other) const {
    return std::ranges::all_of(uses, [&](const auto& own) {
      const auto found = other.uses.find(own.first);
      return found == other.uses.end() || (found->second == own.second && own.second != Use::Other);
    });
  }
  bool covers_any_of(const Footprint& other) const {
    return std::ranges::any_of(covered, [&](int sums) { return other.uses.contains(sums); });
  }
};

// By op of the kernel's own body.
std::vector<Footprint> footprints_of(const Derivation& derivation) {
  const Places places(derivation.kernel);
  std::vector<Footprint> footprints;
  for (const Op& parallel : derivation.kernel.body.ops) {
    Footprint& footprint = footprints.emplace_back();
    if (!parallel.is<ir::Parallel>()) continue;
    ir::walk(parallel.body(), [&](const Op& op) {
      if (op.access() == nullptr) return;
      const int tensor = op.access()->tensor;
      const Use use = op.is<ir::Load>() ? Use::Load : derivation.updated_by(op) != nullptr ? Use::Update : Use::Other;
      if (footprint.uses.try_emplace(tensor, use).first->second != use) footprint.uses[tensor] = Use::Other;
      if (use == Use::Update && places.coverage().covers(op)) footprint.covered.insert(tensor);
    });
  }
  return footprints;
}

}  // namespace

void order_parallels(Derivation& derivation) {
  std::vector<Footprint> footprints = footprints_of(derivation);
  std::vector<Op>& ops = derivation.kernel.body.ops;
  for (std::ptrdiff_t i = std::ssize(ops) - 1; i >= 0; --i) {
    const auto own = footprints.begin() + i;
    const auto other = std::find_if(own + 1, footprints.end(), [&](const Footprint& later) {
      return !own->commutes_with(later) || later.covers_any_of(*own);
    });
    if (!own->covered.empty() || other == footprints.end() || !own->commutes_with(*other)) continue;
    std::rotate(ops.begin() + i, ops.begin() + i + 1, ops.begin() + (other + 1 - footprints.begin()));
    std::rotate(own, own + 1, other + 1);
  }
}

}  // namespace kiln::gradient
