#pragma once

// Compiled code for one variant on one target, with the launch plan that launches it.

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "runtime/abi/formula.h"

namespace kiln {

/// Refuses the call, with `message`, unless `condition` holds.
struct Guard {
  Expr condition = 0;
  std::string message;
};

/// A `require` inside a `parallel`, on a GPU. A thread that finds it false stores `code` to `Input::Kind::FailureWord`.
struct Check {
  Bits code = 0;  ///< a hash of the message, so that all the kernels of a device can share one word; never 0
  std::string message;
};

inline constexpr std::size_t kMaxTensorMapRank = 5;

/// A tiled CUDA tensor map, innermost axis first. Elements outside the tensor read as zeros.
struct TensorMap {
  int element_bytes = 0;
  Expr address = 0;
  std::vector<Expr> extents;
  std::vector<Expr> byte_strides;  ///< of every axis but the innermost
  std::vector<std::uint32_t> box;
  int swizzle_bytes = 0;  ///< 0, 32, 64 or 128
};

/// Sets `bytes` bytes to zero.
struct ClearStep {
  Expr address = 0;
  Expr bytes = 0;
};

/// Runs one entry point, unless its grid is empty. On a GPU its parameters are the tensor maps and then the arguments,
/// each of its node's type. On the CPU `grid_x` counts tasks and `shared_bytes` is each thread's working memory.
struct LaunchStep {
  std::string entry;
  Expr grid_x = 0;
  Expr grid_y = 0;
  int threads = 1;
  int cluster = 1;  ///< blocks along x; the entry point declares it too
  std::uint32_t shared_bytes = 0;
  std::vector<TensorMap> tensor_maps;
  std::vector<Expr> arguments;
  bool may_start_early = false;  ///< The entry point itself waits for the launch before it to end.
};

struct LaunchPlan {
  Formula formula;
  std::vector<Guard> guards;
  Expr workspace_bytes = 0;  ///< Neither this nor a guard depends on `Input::Kind::Workspace`.
  std::vector<std::variant<ClearStep, LaunchStep>> steps;
  std::vector<Check> checks;
};

enum class CodeFormat : std::uint8_t { Cubin, Ptx, AmdCodeObject, CpuBlob };

/// An input and an output that are the very same view, by their positions among the parameters.
struct Alias {
  int input = 0;
  int output = 0;

  bool operator==(const Alias&) const = default;
};

struct Image {
  std::string arch;  ///< `Target::name` of the target that it was built for
  CodeFormat format = CodeFormat::Cubin;
  std::string code;
  LaunchPlan launch_plan;
  std::vector<std::string> warnings;  ///< the checker's, for whoever uses the image
  std::vector<Alias> in_place;        ///< those with which it is proved to give what separate tensors give
};

}  // namespace kiln
