#pragma once

// Scalar expressions over a call's arguments, worked out on the host before a launch.

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/types/scalar.h"

namespace kiln {

/// A node of a `Formula`, by position.
using Expr = std::uint32_t;

/// Something known once a call's arguments are bound. All but `Scalar` are `i64`.
struct Input {
  enum class Kind : std::uint8_t {
    Size,         ///< run-time size `index` of the signature
    Constant,     ///< compile-time integer `index` of the signature; only in a signature's own formula
    Scalar,       ///< the value of scalar parameter `index`
    Address,      ///< of element [0, 0, ...] of tensor parameter `index`
    Stride,       ///< in elements, of tensor parameter `index` along `axis`
    Workspace,    ///< the address of the launch's scratch memory, a multiple of 256
    Processors,   ///< the device's multiprocessors, or the CPU threads to use
    FailureWord,  ///< the address of the `u64` to which a GPU stores the code of a `Check` that fails
  };
  Kind kind = Kind::Size;
  std::uint16_t index = 0;
  std::uint8_t axis = 0;

  bool operator==(const Input&) const = default;
};

/// A list of nodes, each of which uses only earlier ones. Adding a node folds constants and reuses an equal node.
struct Formula {
  struct Node {
    enum class Kind : std::uint8_t { Literal, Input, Apply };
    Kind kind = Kind::Literal;
    DType type = DType::I64;
    Bits literal = 0;
    Input input;
    ScalarOp op = ScalarOp::Add;
    std::array<Expr, 3> operands = {};

    bool is_address() const {
      return kind == Kind::Input && (input.kind == Input::Kind::Address || input.kind == Input::Kind::Workspace ||
                                     input.kind == Input::Kind::FailureWord);
    }
    bool operator==(const Node&) const = default;
  };
  std::vector<Node> nodes;

  Expr literal(DType type, Bits value);
  Expr integer(std::int64_t value) { return literal(DType::I64, static_cast<Bits>(value)); }
  Expr input(Input input, DType type = DType::I64);
  Expr apply(ScalarOp op, DType result, const std::vector<Expr>& operands);
  /// For operations whose result has the type of their operands.
  Expr apply(ScalarOp op, Expr a, Expr b) { return apply(op, nodes[a].type, {a, b}); }
};

}  // namespace kiln
