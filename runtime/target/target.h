#pragma once

#include <kiln/view.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln {

using TargetKind = DeviceKind;

/// `cpu`, `cuda` or `hip`.
std::string_view name_of(TargetKind kind);

/// What a GPU can do. Features do not rise with the architecture's number, so passes ask for these and never for it.
enum class Feature : std::uint8_t {
  Dot4,            ///< a sum of four 8-bit products: dp4a, sdot4 or sudot4
  Dot4MixedSigns,  ///< the same with one signed and one unsigned operand: dp4a or sudot4
  LoadMatrix,      ///< ldmatrix
  StoreMatrix,     ///< stmatrix
  Prefetch,        ///< a prefetch into L2 that is worth its instruction
  AsyncCopy,       ///< cp.async
  Mbarriers,       ///< and the fences of the async proxy
  TensorCopy,      ///< TMA
  Clusters,
  SetRegisters,  ///< setmaxnreg
  ConvertBF16,   ///< one instruction rounds f32 to bf16
  ConvertF8,     ///< one instruction rounds f32 to the language's f8 encodings
  MinMaxNaN,     ///< one instruction gives a minimum or maximum that keeps NaN
  AtomicAddF64,
  AtomicAddF16,
  AtomicAddBF16,
  AtomicAddVector,  ///< on two or four f32
  Sleep,            ///< nanosleep
  LookBack,         ///< A block may wait for one that has started before it.
  BufferLoads,      ///< AMD's, which give zeros past a bound, so that a mask needs no branch
  Dpp,              ///< AMD's moves between the lanes of a row, which take no trip through shared memory

  // From here on are the matrix units, which `:notensor` turns off.
  MmaVolta,     ///< mma m8n8k4 on f16, at full speed
  MmaTuring,    ///< mma m16n8k8 on f16 and m8n8k16 on 8-bit integers
  MmaAmpere,    ///< mma m16n8k16 on f16 and bf16, m16n8k32 on 8-bit integers, m16n8k8 on TF32
  MmaF8,        ///< mma m16n8k32 on f8
  MmaF8Native,  ///< ptxas does not stand in for `MmaF8` with conversions and mma on f16
  MmaF64,       ///< mma m8n8k4 on f64, where it beats FMA
  MmaF64Wide,   ///< mma m16n8k4, m16n8k8 and m16n8k16 on f64, where they beat m8n8k4
  Wgmma,
  Tcgen05,
  BlockScales,          ///< products of f8 or f4 with an e8m0 for each 32: by tcgen05 where there is that, else by mma
  Mfma,                 ///< mfma 16x16x16 and 32x32x8 on f16, 16x16x4 on f32
  MfmaBF16,             ///< mfma 16x16x16 and 32x32x8 on bf16 ("1k")
  MfmaI8K16,            ///< mfma 16x16x16 on i8
  MfmaI8K32,            ///< mfma 16x16x32 on i8
  MfmaKeepsSubnormals,  ///< of f16 and bf16 operands, which gfx90a takes for 0
  MfmaF8Fnuz,           ///< mfma 16x16x32 on AMD's f8 encodings
  MfmaF8,               ///< the same on OCP's
  MfmaDoubleK,          ///< mfma 16x16x32 and 32x32x16 on f16 and bf16, 16x16x64 on i8
  WmmaRdna3,
  WmmaRdna4,
  WmmaF8,
};

using Features = std::uint64_t;

template <typename... Members>
constexpr Features set_of(Members... members) {
  return ((Features{1} << static_cast<int>(members)) | ...);
}

inline constexpr Features kMatrixUnits = ~(set_of(Feature::MmaVolta) - 1);
inline constexpr int kDppRowLanes = 16;

/// Which NVIDIA cards can run a target's code: later ones, later ones of its family (`f`), or its own alone (`a`).
enum class ForwardCompatibility : std::uint8_t { Later, Family, Exact };

/// One row of the table of architectures.
struct Target {
  TargetKind kind = TargetKind::Cpu;
  std::string name = "cpu";  ///< canonical, and `parse_target(name)` gives this target back: `sm_90a`, `gfx90a:xnack-`
  /// `name` as the vendor's compiler takes it, so without Kiln's own suffixes: `:notensor` turns the matrix units off,
  /// and `:smem48` keeps a block's shared memory within 48 KiB.
  std::string arch = "cpu";
  int version = 0;  ///< 86 for `sm_86`, 0x90a for `gfx90a`
  ForwardCompatibility forward_compatibility = ForwardCompatibility::Later;
  Features features = 0;
  Features forbidden = 0;  ///< by the suffixes of switches.h
  int wave_width = 0;
  int shared_bytes = 0;  ///< the most that one block can have
  int shared_bytes_per_processor = 0;
  int registers_per_processor = 0;  ///< 32-bit
  int registers_per_thread = 0;     ///< the most that one thread can have
  int threads_per_processor = 0;
  int blocks_per_processor = 0;
  int reserved_shared_bytes = 0;  ///< that the driver takes for each block, beyond what it asks for
  int typical_processors = 0;     ///< for choosing a schedule with no device at hand

  bool has(Feature feature) const { return (features & set_of(feature)) != 0; }
};

/// Reads one target, as people write it. A generation, such as `Ampere`, gives its first. A CPU's name is `cpu` or
/// `cpu:REST`, in lower case, and the CPU back end gives `REST` its meaning: `x86-64-v3`, `aarch64`, `skylake`.
Target parse_target(std::string_view text);

/// One entry of a list of targets, with the forms of code that it asks for.
struct TargetRequest {
  Target target;
  bool binary = true;  ///< not for `compute_86` or `86-virtual`
  bool ptx = false;    ///< for those, and `8.6+PTX`
};

/// Reads targets split by commas, semicolons or spaces, merging repeats. A generation gives all its architectures.
std::vector<TargetRequest> parse_targets(std::string_view text);

/// `parse_targets` gives the request back.
std::string to_string(const TargetRequest& request);

/// One target for each row of the table.
std::vector<Target> known_targets();

/// Whether machine code built for `code` runs on a GPU whose own target is `device`.
bool binary_runs_on(const Target& code, const Target& device);
/// The same for PTX, given a driver that is new enough.
bool ptx_runs_on(const Target& code, const Target& device);

/// `12.4` for a driver's or a compiler's 12040.
std::string version_text(int version);

}  // namespace kiln
