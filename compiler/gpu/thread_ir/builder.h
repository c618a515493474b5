#pragma once

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/analysis/range.h"
#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu {

using Regs = std::vector<Reg>;

/// Appends thread IR to a function. Arithmetic is folded, narrowed to 32 bits where ranges allow, and shared with an
/// equal earlier instruction, so callers write the general case and pay only for what is not known.
class Builder {
 public:
  /// A register, or an integer that takes the type of the other operand.
  struct Operand {
    Operand(Reg reg) : reg(reg) {}                       // NOLINT(google-explicit-constructor)
    Operand(std::int64_t integer) : integer(integer) {}  // NOLINT(google-explicit-constructor)
    std::optional<Reg> reg;
    std::int64_t integer = 0;
  };
  /// A register that changes. Everything else here takes only registers that do not.
  struct Variable {
    Reg reg;
  };

  /// `computes_pairs` says whether the target has `inst::ComputePair`.
  Builder(Function& function, bool computes_pairs);

  DType type_of(Reg reg) const { return function_.type_of(reg); }
  std::optional<Bits> constant_of(Reg reg) const { return function_.registers[index_of(reg)].constant; }
  bool is_true(Reg reg) const { return constant_of(reg) == Bits{1}; }
  bool is_false(Reg reg) const { return constant_of(reg) == Bits{0}; }
  Range range(Reg reg) const { return facts_[index_of(reg)].range; }
  /// Records what the caller knows of every value that `reg` can have.
  Reg assume(Reg reg, const Range& known);

  /// An integer as another, of any width, plus a small constant. Near the ends of its type's range the sum may have
  /// wrapped.
  std::pair<Reg, std::int64_t> split_offset(Reg reg, int depth = 2) const;

  /// The two values between which it chooses, if it is a `select`.
  std::optional<std::pair<Reg, Reg>> sides_of(Reg reg) const {
    const Expression made = definition(reg);
    return made.is(ScalarOp::Select) ? std::optional(std::pair(made.operands[1], made.operands[2])) : std::nullopt;
  }

  /// An integer as one byte of a word, if it was unpacked from one. Masks and shifts are then done on the whole word.
  struct Byte {
    Reg word{};
    int part = 0;
    bool is_signed = false;
  };
  std::optional<Byte> as_byte(Reg reg);

  Reg constant(DType type, Bits value);
  Reg i32(std::int64_t value) { return constant(DType::I32, static_cast<Bits>(value)); }
  Reg boolean(bool value) { return constant(DType::Bool, value ? 1 : 0); }
  Reg parameter(DType type);

  Reg apply(ScalarOp op, DType result, Regs operands);
  Reg binary(ScalarOp op, Operand a, Operand b);
  Reg add(Operand a, Operand b) { return binary(ScalarOp::Add, a, b); }
  Reg sub(Operand a, Operand b) { return binary(ScalarOp::Sub, a, b); }
  Reg mul(Operand a, Operand b) { return binary(ScalarOp::Mul, a, b); }
  Reg div(Operand a, Operand b) { return binary(ScalarOp::Div, a, b); }
  Reg mod(Operand a, Operand b) { return binary(ScalarOp::Mod, a, b); }
  Reg min(Operand a, Operand b) { return binary(ScalarOp::Min, a, b); }
  Reg max(Operand a, Operand b) { return binary(ScalarOp::Max, a, b); }
  Reg clamp(Reg value, std::int64_t lowest, std::int64_t highest) { return min(max(value, lowest), highest); }
  Reg bit_and(Operand a, Operand b) { return binary(ScalarOp::And, a, b); }
  Reg bit_or(Operand a, Operand b) { return binary(ScalarOp::Or, a, b); }
  Reg bit_xor(Operand a, Operand b) { return binary(ScalarOp::Xor, a, b); }
  Reg equal(Operand a, Operand b) { return binary(ScalarOp::Eq, a, b); }
  Reg less(Operand a, Operand b) { return binary(ScalarOp::Lt, a, b); }
  Reg less_equal(Operand a, Operand b) { return binary(ScalarOp::Le, a, b); }
  Reg select(Reg condition, Reg a, Reg b) { return apply(ScalarOp::Select, type_of(a), {condition, a, b}); }
  Reg convert(DType type, Reg value) { return apply(ScalarOp::Convert, type, {value}); }
  Reg bitcast(DType type, Reg value) { return apply(ScalarOp::Bitcast, type, {value}); }
  Reg pack(DType whole, const Regs& parts);
  Reg unpack(DType type, Reg whole, int part);

  /// An instruction that is never folded or shared.
  Regs emit(InstructionKind kind, Regs operands = {}, const std::vector<DType>& results = {});
  Reg value(InstructionKind kind, Regs operands, DType type) {
    return emit(std::move(kind), std::move(operands), {type})[0];
  }

  Variable declare(Reg initial) { return {value(inst::Declare{}, {initial}, type_of(initial))}; }
  Reg read(Variable variable) { return declare(variable.reg).reg; }
  void assign(Variable variable, Reg value) { emit(inst::Assign{}, {variable.reg, value}); }
  std::vector<Variable> declare(const Regs& initial);
  Regs read(const std::vector<Variable>& variables);
  void assign(const std::vector<Variable>& variables, const Regs& values);

  void when(Reg condition, const std::function<void()>& then);
  /// Gives what the branch that is taken gives.
  Regs branch(Reg condition, const std::function<Regs()>& then, const std::function<Regs()>& otherwise,
              inst::If kind = {});
  void loop(Reg begin, Reg end, Reg step, const std::function<void(Reg)>& body, int unroll = 0);
  void loop(Reg count, const std::function<void(Reg)>& body, int unroll = 0);
  void loop_while(Variable condition, const std::function<void()>& body);

  /// Names the block that is being built. Its results may be used for as long as it is open.
  int scope() const { return open_.back().id; }
  bool is_open(int scope) const;

  ir::Position position;  ///< given to each new instruction

 private:
  // A pure instruction, by which an equal one is found.
  struct Expression {
    enum class Kind : std::uint8_t { Opaque, Compute, ComputePair, Pack, Unpack };
    Kind kind = Kind::Opaque;
    DType type = DType::I32;
    int detail = 0;  // the operation, or the part
    std::array<Reg, 4> operands = {};

    bool is(ScalarOp op) const { return kind == Kind::Compute && detail == static_cast<int>(op); }
    bool operator==(const Expression&) const = default;
  };
  struct ExpressionHash {
    std::size_t operator()(const Expression& expression) const;
  };
  struct Facts {
    Range range;
    Expression definition;
  };
  struct OpenBlock {
    int id = 0;
    Block* instructions = nullptr;
    std::vector<Expression> defined;
  };

  Reg fresh(DType type);
  Expression definition(Reg reg) const { return facts_[index_of(reg)].definition; }
  Reg pure(InstructionKind kind, Expression expression, const Regs& operands);
  Block nested(const std::function<void()>& body);
  void append(InstructionKind kind, Regs operands, Regs results, std::vector<Block> blocks = {});

  // An integer as a multiple of `unit`, which is a power of two, and a known remainder.
  std::optional<std::pair<Reg, Bits>> split_remainder(Reg reg, Bits unit, int depth = 5);

  // The rewrites of `apply`, in fold.cpp. Each gives nothing if it does not apply.
  std::optional<Reg> fold_conversion(ScalarOp op, DType result, Reg operand);
  std::optional<Reg> fold_select(Reg condition, Reg a, Reg b);
  std::optional<Reg> fold_identity(ScalarOp op, Reg a, Reg b);
  std::optional<Reg> reduce_division(ScalarOp op, Reg a, Reg b);
  std::optional<Reg> narrow(ScalarOp op, DType result, const Regs& operands, const Range& range);

  // The rewrites of `pack`, for two 16-bit floats that are rounded from `f32`.
  std::optional<Reg> narrow_source(DType type, Reg wide);
  std::optional<Reg> compute_pair(DType type, Reg low, Reg high);

  Function& function_;
  bool computes_pairs_;
  std::vector<Facts> facts_;
  std::map<std::pair<DType, Bits>, Reg> constants_;
  std::unordered_map<Expression, Reg, ExpressionHash> available_;
  std::vector<OpenBlock> open_;
  int scopes_ = 0;
};

using Variables = std::vector<Builder::Variable>;

}  // namespace kiln::gpu
