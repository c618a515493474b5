// Loop interchange: updates that iterations share get a `parallel` of their own, over the indices that own their
// places, with the other indices as loops inside it. So the adjoint of a GEMM becomes two GEMMs:
//
//     parallel m, n {                          parallel m, n { T[m, n] = g }
//       g = ...                                parallel m, k { for n { dA[m, k] += dot(T[m, n], B[k, n]^T) } }
//       for k { dA[m, k] += ...        =>      parallel k, n { for m { dB[k, n] += dot(A[m, k]^T, T[m, n]) } }
//               dB[k, n] += ... }
//     }
//
// Where nothing else depends on the tiling, the two indices that change places also swap the extents of their tiles, so
// each new product has the shape that was chosen for the old one.

#include <ranges>
#include <utility>

#include "compiler/gradient/analysis/sharing.h"
#include "compiler/gradient/passes.h"
#include "compiler/gradient/updates/nest.h"
#include "runtime/abi/image.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

class Interchanger : public Copier {
 public:
  explicit Interchanger(const Derivation& derivation)
      : Copier(derivation.kernel), derivation_(derivation), places_(old) {}

  void copy(const Op& op) override {
    if (op.is<ir::Parallel>()) return copy_parallel(op);
    if (moved_.contains(&op)) return;
    Copier::copy(op);
    for (const Value result : op.results) {
      if (tables_.contains(result)) e.store(tables_.at(result).tensor, place_in_table(result), (*this)[result]);
    }
  }

 private:
  // A labelled axis is as long as its whole range, so that it can be read in other tiles.
  struct Table {
    int tensor = 0;
    Labels labels;
  };

  std::vector<Nest> plan(const Op& parallel) const {
    const std::map<const Op*, Sharing> sharing = sharing_in(derivation_, places_, parallel);
    std::vector<Nest> nests;
    for (const Op* update : derivation_.updates_in(parallel)) {
      if (sharing.at(update) == Sharing::Scattered) continue;
      std::optional<Nest> own =
          sharing.at(update) == Sharing::Shared ? plan_nest(places_, {update}) : plan_owned_product(places_, *update);
      if (!own) continue;
      const auto joins = [&](Nest& nest) {
        const auto is_same = [](const Owner& a, const Owner& b) {
          return a.index.value == b.index.value && a.division == b.division;
        };
        const auto conflicts = [&](const Op* other) {
          return other->access()->tensor == update->access()->tensor && !places_.have_same_owners(*other, *update);
        };
        if (places_.defs.parent(*update) != places_.defs.parent(*nest.updates[0]) ||
            guards_of(places_, *update) != guards_of(places_, *nest.updates[0]) ||
            !std::ranges::is_permutation(nest.owners, own->owners, is_same) ||
            std::ranges::any_of(nest.updates, conflicts)) {
          return false;
        }
        std::vector<const Op*> updates = nest.updates;
        updates.push_back(update);
        const std::optional<Nest> joined = plan_nest(places_, updates);
        if (joined) nest = *joined;
        return joined.has_value();
      };
      if (std::ranges::none_of(nests, joins)) nests.push_back(std::move(*own));
    }
    nests = with_wider_tiles(nests);
    for (const Op* update : derivation_.updates_in(parallel)) {
      if (nests.empty() || sharing.at(update) != Sharing::Owned) continue;
      if (std::optional<Nest> half = plan_second_half(places_, *update, nests)) nests.push_back(std::move(*half));
    }
    return nests;
  }

  // Where the forward loop had two accumulators, each gradient gets a product of its own with the room of both.
  std::vector<Nest> with_wider_tiles(const std::vector<Nest>& nests) const {
    std::vector<Nest> wider;
    for (const Nest& nest : nests) {
      if (!nest.retiling || nest.retiling->cotangents.size() < 2) {
        wider.push_back(nest);
        continue;
      }
      for (const Op* update : nest.updates) {
        Nest& own = wider.emplace_back(*plan_nest(places_, {update}));
        if (own.retiling) own.retiling->is_doubled = true;
      }
    }
    return wider;
  }

  void copy_parallel(const Op& parallel) {
    std::vector<Nest> nests = plan(parallel);
    tables_.clear();
    for (Nest& nest : nests) {
      moved_.insert(nest.updates.begin(), nest.updates.end());
      for (const Value value : nest.saved) tables_.try_emplace(value);
      if (nest.retiling && !add_labels(nest.retiling->saved)) nest.retiling.reset();
    }
    for (auto& [value, table] : tables_) add_table(value, table);
    Copier::copy(parallel);
    const auto load_saved = [&](Value value, const Widths& widths) {
      return e.load(tables_.at(value).tensor, place_in_table(value, widths));
    };
    for (const Nest& nest : nests) build_nest(*this, places_, nest, load_saved);
  }

  // Unless an axis would get two indices, or an index two axes.
  bool add_labels(const std::map<Value, Labels>& wanted) {
    for (const auto& [value, labels] : wanted) {
      for (const auto& label : labels) {
        const auto clashes = [&](const auto& known) {
          return (known.first == label.first) != (known.second == label.second);
        };
        if (std::ranges::any_of(tables_.at(value).labels, clashes)) return false;
        tables_.at(value).labels.insert(label);
      }
    }
    return true;
  }

  Value count_of(Value index) const {
    const std::vector<Index> indices = places_.indices_inside(*places_.defs.owner(index));
    return (*this)[std::ranges::find(indices, index, &Index::value)->count];
  }

  // The indices that number a table's rows, by axis. TMA needs a bound on each extent, which a product of sizes lacks,
  // so only the first axis takes several, and only if there would be too many.
  std::vector<Values> rows_of(Value value) const {
    std::vector<Values> rows(1);
    const std::vector<Index> indices = places_.indices_inside(*places_.defs.owner(value));
    for (const Value index : indices | std::views::reverse | std::views::transform(&Index::value)) {
      if (std::ranges::count(std::views::values(tables_.at(value).labels), index) != 0) continue;
      if (!rows[0].empty() && rows.size() + old.type_of(value).shape.size() < kMaxTensorMapRank)
        rows.emplace(rows.begin());
      rows[0].insert(rows[0].begin(), index);
    }
    return rows;
  }

  Values counts_of(Values indices) const {
    for (Value& index : indices) index = count_of(index);
    return indices;
  }

  void add_table(Value value, Table& table) {
    const ir::Type& type = old.type_of(value);
    Values rows;
    for (const Values& indices : rows_of(value)) rows.push_back(e.product(counts_of(indices)));
    table.tensor = e.add_table("saved", rows, type);
    for (const auto& [axis, index] : table.labels)
      e.kernel.tensors[table.tensor].extents[rows.size() + axis] = e.apply(Mul, count_of(index), type.shape[axis]);
  }

  Place place_in_table(Value value, const Widths& widths = {}) {
    const Table& table = tables_.at(value);
    Values row;
    for (const Values& indices : rows_of(value)) row.push_back(e.flatten(all(indices), counts_of(indices)));
    Place place = e.place_in_table(row, old.type_of(value).shape);
    for (const auto& [axis, index] : table.labels) {
      if (widths.contains(index)) place.shape[axis] = widths.at(index);
      place.axes[row.size() + axis].index = e.apply(Mul, (*this)[index], place.shape[axis]);
      place.axes[row.size() + axis].limit = e.kernel.tensors[table.tensor].extents[row.size() + axis];
    }
    return place;
  }

  const Derivation& derivation_;
  Places places_;
  std::set<const Op*> moved_;
  std::map<Value, Table> tables_;  // of the `parallel` that is being copied
};

}  // namespace

void interchange_loops(Derivation& derivation) { derivation.replace(Interchanger(derivation).run()); }

}  // namespace kiln::gradient
