#pragma once

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

namespace kiln::test {

/// Text with a kernel `k`, whose floats are `f64` and whose extents are sizes or numbers.
struct Differentiable {
  std::string text;
  std::map<std::string, std::int64_t> sizes;
  std::map<std::string, std::vector<double>> given;  ///< The other tensors are random.
  std::vector<std::string> left_out;                 ///< optional parameters of either kernel
  bool has_tape = false;                             ///< The forward call fills one, on the same back end.
};

/// Runs `k_backward` on `backend`, and derives it unless the text does. Along a random direction for each input, its
/// result must match central differences of the interpreter's.
testing::AssertionResult matches_finite_differences(const std::string& backend, const Differentiable& problem);

}  // namespace kiln::test
