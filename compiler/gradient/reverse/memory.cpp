#include "compiler/gradient/reverse/memory.h"

#include <fmt/core.h>

#include <utility>

#include "compiler/analysis/reshapes.h"
#include "compiler/gradient/analysis/trip_counts.h"
#include "compiler/gradient/reverse/adjoint.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Kind = ir::Subscript::Kind;
using Purpose = Adjoint::Purpose;

// A tile of `to`, loaded from a tensor that has the same elements in row-major order.
Value load_reshaped(Emitter& e, int from, int to, const Place& place) {
  const Values extents = e.kernel.tensors[from].extents;
  if (extents == e.kernel.tensors[to].extents) return e.load(from, place);
  Values indices;
  for (const Place::Axis& axis : place.axes) {
    if (axis.kind == Kind::Point) indices.push_back(axis.index);
    if (axis.kind == Kind::Span)
      indices.push_back(e.apply(Add, {e.convert(e.positions(place.shape, axis.tile_axis), DType::I64), axis.index}));
  }
  Value number = e.flatten(indices, e.kernel.tensors[to].extents);
  Place gathered{std::vector<Place::Axis>(extents.size()), place.shape};
  for (std::size_t axis = extents.size(); axis-- > 0; number = e.apply(Div, {number, extents[axis]}))
    gathered.axes[axis] = {Kind::Gather, e.apply(Mod, {number, extents[axis]})};
  return e.load(from, gathered);
}

void add_whole(Emitter& e, int from, int sums) {
  e.for_each_tile(sums, [&](const Place& place) { e.update(sums, place, load_reshaped(e, from, sums, place)); });
}

NotDifferentiable lack_of(const Role& role) {
  return {std::nullopt, fmt::format("the gradient needs `{}`, which is not among these parameters", role.name)};
}

}  // namespace

Memory::Memory(Adjoint& a, const Request& request) : a_(a), request_(request), overwrites_(a.places, a.activity) {}

int Memory::base_of(int tensor) const {
  return a_.old.tensors[tensor].view ? a_.old.tensors[tensor].view->base : tensor;
}

// Whether its elements are those of its base, and no other view of a base that is written is in use.
bool Memory::is_reshape(int tensor) const {
  const std::vector<ir::Tensor>& tensors = a_.old.tensors;
  for (int other = 0; other < std::ssize(tensors) && tensors[tensor].access != Access::In; ++other) {
    if (other != tensor && base_of(other) == base_of(tensor) && !a_.places.accesses_of(other).empty()) return false;
  }
  return tensors[tensor].dtype == tensors[base_of(tensor)].dtype;
}

// Whether its adjoint must clear the sums that it reads, so that no earlier write gets them too.
bool Memory::clears_sums(const Op& write) const {
  const int index = write.access()->tensor;
  const ir::Tensor& tensor = a_.old.tensors[index];
  if (tensor.parameter && tensor.access == Access::InOut && request_[*tensor.parameter].gradient)
    return overwrites_.replaces(write);
  return !roles_[index].writers && overwrites_.may_hide(write);
}

Value Memory::number_of(const Op& write) {
  const std::vector<const Op*> writes = overwrites_.writes_of(write.access()->tensor);
  return a_.e.literal(DType::I32, std::ranges::find(writes, &write) - writes.begin());
}

// A `require` on the layout of a tensor that the backward kernel lacks is dropped.
void Memory::adopt_arguments() {
  std::set<Value> lacking;
  for (const Op& op : a_.old.body.ops) {
    const auto* argument = op.as<ir::Argument>();
    if (argument != nullptr && argument->input.kind != Input::Kind::Size) {
      Input input = argument->input;
      const std::optional<int> parameter = request_[input.index].value;
      input.index = static_cast<std::uint16_t>(parameter.value_or(kMaxParameters + input.index));
      if (!parameter) lacking.insert(op.result());
      a_.bind(op.result(), a_.e.make(ir::Argument{input}, {}, a_.old.type_of(op.result())));
    } else if (std::ranges::any_of(op.operands, [&](Value operand) { return lacking.contains(operand); })) {
      lacking.insert(op.results.begin(), op.results.end());
      if (!op.results.empty()) a_.Copier::copy(op);
    } else if (!op.is<ir::Parallel>()) {
      a_.Copier::copy(op);
    }
  }
}

void Memory::declare(int index) {
  const ir::Tensor& old = a_.old.tensors[index];
  std::vector<ir::Tensor>& tensors = a_.e.kernel.tensors;
  tensors[index].extents = a_.all(old.extents);
  if (!old.parameter) return;
  const Role& role = request_[*old.parameter];
  const auto add_parameter = [&](const std::string& name, Access access, std::optional<int> parameter) {
    tensors.push_back({name, old.dtype, access, parameter, tensors[index].extents});
    return static_cast<int>(tensors.size()) - 1;
  };
  tensors[index].parameter = old.access == Access::In ? role.value : std::nullopt;
  if (!tensors[index].parameter) tensors[index].view.reset();
  if (old.access == Access::In && !role.value) refusals_.emplace(index, lack_of(role));
  if (old.access != Access::In) tensors[index].access = Access::InOut;
  if (old.view) return;
  if (old.access == Access::InOut || (old.access == Access::Out && role.value)) {
    roles_[index].passed = add_parameter(old.name, Access::In, role.value);
    if (!role.value) refusals_.emplace(*roles_[index].passed, lack_of(role));
  }
  const Access access = old.access == Access::In ? Access::Out : old.access == Access::Out ? Access::In : Access::InOut;
  if (!role.gradient) return;
  roles_[index].gradient = add_parameter(role.gradient_name, access, role.gradient);
  tensors.back().dtype = role.gradient_type.value_or(old.dtype);
}

void Memory::add_sums(int index) {
  Emitter& e = a_.e;
  const ir::Tensor& tensor = a_.old.tensors[index];
  const std::optional<int> gradient = roles_[base_of(index)].gradient;
  const bool is_result = gradient && !tensor.view && tensor.access != Access::Out;
  const std::vector<const Op*>& accesses = a_.places.accesses_of(index);
  if (!is_result && (!a_.activity.is_active_tensor(index) || !is_float(tensor.dtype) || accesses.empty())) return;
  const bool has_hidden_writes = std::ranges::any_of(accesses, [&](const Op* op) { return overwrites_.may_hide(*op); });
  const bool is_updated = std::ranges::any_of(
      accesses, [&](const Op* op) { return a_.activity.has_active_result(*op) && !overwrites_.accumulates(*op); });
  // What is hidden may be anything, as where a later pass mends an overflow.
  e.keeps_zeros |= has_hidden_writes;
  if (gradient && tensor.access == Access::Out && !tensor.view && !is_updated &&
      (!has_hidden_writes || overwrites_.has_one_last_writer(index))) {
    roles_[index].sums = gradient;
    if (has_hidden_writes) roles_[index].writers = e.add_scratch("writers", DType::U8, a_.all(tensor.extents));
    return;
  }
  const DType type = tensor.dtype == DType::F64 ? DType::F64 : DType::F32;
  const int sums = e.add_scratch("d" + tensor.name, type, a_.all(tensor.extents));
  roles_[index].sums = sums;
  a_.derivation.sums.push_back({sums, is_result ? gradient : std::nullopt});
  const bool is_given = gradient && tensor.access != Access::In && is_float(tensor.dtype);
  if (is_given && is_reshape(index)) add_whole(e, *gradient, sums);
}

void Memory::begin() {
  Emitter& e = a_.e;
  const int count = static_cast<int>(a_.old.tensors.size());
  roles_.resize(count);
  adopt_arguments();
  for (int i = 0; i < count; ++i) declare(i);
  for (int i = 0; i < count; ++i) {
    add_sums(i);
    const std::optional<int> passed = roles_[base_of(i)].passed;
    const std::vector<const Op*> writes = overwrites_.writes_of(i);
    if (passed && a_.old.tensors[i].access == Access::InOut && is_reshape(i)) {
      e.for_each_tile(i, [&](const Place& place) { e.store(i, place, load_reshaped(e, *passed, i, place)); });
    } else if (roles_[i].passed && writes.size() == 1) {
      a_.saved_outputs.offer(*writes[0], *roles_[i].passed);
    }
  }
}

void Memory::end() {
  for (int i = 0; i < std::ssize(roles_); ++i) {
    const ir::Tensor& tensor = a_.old.tensors[i];
    const std::optional<int> whole = roles_[base_of(i)].sums;
    if (tensor.view && tensor.access != Access::Out && roles_[i].sums && whole && is_reshape(i))
      add_whole(a_.e, *roles_[i].sums, *whole);
  }
}

void Memory::refuse_what_is_missing(const ir::Kernel& kernel, const std::set<int>& read) const {
  for (const auto& [tensor, refusal] : refusals_) {
    if (read.contains(tensor)) throw NotDifferentiable(refusal);
  }
  for (const Op& op : kernel.body.ops) {
    const auto* argument = op.as<ir::Argument>();
    if (argument != nullptr && argument->input.index >= kMaxParameters)
      throw lack_of(request_[argument->input.index - kMaxParameters]);
  }
}

// Stands for what an access gave in the forward call. It is an error only if some gradient needs it.
Value Memory::missing(const Op& access, const std::string& message) {
  const ir::Type& type = a_.old.type_of(access.result());
  const int table = a_.e.add_table("missing", {}, type);
  refusals_.try_emplace(table, access.position, message);
  return a_.e.load(table, a_.e.place_in_table({}, type.shape));
}

// The rerun keeps what the load gave, in each iteration and trip.
Value Memory::logged(const Op& load) {
  Emitter& e = a_.e;
  const ir::Type& type = a_.old.type_of(load.result());
  Values indices;
  Values counts;
  for (const Index& index : a_.places.indices_around(load)) {
    const std::optional<Value> most = index.op->is<ir::For>() ? most_trips(a_, a_.places, *index.op) : a_[index.count];
    if (!most && a_.purpose == Purpose::Rerun) return a_[load.result()];
    if (!most) {
      return missing(load,
                     "the gradient needs what this loads, which is overwritten later, in a loop whose count has no "
                     "bound before the launch; keep it in a `var`, or clamp the count with `min` and `max`");
    }
    indices.push_back(a_[index.value]);
    counts.push_back(*most);
  }
  const Place place = e.place_in_table({e.flatten(indices, counts)}, type.shape);
  if (a_.purpose != Purpose::Rerun) return e.load(logs_.at(&load), place);
  e.store(logs_[&load] = e.add_table("log", {e.product(counts)}, type), place, a_[load.result()]);
  return a_[load.result()];
}

Value Memory::load(const Op& op) {
  const int tensor = op.access()->tensor;
  const auto from = [&](int source) { return a_.e.load(source, a_.place_of(op), a_[ir::AccessOp(op).fill()]); };
  if (a_.old.tensors[tensor].access == Access::In) return from(tensor);
  if (!is_reshape(tensor))
    return missing(op, "the gradient needs what this loads, from a tensor that is written through another view");
  const std::vector<const Op*> writes = overwrites_.writes_of(tensor);
  const bool is_first =
      std::ranges::none_of(writes, [&](const Op* write) { return a_.places.may_precede(*write, op); });
  if (is_first && roles_[tensor].passed && a_.old.tensors[tensor].access == Access::InOut)
    return from(*roles_[tensor].passed);
  const bool is_overwritten = std::ranges::any_of(writes, [&](const Op* write) {
    return a_.places.may_precede(op, *write) && !a_.places.are_disjoint(op, *write);
  });
  if (!is_overwritten) return from(tensor);
  if (a_.purpose == Purpose::Rerun) a_.bind(op.result(), from(tensor));
  return logged(op);
}

void Memory::copy(const Op& access) {
  if (access.is<ir::Load>()) return a_.bind(access.result(), load(access));
  if (a_.purpose == Purpose::Rerun) {
    a_.Copier::copy(access);
    if (const std::optional<int> writers = roles_[access.access()->tensor].writers)
      a_.e.store(*writers, a_.place_of(access), number_of(access));
  }
  if (access.results.empty()) return;
  a_.bind(access.result(), missing(access,
                                   "the gradient needs what this atomic gave, which depends on the order in which "
                                   "the iterations ran"));
}

// Masks that together say which positions the access reaches.
Values Memory::inside(const Op& access) {
  Emitter& e = a_.e;
  const IndexBounds& bounds = a_.places.bounds;
  const Place place = a_.place_of(access);
  Values masks;
  for (int i = 0; i < std::ssize(place.axes); ++i) {
    const Place::Axis& axis = place.axes[i];
    const Value old_extent = a_.old.tensors[access.access()->tensor].extents[i];
    const std::optional<IndexRange> range = bounds.range(access, i);
    const auto ends_inside = [&](const Polynomial& end) {
      return a_.places.is_at_most(end, bounds.polynomial(old_extent));
    };
    const bool may_pass_start = !range || !a_.places.is_at_most(0, range->first);
    const bool may_pass_end = !range || std::ranges::none_of(range->ends, ends_inside);
    if (axis.kind != Kind::Span) {
      if (may_pass_start) masks.push_back(e.apply(Le, {e.integer(0), axis.index}));
      if (may_pass_end) masks.push_back(e.apply(Lt, {axis.index, a_[old_extent]}));
      continue;
    }
    const auto below = [&](Value end, bool may_be_far) {
      const Value count = e.apply(Sub, {end, axis.index});
      return e.positions_below(place.shape, axis.tile_axis, may_be_far ? e.apply(Max, count, 0) : count);
    };
    if (may_pass_start) masks.push_back(e.apply(Not, {below(e.integer(0), true)}));
    if (may_pass_end) masks.push_back(below(a_[old_extent], true));
    if (!a_.places.is_at_most(range->ends[0], range->ends[1])) masks.push_back(below(axis.limit, false));
  }
  return masks;
}

void Memory::reverse(const Op& access) {
  Emitter& e = a_.e;
  const int tensor = access.access()->tensor;
  const Value tile = access.operands[0];
  const std::optional<Cotangent> loaded = access.results.empty() ? std::nullopt : a_.take(access.result());
  const auto* atomic = access.as<ir::Atomic>();
  if (access.is<ir::Load>() && (!loaded || overwrites_.accumulates(access))) return;
  const Values masks = inside(access);
  if (loaded && atomic == nullptr && a_.wants(tile)) {
    Value is_inside = e.literal(DType::Bool, 1);
    for (const Value mask : masks) is_inside = e.apply(And, {is_inside, mask});
    a_.add(tile, sum_to(e, only_where(e, *loaded, e.apply(Not, {is_inside})), e.shape_of(a_[tile])));
  }
  if (!a_.activity.is_active_tensor(tensor)) return;
  if (!is_reshape(tensor)) {
    throw NotDifferentiable(access.position,
                            "no gradient passes through a view as another type, nor through two views "
                            "of a tensor that is written");
  }
  if (!roles_[tensor].sums) return;
  if (atomic != nullptr && (atomic->op != AtomicOp::Add || loaded))
    throw NotDifferentiable(access.position,
                            "of the atomics only `atomic_add` has a gradient, and its result has none");

  const int sums = *roles_[tensor].sums;
  const Place place = a_.place_of(access);
  if (loaded) {
    const auto is_foreign = [&](Value holds) { return std::ranges::count(masks, holds) == 0; };
    return e.update(sums, place, without_masks(e, *loaded, is_foreign).value);
  }
  Value taken = clears_sums(access) ? e.exchange(sums, place) : e.load(sums, place);
  if (const std::optional<int> writers = roles_[tensor].writers)
    taken = e.masked(taken, e.apply(Eq, {e.convert(e.load(*writers, place), DType::I32), number_of(access)}));
  Cotangent g{e.convert(taken, widened(a_.old.tensors[tensor].dtype))};
  for (const Value mask : masks) g = only_where(e, g, mask);
  for (Mask& mask : g.masks) mask.is_applied = true;
  a_.add(tile, std::move(g));
}

bool Memory::has_active_access(const Op& op) const {
  return ir::holds(op, [&](const Op& part) {
    return part.access() != nullptr && a_.activity.is_active_tensor(part.access()->tensor);
  });
}

bool Memory::orders_trips(const Op& loop) const {
  return std::ranges::any_of(ir::effects_of(loop).writes,
                             [&](int tensor) { return roles_[tensor].sums != roles_[tensor].gradient; });
}

bool Memory::is_zero_outside(Value value, Value mask) {
  Emitter& e = a_.e;
  const Op* op = a_.places.defs.definition(value);
  if (op == nullptr) return false;
  if (op->applies(Convert)) return is_zero_outside(op->source(), mask);
  if (const auto* permute = op->as<ir::Permute>())
    return is_zero_outside(op->source(), e.permute(mask, inverse_of(*permute)));
  return op->is<ir::Load>() && e.is_all(a_[ir::AccessOp(*op).fill()], 0) && std::ranges::count(inside(*op), mask) != 0;
}

}  // namespace kiln::gradient
