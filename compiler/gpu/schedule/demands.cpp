#include "compiler/gpu/schedule/demands.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/gpu/plan/atomics.h"
#include "compiler/ir/operands.h"

namespace kiln::gpu {
namespace {

constexpr int kLargeTileElements = 256;
constexpr int kLongestAxisInThread = 8;

std::int64_t words_of(const Analysis& analysis, ir::Value value) {
  const ir::Type& type = analysis.type_of(value);
  const std::int64_t elements = analysis.view(value) ? 0 : std::int64_t{1} << layout::Numbering(type.shape).bits();
  if (type.dtype == DType::I64 && analysis.range(value).fits(DType::I32)) return elements;
  return type.dtype == DType::Bool ? elements / 4
                                   : elements * std::max(size_of(type.dtype) / 4, 1);  // ptxas packs flags
}

class Estimator {
 public:
  explicit Estimator(const Analysis& analysis) : analysis_(analysis) {}

  Demands run(const ir::Op& parallel) {
    visit(parallel.body());
    demands_.peak_words = peak_words(parallel.body());
    demands_.folds_in_loop = std::ranges::any_of(parallel.body().ops, [&](const ir::Op& op) {
      return op.is<ir::For>() && ir::holds(op, [&](const ir::Op& inner) { return folds_long_axis(inner); });
    });
    return demands_;
  }

 private:
  // A shorter axis lies in one thread.
  bool folds_long_axis(const ir::Op& op) const {
    return (op.is<ir::Scan>() || op.is<ir::Reduce>()) &&
           analysis_.type_of(op.source()).shape[ir::FoldOp(op).axis()] > kLongestAxisInThread;
  }

  // As does a tile that a strip-mined loop cuts up or puts together.
  bool waits_in_shared_memory(ir::Value value) const {
    if (const ir::Op* insert = analysis_.defined_by<ir::Insert>(value); insert != nullptr && moving_axis(*insert))
      return true;
    return std::ranges::all_of(analysis_.users(value), [&](const ir::Op* user) {
      const bool is_view = user->results.size() == 1 && analysis_.view(user->result());
      return is_view ? waits_in_shared_memory(user->result()) : moving_axis(*user) && user->source() == value;
    });
  }

  std::int64_t held_words(ir::Value value) const {
    return waits_in_shared_memory(value) ? 0 : words_of(analysis_, value);
  }

  // Going backwards, a tile is live from its last use to its definition. Those `live` at first are counted elsewhere.
  std::int64_t peak_words(const ir::Region& region, std::unordered_set<ir::Value> live = {}) const {
    std::int64_t words = 0;
    std::int64_t peak = 0;
    const auto use = [&](ir::Value value) {
      const ir::Value root = analysis_.view_chain(value).root;
      if (live.insert(root).second) words += held_words(root);
    };
    std::ranges::for_each(region.yields, use);
    for (auto op = region.ops.rbegin(); op != region.ops.rend(); ++op) {
      for (const ir::Value result : op->results) words -= live.erase(result) != 0 ? held_words(result) : 0;
      for (const ir::Region& inner : op->regions)
        peak = std::max(peak, words + (is_strip_mined(*op) ? peak_words(inner, live) : peak_words(inner)));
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
        if (is_held && !analysis_.is_inside(root, loop) && constants.insert(root).second)
          words += words_of(analysis_, root);
      }
    }
    // A sum of scaled products waits beside the products themselves.
    for (const ir::Value carried : loop.body().yields) {
      if (follows_product(carried, 2)) words += words_of(analysis_, carried);
    }
    return words;
  }

  void count_tiles(const ir::Op& op, bool is_beside_strips) {
    const std::int64_t words = words_worked_on(analysis_, op);
    // Beside a strip-mined loop a tile only passes through registers, so a thread may hold twice as much of it.
    demands_.largest_words = std::max(demands_.largest_words, is_beside_strips ? words / 2 : words);
    if (ir::is_across(op)) demands_.chain_words += words / analysis_.type_of(op.source()).shape[ir::FoldOp(op).axis()];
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
      demands_.strip_mined_bytes = std::max(demands_.strip_mined_bytes, bytes);
    }
    // A product reads a transpose in place.
    if (op.is<ir::Permute>() &&
        !std::ranges::all_of(analysis_.users(op.result()), [](const ir::Op* user) { return user->is<ir::Dot>(); }))
      demands_.exchanged_bytes = std::max(demands_.exchanged_bytes, padded_bytes(op.result()));
  }

  void count_access(const ir::Op& op) {
    const ir::Type& type = analysis_.access_type(op);
    if (const int entries = op.is<ir::Atomic>() ? private_entries(analysis_, op) : 0; entries > 0) {
      demands_.exchanged_bytes = std::max(demands_.exchanged_bytes, std::int64_t{entries} * size_of(type.dtype));
    } else if (analysis_.host.tensors[op.access()->tensor].alignment == Alignment::Element) {
      demands_.moves_lone_elements = demands_.moves_lone_elements || type.elements() >= kLargeTileElements;
      demands_.is_aligned = demands_.is_aligned && !(op.is<ir::Load>() && type.rank() > 1);
    }
  }

  void visit(const ir::Region& region) {
    const bool has_strip_mined_loop = std::ranges::any_of(region.ops, is_strip_mined);
    demands_.has_strip_mined_loop = demands_.has_strip_mined_loop || has_strip_mined_loop;
    for (const ir::Op& op : region.ops) {
      count_shared_memory(op);
      if (op.is<ir::For>() && ir::holds<ir::Dot>(op)) {
        demands_.multiplies_in_loop = true;
        demands_.constant_words = std::max(demands_.constant_words, constant_words(op));
      }
      if (op.is<ir::For>() || op.is<ir::If>()) {
        for (const ir::Region& inner : op.regions) visit(inner);
      } else if (op.is<ir::Dot>()) {
        demands_.products.push_back(&op);
      } else {
        count_tiles(op, has_strip_mined_loop);
      }
      if (op.access() != nullptr) count_access(op);
    }
  }

  const Analysis& analysis_;
  Demands demands_;
};

}  // namespace

Demands estimate_demands(const Analysis& analysis, const ir::Op& parallel) { return Estimator(analysis).run(parallel); }

std::int64_t words_worked_on(const Analysis& analysis, const ir::Op& op) {
  if (op.is<ir::Store>() || op.is<ir::Atomic>() || op.is<ir::Reduce>()) return analysis.type_of(op.source()).elements();
  const auto is_product = [](const ir::Op* user) { return user->is<ir::Dot>(); };
  std::int64_t words = 0;
  for (const ir::Value result : op.results) {
    if (op.results.size() > 1 || !std::ranges::all_of(analysis.users(result), is_product))
      words += words_of(analysis, result);
  }
  return words;
}

}  // namespace kiln::gpu
