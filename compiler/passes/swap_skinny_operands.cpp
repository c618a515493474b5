// Padding the rows costs more than idle arithmetic: TMA brings a tile that is mostly outside its tensor slowly.

#include "compiler/passes/swap_skinny_operands.h"

#include <algorithm>
#include <utility>

#include "compiler/ir/builder.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Region;
using ir::Value;

constexpr int kNarrowestInstruction = 8;

const Op* defined_in(const Region& region, Value value) {
  const auto defines = [&](const Op& op) { return op.results.size() == 1 && op.result() == value; };
  const auto op = std::ranges::find_if(region.ops, defines);
  return op == region.ops.end() ? nullptr : &*op;
}

bool is_loaded_in(const Region& region, Value value) {
  const Op* op = defined_in(region, value);
  if (op != nullptr && op->is<ir::Permute>()) op = defined_in(region, op->operands[0]);
  return op != nullptr && op->is<ir::Load>();
}

class Transposer {
 public:
  Transposer(ir::Kernel& kernel, int instruction_rows) : kernel_(kernel), instruction_rows_(instruction_rows) {}

  bool run() {
    visit(kernel_.body);
    return has_changed_;
  }

 private:
  bool is_thin_sum(const Region& body, std::size_t carried) const {
    const ir::Shape& shape = kernel_.type_of(body.yields[carried]).shape;
    if (shape.size() != 2 || shape[0] >= instruction_rows_ || shape[0] % kNarrowestInstruction != 0 ||
        shape[1] % instruction_rows_ != 0) {
      return false;
    }
    const Op* dot = defined_in(body, body.yields[carried]);
    return dot != nullptr && dot->is<ir::Dot>() && dot->operands[2] == body.parameters[carried + 1] &&
           size_of(kernel_.type_of(dot->operands[0]).dtype) <= 2 && is_loaded_in(body, dot->operands[0]) &&
           is_loaded_in(body, dot->operands[1]);
  }

  static Value transposed(ir::Builder& builder, Value tile) { return builder.permute(tile, {1, 0}); }

  // Makes `original` the transpose of `tile`, so that whatever used it still can.
  static void define_as_transpose(ir::Builder& builder, Value original, Value tile) {
    builder.region().ops.push_back({ir::Permute{{1, 0}}, {tile}, {original}, {}, builder.position});
  }

  void transpose_inside(Region& body, std::size_t carried, const ir::Type& type, ir::Position position) {
    std::vector<Op> ops = std::exchange(body.ops, {});
    ir::Builder builder(kernel_, body, position);
    const Value before = kernel_.new_value(type);
    define_as_transpose(builder, std::exchange(body.parameters[carried + 1], before), before);
    const std::vector<Value> product = {body.yields[carried]};
    for (Op& op : ops) {
      if (op.results != product) {
        body.ops.push_back(std::move(op));
        continue;
      }
      builder.position = op.position;
      const Value left = transposed(builder, op.operands[1]);
      body.yields[carried] = builder.value(ir::Dot{}, {left, transposed(builder, op.operands[0]), before}, type);
      define_as_transpose(builder, op.result(), body.yields[carried]);
    }
  }

  void add_loop(Region& region, Op loop) {
    ir::Builder builder(kernel_, region, loop.position);
    const std::vector<Value> originals = loop.results;
    for (std::size_t i = 0; i < originals.size(); ++i) {
      if (!is_thin_sum(loop.regions[0], i)) continue;
      loop.operands[i + 1] = transposed(builder, loop.operands[i + 1]);
      const ir::Type type = builder.type_of(loop.operands[i + 1]);
      transpose_inside(loop.regions[0], i, type, loop.position);
      loop.results[i] = kernel_.new_value(type);
      has_changed_ = true;
    }
    const std::vector<Value> results = region.ops.emplace_back(std::move(loop)).results;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i] != originals[i]) define_as_transpose(builder, originals[i], results[i]);
    }
  }

  void visit(Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (Region& inner : op.regions) visit(inner);
      if (op.is<ir::For>()) {
        add_loop(region, std::move(op));
      } else {
        region.ops.push_back(std::move(op));
      }
    }
  }

  ir::Kernel& kernel_;
  int instruction_rows_;
  bool has_changed_ = false;
};

}  // namespace

void swap_skinny_operands(ir::Kernel& kernel, int instruction_rows) {
  if (Transposer(kernel, instruction_rows).run()) simplify(kernel);
}

}  // namespace kiln
