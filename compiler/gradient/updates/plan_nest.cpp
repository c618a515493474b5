#include "compiler/gradient/updates/nest.h"

#include "compiler/analysis/reshapes.h"
#include "compiler/ir/operands.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

// A sum that shrinks a tile this much is worth keeping for each iteration.
constexpr int kShrinkingSum = 8;
constexpr std::size_t kMostCheapOps = 64;

bool has_product(const Op& op) { return ir::holds<ir::Dot>(op); }

bool is_read(const Places& places, const Op& update) {
  return std::ranges::any_of(places.accesses_of(update.access()->tensor),
                             [](const Op* access) { return !access->results.empty(); });
}

class Planner {
 public:
  Planner(const Places& places, const std::vector<const Op*>& updates)
      : places_(places),
        defs_(places.defs),
        first_(*updates[0]),
        parallel_(places.parallel_around(first_)),
        written_(ir::effects_of(parallel_).writes),
        nest_{updates} {}

  std::optional<Nest> run() && {
    if (!find_indices()) return std::nullopt;
    // Partial sums would put a chain into a loop, and do nothing for updates that only clash with one another.
    const bool is_only_way = has_chain(parallel_) || std::ranges::none_of(nest_.summed, [](const Index& index) {
                               return index.op->is<ir::Parallel>();
                             });
    const bool pays =
        std::ranges::all_of(nest_.updates, [&](const Op* update) { return pays_without_product(*update); });
    if (!(is_only_way || ((pays || has_product(parallel_)) && stays_in_place())) || !find_slice()) return std::nullopt;
    if (!is_only_way && !pays && std::ranges::none_of(nest_.slice, [](const Op* op) { return has_product(*op); }))
      return std::nullopt;
    keep_loops_inside();
    if (nest_.kept_inside != 0 && nest_.owners.empty()) return std::nullopt;
    find_retiling();
    return std::move(nest_);
  }

  std::optional<Nest> run_after(const std::vector<Nest>& others) && {
    std::set<Value> saved;
    for (const Nest& other : others) {
      saved.insert(other.saved.begin(), other.saved.end());
      moved_.insert(other.updates.begin(), other.updates.end());
    }
    const auto slice = slice_of(defs_, first_.operands, [&](Value value) {
      if (saved.contains(value)) nest_.saved.insert(value);
      const Op* op = defs_.definition(value);
      if (saved.contains(value) || op == nullptr || places_.is_on_host(value)) return Step::Stop;
      return is_repeatable(*op) ? Step::Follow : Step::Fail;
    });
    if (!slice) return std::nullopt;
    const auto loops_in = [](std::vector<const Op*> ops) {
      std::erase_if(ops, [](const Op* op) { return !op->is<ir::For>() || !has_product(*op); });
      return ops;
    };
    const std::vector<const Op*> later = loops_in(*slice);
    const std::vector<const Op*> earlier = loops_in(*slice_of(defs_, {saved.begin(), saved.end()}, [&](Value value) {
      return defs_.definition(value) != nullptr ? Step::Follow : Step::Stop;
    }));
    if (later.empty() || earlier.empty() || std::ranges::find_first_of(later, earlier) != later.end())
      return std::nullopt;
    for (const Index& index : places_.indices_around(first_)) nest_.owners.push_back({.index = index});
    nest_.slice = *slice;
    return std::move(nest_);
  }

 private:
  bool find_indices() {
    const IndexSet determined = places_.determined(first_);
    for (Owner owner : places_.owners(first_)) {
      const bool is_whole = (owner.index.bit & determined) != 0;
      if (!is_whole && !owner.division->applies(Div)) continue;
      if (is_whole &&
          std::ranges::count(nest_.owners, owner.index.value, [](const Owner& one) { return one.index.value; }) != 0)
        continue;
      if (!places_.is_on_host(owner.index.count) && (owner.division != nullptr || !has_fixed_stretches(owner)))
        return false;
      if (is_whole) owner.division = nullptr;
      nest_.owners.push_back(owner);
    }
    for (const Index& index : places_.indices_around(first_)) {
      const auto is_it = [&](const Owner& owner) {
        return owner.index.value == index.value && owner.division == nullptr;
      };
      if (std::ranges::none_of(nest_.owners, is_it)) nest_.summed.push_back(index);
    }
    return true;
  }

  bool is_repeatable(const Op& op) const {
    return !ir::holds(op, [&](const Op& part) {
      return ir::chain_of(part) || (part.access() != nullptr && !moved_.contains(&part) &&
                                    std::ranges::count(written_, part.access()->tensor) != 0);
    });
  }

  // Loads, their rearrangements, and indices.
  bool is_cheap(Value root) const {
    std::size_t ops = 0;
    const auto step_at = [&](Value value) {
      const Op* op = defs_.definition(value);
      if (op == nullptr || places_.is_on_host(value)) return Step::Stop;
      const DType type = defs_.type_of(value).dtype;
      const bool widens = op->applies(Convert) && size_of(type) > size_of(defs_.type_of(op->source()).dtype);
      const bool is_light = op->is<ir::Load>() || is_view(*op) || widens || (op->regions.empty() && !is_float(type));
      return is_light && is_repeatable(*op) && ++ops < kMostCheapOps ? Step::Follow : Step::Fail;
    };
    return slice_of(defs_, {root}, step_at).has_value();
  }

  // What the old `parallel` has once in an iteration may be saved. What it has in each trip of an outer loop needs room
  // there, or attention's gradient would take quadratic memory.
  bool may_save(Value value) const {
    const Op& scope = *defs_.owner(value);
    if (&scope == &parallel_) return true;
    const std::vector<Index> indices = places_.indices_around(first_);
    return scope.is<ir::For>() && &scope != indices.back().op && std::ranges::count(indices, &scope, &Index::op) != 0 &&
           places_.has_fixed_trips(scope) && defs_.type_of(value).elements() <= places_.room_in(scope);
  }

  bool find_slice() {
    Values roots;
    IndexSet indices = 0;
    for (const Op* update : nest_.updates) roots.insert(roots.end(), update->operands.begin(), update->operands.end());
    for (const auto& [condition, side] : guards_of(places_, first_)) roots.push_back(condition);
    std::set<Value> leaves;
    for (const Index& index : places_.indices_around(first_)) {
      roots.push_back(index.count);
      leaves.insert(index.value);
      indices |= index.op->is<ir::For>() ? index.bit : 0;
    }
    std::set<Value> operands;  // of products
    const auto slice = slice_of(defs_, roots, [&](Value value) {
      const Op* op = defs_.definition(value);
      if (leaves.contains(value) || places_.is_on_host(value)) return Step::Stop;
      if (op == nullptr) return Step::Fail;
      if (op->is<ir::Dot>() || (is_view(*op) && operands.contains(value)))
        operands.insert(op->operands.begin(), op->operands.end());
      if (!may_save(value)) return is_repeatable(*op) ? Step::Follow : Step::Fail;
      const bool is_used_once = indices == 0 && !operands.contains(value);
      if (is_view(*op) || is_cheap(value) || (is_used_once && op->regions.empty() && is_repeatable(*op)))
        return Step::Follow;
      nest_.saved.insert(value);
      return Step::Stop;
    });
    if (slice) nest_.slice = *slice;
    return slice.has_value();
  }

  // An owner whose trips share a loop of products would have each of its iterations run that again.
  void keep_loops_inside() {
    for (const Op* op : nest_.slice) {
      if (!op->is<ir::For>() || !has_product(*op)) continue;
      for (const Owner& owner : nest_.owners) {
        if (owner.index.op->is<ir::For>() && owner.division == nullptr &&
            !defs_.is_inside(op->result(), *owner.index.op))
          nest_.kept_inside |= owner.index.bit;
      }
    }
    std::erase_if(nest_.owners, [&](const Owner& owner) { return (owner.index.bit & nest_.kept_inside) != 0; });
    const IndexSet summed = set_of(nest_.summed) | nest_.kept_inside;
    nest_.summed = places_.indices_around(first_);
    std::erase_if(nest_.summed, [&](const Index& index) { return (index.bit & summed) == 0; });
  }

  // A sum that shrinks a tile much is cheap to save. One that does not, and moves with a loop, would cost partial sums
  // a load and a store for each element.
  bool pays_without_product(const Op& update) const {
    Value source = ir::AccessOp(update).value();
    for (const Op* op = nullptr;
         (op = defs_.definition(source)) != nullptr && (op->is<ir::Reshape>() || op->is<ir::Reduce>());)
      source = op->source();
    const std::int64_t shrinkage =
        defs_.type_of(source).elements() / defs_.type_of(ir::AccessOp(update).value()).elements();
    if (defs_.parent(update) == &parallel_) return shrinkage >= kShrinkingSum;
    return shrinkage == 1 &&
           std::ranges::any_of(nest_.owners, [](const Owner& one) { return one.index.op->is<ir::For>(); });
  }

  // Whether the new loops can keep the sums in registers.
  bool stays_in_place() const {
    const auto is_fixed = [&](Value atom) {
      const auto is_quotient = [&](const Owner& owner) {
        return owner.division != nullptr && owner.division->result() == atom;
      };
      return (places_.indices_in(atom) & set_of(nest_.summed)) == 0 || std::ranges::any_of(nest_.owners, is_quotient);
    };
    return std::ranges::all_of(nest_.updates, [&](const Op* update) {
      return std::ranges::all_of(update->access()->subscripts, [&](const ir::Subscript& subscript) {
        return std::ranges::all_of(places_.bounds.polynomial(ir::AccessOp(*update).index(subscript)).atoms(), is_fixed);
      });
    });
  }

  // Whether the two indices reach the access only as the starts of spans along their own axes. It adds what it finds.
  bool label_access(const Op& access, const Nest::Retiling& plan, Labels& labels) const {
    for (const ir::Subscript& subscript : access.access()->subscripts) {
      const ir::AccessOp view(access);
      const bool is_span = subscript.kind == ir::Subscript::Kind::Span;
      const IndexSet both = plan.owner.bit | plan.summed.bit;
      if (is_span && (places_.indices_in(view.limit(subscript)) & both) != 0) return false;
      if ((places_.indices_in(view.index(subscript)) & both) == 0) continue;
      const Index& index = (places_.indices_in(view.index(subscript)) & plan.owner.bit) != 0 ? plan.owner : plan.summed;
      const Op& count = *tile_count(places_, index);
      const Op* start = defs_.defined_by(view.index(subscript), Mul);
      if (!is_span || start == nullptr || start->operands != Values{index.value, count.rhs()} ||
          view.limit(subscript) != count.lhs() ||
          defs_.literal(count.rhs()) != defs_.type_of(view.tile()).shape[subscript.tile_axis]) {
        return false;
      }
      labels[subscript.tile_axis] = index.value;
    }
    return true;
  }

  // Whether a tile with those labels is a sum of products of loads, whose meaning does not depend on the tiling.
  bool can_retile(Value value, const Labels& labels, Nest::Retiling& plan) const {
    if (nest_.saved.contains(value)) {
      const bool follows_owner =
          std::ranges::any_of(labels, [&](const auto& label) { return label.second == plan.owner.value; });
      return !follows_owner && plan.saved.try_emplace(value, labels).first->second == labels;
    }
    const Op* op = defs_.definition(value);
    if (op == nullptr) return false;
    if (op->applies(Convert)) return can_retile(op->source(), labels, plan);
    if (const auto* permute = op->as<ir::Permute>()) {
      Labels moved;
      for (const auto& [axis, index] : labels) moved[permute->axes[axis]] = index;
      return can_retile(op->source(), moved, plan);
    }
    Labels own;
    return op->is<ir::Load>() && defs_.literal(ir::AccessOp(*op).fill()) == 0 && label_access(*op, plan, own) &&
           own == labels;
  }

  bool can_retile(const Op& update, Nest::Retiling& plan) const {
    Labels labels;
    if (!label_access(update, plan, labels) || labels.size() != 1 ||
        defs_.type_of(ir::AccessOp(update).value()).rank() != 2)
      return false;
    const auto [axis, index] = *labels.begin();
    Labels of_a = {{1, plan.summed.value}};
    Labels of_b = {{0, plan.summed.value}};
    (axis == 0 ? of_a : of_b)[axis] = index;
    Value sum = ir::AccessOp(update).value();
    for (const Op* dot = nullptr; (dot = defs_.defined_by<ir::Dot>(sum)) != nullptr;
         sum = ir::DotOp(*dot).accumulator()) {
      if (nest_.saved.contains(sum) || !can_retile(dot->lhs(), of_a, plan) || !can_retile(dot->rhs(), of_b, plan))
        return false;
      plan.cotangents.insert(axis == 0 ? dot->rhs() : dot->lhs());
    }
    const Op* zeros = defs_.defined_by<ir::Broadcast>(sum);
    return zeros != nullptr && defs_.literal(zeros->source()) == 0;
  }

  void find_retiling() {
    const std::vector<Index> indices = places_.indices_around(first_);
    const Index& depth = indices.back();
    if (!depth.op->is<ir::For>() || (set_of(nest_.summed) & depth.bit) != 0 || tile_count(places_, depth) == nullptr ||
        !guards_of(places_, first_).empty()) {
      return;
    }
    if (!std::ranges::all_of(indices, [&](const Index& index) { return places_.is_on_host(index.count); })) return;
    for (const Index& summed : nest_.summed) {
      if (tile_count(places_, summed) == nullptr) continue;
      Nest::Retiling plan{depth, summed};
      if (std::ranges::all_of(nest_.updates, [&](const Op* update) { return can_retile(*update, plan); }))
        nest_.retiling = plan;
    }
  }

  const Places& places_;
  const ir::UseDef& defs_;
  const Op& first_;
  const Op& parallel_;
  std::vector<int> written_;
  std::set<const Op*> moved_;  // the updates that other nests take out of its loops
  Nest nest_;
};

}  // namespace

std::optional<Nest> plan_nest(const Places& places, const std::vector<const Op*>& updates) {
  return Planner(places, updates).run();
}

std::optional<Nest> plan_owned_product(const Places& places, const Op& update) {
  if (places.defs.defined_by<ir::Dot>(ir::AccessOp(update).value()) == nullptr || places.is_injective(update) ||
      !places.is_owned(update) || is_read(places, update)) {
    return std::nullopt;
  }
  std::optional<Nest> nest = plan_nest(places, {&update});
  return nest && nest->kept_inside == 0 ? nest : std::nullopt;
}

std::optional<Nest> plan_second_half(const Places& places, const Op& update, const std::vector<Nest>& others) {
  if (!places.defs.parent(update)->is<ir::Parallel>() || is_read(places, update)) return std::nullopt;
  return Planner(places, {&update}).run_after(others);
}

std::vector<std::pair<Value, bool>> guards_of(const Places& places, const Op& op) {
  const Op* parent = places.defs.parent(op);
  if (parent == nullptr) return {};
  std::vector<std::pair<Value, bool>> guards = guards_of(places, *parent);
  if (parent->is<ir::If>()) {
    const auto is_it = [&](const Op& other) { return &other == &op; };
    guards.emplace_back(ir::IfOp(*parent).condition(), std::ranges::any_of(ir::IfOp(*parent).then().ops, is_it));
  }
  return guards;
}

const Op* tile_count(const Places& places, const Index& index) {
  const Op* count = places.defs.defined_by(index.count, CeilDiv);
  return count != nullptr && places.is_on_host(index.count) && places.defs.literal(count->rhs()) ? count : nullptr;
}

}  // namespace kiln::gradient
