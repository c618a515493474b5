#pragma once

// Combiners with an identity, which let a pass group the elements of a reduction in any way.

#include <vector>

#include "compiler/ir/builder.h"
#include "compiler/passes/tile_table.h"

namespace kiln {

/// The same combiner, on elements with one more item that says whether they count.
ir::Region skipping(ir::Kernel& kernel, const ir::Region& combiner, ir::Position position);

/// An element is one tile for each item of `identity`.
class Monoid {
 public:
  using Element = std::vector<ir::Value>;

  /// A combiner with no known identity becomes `skipping`, and its elements gain that item.
  Monoid(ir::Kernel& kernel, const ir::Region& combiner, ir::Position position);

  /// `items` where `counts` is true, and elsewhere the identity. They have one shape, which `counts` broadcasts to.
  Element element(ir::Builder& builder, std::vector<ir::Value> items, ir::Value counts) const;
  Element identity(ir::Builder& builder, const ir::Shape& shape) const;
  Element combine(ir::Builder& builder, Element earlier, Element later) const;
  Element reduce(ir::Builder& builder, const Element& tiles, int axis) const;

  /// Scratch for `rows` elements of that shape.
  std::vector<TileTable> add_tables(ir::Builder& host, ir::Value rows, const ir::Shape& shape) const;
  /// Of the rows from `first` to `end`, of which there are at most `count`.
  Element reduce_few_rows(ir::Builder& builder, const std::vector<TileTable>& tables, ir::Value first, ir::Value end,
                          int count) const;
  /// Of any number of rows, `at_once` in each trip of a loop.
  Element reduce_rows(ir::Builder& builder, const std::vector<TileTable>& tables, ir::Value first, ir::Value end,
                      int at_once) const;

 private:
  std::vector<ir::Type> types(const ir::Shape& shape) const;

  ir::Region combiner_;
  std::vector<DType> types_;
  std::vector<Bits> identity_;
};

}  // namespace kiln
