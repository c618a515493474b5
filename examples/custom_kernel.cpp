// Compiles a kernel of its own at run time, and calls it on whatever device is there.

#include <kiln/kiln.h>

#include <cmath>
#include <cstdio>
#include <vector>

constexpr const char* kSource = R"(
// Composes two steps of h -> a h + b, the earlier one first.
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)

// An exponential moving average, in one parallel pass.
kernel average<BL = 1024>(x: f32[L], out y: f32[L], decay: f32 = 0.9) {
  parallel l in tiles(L, BL) {
    let (_, state) = scan(affine, (full(f32, decay, BL), (1 - decay) * x[l]), axis = 0, across = l)
    y[l] = state
  }
}
)";

int main() try {
  constexpr int length = 100'000;
  constexpr double decay = 0.99;
  std::vector<float> x(length);
  std::vector<float> y(length);
  for (int t = 0; t < length; ++t) x[t] = static_cast<float>(t % 10);

  const kiln::Kernel average = kiln::Jit().compile(kSource);
  const kiln::Device device = kiln::default_device();
  const kiln::Buffer input(device, kiln::view(x.data(), {length}));
  const kiln::Buffer output(device, kiln::DType::F32, {length});
  average(input, output, kiln::arg("decay", decay));
  kiln::copy(kiln::view(y.data(), {length}), output);

  double expected = 0;
  for (const float value : x) expected = decay * expected + (1 - decay) * value;
  std::printf("the last average is %.4f, and should be %.4f\n", y.back(), expected);
  return std::abs(y.back() - expected) < 1e-3 ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
