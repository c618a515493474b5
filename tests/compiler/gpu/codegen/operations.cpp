#include "tests/compiler/gpu/codegen/operations.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "runtime/types/scalar_text.h"

namespace kiln::gpu {
namespace {

using enum DType;
using enum ScalarOp;

constexpr std::size_t kTypes =
    static_cast<std::size_t>(DType::I4);  // No back end sees the 4-bit types, which come last.
constexpr std::size_t kSamples = Operations::kThreads * Operations::kBlocks;

std::size_t input_index(std::size_t sample, DType type, int operand) {
  return (sample * kTypes + static_cast<std::size_t>(type)) * 3 + static_cast<std::size_t>(operand);
}

/// The type of operand `i`, given that of the last.
DType operand_type(ScalarOp op, DType last, int i) { return op == Select && i == 0 ? Bool : last; }

std::vector<Bits> edges_of(DType type) {
  constexpr double inf = std::numeric_limits<double>::infinity();
  std::vector<Bits> edges;
  for (const double value :
       {0.0,   1.0,   2.0,     2.5,    7.0,    31.0,   32.0,   64.0, 0.0625,    0.25, 20.5,        127.5,
        256.0, 464.0, 65520.0, 0x1p31, 0x1p32, 0x1p63, 0x1p64, 3e38, 0x1.8p-10, inf,  std::nan("")}) {
    edges.push_back(from_double(type, value));
    edges.push_back(is_float(type) ? from_double(type, -value) : normalize(type, ~edges.back()));
  }
  return edges;
}

Bits random_value(DType type, std::mt19937_64& random) {
  const Bits bits = random();
  if (type == Bool) return bits & 1;
  if (!is_float(type)) return normalize(type, static_cast<Bits>(static_cast<std::int64_t>(bits) >> random() % 64));
  if (size_of(type) < 4 || bits % 4 == 0) return normalize(type, bits >> 2 | bits << 62);
  // Half of these have few digits, so that many lie midway between two values of a narrower type.
  const int digits = bits % 2 == 0 ? 52 : 4 + static_cast<int>(random() % 10);
  const double fraction =
      std::ldexp(static_cast<double>(static_cast<std::int64_t>(random()) >> (63 - digits)), -digits);
  return from_double(type, std::ldexp(fraction, static_cast<int>(random() % 28) - 18));
}

/// How far from the exact result `y` of `x` a GPU may be.
double allowed_error(ScalarOp op, DType type, double x, double y) {
  const bool is_function = (op >= Exp && op <= Softplus && op != Sqrt) || (op >= Exp4 && op <= FastTanh);
  if (type == F64) return is_function ? std::abs(y) * 0x1p-50 + 0x1p-1022 : 0;
  if (type != F32 || !(is_function || op == FastDiv)) return 0;
  const auto relative = [&](double bound) { return std::abs(y) * bound + 0x1p-126; };
  const double growth = std::min(std::abs(x), 128.0) * 0x1p-23;
  switch (op) {
    case Exp:
    case Sigmoid: return relative(0x1p-21 + growth);
    case Log:
    case Log2: return relative(0x1p-21) + 0x1p-22;
    case Log1p: return relative(0x1p-17);
    case Softplus: return relative(0x1p-17 + growth);
    case Tanh: return relative(0x1p-19);
    case FastTanh: return 0x1p-10;
    case FastSin:
    case FastCos: return 0x1p-20 + std::abs(x) * 0x1p-22;
    default: return relative(0x1p-21);
  }
}

bool agrees(ScalarOp op, DType result, DType operand, const std::array<Bits, 3>& values, Bits got) {
  const Bits wanted = evaluate(op, result, operand, values[0], values[1], values[2]);
  if (got == wanted) return true;
  if (!is_float(result) || op == Bitcast || op == Select) return false;
  const double y = to_double(result, wanted);
  const double actual = to_double(result, got);
  if (std::isnan(y) && std::isnan(actual)) return true;
  if (op == Min || op == Max) return y == actual;  // either zero may win
  const double x = to_double(operand, values[0]);
  const double allowed = allowed_error(op, operand, x, y);
  if (allowed == 0) return false;
  const double last = to_double(operand, values[arity_of(op) - 1]);
  const bool may_flush = operand == F32 && last != 0 && std::abs(last) < 0x1p-126;
  const bool may_overflow = operand == F32 && std::abs(y) > 0x1.fffp127 && std::abs(actual) > 0x1.fffp127;
  return may_flush || may_overflow || (std::isfinite(y) && std::abs(actual - y) <= allowed);
}

}  // namespace

Operations::Operations(std::string_view arch) : a(arch, kThreads) {
  list_cases();
  choose_inputs();
  outputs.resize(kSamples * cases_.size());
  assemble();
}

void Operations::list_cases() {
  for (std::size_t from = 0; from < kTypes; ++from) {
    const auto type = static_cast<DType>(from);
    cases_.push_back({Select, type, type});
    for (std::size_t to = 0; to < kTypes; ++to) {
      const auto result = static_cast<DType>(to);
      cases_.push_back({Convert, result, type});
      if (size_of(type) == size_of(result) && type != Bool && result != Bool) cases_.push_back({Bitcast, result, type});
    }
    if (type == F32 || type == F64) cases_.push_back({FastDiv, type, type});
    for (const ScalarOp op : {Exp4, FastSqrt, FastSin, FastCos, FastTanh}) {
      if (type == F32) cases_.push_back({op, type, type});
    }
    for (int number = 0; type == widened(type) && number <= static_cast<int>(Softplus); ++number) {
      const auto op = static_cast<ScalarOp>(number);
      const bool takes_integers_only = op >= CeilDiv && op <= Not;
      const bool applies = is_float(type) ? !takes_integers_only : op < Fma;
      if (type == Bool ? op >= And && op <= Ne : applies)
        cases_.push_back({op, op >= Eq && op <= Le ? Bool : type, type});
    }
  }
}

/// The first samples are every pair of edge values.
void Operations::choose_inputs() {
  std::mt19937_64 random(1);
  inputs.resize(kSamples * kTypes * 3);
  for (std::size_t number = 0; number < kTypes; ++number) {
    const auto type = static_cast<DType>(number);
    const std::vector<Bits> edges = edges_of(type);
    for (std::size_t sample = 0; sample < kSamples; ++sample) {
      Bits* values = &inputs[input_index(sample, type, 0)];
      for (int i = 0; i < 3; ++i) values[i] = random_value(type, random);
      if (sample >= edges.size() * edges.size()) continue;
      values[0] = edges[sample % edges.size()];
      values[1] = edges[sample / edges.size()];
    }
  }
}

void Operations::assemble() {
  const Reg block = a.value(inst::Index{inst::Index::Kind::BlockX}, {}, I32);
  const Reg sample = a.apply(Add, a.times(block, kThreads), a.thread);
  const Reg from = a.element(a.tensor(inputs, Access::In), sample, 8 * 3 * kTypes);
  const Reg to = a.element(a.tensor(outputs), sample, 8 * static_cast<int>(cases_.size()));
  std::vector<Reg> loaded;
  for (std::size_t i = 0; i < 3 * kTypes; ++i) {
    const auto type = static_cast<DType>(i / 3);
    const Reg value = a.load(Space::Global, from, type == Bool ? U8 : type, 8 * static_cast<std::int64_t>(i));
    loaded.push_back(type == Bool ? a.convert(Bool, value) : value);
  }
  std::int64_t offset = 0;
  for (const Case& each : cases_) {
    std::vector<Reg> operands;
    for (int i = 0; i < arity_of(each.op); ++i) {
      operands.push_back(loaded[input_index(0, operand_type(each.op, each.operand, i), i)]);
    }
    const Reg result = a.value(inst::Compute{each.op}, operands, each.result);
    a.store(Space::Global, to, each.result == Bool ? a.convert(U8, result) : result, offset);
    offset += 8;
  }
}

void Operations::check() const {
  for (std::size_t number = 0; number < cases_.size(); ++number) {
    const auto [op, result, operand] = cases_[number];
    for (std::size_t sample = 0; sample < kSamples; ++sample) {
      std::array<Bits, 3> values = {};
      for (int i = 0; i < 3; ++i) values[i] = inputs[input_index(sample, operand_type(op, operand, i), i)];
      const Bits got = normalize(result, outputs[sample * cases_.size() + number]);
      if (agrees(op, result, operand, values, got)) continue;
      ADD_FAILURE() << name_of(op) << " of " << name_of(operand) << " " << format_scalar(operand, values[0]) << ", "
                    << format_scalar(operand, values[1]) << " gives " << name_of(result) << " "
                    << format_scalar(result, got) << ", not "
                    << format_scalar(result, evaluate(op, result, operand, values[0], values[1], values[2]));
      break;
    }
  }
}

}  // namespace kiln::gpu
