#pragma once

#include <vector>

#include "tests/compiler/gpu/sim/assembler.h"

namespace kiln::gpu {

/// A program with each form of each instruction that both vendors have, and the target's own matrix instructions. Its
/// results depend on nothing that a GPU may choose.
class Instructions {
 public:
  static constexpr int kThreads = 128;

  explicit Instructions(std::string_view arch);

  Assembler a;
  std::vector<Bits> inputs;
  std::vector<Bits> outputs;
  std::vector<Bits> totals;  ///< that the atomics update

 private:
  /// Stores a value in this thread's next output.
  void keep(Reg value);
  Reg input(DType type, int index);

  void add_constants();
  void add_packing();
  void add_accesses(Space space, Reg address);
  void add_atomics();
  void add_exchanges();
  void add_products();

  Reg from_{};
  Reg to_{};
  int kept_ = 0;
};

}  // namespace kiln::gpu
