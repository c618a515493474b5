// Layout propagation. Tiles that meet element by element form a group, and a group has one layout. Views and reductions
// link groups. A product fixes its group's layout; otherwise the largest group that has none chooses one, and each
// choice spreads along the links. Where two choices meet, a conversion comes between them.

#include "compiler/gpu/block_ir/passes/choose_layouts.h"

#include <algorithm>
#include <deque>
#include <numeric>

#include "compiler/gpu/plan/access.h"
#include "compiler/gpu/plan/narrow_operands.h"
#include "compiler/ir/operands.h"
#include "compiler/layout/parts.h"
#include "compiler/layout/views.h"

namespace kiln::gpu::block {
namespace {

using layout::Element;
using layout::Layout;
using layout::Numbering;
using layout::View;

constexpr int kMaxRematerializedOps = 32;
constexpr int kMaxLastingRegisters = 32;
constexpr int kMaxPartBits = 4;  // A tile in up to 16 parts has all of them in each thread.
constexpr int kChainRunBits = 4;
constexpr int kWordsInVectorBits = 2;
constexpr int kSharedRunBits = 3;  // of a scan's axis, in a thread that also holds part of another combined axis

// A tile in registers, or an op's use of tiles.
struct Node {
  int leader = 0;
  ir::Shape shape;
  std::optional<Layout> layout;
  Element fast_bit = 0;  // the step through memory, if any is known
  int vector_bits = 0;
  std::uint32_t combined_axes = 0;
  std::optional<int> scan_axis;
  std::vector<int> links;
  int most_vector_bits = 4;  // With more than a store's own vector, lanes would each write part of a sector.
};

// `viewer` sees the elements of `source` through `view`.
struct Link {
  int viewer = 0;
  int source = 0;
  View view;
};

// A blocked layout with the `held` bits in registers, whatever else is there.
Layout blocked_around(Element held, const ir::Shape& shape, layout::Threads threads, layout::BlockedRequest request) {
  const Numbering numbering(shape);
  ir::Shape rest = shape;
  for (int axis = 0; axis < numbering.rank(); ++axis) {
    rest[axis] = 1 << std::popcount(numbering.mask(axis) & ~held);
  }
  const Element vector = numbering.element(request.fast_axis, (1 << request.vector_bits) - 1);
  request.vector_bits -= std::popcount(vector & held);
  Layout whole =
      layout::pull_back(layout::blocked(rest, threads, request), {layout::bits_of(numbering.mask() & ~held)});
  std::ranges::copy(layout::bits_of(held), std::back_inserter(whole.registers));
  return whole;
}

// Padding costs nothing in registers, and idles whole warps otherwise. So these are the top bits of the fast axis, if
// registers can take enough of them to leave some padding out.
Element padding_bits(const ir::Shape& shape, layout::Threads threads, const layout::BlockedRequest& request) {
  const Numbering numbering(shape);
  const int axis_bits = numbering.bits(request.fast_axis);
  const int spare = std::min(numbering.bits() - threads.warp_bits, axis_bits) - threads.lane_bits - request.vector_bits;
  const int piece = 1 << (axis_bits - std::max(spare, 0));
  return (1 << axis_bits) - shape[request.fast_axis] >= piece ? numbering.element(request.fast_axis, -piece) : 0;
}

class Chooser {
 public:
  Chooser(const Analysis& analysis, const Plan& plan) : analysis_(analysis), plan_(plan) {}

  LayoutChoice run() && {
    ir::walk(plan_.parallel->body(), [&](const ir::Op& op) { visit(op); });
    for (const auto& [node, value] : yields_) use(node, value);
    for (int link = 0; link < std::ssize(links_); ++link) {
      group(links_[link].viewer).links.push_back(link);
      group(links_[link].source).links.push_back(link);
    }
    settle_groups();
    for (const auto& [value, node] : value_nodes_) choice_.layouts[value] = *group(node).layout;
    for (const auto& [op, node] : op_nodes_) choice_.op_layouts[op] = *group(node).layout;
    for (const DotUse& operand : dot_operands_) copy_for_product(operand);
    for (const auto& [slice, node] : moving_slices_) copy_for_slice(*slice, node);
    return std::move(choice_);
  }

 private:
  struct DotUse {
    ir::Value value{};
    const PlannedDot* plan = nullptr;
    const DotOperand* operand = nullptr;
    ir::Value untransposed{};
    int node = 0;
    const ir::Op* around = nullptr;  // the op whose region holds the product
    bool is_widened = false;         // from bytes in a ring
  };

  int add_node(const ir::Shape& shape) {
    nodes_.push_back({static_cast<int>(nodes_.size()), shape});
    return nodes_.back().leader;
  }

  int leader(int node) {
    while (nodes_[node].leader != node) node = nodes_[node].leader = nodes_[nodes_[node].leader].leader;
    return node;
  }
  Node& group(int node) { return nodes_[leader(node)]; }

  static void suggest(Node& node, Element fast_bit, int vector_bits) {
    if (node.fast_bit == 0) node.fast_bit = fast_bit;
    if (node.fast_bit == fast_bit) node.vector_bits = std::max(node.vector_bits, vector_bits);
    node.vector_bits = std::min(node.vector_bits, node.most_vector_bits);
  }

  void join(int a, int b) {
    Node& kept = nodes_[std::min(leader(a), leader(b))];
    Node& merged = nodes_[std::max(leader(a), leader(b))];
    merged.leader = kept.leader;
    kept.most_vector_bits = std::min(kept.most_vector_bits, merged.most_vector_bits);
    suggest(kept, merged.fast_bit, merged.vector_bits);
    kept.combined_axes |= merged.combined_axes;
    if (!kept.scan_axis) kept.scan_axis = merged.scan_axis;
    if (!kept.layout) kept.layout = merged.layout;
  }

  // Passes on to `node`, which sees the memory of `access` through `view`, the layout that suits that memory.
  void suggest_access(int node, const ir::Op& access, const View& view) {
    const std::optional<int> axis = analysis_.contiguous_axis(access);
    if (!axis) return;
    const Numbering numbering(analysis_.access_type(access).shape);
    const TensorPlace& place = analysis_.host.tensors[access.access()->tensor];
    const int element_bytes = size_of(analysis_.access_type(access).dtype);
    const bool is_record = plan_.dots.empty() && loads_records(analysis_, access);
    suggest_through(
        group(node), view, numbering.element(*axis, 1),
        place.alignment >= Alignment::Rows || is_record ? layout::ceil_log2(kVectorBytes / element_bytes) : 0);
  }

  static void suggest_through(Node& viewer, const View& view, Element source_bit, int vector_bits) {
    const int bit = source_bit == 0 ? -1 : layout::position_of(view.images, source_bit);
    if (bit >= 0) suggest(viewer, Element{1} << bit, vector_bits);
  }

  void use(int node, ir::Value value) {
    const ViewChain chain = analysis_.view_chain(value);
    if (plan_.pipelined(chain.root) != nullptr) suggest_access(node, *analysis_.definition(chain.root), chain.view);
    const auto source = value_nodes_.find(chain.root);
    if (source == value_nodes_.end()) return;
    if (chain.root == value) {
      join(node, source->second);
    } else {
      links_.push_back({node, source->second, chain.view});
    }
  }

  int define(ir::Value value) { return value_nodes_[value] = add_node(analysis_.type_of(value).shape); }

  // The op reads these operands in one layout.
  int reads(const ir::Op& op, std::span<const ir::Value> operands, const ir::Shape& shape) {
    const int node = op_nodes_[&op] = add_node(shape);
    for (const ir::Value operand : operands) use(node, operand);
    return node;
  }

  bool is_rematerialized(const ir::Op& op) {
    int cost = 1;
    for (const ir::Value operand : op.operands) {
      const ir::Value root = analysis_.view_chain(operand).root;
      if (analysis_.type_of(root).is_scalar()) continue;
      if (!choice_.rematerialized.contains(root)) return false;
      cost += rematerialization_costs_.at(root);
    }
    if (cost > kMaxRematerializedOps) return false;
    rematerialization_costs_[op.result()] = cost;
    choice_.rematerialized.insert(op.result());
    return true;
  }

  void visit(const ir::Op& op) {
    if (op.is<ir::For>() || op.is<ir::If>()) return visit_control(op);
    if (op.is<ir::Reduce>() || op.is<ir::Scan>()) return visit_collective(op);
    if (op.is<ir::Dot>()) return visit_dot(op);
    if (op.access() != nullptr) return visit_access(op);
    if (moving_axis(op)) return visit_moving(op);
    if (op.is<ir::Gather>()) return visit_gather(op);
    if (op.results.empty() || analysis_.type_of(op.result()).is_scalar() || analysis_.view(op.result())) return;
    if ((op.is<ir::Iota>() || op.is<ir::Elementwise>()) && is_rematerialized(op)) return;
    // An odd slice or reshape, and the part of an insert, are read in whatever layout they have.
    const std::size_t alike = op.is<ir::Elementwise>() ? op.operands.size() : op.is<ir::Insert>() ? 1 : 0;
    value_nodes_[op.result()] = reads(op, std::span(op.operands).first(alike), analysis_.type_of(op.result()).shape);
    if (op.is<ir::Insert>()) link_part(op);
  }

  void link_part(const ir::Op& insert) {
    const ir::Shape& part = analysis_.type_of(ir::InsertOp(insert).part()).shape;
    const ir::Shape& whole = analysis_.type_of(insert.result()).shape;
    if (part.empty() || Numbering(whole).bits() - Numbering(part).bits() > kMaxPartBits) return;
    const std::optional<View> view = layout::slice_view(whole, part, insert.as<ir::Insert>()->offsets);
    if (!view) return;
    const int node = add_node(part);
    use(node, ir::InsertOp(insert).part());
    links_.push_back({node, value_nodes_.at(insert.result()), *view});
  }

  bool is_by_producer(const ir::Op& load) const {
    return plan_.pipelined(load.result()) != nullptr && plan_.pipelines.at(analysis_.parent(load)).engine->is_bulk;
  }

  void visit_access(const ir::Op& op) {
    const ir::Type& type = analysis_.access_type(op);
    // A producer works out the indices of its gathers for itself.
    if (type.is_scalar() || (plan_.has_producer() && op.is<ir::Load>() && is_by_producer(op))) return;
    const int node = reads(op, op.operands, type.shape);
    if (op.is<ir::Load>() && plan_.pipelined(op.result()) != nullptr) {
      // A gather's indices are best worked out by the threads that copy.
      if (!group(node).layout)
        group(node).layout = copying_layout(analysis_, *plan_.pipelined(op.result()), plan_.threads);
      return;
    }
    if (op.is<ir::Store>() && size_of(type.dtype) >= 4) {
      group(node).most_vector_bits =
          std::min(group(node).most_vector_bits, layout::ceil_log2(kVectorBytes / size_of(type.dtype)));
    }
    suggest_access(node, op, {layout::bits_of(Numbering(type.shape).mask())});
    if (!op.results.empty()) value_nodes_[op.result()] = node;
  }

  // A table that one warp's lanes can hold is read by shuffles.
  void visit_gather(const ir::Op& op) {
    const ir::GatherOp gather(op);
    use(define(op.result()), gather.positions());
    const Numbering table(analysis_.type_of(gather.table()).shape);
    if (table.bits() > plan_.threads.lane_bits) return;
    Layout in_lanes{{}, layout::bits_of(table.mask()), std::vector<Element>(plan_.threads.warp_bits)};
    in_lanes.lanes.resize(plan_.threads.lane_bits);
    choice_.op_layouts[&op] = in_lanes;
    const int node = add_node(analysis_.type_of(gather.table()).shape);
    nodes_[node].layout = in_lanes;
    use(node, gather.table());
  }

  // Both ends go through shared memory, so the part and the whole have layouts of their own.
  void visit_moving(const ir::Op& op) {
    if (op.is<ir::Insert>()) {
      reads(op, std::span(op.operands).subspan(1, 1), analysis_.type_of(ir::InsertOp(op).part()).shape);
      return;
    }
    define(op.result());
    const int whole = add_node(analysis_.type_of(op.source()).shape);
    use(whole, op.source());
    moving_slices_.emplace_back(&op, whole);
  }

  void visit_control(const ir::Op& op) {
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      if (analysis_.type_of(op.results[i]).is_scalar()) continue;
      const int node = define(op.results[i]);
      for (const ir::Region& region : op.regions) yields_.emplace_back(node, region.yields[i]);
      if (!op.is<ir::For>()) continue;
      value_nodes_[ir::LoopOp(op).carried(i)] = node;
      use(node, ir::LoopOp(op).init(i));
    }
  }

  void visit_collective(const ir::Op& op) {
    const ir::Shape& shape = analysis_.type_of(op.source()).shape;
    const int node = reads(op, ir::FoldOp(op).inputs(), shape);
    const int axis = ir::FoldOp(op).axis();
    group(node).combined_axes |= 1U << axis;
    if (op.is<ir::Scan>()) group(node).scan_axis = axis;
    if (op.is<ir::Scan>() && is_strip_mined(*analysis_.parent(op))) strip_scans_.push_back(node);
    if (op.is<ir::Scan>() && op.as<ir::Scan>()->has_init && shape.size() > 1) {
      const int init = add_node(analysis_.type_of(ir::FoldOp(op).inits()[0]).shape);
      links_.push_back({init, node, layout::drop_axis_view(shape, axis)});
      for (const ir::Value value : ir::FoldOp(op).inits()) use(init, value);
    }
    for (const ir::Value result : op.results) {
      if (op.is<ir::Scan>()) {
        value_nodes_[result] = node;
      } else if (shape.size() > 1) {
        links_.push_back({define(result), node, layout::drop_axis_view(shape, axis)});
      }
    }
  }

  void visit_dot(const ir::Op& op) {
    const PlannedDot& dot = plan_.dots.at(&op);
    const int node = define(op.result());
    group(node).layout = layout::distinct(dot.accumulator);
    use(node, ir::DotOp(op).accumulator());
    for (int side = 0; dot.scaled && side < 2; ++side) {
      const DotOperand& scales = side == 0 ? dot.scaled->a : dot.scaled->b;
      const int taken = add_node(scales.shape);
      nodes_[taken].layout = layout::distinct(scales.whole_layout());
      use(taken, side == 0 ? ir::DotOp(op).a_scales() : ir::DotOp(op).b_scales());
    }
    for (int side = 0; side < 2; ++side) {
      DotUse operand{op.operands[side], &dot, side == 0 ? &dot.a : &dot.b, op.operands[side]};
      if (plan_.pipelined(analysis_.view_chain(operand.value).root) != nullptr) continue;
      for (const ir::Op* source = analysis_.definition(operand.value); source != nullptr && source->is<ir::Permute>();
           source = analysis_.definition(operand.untransposed)) {
        operand.untransposed = source->source();
      }
      operand.node = add_node(analysis_.type_of(operand.untransposed).shape);
      use(operand.node, operand.untransposed);
      operand.around = analysis_.parent(op);
      const ir::Op* narrow = load_widened_in_place(analysis_, op, dot, operand.operand->side);
      operand.is_widened = narrow != nullptr && plan_.pipelined(narrow->result()) != nullptr;
      dot_operands_.push_back(operand);
    }
  }

  // The bits that tell apart the few parts into which `links` cut `whole`, or 0. A reduced or scanned axis is not cut.
  Element part_bits(const Node& whole, std::span<const int> links) {
    const Numbering numbering(whole.shape);
    Element uncombined = 0;
    for (int axis = 0; axis < numbering.rank(); ++axis) {
      if ((whole.combined_axes >> axis & 1) == 0) uncombined |= numbering.mask(axis);
    }
    Element bits = 0;
    for (const int index : links) {
      const Element unseen = numbering.mask() & ~layout::span_of(links_[index].view.images);
      if (&group(links_[index].source) == &whole && (unseen & ~uncombined) == 0) bits |= unseen;
    }
    return std::popcount(bits) <= kMaxPartBits ? bits : 0;
  }

  Layout own_choice(Node& node) {
    for (const int index : node.links) {
      const Link& link = links_[index];
      if (&group(link.viewer) == &node)
        suggest_through(node, link.view, group(link.source).fast_bit, group(link.source).vector_bits);
      if (&group(link.source) == &node) {
        suggest(node, layout::xor_of(link.view.images, group(link.viewer).fast_bit), group(link.viewer).vector_bits);
      }
    }
    const Numbering numbering(node.shape);
    layout::BlockedRequest request{numbering.rank() - 1, node.fast_bit == 0 ? 2 : node.vector_bits, node.combined_axes};
    for (int axis = 0; axis < numbering.rank(); ++axis) {
      if ((numbering.mask(axis) & node.fast_bit) != 0) request.fast_axis = axis;
    }
    // Each run costs a scan across lanes, while later blocks wait. That is dearer than a store's change of layout.
    if (node.scan_axis == request.fast_axis && looks_back_ && node.fast_bit != 0) request.vector_bits = kChainRunBits;
    // Down columns, a scan needs no shuffle if every lane has columns of its own. A lane still moves a word at least.
    if (node.scan_axis && node.scan_axis != request.fast_axis && numbering.bits(*node.scan_axis) > 0) {
      request.vector_bits = std::clamp(numbering.bits(request.fast_axis) - plan_.threads.lane_bits,
                                       std::max(request.vector_bits - kWordsInVectorBits, 0), request.vector_bits);
    }
    if (node.scan_axis == request.fast_axis && plan_.schedule.scan_lanes > 0) {
      request.fast_lane_bits = layout::ceil_log2(plan_.schedule.scan_lanes);
    }
    Element held = part_bits(node, node.links);
    if (held == 0 && !node.scan_axis) held = padding_bits(node.shape, plan_.threads, request);
    return blocked_around(held, node.shape, plan_.threads, request);
  }

  // A scan in a strip-mined loop runs many times for each load, so it need not suit memory. It takes long runs in
  // registers.
  std::optional<Layout> strip_scan_choice(int index) {
    const Node& node = nodes_[index];
    if (node.fast_bit != 0 || std::ranges::none_of(strip_scans_, [&](int scan) { return leader(scan) == index; }))
      return std::nullopt;
    const Numbering numbering(node.shape);
    const int axis = *node.scan_axis;
    int run_bits = std::max(numbering.bits() - plan_.threads.lane_bits - plan_.threads.warp_bits, 0);
    std::vector<Element> summed;
    for (int other = 0; other < numbering.rank(); ++other) {
      if (other != axis && (node.combined_axes >> other & 1) != 0 && numbering.bits(other) > 0)
        summed.push_back(numbering.mask(other));
    }
    const int spare_bits = run_bits - kSharedRunBits;
    if (!summed.empty()) run_bits = std::min(run_bits, kSharedRunBits);
    // Of two more combined axes, one that fits in a thread's other registers then needs no shuffle.
    const auto fits = std::ranges::find_if(summed, [&](Element bits) { return std::popcount(bits) <= spare_bits; });
    const Element held = summed.size() > 1 && fits != summed.end() ? *fits : 0;
    const int lane_bits = plan_.schedule.scan_lanes > 0 ? layout::ceil_log2(plan_.schedule.scan_lanes)
                                                        : std::max(numbering.bits(axis) - run_bits, 0);
    Layout chosen = held != 0
                        ? blocked_around(held, node.shape, plan_.threads, {axis, 0, node.combined_axes, lane_bits})
                        : layout::blocked(node.shape, plan_.threads, {axis, 0, node.combined_axes, lane_bits});
    // Shared memory serves a vector to two neighbouring lanes at once, so these are at one place along the axis.
    const auto off_axis =
        std::ranges::find_if(chosen.lanes, [&](Element bit) { return (bit & numbering.mask(axis)) == 0; });
    if (off_axis != chosen.lanes.end()) std::rotate(chosen.lanes.begin(), off_axis, off_axis + 1);
    return chosen;
  }

  // Parts go side by side in each thread while that takes few registers. After that they go to threads that would hold
  // copies, or a butterfly would double the registers with each step.
  void add_parts(Layout& layout, Element parts, int tile_bits) const {
    const int most = std::max(tile_bits - plan_.threads.lane_bits - plan_.threads.warp_bits, kMaxPartBits);
    for (const Element part : layout::bits_of(parts)) {
      const auto lane = std::ranges::find(layout.lanes, 0);
      const auto warp = std::ranges::find(layout.warps, 0);
      if (std::ssize(layout.registers) < most || (lane == layout.lanes.end() && warp == layout.warps.end())) {
        layout.registers.push_back(part);
      } else {
        (lane != layout.lanes.end() ? *lane : *warp) = part;
      }
    }
  }

  // A layout passes along a link to a tile that is no larger, or from one of a few parts to the whole.
  void spread(std::deque<int> pending) {
    for (; !pending.empty(); pending.pop_front()) {
      for (const int index : group(pending.front()).links) {
        const Link& link = links_[index];
        Node& viewer = group(link.viewer);
        Node& source = group(link.source);
        const Element parts = source.layout ? 0 : part_bits(source, {&index, 1});
        if (!source.layout && (layout::span_of(link.view.images) | parts) == Numbering(source.shape).mask()) {
          source.layout = layout::distinct(layout::pull_back(*viewer.layout, {link.view.images}));
          add_parts(*source.layout, parts, Numbering(source.shape).bits());
          pending.push_back(source.leader);
        } else if (!viewer.layout && layout::position_of(link.view.images, 0) < 0) {
          viewer.layout = layout::push_forward(*source.layout, link.view);
          pending.push_back(viewer.leader);
        }
      }
    }
  }

  // An A that is worked out from shared memory is best worked out where the instruction takes it.
  void compute_in_place(const DotUse& use) {
    const ir::Op* source = analysis_.definition(use.value);
    while (source != nullptr && source->is<ir::Reshape>() && analysis_.view(source->result()))
      source = analysis_.definition(source->source());
    const Layout wanted = layout::distinct(use.operand->whole_layout());
    if (use.operand->side != MmaOperand::A || use.plan->unit().is_per_thread() ||
        !use.plan->unit().takes_a_in_registers || source == nullptr || !source->is<ir::Elementwise>() ||
        plan_.pipelines.empty() || layout::position_of(wanted.warps, 0) >= 0 || group(use.node).layout) {
      return;
    }
    group(use.node).layout = wanted;
    spread({leader(use.node)});
  }

  // So is either operand, if it is only widened.
  void widen_in_place(const DotUse& use) {
    if (!use.is_widened || group(use.node).layout) return;
    Layout wanted = use.operand->whole_layout();
    for (ir::Value value = use.value; value != use.untransposed; value = analysis_.definition(value)->source())
      wanted = layout::pull_back(wanted, *analysis_.view(value));
    group(use.node).layout = layout::distinct(wanted);
    spread({leader(use.node)});
  }

  // A small A that a loop uses again and again is loaded straight into the instruction's registers.
  void hold_in_registers(const DotUse& use) {
    const ir::Op* load = analysis_.definition(use.value);
    const auto takes_it_in_a_loop = [&](const ir::Op* user) {
      return user->is<ir::Dot>() && ir::DotOp(*user).b() != use.value && analysis_.parent(*user)->is<ir::For>();
    };
    if (use.operand->side != MmaOperand::A || use.plan->a_registers == 0 || load == nullptr || !load->is<ir::Load>() ||
        group(use.node).layout || !std::ranges::all_of(analysis_.users(use.value), takes_it_in_a_loop)) {
      return;
    }
    group(use.node).layout = layout::distinct(use.operand->whole_layout());
    spread({leader(use.node)});
  }

  void settle_groups() {
    std::deque<int> fixed;
    std::vector<int> open;
    for (int node = 0; node < std::ssize(nodes_); ++node) {
      if (leader(node) != node) continue;
      if (nodes_[node].layout) fixed.push_back(node);
      open.push_back(node);
    }
    spread(fixed);
    for (const DotUse& operand : dot_operands_) compute_in_place(operand);
    for (const DotUse& operand : dot_operands_) widen_in_place(operand);
    for (const DotUse& operand : dot_operands_) hold_in_registers(operand);
    std::ranges::stable_sort(open, std::greater(), [&](int node) {
      return std::pair(Numbering(nodes_[node].shape).bits(), nodes_[node].scan_axis.has_value());
    });
    for (const int node : open) {
      if (nodes_[node].layout) continue;
      nodes_[node].layout = strip_scan_choice(node);
      if (!nodes_[node].layout) nodes_[node].layout = own_choice(nodes_[node]);
      spread({node});
    }
  }

  // The As that outlast a loop share a budget of registers. The rest wait in shared memory, or they would
  // spill.
  bool may_stay_in_registers(const DotUse& use, ir::Value root) {
    const bool outlasts_loop = use.around->is<ir::For>() && !analysis_.is_inside(root, *use.around);
    if (!outlasts_loop || use.operand->side != MmaOperand::A || lasting_operands_.contains(root)) return true;
    if (lasting_registers_[use.around] + use.plan->a_registers > kMaxLastingRegisters) return false;
    lasting_registers_[use.around] += use.plan->a_registers;
    lasting_operands_.insert(root);
    return true;
  }

  void copy_for_product(const DotUse& use) {
    const ViewChain chain = analysis_.view_chain(use.value);
    const bool must_be_shared = !use.plan->unit().accepts(use.operand->side, Home::Registers);
    if (const auto home = choice_.layouts.find(chain.root); home != choice_.layouts.end() && !must_be_shared) {
      const Layout wanted = layout::pull_back(use.operand->whole_layout(), chain.view);
      if (layout::route(home->second, wanted) == layout::Route::Rename && may_stay_in_registers(use, chain.root))
        return;
    }
    const ir::Type& type = analysis_.type_of(use.untransposed);
    const Numbering numbering(type.shape);
    const Layout& writer = *group(use.node).layout;
    int inner_axis = use.operand->k_axis;
    for (ir::Value value = use.value; value != use.untransposed; value = analysis_.definition(value)->source()) {
      inner_axis = analysis_.definition(value)->as<ir::Permute>()->axes[inner_axis];
    }
    if (use.plan->reads_either_order(type.dtype)) {
      for (int axis = 0; axis < type.rank(); ++axis) {
        const bool is_wider =
            layout::register_run(writer, numbering, axis) > layout::register_run(writer, numbering, inner_axis);
        if (is_wider && type.shape[axis] >= 16) inner_axis = axis;
      }
    }
    choice_.shared_copies.emplace(
        use.untransposed, LayoutChoice::SharedCopy{writer, layout::tiled(type.shape, inner_axis, size_of(type.dtype))});
  }

  void copy_for_slice(const ir::Op& slice, int whole) {
    if (plan_.pipelined(analysis_.view_chain(slice.source()).root) != nullptr) return;
    const ir::Type& type = analysis_.type_of(slice.source());
    const Layout& writer = *group(whole).layout;
    const Layout reader =
        layout::pull_back(choice_.layouts.at(slice.result()),
                          layout::broadcast_view(type.shape, analysis_.type_of(slice.result()).shape));
    const Element steps = Numbering(type.shape).mask() & ~reader.covered();
    choice_.shared_copies.emplace(
        slice.source(),
        LayoutChoice::SharedCopy{writer, layout::for_parts(writer, reader, steps, size_of(type.dtype))});
  }

  const Analysis& analysis_;
  const Plan& plan_;
  LayoutChoice choice_;
  const bool looks_back_ = plan_.looks_back();
  std::vector<Node> nodes_;
  std::vector<Link> links_;
  std::unordered_map<ir::Value, int> value_nodes_;
  std::unordered_map<const ir::Op*, int> op_nodes_;
  std::unordered_map<ir::Value, int> rematerialization_costs_;
  std::vector<std::pair<int, ir::Value>> yields_;
  std::vector<DotUse> dot_operands_;
  std::unordered_set<ir::Value> lasting_operands_;
  std::unordered_map<const ir::Op*, int> lasting_registers_;  // by loop
  std::vector<int> strip_scans_;
  std::vector<std::pair<const ir::Op*, int>> moving_slices_;  // and the node that writes the whole
};

}  // namespace

LayoutChoice choose_layouts(const Analysis& analysis, const Plan& plan) { return Chooser(analysis, plan).run(); }

}  // namespace kiln::gpu::block
