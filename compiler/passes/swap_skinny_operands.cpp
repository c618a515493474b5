// Operand swapping: a GEMM whose rows do not suit the matrix instruction, being too few or no power of two, computes
// C' = B'A' instead.
//
// Padding the rows costs more than idle arithmetic: TMA brings a tile that is mostly outside its tensor slowly.

#include "compiler/passes/swap_skinny_operands.h"

#include <bit>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using ir::Op;
using ir::Region;
using ir::Value;

constexpr int kNarrowestInstruction = 8;
constexpr int kWidestInstruction = 256;

bool is_loaded_in(const ir::UseDef& defs, const Op& loop, Value value) {
  const Op* transpose = defs.defined_by<ir::Permute>(value);
  if (transpose != nullptr && defs.owner(value) == &loop) value = transpose->source();
  return defs.defined_by<ir::Load>(value) != nullptr && defs.owner(value) == &loop;
}

bool is_skinny(const ir::UseDef& defs, const Op& loop, std::size_t i, int instruction_rows) {
  const ir::Shape& shape = defs.type_of(loop.results[i]).shape;
  const Op* op = defs.defined_by<ir::Dot>(ir::LoopOp(loop).next(i));
  if (op == nullptr || shape.size() != 2 || op->as<ir::Dot>()->form != ir::Dot::Form::Plain) return false;
  const auto shares_out = [&](int rows) {
    return rows >= instruction_rows && std::has_single_bit(static_cast<unsigned>(rows));
  };
  const bool is_better =
      shape[0] < instruction_rows ? shape[1] % instruction_rows == 0 : !shares_out(shape[0]) && shares_out(shape[1]);
  if (!is_better || shape[0] % kNarrowestInstruction != 0 || shape[0] > kWidestInstruction) return false;
  const ir::DotOp dot(*op);
  return dot.accumulator() == ir::LoopOp(loop).carried(i) && width_of(defs.type_of(dot.a()).dtype) <= 16 &&
         is_loaded_in(defs, loop, dot.a()) && is_loaded_in(defs, loop, dot.b());
}

class Transposer {
 public:
  Transposer(ir::Kernel& kernel, int instruction_rows) : kernel_(kernel) {
    const ir::UseDef defs(kernel);
    ir::walk(kernel.body, [&](const Op& op) {
      for (std::size_t i = 0; op.is<ir::For>() && i < op.results.size(); ++i) {
        if (is_skinny(defs, op, i, instruction_rows)) skinny_.insert(op.results[i]);
      }
    });
  }

  bool run() {
    if (!skinny_.empty()) visit(kernel_.body);
    return !skinny_.empty();
  }

 private:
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
      const Value left = transposed(builder, ir::DotOp(op).b());
      body.yields[carried] = builder.value(op.kind, {left, transposed(builder, ir::DotOp(op).a()), before}, type);
      define_as_transpose(builder, op.result(), body.yields[carried]);
    }
  }

  void add_loop(Region& region, Op loop) {
    ir::Builder builder(kernel_, region, loop.position);
    const std::vector<Value> originals = loop.results;
    for (std::size_t i = 0; i < originals.size(); ++i) {
      if (!skinny_.contains(originals[i])) continue;
      ir::LoopOp(loop).init(i) = transposed(builder, ir::LoopOp(loop).init(i));
      const ir::Type type = builder.type_of(ir::LoopOp(loop).init(i));
      transpose_inside(loop.body(), i, type, loop.position);
      loop.results[i] = kernel_.new_value(type);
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
  std::unordered_set<Value> skinny_;  // results of loops
};

}  // namespace

void swap_skinny_operands(ir::Kernel& kernel, int instruction_rows) {
  if (instruction_rows > 0 && Transposer(kernel, instruction_rows).run()) simplify(kernel);
}

}  // namespace kiln
