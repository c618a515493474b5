#include "compiler/gradient/analysis/places.h"

#include <map>
#include <utility>

#include "compiler/gradient/gradient.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr int kMostIndices = 63;
constexpr int kStepsOfOneProof = 500;
constexpr int kKeptForEachElement = 2;  // A gated pair of GEMMs has two accumulators for each output.

IndexSet first_indices(int count) { return (IndexSet{1} << std::min(count, kMostIndices)) - 1; }

}  // namespace

bool has_gather(const Op& access) {
  return std::ranges::count(access.access()->subscripts, ir::Subscript::Kind::Gather, &ir::Subscript::kind) != 0;
}

bool has_chain(const Op& parallel) {
  return std::ranges::any_of(parallel.body().ops, [](const Op& op) { return ir::chain_of(op).has_value(); });
}

IndexSet set_of(const std::vector<Index>& indices) {
  IndexSet set = 0;
  for (const Index& index : indices) set |= index.bit;
  return set;
}

Places::Places(const ir::Kernel& kernel)
    : defs(kernel),
      bounds(kernel),
      coverage_(defs, bounds),
      facts_(kernel.types.size()),
      accesses_(kernel.tensors.size()) {
  ir::walk(kernel.body, [&](const Op& op) {
    order_.emplace(&op, static_cast<int>(order_.size()));
    if (op.access() != nullptr) accesses_[op.access()->tensor].push_back(&op);
  });
  for (const Op* parallel : ir::parallels_of(kernel)) {
    const int rank = ir::ParallelOp(*parallel).rank();
    for (int i = 0; i < rank; ++i) facts_[ir::index_of(ir::ParallelOp(*parallel).index(i))] = {IndexSet{1} << i};
    note(parallel->body(), rank, ir::effects_of(*parallel).writes);
  }
}

// `depth` indices stand around the region.
void Places::note(const Region& region, int depth, const std::vector<int>& written) {
  for (const Op& op : region.ops) {
    if (op.is<ir::For>()) {
      if (depth == kMostIndices) throw NotDifferentiable(op.position, "loops are nested too deeply for a gradient");
      for (const Value carried : op.body().parameters) facts_[ir::index_of(carried)] = {first_indices(depth + 1), true};
      facts_[ir::index_of(ir::LoopOp(op).index())] = {IndexSet{1} << depth};
    }
    for (const Region& inner : op.regions) note(inner, depth + (op.is<ir::For>() ? 1 : 0), written);
    if (op.results.empty()) continue;
    Facts facts{.is_data = op.access() != nullptr || !op.regions.empty()};
    for (const Value operand : op.regions.empty() ? op.operands : free_values(op)) {
      facts.indices |= indices_in(operand);
      facts.is_data |= is_data(operand);
    }
    const auto sees_others = [&](const Op& part) {
      if (part.access() != nullptr) return std::ranges::count(written, part.access()->tensor) != 0;
      return ir::chain_of(part).has_value();
    };
    if (ir::holds(op, sees_others)) facts.indices = first_indices(depth);
    for (const Value result : op.results) facts_[ir::index_of(result)] = facts;
  }
}

bool Places::is_at_most(const Polynomial& a, const Polynomial& b) const {
  bounds.allow_steps(kStepsOfOneProof);
  return bounds.is_at_most(a, b);
}

IndexSet Places::indices_in(const Polynomial& sum) const {
  IndexSet set = 0;
  for (const Value atom : sum.atoms()) set |= indices_in(atom);
  return set;
}

std::vector<Index> Places::indices_around(const Op& op) const {
  const Op* parent = defs.parent(op);
  return parent != nullptr ? indices_inside(*parent) : std::vector<Index>();
}

std::vector<Index> Places::indices_inside(const Op& op) const {
  std::vector<Index> indices = indices_around(op);
  const std::size_t count = op.is<ir::Parallel>() ? op.operands.size() : op.is<ir::For>() ? 1 : 0;
  for (std::size_t i = 0; i < count; ++i) {
    const Value index = op.body().parameters[i];
    indices.push_back({index, op.operands[i], indices_in(index), &op});
  }
  return indices;
}

const Op& Places::parallel_around(const Op& op) const {
  const Op* around = defs.parent(op);
  while (!around->is<ir::Parallel>()) around = defs.parent(*around);
  return *around;
}

IndexSet Places::shared_dimensions(const Op& access) const {
  return first_indices(ir::ParallelOp(parallel_around(access)).rank()) & ~determined(access);
}

bool Places::may_precede(const Op& a, const Op& b) const {
  const std::vector<Index> around_b = indices_around(b);
  const auto is_shared_loop = [&](const Index& index) {
    return index.op->is<ir::For>() && std::ranges::count(around_b, index.op, &Index::op) != 0;
  };
  return comes_before(a, b) || std::ranges::any_of(indices_around(a), is_shared_loop);
}

// The `open` indices are not known to be determined, so whatever they add must stay within one stride.
std::optional<Owner> Places::owner_along(const Op& access, int axis, Value atom, IndexSet open) const {
  const IndexRange range = *bounds.range(access, axis);
  const auto [stride, rest] = range.first.divide(atom);
  if ((indices_in(stride) & open) != 0) return std::nullopt;
  Polynomial base = rest;
  for (const Value other : rest.atoms()) {
    if ((indices_in(other) & open) == 0) continue;
    // A loop that runs backwards adds least in its last trip.
    const auto [factor, without] = base.divide(other);
    const std::optional<Polynomial> count = bounds.count_of(other);
    const bool falls = count && ((indices_in(*count) | indices_in(factor)) & open) == 0 && is_at_most(factor, 0);
    base = falls ? factor * (*count - 1) + without : without;
  }
  const Polynomial start = stride * Polynomial(atom) + base;
  const Polynomial size = stride.constant().value_or(0) < 0 ? 0 - stride : stride;
  const auto fits = [&](const Polynomial& end) { return is_at_most(end - start, size); };
  if (!is_at_most(base, rest) || std::ranges::none_of(range.ends, fits)) return std::nullopt;
  return Owner{.axis = axis, .stride = stride, .base = base};
}

IndexSet Places::find_owners(const Op& access, std::vector<Owner>& found) const {
  const std::vector<Index> indices = indices_around(access);
  IndexSet open = set_of(indices);
  for (const Index& index : indices) {
    if (defs.literal(index.count) == 1) open &= ~index.bit;
  }
  const auto try_atom = [&](int axis, Value atom) {
    const Op* division = defs.definition(atom);
    if (division != nullptr && !((division->applies(Div) || division->applies(Mod)) && is_on_host(division->rhs())))
      return;
    const auto index = std::ranges::find(indices, division != nullptr ? division->lhs() : atom, &Index::value);
    if (index == indices.end() || (open & index->bit) == 0) return;
    if (division != nullptr && std::ranges::count(found, division, &Owner::division) != 0) return;
    std::optional<Owner> owner = owner_along(access, axis, atom, open);
    if (!owner) return;
    const auto completes = [&](const Owner& other) {
      return other.division != nullptr && other.division->operands == division->operands;
    };
    if (division == nullptr || std::ranges::any_of(found, completes)) open &= ~index->bit;
    owner->index = *index;
    owner->division = division;
    found.push_back(*owner);
  };
  for (std::size_t known = ~std::size_t{0}; std::exchange(known, found.size()) != found.size();) {
    for (int axis = 0; axis < std::ssize(access.access()->subscripts); ++axis) {
      const std::optional<IndexRange> range = bounds.range(access, axis);
      for (const Value atom : range ? range->first.atoms() : Values()) try_atom(axis, atom);
    }
  }
  return set_of(indices) & ~open;
}

const Places::Ownership& Places::ownership(const Op& access) const {
  const auto [entry, is_new] = ownerships_.try_emplace(&access);
  if (is_new) {
    entry->second.determined = find_owners(access, entry->second.owners);
    std::ranges::stable_sort(entry->second.owners, {}, &Owner::axis);
    for (int axis = 0; axis < std::ssize(access.access()->subscripts); ++axis) {
      const std::optional<IndexRange> range = bounds.range(access, axis);
      entry->second.intervals.emplace_back(range ? range->first.constant().value_or(INT64_MIN) : INT64_MIN,
                                           range ? range->ends[0].constant().value_or(INT64_MAX) : INT64_MAX);
    }
  }
  return entry->second;
}

bool Places::is_injective(const Op& access) const {
  return !has_gather(access) && determined(access) == set_of(indices_around(access));
}

const Coverage& Places::coverage() const {
  bounds.allow_steps(kStepsOfOneProof);
  return coverage_;
}

bool Places::has_fixed_trips(const Op& op) const {
  if (op.is<ir::For>() && (ir::leaves_early(op) || !is_on_host(ir::LoopOp(op).count()))) return false;
  return op.is<ir::Parallel>() || (!op.is<ir::WithGradient>() && has_fixed_trips(*defs.parent(op)));
}

std::int64_t Places::room_in(const Op& op) const {
  const IndexSet indices = set_of(indices_inside(op));
  std::map<int, std::int64_t> own;  // by parameter: the elements that no other run reaches
  ir::walk(op.body(), [&](const Op& access) {
    if (access.access() == nullptr) return;
    const std::optional<int> parameter = defs.kernel.tensors[access.access()->tensor].parameter;
    if (parameter && (indices & ~determined(access)) == 0)
      own[*parameter] = std::max(own[*parameter], defs.type_of(ir::AccessOp(access).tile()).elements());
  });
  std::int64_t room = 0;
  for (const auto& [parameter, elements] : own) room += kKeptForEachElement * elements;
  return room;
}

bool Places::are_disjoint(const Op& a, const Op& b) const {
  // An unrolled loop asks this of every pair of its accesses.
  const auto meet = [](const auto& p, const auto& q) { return p.first < q.second && q.first < p.second; };
  if (!std::ranges::equal(ownership(a).intervals, ownership(b).intervals, meet)) return true;
  // One side must not depend on an index, since the two may run in different iterations.
  const auto ends_before = [&](const IndexRange& low, const IndexRange& high) {
    return std::ranges::any_of(low.ends, [&](const Polynomial& end) {
      return (indices_in(end) == 0 || indices_in(high.first) == 0) && is_at_most(end, high.first);
    });
  };
  for (int axis = 0; axis < std::ssize(a.access()->subscripts); ++axis) {
    const std::optional<IndexRange> of_a = bounds.range(a, axis);
    const std::optional<IndexRange> of_b = bounds.range(b, axis);
    if (of_a && of_b && (ends_before(*of_a, *of_b) || ends_before(*of_b, *of_a))) return true;
  }
  return false;
}

bool Places::have_same_owners(const Op& a, const Op& b) const {
  const std::vector<Owner>& others = owners(b);
  return std::ranges::all_of(owners(a), [&](const Owner& owner) {
    return owner.index.op->is<ir::For>() || std::ranges::any_of(others, [&](const Owner& other) {
             return other.index.value == owner.index.value && other.division == owner.division &&
                    other.axis == owner.axis && are_equal(other.stride, owner.stride) &&
                    are_equal(other.base, owner.base);
           });
  });
}

}  // namespace kiln::gradient
