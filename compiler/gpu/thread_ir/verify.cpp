#include "compiler/gpu/thread_ir/verify.h"

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <span>

#include "runtime/support/fail.h"
#include "runtime/support/overloaded.h"

namespace kiln::gpu {
namespace {

using enum DType;

template <typename Value>
bool is_one_of(Value value, std::initializer_list<Value> choices) {
  return std::ranges::find(choices, value) != choices.end();
}

DType family_of(DType type) {
  if (type == U8) return I8;
  return type == F8E5M2 ? F8E4M3 : type;
}

bool takes(ScalarOp op, DType type) {
  using enum ScalarOp;
  if (type == Bool) return is_one_of(op, {And, Or, Xor, Not, Eq, Ne});
  if (type != widened(type)) return false;
  if (op >= CeilDiv && op <= Not) return is_integer(type);
  return op < Fma || is_float(type);
}

class Verifier {
 public:
  Verifier(const Program& program, const Function& function, const Target& target)
      : program_(program), function_(function), target_(target), states_(function.registers.size()) {}

  void run() {
    const int wave = target_.wave_width;
    expect(wave > 0, "the target must be a GPU");
    expect(function_.threads > 0 && function_.threads <= 1024 && function_.threads % wave == 0,
           "a block must be whole warps, of 1024 threads at most");
    expect(function_.consumer_threads > 0 && function_.consumer_threads <= function_.threads &&
               function_.consumer_threads % wave == 0,
           "the consumers must be whole warps of the block");
    expect(function_.consumer_threads == function_.threads || target_.kind == TargetKind::Cuda,
           "only CUDA has a barrier for part of a block");
    expect(function_.shared_bytes <= target_.shared_bytes, "the shared memory must fit the target");
    expect(function_.resident >= 1 && function_.cluster >= 1 && function_.cluster <= 8,
           "a cluster has 1 to 8 blocks, and one block at least is resident");
    if (function_.cluster > 1) need(Feature::Clusters);
    if (function_.tensor_maps > 0) need(Feature::TensorCopy);
    for (const Reg parameter : function_.parameters) {
      define(parameter, State::Value);
      expect(function_.type_of(parameter) != Bool, "no parameter may be bool");
    }
    check_block(function_.body);
  }

 private:
  enum class State : std::uint8_t { Undefined, Value, Variable, OutOfScope };

  void expect(bool holds, std::string_view rule) const {
    if (holds) return;
    if (at_ == nullptr) bug("{} for {}: {}", function_.name, target_.name, rule);
    const std::string types = types_of(at_->operands) + (at_->results.empty() ? "" : " ->") + types_of(at_->results);
    const auto* compute = at_->as<inst::Compute>();
    bug("{}: in {} for {}: {}{}: {}", position_of(program_, *at_), function_.name, target_.name,
        compute != nullptr ? kiln::name_of(compute->op) : name_of(*at_), types, rule);
  }

  std::string types_of(std::span<const Reg> regs) const {
    constexpr std::size_t most = 8;
    std::string text;
    for (const Reg reg : regs.first(std::min(regs.size(), most))) {
      text += fmt::format(" {}", index_of(reg) < states_.size() ? kiln::name_of(function_.type_of(reg)) : "?");
    }
    return regs.size() > most ? fmt::format("{} and {} more", text, regs.size() - most) : text;
  }

  void need(Feature feature) const { expect(target_.has(feature), "the target lacks this instruction"); }

  void define(Reg reg, State state) {
    expect(index_of(reg) < states_.size() && states_[index_of(reg)] == State::Undefined &&
               !function_.registers[index_of(reg)].constant,
           "a register is defined once");
    states_[index_of(reg)] = state;
  }

  bool is_visible(Reg reg) const {
    if (index_of(reg) >= states_.size()) return false;
    return function_.registers[index_of(reg)].constant || is_variable(reg) || states_[index_of(reg)] == State::Value;
  }
  bool is_variable(Reg reg) const { return states_[index_of(reg)] == State::Variable; }

  void check_block(const Block& block) {
    for (const Instruction& instruction : block) {
      at_ = &instruction;
      for (const Reg reg : instruction.operands) expect(is_visible(reg), "an operand is not visible here");
      for (const Reg reg : instruction.results) {
        define(reg, instruction.as<inst::Declare>() != nullptr ? State::Variable : State::Value);
      }
      std::visit([&](const auto& kind) { check(kind); }, instruction.kind);
      for (const Block& inner : instruction.blocks) check_block(inner);
      if (instruction.as<inst::For>() != nullptr) hide_results(instruction);
    }
    for (const Instruction& instruction : block) hide_results(instruction);
  }

  void hide_results(const Instruction& instruction) {
    for (const Reg reg : instruction.results) states_[index_of(reg)] = State::OutOfScope;
  }

  std::size_t operands() const { return at_->operands.size(); }
  std::size_t results() const { return at_->results.size(); }
  DType operand(std::size_t i) const {
    expect(i < operands(), "an operand is missing");
    return function_.type_of(at_->operands[i]);
  }
  DType result() const {
    expect(results() > 0, "a result is missing");
    return function_.type_of(at_->results[0]);
  }

  /// Some registers of one type.
  struct Run {
    DType type;
    std::size_t count = 1;
  };

  bool match(std::span<const Reg> regs, std::initializer_list<Run> runs) const {
    for (const Run& run : runs) {
      if (regs.size() < run.count) return false;
      for (const Reg reg : regs.first(run.count)) {
        if (function_.type_of(reg) != run.type) return false;
      }
      regs = regs.subspan(run.count);
    }
    return regs.empty();
  }

  void form(std::initializer_list<Run> from, std::initializer_list<Run> to = {}, std::size_t blocks = 0) const {
    expect(match(at_->operands, from) && match(at_->results, to) && at_->blocks.size() == blocks,
           "its operands, results or blocks are not those of its contract");
  }

  static DType address_in(Space space) { return space == Space::Global ? I64 : I32; }

  void check(const inst::Index& /*index*/) const { form({}, {{I32}}); }

  void check(const inst::Compute& compute) const {
    const ScalarOp op = compute.op;
    if (op == ScalarOp::Select) return form({{Bool}, {result(), 2}}, {{result()}});
    const DType type = operand(0);
    if (op == ScalarOp::Convert || op == ScalarOp::Bitcast) {
      expect(op == ScalarOp::Convert || (size_of(type) == size_of(result()) && type != Bool && result() != Bool),
             "the sizes differ, or one type is bool");
      return form({{type}}, {{result()}});
    }
    expect(takes(op, type), "the operation does not take this type");
    const bool compares = op >= ScalarOp::Eq && op <= ScalarOp::Le;
    form({{type, static_cast<std::size_t>(arity_of(op))}}, {{compares ? Bool : type}});
  }

  void check(const inst::Asm& /*assembly*/) const {
    expect(results() == 1 && result() == operand(0), "it gives one value, like the one that it stands for");
  }

  void check(const inst::Pack& /*pack*/) const {
    form({{operand(0), operands()}}, {{result()}});
    expect((operands() == 2 || operands() == 4) && operand(0) != Bool &&
               size_of(operand(0)) * static_cast<int>(operands()) == size_of(result()),
           "2 or 4 parts must make the whole");
  }

  void check(const inst::Unpack& unpack) const {
    form({{operand(0)}}, {{result()}});
    expect(result() != Bool && unpack.part >= 0 && (unpack.part + 1) * size_of(result()) <= size_of(operand(0)),
           "the part is outside the whole");
  }

  void check(const inst::PackRounded& pack) const {
    form({{F32, 2}}, {{U32}});
    expect(pack.type == F16 || pack.type == BF16, "the type must be f16 or bf16");
  }

  void check(const inst::ComputePair& pair) const {
    need(Feature::MmaAmpere);
    form({{U32, 2}}, {{U32}});
    expect(pair.type == F16 || pair.type == BF16, "the type must be f16 or bf16");
    expect(pair.op == ScalarOp::Add || pair.op == ScalarOp::Sub || pair.op == ScalarOp::Mul, "no pair can do that");
  }

  void check(const inst::Dot4& /*dot*/) const { form({{U32, 2}, {I32}}, {{I32}}); }
  void check(const inst::Declare& /*declare*/) const { form({{result(), operands() > 0 ? 1U : 0U}}, {{result()}}); }

  void check(const inst::Assign& /*assign*/) const {
    form({{operand(0), 2}});
    expect(is_variable(at_->operands[0]), "only a variable can be assigned");
  }

  void check_access(DType type, std::size_t count, bool coherent) const {
    expect(type != Bool && (count == 1 || (type == U32 && (count == 2 || count == 4))),
           "an access is to one value that is not bool, or to 2 or 4 words");
    expect(!coherent || (count == 1 && is_integer(type) && size_of(type) >= 4),
           "a coherent access is to one 4- or 8-byte integer");
  }

  void check(const inst::Load& load) const {
    form({{address_in(load.space)}, {Bool}, {result(), results()}}, {{result(), results()}});
    check_access(result(), results(), load.coherent);
    expect(!load.coherent || load.space == Space::Global, "only global memory is coherent");
  }

  void check(const inst::LoadBuffer& /*load*/) const {
    need(Feature::BufferLoads);
    form({{I64}, {I32, 2}, {Bool}}, {{result(), results()}});
    check_access(result(), results(), false);
  }

  void check(const inst::Store& store) const {
    form({{address_in(store.space)}, {Bool}, {operand(2), operands() - 2}});
    check_access(operand(2), operands() - 2, store.coherent);
    expect(!store.coherent || store.space == Space::Global, "only global memory is coherent");
  }

  void check(const inst::Atomic& atomic) const {
    const DType type = operand(2);
    const std::size_t count = at_->operands.size() - 2;
    const bool is_vector = count != (atomic.op == AtomicOp::Cas ? 2 : 1);
    if (is_vector) need(Feature::AtomicAddVector);
    const bool adds_f32 = atomic.op == AtomicOp::Add && type == F32;
    expect(!is_vector || (adds_f32 && atomic.space == Space::Global && (count == 2 || count == 4) && results() == 0),
           "there is no such vector atomic");
    expect(
        atomic.space == Space::Global || ((is_integer(type) || adds_f32) && combiner_of(atomic.op) && results() == 0),
        "there is no such atomic in shared memory");
    form({{address_in(atomic.space)}, {Bool}, {type, count}}, {{type, results() > 0 ? 1U : 0U}});
    expect(kiln::takes(atomic.op, type), "there is no atomic on this type");
  }

  void check(const inst::Shuffle& /*shuffle*/) const {
    form({{operand(0)}, {operand(1) == U32 ? U32 : I32}}, {{operand(0)}});
    expect(size_of(operand(0)) == 4, "the value must have 4 bytes");
  }

  void check(const inst::Barrier& barrier) const {
    form({});
    if (barrier.scope == inst::Barrier::Scope::Cluster) need(Feature::Clusters);
  }

  void check(const inst::Prefetch& /*prefetch*/) const { form({{I64}, {Bool}}); }

  void check(const inst::Pause& /*pause*/) const { form({}); }

  void check(const inst::CopyAsync& copy) const {
    need(Feature::AsyncCopy);
    form({{I32}, {I64}, {operand(2) == U32 ? U32 : I32}});
    expect(is_one_of(copy.bytes, {4, 8, 16}), "a copy has 4, 8 or 16 bytes");
  }

  void need(inst::Queue queue) const {
    constexpr std::array features = {Feature::AsyncCopy, Feature::TensorCopy, Feature::Wgmma};
    need(features[static_cast<std::size_t>(queue)]);
  }

  void check(const inst::Commit& commit) const {
    need(commit.queue);
    form({});
  }

  void check(const inst::Await& await) const {
    need(await.queue);
    expect(await.pending >= 0 && results() == 0, "the count must not be negative");
    if (await.queue != inst::Queue::WarpgroupMma) form({});
    for (const Reg reg : at_->operands) expect(is_variable(reg), "the operands must be variables");
  }

  void check(const inst::LoadMatrix& /*load*/) const {
    need(Feature::LoadMatrix);
    form({{I32}}, {{U32, results()}});
    expect(is_one_of<std::size_t>(results(), {1, 2, 4}), "it loads 1, 2 or 4 matrices");
  }

  void check(const inst::StoreMatrix& /*store*/) const {
    need(Feature::StoreMatrix);
    expect(is_one_of<std::size_t>(operands(), {2, 3, 5}), "it stores 1, 2 or 4 matrices");
    form({{I32}, {U32, operands() - 1}});
  }

  void check(const inst::Mma& multiply) const {
    const Run accumulators = {widened(multiply.a_type), results()};
    const auto words = static_cast<std::size_t>(multiply.a_registers + multiply.b_registers + 2 * multiply.is_scaled);
    form({{multiply.a_type == F64 ? F64 : U32, words}, accumulators}, {accumulators});
  }

  void check_descriptor(const inst::MatrixDescriptor& descriptor, DType type) const {
    const auto fits = [](int bytes) { return bytes >= 0 && bytes < 1 << 18 && bytes % 16 == 0; };
    expect(is_one_of(descriptor.swizzle_bytes, {32, 64, 128}), "a swizzle has 32, 64 or 128 bytes");
    expect(fits(descriptor.leading_bytes) && fits(descriptor.stride_bytes) && descriptor.offset % 16 == 0,
           "a descriptor holds multiples of 16 below 2^18");
    expect(!descriptor.transposed || size_of(type) == 2, "only 16-bit operands can be transposed");
  }

  void check(const inst::WarpgroupMma& multiply) const {
    need(Feature::Wgmma);
    const DType type = family_of(multiply.a_type);
    const int n = multiply.n;
    expect(type == family_of(multiply.b_type) && is_one_of(type, {F16, BF16, F32, F8E4M3, I8}) && n >= 8 && n <= 256 &&
               n % (type == I8 && n > 32 ? 16 : 8) == 0,
           "there is no wgmma of this shape and type");
    expect(function_.threads % 128 == 0, "the block must be whole groups of four warps");
    const auto count = static_cast<std::size_t>(n / 2);
    form({multiply.a ? Run{I32} : Run{U32, 4}, {I32}, {widened(type), count}});
    for (const Reg reg : std::span(at_->operands).last(count)) {
      expect(is_variable(reg), "the accumulators must be variables");
    }
    if (multiply.a) check_descriptor(*multiply.a, type);
    check_descriptor(multiply.b, type);
  }

  void check(const OneOf<inst::TmemAllocate, inst::TmemFree> auto& kind) const {
    need(Feature::Tcgen05);
    form({{I32}});
    expect(is_one_of(kind.columns, {32, 64, 128, 256, 512}), "the columns are a power of two, from 32 to 512");
  }

  void check_columns(DType type, std::size_t count) const {
    need(Feature::Tcgen05);
    expect(size_of(type) == 4 && std::has_single_bit(count) && count <= 128, "it moves a power of two of words");
  }

  void check(const inst::TmemLoad& /*load*/) const {
    form({{I32}}, {{result(), results()}});
    check_columns(result(), results());
  }

  void check(const inst::TmemStore& /*store*/) const {
    form({{I32}, {operand(1), operands() - 1}});
    check_columns(operand(1), operands() - 1);
  }

  void check(const inst::TmemMma& multiply) const {
    const bool is_scaled = multiply.kind >= inst::TmemMma::Kind::ScaledF8;
    need(Feature::Tcgen05);
    if (is_scaled) need(Feature::BlockScales);
    form({{I32, is_scaled ? 5U : 3U}});
  }

  void check(const inst::TmemCommit& /*commit*/) const {
    need(Feature::Tcgen05);
    form({{I32}});
  }

  void check(const inst::Opaque& /*opaque*/) const { form({{I32}}, {{I32}}); }

  void check(const inst::Fence& fence) const {
    if (fence.kind >= inst::Fence::Kind::TmemLoads) return need(Feature::Tcgen05);
    if (fence.kind == inst::Fence::Kind::Liveness) return;
    if (fence.kind == inst::Fence::Kind::WarpgroupMma) return need(Feature::Wgmma);
    need(Feature::Mbarriers);
    form({});
  }

  void check(const inst::MbarrierInit& init) const {
    need(Feature::Mbarriers);
    form({{I32}});
    expect(init.arrivals >= 1 && init.arrivals < 1 << 20, "the count is out of range");
  }

  void check(const inst::MbarrierArrive& arrive) const {
    need(Feature::Mbarriers);
    form({{I32, operands() > 1 ? 2U : 1U}});
    expect(!arrive.after_copies || (operands() == 1 && arrive.expected_bytes == 0),
           "copies arrive in their own block, and expect no bytes");
    expect(arrive.expected_bytes >= 0 && arrive.expected_bytes < 1 << 20, "the count of bytes is out of range");
  }

  void check(const inst::MbarrierWait& /*wait*/) const {
    need(Feature::Mbarriers);
    form({{I32}, {operand(1) == U32 ? U32 : I32}});
  }

  void check_map(int map) const { expect(map >= 0 && map < function_.tensor_maps, "there is no such tensor map"); }

  void check(const inst::TensorLoad& load) const {
    check_map(load.map);
    form({{I32, std::clamp<std::size_t>(operands(), 3, 7)}});
    expect(load.multicast >> function_.cluster == 0, "the mask names a block outside the cluster");
  }

  void check(const inst::TensorStore& store) const {
    check_map(store.map);
    form({{I32, std::clamp<std::size_t>(operands(), 2, 6)}});
  }

  void check(const inst::PrefetchTensorMap& prefetch) const {
    check_map(prefetch.map);
    form({});
  }

  void check(const inst::SetRegisters& set) const {
    need(Feature::SetRegisters);
    form({});
    expect(set.count >= 24 && set.count <= 256 && set.count % 8 == 0, "the count is a multiple of 8 from 24 to 256");
    expect(function_.threads % 128 == 0, "the block must be whole groups of four warps");
  }

  void check(const inst::If& /*branch*/) const { form({{Bool}}, {}, at_->blocks.size() > 1 ? 2 : 1); }
  void check(const inst::For& /*loop*/) const { form({{result() == I64 ? I64 : I32, 3}}, {{operand(0)}}, 1); }

  void check(const inst::While& /*loop*/) const {
    form({{Bool}}, {}, 1);
    expect(is_variable(at_->operands[0]), "the condition must be a variable");
  }

  void check(const inst::Print& /*print*/) const { expect(results() == 0, "it has no result"); }
  void check(const inst::Trap& /*trap*/) const { form({}); }
  void check(const inst::MemoryEffect& /*effect*/) const { expect(false, "none may be left in a finished function"); }
  void check(const inst::BufferAddress& /*at*/) const { expect(false, "none may be left in a finished function"); }

  const Program& program_;
  const Function& function_;
  const Target& target_;
  std::vector<State> states_;
  const Instruction* at_ = nullptr;
};

}  // namespace

void verify(const Program& program, const Target& target) {
  for (const Function& function : program.functions) Verifier(program, function, target).run();
}

std::string_view name_of(const Instruction& instruction) {
  static constexpr auto names = std::to_array<std::string_view>({"Index",        "Compute",
                                                                 "Asm",          "Pack",
                                                                 "Unpack",       "PackRounded",
                                                                 "ComputePair",  "Dot4",
                                                                 "Declare",      "Assign",
                                                                 "Load",         "LoadBuffer",
                                                                 "Store",        "Prefetch",
                                                                 "Atomic",       "Shuffle",
                                                                 "Barrier",      "Pause",
                                                                 "CopyAsync",    "Commit",
                                                                 "Await",        "LoadMatrix",
                                                                 "StoreMatrix",  "Mma",
                                                                 "WarpgroupMma", "TmemAllocate",
                                                                 "TmemFree",     "TmemLoad",
                                                                 "TmemStore",    "TmemMma",
                                                                 "TmemCommit",   "Fence",
                                                                 "MbarrierInit", "MbarrierArrive",
                                                                 "MbarrierWait", "TensorLoad",
                                                                 "TensorStore",  "PrefetchTensorMap",
                                                                 "SetRegisters", "If",
                                                                 "Opaque",       "For",
                                                                 "While",        "Print",
                                                                 "Trap",         "MemoryEffect",
                                                                 "BufferAddress"});
  static_assert(names.size() == std::variant_size_v<InstructionKind>);
  return names[instruction.kind.index()];
}

std::string position_of(const Program& program, const Instruction& instruction) {
  const ir::Position& at = instruction.position;
  return fmt::format("{}:{}:{}", at.file < program.files.size() ? program.files[at.file] : "?", at.line, at.column);
}

}  // namespace kiln::gpu
