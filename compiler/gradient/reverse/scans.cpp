// The general rule of a fold. With y[t] = op(y[t - 1], x[t]), let J[t] and K[t] be the Jacobians of `op` with
// respect to its two arguments, and u[t] the cotangent that step t hands to the one before:
//
//     u[t]  = J[t]^T (dy[t] + u[t + 1])
//     dx[t] = K[t]^T (dy[t] + u[t + 1])
//
// The first line is a scan of affine maps, the other way. A reduction is the last element of a scan, so its cotangent
// is where that one starts.

#include <map>
#include <set>
#include <utility>

#include "compiler/gradient/reverse/fold.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;
using Cotangents = Fold::Cotangents;
using Items = std::vector<std::size_t>;

// Those of the running value that have a cotangent: one is given, or an item that has one is made from them.
Items items_with_cotangents(const Fold& f, const Cotangents& given) {
  const Region& combiner = f.operands.combiner();
  Values roots;
  std::set<std::size_t> reached;
  const auto reach = [&](std::size_t item) {
    if (f.a.wants(combiner.parameters[item]) && reached.insert(item).second) roots.push_back(combiner.yields[item]);
  };
  for (std::size_t item = 0; item < f.items; ++item) {
    if (given[item]) reach(item);
  }
  while (!roots.empty()) {
    slice_of(f.a.places.defs, std::exchange(roots, {}), [&](Value value) {
      const auto item =
          static_cast<std::size_t>(std::ranges::find(combiner.parameters, value) - combiner.parameters.begin());
      if (item < f.items) reach(item);
      return item == 2 * f.items && f.a.wants(value) ? Step::Follow : Step::Stop;
    });
  }
  return {reached.begin(), reached.end()};
}

// The masks that all the cotangents have, along whole lines. It applies the others.
std::vector<Mask> take_shared_masks(const Fold& f, Cotangents& given) {
  std::vector<Mask> shared;
  for (std::optional<Cotangent>& g : given) {
    if (!g) continue;
    g = without_masks(f.e, *g, [&](Value holds) {
      return f.varies_along_line(holds) ||
             std::ranges::any_of(given, [&](const auto& other) { return other && !other->has_mask(holds); });
    });
    shared = with_value(*g, g->value).masks;
  }
  return shared;
}

// From the cotangents of a step's results, those of its earlier element and then of its later one.
Cotangents pull_back(const Fold& f, const Cotangents& after) {
  const Region& combiner = f.operands.combiner();
  for (std::size_t i = 0; i < f.items; ++i) {
    if (after[i]) f.a.add(combiner.yields[i], f.where_live(*after[i]));
  }
  f.a.reverse(combiner);
  Cotangents both;
  for (const Value parameter : combiner.parameters) both.push_back(f.a.take(parameter));
  return both;
}

// By row and column, the entries that may be other than 0. The whole diagonal is among them.
using Matrix = std::map<std::pair<std::size_t, std::size_t>, Value>;

// J^T, with every entry that a product of such matrices may have.
Matrix transposed_jacobian(const Fold& f, const Items& items, DType type) {
  Emitter& e = f.e;
  const Value zeros = e.zeros({type, f.shape});
  Matrix matrix;
  for (std::size_t column = 0; column < items.size(); ++column) {
    const DType own = f.a.old.type_of(f.op.results[items[column]]).dtype;
    Cotangents unit(f.items);
    unit[items[column]] = {e.broadcast(e.number(own, 1), f.shape)};
    const Cotangents pulled = pull_back(f, unit);
    for (std::size_t row = 0; row < items.size(); ++row) {
      std::optional<Cotangent> g = pulled[items[row]];
      if (!g && row != column) continue;
      if (g) std::erase_if(g->masks, [&](const Mask& mask) { return mask.holds == f.live; });
      const Value entry = g ? e.convert(applied(e, *g).value, type) : zeros;
      // A position that is not live hands on what it gets.
      matrix[{row, column}] = f.live ? e.apply(Select, {*f.live, entry, e.number(type, row == column ? 1 : 0)}) : entry;
    }
  }
  for (std::size_t via = 0; via < items.size(); ++via) {
    for (const auto& [into, entry] : Matrix(matrix)) {
      for (std::size_t column = 0; into.second == via && column < items.size(); ++column) {
        if (matrix.contains({via, column})) matrix.try_emplace({into.first, column}, zeros);
      }
    }
  }
  return matrix;
}

// A row of the matrix, times a column whose entries `term` gives, if it has them.
template <typename Term>
Value row_times(Emitter& e, const Matrix& matrix, std::size_t row, const Term& term) {
  std::optional<Value> total;
  for (const auto& [place, entry] : matrix) {
    const std::optional<Value> factor = place.first == row ? std::optional(term(place.second)) : std::nullopt;
    // A slope of 0 also ends a product of slopes that has overflowed.
    if (factor) total = e.scale(e.keeps_zeros ? e.masked(*factor, e.is_nonzero(entry)) : *factor, entry, total);
  }
  return *total;
}

Value row_times(Emitter& e, const Matrix& matrix, std::size_t row, const Values& column) {
  return row_times(e, matrix, row, [&](std::size_t k) { return column[k]; });
}

// The step u -> matrix u + offset. As an element of a scan, it is the entries and then the offset.
struct Affine {
  Matrix matrix;
  Values offset;

  Values flattened() const {
    Values all;
    for (const auto& [place, entry] : matrix) all.push_back(entry);
    all.insert(all.end(), offset.begin(), offset.end());
    return all;
  }

  Affine with_values(std::span<const Value> all) const {
    Affine other{matrix, {all.end() - std::ssize(offset), all.end()}};
    for (auto next = all.begin(); auto& [place, entry] : other.matrix) entry = *next++;
    return other;
  }
};

Affine compose(Emitter& e, const Affine& earlier, const Affine& later) {
  Affine both = later;
  for (auto& [place, entry] : both.matrix) {
    entry = row_times(e, later.matrix, place.first, [&, column = place.second](std::size_t k) {
      const auto found = earlier.matrix.find({k, column});
      return found != earlier.matrix.end() ? std::optional(found->second) : std::nullopt;
    });
  }
  for (std::size_t row = 0; row < both.offset.size(); ++row)
    both.offset[row] = e.apply(Add, {row_times(e, later.matrix, row, earlier.offset), later.offset[row]});
  return both;
}

// Runs the steps the other way from `start`, and gives the u that reaches each position.
Values scan_back(const Fold& f, Affine steps, const Values& start) {
  Emitter& e = f.e;
  const bool is_sum = start.size() == 1 && e.is_all(steps.matrix.at({0, 0}), 1);
  if (is_sum) steps.matrix.clear();
  Values operands = steps.flattened();
  const std::vector<ir::Type> types = e.types_of(operands);
  const Region combiner = e.combiner(operands, [&](const Values& two) {
    if (is_sum) return Values{e.apply(Add, two)};
    const std::span all(two);
    return compose(e, steps.with_values(all.first(types.size())), steps.with_values(all.last(types.size())))
        .flattened();
  });
  for (const auto& [place, entry] : steps.matrix)
    operands.push_back(e.broadcast(e.number(types[0].dtype, place.first == place.second ? 1 : 0), f.lines()));
  operands.insert(operands.end(), start.begin(), start.end());
  if (f.kind.across) operands.push_back(e.integer(f.shape[f.axis]));
  const ir::Scan back{
      .axis = f.axis, .reverse = !f.kind.reverse, .exclusive = true, .has_init = true, .across = f.kind.across};
  return steps.with_values(e.emit(back, operands, types, {combiner})).offset;
}

Cotangent at_first_position(const Fold& f, Cotangent g) {
  Emitter& e = f.e;
  g.value = e.reshape(f.first_position_of(g.value), f.lines_with_axis());
  g = reshaped(e, g, f.lines());
  if (!f.kind.across) return g;
  const Value first = f.kind.reverse ? e.apply(Sub, f.a[f.parallel().count(*f.kind.across)], 1) : e.integer(0);
  return only_where(e, g, e.apply(Eq, {f.chain_index(), first}));
}

}  // namespace

void reverse_as_scan(const Fold& f, Cotangents given) {
  Emitter& e = f.e;
  step_from(f, f.op.is<ir::Scan>() ? f.a.prefixes.at(&f.op) : prefixes_of(f));
  const Items items = items_with_cotangents(f, given);
  const auto type_of = [&](std::size_t item) { return f.a.old.type_of(f.op.results[item]).dtype; };
  const DType type = std::ranges::count(items, DType::F64, type_of) != 0 ? DType::F64 : DType::F32;
  const std::vector<Mask> masks = take_shared_masks(f, given);
  const Matrix matrix = transposed_jacobian(f, items, type);
  const Value zeros = e.zeros({type, f.shape});
  Values own;
  for (const std::size_t i : items) own.push_back(given[i] ? e.convert(given[i]->value, type) : zeros);

  const bool is_inclusive = f.op.is<ir::Scan>() && !f.kind.exclusive;
  Values offset;
  Values start;
  for (std::size_t row = 0; row < items.size(); ++row) {
    offset.push_back(is_inclusive ? row_times(e, matrix, row, own) : f.kind.exclusive ? own[row] : zeros);
    start.push_back(f.op.is<ir::Reduce>() && given[items[row]] ? e.reshape(own[row], f.lines())
                                                               : e.zeros({type, f.lines()}));
  }
  const Values handed_back = scan_back(f, {matrix, offset}, start);

  Cotangents after(f.items);
  for (std::size_t row = 0; row < items.size(); ++row) {
    const auto as_cotangent = [&](Value value) { return Cotangent{e.convert(value, type_of(items[row])), masks}; };
    after[items[row]] = as_cotangent(is_inclusive ? e.add(own[row], handed_back[row]) : handed_back[row]);
    const Value leaving = e.add(row_times(e, matrix, row, handed_back), offset[row]);
    // The scan back has worked this out on its way, and the slope of a decay such as exp(x) asks for it again.
    if (items.size() == 1 && is_inclusive) e.note_product(after[items[0]]->value, matrix.at({0, 0}), leaving);
    if (f.kind.has_init) f.a.add(f.operands.inits()[items[row]], at_first_position(f, as_cotangent(leaving)));
  }
  const Cotangents pulled = pull_back(f, after);
  for (std::size_t i = 0; i < f.items; ++i) {
    if (pulled[f.items + i]) f.a.add(f.operands.inputs()[i], *pulled[f.items + i]);
  }
}

}  // namespace kiln::gradient
