#pragma once

#include <vector>

#include "tests/compiler/gpu/sim/assembler.h"

namespace kiln::gpu {

/// A program in which each thread applies every scalar operation, on every type that it takes, to its own inputs.
class Operations {
 public:
  static constexpr int kThreads = 64;
  static constexpr int kBlocks = 96;

  explicit Operations(std::string_view arch);

  /// Expects what `evaluate` gives, to within the bounds of docs/numerics.md.
  void check() const;

  Assembler a;
  /// By thread, then by type and operand or by case.
  std::vector<Bits> inputs;
  std::vector<Bits> outputs;

 private:
  struct Case {
    ScalarOp op;
    DType result;
    DType operand;
  };

  void list_cases();
  void choose_inputs();
  void assemble();

  std::vector<Case> cases_;
};

}  // namespace kiln::gpu
