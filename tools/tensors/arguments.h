#pragma once

// The arguments of `kiln run` and `kiln bench`: from files, random, or zeros.

#include <kiln/kernel.h>

#include <optional>
#include <string>
#include <vector>

#include "runtime/abi/signature.h"
#include "tools/commands/commands.h"
#include "tools/tensors/array.h"

namespace kiln::tools {

struct Tensor {
  const Parameter* parameter;
  Array array;
  std::string save_to;  ///< a path, or empty

  bool is_output() const { return parameter->access != Access::In; }
};

/// Its names point into the signature that it was made for.
struct Arguments {
  /// The values, and then a view of each tensor in host memory.
  std::vector<Argument> on_host();

  std::vector<Tensor> tensors;   ///< those that are present
  std::vector<Argument> values;  ///< scalars and compile-time values, by name
};

Arguments make_arguments(const Signature& signature, const RunOptions& options);

}  // namespace kiln::tools
