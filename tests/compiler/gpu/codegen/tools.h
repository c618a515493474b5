#pragma once

// The programs that these tests hand printed source to.

#include <string>
#include <vector>

#include "compiler/gpu/thread_ir/thread_ir.h"
#include "compiler/gpu/toolchain/vendor.h"
#include "runtime/abi/call.h"
#include "runtime/target/target.h"

namespace kiln::gpu {

/// Whether the host's compiler can build printed HIP source.
#if defined(_WIN32) || !defined(__FLT16_MAX__)
inline constexpr bool kCanRunOnHost = false;
#else
inline constexpr bool kCanRunOnHost = true;
#endif

/// Builds the program's HIP source for the host, with traps for undefined behaviour, and runs its launch plan.
void run_on_host(const Program& program, const Target& target, const Call& call);

/// Every known architecture.
std::vector<std::string> architectures();
/// `usual`, or all of them if `KILN_TEST_EVERY_ARCH` is set.
std::vector<std::string> architectures_to_test(const std::vector<std::string>& usual);

/// Skips the current test, or fails it in CI, unless the target's compiler and disassembler are here.
bool has_tools_for(const Target& target);

/// The instructions of a compiled program: PTX, or AMD's machine code disassembled.
std::string listing_of(const vendor::Output& output);

}  // namespace kiln::gpu
