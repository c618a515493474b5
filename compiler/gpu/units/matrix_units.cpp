#include "compiler/gpu/units/matrix_units.h"

#include <algorithm>
#include <array>

#include "compiler/gpu/units/mma.h"
#include "compiler/gpu/units/tcgen05.h"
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
constexpr MatrixUnit kTcgen05{.name = "tcgen05",
                              .warps = 4,
                              .emitter = &kTcgen05Emitter,
                              .is_asynchronous = true,
                              .reads_shared = true,
                              .takes_a_in_registers = false,
                              .takes_b_in_registers = false,
                              .sums_in = Home::TensorMemory};

constexpr std::uint32_t type_bit(DType type) { return 1U << static_cast<int>(type); }

constexpr std::uint32_t kF16 = type_bit(DType::F16);
constexpr std::uint32_t kBF16 = type_bit(DType::BF16);
constexpr std::uint32_t kF32 = type_bit(DType::F32);
constexpr std::uint32_t kF64 = type_bit(DType::F64);
constexpr std::uint32_t kI8 = type_bit(DType::I8);
constexpr std::uint32_t kBytes = kI8 | type_bit(DType::U8);
constexpr std::uint32_t kF8 = type_bit(DType::F8E4M3) | type_bit(DType::F8E5M2);
constexpr std::uint32_t kFnuz = type_bit(DType::F8E4M3FNUZ) | type_bit(DType::F8E5M2FNUZ);
constexpr std::uint32_t kNibbles = type_bit(DType::U8);  // of a scaled product

// NVIDIA's fragments from sm_80 on, by the width of an operand.
constexpr Fragment kA8{"k0 k1 m3 k4", "k2 k3 m0 m1 m2"};
constexpr Fragment kB8{"k0 k1 k4", "k2 k3 n0 n1 n2"};
constexpr Fragment kA16{"k0 m3 k3", "k1 k2 m0 m1 m2"};
constexpr Fragment kB16{"k0 k3", "k1 k2 n0 n1 n2"};
constexpr Fragment kA32{"m3 k2", "k0 k1 m0 m1 m2"};
constexpr Fragment kB32{"k2", "k0 k1 n0 n1 n2"};
constexpr Fragment kMma16x8{"n0 m3", "n1 n2 m0 m1 m2"};
constexpr Fragment kMma8x8{"n0", "n1 n2 m0 m1 m2"};
constexpr Fragment kRowInLane{"", "m0 m1 m2 m3 m4"};

// AMD's, by the elements that a lane holds or by the rows.
constexpr Fragment kMfmaA4{"k0 k1", "m0 m1 m2 m3 k2 k3"};
constexpr Fragment kMfmaB4{"k0 k1", "n0 n1 n2 n3 k2 k3"};
constexpr Fragment kMfmaA8{"k0 k1 k2", "m0 m1 m2 m3 k3 k4"};
constexpr Fragment kMfmaB8{"k0 k1 k2", "n0 n1 n2 n3 k3 k4"};
constexpr Fragment kMfma16x16{"n0 n1", "m0 m1 m2 m3 n2 n3"};
constexpr Fragment kMfmaA32{"k0 k1 k2", "m0 m1 m2 m3 m4 k3"};
constexpr Fragment kMfmaB32{"k0 k1 k2", "n0 n1 n3 n2 n4 k3"};
constexpr Fragment kMfma32x32{"n0 n1 n2 n4", "m0 m1 m2 m3 m4 n3"};
constexpr Fragment kWmmaA{"k0 k1 k2", "m0 m1 m2 m3 k3"};
constexpr Fragment kWmmaB{"k0 k1 k2", "n0 n1 n2 n3 k3"};
constexpr Fragment kWmma16x16{"n0 n1 n2", "m0 m1 m2 m3 n3"};
constexpr unsigned kSwappedWhole = kSwapsOperands | kNeedsWholeK | kNeedsWholeTiles;

// clang-format off
constexpr auto kInstructions = std::to_array<MatrixInstruction>({
  {&kTcgen05, set_of(Tcgen05), kF16 | kBF16,                128, 16, 16, 1,   {}, {}, kRowInLane, 0,             256},
  {&kTcgen05, set_of(Tcgen05), kF8,                         128, 16, 32, 2,   {}, {}, kRowInLane, 0,             256},
  {&kTcgen05, set_of(Tcgen05), kF32,                        128, 16,  8, 0.5, {}, {}, kRowInLane, kRoundsToTf32, 256},
  {&kTcgen05, set_of(Tcgen05, BlockScales), kF8 | kNibbles, 128, 16, 32, 2,   {}, {}, kRowInLane, kScaled,       256},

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
  {&kMma, set_of(BlockScales, MmaF8Native), kF8 | kNibbles, 16, 8, 32, 4, kA8, kB8, kMma16x8, kScaled | kNeedsWholeK},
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

  // Any numbering of k serves, if both operands have it, and any of n, if B and the result do. These give each lane runs
  // of 8, so that it reads them at once, and so that one product's result is laid out as the next one's A.
  {&kMfma, set_of(MfmaDoubleK), kF16 | kBF16, 32, 32, 16, 1, kMfmaA32, kMfmaB32, kMfma32x32, kSwappedWhole},
  {&kMfma, set_of(MfmaKeepsSubnormals), kF16, 32, 32, 16, 1, kMfmaA32, kMfmaB32, kMfma32x32,
   kSwappedWhole | kInTwoHalves},
  {&kMfma, set_of(MfmaBF16), kBF16,           32, 32, 16, 1, kMfmaA32, kMfmaB32, kMfma32x32,
   kSwappedWhole | kInTwoHalves},
  {&kMfma, set_of(MfmaDoubleK), kF16 | kBF16, 16, 16, 32, 1, kMfmaA8, kMfmaB8, kMfma16x16,
   kSwapsOperands | kNeedsWholeK},
  {&kMfma, set_of(MfmaKeepsSubnormals), kF16, 16, 16, 16, 1, kMfmaA4, kMfmaB4, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(MfmaBF16), kBF16,           16, 16, 16, 1, kMfmaA4, kMfmaB4, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(Mfma), kF32, 16, 16, 4, 0.125,
   {"", "m0 m1 m2 m3 k0 k1"}, {"", "n0 n1 n2 n3 k0 k1"}, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(MfmaDoubleK), kI8, 16, 16, 64, 2,
   {"k0 k1 k2 k3", "m0 m1 m2 m3 k4 k5"}, {"k0 k1 k2 k3", "n0 n1 n2 n3 k4 k5"}, kMfma16x16,
   kSwapsOperands | kNeedsWholeK},
  {&kMfma, set_of(MfmaI8K32), kI8,    16, 16, 32, 2, kMfmaA8, kMfmaB8, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(MfmaF8Fnuz), kFnuz, 16, 16, 32, 2, kMfmaA8, kMfmaB8, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(MfmaF8), kF8,       16, 16, 32, 1, kMfmaA8, kMfmaB8, kMfma16x16, kSwapsOperands},
  {&kMfma, set_of(MfmaI8K16), kI8,    16, 16, 16, 1, kMfmaA4, kMfmaB4, kMfma16x16, kSwapsOperands},

  {&kWmma3, set_of(WmmaRdna3), kF16 | kBF16 | kBytes, 16, 16, 16, 1,
   {"k0 k1 k2 k3", "m0 m1 m2 m3 -"}, {"k0 k1 k2 k3", "n3 n0 n1 n2 -"}, kWmma16x16, kSwapsOperands},
  {&kWmma4, set_of(WmmaRdna4), kF16 | kBF16, 16, 16, 16, 1, kWmmaA, kWmmaB, kWmma16x16, kSwapsOperands},
  {&kWmma4, set_of(WmmaRdna4), kBytes,       16, 16, 16, 2, kWmmaA, kWmmaB, kWmma16x16, kSwapsOperands},
  {&kWmma4, set_of(WmmaF8), kF8,             16, 16, 16, 2, kWmmaA, kWmmaB, kWmma16x16, kSwapsOperands},

  // These two serve every target. One that lacks dp4a gets it as four multiply-adds.
  {&kDp4a, 0, kBytes,      1, 1, 4, 4, {"k0 k1", ""}, {"k0 k1", ""}},
  {&kFma,  0, kF32 | kF64, 1, 1, 1, 1},
});
// clang-format on

}  // namespace

std::vector<const MatrixInstruction*> matrix_instructions(const Target& target, DType a, DType b, bool tf32,
                                                          bool is_scaled) {
  const std::uint32_t wanted = type_bit(a) | type_bit(b);
  std::vector<const MatrixInstruction*> found;
  for (const MatrixInstruction& row : kInstructions) {
    if ((row.features & ~target.features) == 0 && (row.types & wanted) == wanted && row.has(kScaled) == is_scaled &&
        (tf32 || !row.has(kRoundsToTf32)))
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
