// Reductions of short rows, and the thin products that become those, against the interpreter.

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "compiler/cpu/cpu.h"
#include "tests/compiler/cpu/harness.h"

namespace kiln::cpu::testing {
namespace {

using enum DType;
using ::testing::HasSubstr;
using ::testing::Not;

// `w` is a tile of `rows` rows of W, and `v` one of x. Both have `length` elements to a row.
std::string by_rows(const std::string& result, int rows, int length) {
  return fmt::format(R"(kernel rows<T, V, U>(W: T[N, K], x: V[K], out y: U[N]) {{
    parallel n in tiles(N, {1}) {{
      var acc = zeros(U, {1})
      for k in tiles(K, {2}) {{
        let (w, v) = (W[n, k] else 0, x[k] else 0)
        acc += {0}
      }}
      y[n] = acc
    }}
  }})",
                     result, rows, length);
}

Array of_any_bits(DType type, std::vector<std::int64_t> extents) {
  Array array(type, std::move(extents));
  for (std::int64_t i = 0; i < array.size(); ++i)
    array.set(i, i % 7 == 0 ? Bits{1} << (width_of(type) - 1) : i * 40503);
  return array;
}

std::string source_of(const std::string& text, Arrays arrays) {
  const Instance instance(text, arrays);
  return emit_source(instance.kernel, instance.binding.variant, {}, parse_target("cpu:x86-64-v3"));
}

TEST(CpuShortRows, AnyCountOfRowsAndAnyLength) {
  const Arrays arrays = {random(F32, {41, 150}), random(F32, {150}, 1), {F32, {41}}};
  expect_as_interpreted(by_rows("sum(w * v, axis = 1)", 19, 48), arrays, 1e-5, unlike_archs());
  expect_as_interpreted(by_rows("max(w - v, axis = 1)", 3, 16), arrays, 1e-5);
  expect_as_interpreted(by_rows("sum(tanh(w) * exp(v), axis = 1)", 16, 32), arrays, 1e-5);
  expect_as_interpreted(by_rows("sum(concat(v[16..32] * w[:, 0..16], w[:, 16..32], axis = 1), axis = 1)", 8, 32),
                        arrays, 1e-5);
}

TEST(CpuShortRows, SmallIntegersAreMultipliedInPairs) {
  const Arrays arrays = {of_any_bits(U8, {41, 150}), of_any_bits(I16, {150}), {I32, {41}}};
  const std::string nibbles =
      by_rows("sum((concat(w[:, 0..16] & 15, w[:, 16..32] >> 4, axis = 1) - 8) * v, axis = 1)", 21, 32);
  EXPECT_THAT(source_of(nibbles, arrays), HasSubstr("pmadd.wd"));
  std::vector<std::string> archs = unlike_archs();
  archs.push_back(runnable_archs().back());
  expect_as_interpreted(nibbles, arrays, 0, archs);
  // Each has a step that 16 bits would get wrong.
  for (const char* factor : {"(w << 8)", "(w * 515 >> 3)", "u8(w * 3)", "i8(w)", "(w - 200 >> 2)", "w[:, 0..1]"})
    expect_as_interpreted(by_rows(fmt::format("sum({} * v, axis = 1)", factor), 16, 64), arrays);
}

TEST(CpuThinProducts, AMatrixAlongKIsReadAsItLies) {
  const Arrays bytes = {of_any_bits(I8, {41, 150}), of_any_bits(I8, {150}), {I32, {41}}};
  expect_as_interpreted(by_rows("dot(w, v)", 16, 64), bytes);
  expect_as_interpreted(by_rows("dot(v, transpose(w))", 32, 32),
                        {random(BF16, {41, 150}), random(BF16, {150}), {F32, {41}}}, 1e-5);
  const auto stages = [](const std::string& text, Arrays arrays) {
    const Instance instance(text, arrays);
    return explain(instance.kernel, instance.binding.variant, {}, parse_target("cpu")).stages[0].program;
  };
  EXPECT_THAT(stages(by_rows("dot(w, v)", 16, 64), bytes), Not(HasSubstr("= dot")));
  EXPECT_THAT(stages(by_rows("dot(v, w)", 32, 32), bytes), HasSubstr("= dot"));
}

TEST(CpuReshapes, AShortLastAxisIsInterleaved) {
  const std::string text = R"(kernel fields(x: u32[N, 40], out nibbles: i32[N, 320], out bytes: u8[N, 160]) {
    parallel n in tiles(N, 3) {
      bytes[n, :] = bitcast(u8, x[n, :])
      nibbles[n, :] = bitcast(i4, bitcast(u8, x[n, :]))
    }
  })";
  expect_as_interpreted(text, {of_any_bits(U32, {5, 40}), {I32, {5, 320}}, {U8, {5, 160}}});
}

TEST(CpuStridedLoads, AFieldOfManyRecords) {
  const std::string text = R"(kernel field(x: f16[N, B, 9], out y: f32[N, B]) {
    parallel n in tiles(N, 16), b in tiles(B, 2) { y[n, b] = x[n - 1, b, 4] else 7 }
  })";
  expect_as_interpreted(text, {random(F16, {53, 5, 9}), {F32, {53, 5}}});
}

}  // namespace
}  // namespace kiln::cpu::testing
