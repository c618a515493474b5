// Runs a kernel that was compiled with the program, by `kiln_add_bundle`. No compiler is linked or looked for.

#include <array>
#include <cmath>
#include <cstdio>

#include "example_kernels.h"

int main() try {
  const std::array<float, 4> x = {0, 0, 0, std::log(3.0F)};
  std::array<float, 4> y = {};

  const kiln::Kernel softmax = example_kernels().kernel("softmax");
  softmax(kiln::view(x.data(), {2, 2}), kiln::view(y.data(), {2, 2}));

  std::printf("%.2f %.2f\n%.2f %.2f\n", y[0], y[1], y[2], y[3]);
  return std::abs(y[0] - 0.5) < 1e-5 && std::abs(y[3] - 0.75) < 1e-5 ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
