// Tiling along k: a product whose operands crowd shared memory becomes a chain of products over slices of them.

#include "compiler/passes/tile_k.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"

namespace kiln {
namespace {

// The rest is for the `parallel`'s other tiles.
std::int64_t share_of_operands(std::int64_t shared_bytes) { return shared_bytes / 2; }

int padded(int extent) { return static_cast<int>(std::bit_ceil(static_cast<unsigned>(extent))); }

// The bytes of both operands, with each extent as `rounded` gives it.
template <typename Round>
std::int64_t operand_bytes(const ir::Kernel& kernel, const ir::Op& dot, const Round& rounded) {
  std::int64_t bytes = 0;
  for (const ir::Value operand : {ir::DotOp(dot).a(), ir::DotOp(dot).b()}) {
    ir::Type type = kernel.type_of(operand);
    std::ranges::transform(type.shape, type.shape.begin(), rounded);
    bytes += type.elements() * size_of(type.dtype);
  }
  return bytes;
}

bool is_too_large(const ir::Kernel& kernel, const ir::Op& op, std::int64_t bytes) {
  return op.is<ir::Dot>() && op.as<ir::Dot>()->form == ir::Dot::Form::Plain &&
         operand_bytes(kernel, op, padded) > bytes;
}

void add_in_slices(ir::Builder& builder, const ir::Op& dot, std::int64_t bytes) {
  const ir::Type result = builder.type_of(dot.result());
  const int k = builder.type_of(ir::DotOp(dot).a()).shape.back();
  const std::int64_t step_bytes = operand_bytes(builder.kernel(), dot, padded) / padded(k);
  const auto piece = static_cast<int>(std::bit_floor(std::max<std::uint64_t>(bytes / step_bytes, 1)));
  const auto slice = [&](ir::Value operand, int axis, int start) {
    ir::Shape shape = builder.type_of(operand).shape;
    std::vector<int> offsets(shape.size());
    offsets[axis] = start;
    shape[axis] = std::min(piece, k - start);
    return builder.slice(operand, std::move(offsets), std::move(shape));
  };
  ir::Value sum = ir::DotOp(dot).accumulator();
  for (int start = 0; start < k; start += piece) {
    const ir::Value left = slice(ir::DotOp(dot).a(), result.rank() - 1, start);
    sum = builder.value(dot.kind, {left, slice(ir::DotOp(dot).b(), result.rank() - 2, start), sum}, result);
  }
  builder.region().ops.back().results = dot.results;
}

void slice_in(ir::Kernel& kernel, ir::Region& region, std::int64_t bytes) {
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) slice_in(kernel, inner, bytes);
    if (is_too_large(kernel, op, bytes)) {
      ir::Builder builder(kernel, region, op.position);
      add_in_slices(builder, op, bytes);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

bool padding_may_overfill(const ir::Kernel& kernel, const ir::Op& parallel, std::int64_t shared_bytes) {
  bool may_overfill = false;
  ir::walk(parallel.body(), [&](const ir::Op& op) {
    if (!op.is<ir::Dot>()) return;
    const std::int64_t own = operand_bytes(kernel, op, std::identity());
    const bool is_swollen = operand_bytes(kernel, op, padded) > std::max(own, share_of_operands(shared_bytes));
    may_overfill = may_overfill || (own <= shared_bytes && is_swollen);
  });
  return may_overfill;
}

bool would_tile_k(const ir::Kernel& kernel, const ir::Op& parallel, std::int64_t shared_bytes) {
  return ir::holds(parallel,
                   [&](const ir::Op& op) { return is_too_large(kernel, op, share_of_operands(shared_bytes)); });
}

void tile_k(ir::Kernel& kernel, const std::vector<bool>& chosen, std::int64_t shared_bytes) {
  auto is_chosen = chosen.begin();
  for (ir::Op& op : kernel.body.ops) {
    if (op.is<ir::Parallel>() && *is_chosen++) slice_in(kernel, op.body(), share_of_operands(shared_bytes));
  }
}

}  // namespace kiln
