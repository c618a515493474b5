#include "compiler/gpu/schedule/workload.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "compiler/analysis/likely_branches.h"
#include "compiler/gpu/plan/atomics.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

constexpr std::int64_t kLargeSize = 8192;
constexpr double kUnknownTrips = 16;
constexpr double kUnknownLength = 1024;
constexpr int kLargeTileElements = 256;
constexpr int kWarpRowBytes = 128;
constexpr double kOperationsPerLoneElement = 6;  // to mask, address and move one that is not part of a vector

// Runs the scalar ops once, with every index halfway through its range.
class Estimator {
 public:
  Estimator(const Analysis& analysis, const SizeClass& sizes, Sharing sharing)
      : analysis_(analysis), sizes_(sizes), sharing_(sharing) {}

  Workload run(const ir::Op& parallel) {
    for (const ir::Op& op : analysis_.kernel.body.ops) guess(op);
    for (std::size_t i = 0; i < parallel.operands.size(); ++i) work_.counts.push_back(enter(parallel, i));
    if (sharing_.parts > 1) work_.counts.push_back(sharing_.parts);
    visit(parallel.body(), 1);
    work_.peak_words = peak_words(parallel.body());
    return work_;
  }

 private:
  // A range of unknown length takes more trips in smaller tiles.
  double likely_trips(const ir::Op& loop) const {
    const ir::Op* count = analysis_.defined_by(ir::LoopOp(loop).count(), ScalarOp::CeilDiv);
    if (count == nullptr) return kUnknownTrips;
    const std::optional<Bits> tile = analysis_.literal(count->rhs());
    return tile ? std::ceil(kUnknownLength / std::max(to_double(DType::I64, *tile), 1.0)) : kUnknownTrips;
  }

  double enter(const ir::Op& op, std::size_t dimension, double otherwise = kUnknownTrips) {
    const auto count = values_.find(op.operands[dimension]);
    const bool is_known = count != values_.end() && (count->second != 0 || op.is<ir::Parallel>());
    const double trips = is_known ? std::max(to_double(DType::I64, count->second), 1.0) : otherwise;
    values_[op.body().parameters[dimension]] = from_double(DType::I64, trips / 2);
    return trips;
  }

  double own_trips(const ir::Op& loop) {
    const double trips = enter(loop, 0, ir::holds<ir::Dot>(loop) ? likely_trips(loop) : 1);
    if (!analysis_.parent(loop)->is<ir::Parallel>() || is_strip_mined(loop)) return trips;
    work_.most_trips = std::max(work_.most_trips, trips);
    return sharing_.loops-- > 0 ? std::ceil(trips / sharing_.parts) : trips;
  }

  bool is_loaded(ir::Value value) const {
    const ir::Op* op = analysis_.definition(value);
    if (op != nullptr && op->is<ir::Elementwise>() && op->operands.size() == 1) op = analysis_.definition(op->source());
    return op != nullptr && op->is<ir::Load>();
  }

  void guess(const ir::Op& op) {
    if (const auto* literal = op.as<ir::Literal>()) values_[op.result()] = literal->value;
    if (const auto* argument = op.as<ir::Argument>();
        argument != nullptr && argument->input.kind == Input::Kind::Size) {
      values_[op.result()] = sizes_.sizes.empty() ? kLargeSize : sizes_.sizes[argument->input.index];
    }
    const auto* elementwise = op.as<ir::Elementwise>();
    // A loaded bound is taken to reach the limit that it is held to.
    if (elementwise != nullptr && (elementwise->op == ScalarOp::Min || elementwise->op == ScalarOp::Max) &&
        std::ranges::any_of(op.operands, [&](ir::Value operand) { return is_loaded(operand); })) {
      for (const ir::Value operand : op.operands) {
        if (values_.contains(operand)) values_[op.result()] = Bits{values_.at(operand)};
      }
    }
    if (elementwise == nullptr || !std::ranges::all_of(op.operands, [&](ir::Value v) { return values_.contains(v); }))
      return;
    std::array<Bits, 3> operands = {};
    std::ranges::transform(op.operands, operands.begin(), [&](ir::Value operand) { return values_.at(operand); });
    values_[op.result()] = evaluate(elementwise->op, analysis_.type_of(op.result()).dtype,
                                    analysis_.type_of(op.operands.back()).dtype, operands[0], operands[1], operands[2]);
  }

  std::int64_t words_of(ir::Value value) const {
    const ir::Type& type = analysis_.type_of(value);
    const std::int64_t elements = analysis_.view(value) ? 0 : std::int64_t{1} << layout::Numbering(type.shape).bits();
    return type.dtype == DType::Bool ? elements / 4
                                     : elements * std::max(size_of(type.dtype) / 4, 1);  // ptxas packs flags
  }

  bool waits_in_shared_memory(ir::Value value) const {
    return std::ranges::all_of(analysis_.users(value), [&](const ir::Op* user) {
      const bool is_view = user->results.size() == 1 && analysis_.view(user->result());
      return is_view ? waits_in_shared_memory(user->result()) : user->is<ir::Slice>() && moving_axis(*user);
    });
  }

  std::int64_t held_words(ir::Value value) const { return waits_in_shared_memory(value) ? 0 : words_of(value); }

  // Going backwards, a tile is live from its last use to its definition.
  std::int64_t peak_words(const ir::Region& region) const {
    std::unordered_set<ir::Value> live;
    std::int64_t words = 0;
    std::int64_t peak = 0;
    const auto use = [&](ir::Value value) {
      const ir::Value root = analysis_.view_chain(value).root;
      if (live.insert(root).second) words += held_words(root);
    };
    std::ranges::for_each(region.yields, use);
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
      for (const ir::Value result : op->results) words -= live.erase(result) != 0 ? held_words(result) : 0;
      for (const ir::Region& inner : op->regions) peak = std::max(peak, words + peak_words(inner));
      std::ranges::for_each(op->operands, use);
      peak = std::max(peak, words);
    }
    return peak;
  }

  // Whether at most `steps` elementwise ops, and at least one, lead from a product to `value`.
  bool follows_product(ir::Value value, int steps) const {
    const ir::Op* op = analysis_.definition(value);
    if (steps == 0 || op == nullptr || !op->is<ir::Elementwise>()) return false;
    return std::ranges::any_of(op->operands, [&](ir::Value operand) {
      const ir::Op* source = analysis_.definition(operand);
      return (source != nullptr && source->is<ir::Dot>()) || follows_product(operand, steps - 1);
    });
  }

  std::int64_t constant_words(const ir::Op& loop) const {
    std::unordered_set<ir::Value> constants;
    std::int64_t words = 0;
    for (const ir::Op& op : loop.body().ops) {
      for (const ir::Value operand : op.operands) {
        const ir::Value root = analysis_.view_chain(operand).root;
        const bool is_held = op.is<ir::Elementwise>() && is_float(analysis_.type_of(root).dtype);
        if (is_held && !analysis_.is_inside(root, loop) && constants.insert(root).second) words += words_of(root);
      }
    }
    // A sum of scaled products waits beside the products themselves.
    for (const ir::Value carried : loop.body().yields) {
      if (follows_product(carried, 2)) words += words_of(carried);
    }
    return words;
  }

  void count_tiles(const ir::Op& op, double times, bool is_beside_strips) {
    std::int64_t words = 0;
    for (const ir::Value result : op.results) {
      const auto is_product = [](const ir::Op* user) { return user->is<ir::Dot>(); };
      if (op.results.size() > 1 || !std::ranges::all_of(analysis_.users(result), is_product)) words += words_of(result);
    }
    if (op.is<ir::Store>() || op.is<ir::Atomic>() || op.is<ir::Reduce>())
      words = analysis_.type_of(op.source()).elements();
    // Beside a strip-mined loop a tile only passes through registers, so a thread may hold twice as much of it.
    work_.largest_words = std::max(work_.largest_words, is_beside_strips ? words / 2 : words);
    work_.operations += times * static_cast<double>(words) * (op.is<ir::Scan>() ? scan_operations(op) : 1);
    if (ir::is_across(op)) work_.chain_words += words / analysis_.type_of(op.source()).shape[ir::FoldOp(op).axis()];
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

  std::int64_t padded_bytes(ir::Value value) const {
    const ir::Type& type = analysis_.type_of(value);
    return std::int64_t{size_of(type.dtype)} << layout::Numbering(type.shape).bits();
  }

  void count_shared_memory(const ir::Op& op) {
    if (is_strip_mined(op)) {
      std::unordered_set<ir::Value> wholes;
      std::int64_t bytes = 0;
      for (const ir::Op& inner : op.body().ops) {
        if (moving_axis(inner) && wholes.insert(inner.source()).second) bytes += padded_bytes(inner.source());
      }
      work_.strip_mined_bytes = std::max(work_.strip_mined_bytes, bytes);
    }
    // A product reads a transpose in place.
    if (op.is<ir::Permute>() &&
        !std::ranges::all_of(analysis_.users(op.result()), [](const ir::Op* user) { return user->is<ir::Dot>(); }))
      work_.exchanged_bytes = std::max(work_.exchanged_bytes, padded_bytes(op.result()));
  }

  void count_footprint(int index) {
    if (!counted_tensors_.insert(index).second) return;
    const ir::Tensor& tensor = analysis_.kernel.tensors[index];
    double bytes = size_of(tensor.dtype);
    for (const ir::Value extent : tensor.extents)
      bytes *= values_.contains(extent) ? to_double(DType::I64, values_.at(extent)) : 1;
    work_.footprint_bytes += bytes;
  }

  void visit(const ir::Region& region, double times) {
    const bool has_strip_mined_loop = std::ranges::any_of(region.ops, is_strip_mined);
    work_.has_strip_mined_loop = work_.has_strip_mined_loop || has_strip_mined_loop;
    bool loads = false;
    for (const ir::Op& op : region.ops) {
      guess(op);
      count_shared_memory(op);
      if (op.is<ir::For>()) {
        if (ir::holds<ir::Dot>(op)) work_.constant_words = std::max(work_.constant_words, constant_words(op));
        visit(op.body(), times * own_trips(op));
      } else if (op.is<ir::If>()) {
        const std::optional<int> likely = likely_branch(analysis_, op);
        for (int branch = 0; branch < 2; ++branch)
          visit(op.regions[branch], !likely ? times / 2 : *likely == branch ? times : 0);
      } else if (op.is<ir::Dot>()) {
        work_.products.emplace_back(&op, times);
      } else {
        count_tiles(op, times, has_strip_mined_loop);
      }
      if (const int entries = op.is<ir::Atomic>() ? private_entries(analysis_, op) : 0; entries > 0) {
        work_.rows += times * entries;
        work_.exchanged_bytes = std::max<std::int64_t>(
            work_.exchanged_bytes, std::int64_t{entries} * size_of(analysis_.access_type(op).dtype));
        continue;
      }
      if (op.access() == nullptr) continue;
      const ir::Type& type = analysis_.access_type(op);
      (op.is<ir::Load>() ? work_.loaded_bytes : work_.stored_bytes) +=
          times * static_cast<double>(type.elements() * size_of(type.dtype));
      const std::optional<int> contiguous = analysis_.contiguous_axis(op);
      work_.rows += times * static_cast<double>(type.elements()) / (contiguous ? type.shape[*contiguous] : 1);
      if (analysis_.host.tensors[op.access()->tensor].alignment == Alignment::Element) {
        work_.moves_lone_elements = work_.moves_lone_elements || type.elements() >= kLargeTileElements;
        work_.is_aligned = work_.is_aligned && !(op.is<ir::Load>() && type.rank() > 1);
        work_.operations += times * kOperationsPerLoneElement * static_cast<double>(type.elements());
      }
      count_footprint(op.access()->tensor);
      loads = loads || op.is<ir::Load>();
    }
    if (loads) work_.load_rounds += times;
  }

  const Analysis& analysis_;
  const SizeClass& sizes_;
  Sharing sharing_;
  std::unordered_map<ir::Value, Bits> values_;
  std::unordered_set<int> counted_tensors_;
  Workload work_;
};

}  // namespace

double Workload::iterations() const {
  double product = 1;
  for (const double count : counts) product *= count;
  return product;
}

Workload estimate_workload(const Analysis& analysis, const ir::Op& parallel, const SizeClass& sizes, Sharing sharing) {
  return Estimator(analysis, sizes, sharing).run(parallel);
}

}  // namespace kiln::gpu
