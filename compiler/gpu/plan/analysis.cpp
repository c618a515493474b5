#include "compiler/gpu/plan/analysis.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/operands.h"
#include "compiler/layout/views.h"

namespace kiln::gpu {
namespace {

std::optional<layout::View> view_made_by(const ir::Op& op, const ir::Kernel& kernel) {
  if (op.operands.size() != 1 || op.results.size() != 1) return std::nullopt;
  const ir::Shape& source = kernel.type_of(op.source()).shape;
  const ir::Shape& result = kernel.type_of(op.result()).shape;
  if (result.empty()) return std::nullopt;
  if (op.is<ir::Broadcast>()) return layout::broadcast_view(source, result);
  if (op.is<ir::Reshape>()) return layout::reshape_view(source, result);
  if (const auto* permute = op.as<ir::Permute>()) return layout::permute_view(source, permute->axes);
  if (const auto* slice = op.as<ir::Slice>()) return layout::slice_view(source, result, slice->offsets);
  return std::nullopt;
}

// How an integer tile changes from one position to the next along an axis.
enum class Trend : std::uint8_t { Level, Consecutive, Unknown };

// `steps` are the elements at 1, 2, 4... along the axis. A run that wraps around breaks where no aligned vector
// crosses, unless it is then widened and `shifted`.
Trend trend_of(const Analysis& analysis, ir::Value tile, std::vector<layout::Element> steps, bool shifted = false,
               int depth = 0) {
  constexpr int kDeepest = 6;
  const ir::Type& type = analysis.type_of(tile);
  if (type.is_scalar()) return Trend::Level;
  const ViewChain chain = analysis.view_chain(tile);
  for (layout::Element& step : steps) step = layout::xor_of(chain.view.images, step);
  if (layout::span_of(steps) == 0) return Trend::Level;
  const ir::Op* op = analysis.definition(chain.root);
  if (op == nullptr || depth == kDeepest || is_float(type.dtype)) return Trend::Unknown;
  if (op->is<ir::Iota>())
    return steps == layout::bits_of((1U << steps.size()) - 1) ? Trend::Consecutive : Trend::Unknown;
  if (!op->is<ir::Elementwise>()) return Trend::Unknown;

  const ScalarOp kind = op->as<ir::Elementwise>()->op;
  const auto keeps_runs = [&](std::size_t operand) {
    if (kind != ScalarOp::Convert) return kind == ScalarOp::Add || (kind == ScalarOp::Sub && operand == 0);
    const ir::Op* source = analysis.definition(analysis.view_chain(op->source()).root);
    const bool widens = size_of(type.dtype) > size_of(analysis.type_of(op->source()).dtype);
    return type.dtype != DType::Bool && (!shifted || !widens || source->is<ir::Iota>());
  };
  Trend trend = Trend::Level;
  for (std::size_t i = 0; i < op->operands.size(); ++i) {
    const Trend part = trend_of(analysis, op->operands[i], steps, shifted || kind != ScalarOp::Convert, depth + 1);
    if (part == Trend::Level) continue;
    if (part == Trend::Unknown || trend != Trend::Level || !keeps_runs(i)) return Trend::Unknown;
    trend = part;
  }
  return trend;
}

}  // namespace

std::vector<const ir::Op*> across_scans(const ir::Op& parallel) {
  std::vector<const ir::Op*> scans;
  for (const ir::Op& op : parallel.body().ops) {
    if (ir::is_across(op)) scans.push_back(&op);
  }
  return scans;
}

bool has_one_chain(const ir::Op& parallel) {
  const std::vector<const ir::Op*> scans = across_scans(parallel);
  const auto course = [](const ir::Op* op) {
    return std::pair(op->as<ir::Scan>()->across, op->as<ir::Scan>()->reverse);
  };
  return !scans.empty() && std::ranges::all_of(scans, [&](const ir::Op* op) { return course(op) == course(scans[0]); });
}

bool is_strip_mined(const ir::Op& op) {
  const auto moves = [](const ir::Op& inner) { return moving_axis(inner).has_value(); };
  return op.is<ir::For>() && std::ranges::any_of(op.body().ops, moves);
}

std::optional<int> moving_axis(const ir::Op& op) {
  if (const auto* slice = op.as<ir::Slice>()) return slice->moving_axis;
  return op.is<ir::Insert>() ? op.as<ir::Insert>()->moving_axis : std::nullopt;
}

Analysis::Analysis(const ir::Kernel& kernel, const Variant& variant)
    : UseDef(kernel), variant(variant), host(kernel, variant), values_(kernel.types.size()) {
  visit(kernel.body, nullptr, nullptr);
}

void Analysis::visit(const ir::Region& region, const ir::Op* owner, const ir::Op* parallel) {
  for (std::size_t i = 0; i < region.parameters.size(); ++i) {
    ValueFacts& facts = values_[index_of(region.parameters[i])];
    const bool is_index = owner->is<ir::Parallel>() || (owner->is<ir::For>() && i == 0);
    facts.range = is_index ? Range{0, std::max<std::int64_t>(range(owner->operands[i]).max, 1) - 1}
                           : Range::of(type_of(region.parameters[i]).dtype);
  }
  for (const ir::Op& op : region.ops) {
    for (const ir::Region& inner : op.regions) visit(inner, &op, parallel != nullptr ? parallel : &op);
    for (const ir::Value result : op.results) {
      const bool is_simple = op.results.size() == 1;
      values_[index_of(result)] = {is_simple ? range_of_result(op, owner) : Range::of(type_of(result).dtype),
                                   view_made_by(op, kernel)};
    }
    if (const ir::TensorAccess* access = op.access()) {
      Traffic& traffic = traffic_[parallel][host.tensors[access->tensor].alias_class];
      traffic.accesses.push_back(&op);
      traffic.written = traffic.written || !op.is<ir::Load>();
    }
  }
}

Range Analysis::range_of_result(const ir::Op& op, const ir::Op* owner) const {
  const DType type = type_of(op.result()).dtype;
  if (owner == nullptr) return host.range(host.values.at(op.result()));
  if (const auto* literal = op.as<ir::Literal>()) return Range::exactly(type, literal->value);
  const auto* elementwise = op.as<ir::Elementwise>();
  if (elementwise == nullptr || elementwise->op == ScalarOp::Asm) return Range::of(type);
  std::vector<Range> operands;
  for (const ir::Value operand : op.operands) operands.push_back(range(operand));
  return range_of(elementwise->op, type, type_of(op.operands.back()).dtype, operands);
}

ViewChain Analysis::view_chain(ir::Value value) const {
  ViewChain chain{value, {layout::bits_of(layout::Numbering(type_of(value).shape).mask())}};
  while (const std::optional<layout::View>& step = view(chain.root)) {
    for (layout::Element& image : chain.view.images) image = layout::xor_of(step->images, image);
    chain.view.origin = (*step)(chain.view.origin);
    chain.root = definition(chain.root)->source();
  }
  return chain;
}

std::optional<int> Analysis::contiguous_axis(const ir::Op& op) const {
  const ir::TensorAccess& access = *op.access();
  if (access.subscripts.empty()) return std::nullopt;
  const int unit_axis = host.tensors[access.tensor].unit_axis;
  const ir::Subscript& subscript = unit_axis < 0 ? access.subscripts.back() : access.subscripts[unit_axis];
  if (subscript.kind == ir::Subscript::Kind::Span) return subscript.tile_axis;
  if (subscript.kind == ir::Subscript::Kind::Point) return std::nullopt;
  const layout::Numbering numbering(access_type(op).shape);
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    if (trend_of(*this, ir::AccessOp(op).index(subscript), layout::bits_of(numbering.mask(axis))) == Trend::Consecutive)
      return axis;
  }
  return std::nullopt;
}

const ir::Op* Analysis::parallel_of(const ir::Op& op) const {
  const ir::Op* parallel = &op;
  while (!parallel->is<ir::Parallel>()) parallel = parent(*parallel);
  return parallel;
}

const Analysis::Traffic& Analysis::traffic(const ir::Op& op) const {
  return traffic_.at(parallel_of(op)).at(host.tensors[op.access()->tensor].alias_class);
}

bool Analysis::may_be_written(const ir::Op& op) const { return traffic(op).written; }

bool Analysis::is_only_access(const ir::Op& op) const {
  std::unordered_set<const ir::Op*> never_with_it;
  for (const ir::Op* inner = &op; !inner->is<ir::Parallel>(); inner = parent(*inner)) {
    const ir::Op& around = *parent(*inner);
    if (around.is<ir::For>()) never_with_it.clear();  // another trip may take the other branch
    if (!around.is<ir::If>()) continue;
    for (const ir::Region& branch : around.regions) {
      if (std::ranges::none_of(branch.ops, [&](const ir::Op& other) { return &other == inner; }))
        ir::walk(branch, [&](const ir::Op& other) { never_with_it.insert(&other); });
    }
  }
  return std::ranges::all_of(traffic(op).accesses,
                             [&](const ir::Op* other) { return other == &op || never_with_it.contains(other); });
}

// How much `value` grows when `index` does by 1, if nothing else in it changes within the loops.
std::optional<std::int64_t> Analysis::step_in(ir::Value value, ir::Value index, const ir::Op& outermost_loop) const {
  constexpr std::int64_t kMaxStep = std::int64_t{1} << 24;
  const auto is_fixed = [&](ir::Value part) { return !is_inside(part, outermost_loop) || literal(part); };
  std::int64_t step = 1;
  while (value != index) {
    const ir::Op* op = definition(value);
    const auto* elementwise = op == nullptr || is_fixed(value) ? nullptr : op->as<ir::Elementwise>();
    if (elementwise == nullptr || op->operands.size() != 2) return std::nullopt;
    const int varying = is_fixed(op->operands[0]) ? 1 : 0;
    const ir::Value other = op->operands[1 - varying];
    const bool scales =
        elementwise->op == ScalarOp::Mul && literal(other) && *literal(other) < kMaxStep && step < kMaxStep;
    const bool shifts = (elementwise->op == ScalarOp::Add || elementwise->op == ScalarOp::Sub) && is_fixed(other);
    if (!scales && !shifts) return std::nullopt;
    if (scales) step *= static_cast<std::int64_t>(*literal(other));
    value = op->operands[varying];
  }
  return step;
}

// Only sums and products are followed: a quotient or a loaded index may well be the same for several iterations.
bool Analysis::moves_with(ir::Value value, ir::Value index) const {
  std::vector<ir::Value> pending = {value};
  std::unordered_set<ir::Value> seen;
  while (!pending.empty() && pending.back() != index) {
    const ir::Op* op = definition(pending.back());
    pending.pop_back();
    if (op == nullptr || !op->is<ir::Elementwise>() || !seen.insert(op->result()).second) continue;
    const ScalarOp scalar_op = op->as<ir::Elementwise>()->op;
    if (scalar_op == ScalarOp::Add || scalar_op == ScalarOp::Sub || scalar_op == ScalarOp::Mul)
      pending.insert(pending.end(), op->operands.begin(), op->operands.end());
  }
  return !pending.empty();
}

std::vector<ir::Value> Analysis::repeat_counts(const ir::Op& op) const {
  std::vector<ir::Value> counts;
  for (const ir::Op* around = parent(op); around != nullptr; around = parent(*around)) {
    const std::size_t indices = around->is<ir::Parallel>() ? around->operands.size() : around->is<ir::For>() ? 1 : 0;
    for (std::size_t i = 0; i < indices; ++i) {
      const auto moves = [&](const ir::Subscript& subscript) {
        return moves_with(ir::AccessOp(op).index(subscript), around->body().parameters[i]);
      };
      if (std::ranges::none_of(op.access()->subscripts, moves)) counts.push_back(around->operands[i]);
    }
  }
  return counts;
}

bool Analysis::only_live_results_matter(const ir::Op& scan) const {
  const ir::Op* live = defined_by(ir::FoldOp(scan).live(), ScalarOp::Sub);
  if (live == nullptr) return false;
  const auto is_masked_alike = [&](const ir::Op& store, const ir::Subscript& subscript) {
    return subscript.kind == ir::Subscript::Kind::Span && subscript.tile_axis == scan.as<ir::Scan>()->axis &&
           ir::AccessOp(store).limit(subscript) == live->lhs() && ir::AccessOp(store).index(subscript) == live->rhs();
  };
  // Whether a condition is `live(s)` along the scan's axis, which is `iota < convert(min(live, extent))`.
  const auto is_live_mask = [&](ir::Value condition) {
    const ViewChain chain = view_chain(condition);
    const ir::Op* less = defined_by(chain.root, ScalarOp::Lt);
    const ir::Op* narrowed = less == nullptr ? nullptr : defined_by(less->rhs(), ScalarOp::Convert);
    const ir::Op* count = narrowed == nullptr ? nullptr : defined_by(narrowed->source(), ScalarOp::Min);
    if (count == nullptr || count->lhs() != live->result() || type_of(condition).is_scalar()) return false;
    const ir::Shape& shape = type_of(scan.result()).shape;
    const int axis = scan.as<ir::Scan>()->axis;
    const ir::Op* places = definition(less->lhs());
    return places != nullptr && places->is<ir::Iota>() && type_of(chain.root).elements() == shape[axis] &&
           layout::xor_of(chain.view.images, layout::Numbering(shape).element(axis, 1)) == 1;
  };
  std::vector<ir::Value> pending = scan.results;
  std::unordered_set<const ir::Op*> seen;
  while (!pending.empty()) {
    const ir::Value value = pending.back();
    pending.pop_back();
    for (const ir::Op* user : users(value)) {
      if (const auto* elementwise = user->as<ir::Elementwise>()) {
        if (elementwise->op == ScalarOp::Select && ir::SelectOp(*user).if_false() != value &&
            is_live_mask(ir::SelectOp(*user).condition()))
          continue;
        if (seen.insert(user).second) pending.push_back(user->result());
      } else if (!user->is<ir::Store>() ||
                 std::ranges::none_of(user->access()->subscripts, [&](const ir::Subscript& subscript) {
                   return is_masked_alike(*user, subscript);
                 })) {
        return false;
      }
    }
  }
  return true;
}

bool Analysis::never_overlaps_itself(const ir::Op& store) const {
  std::vector<const ir::Op*> loops;
  for (const ir::Op* around = parent(store); around != nullptr; around = parent(*around)) {
    if (around->is<ir::For>()) loops.push_back(around);
  }
  return std::ranges::all_of(loops, [&](const ir::Op* loop) {
    return std::ranges::any_of(store.access()->subscripts, [&](const ir::Subscript& subscript) {
      if (subscript.kind == ir::Subscript::Kind::Gather) return false;
      const int width = subscript.kind == ir::Subscript::Kind::Span ? access_type(store).shape[subscript.tile_axis] : 1;
      return step_in(ir::AccessOp(store).index(subscript), ir::LoopOp(*loop).index(), *loops.back()) >= width;
    });
  });
}

}  // namespace kiln::gpu
