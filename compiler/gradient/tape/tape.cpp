// The tape is one tensor of words. Each value has a table in it, with a row for each time that the value is made:
//
//     forward                                         backward, before it is differentiated
//     parallel m, n {                                 parallel m, n {
//       acc = for k { ... }                             acc = with_gradient(T[m, n], for k { ... })
//       T[m, n] = acc                                   Y[m, n] = gelu(acc)
//       Y[m, n] = gelu(acc)                           }
//     }

#include "compiler/gradient/tape/tape.h"

#include <map>
#include <set>

#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/analysis/trip_counts.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/host_plan.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

using enum ScalarOp;

constexpr DType kWord = DType::I32;
constexpr int kAlignment = 256;  // of its size, so that the tapes of a batch may follow one another

// Costs, in multiply-adds of a matrix unit on 16-bit operands. They are an H100's, where recomputing is cheapest.
constexpr int kCostOfElement = 8;  // of any other op, or of a product of wider operands
constexpr int kCostOfByte = 128;   // that is stored and loaded again
constexpr int kTripsOfUnboundedLoop = 64;

class Taper : public Copier {
 public:
  Taper(const ir::Kernel& kernel, const Values& values, TapeParameter tape, Access access)
      : Copier(kernel), places_(kernel), access_(access) {
    const auto argument = [&](Input::Kind kind, int index) {
      return e.make(ir::Argument{{kind, static_cast<std::uint16_t>(index)}}, {}, {DType::I64, {}});
    };
    const auto whole = static_cast<int>(e.kernel.tensors.size());
    const Value size = argument(Input::Kind::Size, tape.size);
    e.kernel.tensors.push_back({"tape", kWord, access, tape.parameter, {size}});
    for (const Value value : values) add_table(value, whole);
    const Value is_dense = e.apply(Eq, argument(Input::Kind::Stride, tape.parameter), 1);
    const Value is_aligned = e.apply(Eq, e.apply(Mod, argument(Input::Kind::Address, tape.parameter), 8), 0);
    e.emit(ir::Require{"the tape must be contiguous, and aligned to 8 bytes"}, {e.apply(And, {is_dense, is_aligned})},
           {});
    e.emit(ir::Require{"the tape would have too many rows"}, {is_compact_}, {});
    e.emit(ir::Require{"the tape is too short"}, {e.apply(Le, {words(), size})}, {});
  }

  void copy(const Op& op) override {
    if (op.is<ir::For>()) {
      const ir::LoopOp loop(op);
      const auto trip = [&](Value index, const Values& carried) {
        bind(loop.index(), index);
        Values arguments = {index};
        for (std::size_t i = 0; i < carried.size(); ++i)
          arguments.push_back(by_way_of_tape(loop.carried(i), carried[i]));
        return copy_region(op.body(), arguments);
      };
      e.position = op.position;
      bind(op.results, e.loop((*this)[loop.count()], all(loop.inits()), trip, *op.as<ir::For>()));
    } else {
      Copier::copy(op);
    }
    for (const Value result : op.results) bind(result, by_way_of_tape(result, (*this)[result]));
  }

  /// 0 for sizes at which it is cheaper to work the values out again.
  Value words_if_worthwhile() {
    std::set<const Op*> spared;
    Value cost = e.integer(0);
    for (const auto& [value, table] : tables_) {
      const Op& maker = maker_of(places_.defs, value);
      if (spared.insert(&maker).second)
        cost =
            e.apply(Add, {cost, e.apply(Mul, {e.product(counts_of(places_.indices_around(maker))), cost_of(maker)})});
    }
    return e.masked(words(), e.apply(And, {is_compact_, e.apply(Lt, {e.apply(Mul, bytes_, kCostOfByte), cost})}));
  }

 private:
  // A view has no offset, so each starts where the tape does, and has rows of its own only from `first_row` on.
  struct Table {
    int tensor = 0;
    Value first_row{};
  };

  std::vector<Index> indices_of(Value value) const { return places_.indices_inside(*places_.defs.owner(value)); }

  Values counts_of(const std::vector<Index>& indices) const {
    Values counts;
    for (const Index& index : indices) counts.push_back((*this)[index.count]);
    return counts;
  }

  void add_table(Value value, int whole) {
    const ir::Type& type = old.type_of(value);
    const std::int64_t row_bytes = type.elements() * size_of(type.dtype);
    const Value first_row = e.apply(CeilDiv, bytes_, row_bytes);
    const Value rows = e.apply(Add, {first_row, e.product(counts_of(indices_of(value)))});
    bytes_ = e.apply(Mul, rows, row_bytes);
    is_compact_ = e.apply(And, {is_compact_, e.apply(Lt, rows, kCompactLimit)});
    tables_[value] = {e.add_table("tape", {rows}, type), first_row};
    ir::Tensor& table = e.kernel.tensors.back();
    table.access = access_;
    table.parameter = e.kernel.tensors[whole].parameter;
    table.view = {.base = whole};
  }

  Value words() { return e.apply(Mul, e.apply(CeilDiv, bytes_, kAlignment), kAlignment / size_of(kWord)); }

  // Gives what is to stand for an old value, in place of its copy.
  Value by_way_of_tape(Value value, Value made) {
    const auto table = tables_.find(value);
    if (table == tables_.end()) return made;
    const std::vector<Index> around = indices_of(value);
    Values indices;
    for (const Index& index : around) indices.push_back((*this)[index.value]);
    const Value row = e.apply(Add, {table->second.first_row, e.flatten(indices, counts_of(around))});
    const Place place = e.place_in_table({row}, e.shape_of(made));
    if (access_ == Access::In) return with_gradient_of(e, e.load(table->second.tensor, place), made);
    e.store(table->second.tensor, place, made);
    return made;
  }

  Value cost_of(const Op& op) {
    if (op.is<ir::Dot>()) {
      const ir::Type& a = old.type_of(ir::DotOp(op).a());
      return e.integer(old.type_of(op.result()).elements() * a.shape.back() *
                       (size_of(a.dtype) > 2 ? kCostOfElement : 1));
    }
    if (!op.is<ir::For>() && !op.is<ir::If>()) {
      const bool is_fold = op.is<ir::Reduce>() || op.is<ir::Scan>();
      if (op.results.empty()) return e.integer(0);
      return e.integer(old.type_of(is_fold ? op.source() : op.result()).elements() * kCostOfElement);
    }
    Value cost = e.integer(0);
    for (const Region& region : op.regions) {
      for (const Op& inner : region.ops) cost = e.apply(Add, {cost, cost_of(inner)});
    }
    if (op.is<ir::If>()) return cost;
    return e.apply(Mul, {most_trips(*this, places_, op).value_or(e.integer(kTripsOfUnboundedLoop)), cost});
  }

  Places places_;
  Access access_;
  Value bytes_ = e.integer(0);
  Value is_compact_ = e.literal(DType::Bool, 1);  // TMA takes only extents that are known to be.
  std::map<Value, Table> tables_;
};

}  // namespace

ir::Kernel store_on_tape(const ir::Kernel& forward, const Values& values, TapeParameter tape) {
  return Taper(forward, values, tape, Access::Out).run();
}

ir::Kernel load_from_tape(const ir::Kernel& forward, const Values& values, TapeParameter tape) {
  ir::Kernel kernel = Taper(forward, values, tape, Access::In).run();
  simplify(kernel);
  return kernel;
}

TapeSize size_of_tape(const ir::Kernel& forward, const Values& values) {
  Taper taper(forward, values, {}, Access::Out);
  const Value words = taper.words_if_worthwhile();
  ir::Kernel scalars = taper.finish();
  scalars.tensors.clear();
  // A launch plan that only reserves that much has just the nodes that lead there.
  const HostPlan host = plan_host(scalars, {});
  LaunchPlan plan{.formula = host.launch_plan.formula, .workspace_bytes = host.values.at(words)};
  prune(plan);
  return {std::move(plan.formula), plan.workspace_bytes};
}

}  // namespace kiln::gradient
