// Load widening. A bitcast of bytes to words is arithmetic, which ties the bytes to a layout of its own. A load of the
// words can take whatever layout their reader wants:
//
//     %b: u8[64, 64] = load W[%n, span(%k)]
//     %w: u32[64, 16] = reduce add (shl (reshape %b), 8 i)       =>      %w = load W as u32[%n, span(%k / 4)]
//
// A kernel could ask for that view itself, but would then refuse a tensor that is not aligned.

#include "compiler/passes/widen_loads.h"

#include <unordered_map>
#include <utility>

#include "compiler/analysis/use_def.h"
#include "compiler/ir/builder.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln {
namespace {

using enum ScalarOp;
using ir::Op;
using ir::Value;

constexpr int kWordBytes = 4;
constexpr int kDeepest = 6;

bool is_whole_words(const ir::UseDef& defs, Value bytes, int depth = kDeepest) {
  if (const std::optional<Bits> known = defs.literal(bytes)) return *known % kWordBytes == 0;
  const Op* op = defs.definition(bytes);
  if (op == nullptr || depth == 0) return false;
  const auto is_whole = [&](Value operand) { return is_whole_words(defs, operand, depth - 1); };
  if (op->applies(Mul)) return std::ranges::any_of(op->operands, is_whole);
  return op->applies(Add) && std::ranges::all_of(op->operands, is_whole);
}

// Whether the tile is 0, 8, 16 and 24 along its last axis.
bool are_byte_shifts(const ir::UseDef& defs, Value shifts) {
  const Op* op = defs.definition(shifts);
  while (op != nullptr && (op->is<ir::Broadcast>() || op->is<ir::Reshape>()) &&
         defs.type_of(op->result()).shape.back() == kWordBytes) {
    op = defs.definition(op->source());
  }
  if (op == nullptr || !op->applies(Mul) || defs.literal(op->rhs()) != Bits{8}) return false;
  const Op* counter = defs.defined_by(op->lhs(), Convert);
  return counter != nullptr && defs.defined_by<ir::Iota>(counter->source()) != nullptr &&
         defs.type_of(op->result()).shape == ir::Shape{kWordBytes};
}

// The load of bytes whose bitcast the op is, if it is one.
const Op* bytes_behind(const ir::UseDef& defs, const Op& op) {
  if (!op.is<ir::Reduce>() || op.results.size() != 1 || defs.type_of(op.result()).dtype != DType::U32) return nullptr;
  const ir::Region& combiner = ir::FoldOp(op).combiner();
  const Op* shift = defs.defined_by(op.source(), Shl);
  if (combiner.ops.size() != 1 || !combiner.ops[0].applies(Add) || combiner.ops[0].operands != combiner.parameters ||
      combiner.yields != combiner.ops[0].results || ir::FoldOp(op).axis() != defs.type_of(op.result()).rank() ||
      shift == nullptr || !are_byte_shifts(defs, shift->rhs())) {
    return nullptr;
  }
  const Op* reshape = defs.defined_by<ir::Reshape>(shift->lhs());
  const Op* convert = reshape != nullptr ? defs.defined_by(reshape->source(), Convert) : nullptr;
  const Op* load = convert != nullptr ? defs.defined_by<ir::Load>(convert->source()) : nullptr;
  ir::Type bytes{DType::U8, defs.type_of(op.result()).shape};
  if (load == nullptr || bytes.is_scalar()) return nullptr;
  bytes.shape.back() *= kWordBytes;
  return defs.type_of(load->result()) == bytes ? load : nullptr;
}

bool can_widen(const ir::UseDef& defs, const Variant& variant, const Op& load) {
  const ir::Tensor& tensor = defs.kernel.tensors[load.access()->tensor];
  if (!tensor.parameter || tensor.view || tensor.access != Access::In) return false;
  const TensorFacts& facts = variant.tensors[*tensor.parameter];
  const std::vector<ir::Subscript>& subscripts = load.access()->subscripts;
  const ir::AccessOp access(load);
  const ir::Subscript& last = subscripts.back();
  return facts.alignment == Alignment::Whole && facts.unit_axis == std::ssize(subscripts) - 1 &&
         std::ranges::count(subscripts, ir::Subscript::Kind::Gather, &ir::Subscript::kind) == 0 &&
         last.kind == ir::Subscript::Kind::Span && last.tile_axis == defs.type_of(load.result()).rank() - 1 &&
         defs.literal(access.fill()) == Bits{0} && is_whole_words(defs, access.index(last)) &&
         (access.limit(last) == tensor.extents.back() || is_whole_words(defs, access.limit(last)));
}

class Widener {
 public:
  Widener(const ir::Kernel& old, ir::Kernel& kernel, const Variant& variant)
      : old_(old), kernel_(kernel), variant_(variant) {}

  void run() {
    for (Op& op : std::exchange(kernel_.body.ops, {})) {
      for (ir::Region& region : op.regions) rewrite(region);
      kernel_.body.ops.push_back(std::move(op));
    }
  }

 private:
  // Sums and products stay what they are, which the analyses of subscripts can follow.
  Value in_words(ir::Builder& b, Value bytes) const {
    if (const std::optional<Bits> known = old_.literal(bytes))
      return b.integer(static_cast<std::int64_t>(*known) / kWordBytes);
    if (!is_whole_words(old_, bytes)) return b.apply(Div, {bytes, b.integer(kWordBytes)});
    const Op& op = *old_.definition(bytes);
    if (op.applies(Add)) {
      const Value left = in_words(b, op.lhs());
      return b.apply(Add, {left, in_words(b, op.rhs())});
    }
    const std::size_t side = is_whole_words(old_, op.rhs()) ? 1 : 0;
    return b.apply(Mul, {op.operands[1 - side], in_words(b, op.operands[side])});
  }

  int view_of(int base) {
    const auto [view, is_new] = views_.try_emplace(base, static_cast<int>(kernel_.tensors.size()));
    if (!is_new) return view->second;
    ir::Tensor words = kernel_.tensors[base];
    ir::Builder host(kernel_, kernel_.body);
    words.dtype = DType::U32;
    words.extents.back() = host.apply(Div, {words.extents.back(), host.integer(kWordBytes)});
    words.view = {.base = base, .kept_axes = static_cast<int>(words.extents.size()) - 1};
    kernel_.tensors.push_back(std::move(words));
    return view->second;
  }

  void rewrite(ir::Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& inner : op.regions) rewrite(inner);
      const Op* load = bytes_behind(old_, op);
      if (load != nullptr && can_widen(old_, variant_, *load)) {
        ir::Builder b(kernel_, region, load->position);
        op = {load->kind, load->operands, op.results, {}, load->position};
        const ir::AccessOp access(op);
        ir::Load& wide = std::get<ir::Load>(op.kind);
        const Value extent = kernel_.tensors[wide.tensor].extents.back();
        wide.tensor = view_of(wide.tensor);
        Value& limit = access.limit(wide.subscripts.back());
        limit = limit == extent ? kernel_.tensors[wide.tensor].extents.back() : in_words(b, limit);
        access.index(wide.subscripts.back()) = in_words(b, access.index(wide.subscripts.back()));
        access.fill() = b.literal(DType::U32, 0);
      }
      region.ops.push_back(std::move(op));
    }
  }

  const ir::UseDef old_;
  ir::Kernel& kernel_;
  const Variant& variant_;
  std::unordered_map<int, int> views_;  // by tensor
};

}  // namespace

void widen_loads(ir::Kernel& kernel, const Variant& variant) {
  const ir::UseDef defs(kernel);
  const auto is_wanted = [&](const Op& op) {
    const Op* load = bytes_behind(defs, op);
    return load != nullptr && can_widen(defs, variant, *load);
  };
  if (std::ranges::none_of(kernel.body.ops, [&](const Op& op) { return ir::holds(op, is_wanted); })) return;
  const ir::Kernel old = kernel;
  Widener(old, kernel, variant).run();
  simplify(kernel);
}

}  // namespace kiln
