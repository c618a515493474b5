#pragma once

#include <string>

#include "runtime/target/processor.h"
#include "runtime/target/target.h"

namespace kiln::cpu {

/// The processor that code is made for.
struct Machine {
  Platform platform;
  std::string tuning;  ///< LLVM's name of the processor to schedule for; it allows no instruction

  bool is_arm() const { return platform.isa == Isa::AArch64; }
  bool has_fma() const { return is_arm() || platform.has(Extension::Fma); }
  bool has_rounding() const { return is_arm() || platform.has(Extension::Sse41); }
  bool converts_f16() const { return is_arm() || platform.has(Extension::F16c); }
  int vector_bytes() const { return platform.has(Extension::Avx512F) ? 64 : platform.has(Extension::Avx) ? 32 : 16; }
  /// The first Zen runs a 32-byte instruction as two, and is slow to move lanes between the halves.
  bool splits_vectors() const { return tuning == "znver1" && vector_bytes() > 16; }
  int vector_registers() const { return is_arm() || platform.has(Extension::Avx512F) ? 32 : 16; }
  /// The 32-bit elements in one vector register.
  int lanes() const { return vector_bytes() / 4; }
};

/// Throws `Error` for a processor that LLVM does not know.
Machine machine_for(const Target& target);

}  // namespace kiln::cpu
