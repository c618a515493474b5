#include "compiler/gpu/units/matrix_instructions.h"

#include <array>

namespace kiln::gpu {
namespace {

using enum Feature;
using Unit = inst::MatrixUnit;

constexpr std::uint32_t type_bit(DType type) { return 1U << static_cast<int>(type); }

constexpr std::uint32_t kF16 = type_bit(DType::F16);
constexpr std::uint32_t kBF16 = type_bit(DType::BF16);
constexpr std::uint32_t kF32 = type_bit(DType::F32);
constexpr std::uint32_t kF64 = type_bit(DType::F64);
constexpr std::uint32_t kI8 = type_bit(DType::I8);
constexpr std::uint32_t kBytes = kI8 | type_bit(DType::U8);
constexpr std::uint32_t kF8 = type_bit(DType::F8E4M3) | type_bit(DType::F8E5M2);

constexpr Fragment kMma16x8{"n0 m3", "n1 n2 m0 m1 m2"};
constexpr Fragment kMma8x8{"n0", "n1 n2 m0 m1 m2"};
constexpr Fragment kMfma16x16{"m0 m1", "n0 n1 n2 n3 m2 m3"};

// clang-format off
constexpr auto kInstructions = std::to_array<MatrixInstruction>({
  {MmaAmpere, Unit::Mma, kF16 | kBF16, 16, 8, 16, 1024,
   {"k0 m3 k3", "k1 k2 m0 m1 m2"}, {"k0 k3", "k1 k2 n0 n1 n2"}, kMma16x8},
  {MmaAmpere, Unit::Mma, kBytes, 16, 8, 32, 2048,
   {"k0 k1 m3 k4", "k2 k3 m0 m1 m2"}, {"k0 k1 k4", "k2 k3 n0 n1 n2"}, kMma16x8},
  {MmaF8, Unit::Mma, kF8, 16, 8, 32, 2048,
   {"k0 k1 m3 k4", "k2 k3 m0 m1 m2"}, {"k0 k1 k4", "k2 k3 n0 n1 n2"}, kMma16x8},
  {MmaAmpere, Unit::Mma, kF32, 16, 8, 8, 512,
   {"m3 k2", "k0 k1 m0 m1 m2"}, {"k2", "k0 k1 n0 n1 n2"}, kMma16x8},
  {MmaF64Wide, Unit::Mma, kF64, 16, 8, 4, 128,
   {"m3", "k0 k1 m0 m1 m2"}, {"", "k0 k1 n0 n1 n2"}, kMma16x8},
  {MmaF64, Unit::Mma, kF64, 8, 8, 4, 64,
   {"", "k0 k1 m0 m1 m2"}, {"", "k0 k1 n0 n1 n2"}, kMma8x8},
  {MmaTuring, Unit::Mma, kF16, 16, 8, 8, 512,
   {"k0 m3", "k1 k2 m0 m1 m2"}, {"k0", "k1 k2 n0 n1 n2"}, kMma16x8},
  {MmaTuring, Unit::Mma, kBytes, 8, 8, 16, 1024,
   {"k0 k1", "k2 k3 m0 m1 m2"}, {"k0 k1", "k2 k3 n0 n1 n2"}, kMma8x8},
  // Four independent products of 8 x 8, set out as one of 16 x 16.
  {MmaVolta, Unit::Mma, kF16, 8, 8, 4, 512,
   {"k0 k1", "m0 m1 m3 - m2"}, {"k0 k1", "n0 n1 - n3 n2"}, {"n0 m1 n2", "m0 n1 m3 n3 m2"}},

  {MfmaKeepsSubnormals, Unit::Mfma, kF16, 16, 16, 16, 1024,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},
  {MfmaBF16, Unit::Mfma, kBF16, 16, 16, 16, 1024,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},
  {Mfma, Unit::Mfma, kF32, 16, 16, 4, 128,
   {"", "m0 m1 m2 m3 k0 k1"}, {"", "n0 n1 n2 n3 k0 k1"}, kMfma16x16},
  {MfmaI8K32, Unit::Mfma, kI8, 16, 16, 32, 2048,
   {"k0 k1 k2", "m0 m1 m2 m3 k3 k4"}, {"k0 k1 k2", "n0 n1 n2 n3 k3 k4"}, kMfma16x16},
  {MfmaI8K16, Unit::Mfma, kI8, 16, 16, 16, 512,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},
  {WmmaRdna3, Unit::WmmaRdna3, kF16 | kBF16 | kBytes, 16, 16, 16, 512,
   {"k0 k1 k2 k3", "m0 m1 m2 m3 -"}, {"k0 k1 k2 k3", "n0 n1 n2 n3 -"}, {"m1 m2 m3", "n0 n1 n2 n3 m0"}},
  {WmmaRdna4, Unit::WmmaRdna4, kF16 | kBF16, 16, 16, 16, 1024,
   {"k0 k1 k3", "m0 m1 m2 m3 k2"}, {"k0 k1 k3", "n0 n1 n2 n3 k2"}, {"m0 m1 m2", "n0 n1 n2 n3 m3"}},
  {WmmaRdna4, Unit::WmmaRdna4, kBytes, 16, 16, 16, 2048,
   {"k0 k1 k2", "m0 m1 m2 m3 k3"}, {"k0 k1 k2", "n0 n1 n2 n3 k3"}, {"m0 m1 m2", "n0 n1 n2 n3 m3"}},
});
// clang-format on

}  // namespace

const MatrixInstruction* find_matrix_instruction(const Target& target, DType a, DType b, bool tf32) {
  const std::uint32_t wanted = type_bit(a) | type_bit(b);
  for (const MatrixInstruction& instruction : kInstructions) {
    const bool rounds = instruction.unit == Unit::Mma && a == DType::F32;
    if (target.has(instruction.feature) && (instruction.types & wanted) == wanted && (tf32 || !rounds))
      return &instruction;
  }
  return nullptr;
}

}  // namespace kiln::gpu
