// Runs a kernel that was compiled with the program, by `kiln_add_bundle`, on the first device that the bundle serves.
// No compiler is linked or looked for, and no vendor's header or library is needed to build it.

#include <array>
#include <cmath>
#include <cstdio>

#include "example_kernels.h"

namespace {

kiln::Device first_served_by(const kiln::Kernel& softmax) {
  for (const kiln::DeviceInfo& info : kiln::devices()) {
    const auto matrix = [&] { return kiln::placeholder(info.device, kiln::DType::F32, {2, 2}); };
    try {
      softmax.prepare(matrix(), matrix());
      return info.device;
    } catch (const kiln::Error& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
  }
  throw kiln::Error("the bundle serves no device of this machine");
}

}  // namespace

int main() try {
  const kiln::Kernel softmax = example_kernels().kernel("softmax");
  const kiln::Device device = first_served_by(softmax);

  std::array<float, 4> values = {0, 0, 0, std::log(3.0F)};
  const kiln::View on_host = kiln::view(values.data(), {2, 2});
  const kiln::Buffer x(device, on_host);
  const kiln::OutputShape shape = softmax.outputs(x).front();
  const kiln::Buffer y(device, shape.type, shape.extents);
  softmax(x, y);
  kiln::copy(on_host, y);

  std::printf("%s on %s gives\n%.2f %.2f\n%.2f %.2f\n", softmax.signature().c_str(), to_string(device).c_str(),
              values[0], values[1], values[2], values[3]);
  return std::abs(values[0] - 0.5) < 1e-5 && std::abs(values[3] - 0.75) < 1e-5 ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
