// Integer narrowing for scans. A running count is an `i64`, since literals are, but the variant often bounds it:
//
//     cumsum(where(keep, 1, 0), across = l)    =>    i64(max(cumsum(i32(where(keep, 1, 0)), across = l), 0))
//
// The `max` changes nothing, and tells later arithmetic the count's range.

#include "compiler/gpu/narrow_scans.h"

#include <unordered_set>
#include <utility>

#include "compiler/gpu/plan/analysis.h"
#include "compiler/ir/builder.h"
#include "compiler/passes/simplify.h"

namespace kiln::gpu {
namespace {

using ir::Op;
using ir::Value;

bool is_wide_sum(const ir::Kernel& kernel, const Op& op) {
  if (!op.is<ir::Scan>() || op.results.size() != 1 || kernel.type_of(op.result()).dtype != DType::I64) return false;
  const ir::Region& combiner = ir::FoldOp(op).combiner();
  return combiner.ops.size() == 1 && combiner.ops[0].applies(ScalarOp::Add) &&
         combiner.yields[0] == combiner.ops[0].result() &&
         std::ranges::is_permutation(combiner.ops[0].operands, combiner.parameters);
}

bool fits(const Analysis& analysis, const Op& parallel, const Op& op) {
  const ir::Scan& scan = *op.as<ir::Scan>();
  const std::int64_t tiles = scan.across ? analysis.range(ir::ParallelOp(parallel).count(*scan.across)).max : 1;
  const Range& term = analysis.range(op.source());
  const Range init = scan.has_init ? analysis.range(analysis.view_chain(ir::FoldOp(op).inits()[0]).root) : Range{0, 0};
  const double most =
      static_cast<double>(tiles) * analysis.type_of(op.source()).shape[scan.axis] * static_cast<double>(term.max);
  return term.min >= 0 && init.min >= 0 && most + static_cast<double>(init.max) <= INT32_MAX;
}

void narrow(ir::Builder& builder, Op op) {
  const Value result = op.result();
  for (Value& operand : std::span(op.operands).first(op.as<ir::Scan>()->has_init ? 2 : 1))
    operand = builder.convert(operand, DType::I32);
  ir::Region combiner;
  ir::Builder inner(builder.kernel(), combiner, op.position);
  combiner.yields = {
      inner.apply(ScalarOp::Add, {inner.parameter({DType::I32, {}}), inner.parameter({DType::I32, {}})})};
  const Value sums = builder.add(op.kind, op.operands, {builder.type_of(op.source())}, {combiner})[0];
  builder.convert(builder.apply(ScalarOp::Max, {sums, builder.literal(DType::I32, 0)}), DType::I64);
  builder.region().ops.back().results = {result};
}

}  // namespace

void narrow_scans(ir::Kernel& kernel, const Variant& variant) {
  std::unordered_set<Value> chosen;
  std::optional<Analysis> analysis;
  for (const Op* parallel : ir::parallels_of(kernel)) {
    for (const Op& op : parallel->body().ops) {
      if (is_wide_sum(kernel, op) && fits(analysis ? *analysis : analysis.emplace(kernel, variant), *parallel, op))
        chosen.insert(op.result());
    }
  }
  if (chosen.empty()) return;
  for (Op& parallel : kernel.body.ops) {
    if (!parallel.is<ir::Parallel>()) continue;
    for (Op& op : std::exchange(parallel.body().ops, {})) {
      ir::Builder builder(kernel, parallel.body(), op.position);
      if (op.is<ir::Scan>() && chosen.contains(op.result())) {
        narrow(builder, std::move(op));
      } else {
        parallel.body().ops.push_back(std::move(op));
      }
    }
  }
  simplify(kernel);
}

}  // namespace kiln::gpu
