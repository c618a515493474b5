// A GEMM's microkernel takes its vectors across k, so it first transposes a matrix whose rows run along k. For a
// matrix-vector product that costs more than the arithmetic. Inner products read the rows as they lie:
//
//     %y: f32[1, 16] = dot %x, %w, %acc       =>      %p: f32[1, 16, 64] = mul (broadcast %x), (permute %w)
//                                                     %y: f32[1, 16] = add %acc, (reduce axis=2 %p)

#include "compiler/cpu/plan/thin_products.h"

#include <numeric>
#include <unordered_set>
#include <utility>

#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::cpu {
namespace {

constexpr int kMostVectors = 4;
constexpr int kDeepest = 8;

bool is_thin(const ir::Kernel& kernel, const ir::Op& op) {
  if (!op.is<ir::Dot>()) return false;
  const ir::Shape& shape = kernel.type_of(op.result()).shape;
  return std::min(shape.back(), shape.end()[-2]) <= kMostVectors &&
         kernel.type_of(ir::DotOp(op).a()).shape.back() % kRowPiece == 0;
}

// Whether the tile comes, element by element, from memory that is contiguous along `axis`.
bool lies_along(const Plan& plan, ir::Value tile, int axis, int depth = kDeepest) {
  const ir::Op* op = plan.defs.definition(tile);
  if (op == nullptr || axis == kNoAxis || depth == 0 || plan.shape_of(tile).empty()) return false;
  if (op->is<ir::Load>()) return contiguous_axis(plan, *op) == axis;
  if (const auto axes = renamed_axes(plan.kernel, *op)) return lies_along(plan, op->source(), (*axes)[axis], depth - 1);
  if (op->is<ir::Reshape>()) return axis == last_long_axis(plan.shape_of(tile));
  return (op->is<ir::Elementwise>() || op->is<ir::Insert>()) &&
         std::ranges::any_of(op->operands, [&](ir::Value x) { return lies_along(plan, x, axis, depth - 1); });
}

bool has_matrix_along_k(const Plan& plan, const ir::Op& dot) {
  const ir::Shape& shape = plan.shape_of(dot.result());
  const int last = static_cast<int>(shape.size()) - 1;
  return shape[last] >= shape[last - 1] ? lies_along(plan, ir::DotOp(dot).b(), last - 1)
                                        : lies_along(plan, ir::DotOp(dot).a(), last);
}

void expand(ir::Builder& builder, const ir::Op& op) {
  const ir::DotOp dot(op);
  const ir::Type type = builder.type_of(op.result());
  ir::Shape terms = type.shape;
  terms.push_back(builder.type_of(dot.a()).shape.back());
  const auto repeated = [&](ir::Value rows, int along) {
    ir::Shape shape = terms;
    shape[along] = 1;
    return builder.broadcast(builder.reshape(builder.convert(rows, type.dtype), shape), terms);
  };
  const int last = type.rank() - 1;
  std::vector<int> swapped(type.rank());
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[last], swapped[last - 1]);
  const ir::Value a = repeated(dot.a(), last);
  const ir::Value b = repeated(builder.permute(dot.b(), swapped), last - 1);
  const ir::Value sums = builder.reduce(ScalarOp::Add, builder.apply(ScalarOp::Mul, {a, b}), last + 1);
  builder.region().ops.push_back(
      {ir::Elementwise{ScalarOp::Add}, {dot.accumulator(), sums}, op.results, {}, op.position});
}

void expand_in(ir::Kernel& kernel, ir::Region& region, const std::unordered_set<ir::Value>& products) {
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& inner : op.regions) expand_in(kernel, inner, products);
    if (op.is<ir::Dot>() && products.contains(op.result())) {
      ir::Builder builder(kernel, region, op.position);
      expand(builder, op);
    } else {
      region.ops.push_back(std::move(op));
    }
  }
}

}  // namespace

void expand_thin_products(ir::Kernel& kernel, const Variant& variant, int lanes) {
  std::vector<const ir::Op*> thin;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (is_thin(kernel, op)) thin.push_back(&op);
  });
  if (thin.empty()) return;
  const HostPlan host = plan_host(kernel, variant);
  const Plan plan = make_plan(kernel, host.tensors, lanes);
  std::unordered_set<ir::Value> products;
  for (const ir::Op* dot : thin) {
    if (has_matrix_along_k(plan, *dot)) products.insert(dot->result());
  }
  if (products.empty()) return;
  expand_in(kernel, kernel.body, products);
  simplify(kernel);
}

}  // namespace kiln::cpu
