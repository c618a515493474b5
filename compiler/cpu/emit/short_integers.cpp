#include "compiler/cpu/emit/short_integers.h"

#include "compiler/analysis/range.h"
#include "compiler/cpu/emit/arithmetic.h"
#include "compiler/cpu/emit/emit.h"
#include "compiler/cpu/plan/op_facts.h"
#include "compiler/ir/operands.h"

namespace kiln::cpu {
namespace {

using enum ScalarOp;

// Of one search through the ops that give a value, which may share operands and so branch without end.
constexpr int kMostVisits = 64;

gpu::Range range_of(const Plan& plan, ir::Value value, int& visits) {
  const DType type = plan.kernel.type_of(value).dtype;
  const ir::Op* op = plan.defs.definition(value);
  if (op == nullptr || !is_integer(type) || ++visits > kMostVisits) return gpu::Range::of(type);
  if (const auto* literal = op->as<ir::Literal>()) return gpu::Range::exactly(type, literal->value);
  if (op->is<ir::Reshape>() || renamed_axes(plan.kernel, *op)) return range_of(plan, op->source(), visits);
  if (!op->is<ir::Elementwise>() && !op->is<ir::Insert>()) return gpu::Range::of(type);
  std::vector<gpu::Range> ranges;
  for (const ir::Value operand : op->operands) ranges.push_back(range_of(plan, operand, visits));
  if (op->is<ir::Insert>()) return {std::min(ranges[0].min, ranges[1].min), std::max(ranges[0].max, ranges[1].max)};
  return gpu::range_of(op->as<ir::Elementwise>()->op, type, plan.kernel.type_of(op->operands.back()).dtype, ranges);
}

bool fits(const Plan& plan, ir::Value value, DType type) {
  int visits = 0;
  return plan.kernel.type_of(value).dtype != DType::U64 && range_of(plan, value, visits).fits(type);
}

// Whether the low 16 bits of the op's result follow from those of its operands.
bool works_on_low_bits(const Plan& plan, const ir::Op& op) {
  if (op.applies(Convert)) {
    const DType to = plan.kernel.type_of(op.result()).dtype;
    return is_integer(plan.kernel.type_of(op.source()).dtype) && (size_of(to) >= 2 || fits(plan, op.source(), to));
  }
  if (op.applies(Shl) || op.applies(Shr))
    return plan.defs.literal(op.rhs()).value_or(16) < 16 && (op.applies(Shl) || fits(plan, op.lhs(), DType::I16));
  return std::ranges::any_of(std::array{Add, Sub, Mul, And, Or, Xor}, [&](ScalarOp some) { return op.applies(some); });
}

// The low 16 bits of an integer tile at several points. The points are joined where they are loaded, so that each
// instruction after that serves them all.
Vec read_low_bits(Frame& frame, ir::Value tile, std::vector<Point> points, int& visits) {
  if (frame.type_of(tile).is_scalar()) return cast(frame.scalar(tile), DType::I16);
  const ir::Op* op = frame.plan[tile].fused && ++visits <= kMostVisits ? frame.plan.defs.definition(tile) : nullptr;
  if (op != nullptr && works_on_low_bits(frame.plan, *op)) {
    Vecs operands;
    for (const ir::Value operand : op->operands) operands.push_back(read_low_bits(frame, operand, points, visits));
    return apply(op->as<ir::Elementwise>()->op, DType::I16, operands);
  }
  if (op != nullptr && (op->is<ir::Insert>() || renamed_axes(frame.plan.kernel, *op))) {
    const auto [source, first] = origin_of(frame, *op, points[0]);
    if (first.lanes == points[0].lanes) {
      for (Point& point : points) point = origin_of(frame, *op, point).second;
      return read_low_bits(frame, source, std::move(points), visits);
    }
  }
  Vec joined;
  for (const Point& point : points) {
    const Vec next = splat(frame.read(tile, point), point.lanes);
    joined = joined.exists() ? shuffle(joined, next, 2 * next.lanes, std::identity()) : next;
  }
  return cast(joined, DType::I16);
}

}  // namespace

const char* pair_instruction(const Machine& machine, DType operand) {
  const Platform& platform = machine.platform;
  if (operand == DType::BF16 && platform.has(Extension::Avx512Bf16)) return "llvm.x86.avx512bf16.dpbf16ps.512";
  if (is_float(operand) || machine.is_arm()) return nullptr;
  if (machine.vector_bytes() == 64) return platform.has(Extension::Avx512Bw) ? "llvm.x86.avx512.pmaddw.d.512" : nullptr;
  if (machine.vector_bytes() == 32) return platform.has(Extension::Avx2) ? "llvm.x86.avx2.pmadd.wd" : nullptr;
  return "llvm.x86.sse2.pmadd.wd";
}

bool is_short_product(const Plan& plan, ir::Value tile) {
  const ir::Op* product = plan.defs.defined_by(tile, Mul);
  return product != nullptr && plan[tile].fused && plan.kernel.type_of(tile).dtype == DType::I32 &&
         fits(plan, product->lhs(), DType::I16) && fits(plan, product->rhs(), DType::I16);
}

Vec read_pair_sums(Frame& frame, ir::Value product, std::span<const Point> points) {
  const int lanes = frame.plan.lanes;
  Vecs factors;
  for (const ir::Value factor : frame.plan.defs.definition(product)->operands) {
    int visits = 0;
    factors.push_back(splat(read_low_bits(frame, factor, {points.begin(), points.end()}, visits), 2 * lanes));
  }
  if (const char* instruction = pair_instruction(frame.builder.machine(), DType::I16))
    return machine_intrinsic(instruction, factors, DType::I32);
  const Vec products = cast(factors[0], DType::I32) * cast(factors[1], DType::I32);
  const auto every_other = [&](int first) { return shuffle(products, lanes, [&](int i) { return 2 * i + first; }); };
  const Vec even = every_other(0);
  return even + every_other(1);
}

}  // namespace kiln::cpu
