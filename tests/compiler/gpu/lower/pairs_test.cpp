// Arithmetic that some GPUs do on two 16-bit floats at once, against the language's rule of widening each to f32.

#include "tests/compiler/gpu/lower/every_gpu.h"

namespace kiln::test {
namespace {

using Pairs = BackendTest;
KILN_ON_EVERY_GPU(Pairs);

constexpr std::int64_t kEncodings = 1 << 16;

TEST_P(Pairs, RoundAsIfThroughF32) {
  const std::string program = R"(
kernel pairs<T>(a: T[N], b: T[N], out sum: T[N], out difference: T[N], out product: T[N], out shifted: T[N]) {
  parallel n in tiles(N, 2048) {
    sum[n] = a[n] + b[n]
    difference[n] = a[n] - b[n]
    product[n] = a[n] * b[n]
    shifted[n] = 136 - a[n]
  }
})";
  for (const DType type : {DType::F16, DType::BF16}) {
    // Each encoding meets another, among them subnormals, infinities and NaN.
    const HostTensor a = HostTensor(type, {kEncodings}).fill([&](At at) { return to_double(type, at.i); });
    const HostTensor b =
        HostTensor(type, {kEncodings}).fill([&](At at) { return to_double(type, at.i * 40503 % kEncodings); });
    const HostTensor sum(type, {kEncodings});
    const HostTensor difference(type, {kEncodings});
    const HostTensor product(type, {kEncodings});
    const HostTensor shifted(type, {kEncodings});
    run(program, {a, b, sum, difference, product, shifted});
    const auto rounded = [&](double exact) { return to_double(type, from_double(type, exact)); };
    EXPECT_TRUE(matches(sum, [&](At at) { return rounded(a(at) + b(at)); }));
    EXPECT_TRUE(matches(difference, [&](At at) { return rounded(a(at) - b(at)); }));
    EXPECT_TRUE(matches(product, [&](At at) { return rounded(a(at) * b(at)); }));
    EXPECT_TRUE(matches(shifted, [&](At at) { return rounded(136 - a(at)); }));
  }
}

}  // namespace
}  // namespace kiln::test
