#pragma once

// Random inputs for the selective scan, and what they should give, worked out step by step in float64.

#include <map>
#include <string>

#include "tests/support/backend.h"

namespace kiln::test {

struct ScanShape {
  std::int64_t batch = 2;
  std::int64_t channels = 6;
  std::int64_t length = 70;
  std::int64_t states = 5;
  std::int64_t groups = 1;
  DType type = DType::F32;
  Strides strides = Strides::Rows;
  bool is_plain = false;  ///< has no softplus and no optional tensor
  bool is_complex = false;
  bool fixed_b = false;
  bool fixed_c = false;
  double fastest_decay = 1;
  std::vector<double> offsets;
};

/// Tensors by the name of their parameter. An optional one may be missing.
using Tensors = std::map<std::string, HostTensor>;

class ScanProblem {
 public:
  explicit ScanProblem(const ScanShape& shape);

  const ScanShape shape;
  Tensors inputs;  ///< of both passes

  /// Every output of both passes but the checkpoints, as `f64`.
  Tensors expected() const;
  /// Room for them, and for the checkpoints. The steps outside every sequence are 0.
  Tensors outputs() const;
  /// The sum of `y` and `final_state`, weighted by their gradients.
  double loss() const;

 private:
  Tensors zeros_like_outputs(bool as_f64) const;
};

}  // namespace kiln::test
