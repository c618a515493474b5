#include "compiler/passes/monoid.h"

#include <algorithm>

#include "compiler/analysis/combiner.h"

namespace kiln {

using enum ScalarOp;
using ir::Builder;
using ir::Value;

ir::Region skipping(ir::Kernel& kernel, const ir::Region& combiner, ir::Position position) {
  ir::Region region;
  Builder builder(kernel, region, position);
  const std::size_t count = combiner.yields.size();
  std::vector<Value> items;
  std::vector<Value> counts;
  for (const Value parameter : combiner.parameters) {
    items.push_back(builder.parameter(builder.type_of(parameter)));
    if (items.size() % count == 0) counts.push_back(builder.parameter({DType::Bool, {}}));
  }
  region.yields = builder.inline_region(combiner, items);
  for (std::size_t i = 0; i < count; ++i) {
    const Value with_later = builder.apply(Select, {counts[0], region.yields[i], items[count + i]});
    region.yields[i] = builder.apply(Select, {counts[1], with_later, items[i]});
  }
  region.yields.push_back(builder.apply(Or, counts));
  return region;
}

Monoid::Monoid(ir::Kernel& kernel, const ir::Region& combiner, ir::Position position) {
  const std::optional<std::vector<Bits>> known = identity_of(kernel, combiner);
  combiner_ = known ? combiner : skipping(kernel, combiner, position);
  identity_ = known.value_or(std::vector<Bits>(combiner_.yields.size()));
  for (const Value item : combiner_.yields) types_.push_back(kernel.type_of(item).dtype);
}

std::vector<ir::Type> Monoid::types(const ir::Shape& shape) const {
  std::vector<ir::Type> all;
  for (const DType type : types_) all.push_back({type, shape});
  return all;
}

Monoid::Element Monoid::element(Builder& builder, std::vector<Value> items, Value counts) const {
  counts = builder.broadcast(counts, builder.type_of(items[0]).shape);
  if (items.size() < types_.size()) {
    items.push_back(counts);
  } else {
    for (std::size_t i = 0; i < items.size(); ++i)
      items[i] = builder.apply(Select, {counts, items[i], builder.literal(types_[i], identity_[i])});
  }
  return items;
}

Monoid::Element Monoid::identity(Builder& builder, const ir::Shape& shape) const {
  Element items;
  for (std::size_t i = 0; i < types_.size(); ++i)
    items.push_back(builder.broadcast(builder.literal(types_[i], identity_[i]), shape));
  return items;
}

// A combiner takes scalars. A scan of one position, from an init, applies it to whole tiles.
Monoid::Element Monoid::combine(Builder& builder, Element earlier, Element later) const {
  const ir::Shape shape = builder.type_of(earlier[0]).shape;
  ir::Shape row = shape;
  row.insert(row.begin(), 1);
  for (Value& item : later) item = builder.reshape(item, row);
  later.insert(later.end(), earlier.begin(), earlier.end());
  Element both = builder.add(ir::Scan{.has_init = true}, later, types(row), {builder.clone(combiner_)});
  for (Value& item : both) item = builder.reshape(item, shape);
  return both;
}

Monoid::Element Monoid::reduce(Builder& builder, const Element& tiles, int axis) const {
  ir::Shape shape = builder.type_of(tiles[0]).shape;
  shape.erase(shape.begin() + axis);
  return builder.add(ir::Reduce{axis}, tiles, types(shape), {builder.clone(combiner_)});
}

std::vector<TileTable> Monoid::add_tables(Builder& host, Value rows, const ir::Shape& shape) const {
  std::vector<TileTable> tables;
  for (const ir::Type& type : types(shape)) tables.push_back(add_table(host, "parts", rows, type));
  return tables;
}

Monoid::Element Monoid::reduce_few_rows(Builder& builder, const std::vector<TileTable>& tables, Value first, Value end,
                                        int count) const {
  Element rows;
  for (std::size_t i = 0; i < tables.size(); ++i)
    rows.push_back(load_rows(builder, tables[i], {first, end}, count, identity_[i]));
  return reduce(builder, rows, 0);
}

Monoid::Element Monoid::reduce_rows(Builder& builder, const std::vector<TileTable>& tables, Value first, Value end,
                                    int at_once) const {
  const ir::Shape& shape = tables[0].tile.shape;
  ir::Region body;
  Builder inner(builder.kernel(), body, builder.position);
  const Value done = inner.apply(Mul, {inner.parameter({DType::I64, {}}), inner.integer(at_once)});
  Element before;
  for (const ir::Type& type : types(shape)) before.push_back(inner.parameter(type));
  body.yields = combine(inner, before, reduce_few_rows(inner, tables, inner.apply(Add, {first, done}), end, at_once));

  std::vector<Value> operands = identity(builder, shape);
  const Value rows = builder.apply(Sub, {end, first});
  operands.insert(operands.begin(), builder.apply(CeilDiv, {rows, builder.integer(at_once)}));
  return builder.add(ir::For{}, operands, types(shape), {body});
}

}  // namespace kiln
