// Type legalisation for the 4-bit types, which no back end knows.
//
//     %w: i4[64, 128] = load W[%n, span(%k)]           %b: u8[64, 64] = load W[%n, span(%k / 2)]
//     %x: bf16[64, 128] = convert %w             =>    %x: bf16[64, 128] = both halves of each byte, converted
//
// A span that is not known to start on a byte becomes a gather, of a byte for each element.

#include "compiler/passes/lower_packed_types.h"

#include <unordered_map>
#include <utility>

#include "compiler/analysis/value_tracking.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/packed/nibbles.h"

namespace kiln {
namespace {

using enum DType;
using enum ScalarOp;
using ir::Builder;
using ir::Op;
using ir::Value;
using Kind = ir::Subscript::Kind;

constexpr int kDeepest = 8;

class Legalizer {
 public:
  Legalizer(const ir::Kernel& old, ir::Kernel& kernel, std::unordered_map<Value, Value> bytes)
      : old_(old), kernel_(kernel), bytes_(std::move(bytes)) {}

  void run() {
    for (ir::Type& type : kernel_.types) type.dtype = packed::carrier_of(type.dtype);
    kernel_.body = rewrite(old_.kernel.body);
    Builder host(kernel_, kernel_.body);
    for (ir::Tensor& tensor : kernel_.tensors) {
      if (!is_packed(tensor.dtype)) continue;
      tensor.dtype = U8;
      tensor.extents.back() = half(host, tensor.extents.back());
    }
  }

 private:
  DType old_type(Value value) const { return old_.type_of(value).dtype; }

  // A launch refuses a packed tensor whose last extent is odd.
  bool is_even(Value value, int depth = kDeepest) const {
    if (const std::optional<Bits> known = old_.literal(value)) return *known % 2 == 0;
    const auto ends_row = [&](const ir::Tensor& tensor) {
      return is_packed(tensor.dtype) && old_.are_same(value, tensor.extents.back());
    };
    if (std::ranges::any_of(old_.kernel.tensors, ends_row)) return true;
    const Op* op = old_.definition(value);
    if (op == nullptr || depth == 0) return false;
    const auto even = [&](Value operand) { return is_even(operand, depth - 1); };
    if (op->applies(Mul)) return std::ranges::any_of(op->operands, even);
    return (op->applies(Add) || op->applies(Sub) || op->applies(Min) || op->applies(Max)) &&
           std::ranges::all_of(op->operands, even);
  }

  // Of an even `i64`. Sums and products stay what they are, which the analyses of subscripts can follow.
  Value half(Builder& b, Value value, int depth = kDeepest) const {
    if (const std::optional<Bits> known = old_.literal(value)) return b.integer(static_cast<std::int64_t>(*known) >> 1);
    const Op* op = depth > 0 ? old_.definition(value) : nullptr;
    const auto even = [&](Value operand) { return is_even(operand, depth - 1); };
    if (op != nullptr && op->applies(Mul) && std::ranges::any_of(op->operands, even)) {
      const std::size_t side = even(op->rhs()) ? 1 : 0;
      return b.apply(Mul, {op->operands[1 - side], half(b, op->operands[side], depth - 1)});
    }
    if (op != nullptr && (op->applies(Add) || op->applies(Sub)) && std::ranges::all_of(op->operands, even)) {
      const Value left = half(b, op->lhs(), depth - 1);
      return b.apply(op->as<ir::Elementwise>()->op, {left, half(b, op->rhs(), depth - 1)});
    }
    return b.apply(Div, {value, b.integer(2)});
  }

  ir::Region rewrite(const ir::Region& old) {
    ir::Region region{old.parameters, {}, old.yields};
    for (const Op& op : old.ops) {
      Builder b(kernel_, region, op.position);
      const bool is_packed_access = op.access() != nullptr && is_packed(old_type(ir::AccessOp(op).tile()));
      const bool changes_type = (op.applies(Convert) || op.applies(Bitcast)) &&
                                (is_packed(old_type(op.source())) || is_packed(old_type(op.result())));
      if (is_packed_access && op.is<ir::Store>()) {
        store(b, op);
      } else if (is_packed_access || changes_type) {
        const Value result = is_packed_access ? load(b, op) : change_type(b, op);
        region.ops.push_back({ir::Reshape{}, {result}, op.results, {}, op.position});
      } else {
        Op copy{op.kind, op.operands, op.results, {}, op.position};
        for (Value& operand : copy.operands) {
          if (op.is<ir::Print>() && old_type(operand) == F4E2M1) operand = packed::convert(b, operand, F4E2M1, F32);
        }
        if (op.is<ir::Dot>() && op.as<ir::Dot>()->form == ir::Dot::Form::Both) pack_codes(b, copy);
        for (const ir::Region& inner : op.regions) copy.regions.push_back(rewrite(inner));
        region.ops.push_back(std::move(copy));
      }
    }
    return region;
  }

  // Two to a byte along k, as a block-scaled instruction takes them.
  void pack_codes(Builder& b, Op& op) const {
    const ir::DotOp dot(op);
    if (!is_packed(old_type(dot.a_codes()))) return;
    const auto bytes_of = [&](Value rows) { return bytes_.contains(rows) ? bytes_.at(rows) : packed::pack(b, rows); };
    // `b` is given as the transpose of its columns, which may be that of a load.
    Value columns = old_.definition(dot.b_codes())->source();
    if (const Op* outer = old_.defined_by<ir::Permute>(columns)) {
      if (const Op* inner = old_.defined_by<ir::Permute>(outer->source())) columns = inner->source();
    }
    dot.a_codes() = bytes_of(dot.a_codes());
    dot.b_codes() = b.permute(bytes_of(columns), {1, 0});
  }

  Value change_type(Builder& b, const Op& op) const {
    const DType to = old_type(op.result());
    if (op.applies(Bitcast)) return packed::from_bits(b, op.source(), to);
    const std::optional<Value> quick = convert_from_bytes(b, op.source(), to);
    return quick ? *quick : packed::convert(b, op.source(), old_type(op.source()), to);
  }

  // If the elements have only been rearranged since they were loaded.
  std::optional<Value> convert_from_bytes(Builder& b, Value x, DType to, int depth = kDeepest) const {
    if (const auto bytes = bytes_.find(x); bytes != bytes_.end())
      return packed::unpack_as(b, bytes->second, old_type(x), to);
    const Op* op = old_.definition(x);
    if (op == nullptr || depth == 0 || !(op->is<ir::Permute>() || op->is<ir::Reshape>())) return std::nullopt;
    const std::optional<Value> source = convert_from_bytes(b, op->source(), to, depth - 1);
    return source ? std::optional(b.value(op->kind, {*source}, {to, old_.type_of(x).shape})) : std::nullopt;
  }

  // The same access to the bytes, for a last span that starts on one. Gives their shape.
  ir::Shape halve(Builder& b, Op& op) const {
    const ir::AccessOp access(op);
    const std::vector<ir::Subscript>& subscripts = op.access()->subscripts;
    ir::Shape shape = old_.type_of(access.tile()).shape;
    shape.back() /= 2;
    Value& limit = access.limit(subscripts.back());
    limit = is_even(limit) ? half(b, limit) : b.apply(CeilDiv, {limit, b.integer(2)});
    access.index(subscripts.back()) = half(b, access.index(subscripts.back()));
    for (const ir::Subscript& subscript : subscripts) {
      if (subscript.kind == Kind::Gather)
        access.index(subscript) = b.slice(access.index(subscript), std::vector<int>(shape.size()), shape);
    }
    return shape;
  }

  // Half of a byte could be another iteration's.
  void store(Builder& b, Op op) const {
    const ir::AccessOp access(op);
    const ir::Subscript& last = op.access()->subscripts.back();
    if (!is_even(access.index(last)) || !is_even(access.limit(last))) {
      const ir::Tensor& tensor = old_.kernel.tensors[op.access()->tensor];
      const Value ends = b.apply(Or, {access.index(last), b.apply(Min, {access.limit(last), tensor.extents.back()})});
      const Value parity = b.apply(And, {ends, b.integer(1)});
      b.add(ir::Assert{"a store to `" + tensor.name + "` must cover whole bytes", true},
            {b.apply(Eq, {parity, b.integer(0)})}, {});
    }
    halve(b, op);
    access.value() = packed::pack(b, access.value());
    b.region().ops.push_back(std::move(op));
  }

  static Value span_indices(Builder& b, Value start, int extent) {
    return b.apply(Add, {b.convert(b.iota(extent), I64), start});
  }

  Value load(Builder& b, const Op& old) {
    const ir::AccessOp access(old);
    const ir::Subscript& last = old.access()->subscripts.back();
    const ir::Type& type = old_.type_of(old.result());
    const bool has_one_fill = old_.type_of(access.fill()).is_scalar();
    Op op = old;
    if (has_one_fill) {
      const Value twice = b.apply(Mul, {packed::to_bits(b, access.fill()), b.literal(I32, 0x11)});
      ir::AccessOp(op).fill() = b.convert(twice, U8);
    }
    if (!has_one_fill || last.kind != Kind::Span || type.shape.back() % 2 != 0 || !is_even(access.index(last)))
      return load_by_element(b, std::move(op), has_one_fill);

    const ir::Shape shape = halve(b, op);
    const Value bytes = b.value(op.kind, op.operands, {U8, shape});
    const Value elements = packed::unpack(b, bytes, type.dtype);
    if (is_even(access.limit(last))) {
      bytes_[old.result()] = bytes;
      return elements;
    }
    const Value is_live = b.apply(Lt, {span_indices(b, access.index(last), type.shape.back()), access.limit(last)});
    return b.apply(Select, {b.broadcast(is_live, type.shape), elements, access.fill()});
  }

  Value load_by_element(Builder& b, Op op, bool has_one_fill) const {
    const ir::AccessOp access(op);
    const ir::Type& type = old_.type_of(op.result());
    ir::Subscript& last = std::get<ir::Load>(op.kind).subscripts.back();
    Value index = access.index(last);
    if (last.kind == Kind::Span) {
      index = span_indices(b, index, type.shape.back());
      const Value is_live = b.apply(Lt, {index, access.limit(last)});
      index = b.broadcast(b.apply(Select, {is_live, index, b.integer(-1)}), type.shape);
      last = {Kind::Gather, last.operand};
    }
    access.index(last) = b.apply(Shr, {index, b.integer(1)});
    const Value parity = b.convert(b.apply(And, {index, b.integer(1)}), I32);
    const Value shift = b.apply(Mul, {parity, b.literal(I32, 4)});
    const auto bytes_or = [&](Value fill) {
      std::vector<Value> operands = op.operands;
      operands[0] = fill;
      return b.convert(b.value(op.kind, std::move(operands), {U8, type.shape}), I32);
    };
    const Value bytes = bytes_or(has_one_fill ? access.fill() : b.literal(U8, 0));
    const Value elements = packed::from_bits(b, b.apply(Shr, {bytes, shift}), type.dtype);
    if (has_one_fill) return elements;
    // A position was left out if it changes with the fill.
    return b.apply(Select, {b.apply(Eq, {bytes, bytes_or(b.literal(U8, 1))}), elements, access.fill()});
  }

  const ir::ValueTracking old_;
  ir::Kernel& kernel_;
  std::unordered_map<Value, Value> bytes_;  // of the tiles that are just what those hold
};

}  // namespace

void lower_packed_types(ir::Kernel& kernel, std::unordered_map<Value, Value> bytes) {
  const auto has_four_bits = [](const auto& typed) { return is_packed(typed.dtype); };
  if (std::ranges::none_of(kernel.types, has_four_bits) && std::ranges::none_of(kernel.tensors, has_four_bits)) return;
  const ir::Kernel old = kernel;
  Legalizer(old, kernel, std::move(bytes)).run();
}

}  // namespace kiln
