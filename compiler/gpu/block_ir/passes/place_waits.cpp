// Wait placement for asynchronous matrix units. A product is only started, and is waited for as late as may be: before
// the first op that needs its result, or before its operands' stage is given back.
//
//     %s = mma %q, %k, %zeros              %1 in flight = mma.start %q, %k, %zeros
//     %o = mul %acc, %scale         =>     %o = mul %acc, %scale
//     %p = exp %s                          %s = wait mma pending=0 %1
//                                          %p = exp %s
//
// An accumulator that a producer's loop only adds to stays in flight from one trip to the next, and each stage is then
// released one trip late. This pass also fences what threads write to shared memory for such a unit to read.

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

const DotPlan& plan_of(const Op& mma) { return *mma.as<Mma>()->plan; }

bool uses(const Op& op, Value value) {
  return ir::holds(op, [&](const Op& part) {
    const auto yields_it = [&](const Region& region) { return std::ranges::count(region.yields, value) != 0; };
    return std::ranges::count(part.operands, value) != 0 || std::ranges::any_of(part.regions, yields_it);
  });
}

// Counts of unfinished products are known only in straight-line code, and a stage must outlast its readers.
bool needs_all_finished(const Op& op) {
  return op.is<Fill, Release, Advance>() ||
         (!op.regions.empty() && ir::holds(op, [](const Op& part) { return part.is<For, Mma>(); }));
}

class WaitPlacer {
 public:
  explicit WaitPlacer(Function& function)
      : function_(function), old_(std::exchange(function.body, {})), defs_(old_, function.values.size()) {}

  void run() { function_.body = rewrite(old_, {}); }

 private:
  struct Started {
    const Op* mma = nullptr;
    std::optional<Value> in_flight;  // none once a later product has taken over its registers
    bool is_overlapped = false;      // Arithmetic on tiles has gone ahead of it.
  };

  // One region as it is rebuilt.
  struct Scope {
    Builder b;
    std::vector<const Op*> carried;  // the products that stay in flight from trip to trip
    std::vector<Started> started;    // the others, oldest first
    const Op* acquire = nullptr;     // of a producer's ring
  };

  Value in_flight_like(Value value, const Op& mma) {
    ValueInfo info = function_[value];
    info.home = plan_of(mma).unit().sums_in;
    return function_.new_value(std::move(info));
  }

  Value buffer_behind(Value shared) const {
    while (defs_.definition(shared)->is<View>()) shared = defs_.definition(shared)->source();
    return shared;
  }

  std::vector<Value> buffers_of(const Op& mma) const {
    std::vector<Value> buffers;
    for (const Value operand : {ir::DotOp(mma).a(), ir::DotOp(mma).b()}) {
      if (function_[operand].home == Home::Shared) buffers.push_back(buffer_behind(operand));
    }
    return buffers;
  }

  bool acquires_from_producer(const Op& op) const {
    return op.is<AcquireFull>() && defs_.definition(op.source())->as<Ring>()->has_mbarriers();
  }

  // The product that accumulates into carried value `i`, if it may still run when a trip ends.
  const Op* carried_product(const Op& op, std::size_t i) const {
    const ir::LoopOp loop(op);
    const Op* mma = defs_.definition(loop.next(i));
    if (mma == nullptr || !mma->is<Mma>() || !plan_of(*mma).can_overlap() || defs_.parent(*mma) != &op ||
        ir::DotOp(*mma).accumulator() != loop.carried(i) || defs_.users(loop.carried(i)).size() != 1 ||
        defs_.users(loop.next(i)).size() != 1 || plan_of(*mma).accumulator != function_[loop.carried(i)].layout) {
      return nullptr;
    }
    // Only the ring, or what was there before the loop, stays as it is until the product ends.
    const auto lasts = [&](Value buffer) {
      return defs_.definition(buffer)->is<Part>() || !defs_.is_inside(buffer, op);
    };
    const std::vector<Value> buffers = buffers_of(*mma);
    return buffers.size() == 2 && std::ranges::all_of(buffers, lasts) ? mma : nullptr;
  }

  // Products of one shape may follow each other into one accumulator with no wait between them.
  bool takes_over(const Op& op, const Op& earlier) const {
    if (!op.is<Mma>() || ir::DotOp(op).accumulator() != earlier.result() || defs_.users(earlier.result()).size() != 1)
      return false;
    const DotPlan& before = plan_of(earlier);
    const DotPlan& after = plan_of(op);
    return after.instruction == before.instruction && after.a.type == before.a.type &&
           after.accumulator == before.accumulator;
  }

  void finish_oldest(Scope& scope, std::size_t count) {
    if (count == 0) return;
    const std::span<const Started> finished = std::span(scope.started).first(count);
    const int pending = static_cast<int>(scope.started.size() - count);
    scope.b.position = finished.back().mma->position;
    // ptxas moves a wait up past any arithmetic, which undoes the overlap, but not past a loop. Waiting again for a
    // stage that has already arrived is a loop that costs next to nothing.
    if (pending == 0 && finished.back().is_overlapped && scope.acquire != nullptr)
      scope.b.scalar(AcquireFull{}, scope.acquire->operands);
    Op& wait = scope.b.add(WaitMma{&plan_of(*finished.back().mma).unit(), pending});
    for (const Started& product : finished) {
      if (!product.in_flight) continue;
      wait.operands.push_back(*product.in_flight);
      wait.results.push_back(product.mma->result());
    }
    for (const Started& product : finished)
      std::ranges::copy(buffers_of(*product.mma), std::back_inserter(wait.operands));
    scope.started.erase(scope.started.begin(), scope.started.begin() + static_cast<std::ptrdiff_t>(count));
  }

  void finish_before(Scope& scope, const Op& op) {
    if (scope.started.empty()) return;
    const auto is_needed = [&](const Started& product) {
      return uses(op, product.mma->result()) && !takes_over(op, *product.mma);
    };
    const auto last = std::find_if(scope.started.rbegin(), scope.started.rend(), is_needed);
    finish_oldest(scope, needs_all_finished(op) ? scope.started.size() : scope.started.rend() - last);
    const auto is_arithmetic = [&](const Op& part) {
      return part.is<ir::Elementwise>() && !function_[part.result()].type.is_scalar();
    };
    if (!scope.started.empty() && ir::holds(op, is_arithmetic)) scope.started.back().is_overlapped = true;
  }

  void start(Scope& scope, const Op& mma) {
    Op& op = scope.b.region.ops.emplace_back(mma);
    if (std::ranges::count(scope.carried, &mma) != 0) return;
    Value& accumulator = ir::DotOp(op).accumulator();
    const auto earlier = std::ranges::find(scope.started, defs_.definition(accumulator), &Started::mma);
    if (earlier != scope.started.end()) accumulator = *std::exchange(earlier->in_flight, std::nullopt);
    op.results = {in_flight_like(mma.result(), mma)};
    scope.started.push_back({&mma, op.result()});
  }

  // The stage before the cursor, unless no trip has come before.
  static void release_late(Builder& b, const Op& release, Value trips) {
    const Value has_one = b.apply(ScalarOp::Lt, b.literal(DType::I64, 0), trips);
    b.add(Release{.lag = 1, .fences = release.as<Release>()->fences}, release.operands).guard = has_one;
  }

  void rewrite_loop(Builder& b, const Op& op) {
    const ir::LoopOp loop(op);
    const bool has_producer =
        std::ranges::count_if(op.body().ops, [&](const Op& inner) { return acquires_from_producer(inner); }) == 1;
    Op result{op.kind, op.operands, op.results, {}, op.position};
    std::vector<const Op*> carried;
    std::vector<Op> waits;
    for (std::size_t i = 0; has_producer && i < op.results.size(); ++i) {
      const Op* mma = carried_product(op, i);
      if (mma == nullptr) continue;
      carried.push_back(mma);
      function_[loop.carried(i)].home = function_[loop.next(i)].home = plan_of(*mma).unit().sums_in;
      result.results[i] = in_flight_like(op.results[i], *mma);
      Op& wait = waits.emplace_back(
          Op{WaitMma{&plan_of(*mma).unit(), 0}, {result.results[i]}, {op.results[i]}, {}, op.position});
      std::ranges::copy_if(buffers_of(*mma), std::back_inserter(wait.operands),
                           [&](Value buffer) { return !defs_.is_inside(buffer, op); });
    }
    result.regions.push_back(rewrite(op.body(), carried));
    b.region.ops.push_back(std::move(result));
    std::ranges::move(waits, std::back_inserter(b.region.ops));
    if (!carried.empty()) release_late(b, *std::ranges::find_if(op.body().ops, &Op::is<Release>), loop.count());
  }

  // Whether threads have just written shared memory, or seen their own copies arrive there.
  bool needs_fence_after(const Region& region, const Op& op) const {
    if (op.is<WaitCopies>()) return &op != &region.ops.back() && (&op + 1)->is<Barrier>();
    return op.is<Convert>() && function_[op.result()].home == Home::Shared;
  }

  Region rewrite(const Region& old, std::vector<const Op*> carried) {
    Region region{old.parameters, {}, old.yields};
    region.ops.reserve(old.ops.size());
    Scope scope{{function_, region, {}}, std::move(carried)};
    Builder& b = scope.b;
    for (const Op& op : old.ops) {
      finish_before(scope, op);
      b.position = op.position;
      if (acquires_from_producer(op)) scope.acquire = &op;
      if (op.is<Advance>()) scope.acquire = nullptr;
      if (op.is<Mma>() && plan_of(op).can_overlap() && !is_in_flight(function_[op.result()].home)) {
        start(scope, op);
      } else if (op.is<For>()) {
        rewrite_loop(b, op);
      } else if (op.is<Release>() && !scope.carried.empty()) {
        b.add(WaitMma{&plan_of(*scope.carried[0]).unit(), static_cast<int>(scope.carried.size())});
        release_late(b, op, old.parameters[0]);
      } else {
        Op copy{op.kind, op.operands, op.results, {}, op.position, op.layout, op.guard};
        for (const Region& inner : op.regions) copy.regions.push_back(rewrite(inner, {}));
        region.ops.push_back(std::move(copy));
      }
      if (needs_fence_after(old, op)) b.add(Fence{});
    }
    finish_oldest(scope, scope.started.size());
    return region;
  }

  Function& function_;
  const Region old_;
  const ir::BasicUseDef<Op> defs_;
};

}  // namespace

void place_waits(Function& function) {
  bool is_asynchronous = false;
  ir::walk(function.body, [&](const Op& op) {
    is_asynchronous = is_asynchronous || (op.is<Mma>() && plan_of(op).unit().is_asynchronous);
  });
  if (is_asynchronous) WaitPlacer(function).run();
}

}  // namespace kiln::gpu::block
