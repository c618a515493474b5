#pragma once

#include <array>

#include "compiler/gpu/thread_ir/thread_ir.h"

namespace kiln::gpu {

/// A warp's matrix instruction, with the oldest architecture that has it.
struct MatrixInstruction {
  const char* arch;
  inst::Mma multiply;
  int accumulators;
  const char* mnemonic;  ///< as PTX, or AMD's disassembler, has it on that architecture
};

// clang-format off
inline constexpr auto kMatrixInstructions = [] {
  using enum DType;
  using enum inst::MatrixUnit;
  return std::to_array<MatrixInstruction>({
      {"sm_70",   {Mma,        8,  8,  4, F16,    F16,    2, 2},  8, "mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32"},
      {"sm_75",   {Mma,       16,  8,  8, F16,    F16,    2, 1},  4, "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"},
      {"sm_75",   {Mma,        8,  8, 16, I8,     U8,     1, 1},  2, "mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32"},
      {"sm_80",   {Mma,       16,  8, 16, F16,    F16,    4, 2},  4, "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"},
      {"sm_80",   {Mma,       16,  8, 16, BF16,   BF16,   4, 2},  4, "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"},
      {"sm_80",   {Mma,       16,  8,  8, BF16,   BF16,   2, 1},  4, "mma.sync.aligned.m16n8k8.row.col.f32.bf16.bf16.f32"},
      {"sm_80",   {Mma,       16,  8,  8, F32,    F32,    4, 2},  4, "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32"},
      {"sm_80",   {Mma,       16,  8, 32, U8,     I8,     4, 2},  4, "mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32"},
      {"sm_80",   {Mma,        8,  8,  4, F64,    F64,    1, 1},  2, "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64"},
      {"sm_89",   {Mma,       16,  8, 32, F8E4M3, F8E5M2, 4, 2},  4, "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e5m2.f32"},
      {"sm_90",   {Mma,       16,  8,  4, F64,    F64,    2, 1},  4, "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64"},
      {"sm_90",   {Mma,       16,  8,  8, F64,    F64,    4, 2},  4, "mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"},
      {"sm_90",   {Mma,       16,  8, 16, F64,    F64,    8, 4},  4, "mma.sync.aligned.m16n8k16.row.col.f64.f64.f64.f64"},
      {"gfx908",  {Mfma,      16, 16, 16, F16,    F16,    2, 2},  4, "v_mfma_f32_16x16x16f16"},
      {"gfx908",  {Mfma,      32, 32,  8, F16,    F16,    2, 2}, 16, "v_mfma_f32_32x32x8f16"},
      {"gfx908",  {Mfma,      16, 16,  4, F32,    F32,    1, 1},  4, "v_mfma_f32_16x16x4f32"},
      {"gfx908",  {Mfma,      16, 16, 16, I8,     I8,     1, 1},  4, "v_mfma_i32_16x16x16i8"},
      {"gfx90a",  {Mfma,      16, 16, 16, BF16,   BF16,   2, 2},  4, "v_mfma_f32_16x16x16bf16_1k"},
      {"gfx90a",  {Mfma,      32, 32,  8, BF16,   BF16,   2, 2}, 16, "v_mfma_f32_32x32x8bf16_1k"},
      {"gfx942",  {Mfma,      16, 16, 32, I8,     I8,     2, 2},  4, "v_mfma_i32_16x16x32_i8"},
      {"gfx942",  {Mfma,      16, 16, 32, F8E4M3FNUZ, F8E5M2FNUZ, 2, 2}, 4, "v_mfma_f32_16x16x32_fp8_bf8"},
      {"gfx1100", {WmmaRdna3, 16, 16, 16, F16,    F16,    8, 8},  8, "v_wmma_f32_16x16x16_f16"},
      {"gfx1100", {WmmaRdna3, 16, 16, 16, BF16,   BF16,   8, 8},  8, "v_wmma_f32_16x16x16_bf16"},
      {"gfx1100", {WmmaRdna3, 16, 16, 16, U8,     I8,     4, 4},  8, "v_wmma_i32_16x16x16_iu8"},
      {"gfx1200", {WmmaRdna4, 16, 16, 16, F16,    F16,    4, 4},  8, "v_wmma_f32_16x16x16_f16"},
      {"gfx1200", {WmmaRdna4, 16, 16, 16, BF16,   BF16,   4, 4},  8, "v_wmma_f32_16x16x16_bf16"},
      {"gfx1200", {WmmaRdna4, 16, 16, 16, I8,     U8,     2, 2},  8, "v_wmma_i32_16x16x16_iu8"},
      {"gfx1200", {WmmaRdna4, 16, 16, 16, F8E4M3, F8E5M2, 2, 2},  8, "v_wmma_f32_16x16x16_fp8_bf8"},
  });
}();
// clang-format on

constexpr DType sum_type_of(DType operand) {
  if (operand == DType::F64) return operand;
  return is_float(operand) ? DType::F32 : DType::I32;
}

}  // namespace kiln::gpu
