#include "compiler/gpu/block_ir/print.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "compiler/ir/print.h"
#include "runtime/support/overloaded.h"
#include "runtime/types/scalar_text.h"

namespace kiln::gpu::block {
namespace {

using ir::join;

std::string flag(bool is_set, std::string_view name) { return is_set ? fmt::format(" {}", name) : ""; }

class Printer {
 public:
  std::string text;

  explicit Printer(const Function& function) : function_(function) {}

  void print(const Op& op, int depth) {
    const std::string margin(2 * static_cast<std::size_t>(depth), ' ');
    const auto* specialize = op.as<Specialize>();
    if (specialize == nullptr) {
      text += margin + (op.results.empty() ? "" : definitions(op) + " = ");
      text += std::visit([&](const auto& kind) { return show(kind, op); }, op.kind);
      if (op.guard) text += " if " + use(*op.guard);
    }
    for (std::size_t i = 0; i < op.regions.size(); ++i) {
      const Region& region = op.regions[i];
      if (op.is<ir::If>() && i == 1 && region.ops.empty() && region.yields.empty()) break;
      if (specialize != nullptr) text += (i == 0 ? "" : "\n") + margin + heading(specialize->roles[i]);
      if (op.is<ir::If>() && i == 1) text += " else";
      if (!region.parameters.empty())
        text += " (" + join(region.parameters, [&](Value value) { return definition(value); }) + ")";
      text += " {\n";
      for (const Op& inner : region.ops) print(inner, depth + 1);
      if (!region.yields.empty()) text += margin + "  yield " + uses(region.yields) + "\n";
      text += margin + "}";
    }
    text += '\n';
  }

  void print_layouts() {
    for (std::size_t i = 0; i < layouts_.size(); ++i) text += fmt::format("#{} = {}\n", i, layouts_[i]);
  }

 private:
  std::string use(Value value) const {
    if (const std::optional<Bits> bits = function_.literal(value))
      return format_scalar(function_[value].type.dtype, *bits);
    return fmt::format("{}{}", function_[value].argument ? '$' : '%', index_of(value));
  }

  std::string uses(std::span<const Value> values) const {
    return join(values, [&](Value value) { return use(value); });
  }

  std::string layout_name(const Layout& layout, const ir::Shape& shape) {
    const layout::Numbering numbering(shape);
    const auto coordinates = [&](Element element) {
      std::vector<int> all(shape.size());
      for (int axis = 0; axis < numbering.rank(); ++axis) all[axis] = numbering.coordinate(element, axis);
      return "(" + join(all, [](int one) { return std::to_string(one); }) + ")";
    };
    const std::string spelled = fmt::format(
        "registers [{}] lanes [{}] warps [{}]{}", join(layout.registers, coordinates), join(layout.lanes, coordinates),
        join(layout.warps, coordinates), layout.origin != 0 ? " from " + coordinates(layout.origin) : "");
    const auto index = std::ranges::find(layouts_, spelled) - layouts_.begin();
    if (index == std::ssize(layouts_)) layouts_.push_back(spelled);
    return fmt::format("#{}", index);
  }

  std::string definition(Value value) {
    const ValueInfo& info = function_[value];
    std::string typed = use(value) + ": " + ir::to_string(info.type);
    switch (info.home) {
      case Home::Uniform: break;
      case Home::Registers: return typed + " " + layout_name(info.layout, info.type.shape);
      case Home::InFlight: return typed + " " + layout_name(info.layout, info.type.shape) + " in flight";
      case Home::TensorMemory: return typed + " " + layout_name(info.layout, info.type.shape) + " in tensor memory";
      case Home::Shared: return typed + " shared";
      case Home::Deferred: return typed + " deferred";
    }
    return typed;
  }

  std::string definitions(const Op& op) {
    if (op.is<Ring, AcquireEmpty, AcquireFull, Turns>()) return use(op.result());
    return join(op.results, [&](Value value) { return definition(value); });
  }

  static std::string heading(const Role& role) {
    return fmt::format("role {} warps={}..{}{}{}", role.name, role.first_warp, role.first_warp + role.warps,
                       flag(role.is_one_thread, "one_thread"),
                       role.registers > 0 ? fmt::format(" registers={}", role.registers) : "");
  }

  std::string with_operands(std::string_view heading, const Op& op) const {
    return fmt::format("{}{}{}", heading, op.operands.empty() ? "" : " ", uses(op.operands));
  }

  std::string place(const Access& access, const Op& op) const {
    const auto subscript = [&](const ir::Subscript& one) {
      const std::string index = use(ir::AccessOp(op).index(one));
      return one.kind == ir::Subscript::Kind::Span ? fmt::format("{} below {}", index, use(ir::AccessOp(op).limit(one)))
                                                   : index;
    };
    return fmt::format("{}[{}]", function_.kernel.tensors[access.tensor].name, join(access.subscripts, subscript));
  }

  static std::string boxes(const BulkAccess& bulk) {
    return fmt::format("by {} in boxes of {} x {}{}", bulk.engine->name, bulk.boxes.rows, bulk.boxes.width,
                       flag(bulk.boxes.multicast, "multicast"));
  }

  std::string show(const OneOf<View, Convert, Gather, Allocate, Share, ReadyOperand, WaitStores, InitRings, Commit,
                               AcquireFull, Advance, Free, Turns, TakeTurn, PassTurn, Fence, For, StridedFor,
                               Specialize, Ticket, FreeTensorMemory> auto& kind,
                   const Op& op) const {
    return with_operands(kind.kName, op);
  }
  std::string show(const OneOf<ReadPart, WritePart, Reduce> auto& kind, const Op& op) const {
    return with_operands(fmt::format("{} axis={}", kind.kName, kind.axis), op);
  }
  std::string show(const ir::Literal& literal, const Op& op) const {
    return format_scalar(function_[op.result()].type.dtype, literal.value);
  }
  static std::string show(const ir::Iota& /*kind*/, const Op& /*op*/) { return "iota"; }
  std::string show(const ir::Elementwise& kind, const Op& op) const {
    return with_operands(kiln::name_of(kind.op), op);
  }
  std::string show(const ir::Reshape& /*kind*/, const Op& op) const { return with_operands("reshape", op); }
  std::string show(const ir::If& /*kind*/, const Op& op) const { return with_operands("if", op); }
  std::string show(const ir::Parallel& /*kind*/, const Op& op) const { return with_operands("parallel", op); }
  std::string show(const ir::Print& print, const Op& op) const {
    return with_operands("print " + ir::quote(print.text), op);
  }
  std::string show(const Check& check, const Op& op) const {
    return with_operands("check " + ir::quote(check.message), op);
  }
  std::string show(const Shift& shift, const Op& op) const { return with_operands("shift " + ir::list(shift.by), op); }
  std::string show(const Blend& blend, const Op& op) const {
    return with_operands("blend " + ir::list(blend.part) + " at " + ir::list(blend.offsets), op);
  }

  std::string show(const Scan& scan, const Op& op) const {
    return with_operands(
        fmt::format("scan axis={}{}{}{}{}{}", scan.axis, flag(scan.reverse, "reverse"),
                    flag(scan.exclusive, "exclusive"), scan.across ? fmt::format(" across={}", *scan.across) : "",
                    flag(scan.chain == Scan::Chain::Loop, "carried"),
                    flag(scan.chain == Scan::Chain::LookBack, "look_back")),
        op);
  }

  std::string show(const Load& load, const Op& op) const {
    return fmt::format("load {} else {}", place(load, op), use(op.source()));
  }
  std::string show(const Prefetch& prefetch, const Op& op) const { return "prefetch " + place(prefetch, op); }
  std::string show(const Store& store, const Op& op) const {
    return fmt::format("{} {} = {}{}", store.atomic ? fmt::format("atomic_{}", kiln::name_of(*store.atomic)) : "store",
                       place(store, op), use(op.source()),
                       store.private_entries > 0 ? fmt::format(" private={}", store.private_entries) : "");
  }
  std::string show(const BulkStore& store, const Op& op) const {
    return fmt::format("store.bulk {} = {} {}", place(store, op), use(op.source()), boxes(store.bulk));
  }
  std::string show(const Copy& copy, const Op& op) const {
    return fmt::format("copy {}.{} = {} by {}", use(op.source()), copy.part, place(copy, op), copy.engine->name);
  }
  std::string show(const BulkLoad& load, const Op& op) const {
    return fmt::format("copy.bulk {}.{} = {} {} evict_first={}", use(op.source()), load.part, place(load, op),
                       boxes(load.bulk), use(op.operands.back()));
  }
  std::string show(const Clip& clip, const Op& op) const {
    return fmt::format("clip {}.{} to {}", use(op.source()), clip.part, place(clip, op));
  }
  std::string show(const Fill& fill, const Op& op) const {
    return fmt::format("fill {}.{} = {}", use(op.source()), fill.part, use(op.operands.back()));
  }
  std::string show(const Part& part, const Op& op) const {
    return fmt::format("part {}.{}", use(op.source()), part.part);
  }

  std::string show(const Mma& mma, const Op& op) const {
    const DotPlan& plan = *mma.plan;
    const std::string operands = with_operands(is_in_flight(function_[op.result()].home) ? "mma.start" : "mma", op);
    return fmt::format("{} by {} m{}n{}k{}{}", operands, plan.unit().name, plan.instruction->m, plan.n, plan.k_step(),
                       mma.lags ? " lags" : "");
  }
  std::string show(const OneOf<WaitMma, WaitCopies> auto& wait, const Op& op) const {
    return with_operands(fmt::format("{} pending={}", wait.kName, wait.pending), op);
  }

  static std::string show(const AllocateTensorMemory& allocate, const Op& /*op*/) {
    return fmt::format("{} columns={}", AllocateTensorMemory::kName, allocate.columns);
  }

  static std::string show(const Ring& ring, const Op& /*op*/) {
    return fmt::format("ring {} x ({}){}", ring.stages,
                       join(ring.parts, [](const Ring::Part& part) { return ir::to_string(part.type); }),
                       flag(ring.has_mbarriers(), "with mbarriers"));
  }
  std::string show(const AcquireEmpty& acquire, const Op& op) const {
    return with_operands(AcquireEmpty::kName, op) + (acquire.stage ? fmt::format(" stage={}", *acquire.stage) : "");
  }
  std::string show(const Release& release, const Op& op) const {
    return with_operands(Release::kName, op) + (release.lag > 0 ? fmt::format(" lag={}", release.lag) : "");
  }
  static std::string show(const Barrier& barrier, const Op& /*op*/) {
    return "barrier" + flag(barrier.scope == inst::Barrier::Scope::Cluster, "cluster");
  }
  static std::string show(const GridIndex& index, const Op& /*op*/) {
    constexpr std::array<const char*, 4> kNames = {"thread", "block.x", "block.y", "grid.x"};
    return kNames[static_cast<std::size_t>(index.kind)];
  }
  std::string show(const Assume& assume, const Op& op) const {
    return fmt::format("assume {} from {} to {}", use(op.source()), assume.range.min, assume.range.max);
  }

  const Function& function_;
  std::vector<std::string> layouts_;
};

}  // namespace

std::string to_string(const Function& function) {
  Printer printer(function);
  printer.text = fmt::format("block threads={} cluster={} {{\n", function.launch.threads, function.launch.cluster);
  for (const Op& op : function.body.ops) printer.print(op, 1);
  printer.text += "}\n";
  printer.print_layouts();
  return printer.text;
}

std::string to_string(const Function& function, const Op& op) {
  Printer printer(function);
  printer.print(op, 0);
  printer.print_layouts();
  return printer.text;
}

}  // namespace kiln::gpu::block
