// Joins updates of one place, so that an input which is read in several passes has its gradient stored once:
//
//     for c { dx[r, c] += a(c) }
//     dx[r, label] += b                 =>     for c { dx[r, c] += a(c) + where(index(c) == label, b, 0) + d(c) }
//     for c { dx[r, c] += d(c) }
//
// The *host* works out the value of each *guest* again.

#include <map>
#include <ranges>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

constexpr std::size_t kMostUpdates = 256;  // of one `parallel`, since each is compared with each

struct Guest {
  const Op* update = nullptr;
  std::optional<Value> index;  // of its own loop, which becomes the host's
  std::vector<const Op*> slice;
};

class Merger : public Copier {
 public:
  explicit Merger(const Derivation& derivation) : Copier(derivation.kernel), places_(old) {
    for (const Op* parallel : ir::parallels_of(old)) {
      std::vector<const Op*> updates = derivation.updates_in(*parallel);
      std::erase_if(updates, [&](const Op* update) { return has_gather(*update) || is_read_beside(*update); });
      if (updates.size() > kMostUpdates) continue;
      std::ranges::reverse(updates);
      std::ranges::stable_partition(updates, [&](const Op* update) { return !is_point(*update); });
      std::vector<const Op*> hosts;
      for (const Op* update : updates) {
        if (std::ranges::none_of(hosts, [&](const Op* host) { return try_to_join(*update, *host); }))
          hosts.push_back(update);
      }
    }
  }

  void copy(const Op& op) override {
    if (moved_.contains(&op)) return;
    if (!guests_.contains(&op)) return Copier::copy(op);
    const Place place = place_of(op);
    Value total = (*this)[ir::AccessOp(op).value()];
    for (const Guest& guest : guests_.at(&op)) {
      if (guest.index) bind(*guest.index, (*this)[ir::LoopOp(*places_.defs.parent(op)).index()]);
      for (const Op* step : guest.slice) Copier::copy(*step);
      Value term = (*this)[ir::AccessOp(*guest.update).value()];
      const Place own = place_of(*guest.update);
      for (std::size_t i = 0; i < place.axes.size(); ++i) {
        const Place::Axis& axis = place.axes[i];
        if (axis.kind == own.axes[i].kind) continue;
        const Value offset = e.apply(Max, e.apply(Sub, {own.axes[i].index, axis.index}), -1);
        const Value position = e.convert(e.apply(Min, offset, place.shape[axis.tile_axis]), DType::I32);
        term = e.masked(term, e.apply(Eq, {e.positions(place.shape, axis.tile_axis), position}));
      }
      total = e.add(total, e.broadcast(term, place.shape));
    }
    e.update(op.access()->tensor, place, total);
  }

 private:
  bool is_point(const Op& update) const { return old.type_of(ir::AccessOp(update).value()).is_scalar(); }

  bool is_read_beside(const Op& update) const {
    return std::ranges::any_of(places_.accesses_of(update.access()->tensor), [&](const Op* access) {
      return !access->results.empty() && &places_.parallel_around(*access) == &places_.parallel_around(update);
    });
  }

  // The region in which an op stands.
  const Region* region_of(const Op& op) const {
    const auto holds_it = [&](const Region& region) {
      return !region.ops.empty() && &op >= region.ops.data() && &op <= &region.ops.back();
    };
    return &*std::ranges::find_if(places_.defs.parent(op)->regions, holds_it);
  }

  const Op* loop_around(const Op& update) const {
    const Op* parent = places_.defs.parent(update);
    return parent->is<ir::For>() ? parent : nullptr;
  }

  // `index` and `host_index` are taken as one.
  bool has_same_axis(const Op& update, const Op& host, int axis, std::optional<Value> index, Value host_index) const {
    const ir::Subscript& own = update.access()->subscripts[axis];
    const ir::Subscript& other = host.access()->subscripts[axis];
    if (own.kind != other.kind || (own.kind == Kind::Span && own.tile_axis != other.tile_axis)) return false;
    const auto is_same = [&](const Polynomial& a, const Polynomial& b) {
      if (!index) return are_equal(a, b);
      const auto [factor, rest] = a.divide(*index);
      return are_equal(factor * Polynomial(host_index) + rest, b);
    };
    const IndexRange a = *places_.bounds.range(update, axis);
    const IndexRange b = *places_.bounds.range(host, axis);
    return is_same(a.first, b.first) && std::ranges::equal(a.ends, b.ends, is_same);
  }

  // Whether the host's spans pass over a single element just once. Its loop, if it is to count, runs along one of them.
  bool sweeps_over(const Op& point, const Op& host, const Op* loop) const {
    std::optional<Coverage::Loop> running;
    if (loop != nullptr) running = {ir::LoopOp(*loop).index(), ir::LoopOp(*loop).count()};
    for (int axis = 0; axis < std::ssize(host.access()->subscripts); ++axis) {
      if (has_same_axis(point, host, axis, std::nullopt, {})) continue;
      if (host.access()->subscripts[axis].kind != Kind::Span) return false;
      if (running && places_.coverage().covers_axis(host, axis, running)) {
        running.reset();
      } else if (!places_.coverage().covers_axis(host, axis, std::nullopt)) {
        return false;
      }
    }
    return !running;
  }

  bool try_to_join(const Op& update, const Op& host) {
    if (update.access()->tensor != host.access()->tensor) return false;
    const bool are_neighbours = region_of(update) == region_of(host);
    const Op* own_loop = are_neighbours ? nullptr : loop_around(update);
    const Op* host_loop = are_neighbours ? nullptr : loop_around(host);
    Guest guest{&update};
    if (is_point(update) && !is_point(host)) {
      own_loop = nullptr;
      if (!are_neighbours && (host_loop == nullptr || region_of(*host_loop) != region_of(update))) return false;
      if (!sweeps_over(update, host, host_loop)) return false;
    } else {
      if (!are_neighbours) {
        if (own_loop == nullptr || host_loop == nullptr || region_of(*own_loop) != region_of(*host_loop) ||
            ir::LoopOp(*own_loop).count() != ir::LoopOp(*host_loop).count()) {
          return false;
        }
        guest.index = ir::LoopOp(*own_loop).index();
      }
      for (int axis = 0; axis < std::ssize(host.access()->subscripts); ++axis) {
        if (!has_same_axis(update, host, axis, guest.index, guest.index ? ir::LoopOp(*host_loop).index() : Value{}))
          return false;
      }
    }
    const std::vector<int> written = ir::effects_of(places_.parallel_around(host)).writes;
    const auto slice = slice_of(places_.defs, update.operands, [&](Value value) {
      const Op* op = places_.defs.definition(value);
      const bool is_in_own_loop = own_loop != nullptr && places_.defs.owner(value) == own_loop;
      if (op == nullptr) return is_in_own_loop && value != guest.index ? Step::Fail : Step::Stop;
      if (!is_in_own_loop && op != host_loop && places_.comes_before(*op, host_loop != nullptr ? *host_loop : host))
        return Step::Stop;
      const bool is_stale = op->access() != nullptr && std::ranges::count(written, op->access()->tensor) != 0;
      return op->regions.empty() && !op->is<ir::Dot>() && !is_stale ? Step::Follow : Step::Fail;
    });
    if (!slice) return false;
    guest.slice = *slice;
    guests_[&host].push_back(std::move(guest));
    moved_.insert(&update);
    return true;
  }

  Places places_;
  std::map<const Op*, std::vector<Guest>> guests_;  // by host
  std::set<const Op*> moved_;
};

}  // namespace

void merge_updates(Derivation& derivation) { derivation.replace(Merger(derivation).run()); }

}  // namespace kiln::gradient
