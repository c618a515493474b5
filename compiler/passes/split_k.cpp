// Split-K: the trips of a loop that sums products are shared out, so that a few tiles can fill a large device.
//
//     parallel m, n { for k { acc += dot } store acc }
// becomes
//     parallel part, m, n { for k of part { acc += dot } partial[part] = acc }
//     parallel m, n { store partial[0] + partial[1] + ... }
//
// Both new `parallel`s run the ops before the loop, and dead code removal keeps what each needs. No tensors need be
// known apart: every write of an iteration still follows every load that it followed.

#include "compiler/passes/split_k.h"

#include <algorithm>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"
#include "compiler/passes/tile_table.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Region;
using ir::Value;

bool is_product_loop(const Op& op) { return op.is<ir::For>() && ir::holds<ir::Dot>(op); }

bool shows_outside(const Op& op) { return op.is<ir::Store>() || op.is<ir::Atomic>() || op.is<ir::Print>(); }

bool adds_to(const Op& op, Value sum) {
  if (op.is<ir::Dot>()) return ir::DotOp(op).accumulator() == sum;
  const auto* elementwise = op.as<ir::Elementwise>();
  if (elementwise == nullptr || (elementwise->op != Add && elementwise->op != Sub)) return false;
  return op.lhs() == sum || (elementwise->op == Add && op.rhs() == sum);
}

// Each carried value must reach its own yield by a chain of additions, no link of which has another use.
bool carries_only_sums(const ir::Kernel& kernel, const Op& loop) {
  const ir::BasicUseDef<Op> defs(loop.body(), kernel.types.size());
  for (std::size_t i = 0; i < loop.results.size(); ++i) {
    Value sum = ir::LoopOp(loop).carried(i);
    for (const Op& op : loop.body().ops) {
      if (defs.users(sum).size() == 1 && adds_to(op, sum)) sum = op.result();
    }
    if (sum != ir::LoopOp(loop).next(i) || defs.users(sum).size() != 1) return false;
  }
  return !loop.results.empty();
}

class Splitter {
 public:
  Splitter(Builder& host, const Op& parallel, int parts)
      : host_(host),
        parallel_(parallel),
        body_(parallel.body()),
        loop_(std::ranges::find_if(body_.ops, is_product_loop)),
        parts_(parts) {}

  void run() {
    host_.position = parallel_.position;
    Value rows = host_.integer(parts_);
    for (const Value count : parallel_.operands) rows = host_.apply(Mul, {rows, count});
    for (const Value result : loop_->results) tables_.push_back(add_table(host_, "parts", rows, host_.type_of(result)));
    std::vector<Value> counts = parallel_.operands;
    counts.insert(counts.begin(), host_.integer(parts_));
    host_.add(ir::Parallel{}, counts, {}, {host_.clone(summing_block())});
    host_.add(ir::Parallel{}, parallel_.operands, {}, {finishing_block()});
  }

 private:
  Value row_of(Builder& builder, Value part) const {
    Value row = part;
    for (std::size_t i = 0; i < parallel_.operands.size(); ++i) {
      row = builder.apply(Add, {builder.apply(Mul, {row, parallel_.operands[i]}), body_.parameters[i]});
    }
    return row;
  }

  // The loop's body, with its index moved on by `first`.
  Region shifted_body(Value first) const {
    const Region& old = loop_->body();
    Region region;
    Builder builder(host_.kernel(), region, loop_->position);
    for (const Value parameter : old.parameters) builder.parameter(builder.type_of(parameter));
    std::vector<Value> arguments = region.parameters;
    arguments[0] = builder.apply(Add, {first, arguments[0]});
    region.yields = builder.inline_region(old, arguments);
    return region;
  }

  Region summing_block() const {
    const Value part = host_.kernel().new_value({DType::I64, {}});
    Region region{body_.parameters, {body_.ops.begin(), loop_}, {}};
    region.parameters.insert(region.parameters.begin(), part);
    Builder builder(host_.kernel(), region, loop_->position);
    const Value trips = ir::LoopOp(*loop_).count();
    const Value share = builder.apply(CeilDiv, {trips, builder.integer(parts_)});
    const Value first = builder.apply(Mul, {part, share});
    const Value left = builder.apply(Max, {builder.apply(Sub, {trips, first}), builder.integer(0)});
    std::vector<Value> operands = {builder.apply(Min, {share, left})};
    std::vector<ir::Type> types;
    for (const TileTable& table : tables_) {
      operands.push_back(builder.broadcast(builder.literal(table.tile.dtype, 0), table.tile.shape));
      types.push_back(table.tile);
    }
    const std::vector<Value> sums = builder.add(ir::For{}, operands, types, {shifted_body(first)});
    for (std::size_t i = 0; i < sums.size(); ++i) store_rows(builder, tables_[i], {row_of(builder, part)}, sums[i]);
    return region;
  }

  Region finishing_block() const {
    Region region{body_.parameters, {body_.ops.begin(), loop_}, {}};
    Builder builder(host_.kernel(), region, loop_->position);
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      Value sum = ir::LoopOp(*loop_).init(i);
      for (int part = 0; part < parts_; ++part) {
        sum = builder.apply(Add, {sum, load_rows(builder, tables_[i], {row_of(builder, builder.integer(part))})});
      }
      region.ops.back().results = {loop_->results[i]};
    }
    region.ops.insert(region.ops.end(), loop_ + 1, body_.ops.end());
    return region;
  }

  Builder& host_;
  const Op& parallel_;
  const Region& body_;
  std::vector<Op>::const_iterator loop_;
  int parts_;
  std::vector<TileTable> tables_;  // by carried value
};

}  // namespace

bool can_split_k(const ir::Kernel& kernel, const Op& parallel) {
  const std::vector<Op>& ops = parallel.body().ops;
  if (std::ranges::any_of(ops, ir::is_across) || std::ranges::count_if(ops, is_product_loop) != 1) return false;
  const auto loop = std::ranges::find_if(ops, is_product_loop);
  return std::none_of(ops.begin(), loop + 1, [](const Op& op) { return ir::holds(op, shows_outside); }) &&
         carries_only_sums(kernel, *loop);
}

std::vector<int> split_k(ir::Kernel& kernel, const std::vector<int>& parts) {
  std::vector<int> origins;
  Builder host(kernel, kernel.body);
  int index = 0;
  for (Op& op : std::exchange(kernel.body.ops, {})) {
    const bool is_split = op.is<ir::Parallel>() && parts[index] > 1 && can_split_k(kernel, op);
    if (is_split) Splitter(host, op, parts[index]).run();
    if (op.is<ir::Parallel>()) origins.insert(origins.end(), is_split ? 2 : 1, index++);
    if (!is_split) kernel.body.ops.push_back(std::move(op));
  }
  if (std::ssize(origins) > index) simplify(kernel);
  return origins;
}

}  // namespace kiln
