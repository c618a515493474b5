// An asynchronous epilogue: a store that a bulk engine can do is left to it, and drains while the next tile is worked
// on. The engine leaves out what is past the tensor's end, but knows no other limit and cannot start below 0:
//
//     store C[%m, %n] = %c     =>     if 0 <= %m && ... { store.bulk C[%m, %n] = %c } else { store C[%m, %n] = %c }

#include <utility>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

using enum ScalarOp;

Value is_clipped_by_tensor_alone(Builder& b, const Op& op) {
  const Store& store = *op.as<Store>();
  const ir::AccessOp access(op);
  std::vector<Value> conditions;
  for (std::size_t axis = 0; axis < store.subscripts.size(); ++axis) {
    const ir::Subscript& subscript = store.subscripts[axis];
    conditions.push_back(b.apply(Le, b.literal(DType::I64, 0), access.index(subscript)));
    if (subscript.kind != ir::Subscript::Kind::Span ||
        access.limit(subscript) == b.function.kernel.tensors[store.tensor].extents[axis])
      continue;
    const Value length = b.apply(Sub, access.limit(subscript), access.index(subscript));
    conditions.push_back(b.apply(Le, b.literal(DType::I64, store.tile.shape[subscript.tile_axis]), length));
  }
  return b.all_of(conditions);
}

void store_in_bulk(Builder& b, Op op) {
  Function& function = b.function;
  Value& value = ir::AccessOp(op).value();
  value = b.in_layout(value, op.layout);
  Store& store = *op.as<Store>();
  Op bulk = op;
  bulk.kind = BulkStore{store, describe_access(*bulk_engine(function.target), store, store.tile.dtype,
                                               *std::exchange(store.boxes, {}), function.host, function.launch)};
  Op& branch = b.add(ir::If{}, {is_clipped_by_tensor_alone(b, op)});
  branch.regions.resize(2);
  ir::IfOp(branch).then().ops.push_back(std::move(bulk));
  ir::IfOp(branch).otherwise().ops.push_back(std::move(op));
}

// Gives whether there was any.
bool rewrite_stores(Function& function, Region& region) {
  bool found = false;
  for (Op& op : std::exchange(region.ops, {})) {
    for (Region& inner : op.regions) found = rewrite_stores(function, inner) || found;
    if (op.is<Store>() && op.as<Store>()->boxes) {
      Builder b(function, region, op.position);
      store_in_bulk(b, std::move(op));
      found = true;
    } else {
      region.ops.push_back(std::move(op));
    }
  }
  return found;
}

}  // namespace

void pipeline_stores(Function& function) {
  if (rewrite_stores(function, function.body))
    Builder(function, function.body, function.body.ops.back().position).add(WaitStores{});
}

}  // namespace kiln::gpu::block
