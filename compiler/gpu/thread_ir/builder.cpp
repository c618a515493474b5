#include "compiler/gpu/thread_ir/builder.h"

#include <algorithm>

#include "runtime/support/fail.h"

namespace kiln::gpu {

Builder::Builder(Function& function, bool computes_pairs)
    : function_(function), computes_pairs_(computes_pairs), open_{{0, &function.body}} {}

std::size_t Builder::ExpressionHash::operator()(const Expression& expression) const {
  auto hash = static_cast<std::size_t>(expression.detail) * 64 + static_cast<std::size_t>(expression.type);
  for (const Reg operand : expression.operands) hash = hash * 1000003 + index_of(operand);
  return hash;
}

Reg Builder::fresh(DType type) {
  function_.registers.push_back({type});
  facts_.push_back({Range::of(type)});
  return static_cast<Reg>(facts_.size() - 1);
}

Reg Builder::assume(Reg reg, const Range& known) {
  if (constant_of(reg)) return reg;
  Range& range = facts_[index_of(reg)].range;
  range.min = std::clamp(known.min, range.min, range.max);
  range.max = std::clamp(known.max, range.min, range.max);
  range.trailing_zeros = std::max(range.trailing_zeros, known.trailing_zeros);
  return reg;
}

Reg Builder::constant(DType type, Bits value) {
  value = normalize(type, value);
  const auto [entry, is_new] = constants_.try_emplace({type, value});
  if (is_new) {
    entry->second = fresh(type);
    function_.registers.back().constant = value;
    facts_.back().range = Range::exactly(type, value);
  }
  return entry->second;
}

Reg Builder::parameter(DType type) { return function_.parameters.emplace_back(fresh(type)); }

Reg Builder::binary(ScalarOp op, Operand a, Operand b) {
  const DType type = type_of(a.reg ? *a.reg : *b.reg);
  const auto resolve = [&](const Operand& operand) {
    return operand.reg ? *operand.reg : constant(type, static_cast<Bits>(operand.integer));
  };
  const bool compares = op >= ScalarOp::Eq && op <= ScalarOp::Le;
  const Regs operands = {resolve(a), resolve(b)};
  ensure(type_of(operands[1]) == type, "both operands have one type");
  return apply(op, compares ? DType::Bool : type, operands);
}

Reg Builder::pure(InstructionKind kind, Expression expression, const Regs& operands) {
  std::ranges::copy(operands, expression.operands.begin());
  const auto [entry, is_new] = available_.try_emplace(expression);
  if (is_new) {
    entry->second = value(std::move(kind), operands, expression.type);
    facts_.back().definition = expression;
    open_.back().defined.push_back(expression);
  }
  return entry->second;
}

void Builder::append(InstructionKind kind, Regs operands, Regs results, std::vector<Block> blocks) {
  open_.back().instructions->push_back(
      {std::move(kind), std::move(operands), std::move(results), std::move(blocks), position});
}

Regs Builder::emit(InstructionKind kind, Regs operands, const std::vector<DType>& results) {
  Regs regs(results.size());
  std::ranges::transform(results, regs.begin(), [&](DType type) { return fresh(type); });
  append(std::move(kind), std::move(operands), regs);
  return regs;
}

std::vector<Builder::Variable> Builder::declare(const Regs& initial) {
  std::vector<Variable> variables(initial.size());
  std::ranges::transform(initial, variables.begin(), [&](Reg reg) { return declare(reg); });
  return variables;
}

Regs Builder::read(const std::vector<Variable>& variables) {
  Regs values(variables.size());
  std::ranges::transform(variables, values.begin(), [&](Variable variable) { return read(variable); });
  return values;
}

void Builder::assign(const std::vector<Variable>& variables, const Regs& values) {
  ensure(variables.size() == values.size(), "each variable gets a value");
  for (std::size_t i = 0; i < variables.size(); ++i) assign(variables[i], values[i]);
}

Block Builder::nested(const std::function<void()>& body) {
  Block block;
  open_.push_back({++scopes_, &block});
  body();
  for (const Expression& expression : open_.back().defined) available_.erase(expression);
  open_.pop_back();
  return block;
}

bool Builder::is_open(int scope) const { return std::ranges::find(open_, scope, &OpenBlock::id) != open_.end(); }

void Builder::when(Reg condition, const std::function<void()>& then) {
  if (is_false(condition)) return;
  if (is_true(condition)) {
    then();
    return;
  }
  std::vector<Block> blocks;
  blocks.push_back(nested(then));
  append(inst::If{}, {condition}, {}, std::move(blocks));
}

Regs Builder::branch(Reg condition, const std::function<Regs()>& then, const std::function<Regs()>& otherwise,
                     inst::If kind) {
  if (constant_of(condition)) return is_true(condition) ? then() : otherwise();
  std::vector<Variable> results;
  std::vector<Block> blocks;
  blocks.push_back(nested([&] {
    const Regs values = then();
    for (const Reg reg : values) results.push_back({fresh(type_of(reg))});
    assign(results, values);
  }));
  blocks.push_back(nested([&] { assign(results, otherwise()); }));
  Regs regs;
  for (const Variable result : results) append(inst::Declare{}, {}, {regs.emplace_back(result.reg)});
  append(kind, {condition}, {}, std::move(blocks));
  return regs;  // nothing assigns them from here on
}

void Builder::loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body, int unroll) {
  const Reg index = assume(fresh(type_of(end)), {range(begin).min, std::max<std::int64_t>(range(end).max, 1) - 1});
  std::vector<Block> blocks;
  blocks.push_back(nested([&] { body(index); }));
  append(inst::For{unroll}, {begin, end, step}, {index}, std::move(blocks));
}

void Builder::loop(Reg count, const std::function<void(Reg)>& body, int unroll) {
  const DType type = range(count).fits(DType::I32) ? DType::I32 : DType::I64;
  const auto in_callers_type = [&](Reg index) { body(convert(type_of(count), index)); };
  loop(constant(type, 0), convert(type, count), constant(type, 1), in_callers_type, unroll);
}

void Builder::loop_while(Variable condition, const std::function<void()>& body) {
  std::vector<Block> blocks;
  blocks.push_back(nested(body));
  append(inst::While{}, {condition.reg}, {}, std::move(blocks));
}

}  // namespace kiln::gpu
