#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tests/support/host_tensor.h"

namespace kiln::test {

struct RandomTensor {
  std::string name;
  DType type = DType::F32;
  Extents extents;
  Strides strides = Strides::Rows;
  bool is_approximate = false;  ///< It holds the results of division or of functions such as `exp`.

  /// The same elements each time: whole numbers, which for a float are at most 8 in size.
  HostTensor make() const;
};

/// A kernel whose results are all specified. Its floats are whole numbers, so every order of sums gives the same.
struct RandomProgram {
  std::string heading;
  std::vector<std::string> lines;  ///< of the body: a statement, or the start or end of a block
  std::vector<RandomTensor> tensors;
  bool has_large_tiles = false;  ///< They pass a GPU's registers, so its compiler makes loops of them or refuses.

  std::string text() const;
};

RandomProgram random_program(std::uint64_t seed);

}  // namespace kiln::test
