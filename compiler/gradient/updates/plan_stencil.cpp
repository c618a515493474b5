#include <set>

#include "compiler/analysis/idioms.h"
#include "compiler/analysis/reshapes.h"
#include "compiler/gradient/analysis/directions.h"
#include "compiler/gradient/updates/nest.h"
#include "compiler/gradient/updates/stencil.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

// A value is saved if to work it out again for every tap would take more ops on tiles than this.
constexpr std::size_t kMostRepeatedOps = 128;
constexpr std::size_t kTapsOfALoop = 8;
constexpr std::size_t kMostSaved = 4;
constexpr int kMaxTileRank = 4;
constexpr int kMostStepsOfATap = 1024;
constexpr std::int64_t kFarthestOffset = 1024;

// The axis that holds all of those lanes.
std::optional<int> axis_of(const Shape& shape, std::int64_t stride, int width) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t own = stride_of(shape, axis);
    if (stride % own == 0 && own * shape[axis] % (stride * width) == 0) return axis;
  }
  return std::nullopt;
}

class Planner {
 public:
  Planner(const Places& places, const std::vector<const Op*>& updates)
      : places_(places),
        defs_(places.defs),
        updates_(updates),
        parallel_(places.parallel_around(*updates[0])),
        extents_(defs_.kernel.tensors[updates[0]->access()->tensor].extents),
        written_(ir::effects_of(parallel_).writes) {}

  std::optional<Stencil> run() && {
    for (int axis = 0; axis < std::ssize(extents_); ++axis) find_sweep(axis);
    for (const Op* update : updates_) {
      if (!stencil_.sweeps.empty()) try_tap(*update);
    }
    const auto falls_short = [&](const Sweep& sweep) {
      return !places_.is_at_most(places_.bounds.polynomial(extents_[sweep.axis]), length_of(places_, sweep));
    };
    const bool grows = std::ranges::any_of(stencil_.sweeps, falls_short);
    stencil_.is_apart = grows || !stencil_.saved.empty();
    if (stencil_.taps.empty() || stencil_.saved.size() > kMostSaved || (stencil_.is_apart && !may_be_apart_) ||
        (grows && !std::ranges::all_of(stencil_.taps, [&](const Stencil::Tap& tap) { return stays_near(tap); }))) {
      return std::nullopt;
    }
    return std::move(stencil_);
  }

 private:
  struct Visit {
    Lanes lanes;
    bool follows = false;
  };

  // Of `value`, less `sign` times the start of the sweep's tile.
  std::optional<Polynomial> offset_of(Value value, const Sweep& sweep, int sign = 1) const {
    const auto [factor, rest] = places_.bounds.polynomial(value).divide(sweep.index.value);
    return factor.constant() == sign * sweep.width ? std::optional(rest) : std::nullopt;
  }

  bool depends_on(const Polynomial& sum, IndexSet indices) const {
    return std::ranges::any_of(sum.atoms(), [&](Value atom) { return (places_.indices_in(atom) & indices) != 0; });
  }

  int width_of(const Op& access, const ir::Subscript& subscript) const {
    return subscript.kind == Kind::Span ? defs_.type_of(ir::AccessOp(access).tile()).shape[subscript.tile_axis] : 1;
  }

  std::optional<Polynomial> offset_along(const Op& update, const Sweep& sweep) const {
    const ir::Subscript& subscript = update.access()->subscripts[sweep.axis];
    if (subscript.kind == Kind::Gather || width_of(update, subscript) != sweep.width) return std::nullopt;
    return offset_of(ir::AccessOp(update).index(subscript), sweep);
  }

  // One along which the offsets differ: between two updates, or between the trips of a loop.
  void find_sweep(int axis) {
    for (const Op* update : updates_) {
      const std::vector<Index> indices = places_.indices_around(*update);
      IndexSet loops = 0;
      for (const Index& index : indices) loops |= index.op->is<ir::For>() ? index.bit : 0;
      for (const Index& index : indices) {
        const Sweep sweep{index, axis, width_of(*update, update->access()->subscripts[axis])};
        const std::optional<Polynomial> offset = offset_along(*update, sweep);
        const auto differs = [&](const Op* other) {
          return !are_equal(offset_along(*other, sweep).value_or(*offset), *offset);
        };
        if (!offset || (swept_ & index.bit) != 0 || !places_.is_on_host(index.count)) continue;
        if (!depends_on(*offset, loops) && std::ranges::none_of(updates_, differs)) continue;
        taps_ = std::max(taps_, updates_.size() * (depends_on(*offset, loops) ? kTapsOfALoop : 1));
        may_be_apart_ &= index.op == &parallel_;
        swept_ |= index.bit;
        return stencil_.sweeps.push_back(sweep);
      }
    }
  }

  // Otherwise a pass over the whole tensor for each offset could cost far more than the forward call.
  bool stays_near(const Stencil::Tap& tap) const {
    return std::ranges::all_of(tap.offsets, [&](const Polynomial& offset) {
      return !depends_on(offset, ~IndexSet{0}) ||
             (places_.is_at_most(-kFarthestOffset, offset) && places_.is_at_most(offset, kFarthestOffset));
    });
  }

  bool moves(Value value) const { return (places_.indices_in(value) & swept_) != 0; }

  // Whether a span ends at the same place in every iteration, or only with its tile.
  bool has_plain_limit(const Op& access, const ir::Subscript& subscript) const {
    if (subscript.kind != Kind::Span || !moves(ir::AccessOp(access).limit(subscript))) return true;
    const Polynomial length = places_.bounds.polynomial(ir::AccessOp(access).limit(subscript)) -
                              places_.bounds.polynomial(ir::AccessOp(access).index(subscript));
    return length.constant() >= width_of(access, subscript);
  }

  // An update that is no tap stays as it is.
  void try_tap(const Op& update) {
    for (const Op* around = defs_.parent(update); around != &parallel_; around = defs_.parent(*around)) {
      if (ir::leaves_early(*around) || moves(around->operands[0])) return;
    }
    Stencil::Tap tap{&update};
    Lanes lanes;
    const ir::AccessOp access(update);
    for (int axis = 0; axis < std::ssize(extents_); ++axis) {
      const ir::Subscript& subscript = update.access()->subscripts[axis];
      const auto sweep = std::ranges::find(stencil_.sweeps, axis, &Sweep::axis);
      if (subscript.kind == Kind::Gather || !has_plain_limit(update, subscript)) return;
      if (sweep == stencil_.sweeps.end()) {
        if (moves(access.index(subscript))) return;
        continue;
      }
      const std::optional<Polynomial> offset = offset_along(update, *sweep);
      if (!offset || depends_on(*offset, swept_)) return;
      tap.offsets.push_back(*offset);
      lanes.push_back(sweep->width > 1 ? stride_of(defs_.type_of(access.value()).shape, subscript.tile_axis) : 0);
    }
    steps_ = 0;
    wanted_.clear();
    visited_.clear();
    if (!follows_position(access.value(), lanes)) return;
    tap.slice = *slice_of(defs_, {access.value()}, [&](Value value) {
      if (wanted_.contains(value)) tap.saved.push_back(value);
      return moves(value) && !wanted_.contains(value) && defs_.definition(value) != nullptr ? Step::Follow : Step::Stop;
    });
    for (const Value value : tap.saved) stencil_.saved.emplace(value, visited_.at(value).lanes);
    stencil_.taps.push_back(std::move(tap));
  }

  // Whether each element of the value is a function of its position, and not of its tile or its lane alone. One that is
  // saved counts as such.
  bool follows_position(Value value, const Lanes& lanes) {
    const bool has_lanes = std::ranges::any_of(lanes, [](std::int64_t stride) { return stride != 0; });
    if (!has_lanes && !moves(value)) return true;
    if (const auto known = visited_.find(value); known != visited_.end())
      return known->second.follows && known->second.lanes == lanes;
    if (++steps_ > kMostStepsOfATap) return false;
    const Op* op = defs_.definition(value);
    if (op == nullptr) {
      const auto is_it = [&](const Sweep& sweep) { return sweep.index.value == value && sweep.width == 1; };
      return std::ranges::any_of(stencil_.sweeps, is_it);
    }
    if (!moves(value)) return follows_position(*op, lanes);
    const bool may_save = can_save(value, lanes);
    const bool is_repeated = !(may_save && is_dear(value)) && follows_position(*op, lanes);
    if (may_save && !is_repeated) wanted_.insert(value);
    return (visited_[value] = {lanes, is_repeated || may_save}).follows;
  }

  bool follows_position(const Op& op, const Lanes& lanes) {
    if (op.is<ir::For>() || op.is<ir::If>() || op.is<ir::Iota>() || ir::chain_of(op) ||
        (op.access() != nullptr && std::ranges::count(written_, op.access()->tensor) != 0)) {
      return false;
    }
    if (op.is<ir::Reshape>()) return follows_position(op.source(), lanes);
    const Shape& shape = defs_.type_of(op.result()).shape;
    std::vector<std::optional<Lanes>> of_operands(op.operands.size(), Lanes(lanes.size()));  // unless it is settled
    for (std::size_t i = 0; i < lanes.size(); ++i) {
      if (lanes[i] == 0) continue;
      const Sweep& sweep = stencil_.sweeps[i];
      const std::optional<int> axis = axis_of(shape, lanes[i], sweep.width);
      if (shape == Shape{sweep.width} && is_mask_or_index(op, sweep)) return true;
      const std::optional<OpAxis> along = axis ? direction_of(defs_.kernel, op, *axis) : std::nullopt;
      if (!along) return false;
      for (std::size_t operand = 0; operand < op.operands.size(); ++operand) {
        if (const std::optional<int> own = along->operands[operand]) {
          const std::int64_t stride = stride_of(defs_.type_of(op.operands[operand]).shape, *own);
          (*of_operands[operand])[i] = stride * lanes[i] / stride_of(shape, *axis);
        }
      }
      for (const ir::Subscript& span :
           op.access() != nullptr ? op.access()->subscripts : std::vector<ir::Subscript>()) {
        if (span.kind != Kind::Span || span.tile_axis != axis) continue;
        if (shape[*axis] != sweep.width || !has_plain_limit(op, span) ||
            !runs_with(ir::AccessOp(op).index(span), sweep))
          return false;
        of_operands[span.operand].reset();
        of_operands[span.operand + 1].reset();
      }
    }
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (of_operands[i] && !follows_position(op.operands[i], *of_operands[i])) return false;
    }
    return true;
  }

  bool runs_with(Value scalar, const Sweep& sweep, int sign = 1) {
    const std::optional<Polynomial> offset = offset_of(scalar, sweep, sign);
    return offset && std::ranges::all_of(offset->atoms(), [&](Value atom) {
             return follows_position(atom, Lanes(stencil_.sweeps.size()));
           });
  }

  // `index(s)` is `i64(iota) + start`, and `live(s)` is `iota < i32(min(limit - start, width))`.
  bool is_mask_or_index(const Op& op, const Sweep& sweep) {
    const auto converted = [&](Value value) {
      const Op* conversion = defs_.defined_by(value, Convert);
      return conversion != nullptr && size_of(defs_.type_of(value).dtype) >= 4 &&
                     is_signed_integer(defs_.type_of(value).dtype)
                 ? conversion->source()
                 : value;
    };
    if (!(op.applies(Add) || op.applies(Lt)) || defs_.defined_by<ir::Iota>(converted(op.lhs())) == nullptr)
      return false;
    if (op.applies(Add)) return runs_with(op.rhs(), sweep);
    const Op* count = defs_.defined_by(converted(op.rhs()), Min);
    if (count == nullptr || defs_.literal(count->rhs()) != sweep.width) return false;
    return runs_with(without_clamp(defs_, count->lhs()), sweep, -1);
  }

  // Whether the taps share it, and it takes much work.
  bool is_dear(Value root) const {
    const std::span<const Op* const> users = defs_.users(root);
    if (users.size() == 1 && defs_.parent(*users[0]) == &parallel_) return false;
    std::size_t ops = 0;
    const auto step_at = [&](Value value) {
      const Op* op = defs_.definition(value);
      if (op == nullptr || !moves(value) || !is_float(defs_.type_of(value).dtype)) return Step::Stop;
      if (is_view(*op) || op->is<ir::Load>() || op->applies(Convert)) return Step::Follow;
      return op->is<ir::Elementwise>() && ++ops * taps_ <= kMostRepeatedOps ? Step::Follow : Step::Fail;
    };
    return !slice_of(defs_, {root}, step_at);
  }

  bool can_save(Value value, const Lanes& lanes) const {
    const ir::Type& type = defs_.type_of(value);
    const auto is_there = [](std::int64_t stride, const Sweep& sweep) { return stride != 0 || sweep.width == 1; };
    const auto known = stencil_.saved.find(value);
    return may_be_apart_ && defs_.owner(value) == &parallel_ && is_float(type.dtype) &&
           std::ranges::equal(lanes, stencil_.sweeps, is_there) && lanes.size() + kMaxTileRank < kMaxTensorRank &&
           std::ssize(with_lanes_apart(type.shape, lanes, stencil_.sweeps)) <= kMaxTileRank &&
           (known == stencil_.saved.end() || known->second == lanes);
  }

  const Places& places_;
  const ir::UseDef& defs_;
  const std::vector<const Op*>& updates_;
  const Op& parallel_;
  const Values& extents_;
  std::vector<int> written_;

  Stencil stencil_;
  IndexSet swept_ = 0;
  std::size_t taps_ = 0;  // a guess
  bool may_be_apart_ = true;

  // Of one tap.
  int steps_ = 0;
  std::set<Value> wanted_;  // to be saved, if its slice reaches them
  std::map<Value, Visit> visited_;
};

}  // namespace

std::optional<Stencil> plan_stencil(const Places& places, const std::vector<const Op*>& updates) {
  return Planner(places, updates).run();
}

Polynomial length_of(const Places& places, const Sweep& sweep) {
  const Op* tiling = tile_count(places, sweep.index);
  if (tiling != nullptr && places.defs.literal(tiling->rhs()) == sweep.width)
    return places.bounds.polynomial(tiling->lhs());
  return places.bounds.polynomial(sweep.index.count) * sweep.width;
}

Shape with_lanes_apart(const Shape& shape, const Lanes& lanes, const std::vector<Sweep>& sweeps) {
  std::set<std::int64_t, std::greater<>> cuts = {stride_of(shape, -1), 1};
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const std::int64_t stride = stride_of(shape, axis);
    const auto is_outside = [&](std::int64_t lane, const Sweep& sweep) {
      return stride <= lane || stride >= lane * sweep.width;
    };
    if (std::ranges::equal(lanes, sweeps, is_outside)) cuts.insert(stride);
  }
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    if (lanes[i] != 0) cuts.insert({lanes[i], lanes[i] * sweeps[i].width});
  }
  Shape apart;
  for (auto cut = cuts.begin(); *cut != 1; ++cut) apart.push_back(static_cast<int>(*cut / *std::next(cut)));
  return apart;
}

}  // namespace kiln::gradient
