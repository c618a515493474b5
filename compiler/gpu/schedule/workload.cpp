#include "compiler/gpu/schedule/workload.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "compiler/analysis/idioms.h"
#include "compiler/analysis/likely_branches.h"
#include "compiler/gpu/plan/access.h"
#include "compiler/gpu/plan/atomics.h"
#include "compiler/gpu/schedule/demands.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/split_k.h"
#include "runtime/abi/evaluate_formula.h"

namespace kiln::gpu {
namespace {

using enum ScalarOp;

constexpr std::int64_t kLargeSize = 8192;
constexpr std::int64_t kUnknownTrips = 16;
constexpr std::int64_t kUnknownLength = 1024;
constexpr int kFewestRowsAcrossWarps = 16;
constexpr int kWarpRowBytes = 128;
constexpr int kLongestRecord = 256;              // elements
constexpr double kOperationsPerLoneElement = 6;  // to mask, address and move one that is not part of a vector
constexpr double kOperationsToRealign = 40;      // a vector of a record, and to mask and address it
constexpr double kOperationsAcrossWarps = 32;    // for each result of a reduction

}  // namespace

// Follows the scalar ops that counts depend on, with every index halfway through its range.
class WorkloadModel::Builder {
 public:
  Builder(const Analysis& analysis, WorkloadModel& model)
      : analysis_(analysis), model_(model), formula_(model.formula_) {}

  void run(const ir::Op& parallel) {
    parallel_ = &parallel;
    has_products_ = ir::holds<ir::Dot>(parallel);
    for (std::size_t i = 0; i < parallel.operands.size(); ++i)
      model_.counts_.push_back(enter(parallel, i, kUnknownTrips));
    main_branch_ = main_branch_of(analysis_, parallel).taken;
    visit(parallel.body(), {.trips = formula_.integer(1)});
  }

 private:
  // A range of unknown length takes more trips in smaller tiles.
  std::int64_t likely_trips(const ir::Op& loop) const {
    if (!ir::holds<ir::Dot>(loop)) return 1;
    const ir::Op* count = analysis_.defined_by(without_clamp(analysis_, ir::LoopOp(loop).count()), CeilDiv);
    const std::optional<Bits> tile = count != nullptr ? analysis_.literal(count->rhs()) : std::nullopt;
    return tile ? (kUnknownLength - 1) / std::max<std::int64_t>(static_cast<std::int64_t>(*tile), 1) + 1
                : kUnknownTrips;
  }

  Expr enter(const ir::Op& op, std::size_t dimension, std::int64_t otherwise) {
    Expr trips = formula_.integer(op.is<ir::For>() || !guess(op.operands[dimension]) ? otherwise : 1);
    if (analysis_.literal(op.operands[dimension]) == Bits{ir::kEndless}) {
      trips = formula_.integer(kUnknownTrips);
    } else if (const std::optional<Expr> count = guess(op.operands[dimension])) {
      const Expr has_any = formula_.apply(Lt, DType::Bool, {formula_.integer(0), *count});
      trips = otherwise == 1 || !op.is<ir::For>() ? formula_.apply(Max, *count, trips)
                                                  : formula_.apply(Select, DType::I64, {has_any, *count, trips});
    }
    values_[op.body().parameters[dimension]] = formula_.apply(Div, trips, formula_.integer(2));
    return trips;
  }

  bool is_loaded(ir::Value value) const {
    const ir::Op* op = analysis_.definition(value);
    if (op != nullptr && op->is<ir::Elementwise>() && op->operands.size() == 1) op = analysis_.definition(op->source());
    return op != nullptr && op->is<ir::Load>();
  }

  std::optional<Expr> guess(ir::Value value) {
    if (const auto known = values_.find(value); known != values_.end()) return known->second;
    const ir::Op* op = analysis_.definition(value);
    std::optional<Expr> guessed = op != nullptr ? guess(*op) : std::nullopt;
    // A product of sizes that are only taken to be large may pass what a `require` allows.
    if (const std::int64_t most = analysis_.range(value).max; guessed && op->applies(Mul) && most < kCompactLimit)
      guessed =
          formula_.apply(Min, *guessed, formula_.literal(analysis_.type_of(value).dtype, static_cast<Bits>(most)));
    return values_[value] = guessed;
  }

  std::optional<Expr> guess(const ir::Op& op) {
    const DType type = analysis_.type_of(op.result()).dtype;
    if (const auto* literal = op.as<ir::Literal>()) return formula_.literal(type, literal->value);
    if (const auto* argument = op.as<ir::Argument>(); argument != nullptr && argument->input.kind == Input::Kind::Size)
      return formula_.input(argument->input);
    if (!op.is<ir::Elementwise>()) return std::nullopt;
    std::vector<Expr> known;
    for (const ir::Value operand : op.operands) {
      if (const std::optional<Expr> guessed = guess(operand)) known.push_back(*guessed);
    }
    if (known.size() == op.operands.size() && !op.applies(Asm))
      return formula_.apply(op.as<ir::Elementwise>()->op, type, known);
    // A loaded bound is taken to reach the limit that it is held to.
    const bool is_bound = (op.applies(Min) || op.applies(Max)) &&
                          std::ranges::any_of(op.operands, [&](ir::Value operand) { return is_loaded(operand); });
    return is_bound && !known.empty() ? std::optional(known[0]) : std::nullopt;
  }

  // For each word. A scan down rows too short for a warp's lanes shuffles each of a thread's columns.
  double scan_operations(const ir::Op& scan) const {
    const ir::Shape& shape = analysis_.type_of(scan.source()).shape;
    const auto has_short_rows = [&](const ir::Op& op) {
      const std::optional<int> row = op.is<ir::Load>() ? analysis_.contiguous_axis(op) : std::nullopt;
      return row && row != ir::FoldOp(scan).axis() && analysis_.access_type(op).shape == shape &&
             shape[*row] * size_of(analysis_.access_type(op).dtype) < kWarpRowBytes;
    };
    return std::ranges::any_of(analysis_.region(scan.result())->ops, has_short_rows) ? 64 : 4;
  }

  // Warps share out a strip's leading axis, so each result of reducing that goes through shared memory.
  double operations_across_warps(const ir::Op& op) const {
    if (!op.is<ir::Reduce>() || ir::FoldOp(op).axis() != 0 || !is_strip_mined(*analysis_.parent(op))) return 0;
    const ir::Type& source = analysis_.type_of(op.source());
    const std::int64_t results = analysis_.type_of(op.result()).elements();
    return source.shape[0] >= kFewestRowsAcrossWarps ? kOperationsAcrossWarps * static_cast<double>(results) : 0;
  }

  void count_footprint(int index) {
    if (!counted_tensors_.insert(index).second) return;
    const ir::Tensor& tensor = analysis_.kernel.tensors[index];
    Footprint& footprint = model_.tensors_.emplace_back(Footprint{size_of(tensor.dtype)});
    for (const ir::Value extent : tensor.extents) {
      if (const std::optional<Expr> guessed = guess(extent)) footprint.extents.push_back(*guessed);
    }
  }

  // Short records lie end to end, so those of one span make one run, whichever of their fields are wanted.
  int adjacent_records(const ir::Op& op) const {
    const TensorPlace& place = analysis_.host.tensors[op.access()->tensor];
    const ir::Tensor& tensor = analysis_.kernel.tensors[op.access()->tensor];
    if (place.unit_axis < 1 || analysis_.range(tensor.extents[place.unit_axis]).max > kLongestRecord) return 1;
    const ir::Subscript& outer = op.access()->subscripts[place.unit_axis - 1];
    return outer.kind == ir::Subscript::Kind::Span ? analysis_.access_type(op).shape[outer.tile_axis] : 1;
  }

  void count_access(const ir::Op& op, Amounts& amounts) {
    if (const int entries = op.is<ir::Atomic>() ? private_entries(analysis_, op) : 0; entries > 0) {
      amounts.rows += entries;
      return;
    }
    const ir::Type& type = analysis_.access_type(op);
    const auto elements = static_cast<double>(type.elements());
    (op.is<ir::Load>() ? amounts.loaded_bytes : amounts.stored_bytes) += elements * size_of(type.dtype);
    const std::optional<int> contiguous = analysis_.contiguous_axis(op);
    amounts.rows += elements / (contiguous ? type.shape[*contiguous] : 1) / adjacent_records(op);
    if (analysis_.host.tensors[op.access()->tensor].alignment == Alignment::Element) {
      const bool is_realigned = !has_products_ && loads_records(analysis_, op) &&
                                type.shape[*contiguous] * size_of(type.dtype) >= kVectorBytes;
      amounts.operations += elements * (is_realigned ? kOperationsToRealign * size_of(type.dtype) / kVectorBytes
                                                     : kOperationsPerLoneElement);
    }
    count_footprint(op.access()->tensor);
    if (op.is<ir::Load>()) amounts.load_rounds = 1;
  }

  // Whether a condition holds, where that follows from the sizes and from the data being finite.
  std::optional<Expr> predict(ir::Value condition) {
    if (const std::optional<bool> likely = likely_value(analysis_, condition))
      return formula_.literal(DType::Bool, Bits{*likely});
    if (!analysis_.is_inside(condition, *parallel_)) return guess(condition);
    const ir::Op* op = analysis_.definition(condition);
    if (op == nullptr || !(op->applies(Or) || op->applies(And))) return std::nullopt;
    const std::optional<Expr> left = predict(op->lhs());
    const std::optional<Expr> right = left ? predict(op->rhs()) : std::nullopt;
    return right ? std::optional(formula_.apply(op->as<ir::Elementwise>()->op, DType::Bool, {*left, *right})) : right;
  }

  void visit_branches(const ir::Op& op, std::size_t parent) {
    const std::optional<Expr> holds = predict(ir::IfOp(op).condition());
    for (int branch = 0; branch < 2; ++branch) {
      const Expr trips =
          holds ? formula_.apply(Select, DType::I64, {*holds, formula_.integer(1 - branch), formula_.integer(branch)})
                : formula_.integer(1);
      visit(op.regions[branch], {.parent = parent, .trips = trips, .share = holds ? 1 : 0.5});
    }
  }

  void visit(const ir::Region& region, const Nest& nest) {
    const std::size_t own = model_.nests_.size();
    model_.nests_.push_back(nest);
    Amounts amounts;
    const bool multiplies = std::ranges::any_of(region.ops, [](const ir::Op& op) { return op.is<ir::Dot>(); });
    for (const ir::Op& op : region.ops) {
      if (op.is<ir::For>()) {
        visit(op.body(),
              {.parent = own,
               .trips = enter(op, 0, likely_trips(op)),
               .may_be_shared = (own == 0 || &region == main_branch_) && !is_strip_mined(op) && !ir::leaves_early(op)});
      } else if (op.is<ir::If>()) {
        visit_branches(op, own);
      } else if (op.is<ir::Dot>()) {
        model_.products_.push_back(own);
      } else {
        amounts.operations +=
            static_cast<double>(words_worked_on(analysis_, op)) * (op.is<ir::Scan>() ? scan_operations(op) : 1) +
            operations_across_warps(op);
      }
      if (op.access() != nullptr) count_access(op, amounts);
      if (multiplies && op.is<ir::Reduce>() && analysis_.type_of(op.source()).rank() == 2 && ir::FoldOp(op).axis() == 1)
        ++amounts.row_reductions;
    }
    model_.nests_[own].each = amounts;
  }

  const Analysis& analysis_;
  WorkloadModel& model_;
  Formula& formula_;
  const ir::Region* main_branch_ = nullptr;
  std::unordered_map<ir::Value, std::optional<Expr>> values_;
  std::unordered_set<int> counted_tensors_;
  const ir::Op* parallel_ = nullptr;
  bool has_products_ = false;  // Their layouts leave a thread too short a run to realign.
};

double Workload::iterations() const {
  double product = 1;
  for (const double count : counts) product *= count;
  return product;
}

WorkloadModel::WorkloadModel(const Analysis& analysis, const ir::Op& parallel) {
  Builder(analysis, *this).run(parallel);
}

Workload WorkloadModel::at(const SizeClass& sizes, Sharing sharing) const {
  FormulaValues values(formula_);
  values.evaluate([&](Input size) { return sizes.sizes.empty() ? kLargeSize : sizes.sizes[size.index]; });
  const auto value_of = [&](Expr node) { return static_cast<double>(static_cast<std::int64_t>(values[node])); };

  Workload work;
  work.counts.reserve(counts_.size() + 1);
  for (const Expr count : counts_) work.counts.push_back(value_of(count));
  if (sharing.parts > 1) work.counts.push_back(sharing.parts);
  std::vector<double> runs(nests_.size(), 1);
  for (std::size_t i = 0; i < nests_.size(); ++i) {
    const Nest& nest = nests_[i];
    double trips = value_of(nest.trips);
    if (nest.may_be_shared) work.most_trips = std::max(work.most_trips, trips);
    if (sharing.is_nest && nests_[nest.parent].may_be_shared)
      work.most_trips = std::max(work.most_trips, value_of(nests_[nest.parent].trips) * trips);
    if (nest.may_be_shared && sharing.loops-- > 0)
      trips = sharing.is_nest && trips < sharing.parts ? trips / sharing.parts : std::ceil(trips / sharing.parts);
    runs[i] = runs[nest.parent] * nest.share * trips;
    for (const auto amount : {&Amounts::loaded_bytes, &Amounts::stored_bytes, &Amounts::rows, &Amounts::operations,
                              &Amounts::row_reductions, &Amounts::load_rounds})
      work.*amount += runs[i] * nest.each.*amount;
  }
  for (const std::size_t nest : products_) work.products.push_back(runs[nest]);
  for (const Footprint& tensor : tensors_) {
    double bytes = tensor.element_bytes;
    for (const Expr extent : tensor.extents) bytes *= value_of(extent);
    work.footprint_bytes += bytes;
  }
  // Of a paged cache, say, it touches only a part.
  work.footprint_bytes = std::min(work.footprint_bytes, work.iterations() * (work.loaded_bytes + work.stored_bytes));
  return work;
}

}  // namespace kiln::gpu
