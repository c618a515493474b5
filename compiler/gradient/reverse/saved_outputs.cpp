#include "compiler/gradient/reverse/saved_outputs.h"

#include <set>
#include <utility>

#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;

// Copies an index ahead of its place in the program.
Value copy_index(Adjoint& a, Value index) {
  const Op* op = a.places.is_on_host(index) ? nullptr : a.places.defs.defined_by<ir::Elementwise>(index);
  if (op == nullptr) return a[index];
  for (const Value operand : op->operands) copy_index(a, operand);
  a.Copier::copy(*op);
  return a[index];
}

}  // namespace

// A value that is loaded again is 0 where its store left it out. That is harmless if it is only moved to some store, or
// worked on by element and stored to the same place.
bool SavedOutputs::is_used_only_there(Value value, const Op& store) const {
  std::set<std::pair<Value, bool>> seen;  // with whether it was worked on
  for (std::vector<std::pair<Value, bool>> pending = {{value, false}}; !pending.empty();) {
    const auto [own, is_changed] = pending.back();
    pending.pop_back();
    if (!seen.emplace(own, is_changed).second) continue;
    for (const Op* user : a_.places.defs.users(own)) {
      const bool is_in_place = a_.old.type_of(own).shape == a_.old.type_of(value).shape;
      if (user->is<ir::Store>()) {
        if (std::ranges::count(ir::AccessOp(*user).place(), own) != 0) return false;
        if (is_changed && !ir::have_same_place(*user, store)) return false;
      } else if (user->applies(Convert) || (!is_changed && user->is<ir::Slice>()) ||
                 (!is_in_place && user->is<ir::Reshape>())) {
        pending.emplace_back(user->result(), is_changed);
      } else if (user->is<ir::Elementwise>() && is_in_place) {
        pending.emplace_back(user->result(), true);
      } else {
        return false;
      }
    }
  }
  return true;
}

// Or it was 0 there anyway, as a sum of loads from the same place is.
bool SavedOutputs::is_zero_elsewhere(Value value, const Op& store) const {
  const ir::UseDef& defs = a_.places.defs;
  const auto extents_of = [&](const Op& access) { return a_.old.tensors[access.access()->tensor].extents; };
  std::set<Value> seen;
  for (Values pending = {value}; !pending.empty();) {
    const Value own = pending.back();
    pending.pop_back();
    if (!seen.insert(own).second) continue;
    const Op* op = defs.definition(own);
    if (op == nullptr) return false;
    if (op->applies(Convert) || op->applies(Add) || op->applies(Sub)) {
      pending.insert(pending.end(), op->operands.begin(), op->operands.end());
    } else if (!op->is<ir::Load>() || defs.literal(ir::AccessOp(*op).fill()) != 0 || !ir::have_same_place(*op, store) ||
               extents_of(*op) != extents_of(store)) {
      return false;
    }
  }
  return true;
}

void SavedOutputs::offer(const Op& write, int output) {
  const ir::UseDef& defs = a_.places.defs;
  if (!write.is<ir::Store>() || !a_.places.coverage().covers(write)) return;
  const auto save = [&](Value value) {
    if (defs.owner(value) == defs.parent(write) &&
        (is_used_only_there(value, write) || is_zero_elsewhere(value, write)))
      saved_[value] = {&write, output};
  };
  const Value stored = ir::AccessOp(write).value();
  save(stored);
  const Op* rounding = defs.defined_by(stored, Convert);
  if (rounding != nullptr && is_float(defs.type_of(stored).dtype) && is_float(defs.type_of(rounding->source()).dtype))
    save(rounding->source());
}

Place SavedOutputs::place_from_indices(const Op& store) {
  for (const Value operand : ir::AccessOp(store).place()) copy_index(a_, operand);
  return a_.place_of(store);
}

void SavedOutputs::reload_results(const Op& op) {
  for (const Value result : op.results) {
    const auto entry = saved_.find(result);
    if (entry == saved_.end()) continue;
    const Value stored = a_.e.load(entry->second.output, place_from_indices(*entry->second.store));
    a_.bind(result, a_.e.convert(stored, a_.old.type_of(result).dtype));
  }
}

std::optional<Value> SavedOutputs::reload_prefix(const Op& scan, std::size_t item, Value first) {
  Emitter& e = a_.e;
  const ir::Scan& kind = *scan.as<ir::Scan>();
  const auto entry = saved_.find(scan.results[item]);
  if (entry == saved_.end() || !kind.across || kind.exclusive) return std::nullopt;
  const Op& store = *entry->second.store;
  const int output = entry->second.output;
  const Index chain = a_.places.indices_around(store)[*kind.across];
  Place place = place_from_indices(store);
  for (int i = 0; i < std::ssize(place.axes); ++i) {
    Place::Axis& axis = place.axes[i];
    const Value extent = e.kernel.tensors[output].extents[i];
    const bool follows_chain = axis.kind == Kind::Span && axis.tile_axis == kind.axis &&
                               axis.index == e.apply(Mul, a_[chain.value], place.shape[kind.axis]) &&
                               a_[ir::FoldOp(scan).live()] == e.apply(Sub, {extent, axis.index});
    // The fill must not be rounded.
    const DType type = e.kernel.tensors[output].dtype;
    if (!follows_chain || !(e.is_all(first, 0) || type == e.type_of(first).dtype)) continue;
    axis = {Kind::Span, e.apply(Add, axis.index, kind.reverse ? 1 : -1), extent, kind.axis};
    return e.convert(e.load(output, place, e.convert(first, type)), e.type_of(first).dtype);
  }
  return std::nullopt;
}

}  // namespace kiln::gradient
