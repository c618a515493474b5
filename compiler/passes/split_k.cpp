// Split-K, for any reduction: the trips of a loop are shared out, so that a few iterations can fill a large device.
//
//     parallel r {                        parallel part, r { for c of part { a = max(a, ...) }  A[r, part] = a }
//       for c { a = max(a, ...) }         parallel part, r { a = max(A[r, :])
//       for c { b += f(a, ...) }     =>                      for c of part { b += f(a, ...) }   B[r, part] = b }
//       for c { y[r, c] = g(a, b) }       parallel part, r { a = max(A[r, :]);  b = sum(B[r, :])
//     }                                                      for c of part { y[r, c] = g(a, b) } }
//
// Partial results are combined in a fixed order. Each new `parallel` runs the ops before its loop again, and dead code
// removal keeps what it needs. Only the last one writes the kernel's tensors, so every write of an iteration still
// follows every load that it followed.

#include "compiler/passes/split_k.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "compiler/analysis/combiner.h"
#include "compiler/analysis/fn_reductions.h"
#include "compiler/analysis/reductions.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/fission.h"
#include "compiler/passes/independence.h"
#include "compiler/passes/monoid.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Region;
using ir::Value;

// Smaller partial results are read several at a time, as one tile of at most `kGatheredElements`.
constexpr std::int64_t kLargePartial = 1024;
constexpr std::int64_t kGatheredElements = 8192;

bool is_product_loop(const Op& op) { return op.is<ir::For>() && ir::holds<ir::Dot>(op); }

bool shows_outside(const Op& op) {
  return ir::holds(
      op, [](const Op& part) { return part.is<ir::Store>() || part.is<ir::Atomic>() || part.is<ir::Print>(); });
}

int rows_to_gather(std::int64_t elements, int parts) {
  return std::min(parts, static_cast<int>(std::bit_floor(std::max<std::uint64_t>(kGatheredElements / elements, 1))));
}

std::optional<ReductionLoop> as_reduction(const ir::Kernel& kernel, const Op& parallel, const Op& loop) {
  if (const auto operations = reductions_of(loop))
    return ReductionLoop{&loop, {operations->begin(), operations->end()}};
  if (loop.results.empty() || is_product_loop(loop)) return std::nullopt;
  ReductionLoop found{&loop, {}, fn_reductions_of(ir::UseDef(kernel), parallel, loop)};
  std::vector<std::size_t> by_fn;
  for (const FnReduction& one : found.by_fn) by_fn.insert(by_fn.end(), one.carried.begin(), one.carried.end());
  const auto operations = reductions_of(loop, by_fn);
  if (!operations) return std::nullopt;
  found.operations.assign(operations->begin(), operations->end());
  for (const std::size_t i : by_fn) found.operations[i].reset();
  return found;
}

// A `fn` may have no identity to start a part from. So the loop gains a carried flag, which says whether it has met a
// term, and takes its first term as it is. Gives the flag's position.
std::size_t start_from_nothing(Builder& before, Op& op, const FnReduction& reduction) {
  const ir::LoopOp loop(op);
  Builder inside(before.kernel(), op.body(), op.position);
  const ir::Type flag{DType::Bool, inside.type_of(op.results[reduction.carried[0]]).shape};
  const Value has_met = inside.parameter(flag);
  for (std::size_t item = 0; item < reduction.carried.size(); ++item) {
    Value& next = loop.next(reduction.carried[item]);
    next = inside.apply(Select, {has_met, next, reduction.terms[item]});
  }
  op.body().yields.push_back(inside.apply(Or, {has_met, reduction.mask.value_or(inside.literal(DType::Bool, 1))}));
  op.operands.push_back(before.broadcast(before.literal(DType::Bool, 0), flag.shape));
  op.results.push_back(before.kernel().new_value(flag));
  return op.results.size() - 1;
}

// The other writes are left to the first part, so they must give no results and meet no other access.
bool can_share_stores(const ir::Kernel& kernel, const Variant& variant, const Op& parallel, const Op& loop) {
  if (!loop.results.empty()) return false;
  const HostPlan host = plan_host(kernel, variant);
  const Independence independence(parallel, host);
  return independence.has_independent_trips(ir::UseDef(kernel), loop) &&
         std::ranges::all_of(parallel.body().ops, [&](const Op& op) {
           return !shows_outside(op) || (op.results.empty() && independence.can_move(op));
         });
}

class Splitter {
 public:
  Splitter(Builder& host, const Op& parallel, SplitLoops loops, const Split& split, Value parts)
      : host_(host),
        parallel_(parallel),
        loops_(std::move(loops)),
        most_parts_(split.parts),
        is_in_cluster_(split.in_cluster),
        parts_(parts) {}

  void run() {
    host_.position = parallel_.position;
    const Value rows = host_.apply(Mul, {count_iterations(host_, parallel_), parts_});
    for (const auto& [loop, operations, by_fn] : loops_.reductions) {
      for (std::size_t i = 0; i < operations.size(); ++i) {
        if (!operations[i]) continue;
        const ir::Type type = host_.type_of(loop->results[i]);
        // A matrix unit need not read an accumulator of plain zeros.
        const Bits start =
            operations[i] == Add && is_product_loop(*loop) ? 0 : *identity_of(*operations[i], type.dtype);
        partials_[loop->results[i]] = {add_table(host_, "parts", rows, type), *operations[i], start};
      }
      for (const FnReduction& reduction : by_fn) {
        const Monoid monoid(host_.kernel(), reduction.combiner, loop->position);
        const ir::Shape shape = host_.type_of(loop->results[reduction.carried[0]]).shape;
        fn_partials_.emplace(&reduction, FnPartial{monoid, monoid.add_tables(host_, rows, shape)});
      }
      add_parallel(loop);
    }
    add_parallel(nullptr);
  }

 private:
  struct Partial {
    TileTable table;
    ScalarOp operation = Add;
    Bits start = 0;
  };

  struct FnPartial {
    Monoid monoid;
    std::vector<TileTable> tables;
  };

  // It ends with `reduction`, or if that is null runs to the end.
  void add_parallel(const Op* reduction) {
    const bool is_shared = reduction != nullptr || loops_.stores != nullptr;
    std::vector<Value> counts = parallel_.operands;
    Region region{parallel_.body().parameters, {}, {}};
    if (is_shared || is_in_cluster_) {
      counts.insert(is_in_cluster_ ? counts.end() : counts.begin(), parts_);
      part_ = host_.kernel().new_value({DType::I64, {}});
      region.parameters.insert(is_in_cluster_ ? region.parameters.end() : region.parameters.begin(), part_);
    }
    Builder builder(host_.kernel(), region);
    for (const Op& op : parallel_.body().ops) {
      builder.position = op.position;
      const auto split = std::ranges::find(loops_.reductions, &op, &ReductionLoop::loop);
      if (&op == reduction) {
        store_partials(builder, *split);
        break;
      }
      if (split != loops_.reductions.end()) {
        combine_partials(builder, op);
        for (const FnReduction& by_fn : split->by_fn) combine_partials(builder, op, by_fn);
      } else if (&op == loops_.stores) {
        run_share(builder, op);
      } else if (is_shared && shows_outside(op)) {
        builder.add(ir::If{}, {builder.apply(Eq, {part_, builder.integer(0)})}, {}, {Region{{}, {op}, {}}, Region{}});
      } else {
        region.ops.push_back(op);
      }
    }
    if (is_in_cluster_ && !is_shared) {
      Region whole{{}, std::exchange(region.ops, {}), {}};
      builder.add(ir::If{}, {builder.apply(Eq, {part_, builder.integer(0)})}, {}, {std::move(whole), Region{}});
    }
    host_.add(ir::Parallel{}, counts, {}, {host_.clone(region)});
  }

  // An iteration's parts lie in consecutive rows of a table.
  Value row_of(Builder& builder, Value part) const {
    return builder.apply(Add, {builder.apply(Mul, {number_iteration(builder, parallel_), parts_}), part});
  }

  std::vector<Value> run_share(Builder& builder, const Op& loop) const {
    const Value trips = ir::LoopOp(loop).count();
    const Value share = builder.apply(CeilDiv, {trips, parts_});
    const Value first = builder.apply(Mul, {part_, share});
    const Value left = builder.apply(Max, {builder.apply(Sub, {trips, first}), builder.integer(0)});

    Region body;
    Builder inner(builder.kernel(), body, loop.position);
    for (const Value parameter : loop.body().parameters) inner.parameter(inner.type_of(parameter));
    std::vector<Value> arguments = body.parameters;
    arguments[0] = inner.apply(Add, {first, arguments[0]});
    body.yields = inner.inline_region(loop.body(), arguments);

    std::vector<ir::Type> types;
    for (const Value result : loop.results) types.push_back(builder.type_of(result));
    std::vector<Value> operands = loop.operands;
    operands[0] = builder.apply(Min, {share, left});
    return builder.add(ir::For{}, operands, types, {body});
  }

  void store_partials(Builder& builder, const ReductionLoop& split) const {
    Op loop = *split.loop;
    for (std::size_t i = 0; i < split.operations.size(); ++i) {
      if (!split.operations[i]) continue;
      const auto& [table, operation, start] = partials_.at(loop.results[i]);
      ir::LoopOp(loop).init(i) = builder.broadcast(builder.literal(table.tile.dtype, start), table.tile.shape);
    }
    std::vector<std::size_t> flags;
    for (const FnReduction& reduction : split.by_fn) flags.push_back(start_from_nothing(builder, loop, reduction));

    const std::vector<Value> results = run_share(builder, loop);
    for (std::size_t i = 0; i < split.operations.size(); ++i) {
      if (split.operations[i])
        store_rows(builder, partials_.at(loop.results[i]).table, {row_of(builder, part_)}, results[i]);
    }
    for (std::size_t j = 0; j < flags.size(); ++j) {
      const auto& [monoid, tables] = fn_partials_.at(&split.by_fn[j]);
      std::vector<Value> items;
      for (const std::size_t i : split.by_fn[j].carried) items.push_back(results[i]);
      store_row(builder, tables, row_of(builder, part_), monoid.element(builder, items, results[flags[j]]));
    }
  }

  // These two define the loop's own results.
  void combine_partials(Builder& builder, const Op& loop) const {
    for (std::size_t i = 0; i < loop.results.size(); ++i) {
      if (!partials_.contains(loop.results[i])) continue;
      const Partial& partial = partials_.at(loop.results[i]);
      const std::int64_t elements = partial.table.tile.elements();
      Value total = ir::LoopOp(loop).init(i);
      if (elements < kLargePartial) {
        builder.apply(partial.operation, {total, gather(builder, partial, rows_to_gather(elements, most_parts_))});
      } else {
        for (int part = 0; part < most_parts_; ++part) {
          const Value exists = builder.apply(Lt, {builder.integer(part), parts_});
          const Value row =
              builder.apply(Select, {exists, row_of(builder, builder.integer(part)), builder.integer(-1)});
          total = builder.apply(partial.operation, {total, load_rows(builder, partial.table, {row}, 1, partial.start)});
        }
      }
      builder.region().ops.back().results = {loop.results[i]};
    }
  }

  void combine_partials(Builder& builder, const Op& loop, const FnReduction& reduction) const {
    const auto& [monoid, tables] = fn_partials_.at(&reduction);
    const Monoid::Element parts =
        monoid.reduce_rows(builder, tables, row_of(builder, builder.integer(0)), row_of(builder, parts_),
                           rows_to_gather(tables[0].tile.elements() * std::ssize(tables), most_parts_));
    std::vector<Value> inits;
    for (const std::size_t i : reduction.carried) inits.push_back(ir::LoopOp(loop).init(i));
    const Monoid::Element total =
        monoid.combine(builder, monoid.element(builder, inits, builder.literal(DType::Bool, 1)), parts);
    for (std::size_t item = 0; item < inits.size(); ++item)
      builder.region().ops.push_back({ir::Reshape{}, {total[item]}, {loop.results[reduction.carried[item]]}});
  }

  Value gather(Builder& builder, const Partial& partial, int at_once) const {
    const Value end = row_of(builder, parts_);
    const auto load = [&](int first) {
      return load_rows(builder, partial.table, {row_of(builder, builder.integer(first)), end}, at_once, partial.start);
    };
    Value rows = load(0);
    for (int first = at_once; first < most_parts_; first += at_once)
      rows = builder.apply(partial.operation, {rows, load(first)});
    return builder.reduce(partial.operation, rows, 0);
  }

  Builder& host_;
  const Op& parallel_;
  SplitLoops loops_;
  int most_parts_;
  bool is_in_cluster_;
  Value parts_;
  std::unordered_map<Value, Partial> partials_;  // by the result of a loop
  std::map<const FnReduction*, FnPartial> fn_partials_;
  Value part_{};  // the new index of the `parallel` that is being made
};

}  // namespace

SplitLoops loops_to_split(const ir::Kernel& kernel, const Variant& variant, const Op& parallel) {
  const std::vector<Op>& ops = parallel.body().ops;
  const bool has_products = ir::holds<ir::Dot>(parallel);
  if (std::ranges::any_of(ops, ir::is_across) || (has_products && std::ranges::count_if(ops, is_product_loop) != 1))
    return {};
  SplitLoops found;
  std::vector<const Op*> others;
  bool has_written = false;
  for (const Op& op : ops) {
    has_written = has_written || shows_outside(op);
    if (has_products ? !is_product_loop(op) : !op.is<ir::For>()) continue;
    if (auto reduction = others.empty() && !has_written ? as_reduction(kernel, parallel, op) : std::nullopt) {
      found.reductions.push_back(std::move(*reduction));
      for (const Value result : op.results) found.elements += kernel.type_of(result).elements();
    } else {
      others.push_back(&op);
    }
  }
  if (!has_products && others.size() == 1 && can_share_stores(kernel, variant, parallel, *others[0]))
    found.stores = others[0];
  return found;
}

std::vector<int> split_k(ir::Kernel& kernel, const Variant& variant, const std::vector<Split>& splits) {
  std::vector<SplitLoops> loops;
  for (const Op* parallel : ir::parallels_of(kernel))
    loops.push_back(splits[loops.size()].parts > 1 ? loops_to_split(kernel, variant, *parallel) : SplitLoops{});

  std::vector<int> origins;
  Builder host(kernel, kernel.body);
  int index = 0;
  for (Op& op : std::exchange(kernel.body.ops, {})) {
    const bool is_split = op.is<ir::Parallel>() && loops[index].count() > 0;
    if (is_split && splits[index].wave.blocks > 0 && ir::holds<ir::Dot>(op)) {
      const LastWave last = peel_last_wave(host, op, splits[index].wave, splits[index].parts);
      origins.push_back(index);
      Splitter(host, last.parallel, loops_to_split(kernel, variant, last.parallel), splits[index], last.parts).run();
    } else if (is_split) {
      Splitter(host, op, loops[index], splits[index], host.integer(splits[index].parts)).run();
    }
    if (op.is<ir::Parallel>()) {
      origins.insert(origins.end(), loops[index].reductions.size() + 1, index);
      ++index;
    }
    if (!is_split) kernel.body.ops.push_back(std::move(op));
  }
  if (std::ranges::any_of(loops, &SplitLoops::count)) simplify(kernel);
  return origins;
}

}  // namespace kiln
