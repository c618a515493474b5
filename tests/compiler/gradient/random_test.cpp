// Seeded random programs, against finite differences. `KILN_RANDOM_FIRST` and `KILN_RANDOM_COUNT` choose the seeds.

#include <fmt/core.h>

#include <cstdlib>
#include <random>

#include "tests/compiler/gradient/finite_differences.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

// Each value is a [BR, BC] tile over the spans `r` and `c`. In a pattern, `@` stands for an earlier one.
class Writer {
 public:
  explicit Writer(std::uint64_t seed) : random_(seed) {}

  Differentiable write() {
    text_ = fmt::format("const BR = {}\nconst BC = {}\n", pick({"1", "3", "4"}), pick({"4", "6", "8"}));
    text_ +=
        "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
        "fn shaped(v) = v + zeros(f64, BR, BC)\n"
        "kernel k(x: f64[R, C], z: f64[R, C], w: f64[C], m: f64[C, C], s: f64[], out y: f64[R, C], out u: f64[R]) {\n"
        "scratch t: f64[R, C]\n";
    const bool has_two = below(3) == 0;
    if (has_two) write_parallel("t");
    has_scratch_ = has_two;
    write_parallel("y");
    std::vector<std::string> left_out;
    for (const char* name : {"dx", "dz", "dw", "dm", "du"}) {
      if (below(5) == 0) left_out.emplace_back(name);
    }
    return {text_ + "}\n", {{"R", 1 + below(7)}, {"C", 1 + below(19)}}, {}, left_out};
  }

 private:
  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>(random_() % count); }
  std::string pick(const std::vector<std::string>& choices) { return choices[below(choices.size())]; }

  std::string filled(std::string pattern) {
    for (std::size_t at = 0; (at = pattern.find('@')) != std::string::npos;) pattern.replace(at, 1, pick(names_));
    return pattern;
  }

  void define(const std::string& keyword, const std::string& pattern) {
    const std::string name = fmt::format("v{}", count_++);
    text_ += fmt::format("{} {} = shaped({})\n", keyword, name, filled(pattern));
    names_.push_back(name);
  }

  std::string load() {
    if (has_scratch_ && below(2) == 0) return pick({"t[r, c]", "t[r + 1, c - 2]", "t[0, c]"});
    return pick({"x[r, c]", "z[r, c]", "w[c]", "s[]", "x[r, c - 1]", "z[r, c] else s[]", "x[r, 0][:, None]",
                 "z[r.start / 2, c]", "w[index(c) * 3 % C]", "x[R - 1 - index(r), c]"});
  }

  std::string expression(bool is_outermost) {
    if (is_outermost && is_chained_ && below(4) == 0) {
      return pick({"sum(@, axis = 1, across = c)[:, None] / C", "max(@, axis = 0, across = r)",
                   "sin(cumsum(@, axis = 1, across = c))",
                   "scan(affine, (sin(@), @), axis = 0, across = r, reverse = true)[1]"});
    }
    return pick({load(),
                 load(),
                 "@ + @",
                 "@ * sin(@)",
                 "@ - tanh(@)",
                 "@ / (2 + cos(@))",
                 "sqrt(1 + exp(sin(@)))",
                 "max(@, @ + 0.1)",
                 "where(z[r, c] > 0, sqrt(z[r, c]) * @, @)",
                 "sum(@, axis = 0) / 3",
                 "max(@, axis = 1)[:, None]",
                 "mean(@)",
                 "cumsum(@, axis = 1, reverse = true) / 4",
                 "scan(affine, (sin(@), @), axis = 1)[1]",
                 "scan(min, @, axis = 0)",
                 "reduce(mul, cos(@), axis = 1)[:, None]",
                 "dot(@, m[c, c]) / 4",
                 "dot(dot(@, transpose(sin(@))), sin(@)) / 8",
                 "flip(where(live(c), @, 0.5))",
                 "exp(sin(@) - max(sin(@), axis = 1)[:, None])"});
  }

  void write_block(const std::string& head, const std::string& own, const std::string& variable, int depth) {
    const std::size_t outer = names_.size();
    text_ += head + " {\n";
    if (!own.empty()) define("let", own);
    write_statements(depth + 1);
    text_ += filled(fmt::format(
        fmt::runtime(pick({"{0} += @ / 4\n", "{0} = sin({0} + @)\n", "{0} = max({0}, @ - 0.01)\n"})), variable));
    if (head.starts_with("for") && below(5) == 0) text_ += "if s[] * 0 + z[r.start, 0] > 0.3 { break }\n";
    text_ += "}\n";
    names_.resize(outer);
  }

  void write_statements(int depth) {
    for (std::int64_t left = depth == 0 ? 3 + below(4) : below(3); left > 0; --left) {
      if (depth >= 2 || below(4) != 0) {
        define("let", expression(depth == 0));
        continue;
      }
      define("var", "@");
      const std::string variable = names_.back();
      switch (below(4)) {
        case 0: write_block(pick({"if x[r.start, c.start] > 0", "if c.start > r.start"}), "", variable, depth); break;
        case 1:
          write_block(pick({"for j in tiles(C, 4)", "for j in tiles(c.start + 2, 4)"}), "dot(x[r, j], m[j, c]) / 4",
                      variable, depth);
          break;
        case 2:
          write_block(pick({"for j in 0..3", "for j in reverse(0..r.start)"}), "z[j, c] * w[j]", variable, depth);
          break;
        default: write_block("for j in 0..i64(abs(z[r.start, 0]) * 4)", "x[r, c + j]", variable, depth);
      }
    }
  }

  void write_parallel(const std::string& output) {
    is_chained_ = below(3) != 0;
    text_ += is_chained_ ? "parallel r in tiles(R, BR), c in tiles(C, BC) {\n"
                         : "parallel r in tiles(R, BR) { for c in tiles(C, BC) {\n";
    names_.clear();
    define("let", "x[r, c]");
    define("let", load());
    write_statements(0);
    text_ += filled(fmt::format("{}[r, c] = {} + sin(@)\n", output, names_.back()));
    if (below(4) == 0) text_ += filled(output + "[r, c] *= cos(@)\n");
    if (below(3) == 0) text_ += filled("if c.start == 0 { u[r] = sum(@, axis = 1) }\n");
    text_ += is_chained_ ? "}\n" : "} }\n";
  }

  std::mt19937_64 random_;
  std::string text_;
  std::vector<std::string> names_;
  int count_ = 0;
  bool has_scratch_ = false;
  bool is_chained_ = false;
};

std::uint64_t setting(const char* name, std::uint64_t usual) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr ? std::stoull(text) : usual;
}

using RandomGradients = BackendTest;
KILN_ON_EVERY_BACKEND(RandomGradients);

// Each back end takes seeds of its own.
TEST_P(RandomGradients, MatchFiniteDifferences) {
  const std::vector<std::string> all = backends();
  const auto first = setting("KILN_RANDOM_FIRST", 1000 * (std::ranges::find(all, GetParam()) - all.begin()));
  const std::uint64_t count = setting("KILN_RANDOM_COUNT", GetParam() == "interpreter" ? 200 : 10);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    Differentiable problem = Writer(seed).write();
    problem.has_tape = seed % 2 == 1;
    EXPECT_TRUE(matches_finite_differences(GetParam(), problem)) << "seed " << seed;
  }
}

}  // namespace
}  // namespace kiln::test
