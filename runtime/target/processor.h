#pragma once

// What machine code may need of a processor, and what this one has.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::cpu {

enum class Isa : std::uint8_t { X86_64, AArch64, Other };

/// The extensions of x86-64 that Kiln lets LLVM use. Stored images hold these numbers, so new ones go at the end.
enum class Extension : std::uint8_t {
  Sse3,
  Ssse3,
  Sse41,
  Sse42,
  Popcnt,
  Avx,
  F16c,
  Fma,
  Avx2,
  Bmi,
  Bmi2,
  Lzcnt,
  Avx512F,
  Avx512Dq,
  Avx512Bw,
  Avx512Vl,
  Avx512Vnni,
  Avx512Bf16,
  AvxVnni,
};

struct Platform {
  Isa isa = Isa::Other;
  bool windows = false;
  std::uint64_t extensions = 0;  ///< a bit for each `Extension`

  bool has(Extension extension) const { return (extensions >> static_cast<int>(extension) & 1) != 0; }
};

/// Of the extensions, it has those that the operating system has turned on too.
const Platform& host_platform();

/// Such as "x86-64 Windows".
std::string name_of(const Platform& platform);

// These spell extensions as LLVM does.
std::vector<std::string_view> extension_names(std::uint64_t extensions);
/// 0 for one that Kiln does not use.
std::uint64_t extension_bit(std::string_view name);

}  // namespace kiln::cpu
