#include "compiler/passes/tile_table.h"

#include <string>
#include <utility>

namespace kiln {
namespace {

using ir::Builder;
using ir::Value;

// Adds the subscripts' operands to `operands`.
ir::TensorAccess address_rows(Builder& builder, const TileTable& table, const std::vector<Value>& rows,
                              std::vector<Value>& operands) {
  using Kind = ir::Subscript::Kind;
  ir::TensorAccess access{table.tensor, {{rows.size() == 1 ? Kind::Point : Kind::Span, 1}}};
  operands.insert(operands.end(), rows.begin(), rows.end());
  int tile_axis = rows.size() == 1 ? 0 : 1;
  for (const int extent : table.tile.shape) {
    access.subscripts.push_back({Kind::Span, static_cast<int>(operands.size()), tile_axis++});
    operands.insert(operands.end(), {builder.integer(0), builder.integer(extent)});
  }
  return access;
}

}  // namespace

TileTable add_table(Builder& host, std::string_view purpose, Value rows, const ir::Type& tile) {
  std::vector<ir::Tensor>& tensors = host.kernel().tensors;
  TileTable table{static_cast<int>(tensors.size()), tile};
  ir::Tensor tensor{
      std::string(purpose) + std::to_string(table.tensor), tile.dtype, Access::InOut, std::nullopt, {rows}};
  for (const int extent : table.tile.shape) tensor.extents.push_back(host.integer(extent));
  tensors.push_back(std::move(tensor));
  return table;
}

Value load_rows(Builder& builder, const TileTable& table, const std::vector<Value>& rows, int count, Bits fill) {
  std::vector<Value> operands = {builder.literal(table.tile.dtype, fill)};
  const ir::TensorAccess access = address_rows(builder, table, rows, operands);
  ir::Type type = table.tile;
  if (rows.size() > 1) type.shape.insert(type.shape.begin(), count);
  return builder.value(ir::Load{access}, operands, type);
}

void store_rows(Builder& builder, const TileTable& table, const std::vector<Value>& rows, Value tile) {
  std::vector<Value> operands = {tile};
  const ir::TensorAccess access = address_rows(builder, table, rows, operands);
  builder.add(ir::Store{access}, operands, {});
}

void store_row(Builder& builder, const std::vector<TileTable>& tables, Value row, const std::vector<Value>& tiles) {
  for (std::size_t i = 0; i < tables.size(); ++i) store_rows(builder, tables[i], {row}, tiles[i]);
}

}  // namespace kiln
