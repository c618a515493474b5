#pragma once

// What the front end refuses to go past, so that no text can exhaust time, memory or the stack. docs/language.md
// states each of these.

#include <cstdint>

namespace kiln::limits {

inline constexpr std::int64_t kSourceBytes = 1 << 22;  ///< of a program with its imports
inline constexpr int kTokenBytes = 1024;               ///< of a name or a string
inline constexpr int kFiles = 256;
inline constexpr int kImportDepth = 32;
inline constexpr int kNesting = 128;  ///< of brackets, blocks and unary operators, as written
inline constexpr int kCallDepth = 64;
inline constexpr int kInlinedNesting = 384;  ///< the same as `kNesting`, through calls and constants
inline constexpr int kUnrolledTrips = 1 << 16;
inline constexpr std::int64_t kSteps = 1 << 21;   ///< expressions and statements, once inlined and unrolled
inline constexpr std::int64_t kValues = 1 << 19;  ///< of the IR that those make
inline constexpr std::int64_t kStepsOfAllCandidates = 1 << 23;
inline constexpr int kShapeValues = 4096;  ///< of the same, in the shapes of the parameters
inline constexpr int kTupleItems = 256;    ///< and the parameters of a `fn`, and the items of a tile's literal
inline constexpr int kTileRank = 4;
inline constexpr std::int64_t kTileElements = 1 << 22;
inline constexpr int kViews = 256;  ///< of tensors, in one kernel
inline constexpr int kAsmOperands = 24;
inline constexpr int kParallelIndices = 16;
inline constexpr int kCandidates = 4096;
inline constexpr int kErrors = 20;  ///< shown in one run

}  // namespace kiln::limits
