#include "frontend/check/padding/uses.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/ir/operands.h"

namespace kiln::check::padding {
namespace {

using enum ScalarOp;
using ir::Value;
using Kind = ir::Subscript::Kind;

constexpr Bits kOutside = ~Bits{0};      // the index -1
constexpr int kLongestUpdate = 16;       // ops from a variable's old value to its new one
constexpr std::size_t kMostGathers = 8;  // that are remembered

Mask with_axes_moved(Mask mask, int from, int by) {
  for (int& axis : mask.axes) axis += axis >= from ? by : 0;
  return mask;
}

// Whether a float tile is made from integers by sums and products alone.
bool is_unpacked(const ir::ValueTracking& tracking, Value value, int depth = 12) {
  if (!is_float(tracking.kernel.type_of(value).dtype)) return true;
  const ir::Op* op = tracking.definition(value);
  if (op == nullptr || depth == 0 || op->access() != nullptr || !op->regions.empty() || op->is<ir::Dot>()) return false;
  if (const auto* kind = op->as<ir::Elementwise>()) {
    if (std::ranges::count(std::array{Add, Sub, Mul, Fma, Convert, Bitcast}, kind->op) == 0) return false;
  }
  return std::ranges::any_of(op->operands, [&](Value operand) { return is_unpacked(tracking, operand, depth - 1); });
}

// Whether a tile is 4-bit elements that have at most been looked up in a table, and scaled and shifted by what is
// loaded.
bool is_scaled_nibbles(const ir::ValueTracking& tracking, Value value) {
  constexpr std::size_t kMostSearched = 64;
  bool has_nibbles = false;
  std::vector<Value> seen = {value};
  for (std::size_t i = 0; i < seen.size(); ++i) {
    const DType type = tracking.kernel.type_of(seen[i]).dtype;
    const ir::Op* op = tracking.definition(seen[i]);
    has_nibbles = has_nibbles || is_packed(type);
    if (is_packed(type) || (op == nullptr && !is_float(type)) || (op != nullptr && op->is<ir::Load>())) continue;
    if (op == nullptr || !op->regions.empty() || op->is<ir::Dot>() || i == kMostSearched) return false;
    const auto* kind = op->as<ir::Elementwise>();
    if (kind != nullptr && is_float(type) &&
        std::ranges::count(std::array{Add, Sub, Mul, Fma, Convert, Select}, kind->op) == 0)
      return false;
    for (const Value operand : std::span(op->operands).subspan(op->is<ir::Gather>() ? 1 : 0)) {
      if (std::ranges::count(seen, operand) == 0) seen.push_back(operand);
    }
  }
  return has_nibbles;
}

}  // namespace

std::optional<Leak> Uses::visit(const ir::Op& op) {
  if (op.operands.empty()) return std::nullopt;
  if (const auto* reduce = op.as<ir::Reduce>()) {
    fold_axis(op, reduce->axis);
  } else if (const auto* scan = op.as<ir::Scan>()) {
    fold_axis(op, scan->axis);
  } else if (op.is<ir::Dot>()) {
    dot(op);
  } else if (op.is<ir::Store>() || op.is<ir::Atomic>()) {
    store(op);
    if (!op.results.empty()) facts_.set(op.result(), facts_.of_result(op));
  } else if (op.is<ir::Assert>() || op.is<ir::Require>()) {
    for (const Fact& fact : facts_[op.source()]) {
      if (fact.is_padding() && fact.mask.is_usable() && fact.content.constant != 1) fill(op, {0, fact.mask, Bits{1}});
    }
  } else if (op.is<ir::Reshape>() && notes_.assignments.contains(op.result())) {
    assign(op, notes_.assignments.at(op.result()));
  } else if (op.is<ir::Reshape>() && notes_.live_positions.contains(op.result())) {
    show_live(op, notes_.live_positions.at(op.result()));
  } else if (op.is<ir::Reshape>() && notes_.zero_padding.contains(op.result())) {
    zero_padding(op, notes_.zero_padding.at(op.result()));
  } else if (!op.results.empty()) {
    facts_.set(op.result(), facts_.of_result(op));
  }
  if (op.is<ir::Load>() && std::ranges::count(op.access()->subscripts, Kind::Gather, &ir::Subscript::kind) != 0) {
    if (latest_gathers_.size() == kMostGathers) latest_gathers_.erase(latest_gathers_.begin());
    latest_gathers_.push_back(&op);
  }
  return std::exchange(leak_, std::nullopt);
}

void Uses::fill(const ir::Op& op, const Fill& fill, ir::Position cut_at) {
  if (!fill.mask.is_usable()) {
    leak_ = {fill.mask.span(), cut_at, op.position};
  } else if (std::vector<Fill>& fills = edits[&op].fills; std::ranges::count(fills, fill) == 0) {
    fills.push_back(fill);
  }
}

// The result is what `live` would give for each of the operand's masks.
void Uses::show_live(const ir::Op& op, int axis) {
  Facts result;
  for (const Fact& fact : facts_[op.source()]) {
    if (!fact.is_padding() || fact.mask.axes.empty()) continue;
    const bool comes_last = fact.mask.is_whole_span() || !fact.mask.varies_along(axis);
    fill(op, {0, comes_last ? fact.mask : masks_.lost(fact.mask), Bits{0}}, fact.cut_at);
    result.push_back({fact.mask, Role::Given, {0}});
  }
  facts_.set(op.result(), std::move(result));
}

void Uses::zero_padding(const ir::Op& op, int axis) {
  Facts result = facts_[op.source()];
  for (Fact& fact : result) {
    if (!fact.is_padding() || !fact.mask.varies_along(axis)) continue;
    if (fact.content.constant != 0) fill(op, {0, fact.mask, Bits{0}}, fact.cut_at);
    fact = {fact.mask, Role::Given, {0}};
  }
  facts_.set(op.result(), std::move(result));
}

// ---- Reductions and scans ----

void Uses::fold_axis(const ir::Op& op, int axis) {
  const auto* scan = op.as<ir::Scan>();
  const std::optional<int> across = ir::chain_of(op);
  const std::size_t count = op.results.size();
  const std::span<const Value> items = ir::FoldOp(op).inputs();
  std::vector<Mask> masks;
  bool padding_comes_last = !across && (scan == nullptr || !scan->reverse);
  for (const Value item : items) {
    for (const Fact& fact : facts_[item]) {
      if (std::ranges::count(masks, fact.mask) == 0) masks.push_back(fact.mask);
      padding_comes_last &= !fact.mask.varies_along(axis) || fact.mask.is_whole_span();
    }
  }
  std::vector<Facts> results(count);
  for (const Mask& mask : masks) {
    Facts element;
    for (const Value item : items) element.push_back(facts_.under(item, mask));
    const bool is_skipped_already = across && mask.is_whole_span() && notes_.spans[mask.span()].dimension == across;
    if (mask.varies_along(axis) && !is_skipped_already) element = leave_out(op, element, !padding_comes_last);
    add_folded(op, axis, element, results);
  }
  for (const Value init : ir::FoldOp(op).inits()) {
    for (const Fact& fact : facts_[init]) {
      for (Facts& result : results) result.push_back({with_axes_moved(fact.mask, axis, 1), fact.role, {}, fact.cut_at});
    }
  }
  for (std::size_t i = 0; i < count; ++i) facts_.set(op.results[i], std::move(results[i]));
}

// `items` is one element's facts under one mask. Gives them as the op will see them.
Facts Uses::leave_out(const ir::Op& op, Facts items, bool both_sides) {
  const ir::Region& combiner = ir::FoldOp(op).combiner();
  const Fact worst = std::ranges::max(items, {}, &Fact::role);
  // An author who gives the values of an argmax an `else` has dealt with their indices too.
  const auto has = [&](Role role) { return std::ranges::count(items, role, &Fact::role) != 0; };
  if (worst.role == Role::Index && has(Role::Given) && !has(Role::Running))
    return Facts(items.size(), {worst.mask, Role::Given});
  const std::vector<Content> element = contents_of(items);
  const bool is_largest_magnitude =
      combiner.ops.size() == 1 && tracking_.defined_by(combiner.yields[0], Max) != nullptr &&
      holds(element[0], 0, kernel_.type_of(op.result()).dtype) && tracking_.is_never_negative(op.source());
  const bool masks_all = notes_.masks_neutral_terms && op.is<ir::Reduce>() && worst.mask.is_usable();
  const bool is_neutral = is_largest_magnitude || is_identity(kernel_, combiner, element, both_sides);
  if (!worst.is_padding() || (is_neutral && !masks_all)) return items;

  // An author who gave one item a value, such as a decay of 1, is trusted to have made it neutral.
  const std::optional<std::vector<Bits>> identity =
      find_identity(kernel_, combiner, element, both_sides && !has(Role::Given));
  if (!worst.mask.is_usable()) {
    fill(op, {.mask = worst.mask}, worst.cut_at);
  } else if (!identity) {
    edits[&op].skipped.push_back(worst.mask);
  } else {
    for (int i = 0; i < std::ssize(items); ++i) {
      if (items[i].role == Role::Given && !element[i].constant) continue;
      if (masks_all || element[i].constant != (*identity)[i]) fill(op, {i, worst.mask, (*identity)[i]});
      items[i].content = {(*identity)[i]};
    }
  }
  return items;
}

void Uses::add_folded(const ir::Op& op, int axis, const Facts& items, std::vector<Facts>& results) {
  Fact fact = std::ranges::max(items, {}, &Fact::role);
  if (fact.role == Role::Index) fact.role = Role::Padding;
  std::vector<Content> contents = repeated(kernel_, ir::FoldOp(op).combiner(), contents_of(items));
  if (const auto* scan = op.as<ir::Scan>()) {
    const bool has_running_value = !scan->reverse || scan->has_init;
    if (fact.mask.varies_along(axis) && fact.is_padding())
      fact.role = has_running_value ? Role::Running : Role::Padding;
    if (fact.mask.varies_along(axis) || scan->has_init || scan->across) contents.assign(items.size(), {});
  } else if (const std::optional<Mask> rest = masks_.any_along(fact.mask, kernel_.type_of(op.source()).shape, axis)) {
    fact.mask = with_axes_moved(*rest, axis, -1);
    if (op.as<ir::Reduce>()->across) contents.assign(items.size(), {});
  } else {
    return;
  }
  for (std::size_t i = 0; i < items.size(); ++i) results[i].emplace_back(fact).content = contents[i];
}

// ---- Products ----

// The codes stand for the masked operands only where both are zeros in the same padding.
void Uses::check_codes(const ir::Op& op) {
  const std::array codes = {ir::DotOp(op).a_codes(), ir::DotOp(op).b_codes()};
  Edit& edit = edits[&op];
  for (int side = 0; side < 2; ++side) {
    for (const Fact& fact : facts_[op.operands[side]]) {
      if (!fact.is_padding() || !fact.mask.varies_along(1 - side)) continue;
      const auto is_zero = [&](int which) {
        return facts_.under(codes[which], {fact.mask.pattern, {1 - which}}).content.constant == 0;
      };
      edit.drops_codes = edit.drops_codes || !fact.mask.is_whole_span() || !is_zero(0) || !is_zero(1);
      const Mask along{fact.mask.pattern, {0}};
      if (std::ranges::count(edit.depth, along) == 0) edit.depth.push_back(along);
    }
  }
}

void Uses::dot(const ir::Op& op) {
  if (op.as<ir::Dot>()->form == ir::Dot::Form::Both) check_codes(op);
  Facts result;
  for (int side = 0; side < 2; ++side) {
    const ir::Type& type = kernel_.type_of(op.operands[side]);
    const int depth = type.rank() - 1 - side;
    for (const Fact& fact : facts_[op.operands[side]]) {
      if (fact.is_padding() && fact.mask.varies_along(depth)) leave_out_of_depth(op, side, fact);
      const Content content = !is_float(type.dtype) && fact.content.constant == 0 ? fact.content : Content{};
      if (const std::optional<Mask> rest = masks_.any_along(fact.mask, type.shape, depth))
        result.push_back({*rest, fact.role, content, fact.cut_at});
    }
  }
  facts_.set(op.result(), std::move(result));
}

// One factor must be 0, and the other finite.
void Uses::leave_out_of_depth(const ir::Op& op, int side, const Fact& fact) {
  const Value other = op.operands[1 - side];
  const ir::Type& type = kernel_.type_of(other);
  const bool has_twin = fact.mask.axes.size() == 1;
  const Fact twin = has_twin ? facts_.under(other, {fact.mask.pattern, {type.rank() - 2 + side}}) : Fact{};
  const bool ends_tensor = ends_with_a_tensor(fact.mask.span());
  const auto is_zero = [&](const Fact& factor) { return holds(factor.content, 0, type.dtype); };
  const auto is_finite = [&](const Fact& factor, Value value) {
    if (factor.content.constant && is_float(type.dtype))
      return std::isfinite(to_double(type.dtype, *factor.content.constant));
    return factor.role == Role::Given || tracking_.is_finite(value) ||
           (ends_tensor && is_scaled_nibbles(tracking_, value));
  };
  if (!fact.mask.is_usable()) {
    if (!is_zero(fact)) fill(op, {.mask = fact.mask}, fact.cut_at);
    return;
  }
  if (!is_zero(fact) && !(is_zero(twin) && is_finite(fact, op.operands[side]))) clear(op, side, fact.mask);
  // Past the end of their tensor, quantised weights are unpacked from zeros. A mask would cost as much as that does.
  const bool is_made_of_zeros = !twin.is_padding() && ends_tensor && is_unpacked(tracking_, other);
  if (has_twin && !is_finite(twin, other) && !is_made_of_zeros) clear(op, 1 - side, twin.mask);
}

bool Uses::ends_with_a_tensor(int span) const {
  return std::ranges::any_of(kernel_.tensors, [&](const ir::Tensor& tensor) {
    return std::ranges::any_of(tensor.extents,
                               [&](Value extent) { return facts_.is_value_of(extent, notes_.spans[span].range.hi); });
  });
}

// Zeros go in as early as they can. They then serve a sum of the same tile too, and a gather stays a plain load.
void Uses::clear(const ir::Op& op, int operand, Mask mask) {
  const ir::Op* user = &op;
  while (const ir::Op* maker = tracking_.definition(user->operands[operand])) {
    const Fact fact = facts_.under(maker->result(), mask);
    if (fact.role != Role::Padding || fact.content.constant) break;
    if (maker->is<ir::Load>() && tracking_.constant(ir::AccessOp(*maker).fill()) == 0) {
      for (const ir::Subscript& subscript : maker->access()->subscripts) {
        if (subscript.kind == Kind::Gather) return mask_gathers(*maker, subscript.operand, mask);
      }
    }
    if (const auto* permute = maker->as<ir::Permute>()) {
      for (int& axis : mask.axes) axis = permute->axes[axis];
    } else if (tracking_.defined_by(maker->result(), Convert) == nullptr) {
      break;
    }
    user = maker;
    operand = 0;
  }
  fill(*user, {operand, mask, Bits{0}});
}

// Gathers just before this one that have its indices are masked alike, so that they still share their addresses.
void Uses::mask_gathers(const ir::Op& load, int operand, const Mask& mask) {
  fill(load, {operand, mask, kOutside});
  for (const ir::Op* other : latest_gathers_) {
    const bool is_alike = other->access()->subscripts == load.access()->subscripts &&
                          tracking_.are_same(other->operands[operand], load.operands[operand]);
    if (is_alike && facts_.under(other->result(), mask).role == Role::Padding) fill(*other, {operand, mask, kOutside});
  }
}

// ---- Scatters, atomics and updates of a tensor ----

// If so, the store leaves the padding out by itself. Of padding that has no usable mask, that much is taken on trust.
bool Uses::goes_through_span(const ir::Op& store, const Mask& mask) const {
  const std::optional<Value> start = notes_.spans[mask.span()].start.value;
  return std::ranges::any_of(store.access()->subscripts, [&](const ir::Subscript& subscript) {
    const bool is_same_span = facts_.span_of(store, subscript) == mask.span();
    if (mask.is_usable()) return is_same_span && mask.is_whole_span() && subscript.tile_axis == mask.axes[0];
    return is_same_span ||
           tracking_.draws_on(ir::AccessOp(store).index(subscript), [&](Value x) { return x == start; });
  });
}

void Uses::store(const ir::Op& op) {
  const std::vector<ir::Subscript>& subscripts = op.access()->subscripts;
  const Value value = ir::AccessOp(op).value();
  const DType type = kernel_.type_of(value).dtype;
  const std::optional<ScalarOp> combiner = op.is<ir::Atomic>() ? combiner_of(op.as<ir::Atomic>()->op) : std::nullopt;
  std::vector<Mask> done;
  const auto needs_mask = [&](const Fact& fact) {
    if (!fact.is_padding() || std::ranges::count(done, fact.mask) != 0 || goes_through_span(op, fact.mask))
      return false;
    for (std::size_t axis = 0; axis < subscripts.size(); ++axis) {
      if (facts_.is_outside(op, axis, fact.mask)) return false;
    }
    done.push_back(fact.mask);
    return !combiner || !holds(facts_.under(value, fact.mask).content, *identity_of(*combiner, type), type);
  };
  for (const ir::Subscript& subscript : subscripts) {
    for (const Fact& fact : facts_[ir::AccessOp(op).index(subscript)]) {
      if (needs_mask(fact)) fill(op, {subscript.operand, fact.mask, kOutside}, fact.cut_at);
    }
  }
  const auto gather = std::ranges::find(subscripts, Kind::Gather, &ir::Subscript::kind);
  const auto is_scattered = [&](int axis) {
    return std::ranges::none_of(subscripts,
                                [&](const ir::Subscript& s) { return s.kind == Kind::Span && s.tile_axis == axis; });
  };
  for (const Fact& fact : facts_[value]) {
    if (!needs_mask(fact)) continue;
    if (fact.mask.is_usable() && std::ranges::any_of(fact.mask.axes, is_scattered)) {
      fill(op, {gather->operand, fact.mask, kOutside});
    } else if (combiner) {
      fill(op, {0, fact.mask, *identity_of(*combiner, type)}, fact.cut_at);
    } else if (const ir::Op* load = tracking_.updated_by(op);
               load != nullptr && fact.content.copy_of != load->result()) {
      fill(op, {0, fact.mask, Stored{}}, fact.cut_at);
    } else if (fact.mask.axes.empty() && !holds(fact.content, 0, type)) {
      fill(op, {.mask = fact.mask}, fact.cut_at);  // It may be a reduction that was written out by hand.
    }
  }
}

// ---- Running values ----

void Uses::assign(const ir::Op& op, const SpanNotes::Assignment& assignment) {
  const Value value = ir::AccessOp(op).value();
  const auto is_old = [&](Value other) { return tracking_.are_same(other, assignment.old); };
  Facts result;
  for (const Fact& fact : facts_[value]) {
    const Content before = facts_.under(assignment.old, fact.mask).content;
    const bool is_unchanged = !(notes_.masks_neutral_terms && fact.mask.is_usable()) &&
                              (fact.content == before || (fact.content.copy_of && is_old(*fact.content.copy_of)));
    // A value that does not run on from the old one is a temporary until the trip ends. Until then, too, it is open
    // whether padding with no usable mask will count.
    const bool is_settled = fact.mask.span() >= assignment.first_span &&
                            (assignment.ends_trip || (fact.is_padding() && (fact.mask.is_usable() || is_unchanged) &&
                                                      tracking_.draws_on(value, is_old)));
    if (!is_settled) {
      result.push_back(fact);
    } else if (fact.is_padding() && !is_unchanged && !mask_terms(value, assignment.old, fact.mask)) {
      fill(op, {0, fact.mask, assignment.old}, fact.cut_at);
    }
  }
  for (Fact& fact : result) {
    if (edits.contains(&op)) fact.content = {};
  }
  facts_.set(op.result(), std::move(result));
}

// One number for all positions, which comes from a reduction or from other running values.
bool Uses::is_summary(Value value, const Mask& mask) const {
  const ir::Op* maker = tracking_.definition(value);
  const ir::Shape& shape =
      kernel_.type_of(maker != nullptr && maker->is<ir::Broadcast>() ? maker->source() : value).shape;
  if (!shape.empty() && std::ranges::any_of(mask.axes, [&](int axis) { return shape[axis] > 1; })) return false;
  return tracking_.draws_on(value, [&](Value source) {
    const ir::Op* op = tracking_.definition(source);
    if (op == nullptr) return is_float(kernel_.type_of(source).dtype);
    return op->is<ir::Reduce>() || op->is<ir::Dot>() || op->is<ir::If>() || op->is<ir::For>();
  });
}

// In `sums * shrink + terms`, an online softmax rescales all of its sums, and it would be wrong to keep the old ones
// where `terms` is padding. So if the way from `old` to `value` meets a summary, the terms are masked instead.
bool Uses::mask_terms(Value value, Value old, const Mask& mask) {
  const auto runs_on = [&](Value x) {
    return tracking_.draws_on(x, [&](Value y) { return tracking_.are_same(y, old); });
  };
  std::vector<std::pair<const ir::Op*, Fill>> fills;
  bool is_rescaled = false;
  for (int steps = 0; !tracking_.are_same(value, old); ++steps) {
    const ir::Op* op = tracking_.definition(value);
    if (op == nullptr || !op->is<ir::Elementwise>() || !mask.is_usable() || steps == kLongestUpdate) return false;
    const auto running = std::ranges::find_if(op->operands, runs_on);
    if (running == op->operands.end()) return false;
    const ScalarOp kind = op->as<ir::Elementwise>()->op;
    const DType type = kernel_.type_of(value).dtype;
    const bool adds_product =
        kind == Fma && running == op->operands.begin() + 2 &&
        (facts_.under(op->lhs(), mask).is_padding() || facts_.under(op->rhs(), mask).is_padding());
    for (int i = 0; i < std::ssize(op->operands); ++i) {
      const Value side = op->operands[i];
      const Fact fact = facts_.under(side, mask);
      if (op->operands.begin() + i == running) continue;
      if (!fact.is_padding() && !adds_product) {
        is_rescaled |= is_summary(side, mask);
        continue;
      }
      const std::optional<Bits> neutral = neutral_operand(kind != Fma              ? kind
                                                          : adds_product || i == 2 ? Add
                                                                                   : Mul,
                                                          i, type);
      if (!neutral) return false;
      if (fact.is_padding() && !holds(fact.content, *neutral, type)) fills.push_back({op, {i, mask, *neutral}});
    }
    value = *running;
  }
  if (!is_rescaled) return false;
  for (const auto& [op, term] : fills) fill(*op, term);
  return true;
}

}  // namespace kiln::check::padding
