// A dependence test. Take one load of the input and one store to the output, and suppose that an execution of each
// reaches the same element. If an index of the loops around both picks a run of indices that is its own, as `i` does in
// `64 i + (0..64)`, then it is equal in the two. The pair is safe if that leads to a contradiction, or shows that they
// are in one iteration of the `parallel` and that the load comes first.

#include "compiler/analysis/in_place.h"

#include <algorithm>
#include <cstdint>

#include "compiler/analysis/index_bounds.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Value;

/// Some of the loop indices around an op, by their depth: first those of its `parallel`, and then of each `for`.
using Levels = std::uint64_t;
constexpr std::size_t kMostLevels = 63;

/// The last bit stands for every deeper level, and is never known to be equal.
Levels level(std::size_t depth) { return Levels{1} << std::min(depth, kMostLevels); }

struct Branch {
  const Op* choice;  ///< an `If`
  bool is_first;
};

/// A load or a store, and what is around it.
struct Site {
  const Op* op = nullptr;
  const Op* parallel = nullptr;
  std::vector<Value> indices;  ///< by level
  std::vector<Branch> branches;
  std::size_t order = 0;  ///< in the text
};

/// The accesses to one input and one output, and the loop indices that each value may vary with.
struct Survey {
  Survey(const ir::Kernel& surveyed, int input_parameter, int output_parameter)
      : kernel(surveyed), input(input_parameter), output(output_parameter), levels(surveyed.types.size()) {
    visit(kernel.body, {}, 0);
  }

  void visit(const ir::Region& region, Site site, Levels around) {
    for (const Op& op : region.ops) {
      site.op = &op;
      site.order = loads.size() + stores.size();
      const ir::Tensor* tensor = op.access() != nullptr ? &kernel.tensors[op.access()->tensor] : nullptr;
      if (tensor != nullptr && tensor->parameter == input) loads.push_back(site);
      if (tensor != nullptr && tensor->parameter == output && !op.is<ir::Load>()) stores.push_back(site);

      const bool is_pure = op.regions.empty() && (tensor == nullptr || tensor->access == Access::In);
      Levels varies = is_pure ? 0 : around;
      for (const Value operand : op.operands) varies |= levels[ir::index_of(operand)];
      for (const Value result : op.results) levels[ir::index_of(result)] = varies;
      if (op.is<ir::Parallel>() || op.is<ir::For>()) visit_loop(op, site, around);
      if (op.is<ir::If>()) visit_branches(op, site, around);
    }
  }

  void visit_loop(const Op& loop, Site site, Levels around) {
    if (loop.is<ir::Parallel>()) site.parallel = &loop;
    for (const Value parameter : loop.body().parameters) {
      const bool is_index = loop.is<ir::Parallel>() || parameter == ir::LoopOp(loop).index();
      const Levels own = level(site.indices.size());
      if (is_index) {
        site.indices.push_back(parameter);
        around |= own;
      }
      levels[ir::index_of(parameter)] = is_index ? own : around;
    }
    visit(loop.body(), std::move(site), around);
  }

  void visit_branches(const Op& choice, Site site, Levels around) {
    site.branches.push_back({&choice, true});
    visit(ir::IfOp(choice).then(), site, around);
    site.branches.back().is_first = false;
    visit(ir::IfOp(choice).otherwise(), std::move(site), around);
  }

  const ir::Kernel& kernel;
  int input;
  int output;
  std::vector<Levels> levels;  ///< by value
  std::vector<Site> loads;
  std::vector<Site> stores;
};

class PairTest {
 public:
  PairTest(const Survey& survey, IndexBounds& bounds, const Site& load, const Site& store)
      : survey_(survey), bounds_(bounds), load_(load), store_(store) {
    const auto shared_end = std::ranges::mismatch(load.indices, store.indices).in1;
    shared_ = std::min<std::size_t>(shared_end - load.indices.begin(), kMostLevels);
    for (int axis = 0; axis < std::ssize(load.op->access()->subscripts); ++axis) {
      std::optional<IndexRange> loaded = bounds.range(*load.op, axis);
      std::optional<IndexRange> stored = bounds.range(*store.op, axis);
      if (loaded && stored) axes_.push_back({std::move(*loaded), std::move(*stored)});
    }
  }

  bool is_safe() {
    if (load_.parallel != store_.parallel) return load_.order < store_.order || is_disjoint();
    const std::size_t first_loop = load_.parallel->operands.size();
    for (std::size_t depth = 0; depth < shared_; ++depth) {
      if (!is_equal(depth)) find_equal_indices();
      if (is_equal(depth)) continue;
      if (depth < first_loop || !is_trip_no_later(depth)) return is_disjoint();
      equal_ |= level(depth);  // An earlier trip is safe, so only the same one is left.
    }
    const bool is_too_deep = shared_ == kMostLevels;
    return !is_too_deep && (load_.order < store_.order || are_alternatives() || is_disjoint());
  }

 private:
  struct Axis {
    IndexRange loaded;
    IndexRange stored;
  };

  bool is_equal(std::size_t depth) const { return (equal_ & level(depth)) != 0; }
  bool is_fixed(Value value) const { return (survey_.levels[ir::index_of(value)] & ~equal_) == 0; }
  /// Whether it has one value in both executions.
  bool is_fixed(const Polynomial& sum) const {
    return std::ranges::all_of(sum.atoms(), [&](Value atom) { return is_fixed(atom); });
  }

  void find_equal_indices() {
    for (Levels before = ~equal_; before != equal_;) {
      before = equal_;
      for (std::size_t depth = 0; depth < shared_; ++depth) {
        const Value index = load_.indices[depth];
        const auto tells = [&](const Axis& axis) { return tells_apart(axis, index); };
        if (!is_equal(depth) && (std::ranges::any_of(axes_, tells) || has_one_value(index))) equal_ |= level(depth);
      }
    }
  }

  // Its count is 1, at least wherever both the load and the store run.
  bool has_one_value(Value index) {
    const Polynomial count = *bounds_.count_of(index);
    const auto is_ruled_out = [&](const Branch& branch) {
      return bounds_.truth_if_repeated(ir::IfOp(*branch.choice).condition(), index) == !branch.is_first;
    };
    return is_fixed(count) && (bounds_.is_at_most(count, 1) || std::ranges::any_of(load_.branches, is_ruled_out) ||
                               std::ranges::any_of(store_.branches, is_ruled_out));
  }

  /// How far the store moves along the axis with each step of `index`, if that is the same in both executions.
  std::optional<Polynomial> stride_of(const Axis& axis, Value index) const {
    Polynomial stride = axis.stored.first.divide(index).first;
    if (stride.constant() == 0 || !stride.is_small() || !is_fixed(stride)) return std::nullopt;
    return stride;
  }

  bool tells_apart(const Axis& axis, Value index) {
    const std::optional<Polynomial> stride = stride_of(axis, index);
    const auto is_run = [&](const Polynomial& width) {
      return is_not_ahead(axis.loaded, axis.stored, index, *stride, width) &&
             is_not_ahead(axis.stored, axis.loaded, index, *stride, width);
    };
    return stride && (is_run(*stride) || is_run(0 - *stride));
  }

  bool is_trip_no_later(std::size_t depth) {
    const Value index = load_.indices[depth];
    return std::ranges::any_of(axes_, [&](const Axis& axis) {
      const std::optional<Polynomial> stride = stride_of(axis, index);
      if (!stride) return false;
      if (bounds_.is_at_most(1, *stride)) return is_not_ahead(axis.loaded, axis.stored, index, *stride, *stride);
      return bounds_.is_at_most(*stride, -1) && is_not_ahead(axis.stored, axis.loaded, index, *stride, 0 - *stride);
    });
  }

  // Looks for a fixed `base` such that `a` starts at `base + stride * index` or later, and `b` ends within `width` of
  // that. Where they meet, `stride * index` is then less in `a`'s execution than `width` more than in `b`'s.
  bool is_not_ahead(const IndexRange& a, const IndexRange& b, Value index, const Polynomial& stride,
                    const Polynomial& width) {
    const Polynomial offset = stride * Polynomial(index);
    Polynomial base = extreme(a.first - offset, true);
    for (const Value atom : base.atoms()) {
      if (!is_fixed(atom)) base = base.divide(atom).second;
    }
    const auto ends_within = [&](const Polynomial& end) { return bounds_.is_at_most(end, base + offset + width); };
    return bounds_.is_at_most(base + offset, a.first) && std::ranges::any_of(b.ends, ends_within);
  }

  /// A lower or an upper bound, without as many as possible of the loop indices that may differ.
  Polynomial extreme(Polynomial sum, bool is_lower) {
    for (const Value atom : sum.atoms()) {
      const std::optional<Polynomial> count = bounds_.count_of(atom);
      const auto [factor, rest] = sum.divide(atom);
      if (!count || is_fixed(atom) || !sum.is_small() || std::ranges::count(factor.atoms(), atom) != 0) continue;
      const bool rises = bounds_.is_at_most(0, factor);
      if (rises || bounds_.is_at_most(factor, 0)) sum = rises == is_lower ? rest : factor * (*count - 1) + rest;
    }
    return sum;
  }

  bool is_disjoint() {
    const auto is_before = [&](const IndexRange& a, const IndexRange& b) {
      const Polynomial first = extreme(b.first, true);
      return is_fixed(first) && std::ranges::any_of(a.ends, [&](const Polynomial& end) {
               const Polynomial last_end = extreme(end, false);
               return is_fixed(last_end) && bounds_.is_at_most(last_end, first);
             });
    };
    return std::ranges::any_of(axes_, [&](const Axis& axis) {
      return is_before(axis.loaded, axis.stored) || is_before(axis.stored, axis.loaded);
    });
  }

  bool are_alternatives() const {
    const auto is_same = [](const Branch& a, const Branch& b) {
      return a.choice == b.choice && a.is_first == b.is_first;
    };
    const auto [a, b] = std::ranges::mismatch(load_.branches, store_.branches, is_same);
    return a != load_.branches.end() && b != store_.branches.end() && a->choice == b->choice;
  }

  const Survey& survey_;
  IndexBounds& bounds_;
  const Site& load_;
  const Site& store_;
  std::size_t shared_ = 0;  // the levels that are around both
  std::vector<Axis> axes_;
  Levels equal_ = 0;
};

}  // namespace

bool is_safe_in_place(const ir::Kernel& kernel, int input, int output) {
  // The subscripts of a view say nothing of those of the other tensor.
  const auto is_view = [&](const ir::Tensor& one) {
    return one.view && (one.parameter == input || one.parameter == output);
  };
  if (std::ranges::any_of(kernel.tensors, is_view)) return false;
  const Survey survey(kernel, input, output);
  IndexBounds bounds(kernel);
  for (const Site& load : survey.loads) {
    for (const Site& store : survey.stores) {
      if (!bounds.has_steps_left() || !PairTest(survey, bounds, load, store).is_safe()) return false;
    }
  }
  return true;
}

}  // namespace kiln
