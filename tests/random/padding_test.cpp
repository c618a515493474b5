// Seeded random programs whose tiles overhang their tensors. The reference knows only live positions: it is the same
// program with one tile of just the tensors' size, in the interpreter.

#include <fmt/core.h>

#include <random>

#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using RandomPadding = BackendTest;
KILN_ON_EVERY_BACKEND(RandomPadding);

constexpr int kResults = 3;  // of one program

constexpr const char* kHeading = R"(
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)
fn better((v1, i1), (v2, i2)) = where(v2 > v1 || (v2 == v1 && i2 < i1), (v2, i2), (v1, i1))
fn last(a, b) = b
fn small(x) = f32(x % 7 - 2)

// Each of these deals out the elements of a tile anew.
fn regrouped(x, EXACT) {
  if EXACT { return x }
  return permute(reshape(x, x.shape[0], 2, x.shape[1] / 2), 2, 0, 1)
}
fn flattened(x) = reshape(x, x.shape[0] * x.shape[1])
fn in_halves(op, x, EXACT) {
  if EXACT { return reduce(op, x) }
  return reduce(op, concat(x[:, x.shape[1] / 2..x.shape[1]], x[:, 0..x.shape[1] / 2], axis = 1))
}

kernel random<EXACT, BR, BC, COLUMNS>(x: i32[R, C], u: i32[R], v: i32[C], table: i32[9], out y: i32[3],
                                      out z: i32[3, R, C], inout bins: i32[3, 7]) {
)";

// No result depends on the size of a tile. `r` has one tile, and `c` has several.
class Writer {
 public:
  explicit Writer(std::uint64_t seed) : engine_(seed) {}

  int between(int lowest, int highest) { return lowest + static_cast<int>(engine_() % (highest - lowest + 1)); }

  std::string program() {
    std::string text = kHeading;
    for (int result = 0; result < kResults; ++result) {
      text += fmt::format("parallel r in tiles(R, BR) {{\nlet at = {}\n{}\n}}\n", result, statements());
    }
    return text + "}\n";
  }

 private:
  const char* pick(std::initializer_list<const char*> choices) { return choices.begin()[engine_() % choices.size()]; }

  // A tile of [r, c], or one that broadcasts to it.
  std::string term(int depth) {
    if (depth == 0) {
      return pick({"x[r, c]", "x[r, c]", "x[r, c - 1]", "x[r + 1, c + 2]", "u[r][:, None]", "v[c]", "i32(index(c))",
                   "i32(index(r))[:, None]", "table[x[r, c]]", "x[r, index(c)]", "3"});
    }
    const char* form =
        pick({"({0} + {1})", "({0} - {1} - 5)", "({0} * {1})", "abs({0})", "max({0}, {1})", "({0} | 9)",
              "where({0} > {1}, {0}, -4)", "transpose(transpose({0} + x[r, c]) * u[r] + 1)",
              "({0} - min({1} + x[r, c], axis = 0))", "cumsum({0} * x[r, c] - 1, axis = 0, reverse = true)",
              "i32(dot(small(u[r][:, None] - u[r]), small({0} + x[r, c])))"});
    const std::string a = term(depth - 1);
    return fmt::format(fmt::runtime(form), a, term(between(0, depth - 1)));
  }

  std::string tile() { return fmt::format("({} + x[r, c])", term(between(0, 2))); }

  std::string statements() {
    const int kind = between(0, 2);
    const char* op = std::array{"add", "max", "min"}[kind];
    const char* identity = std::array{"i32(0)", "i32(-2147483648)", "i32(2147483647)"}[kind];
    const char* form = pick({
        "var t = {none}\n{any} {{ t = {op}(t, reduce({op}, {a})) }}\ny[at] = t",
        "var t = {none}\n{any} {{ t = {op}(t, reduce({op}, reduce({op}, regrouped({a}, EXACT), axis = 0))) }}\ny[at] = "
        "t",
        "var t = {none}\n{any} {{ t = {op}(t, reduce({op}, flattened({a}))) }}\ny[at] = t",
        "var t = {none}\n{any} {{ t = {op}(t, in_halves({op}, {a}, EXACT)) }}\ny[at] = t",
        "var t = full(i32, {none}, BR, BC)\n{any} {{ t = {op}(t, {a}) }}\ny[at] = reduce({op}, t)",
        "var t = full(i32, {none}, 2, BR, BC)\n{any} {{ if c.start >= 0 {{ t[1] = {op}(t[1], {a}) }} }}\n"
        "y[at] = reduce({op}, t)",
        "var t = (full(i32, 1, BR), zeros(i32, BR))\n{forward} {{ t = affine(t, reduce(affine, ({a}, {b}), axis = 1)) "
        "}}\n"
        "y[at] = reduce(last, t[1])",
        "var t = (full(i32, -2147483648, BR), zeros(i64, BR))\n"
        "{any} {{ t = better(t, reduce(better, ({a}, index(c)), axis = 1)) }}\ny[at] = sum(t[1] + 1)",
        "var h = zeros(i32, BR)\n{forward} {{\nlet (_, s) = scan(affine, ({a}, {b}), axis = 1, init = (1, h))\n"
        "z[at, r, c] = s\nh = s[:, -1]\n}}\ny[at] = reduce({op}, h)",
        "var h = full(i32, 1, BR)\nfor c in reverse(tiles(C, BC)) {{\n"
        "let (_, s) = scan(affine, ({a}, {b}), axis = 1, init = (1, h), reverse = true)\nz[at, r, c] = s\nh = s[:, "
        "0]\n}}",
        "var t = zeros(f32, BR, BR)\n{any} {{ t += dot(small({a}), transpose(small({b}))) }}\n"
        "y[at] = reduce({op}, i32(t) - 3)",
        "{any} {{ atomic_{op}(bins[at, {a} % 7], {b}) }}",
        "{any} {{ z[at, r, C - 1 - (index(c) % C)] = {a} }}",
    });
    const char* loop = pick({"for c in tiles(C, BC)", "for c in tiles(C, BC)", "unroll for c in tiles(COLUMNS, BC)"});
    const std::string a = tile();
    const std::string b = tile();
    return fmt::format(fmt::runtime(form), fmt::arg("op", op), fmt::arg("none", identity), fmt::arg("forward", loop),
                       fmt::arg("any", between(0, 2) == 0 ? "for c in reverse(tiles(C, BC))" : loop), fmt::arg("a", a),
                       fmt::arg("b", b));
  }

  std::mt19937_64 engine_;
};

TEST_P(RandomPadding, ChangesNoResult) {
  const std::uint64_t count = GetParam() == "interpreter" ? 200 : 6;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    Writer writer(seed);
    const std::string program = writer.program();
    const int rows = writer.between(1, 8);
    const int columns = writer.between(1, 40);
    const auto results = [&](const std::string& backend, bool is_exact, int tile_rows, int tile_columns) {
      const auto numbers = [&](const Extents& extents) {
        return HostTensor(DType::I32, extents).randomize(seed, -9, 9);
      };
      const std::array outputs = {numbers({kResults}), numbers({kResults, rows, columns}), numbers({kResults, 7})};
      run_on(
          backend, program,
          {numbers({rows, columns}), numbers({rows}), numbers({columns}), numbers({9}), outputs[0], outputs[1],
           outputs[2], arg("EXACT", is_exact), arg("BR", tile_rows), arg("BC", tile_columns), arg("COLUMNS", columns)});
      return outputs;
    };
    SCOPED_TRACE(fmt::format("seed {}, {} x {}\n{}", seed, rows, columns, program.substr(program.find("parallel"))));
    const auto expected = results("interpreter", true, rows, columns);
    const auto actual = results(GetParam(), false, 8, seed % 2 == 0 ? 16 : 12);
    for (std::size_t i = 0; i < actual.size(); ++i) ASSERT_TRUE(matches(actual[i], expected[i].values()));
  }
}

}  // namespace
}  // namespace kiln::test
