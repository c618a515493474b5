#pragma once

// Writes thread IR exactly as told, for programs that the compiler would never make.

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "runtime/abi/call.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

class Assembler {
 public:
  using Regs = std::vector<Reg>;
  using Body = std::function<void()>;

  Assembler(std::string_view arch, int threads, int shared_bytes = 0) : target(parse_target(arch)) {
    function = {.name = "entry", .threads = threads, .consumer_threads = threads, .shared_bytes = shared_bytes};
    thread = value(inst::Index{}, {}, DType::I32);
  }
  Assembler(const Assembler&) = delete;
  Assembler& operator=(const Assembler&) = delete;

  Reg constant(DType type, Bits bits) {
    function.registers.push_back({type, normalize(type, bits)});
    return static_cast<Reg>(function.registers.size() - 1);
  }
  Reg i32(std::int64_t number) { return constant(DType::I32, static_cast<Bits>(number)); }
  Reg zero(DType type) { return constant(type, 0); }
  Reg yes() { return constant(DType::Bool, 1); }

  /// Each instruction is on a line of its own in `test.kiln`.
  Regs emit(InstructionKind kind, Regs operands = {}, DType type = DType::U32, std::size_t results = 0) {
    Regs regs;
    while (regs.size() < results) regs.push_back(fresh(type));
    block_->push_back({std::move(kind), std::move(operands), regs, {}, {0, ++line, 1}});
    return regs;
  }
  Reg value(InstructionKind kind, Regs operands, DType type) {
    return emit(std::move(kind), std::move(operands), type, 1)[0];
  }

  Reg apply(ScalarOp op, Reg a, Reg b) {
    return value(inst::Compute{op}, {a, b},
                 op >= ScalarOp::Eq && op <= ScalarOp::Le ? DType::Bool : function.type_of(a));
  }
  Reg apply(ScalarOp op, Reg a, std::int64_t b) {
    return apply(op, a, constant(function.type_of(a), static_cast<Bits>(b)));
  }
  Reg convert(DType type, Reg from) { return value(inst::Compute{ScalarOp::Convert}, {from}, type); }
  Reg times(Reg index, std::int64_t factor) { return apply(ScalarOp::Mul, index, factor); }
  Reg below(std::int64_t threads) { return apply(ScalarOp::Lt, thread, threads); }
  Reg element(Reg base, Reg index, int bytes) {
    return apply(ScalarOp::Add, base, convert(DType::I64, times(index, bytes)));
  }
  Reg variable(Reg initial) { return value(inst::Declare{}, {initial}, function.type_of(initial)); }

  Reg load(Space space, Reg address, DType type = DType::I32, std::int64_t offset = 0) {
    return value(inst::Load{space, offset}, {address, yes(), zero(type)}, type);
  }
  void store(Space space, Reg address, Reg stored, std::int64_t offset = 0) {
    emit(inst::Store{space, offset}, {address, yes(), stored});
  }
  void barrier(inst::Barrier::Scope scope = inst::Barrier::Scope::Block) { emit(inst::Barrier{scope}); }

  void nest(InstructionKind kind, Regs operands, Regs results, std::initializer_list<Body> bodies) {
    Block* outer = block_;
    std::vector<Block> blocks;
    for (const Body& body : bodies) {
      block_ = &blocks.emplace_back();
      body();
    }
    block_ = outer;
    block_->push_back({std::move(kind), std::move(operands), std::move(results), std::move(blocks), {0, ++line, 1}});
  }
  void when(Reg condition, const Body& body) { nest(inst::If{}, {condition}, {}, {body}); }
  void loop(Reg count, const std::function<void(Reg)>& body) {
    const Reg index = fresh(DType::I32);
    nest(inst::For{}, {i32(0), count, i32(1)}, {index}, {[&] { body(index); }});
  }

  Reg parameter(Expr argument) {
    step.arguments.push_back(argument);
    return function.parameters.emplace_back(fresh(launch_plan.formula.nodes[argument].type));
  }
  Reg parameter(DType type, Bits bits) { return parameter(launch_plan.formula.literal(type, bits)); }

  /// Declares a tensor, and gives its address.
  Reg tensor(void* data, DType type, const std::vector<std::int64_t>& extents, const std::vector<std::int64_t>& strides,
             Access access = Access::InOut) {
    const auto index = static_cast<std::uint16_t>(signature.parameters.size());
    BoundArgument& argument = call.arguments[index];
    argument.value = reinterpret_cast<Bits>(data);
    std::ranges::copy(extents, argument.extents.begin());
    std::ranges::copy(strides, argument.strides.begin());
    signature.parameters.push_back({.name = "t" + std::to_string(index),
                                    .type = type,
                                    .access = access,
                                    .extents = std::vector<Extent>(extents.size())});
    variant.tensors.emplace_back();
    return parameter(launch_plan.formula.input({Input::Kind::Address, index}));
  }
  template <typename T>
  Reg tensor(std::vector<T>& elements, Access access = Access::InOut) {
    return tensor(elements.data(), unsigned_of_size(sizeof(T)), {std::ssize(elements)}, {1}, access);
  }

  /// Declares a dense matrix, and gives the number of a tensor map over it.
  template <typename T>
  int tensor_map(std::vector<T>& elements, int columns, std::vector<std::uint32_t> box, int swizzle_bytes) {
    tensor(elements);
    Formula& formula = launch_plan.formula;
    step.tensor_maps.push_back({sizeof(T),
                                step.arguments.back(),
                                {formula.integer(columns), formula.integer(std::ssize(elements) / columns)},
                                {formula.integer(columns * std::int64_t{sizeof(T)})},
                                std::move(box),
                                swizzle_bytes});
    return function.tensor_maps++;
  }

  Program finish(int blocks = 1) {
    step.entry = function.name;
    step.grid_x = launch_plan.formula.integer(blocks);
    step.grid_y = launch_plan.formula.integer(1);
    step.threads = function.threads;
    step.cluster = function.cluster;
    step.shared_bytes = static_cast<std::uint32_t>(function.shared_bytes);
    launch_plan.workspace_bytes = launch_plan.formula.integer(0);
    launch_plan.steps = {step};
    return {{"folder/test.kiln"}, {function}, launch_plan};
  }

  Target target;
  Function function;
  LaunchStep step;
  LaunchPlan launch_plan;
  Signature signature;
  Variant variant;
  Call call = {};
  Reg thread{};
  std::uint32_t line = 0;

 private:
  Reg fresh(DType type) {
    function.registers.push_back({type});
    return static_cast<Reg>(function.registers.size() - 1);
  }

  Block* block_ = &function.body;
};

}  // namespace kiln::gpu
