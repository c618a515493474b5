#include "compiler/passes/fission.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Value;

constexpr std::int64_t kCheapReduction = 256;  // elements that it folds away

// Its results are usually far smaller than what they are made from.
bool is_costly(const ir::Kernel& kernel, const Op& op) {
  return ir::holds(op, [&](const Op& part) {
    if (!part.is<ir::Reduce>()) return part.is<ir::For>() || part.is<ir::Dot>();
    return kernel.type_of(part.source()).elements() - kernel.type_of(part.result()).elements() > kCheapReduction;
  });
}

}  // namespace

Value count_iterations(Builder& builder, const Op& parallel, std::optional<int> without) {
  Value count = builder.integer(1);
  for (int i = 0; i < ir::ParallelOp(parallel).rank(); ++i) {
    if (i != without) count = builder.apply(Mul, {count, ir::ParallelOp(parallel).count(i)});
  }
  return count;
}

Value number_iteration(Builder& builder, const Op& parallel, std::optional<int> without) {
  const ir::ParallelOp loops(parallel);
  Value number = builder.integer(0);
  for (int i = 0; i < loops.rank(); ++i) {
    if (i != without) number = builder.apply(Add, {builder.apply(Mul, {number, loops.count(i)}), loops.index(i)});
  }
  return number;
}

Value live_positions(Builder& builder, const Op& fold) {
  const ir::Shape shape = builder.type_of(fold.source()).shape;
  const int axis = ir::FoldOp(fold).axis();
  ir::Shape along(shape.size(), 1);
  along[axis] = shape[axis];
  const Value count = builder.apply(Min, {ir::FoldOp(fold).live(), builder.integer(shape[axis])});
  return builder.reshape(builder.apply(Lt, {builder.iota(shape[axis]), builder.convert(count, DType::I32)}), along);
}

Fission::Fission(Builder& host, const Op& parallel, const Op& cut, const std::vector<Value>& needed)
    : kernel_(host.kernel()),
      parallel_(parallel),
      before_(parallel.body().ops.data(), &cut),
      after_(std::span(parallel.body().ops).subspan(before_.size() + 1)),
      used_(needed.begin(), needed.end()),
      is_repeated_(before_.size()) {
  for (const Op& op : after_) note_uses(op);
  const auto may_share_memory = [&](int a, int b) {
    return a == b || (kernel_.tensors[a].parameter && kernel_.tensors[b].parameter);
  };
  const auto is_used = [&](Value value) { return used_.contains(value); };
  std::vector<int> written;
  for (std::size_t i = before_.size(); i-- > 0;) {
    const Op& op = before_[i];
    const ir::Effects effects = ir::effects_of(op);
    written.insert(written.end(), effects.writes.begin(), effects.writes.end());
    if (std::ranges::none_of(op.results, is_used)) continue;
    const bool is_stale = std::ranges::find_first_of(effects.reads, written, may_share_memory) != effects.reads.end();
    is_repeated_[i] = effects.writes.empty() && !effects.reports && !is_stale && !is_costly(kernel_, op);
    if (is_repeated_[i]) {
      note_uses(op);
      continue;
    }
    for (const Value result : op.results) {
      if (is_used(result))
        saved_.emplace(result, add_table(host, "across", count_iterations(host, parallel), host.type_of(result)));
    }
  }
}

void Fission::note_uses(const Op& op) {
  used_.insert(op.operands.begin(), op.operands.end());
  for (const ir::Region& region : op.regions) {
    used_.insert(region.yields.begin(), region.yields.end());
    for (const Op& inner : region.ops) note_uses(inner);
  }
}

ir::Region Fission::first_half() const {
  ir::Region region{parallel_.body().parameters, {before_.begin(), before_.end()}, {}};
  Builder builder(kernel_, region, parallel_.position);
  for (const auto& [value, table] : saved_) store_rows(builder, table, {number_iteration(builder, parallel_)}, value);
  return region;
}

ir::Region Fission::resume() const {
  ir::Region region{parallel_.body().parameters, {}, {}};
  Builder builder(kernel_, region, parallel_.position);
  for (std::size_t i = 0; i < before_.size(); ++i) {
    if (is_repeated_[i]) region.ops.push_back(before_[i]);
    for (const Value result : before_[i].results) {
      if (!saved_.contains(result)) continue;
      load_rows(builder, saved_.at(result), {number_iteration(builder, parallel_)});
      region.ops.back().results = {result};
    }
  }
  return region;
}

void Fission::finish(ir::Region& second_half) const {
  second_half.ops.insert(second_half.ops.end(), after_.begin(), after_.end());
}

bool Fission::second_half_varies_along(int dimension) const {
  // A load may see a store of the same half.
  const auto adds_up = [](const Op& op) {
    return op.is<ir::Atomic>() || op.is<ir::Print>() || op.is<ir::Load>() || op.is<ir::Scan>() || op.is<ir::Reduce>();
  };
  return !saved_.empty() || used_.contains(ir::ParallelOp(parallel_).index(dimension)) ||
         std::ranges::any_of(before_, ir::is_across) ||
         std::ranges::any_of(after_, [&](const Op& op) { return ir::holds(op, adds_up); });
}

}  // namespace kiln
