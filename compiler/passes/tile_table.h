#pragma once

// How a pass that splits a `parallel` hands tiles from one of the new `parallel`s to the next.

#include <string_view>
#include <vector>

#include "compiler/ir/builder.h"

namespace kiln {

/// Scratch that holds one tile in each row.
struct TileTable {
  int tensor;
  ir::Type tile;
};

/// `host` builds the kernel's own body. The tensor is named for `purpose`.
TileTable add_table(ir::Builder& host, std::string_view purpose, ir::Value rows, const ir::Type& tile);

// `rows` is one row, or the start and the limit of a span, which adds an axis of extent `count` in front.
ir::Value load_rows(ir::Builder& builder, const TileTable& table, const std::vector<ir::Value>& rows, int count = 1,
                    Bits fill = 0);
void store_rows(ir::Builder& builder, const TileTable& table, const std::vector<ir::Value>& rows, ir::Value tile);
/// One tile to each table.
void store_row(ir::Builder& builder, const std::vector<TileTable>& tables, ir::Value row,
               const std::vector<ir::Value>& tiles);

}  // namespace kiln
