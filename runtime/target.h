#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace kiln {

enum class TargetKind : std::uint8_t { Cpu, Cuda, Hip };

/// What a GPU can do. Features do not rise with the architecture's number, so passes ask for these and never for it.
enum class Feature : std::uint8_t {
  Dot4,            ///< a sum of four 8-bit products: dp4a, sdot4 or sudot4
  Dot4MixedSigns,  ///< the same with one signed and one unsigned operand: dp4a or sudot4
  MmaVolta,        ///< mma m8n8k4 on f16, at full speed
  MmaTuring,       ///< mma m16n8k8 on f16 and m8n8k16 on 8-bit integers
  MmaAmpere,       ///< mma m16n8k16 on f16 and bf16, m16n8k32 on 8-bit integers, m16n8k8 on TF32
  MmaF8,           ///< mma m16n8k32 on f8
  MmaF64,          ///< mma m8n8k4 on f64, where it beats FMA
  LoadMatrix,      ///< ldmatrix
  StoreMatrix,     ///< stmatrix
  AsyncCopy,       ///< cp.async
  TensorCopy,      ///< TMA and mbarriers
  Clusters,
  Wgmma,        ///< wgmma and setmaxnreg
  ConvertBF16,  ///< one instruction rounds f32 to bf16
  ConvertF8,    ///< one instruction rounds f32 to the language's f8 encodings
  MinMaxNaN,    ///< one instruction gives a minimum or maximum that keeps NaN
  AtomicAddF64,
  AtomicAddF16,
  AtomicAddBF16,
  Sleep,      ///< nanosleep
  Mfma,       ///< mfma 16x16x16 and 32x32x8 on f16, 16x16x4 on f32
  MfmaBF16,   ///< mfma 16x16x16 and 32x32x8 on bf16 ("1k")
  MfmaI8K16,  ///< mfma 16x16x16 on i8
  MfmaI8K32,  ///< mfma 16x16x32 on i8
  WmmaRdna3,
  WmmaRdna4,
};

/// One row of the table of architectures.
struct Target {
  TargetKind kind = TargetKind::Cpu;
  std::string name = "cpu";  ///< canonical, and `parse_target(name)` gives this target back: `sm_90a`, `gfx90a:xnack-`
  std::uint64_t features = 0;
  int wave_width = 0;
  int shared_bytes = 0;  ///< the most that one block can have
  int shared_bytes_per_processor = 0;
  int registers_per_processor = 0;  ///< 32-bit
  int registers_per_thread = 0;     ///< the most that one thread can have
  int threads_per_processor = 0;
  int typical_processors = 0;  ///< for choosing a schedule with no device at hand

  bool has(Feature feature) const { return (features >> static_cast<int>(feature) & 1) != 0; }
};

/// Reads one target, as people write it.
Target parse_target(std::string_view text);

}  // namespace kiln
