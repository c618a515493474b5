#pragma once

// Reverse-mode differentiation of tile IR. docs/gradients.md says what users get, and gradient.cpp lists the steps.

#include <kiln/error.h>

#include <optional>
#include <string>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::gradient {

/// Where the backward kernel takes one parameter of the forward kernel.
struct Role {
  std::string name;
  std::optional<int> value;     ///< an input as the forward call found it, or an output as that call left it
  std::optional<int> gradient;  ///< given for an output, wanted for an input, and both for an `inout`
  std::string gradient_name;
  std::optional<DType> gradient_type;  ///< by default the parameter's own
};

/// By the forward kernel's parameters.
using Request = std::vector<Role>;

class NotDifferentiable : public Error {
 public:
  /// With no position, the fault is in the request.
  NotDifferentiable(std::optional<ir::Position> position, const std::string& message)
      : Error(message), position(position) {}

  std::optional<ir::Position> position;
};

/// Where the signature of a forward kernel has its tape (tape/tape.h), and the tape's size.
struct TapeParameter {
  int parameter = 0;
  int size = 0;
};

/// The words that a tape takes, or 0 for sizes at which it would spare less than it costs.
struct TapeSize {
  Formula formula;
  Expr words = 0;
};

// Below, `forward` is simplified, and may still have reductions with `across`.

/// Its backward kernel.
ir::Kernel derive(ir::Kernel forward, const Request& request, std::optional<TapeParameter> tape);

/// The same kernel, which also fills the tape.
ir::Kernel with_tape(ir::Kernel forward, TapeParameter tape);
TapeSize tape_size(ir::Kernel forward);

/// For a kernel that is not to be differentiated: puts each `WithGradient`'s value in its place.
void drop_gradient_rules(ir::Kernel& kernel);

}  // namespace kiln::gradient
