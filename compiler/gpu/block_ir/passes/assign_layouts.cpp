// Layout assignment: turns a `parallel` of tile IR into block IR, op for op, with the layouts of `choose_layouts`.
//
//     %a: f16[64, 64] = load A[...]            %a: f16[64, 64] shared = load A[...]
//     %p: f16[64, 64] = convert %s       =>    %p: f16[64, 64] #0 = convert %s
//     %c: f32[64, 64] = dot %p, %a, %b         %c: f32[64, 64] #0 = mma %p, %a, %b by wgmma
//
// Views and cheap tiles are deferred, and an op may still name a tile that is not in the layout in which it takes it.
// `insert_conversions` settles both, after the passes that move ops about.

#include <algorithm>
#include <unordered_set>

#include "compiler/analysis/combiner.h"
#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/choose_layouts.h"
#include "compiler/gpu/block_ir/passes/passes.h"
#include "compiler/gpu/plan/access.h"
#include "compiler/gpu/plan/atomics.h"
#include "compiler/gpu/units/mma.h"
#include "compiler/ir/print.h"
#include "compiler/layout/folds.h"
#include "compiler/layout/parts.h"
#include "compiler/layout/views.h"
#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln::gpu::block {
namespace {

using layout::Numbering;

// The vendors' compilers may fuse a sum with the wrong one of two products, and then work out a shared one twice.
// This gives the factors and the other term of an `f32` sum, if one term is a product that nothing else uses.
std::optional<std::vector<Value>> fused_operands(const ir::UseDef& defs, const ir::Op& op) {
  if (!op.applies(ScalarOp::Add) || defs.type_of(op.result()).dtype != DType::F32) return std::nullopt;
  for (const auto& [term, other] : {std::pair(op.lhs(), op.rhs()), std::pair(op.rhs(), op.lhs())}) {
    const ir::Op* product = defs.defined_by(term, ScalarOp::Mul);
    if (product != nullptr && defs.users(term).size() == 1 && defs.owner(term) == defs.parent(op) &&
        defs.type_of(term) == defs.type_of(op.result()))
      return std::vector{product->lhs(), product->rhs(), other};
  }
  return std::nullopt;
}

// Whether a value that `user` takes is the same in every trip of the innermost loop, or `parallel`, around that.
bool is_loop_invariant(const ir::UseDef& defs, const ir::Op& user, Value value) {
  const ir::Op* loop = defs.parent(user);
  while (loop->is<ir::If>()) loop = defs.parent(*loop);
  std::unordered_set<Value> seen;
  for (std::vector<Value> pending = {value}; !pending.empty();) {
    const Value next = pending.back();
    pending.pop_back();
    if (!defs.is_inside(next, *loop) || !seen.insert(next).second) continue;
    const ir::Op* op = defs.definition(next);
    if (op == nullptr || op->is<ir::Dot>() || op->is<ir::Atomic>() || !op->regions.empty()) return false;
    pending.insert(pending.end(), op->operands.begin(), op->operands.end());
  }
  return true;
}

// In a forward scan what is left out comes last. It changes only its own results, and the total that a chain passes on.
Scan::Masking masking_of(const Analysis& analysis, const ir::Op& op, bool has_identity) {
  const ir::Scan& scan = *op.as<ir::Scan>();
  if (!scan.across) return scan.reverse ? Scan::Masking::PastShape : Scan::Masking::None;
  const bool only_live_matter = analysis.only_live_results_matter(op);
  if (only_live_matter && !scan.reverse) return Scan::Masking::PastShape;
  // Without a branch, ptxas sets each selection after its load, and so waits for one load before it starts the next.
  if (has_identity) return Scan::Masking::PastLiveInBranch;
  return only_live_matter && !scan.exclusive ? Scan::Masking::WholeScanInBranch : Scan::Masking::PastLive;
}

class Assigner {
 public:
  Assigner(const Analysis& analysis, const Plan& plan, Function& function)
      : analysis_(analysis), plan_(plan), choice_(choose_layouts(analysis, plan)), function_(function) {}

  void run() {
    const ir::Op& parallel = *plan_.parallel;
    Region body = translate(parallel.body(), parallel.position, parallel.body().parameters);
    Builder(function_, function_.body, parallel.position)
        .add(ir::Parallel{}, parallel.operands)
        .regions.push_back(std::move(body));
  }

 private:
  const ir::Shape& shape_of(Value value) const { return analysis_.type_of(value).shape; }

  Layout chosen_layout(Value value) const {
    return shape_of(value).empty() ? function_.layout_of(value) : choice_.layouts.at(value);
  }

  void put_in_registers(Value value, const Layout& layout) {
    if (shape_of(value).empty()) return;
    function_[value].home = Home::Registers;
    function_[value].layout = layout::distinct(layout);
  }

  // The cheapest in which to read it.
  Layout natural_layout(Value value) const {
    const ViewChain chain = analysis_.view_chain(value);
    const ValueInfo& root = function_[chain.root];
    if (root.home == Home::Registers && chain.root == value) return root.layout;
    if (root.home == Home::Registers && layout::position_of(chain.view.images, 0) < 0)
      return layout::push_forward(root.layout, chain.view);
    return layout::blocked(shape_of(value), plan_.threads, {analysis_.type_of(value).rank() - 1, 2});
  }

  Layout own_layout_or(Value value, const Layout& otherwise) const {
    return function_[value].home == Home::Registers ? function_[value].layout : otherwise;
  }

  Value copy_to_shared(Builder& b, Value tile, const LayoutChoice::SharedCopy& copy) {
    const Value result =
        function_.new_value({.type = analysis_.type_of(tile), .home = Home::Shared, .shared = copy.shared});
    b.add(Convert{}, {tile}, {result}).layout = own_layout_or(tile, copy.writer);
    return result;
  }

  void make_planned_copies(Builder& b, const std::vector<Value>& values) {
    for (const Value value : values) {
      if (const auto copy = choice_.shared_copies.find(value); copy != choice_.shared_copies.end())
        shared_copies_[value] = copy_to_shared(b, value, copy->second);
    }
  }

  // The tile in shared memory, if it or what it is a view of is there.
  std::optional<Value> shared_form(Builder& b, Value value) {
    if (const auto copy = shared_copies_.find(value); copy != shared_copies_.end()) return copy->second;
    if (function_[value].home == Home::Shared) return value;
    const std::optional<layout::View>& view = analysis_.view(value);
    const std::optional<Value> source = view ? shared_form(b, analysis_.definition(value)->source()) : std::nullopt;
    if (!source) return std::nullopt;
    ValueInfo info = function_[*source];
    info.type = analysis_.type_of(value);
    info.is_displaced = info.is_displaced || info.shared.offset(view->origin) != 0;
    info.shared.columns = info.shared.offsets(view->images);
    return b.add(View{*view}, {*source}, {function_.new_value(std::move(info))}).result();
  }

  Region translate(const ir::Region& source, ir::Position position, std::vector<Value> parameters) {
    Region region{std::move(parameters), {}, source.yields};
    region.ops.reserve(source.ops.size());
    Builder b(function_, region, position);
    make_planned_copies(b, region.parameters);
    for (const ir::Op& op : source.ops) {
      b.position = op.position;
      if (op.results.size() == 1 && analysis_.view(op.result())) {
        function_[op.result()].home = Home::Deferred;
        b.add(View{*analysis_.view(op.result())}, op.operands, op.results);
      } else {
        std::visit([&](const auto& kind) { translate(b, kind, op); }, op.kind);
      }
      make_planned_copies(b, op.results);
    }
    return region;
  }

  static void translate(Builder& /*b*/,
                        const OneOf<ir::Argument, ir::Require, ir::Parallel, ir::Broadcast, ir::Permute> auto& /*kind*/,
                        const ir::Op& op) {
    bug("the op at line {} is a view or belongs to the host", op.position.line);
  }

  static void translate(Builder& b, const ir::Literal& literal, const ir::Op& op) { b.add(literal, {}, op.results); }

  void translate(Builder& b, const OneOf<ir::Iota, ir::Elementwise> auto& kind, const ir::Op& op) {
    if (choice_.rematerialized.contains(op.result())) {
      function_[op.result()].home = Home::Deferred;
    } else if (!shape_of(op.result()).empty()) {
      put_in_registers(op.result(), chosen_layout(op.result()));
    }
    const std::optional<std::vector<Value>> fused = fused_operands(analysis_, op);
    b.add(fused ? OpKind(ir::Elementwise{ScalarOp::Fma}) : OpKind(kind), fused.value_or(op.operands), op.results);
  }

  void translate(Builder& b, const ir::Reshape& reshape, const ir::Op& op) {
    put_in_registers(op.result(), chosen_layout(op.result()));
    b.add(reshape, op.operands, op.results).layout =
        shape_of(op.result()).empty() ? chosen_layout(op.result()) : natural_layout(op.source());
  }

  // If no thread has a say in the shifted bits, each register comes from a known register of some layout.
  void shift(Builder& b, Value source, Value result, const std::vector<int>& by) {
    const ValueInfo& info = function_[result];
    const Numbering from(shape_of(source));
    Element moved = 0;
    for (int axis = 0; axis < from.rank(); ++axis)
      moved |= from.element(axis, -(1 << std::countr_zero(static_cast<unsigned>(by[axis]) | 1U << 30)));
    Layout wider =
        layout::pull_back(function_.layout_of(result), layout::broadcast_view(shape_of(source), info.type.shape));
    const bool is_within_threads = (layout::span_of(wider.threads()) & moved) == 0;
    std::ranges::copy(layout::bits_of(moved & ~wider.covered()), std::back_inserter(wider.registers));
    b.add(Shift{by, is_within_threads}, {source}, {result}).layout = is_within_threads ? wider : natural_layout(source);
  }

  void translate(Builder& b, const ir::Slice& slice, const ir::Op& op) {
    put_in_registers(op.result(), chosen_layout(op.result()));
    if (!slice.moving_axis) return shift(b, op.source(), op.result(), slice.offsets);
    const Value whole = *shared_form(b, op.source());
    b.add(ReadPart{*slice.moving_axis}, {whole, op.operands.back()}, op.results);
  }

  void translate(Builder& b, const ir::Insert& insert, const ir::Op& op) {
    const Value part = ir::InsertOp(op).part();
    if (insert.moving_axis) {
      b.add(WritePart{*insert.moving_axis}, op.operands).layout = own_layout_or(part, choice_.op_layouts.at(&op));
      return;
    }
    const Layout layout = chosen_layout(op.result());
    put_in_registers(op.result(), layout);
    const Value whole = b.in_layout(ir::InsertOp(op).whole(), layout);
    std::vector<int> back(insert.offsets.size());
    std::ranges::transform(insert.offsets, back.begin(), std::negate());
    const Value shifted = function_.new_value(function_[op.result()]);
    shift(b, part, shifted, back);
    b.add(Blend{insert.offsets, shape_of(part)}, {whole, shifted}, op.results);
  }

  void translate(Builder& b, const ir::Gather& gather, const ir::Op& op) {
    put_in_registers(op.result(), chosen_layout(op.result()));
    const auto chosen = choice_.op_layouts.find(&op);
    b.add(Gather{gather.axis}, op.operands, op.results).layout =
        chosen != choice_.op_layouts.end() ? chosen->second : natural_layout(op.source());
  }

  Value mma_operand(Builder& b, Value value, const DotPlan& dot, const DotOperand& operand) {
    const MatrixUnit& unit = dot.unit();
    // For a unit that cannot read shared memory, threads fetch the fragments one step along k at a time.
    if (const std::optional<Value> shared = shared_form(b, value)) {
      const ValueInfo& info = function_[*shared];
      if (!unit.reads_shared || (!info.is_displaced && unit.emitter->can_read(info.shared, operand))) return *shared;
    }
    if (unit.accepts(operand.side, Home::Registers)) return b.in_layout(value, operand.whole_layout());
    const int element_bytes = size_of(operand.type);
    const layout::BlockedRequest along_k{operand.k_axis, layout::ceil_log2(kVectorBytes / element_bytes)};
    return copy_to_shared(b, value,
                          {layout::blocked(operand.shape, plan_.threads, along_k),
                           layout::tiled(operand.shape, operand.k_axis, element_bytes)});
  }

  void translate(Builder& b, const ir::Dot& /*kind*/, const ir::Op& op) {
    const DotPlan& plan = plan_.dots.at(&op);
    const ir::DotOp dot(op);
    std::vector<Value> operands = {mma_operand(b, dot.a(), plan, plan.a), mma_operand(b, dot.b(), plan, plan.b),
                                   dot.accumulator()};
    if (plan.scaled) operands.insert(operands.end(), {dot.a_scales(), dot.b_scales()});
    put_in_registers(op.result(), plan.accumulator);
    b.add(Mma{&plan, analysis_.literal(analysis_.view_chain(dot.accumulator()).root) == Bits{0},
              is_loop_invariant(analysis_, op, dot.a())},
          std::move(operands), op.results);
  }

  Fold fold_of(const ir::Op& op) const {
    const ir::FoldOp fold(op);
    return {fold.axis(), static_cast<int>(op.results.size()), identity_of(analysis_.kernel, fold.combiner())};
  }

  void add_fold(Builder& b, OpKind kind, const ir::Op& op, const Layout& of_results) {
    for (const Value result : op.results) put_in_registers(result, of_results);
    const ir::Region& combiner = ir::FoldOp(op).combiner();
    Op& fold = b.add(std::move(kind), op.operands, op.results);
    fold.layout = choice_.op_layouts.at(&op);
    fold.regions.push_back(translate(combiner, op.position, combiner.parameters));
  }

  void translate(Builder& b, const ir::Reduce& reduce, const ir::Op& op) {
    const Fold fold = fold_of(op);
    const ir::Shape& shape = shape_of(op.source());
    const Layout folded = layout::plan_reduction(choice_.op_layouts.at(&op), Numbering(shape).mask(reduce.axis),
                                                 fold.identity.has_value())
                              .result;
    add_fold(b, Reduce{fold}, op, layout::push_forward(folded, layout::drop_axis_view(shape, reduce.axis)));
  }

  void translate(Builder& b, const ir::Scan& scan, const ir::Op& op) {
    const Fold fold = fold_of(op);
    add_fold(b,
             Scan{fold, scan.reverse, scan.exclusive, scan.has_init, scan.across,
                  masking_of(analysis_, op, fold.identity.has_value())},
             op, choice_.op_layouts.at(&op));
  }

  Access access_of(const ir::Op& op) const {
    return {*op.access(), analysis_.access_type(op), analysis_.contiguous_axis(op), !analysis_.may_be_written(op)};
  }

  void translate(Builder& b, const ir::Load& /*kind*/, const ir::Op& op) {
    if (const PipelinedLoad* ahead = plan_.pipelined(op.result())) {
      function_[op.result()].home = Home::Shared;
      function_[op.result()].shared = ahead->layout;
      b.add(Load{access_of(op)}, op.operands, op.results).layout = copying_layout(analysis_, *ahead, plan_.threads);
      return;
    }
    const Layout layout = access_layout(analysis_, op, chosen_layout(op.result()));
    put_in_registers(op.result(), layout);
    // If another iteration stores meanwhile, warps may see different values, and all must take the same branches.
    const bool may_differ =
        shape_of(op.result()).empty() && analysis_.may_be_written(op) && plan_.threads.warp_bits > 0;
    const Value loaded = may_differ ? function_.new_value(function_[op.result()]) : op.result();
    // Elsewhere, loads of single elements do as well, and take fewer registers.
    const bool realigns = plan_.looks_back() || loads_records(analysis_, op);
    b.add(Load{access_of(op), realigns}, op.operands, {loaded}).layout = layout;
    if (may_differ) b.add(Share{}, {loaded}, op.results);
  }

  Layout stored_layout(const ir::Op& op) const {
    return analysis_.access_type(op).is_scalar() ? function_.layout_of(op.source()) : choice_.op_layouts.at(&op);
  }

  void translate(Builder& b, const ir::Store& /*kind*/, const ir::Op& op) {
    const Layout layout = stored_layout(op);
    Store store{access_of(op)};
    if (analysis_.never_overlaps_itself(op)) store.site = kScalarOpCount + store_sites_++;
    if (plan_.has_producer()) store.boxes = store_boxes(analysis_, *bulk_engine(function_.target), op, layout);
    b.add(store, op.operands).layout = store.boxes ? layout : access_layout(analysis_, op, layout);
  }

  // Atomics that combine in one way commute, so they count as one site unless a result shows their order.
  void translate(Builder& b, const ir::Atomic& atomic, const ir::Op& op) {
    const bool commutes = op.results.empty() && combiner_of(atomic.op);
    Store store{access_of(op), atomic.op, commutes ? static_cast<int>(atomic.op) : -1};
    store.private_entries = private_entries(analysis_, op);
    const Layout layout = access_layout(analysis_, op, stored_layout(op));
    for (const Value old : op.results) put_in_registers(old, layout);
    b.add(store, op.operands, op.results).layout = layout;
  }

  // A tile that a strip-mined loop puts together part by part lies in shared memory, and is not carried.
  bool allocate_if_assembled(Builder& b, const ir::Op& op, std::size_t i) {
    const ir::LoopOp loop(op);
    const ir::Op* insert = analysis_.defined_by<ir::Insert>(loop.next(i));
    if (insert == nullptr || !moving_axis(*insert)) return false;
    const ir::Type& type = analysis_.type_of(insert->result());
    const Layout layout = chosen_layout(op.results[i]);
    const int axis = *moving_axis(*insert);
    const Element steps = Numbering(type.shape).element(axis, -shape_of(ir::InsertOp(*insert).part())[axis]);
    function_[loop.carried(i)].home = Home::Shared;
    function_[loop.carried(i)].shared = layout::for_parts(layout, layout, steps, size_of(type.dtype));
    const bool has_padding = !std::has_single_bit(static_cast<unsigned>(type.shape[axis]));  // which no trip writes
    b.add(Allocate{}, has_padding ? std::vector{loop.init(i)} : std::vector<Value>{}, {loop.carried(i)}).layout =
        layout;
    if (has_padding) b.add(Barrier{});
    return true;
  }

  void translate(Builder& b, const ir::For& kind, const ir::Op& op) {
    const ir::LoopOp loop(op);
    Op result{For{.leaves_early = kind.leaves_early}, {loop.count()}, {}, {}, op.position};
    std::vector<Value> parameters = {loop.index()};
    std::vector<Value> yields;
    std::vector<std::size_t> assembled;
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      put_in_registers(op.results[i], chosen_layout(op.results[i]));
      if (allocate_if_assembled(b, op, i)) {
        assembled.push_back(i);
        continue;
      }
      put_in_registers(loop.carried(i), chosen_layout(op.results[i]));
      result.operands.push_back(loop.init(i));
      result.results.push_back(op.results[i]);
      parameters.push_back(loop.carried(i));
      yields.push_back(loop.next(i));
    }
    result.regions.push_back(translate(op.body(), op.position, std::move(parameters)));
    result.body().yields = std::move(yields);
    b.region.ops.push_back(std::move(result));
    for (const std::size_t i : assembled)
      b.add(Convert{}, {loop.carried(i)}, {op.results[i]}).layout = chosen_layout(op.results[i]);
  }

  void translate(Builder& b, const ir::If& branch, const ir::Op& op) {
    for (const Value result : op.results) put_in_registers(result, chosen_layout(result));
    Op& result = b.add(branch, op.operands, op.results);
    for (const ir::Region& region : op.regions) result.regions.push_back(translate(region, op.position, {}));
  }

  // Each tile is printed by itself, and then the scalars share a line.
  static void translate(Builder& /*b*/, const ir::WithGradient& /*rule*/, const ir::Op& /*op*/) {
    bug("the checker left a gradient's rule");
  }

  void translate(Builder& b, const ir::Print& print, const ir::Op& op) {
    std::vector<Value> scalars;
    for (const Value value : op.operands) {
      if (shape_of(value).empty()) {
        scalars.push_back(value);
      } else {
        b.add(print, {value}).layout = natural_layout(value);
      }
    }
    if (!scalars.empty() || op.operands.empty()) b.add(print, scalars);
  }

  // A trap would cost the application its context, so a `require` leaves word for the host and goes on.
  void translate(Builder& b, const ir::Assert& claim, const ir::Op& op) {
    if (!claim.is_required && !analysis_.variant.debug) return;
    Check check{claim.message};
    if (claim.is_required) {
      const std::string message = failure_message(analysis_.kernel, op);
      check.code = std::hash<std::string>()(message) | 1;
      std::vector<kiln::Check>& known = function_.host.launch_plan.checks;
      if (std::ranges::count(known, *check.code, &kiln::Check::code) == 0) known.push_back({*check.code, message});
    }
    b.add(check, op.operands).layout = natural_layout(op.source());
  }

  const Analysis& analysis_;
  const Plan& plan_;
  const LayoutChoice choice_;
  Function& function_;
  std::unordered_map<Value, Value> shared_copies_;
  int store_sites_ = 0;
};

}  // namespace

Function assign_layouts(Analysis& analysis, const Plan& plan, const Target& target) {
  Function function{.kernel = analysis.kernel,
                    .target = target,
                    .host = analysis.host,
                    .threads = plan.threads,
                    .packed = plan.packed,
                    .launch = {.threads = plan.threads.count() * plan.packed,
                               .cluster = plan.cluster_dimension ? plan.schedule.cluster : 1},
                    .resident = plan.schedule.resident};
  function.values.reserve(2 * analysis.kernel.types.size());
  for (const ir::Type& type : analysis.kernel.types) function.new_value({.type = type});
  for (const auto& [value, expr] : analysis.host.values) function[value].argument = expr;
  Assigner(analysis, plan, function).run();
  return function;
}

}  // namespace kiln::gpu::block
