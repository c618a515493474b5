#include "compiler/passes/simplify/numbering.h"

#include <algorithm>

namespace kiln::simplifier {
namespace {

std::size_t hash_of(const ir::Op& op, const ir::Type& type, std::size_t writes) {
  std::uint64_t hash = op.kind.index();
  const auto mix = [&](auto number) {
    hash = (hash ^ hash >> 29) * 0x9E3779B97F4A7C15 + static_cast<std::uint64_t>(number);
  };
  mix(writes);
  mix(type.dtype);
  for (const int extent : type.shape) mix(extent);
  for (const Value operand : op.operands) mix(operand);
  if (const auto* literal = op.as<ir::Literal>()) mix(literal->value);
  if (const auto* load = op.as<ir::Load>()) mix(load->tensor);
  if (const auto* slice = op.as<ir::Slice>()) std::ranges::for_each(slice->offsets, mix);
  if (const auto* insert = op.as<ir::Insert>()) std::ranges::for_each(insert->offsets, mix);
  return static_cast<std::size_t>(hash);
}

}  // namespace

std::optional<Bits> Numbering::literal_of(Value value) const {
  const ir::Op* op = made_by<ir::Literal>(value);
  return op != nullptr ? std::optional(op->as<ir::Literal>()->value) : std::nullopt;
}

Value Numbering::make(ir::OpKind kind, std::vector<Value> operands, ir::Type type) {
  ir::Op op{std::move(kind), std::move(operands), {}, {}, position};
  std::size_t least = open_.back().outermost;
  for (const Value operand : op.operands) least = std::max(least, facts_[ir::index_of(operand)].depth);
  const std::size_t writes = op.is<ir::Load>() ? writes_ : 0;
  const std::size_t hash = hash_of(op, type, writes);
  for (std::size_t depth = least; depth < open_.size(); ++depth) {
    for (auto [entry, end] = open_[depth].by_hash.equal_range(hash); entry != end; ++entry) {
      const Facts& other = facts_[ir::index_of(entry->second)];
      if (other.op->kind == op.kind && other.op->operands == op.operands && other.writes == writes &&
          kernel_.type_of(entry->second) == type) {
        return entry->second;
      }
    }
  }
  // No scalar operation can trap, so one may leave a branch or a loop that never runs.
  const bool is_hoisted =
      type.is_scalar() && (op.is<ir::Literal>() || op.is<ir::Elementwise>()) && !op.applies(ScalarOp::Asm);
  const bool is_mask = type.dtype == DType::Bool || op.is<ir::Iota>();
  const bool is_tile_hoisted = !op.is<ir::Load>() && hoisting >= (is_mask ? Hoisting::Masks : Hoisting::Tiles);
  const std::size_t depth = is_hoisted        ? least
                            : is_tile_hoisted ? std::min(std::max<std::size_t>(least, 1), this->depth())
                                              : this->depth();
  const Value value = new_value(std::move(type));
  op.results = {value};
  facts_.back() = {&made_.emplace_back(op), depth, writes};
  open_[depth].by_hash.emplace(hash, value);
  open_[depth].ops.push_back(std::move(op));
  return value;
}

Value Numbering::new_value(ir::Type type) {
  facts_.push_back({.depth = open_.size() - 1});
  return kernel_.new_value(std::move(type));
}

void Numbering::append(ir::Op op) { open_.back().ops.push_back(std::move(op)); }

void Numbering::open(bool is_combiner) {
  open_.push_back({.outermost = is_combiner || open_.empty() ? open_.size() : open_.back().outermost});
}

std::vector<ir::Op> Numbering::close() {
  std::vector<ir::Op> ops = std::move(open_.back().ops);
  open_.pop_back();
  return ops;
}

}  // namespace kiln::simplifier
