#include "compiler/gpu/units/matrix_units.h"

#include <algorithm>
#include <array>

#include "compiler/gpu/units/mma.h"
#include "compiler/gpu/units/wgmma.h"

namespace kiln::gpu {
namespace {

using enum Feature;
using enum MatrixInstruction::Trait;

constexpr MatrixUnit kFma{.name = "FMA", .warps = 0, .emitter = &kFmaEmitter};
constexpr MatrixUnit kDp4a{.name = "dp4a", .warps = 0, .emitter = &kDot4Emitter};
constexpr MatrixUnit kMma{.name = "mma", .warps = 1, .emitter = &kWarpEmitter, .code = inst::MatrixUnit::Mma};
constexpr MatrixUnit kMfma{.name = "mfma", .warps = 1, .emitter = &kWarpEmitter, .code = inst::MatrixUnit::Mfma};
constexpr MatrixUnit kWmma3{.name = "wmma", .warps = 1, .emitter = &kWarpEmitter, .code = inst::MatrixUnit::WmmaRdna3};
constexpr MatrixUnit kWmma4{.name = "wmma", .warps = 1, .emitter = &kWarpEmitter, .code = inst::MatrixUnit::WmmaRdna4};
constexpr MatrixUnit kWgmma{.name = "wgmma",
                            .warps = 4,
                            .emitter = &kWgmmaEmitter,
                            .is_asynchronous = true,
                            .reads_shared = true,
                            .takes_b_in_registers = false};

constexpr std::uint32_t type_bit(DType type) { return 1U << static_cast<int>(type); }

constexpr std::uint32_t kF16 = type_bit(DType::F16);
constexpr std::uint32_t kBF16 = type_bit(DType::BF16);
constexpr std::uint32_t kF32 = type_bit(DType::F32);
constexpr std::uint32_t kF64 = type_bit(DType::F64);
constexpr std::uint32_t kI8 = type_bit(DType::I8);
constexpr std::uint32_t kBytes = kI8 | type_bit(DType::U8);
constexpr std::uint32_t kF8 = type_bit(DType::F8E4M3) | type_bit(DType::F8E5M2);

// NVIDIA's fragments from sm_80 on, by the width of an operand.
constexpr Fragment kA8{"k0 k1 m3 k4", "k2 k3 m0 m1 m2"};
constexpr Fragment kB8{"k0 k1 k4", "k2 k3 n0 n1 n2"};
constexpr Fragment kA16{"k0 m3 k3", "k1 k2 m0 m1 m2"};
constexpr Fragment kB16{"k0 k3", "k1 k2 n0 n1 n2"};
constexpr Fragment kA32{"m3 k2", "k0 k1 m0 m1 m2"};
constexpr Fragment kB32{"k2", "k0 k1 n0 n1 n2"};
constexpr Fragment kMma16x8{"n0 m3", "n1 n2 m0 m1 m2"};
constexpr Fragment kMma8x8{"n0", "n1 n2 m0 m1 m2"};
constexpr Fragment kMfma16x16{"m0 m1", "n0 n1 n2 n3 m2 m3"};

// clang-format off
constexpr auto kInstructions = std::to_array<MatrixInstruction>({
  {&kWgmma, set_of(Wgmma), kF16 | kBF16, 64,  8, 16, 1,   kA16, kB16, kMma16x8, 0,             256},
  {&kWgmma, set_of(Wgmma), kBytes,       64, 16, 32, 2,   kA8,  kB8,  kMma16x8, 0,             256},
  // The short sums need registers of their own, so it is kept to half of its width.
  {&kWgmma, set_of(Wgmma), kF8,          64,  8, 32, 2,   kA8,  kB8,  kMma16x8, kSumsNarrowly, 128},
  {&kWgmma, set_of(Wgmma), kF32,         64,  8,  8, 0.5, kA32, kB32, kMma16x8, kRoundsToTf32, 256},

  {&kMma, set_of(MmaAmpere), kF16 | kBF16, 16, 8, 16, 1,   kA16, kB16, kMma16x8},
  {&kMma, set_of(MmaAmpere), kBytes,       16, 8, 32, 2,   kA8,  kB8,  kMma16x8},
  {&kMma, set_of(MmaAmpere), kF32,         16, 8,  8, 0.5, kA32, kB32, kMma16x8, kRoundsToTf32},
  // Where ptxas 13.0 stands in for this instruction, it misreads a constant operand, such as the zeros that pad a short
  // k. PTX for a card that has the instruction may yet be run on such a card.
  {&kMma, set_of(MmaF8, MmaF8Native), kF8, 16, 8, 32, 2,   kA8,  kB8,  kMma16x8, kSumsNarrowly | kNeedsWholeK},
  {&kMma, set_of(MmaF64Wide), kF64, 16, 8, 4, 0.125,
   {"m3", "k0 k1 m0 m1 m2"}, {"", "k0 k1 n0 n1 n2"}, kMma16x8},
  {&kMma, set_of(MmaF64), kF64, 8, 8, 4, 0.0625,
   {"", "k0 k1 m0 m1 m2"}, {"", "k0 k1 n0 n1 n2"}, kMma8x8},
  {&kMma, set_of(MmaTuring), kF16, 16, 8, 8, 1,
   {"k0 m3", "k1 k2 m0 m1 m2"}, {"k0", "k1 k2 n0 n1 n2"}, kMma16x8},
  {&kMma, set_of(MmaTuring), kBytes, 8, 8, 16, 2,
   {"k0 k1", "k2 k3 m0 m1 m2"}, {"k0 k1", "k2 k3 n0 n1 n2"}, kMma8x8},
  // Four independent products of 8 x 8, set out as one of 16 x 16.
  {&kMma, set_of(MmaVolta), kF16, 8, 8, 4, 1,
   {"k0 k1", "m0 m1 m3 - m2"}, {"k0 k1", "n0 n1 - n3 n2"}, {"n0 m1 n2", "m0 n1 m3 n3 m2"}},

  {&kMfma, set_of(MfmaKeepsSubnormals), kF16, 16, 16, 16, 1,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},
  {&kMfma, set_of(MfmaBF16), kBF16, 16, 16, 16, 1,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},
  {&kMfma, set_of(Mfma), kF32, 16, 16, 4, 0.125,
   {"", "m0 m1 m2 m3 k0 k1"}, {"", "n0 n1 n2 n3 k0 k1"}, kMfma16x16},
  {&kMfma, set_of(MfmaI8K32), kI8, 16, 16, 32, 2,
   {"k0 k1 k2", "m0 m1 m2 m3 k3 k4"}, {"k0 k1 k2", "n0 n1 n2 n3 k3 k4"}, kMfma16x16},
  {&kMfma, set_of(MfmaI8K16), kI8, 16, 16, 16, 1,
   {"k0 k1", "m0 m1 m2 m3 k2 k3"}, {"k0 k1", "n0 n1 n2 n3 k2 k3"}, kMfma16x16},

  {&kWmma3, set_of(WmmaRdna3), kF16 | kBF16 | kBytes, 16, 16, 16, 1,
   {"k0 k1 k2 k3", "m0 m1 m2 m3 -"}, {"k0 k1 k2 k3", "n0 n1 n2 n3 -"}, {"m1 m2 m3", "n0 n1 n2 n3 m0"}},
  {&kWmma4, set_of(WmmaRdna4), kF16 | kBF16, 16, 16, 16, 1,
   {"k0 k1 k3", "m0 m1 m2 m3 k2"}, {"k0 k1 k3", "n0 n1 n2 n3 k2"}, {"m0 m1 m2", "n0 n1 n2 n3 m3"}},
  {&kWmma4, set_of(WmmaRdna4), kBytes, 16, 16, 16, 2,
   {"k0 k1 k2", "m0 m1 m2 m3 k3"}, {"k0 k1 k2", "n0 n1 n2 n3 k3"}, {"m0 m1 m2", "n0 n1 n2 n3 m3"}},

  // These two serve every target. One that lacks dp4a gets it as four multiply-adds.
  {&kDp4a, 0, kBytes,      1, 1, 4, 4, {"k0 k1", ""}, {"k0 k1", ""}},
  {&kFma,  0, kF32 | kF64, 1, 1, 1, 1},
});
// clang-format on

}  // namespace

std::vector<const MatrixInstruction*> matrix_instructions(const Target& target, DType a, DType b, bool tf32) {
  const std::uint32_t wanted = type_bit(a) | type_bit(b);
  std::vector<const MatrixInstruction*> found;
  for (const MatrixInstruction& row : kInstructions) {
    if ((row.features & ~target.features) == 0 && (row.types & wanted) == wanted && (tf32 || !row.has(kRoundsToTf32)))
      found.push_back(&row);
  }
  return found;
}

std::string_view name_of(inst::MatrixUnit code) {
  const auto has_code = [&](const MatrixInstruction& row) {
    return row.unit->emitter == &kWarpEmitter && row.unit->code == code;
  };
  return std::ranges::find_if(kInstructions, has_code)->unit->name;
}

}  // namespace kiln::gpu
