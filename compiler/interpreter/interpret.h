#pragma once

#include <functional>
#include <string_view>

#include "compiler/ir/ir.h"
#include "runtime/abi/call.h"

namespace kiln::ir {

struct InterpretOptions {
  /// Takes each line that `print` makes, with its newline. If empty, the lines go to standard output. A line is the
  /// text and then each value after a space; a tile is nested lists, as in `[[1, 2], [3, 4]]`.
  std::function<void(std::string_view)> print;
  /// If set, it is told of races, of indices that repeat in a store, and of reads of scratch that nothing stored; once
  /// for each op. Watching for them takes 20 bytes for each element of an output or of scratch.
  std::function<void(std::string_view)> warn;
};

/// Runs `kernel` on tensors in host memory, on this thread. What it does is the definition of the language.
/// A `require` that fails throws `Error` before anything is stored, and an `assert` that fails throws `Error` at once.
void interpret(const Kernel& kernel, const Call& call, const InterpretOptions& options = {});

}  // namespace kiln::ir
