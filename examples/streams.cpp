// Runs two products side by side on two streams, captures that as a graph, and times its replays.

#include <kiln/kiln.h>

#include <algorithm>
#include <cstdio>
#include <vector>

int main() try {
  constexpr int m = 300, n = 500, k = 200, replays = 10;
  const kiln::Device device = kiln::default_device();
  const kiln::Stream stream(device), side(device);

  const std::vector<float> twos(m * k, 2), threes(k * n, 3);
  const kiln::Buffer a(device, kiln::view(twos.data(), {m, k})), b(device, kiln::view(threes.data(), {k, n}));
  const kiln::Buffer c(device, kiln::DType::F32, {m, n});

  const kiln::Kernel gemm = kiln::Jit().load("lib:gemm");
  const kiln::Graph both_halves = stream.capture([&] {
    side.wait(stream.record());
    side.launch(gemm, slice(a, 0, 0, m / 2), b, slice(c, 0, 0, m / 2));
    stream.launch(gemm, slice(a, 0, m / 2, m), b, slice(c, 0, m / 2, m));
    stream.wait(side.record());
  });

  const kiln::Event start = stream.record();
  for (int i = 0; i < replays; ++i) stream.replay(both_halves);
  const double seconds = stream.record().seconds_since(start) / replays;

  std::vector<float> result(m * n);
  stream.copy(kiln::view(result.data(), {m, n}), c);
  const auto right = std::ranges::count(result, 6.0F * k);
  std::printf("%td of %d elements are right, in %.0f us a replay on %s\n", right, m * n, seconds * 1e6,
              to_string(device).c_str());
  return right == m * n ? 0 : 1;
} catch (const kiln::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
