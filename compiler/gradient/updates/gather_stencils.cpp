// The adjoint of a stencil scatters: each shifted load becomes a shifted update, and the tiles of neighbours overlap.
// This shifts the values in place of the updates, so that each iteration gathers all that its own tile gets:
//
//     dx[l - 1] += w0 g(l)              dx[l] += w0 g(l + 1)
//     dx[l + 1] += w1 g(l)      =>      dx[l] += w1 g(l - 1)
//
// A `g` that is cheap is worked out again for each tap. Another is saved by position, and a second `parallel` gathers.

#include <bit>
#include <utility>

#include "compiler/analysis/reshapes.h"
#include "compiler/gradient/analysis/sharing.h"
#include "compiler/gradient/analysis/trip_counts.h"
#include "compiler/gradient/passes.h"
#include "compiler/gradient/updates/nest.h"
#include "compiler/gradient/updates/stencil.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;
using Tap = Stencil::Tap;

constexpr std::size_t kMostTaps = 256;  // since each is compared with each

class Gatherer : public Copier {
 public:
  explicit Gatherer(const Derivation& derivation) : Copier(derivation.kernel), places_(old) {
    for (const Op* parallel : ir::parallels_of(old)) {
      const std::map<const Op*, Sharing> sharing = sharing_in(derivation, places_, *parallel);
      std::map<int, std::vector<const Op*>> by_tensor;
      for (const Op* update : derivation.updates_in(*parallel)) by_tensor[update->access()->tensor].push_back(update);
      const auto is_shared = [&](const Op* update) { return sharing.at(update) == Sharing::Shared; };
      for (const auto& [tensor, updates] : by_tensor) {
        if (updates.size() > kMostTaps || std::ranges::none_of(updates, is_shared)) continue;
        if (std::optional<Stencil> stencil = plan_stencil(places_, updates))
          stencils_[parallel].push_back(std::move(*stencil));
      }
    }
  }

  bool has_work() const { return !stencils_.empty(); }

  void copy(const Op& op) override {
    if (op.is<ir::Parallel>()) return copy_parallel(op);
    for (const Stencil& stencil : stencils_[parallel_]) {
      const auto tap = std::ranges::find(stencil.taps, &op, &Tap::update);
      if (tap == stencil.taps.end()) continue;
      if (apart_ == (stencil.is_apart ? &stencil : nullptr)) gather_neighbours(stencil, op);
      return;
    }
    // The second `parallel` has no other effects, so whatever its taps do not need is dead.
    if (apart_ != nullptr && op.regions.empty() && (op.results.empty() || op.is<ir::Atomic>())) {
      for (const Value result : op.results) bind(result, e.zeros(old.type_of(result)));
      return;
    }
    Copier::copy(op);
  }

 private:
  void copy_parallel(const Op& parallel) {
    parallel_ = &parallel;
    e.position = parallel.position;
    e.parallel(all(parallel.operands), [&](const Values& indices) {
      copy_region(parallel.body(), indices);
      for (const Stencil& stencil : stencils_[parallel_]) {
        for (const auto& [value, lanes] : stencil.saved) save(stencil, value);
      }
    });
    for (const Stencil& stencil : stencils_[parallel_]) {
      if (!stencil.is_apart) continue;
      Values counts = all(parallel.operands);
      for (const Sweep& sweep : stencil.sweeps)
        counts[std::countr_zero(sweep.index.bit)] = e.apply(CeilDiv, (*this)[extent_of(stencil, sweep)], sweep.width);
      apart_ = &stencil;
      e.parallel(counts, [&](const Values& indices) { copy_region(parallel.body(), indices); });
      apart_ = nullptr;
    }
  }

  Value extent_of(const Stencil& stencil, const Sweep& sweep) const {
    return old.tensors[stencil.taps[0].update->access()->tensor].extents[sweep.axis];
  }

  Polynomial start_of(const Sweep& sweep) const { return Polynomial(sweep.index.value) * sweep.width; }
  Polynomial positions_of(const Sweep& sweep) const {
    return places_.bounds.polynomial(sweep.index.count) * sweep.width;
  }

  // The position from which a tap's own limit leaves it out. A limit that moves leaves nothing out.
  std::optional<Polynomial> end_of(const Stencil& stencil, const Tap& tap, std::size_t i) const {
    const Sweep& sweep = stencil.sweeps[i];
    const ir::Subscript& subscript = tap.update->access()->subscripts[sweep.axis];
    if (subscript.kind != Kind::Span) return std::nullopt;
    const Value limit = ir::AccessOp(*tap.update).limit(subscript);
    if ((places_.indices_in(limit) & sweep.index.bit) != 0) return std::nullopt;
    return places_.bounds.polynomial(limit) - tap.offsets[i];
  }

  // ---- Tables ----

  // A table has a row for the other indices, and an axis for each sweep. With a `tap`, this is where that one reads.
  std::pair<Place, Values> place_and_extents(const Stencil& stencil, Value value, const Tap* tap) {
    Values indices;
    Values counts;
    for (const Index& index : places_.indices_around(*places_.defs.definition(value))) {
      if (std::ranges::count(stencil.sweeps, index.bit, [](const Sweep& sweep) { return sweep.index.bit; }) != 0)
        continue;
      indices.push_back((*this)[index.value]);
      counts.push_back((*this)[index.count]);
    }
    const Lanes& lanes = stencil.saved.at(value);
    Place place = e.place_in_table({e.flatten(indices, counts)},
                                   with_lanes_apart(old.type_of(value).shape, lanes, stencil.sweeps));
    Values extents = {e.product(counts)};
    for (const int extent : place.shape) extents.push_back(e.integer(extent));
    for (std::size_t i = lanes.size(); i-- > 0;) {
      const Sweep& sweep = stencil.sweeps[i];
      const Value start = emit_sum(*this, start_of(sweep) - (tap != nullptr ? tap->offsets[i] : 0));
      const Value length = e.apply(Mul, (*this)[sweep.index.count], sweep.width);
      if (lanes[i] == 0) {
        place.axes.insert(place.axes.begin() + 1, {.index = start});
        extents.insert(extents.begin() + 1, length);
        continue;
      }
      const auto axis = std::ranges::find_if(place.axes, [&](const Place::Axis& one) {
        return one.kind == Kind::Span && stride_of(place.shape, one.tile_axis) == lanes[i];
      });
      const std::optional<Polynomial> end = tap != nullptr ? end_of(stencil, *tap, i) : std::nullopt;
      *axis = {Kind::Span, start, end ? emit_sum(*this, *end) : length, axis->tile_axis};
      extents[axis - place.axes.begin()] = length;
    }
    return {place, extents};
  }

  void save(const Stencil& stencil, Value value) {
    const auto [place, extents] = place_and_extents(stencil, value, nullptr);
    const int table = tables_[{&stencil, value}] = e.add_scratch("saved", old.type_of(value).dtype, extents);
    e.store(table, place, e.reshape((*this)[value], place.shape));
  }

  // ---- Taps ----

  // The tap's value in the iteration whose tile would start `offsets` earlier, if there were one.
  Value shifted_value(const Stencil& stencil, const Tap& tap) {
    if (!stencil.is_apart &&
        std::ranges::all_of(tap.offsets, [](const Polynomial& one) { return one.constant() == 0; }))
      return (*this)[ir::AccessOp(*tap.update).value()];
    std::map<Value, Value> unshifted;
    const auto rebind = [&](Value value, Value copy) {
      unshifted.emplace(value, (*this)[value]);
      bind(value, copy);
    };
    for (const Value value : tap.saved) {
      const Value loaded = e.load(tables_.at({&stencil, value}), place_and_extents(stencil, value, &tap).first);
      rebind(value, e.reshape(loaded, old.type_of(value).shape));
    }
    for (std::size_t i = 0; i < stencil.sweeps.size(); ++i) {
      const Sweep& sweep = stencil.sweeps[i];
      if (sweep.width == 1) rebind(sweep.index.value, emit_sum(*this, start_of(sweep) - tap.offsets[i]));
    }
    for (const Op* op : tap.slice) {
      for (const Value result : op->results) unshifted.emplace(result, (*this)[result]);
      copy_shifted(stencil, tap, *op);
    }
    const Value value = (*this)[ir::AccessOp(*tap.update).value()];
    for (const auto& [old_value, copy] : unshifted) bind(old_value, copy);
    return value;
  }

  // Indices come from their polynomials, so that two taps which reach the same elements share the load.
  void copy_shifted(const Stencil& stencil, const Tap& tap, const Op& op) {
    const Polynomial unshifted = places_.bounds.polynomial(op.result());
    Polynomial sum = unshifted;
    bool is_index = false;
    for (std::size_t i = 0; i < stencil.sweeps.size(); ++i) {
      const Sweep& sweep = stencil.sweeps[i];
      const std::int64_t factor = unshifted.divide(sweep.index.value).first.constant().value_or(0);
      if (sweep.width == 1 || factor == 0) continue;
      sum = sum - tap.offsets[i] * (factor / sweep.width);
      is_index = true;
    }
    if (is_index) return bind(op.result(), emit_sum(*this, sum));
    if (!op.is<ir::Load>()) return Copier::copy(op);
    Place place = place_of(op);
    for (int axis = 0; axis < std::ssize(place.axes); ++axis) {
      if (place.axes[axis].kind == Kind::Span && needs_no_limit(stencil, tap, *places_.bounds.range(op, axis)))
        place.axes[axis].limit = e.kernel.tensors[op.access()->tensor].extents[axis];
    }
    bind(op.result(), e.load(op.access()->tensor, place, (*this)[ir::AccessOp(op).fill()]));
  }

  // Whether a span's limit cuts off nothing, or only positions that the tap leaves out.
  bool needs_no_limit(const Stencil& stencil, const Tap& tap, const IndexRange& span) const {
    for (std::size_t i = 0; i < stencil.sweeps.size(); ++i) {
      const std::optional<Polynomial> end = end_of(stencil, tap, i);
      const Polynomial offset = span.first - start_of(stencil.sweeps[i]);
      if (end && offset.constant() && stencil.sweeps[i].width > 1 && are_equal(*end + offset, span.ends[1]))
        return true;
    }
    return are_equal(span.ends[0], span.ends[1]);
  }

  // A length such that the value is zero at the positions before 0 and from that one on, as a load's is. A product of
  // such rows counts, as it does in the adjoint.
  std::optional<Polynomial> support_of(Value value, const Stencil& stencil, const Tap& tap, std::size_t i) const {
    const Sweep& sweep = stencil.sweeps[i];
    if (std::ranges::count(tap.saved, value) != 0)
      return (sweep.width > 1 ? end_of(stencil, tap, i) : std::nullopt).value_or(positions_of(sweep));
    const Op* op = places_.defs.definition(value);
    const auto is_zero = [&](Value operand) { return e.is_all((*this)[operand], 0); };
    if (op == nullptr) return std::nullopt;
    if (is_view(*op) || op->applies(Convert)) return support_of(op->source(), stencil, tap, i);
    if (op->applies(Select) && is_zero(ir::SelectOp(*op).if_false()))
      return support_of(ir::SelectOp(*op).if_true(), stencil, tap, i);
    if (op->is<ir::Dot>() && is_zero(ir::DotOp(*op).accumulator()))
      return support_of((places_.indices_in(op->lhs()) & sweep.index.bit) != 0 ? op->lhs() : op->rhs(), stencil, tap,
                        i);
    if (!op->is<ir::Load>() || !is_zero(ir::AccessOp(*op).fill())) return std::nullopt;
    for (std::size_t axis = 0; axis < op->access()->subscripts.size(); ++axis) {
      if (are_equal(places_.bounds.polynomial(ir::AccessOp(*op).index(op->access()->subscripts[axis])),
                    start_of(sweep)))
        return places_.bounds.polynomial(old.tensors[op->access()->tensor].extents[axis]);
    }
    return std::nullopt;
  }

  // The taps of one region wait for its last, since loads on two sides of an update are not shared.
  void gather_neighbours(const Stencil& stencil, const Op& update) {
    std::vector<const Tap*> taps;
    for (const Tap& tap : stencil.taps) {
      if (guards_of(places_, *tap.update) == guards_of(places_, update) &&
          places_.defs.parent(*tap.update) == places_.defs.parent(update))
        taps.push_back(&tap);
    }
    if (taps.back()->update != &update) return;
    Values values;
    for (const Tap* tap : taps) values.push_back(shifted_value(stencil, *tap));
    for (std::size_t i = 0; i < taps.size(); ++i) gather(stencil, *taps[i], values[i]);
  }

  // An element gets nothing from a position that the old update did not have.
  void gather(const Stencil& stencil, const Tap& tap, Value value) {
    e.position = tap.update->position;
    Place place = place_of(*tap.update);
    for (std::size_t i = 0; i < stencil.sweeps.size(); ++i) {
      const Sweep& sweep = stencil.sweeps[i];
      Place::Axis& axis = place.axes[sweep.axis];
      const auto is_below = [&](const Polynomial& end) {
        const Value count = emit_sum(*this, end - start_of(sweep) + tap.offsets[i]);
        if (axis.kind != Kind::Span) return e.apply(Lt, {e.integer(0), count});
        return e.positions_below(place.shape, axis.tile_axis, e.apply(Max, count, 0));
      };
      const std::optional<Polynomial> support = support_of(ir::AccessOp(*tap.update).value(), stencil, tap, i);
      if (!support && !places_.is_at_most(tap.offsets[i], 0)) value = e.masked(value, e.apply(Not, {is_below(0)}));
      std::vector<Polynomial> known_ends = {places_.bounds.polynomial(extent_of(stencil, sweep)) - tap.offsets[i]};
      if (support) known_ends.push_back(*support);
      const auto end_at = [&](const Polynomial& end, const Polynomial& at_least) {
        const auto implies_it = [&](const Polynomial& known) {
          return are_equal(known, end) || places_.is_at_most(known, at_least);
        };
        if (std::ranges::none_of(known_ends, implies_it)) value = e.masked(value, is_below(end));
        known_ends.push_back(end);
      };
      if (const std::optional<Polynomial> end = end_of(stencil, tap, i)) end_at(*end, *end);
      end_at(positions_of(sweep), length_of(places_, sweep));
      axis = {axis.kind, emit_sum(*this, start_of(sweep)), (*this)[extent_of(stencil, sweep)], axis.tile_axis};
    }
    e.update(tap.update->access()->tensor, place, value);
  }

  Places places_;
  std::map<const Op*, std::vector<Stencil>> stencils_;  // by `parallel`
  std::map<std::pair<const Stencil*, Value>, int> tables_;
  const Op* parallel_ = nullptr;
  const Stencil* apart_ = nullptr;  // whose own `parallel` this is
};

}  // namespace

void gather_stencils(Derivation& derivation) {
  if (Gatherer gatherer(derivation); gatherer.has_work()) derivation.replace(gatherer.run());
}

}  // namespace kiln::gradient
