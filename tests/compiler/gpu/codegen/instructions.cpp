#include "tests/compiler/gpu/codegen/instructions.h"

#include <limits>
#include <random>

#include "runtime/support/fail.h"
#include "tests/compiler/gpu/sim/matrix_instructions.h"

namespace kiln::gpu {
namespace {

using enum DType;
using enum ScalarOp;

constexpr int kInputs = 4;
constexpr int kOutputs = 512;
constexpr int kSharedBytes = 32;

bool has(const Target& target, const MatrixInstruction& row) {
  const Target oldest = parse_target(row.arch);
  if (oldest.has(Feature::MmaVolta)) return target.has(Feature::MmaVolta);
  if (row.multiply.a_type == F64) return target.has(row.multiply.m == 8 ? Feature::MmaF64 : Feature::MmaF64Wide);
  if (oldest.kind != target.kind) return false;
  if (target.kind == TargetKind::Cuda) return target.version >= oldest.version;
  if (row.multiply.unit == inst::MatrixUnit::WmmaRdna3) return target.has(Feature::WmmaRdna3);
  if (row.multiply.unit == inst::MatrixUnit::WmmaRdna4) return target.has(Feature::WmmaRdna4);
  if (row.multiply.a_type == F8E4M3FNUZ) return target.has(Feature::MfmaF8Fnuz);
  if (row.multiply.a_type == I8) return target.has(row.multiply.k == 16 ? Feature::MfmaI8K16 : Feature::MfmaI8K32);
  return target.has(row.multiply.a_type == BF16 ? Feature::MfmaBF16 : Feature::Mfma);
}

}  // namespace

Instructions::Instructions(std::string_view arch)
    : a(arch, kThreads, kThreads * kSharedBytes), inputs(kThreads * kInputs), outputs(kThreads * kOutputs), totals(32) {
  std::mt19937_64 random(2);
  for (Bits& bits : inputs) bits = random();
  from_ = a.element(a.tensor(inputs, Access::In), a.thread, 8 * kInputs);
  to_ = a.element(a.tensor(outputs), a.thread, 8 * kOutputs);
  add_constants();
  add_packing();
  add_accesses(Space::Shared, a.times(a.thread, kSharedBytes));
  add_accesses(Space::Global, a.apply(Add, to_, 8 * (kOutputs - 4)));
  add_atomics();
  add_exchanges();
  add_products();
}

void Instructions::keep(Reg value) {
  ensure(kept_ < kOutputs - 4, "there is room for each output");
  a.store(Space::Global, to_, value, 8 * kept_++);
}

Reg Instructions::input(DType type, int index) { return a.load(Space::Global, from_, type, 8 * index); }

void Instructions::add_constants() {
  constexpr double inf = std::numeric_limits<double>::infinity();
  for (const DType type : {I8, I32, U32, I64, U64, F16, F32, F64}) {
    for (const double value : {-inf, inf, -0.0, 0.1, -3.0, 1e22, 1e-42})
      keep(a.constant(type, from_double(type, value)));
    keep(a.parameter(type, from_double(type, -5.5)));
  }
  for (const DType type : {I32, U32, I64, U64}) {
    for (const ScalarOp op : {Sub, Div, Mod, Shl, Shr}) {
      for (const int constant : {0, -1, 70}) keep(a.apply(op, input(type, 0), constant));
    }
  }
  keep(a.apply(Div, a.convert(F32, a.thread), a.constant(F32, from_double(F32, -8))));
  keep(a.value(inst::Compute{Neg}, {a.constant(F32, from_double(F32, -8))}, F32));
}

void Instructions::add_packing() {
  for (const auto& [part, whole] : {std::pair{I8, I16}, {I8, U32}, {I16, F32}, {BF16, U32}, {I16, I64}, {F32, F64}}) {
    std::vector<Reg> parts;
    for (int i = 0; i < size_of(whole) / size_of(part); ++i) {
      parts.push_back(input(part, i));
      const Reg unpacked = a.value(inst::Unpack{i}, {input(whole, 0)}, part);
      keep(is_float(part) ? unpacked : a.convert(I64, unpacked));
    }
    keep(a.value(inst::Pack{}, parts, whole));
  }
  for (const DType type : {F16, BF16}) {
    keep(a.value(inst::PackRounded{type}, {a.convert(F32, input(I16, 0)), a.convert(F32, input(I32, 1))}, U32));
  }
  // NaN's bits are the hardware's own, so each half's exponent loses its top bit.
  const auto finite = [&](int index) { return a.apply(And, input(U32, index), a.constant(U32, 0xBFFFBFFF)); };
  for (const DType type : {F16, BF16}) {
    for (const ScalarOp op : {Add, Sub, Mul}) {
      if (a.target.has(Feature::MmaAmpere)) keep(a.value(inst::ComputePair{op, type}, {finite(0), finite(1)}, U32));
    }
  }
  for (const int signs : {0, 1, 2, 3}) {
    keep(a.value(inst::Dot4{signs % 2 == 1, signs >= 2}, {input(U32, 0), input(U32, 1), input(I32, 2)}, I32));
  }
}

void Instructions::add_accesses(Space space, Reg address) {
  const Reg even = a.apply(Eq, a.apply(And, a.thread, 1), 0);
  for (const auto& [type, count] : {std::pair{U32, 4}, {U32, 2}, {I8, 1}, {I16, 1}, {F32, 1}, {F64, 1}}) {
    for (const Reg predicate : {a.yes(), even}) {
      std::vector<Reg> operands = {address, predicate};
      for (int i = 0; i < count; ++i) operands.push_back(input(type, (i + kept_) % kInputs));
      a.emit(inst::Store{.space = space, .offset = 16}, operands);
      const auto results = static_cast<std::size_t>(count);
      std::fill(operands.begin() + 2, operands.end(), a.constant(type, 7));
      const inst::Load load = {.space = space, .offset = 16};
      for (const Reg value : a.emit(load, operands, type, results)) keep(value);
      if (space == Space::Shared) continue;
      operands[0] = a.apply(Sub, from_, std::int64_t{1} << 33);
      const inst::Load distant = {.offset = std::int64_t{1} << 33, .read_only = true};
      for (const Reg value : a.emit(distant, operands, type, results)) keep(value);
    }
  }
}

void Instructions::add_atomics() {
  const Reg base = a.tensor(totals);
  int used = 0;
  for (const DType type : {I32, U32, I64, U64, F16, BF16, F32, F64}) {
    // Sums of these floats are exact in any order.
    const Reg value = is_float(type) ? a.convert(type, a.apply(Sub, a.apply(Mod, a.thread, 4), 1)) : input(type, 0);
    for (const AtomicOp op : {AtomicOp::Add, AtomicOp::Min, AtomicOp::Max, AtomicOp::Or, AtomicOp::Xor}) {
      if (!takes(op, type)) continue;
      const Reg index = size_of(type) == 2 ? a.apply(And, a.thread, 1) : a.i32(0);
      a.emit(inst::Atomic{op}, {a.element(a.apply(Add, base, 8 * used++), index, 2), a.below(100), value});
    }
  }
  for (const DType type : {I32, U64}) {
    const int offset = 8 * kept_++;
    a.emit(inst::Store{.offset = offset, .coherent = true}, {to_, a.yes(), input(type, 1)});
    keep(a.value(inst::Atomic{AtomicOp::Add}, {a.apply(Add, to_, offset), a.yes(), input(type, 2)}, type));
    keep(a.value(inst::Load{.offset = offset, .coherent = true}, {to_, a.below(50), a.zero(type)}, type));
  }
}

void Instructions::add_exchanges() {
  using Mode = inst::Shuffle::Mode;
  const int wave = a.target.wave_width;
  const Reg lane = a.apply(And, a.thread, wave - 1);
  const Reg is_inner = a.apply(And, a.apply(Le, a.i32(3), lane), a.apply(Lt, lane, wave - 3));
  for (const auto& [mode, n] :
       {std::pair{Mode::Lane, wave - 2}, {Mode::Xor, wave / 2}, {Mode::Up, 3}, {Mode::Down, 3}}) {
    const Reg value = a.value(inst::Shuffle{mode}, {input(F32, 0), a.i32(n)}, F32);
    a.when(is_inner, [&] { keep(value); });
  }
  for (const auto& [scope, distance] :
       {std::pair{inst::Barrier::Scope::Warp, 1}, {inst::Barrier::Scope::Consumers, 64}}) {
    const Reg sum = a.variable(a.i32(0));
    a.loop(a.value(inst::Index{inst::Index::Kind::GridX}, {}, I32), [&](Reg /*index*/) {
      a.store(Space::Shared, a.times(a.thread, kSharedBytes), input(I32, 3));
      a.barrier(scope);
      const Reg other = a.load(Space::Shared, a.times(a.apply(Xor, a.thread, distance), kSharedBytes));
      a.emit(inst::Assign{}, {sum, a.apply(Add, sum, other)});
      a.barrier(scope);
    });
    const Reg is_even = a.variable(a.yes());
    a.nest(inst::While{}, {is_even}, {}, {[&] {
             a.emit(inst::Pause{40});
             a.emit(inst::Assign{}, {sum, a.apply(Or, a.apply(Shr, sum, 1), 1 << 8)});
             a.emit(inst::Assign{}, {is_even, a.apply(Eq, a.apply(And, sum, 1), 0)});
           }});
    keep(sum);
  }
}

void Instructions::add_products() {
  for (const MatrixInstruction& row : kMatrixInstructions) {
    if (!has(a.target, row)) continue;
    const inst::Mma& multiply = row.multiply;
    const DType sum = sum_type_of(multiply.a_type);
    // RDNA3 wants the same operands in both halves of a wave.
    const Reg place = a.apply(And, a.thread, multiply.unit == inst::MatrixUnit::WmmaRdna3 ? 15 : 63);
    std::vector<Reg> operands;
    int count = 0;
    const auto small_number = [&](DType type) {
      return a.convert(type, a.apply(Sub, a.apply(Mod, a.times(place, ++count), 7), 3));
    };
    for (int i = 0; i < multiply.a_registers + multiply.b_registers; ++i) {
      const DType type = i < multiply.a_registers ? multiply.a_type : multiply.b_type;
      std::vector<Reg> parts = {small_number(type)};
      while (std::ssize(parts) * size_of(type) < 4) parts.push_back(small_number(type));
      if (type == F32) parts[0] = a.value(inst::Compute{Bitcast}, parts, U32);
      operands.push_back(parts.size() == 1 ? parts[0] : a.value(inst::Pack{}, parts, U32));
    }
    for (int i = 0; i < row.accumulators; ++i) operands.push_back(small_number(sum));
    for (const Reg result : a.emit(multiply, operands, sum, static_cast<std::size_t>(row.accumulators))) keep(result);
  }
}

}  // namespace kiln::gpu
