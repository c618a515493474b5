// The rules of reductions and scans. With y[t] = op(y[t - 1], x[t]), let J[t] and K[t] be the Jacobians of `op` with
// respect to its two arguments, and u[t] the cotangent that step t hands to the one before:
//
//     u[t]  = J[t]^T (dy[t] + u[t + 1])
//     dx[t] = K[t]^T (dy[t] + u[t + 1])
//
// The first line is a scan of affine maps, the other way. A reduction is the last element of a scan, so its cotangent
// is where that one starts.

#include <utility>

#include "compiler/gradient/adjoint.h"
#include "compiler/gradient/identities.h"
#include "compiler/ir/operands.h"
#include "runtime/support/scoped.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Cotangents = std::vector<std::optional<Cotangent>>;

Shape with_extent(Shape shape, int axis, int extent) {
  shape[axis] = extent;
  return shape;
}

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// Whether a new value may differ along a chain of tiles.
bool may_depend_on(const Emitter& e, Value value, Value index, const Values& indices, int depth = 8) {
  const Op* op = e.maker_of(value);
  if (op == nullptr) return value == index || std::ranges::count(indices, value) == 0;
  return e.depth_of(value) > 0 && (depth == 0 || std::ranges::any_of(op->operands, [&](Value operand) {
                                     return may_depend_on(e, operand, index, indices, depth - 1);
                                   }));
}

// One fold, with its operands as they were last copied.
class Fold {
 public:
  Fold(Adjoint& a, const Op& op)
      : a_(a),
        e_(a.e),
        op_(op),
        fold_(op),
        count_(op.results.size()),
        axis_(fold_.axis()),
        shape_(a.old.type_of(op.source()).shape),
        kind_(op.is<ir::Scan>() ? *op.as<ir::Scan>() : ir::Scan{.axis = axis_, .across = ir::chain_of(op)}) {
    if (kind_.across) live_ = e_.positions_below(shape_, axis_, a[fold_.live()]);
  }

  // What comes before each position.
  Values prefixes() {
    const Values first = inits();
    Values before = a_.first_prefixes.contains(&op_) ? resume_from_tables()
                                                     : scan_exclusively(a_.all(fold_.inputs()), first, kind_.across);
    for (std::size_t i = 0; i < count_ && op_.is<ir::Scan>(); ++i)
      before[i] = a_.saved_outputs.reload_prefix(op_, i, spread(first[i])).value_or(before[i]);
    return before;
  }

  // Gives the prefixes, and keeps each tile's first. Then the adjoint's only chain runs backwards, and takes one pass.
  Values keep_first_prefix() {
    Values all = scan_exclusively(a_.all(fold_.inputs()), inits(), kind_.across);
    if (!two_sided_identity(a_.old, fold_.combiner())) return all;
    std::vector<int>& tables = a_.first_prefixes[&op_];
    for (const Value before : all) {
      const Value line = first_position_of(before);
      tables.push_back(e_.add_table("prefixes", {a_.iterations}, e_.type_of(line)));
      e_.store(tables.back(), e_.place_in_table({a_.iteration}, e_.shape_of(line)), line);
    }
    return all;
  }

  // The combiner, on whole tiles.
  Values step(Values before) {
    const Values inputs = a_.all(fold_.inputs());
    before.insert(before.end(), inputs.begin(), inputs.end());
    Values after = a_.copy_for(Adjoint::Purpose::Replay, fold_.combiner(), before);
    for (std::size_t i = 0; i < count_; ++i) {
      after[i] = e_.broadcast(live_ ? e_.apply(Select, {*live_, after[i], before[i]}) : after[i], shape_);
    }
    return after;
  }

  void reverse() {
    Cotangents given;
    bool is_plain = op_.is<ir::Reduce>();
    for (std::size_t i = 0; i < count_; ++i) {
      given.push_back(a_.take(op_.results[i]));
      if (!given[i]) continue;
      is_plain &= plain_operation(a_.old, fold_.combiner(), i).has_value();
      if (op_.is<ir::Reduce>()) given[i] = total_of_chain(reshaped(e_, *given[i], with_extent(shape_, axis_, 1)));
    }
    if (std::ranges::none_of(given, [](const auto& g) { return g.has_value(); })) return;
    if (!is_plain) return reverse_as_scan(given);
    for (std::size_t i = 0; i < count_; ++i) {
      if (given[i]) reverse_plain(i, *given[i]);
    }
  }

 private:
  Values inits() {
    if (kind_.has_init) return a_.all(fold_.inits());
    Values identity;
    const std::vector<Bits> all = *left_identity(a_.old, fold_.combiner());
    for (const Bits bits : all) {
      const DType type = a_.old.type_of(fold_.inputs()[identity.size()]).dtype;
      identity.push_back(e_.broadcast(e_.literal(type, bits), without_axis(shape_, axis_)));
    }
    return identity;
  }

  Values scan_exclusively(Values operands, const Values& first, std::optional<int> across) {
    const std::vector<ir::Type> types = e_.types_of(operands);
    operands.insert(operands.end(), first.begin(), first.end());
    if (across) operands.push_back(a_[fold_.live()]);
    const ir::Scan kind{.axis = axis_, .reverse = kind_.reverse, .exclusive = true, .has_init = true, .across = across};
    return e_.emit(kind, operands, types, {a_.copy_combiner(op_)});
  }

  Values resume_from_tables() {
    const std::vector<Bits> identity = *two_sided_identity(a_.old, fold_.combiner());
    Values items;
    Values first;
    for (std::size_t i = 0; i < count_; ++i) {
      const Value item = a_[fold_.inputs()[i]];
      items.push_back(e_.apply(Select, {*live_, item, e_.literal(e_.type_of(item).dtype, identity[i])}));
      first.push_back(
          e_.load(a_.first_prefixes.at(&op_)[i], e_.place_in_table({a_.iteration}, without_axis(shape_, axis_))));
    }
    return scan_exclusively(items, first, std::nullopt);
  }

  Value first_position_of(Value tile) {
    std::vector<int> offsets(shape_.size());
    offsets[axis_] = kind_.reverse ? shape_[axis_] - 1 : 0;
    return e_.reshape(e_.slice(tile, offsets, with_extent(shape_, axis_, 1)), without_axis(shape_, axis_));
  }

  Value spread(Value line) { return e_.broadcast(e_.reshape(line, with_extent(shape_, axis_, 1)), shape_); }

  ir::ParallelOp<const Op> parallel() const { return ir::ParallelOp(a_.places.parallel_around(op_)); }

  // Whether a mask may differ between two positions of one line.
  bool varies_along_line(Value holds) const {
    if (varies_along(e_, holds, axis_)) return true;
    return kind_.across &&
           may_depend_on(e_, holds, a_[parallel().index(*kind_.across)], a_.all(parallel().op.body().parameters));
  }

  Values reduce(Values tiles, const Emitter::Body& combine, Value live) {
    std::vector<ir::Type> types = e_.types_of(tiles);
    for (ir::Type& type : types) type.shape = without_axis(type.shape, axis_);
    const Region combiner = e_.combiner(tiles, combine);
    if (kind_.across) tiles.push_back(live);
    return e_.emit(ir::Reduce{axis_, kind_.across}, tiles, types, {combiner});
  }

  // Every iteration of a chain got the result, and has a cotangent for it.
  Cotangent total_of_chain(Cotangent g) {
    if (!kind_.across) return g;
    g = without_masks(e_, g, [&](Value holds) { return varies_along_line(holds); });
    const auto plus = [&](const Values& pair) { return Values{e_.apply(Add, pair)}; };
    g.value = e_.reshape(reduce({g.value}, plus, e_.integer(1))[0], e_.shape_of(g.value));
    return g;
  }

  // The extreme is found again with its position, and not by comparing it with the elements: a later launch may work
  // those out again, and round them otherwise.
  Value is_first_extreme(Value x, ScalarOp operation) {
    Value position = e_.positions(shape_, axis_);
    if (kind_.across) {
      const Value start = e_.apply(Mul, a_[parallel().index(*kind_.across)], shape_[axis_]);
      position = e_.apply(Add, {e_.convert(position, DType::I64), start});
    }
    const auto better = [&](const Values& two) {
      const Value wins = operation == Max ? e_.apply(Lt, {two[0], two[2]}) : e_.apply(Lt, {two[2], two[0]});
      return Values{e_.apply(operation, {two[0], two[2]}), e_.apply(Select, {wins, two[3], two[1]})};
    };
    const Value winner = reduce({x, e_.broadcast(position, shape_)}, better, live_ ? a_[fold_.live()] : Value{})[1];
    return e_.apply(Eq, {position, spread(winner)});
  }

  void reverse_plain(std::size_t i, Cotangent g) {
    const Value x = fold_.inputs()[i];
    const ScalarOp operation = *plain_operation(a_.old, fold_.combiner(), i);
    g.value = e_.broadcast(g.value, shape_);
    if (operation != Add) g = only_where(e_, g, is_first_extreme(a_[x], operation));
    a_.add(x, live_ ? only_where(e_, g, *live_) : g);
  }

  // From the cotangents of a step's results, those of its earlier element and then of its later one.
  Cotangents pull_back(const Cotangents& after) {
    const Region& combiner = fold_.combiner();
    for (std::size_t i = 0; i < count_; ++i) {
      if (!after[i]) continue;
      a_.add(combiner.yields[i], live_ ? only_where(e_, *after[i], *live_) : *after[i]);
    }
    a_.reverse(combiner);
    Cotangents both;
    for (const Value parameter : combiner.parameters) both.push_back(a_.take(parameter));
    return both;
  }

  // J^T, row by row, for the items that pass a cotangent on.
  Values transposed_jacobian(const std::vector<std::size_t>& items, DType type) {
    Values matrix(items.size() * items.size());
    for (std::size_t column = 0; column < items.size(); ++column) {
      const DType own = a_.old.type_of(op_.results[items[column]]).dtype;
      Cotangents unit(count_);
      unit[items[column]] = {e_.broadcast(e_.number(own, 1), shape_)};
      const Cotangents pulled = pull_back(unit);
      for (std::size_t row = 0; row < items.size(); ++row) {
        Value entry = e_.zeros({type, shape_});
        if (std::optional<Cotangent> g = pulled[items[row]]) {
          std::erase_if(g->masks, [&](const Mask& mask) { return mask.holds == live_; });
          entry = e_.convert(applied(e_, *g).value, type);
        }
        // A position that is not live hands on what it gets.
        if (live_) entry = e_.apply(Select, {*live_, entry, e_.number(type, row == column ? 1 : 0)});
        matrix[row * items.size() + column] = entry;
      }
    }
    return matrix;
  }

  // Row `row` of a square matrix, times every `stride`th of `terms`.
  Value row_times(std::span<const Value> matrix, std::size_t size, std::size_t row, std::span<const Value> terms,
                  std::size_t stride = 1) {
    std::optional<Value> total;
    for (std::size_t k = 0; k < size; ++k) {
      const Value entry = matrix[row * size + k];
      // A slope of 0 also ends a product of slopes that has overflowed.
      const Value term = e_.keeps_zeros ? e_.masked(terms[k * stride], e_.is_nonzero(entry)) : terms[k * stride];
      total = e_.scale(term, entry, total);
    }
    return *total;
  }

  // Runs u -> matrix u + offset the other way from `start`, and gives the u that reaches each position.
  Values scan_back(Values matrix, const Values& offset, const Values& start) {
    const std::size_t size = offset.size();
    if (size == 1 && e_.is_all(matrix[0], 1)) matrix.clear();
    const std::size_t entries = matrix.size();
    Values operands = matrix;
    operands.insert(operands.end(), offset.begin(), offset.end());
    const std::vector<ir::Type> types = e_.types_of(operands);
    const Region compose = e_.combiner(operands, [&](const Values& two) {
      if (entries == 0) return Values{e_.apply(Add, two)};
      const std::span earlier = std::span(two).first(types.size());
      const std::span later = std::span(two).subspan(types.size());
      Values both;
      for (std::size_t i = 0; i < entries; ++i)
        both.push_back(row_times(later, size, i / size, earlier.subspan(i % size), size));
      for (std::size_t i = 0; i < size; ++i)
        both.push_back(e_.apply(Add, {row_times(later, size, i, earlier.subspan(entries)), later[entries + i]}));
      return both;
    });
    for (std::size_t i = 0; i < entries; ++i)
      operands.push_back(
          e_.broadcast(e_.number(types[0].dtype, i / size == i % size ? 1 : 0), without_axis(shape_, axis_)));
    operands.insert(operands.end(), start.begin(), start.end());
    if (kind_.across) operands.push_back(e_.integer(shape_[axis_]));
    const ir::Scan back{
        .axis = axis_, .reverse = !kind_.reverse, .exclusive = true, .has_init = true, .across = kind_.across};
    const Values results = e_.emit(back, operands, types, {compose});
    return {results.end() - std::ssize(offset), results.end()};
  }

  // The masks that all the cotangents have, along whole lines. It applies the others.
  std::vector<Mask> take_shared_masks(Cotangents& given) {
    std::vector<Mask> shared;
    for (std::optional<Cotangent>& g : given) {
      if (!g) continue;
      g = without_masks(e_, *g, [&](Value holds) {
        return varies_along_line(holds) ||
               std::ranges::any_of(given, [&](const auto& other) { return other && !other->has_mask(holds); });
      });
      shared = with_value(*g, g->value).masks;
    }
    return shared;
  }

  void reverse_as_scan(Cotangents given) {
    step(op_.is<ir::Scan>() ? a_.prefixes.at(&op_) : prefixes());
    std::vector<std::size_t> items;
    DType type = DType::F32;
    for (std::size_t i = 0; i < count_; ++i) {
      if (!passes_cotangent_on(i, given)) continue;
      items.push_back(i);
      if (a_.old.type_of(op_.results[i]).dtype == DType::F64) type = DType::F64;
    }
    const std::vector<Mask> masks = take_shared_masks(given);
    const Values matrix = transposed_jacobian(items, type);
    const Value zeros = e_.zeros({type, shape_});
    Values own;
    for (const std::size_t i : items) own.push_back(given[i] ? e_.convert(given[i]->value, type) : zeros);

    const bool is_inclusive = op_.is<ir::Scan>() && !kind_.exclusive;
    const Shape line = without_axis(shape_, axis_);
    Values offset;
    Values start;
    for (std::size_t row = 0; row < items.size(); ++row) {
      offset.push_back(is_inclusive ? row_times(matrix, items.size(), row, own) : kind_.exclusive ? own[row] : zeros);
      start.push_back(op_.is<ir::Reduce>() && given[items[row]] ? e_.reshape(own[row], line) : e_.zeros({type, line}));
    }
    const Values handed_back = scan_back(matrix, offset, start);

    Cotangents after(count_);
    const auto as_cotangent = [&](std::size_t row, Value value) {
      return Cotangent{e_.convert(value, a_.old.type_of(op_.results[items[row]]).dtype), masks};
    };
    for (std::size_t row = 0; row < items.size(); ++row) {
      after[items[row]] = as_cotangent(row, is_inclusive ? e_.add(own[row], handed_back[row]) : handed_back[row]);
      if (!kind_.has_init) continue;
      const Value leaving = e_.add(offset[row], row_times(matrix, items.size(), row, handed_back));
      a_.add(fold_.inits()[items[row]], at_first_position(as_cotangent(row, leaving)));
    }
    const Cotangents pulled = pull_back(after);
    for (std::size_t i = 0; i < count_; ++i) {
      if (pulled[count_ + i]) a_.add(fold_.inputs()[i], *pulled[count_ + i]);
    }
  }

  // Whether item `i` of the running value has a cotangent: one is given, or an item that has one is made from it.
  bool passes_cotangent_on(std::size_t i, const Cotangents& given) const {
    const Region& combiner = fold_.combiner();
    Values roots;
    std::vector<bool> is_reached(count_);
    const auto reach = [&](std::size_t item) {
      if (!is_reached[item] && a_.wants(combiner.parameters[item])) roots.push_back(combiner.yields[item]);
      is_reached[item] = a_.wants(combiner.parameters[item]);
    };
    for (std::size_t item = 0; item < count_; ++item) {
      if (given[item]) reach(item);
    }
    while (!roots.empty()) {
      slice_of(a_.places.defs, std::exchange(roots, {}), [&](Value value) {
        const auto item =
            static_cast<std::size_t>(std::ranges::find(combiner.parameters, value) - combiner.parameters.begin());
        if (item < count_) reach(item);
        return item == 2 * count_ && a_.wants(value) ? Step::Follow : Step::Stop;
      });
    }
    return is_reached[i];
  }

  Cotangent at_first_position(Cotangent g) {
    g.value = e_.reshape(first_position_of(g.value), with_extent(shape_, axis_, 1));
    g = reshaped(e_, g, without_axis(shape_, axis_));
    if (!kind_.across) return g;
    const Value first = kind_.reverse ? e_.apply(Sub, a_[parallel().count(*kind_.across)], 1) : e_.integer(0);
    return only_where(e_, g, e_.apply(Eq, {a_[parallel().index(*kind_.across)], first}));
  }

  Adjoint& a_;
  Emitter& e_;
  const Op& op_;
  ir::FoldOp<const Op> fold_;
  std::size_t count_;
  int axis_;
  Shape shape_;
  ir::Scan kind_;
  std::optional<Value> live_;
};

}  // namespace

// One scan serves both the results and the rule.
void record_scan(Adjoint& a, const Op& scan) {
  Fold fold(a, scan);
  const bool is_rerun = a.purpose == Adjoint::Purpose::Rerun;
  const Scoped purpose(a.purpose, Adjoint::Purpose::Replay);
  const Values before = a.prefixes[&scan] = is_rerun ? fold.keep_first_prefix() : fold.prefixes();
  a.bind(scan.results, scan.as<ir::Scan>()->exclusive ? before : fold.step(before));
}

void reverse_fold(Adjoint& a, const Op& fold) {
  const Scoped purpose(a.purpose, Adjoint::Purpose::Replay);
  if (a.activity.has_active_result(fold)) Fold(a, fold).reverse();
}

}  // namespace kiln::gradient
