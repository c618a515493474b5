// Seeded random programs whose output shares memory with their input, against the same programs on separate tensors.

#include <fmt/core.h>

#include <random>

#include "compiler/analysis/in_place.h"
#include "compiler/interpreter/interpret.h"
#include "jit/kernel_source.h"
#include "runtime/launch/binding.h"
#include "tests/support/backend.h"

namespace kiln::test {
namespace {

using RandomAliasing = BackendTest;
KILN_ON_EVERY_BACKEND(RandomAliasing);

/// How a `parallel` is written. In the orders of loops, a race shows as a wrong result.
enum class Order : std::uint8_t { Parallel, Forward, Backward };

/// Writes kernels in which no two iterations store to one place, and whose loads are mostly of that place.
class AliasingProgram {
 public:
  AliasingProgram(std::uint64_t seed, Order order) : random_(seed), order_(order) {
    width_ = pick({4, 6, 16});
    text = "kernel k(x: f32[R, L], inout y: f32[R, L]) {\n";
    for (int blocks = pick({1, 1, 1, 1, 2}); blocks > 0; --blocks) add_block();
    text += "}\n";
  }

  std::string text;

 private:
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[random_() % choices.size()];
  }

  void open(const std::string& line) {
    text += line + " {\n";
    ++depth_;
  }

  void open_for(const char* index, const std::string& range) {
    open(fmt::format("for {} in {}({})", index, pick({"", "reverse"}), range));
  }

  void open_parallel(const std::string& rows, const char* index, const std::string& range) {
    if (order_ == Order::Parallel) return open(fmt::format("parallel r in {}, {} in {}", rows, index, range));
    const char* direction = order_ == Order::Backward ? "reverse" : "";
    open("parallel _ in 0..1");
    open(fmt::format("for r in {}({})", direction, rows));
    open(fmt::format("for {} in {}({})", index, direction, range));
  }

  // Leaves a span `r` of rows and a span `c` of columns.
  void open_loops() {
    const std::string rows = fmt::format("tiles(R, {})", pick({1, 2, 3}));
    const std::string columns = fmt::format("tiles(L, {})", width_);
    switch (random_() % 5) {
      case 0: return open_parallel(rows, "c", columns);
      case 1: open_parallel(rows, "_", "0..1"); return open_for("c", columns);
      case 2:
        open_parallel(rows, "p", "0..3");
        text += "let share = cdiv(L, 3)\n";
        return open_for("c", fmt::format("tiles(p * share, min((p + 1) * share, L), {})", width_));
      case 3:
        open_parallel(rows, "p", fmt::format("0..cdiv(L, {})", 2 * width_));
        open(pick({"unroll for j in 0..2", "for j in 0..2", "for j in reverse(0..2)"}));
        text += fmt::format("let c = span((2 * p + j) * {0}, {0})\n", width_);
        return;
      default: open_parallel(rows, "c", columns); return open_for("_", pick({"0..1", "0..2", "0..R / 4"}));
    }
  }

  std::string load() {
    if (random_() % 2 == 0) return "x[r, c]";
    const char* rows = pick({"r", "r", "r", "r", "r", "r + 1", "r - 1", "r - r.start"});
    const char* columns = pick({"c", "index(c)", "c.start + W - 1 - iota(W)", "c + 1", "c - 1", "c + W", "c - W",
                                "c + 2 * W", "L - 1 - index(c)", "c - c.start"});
    return fmt::format("x[{}, {}]", rows, columns);
  }

  void add_block() {
    open_loops();
    text += fmt::format("let W = {}\nvar v = {}\n", width_, load());
    for (int count = pick({0, 1, 2}); count > 0; --count) {
      const bool is_conditional = random_() % 3 == 0;
      const std::string statement = random_() % 3 == 0 ? "y[r, c] = v - 1" : "v = v * 2 + " + load();
      text += is_conditional ? fmt::format("if c.start % 3 == 0 {{ {} }} else {{ v += {} }}\n", statement, load())
                             : statement + "\n";
    }
    text += pick({"y[r, c] = v + 1\n", "y[r, c] = v + 1\n", "atomic_add(y[r, c], v)\n"});
    for (; depth_ > 0; --depth_) text += "}\n";
  }

  std::mt19937_64 random_;
  Order order_;
  int width_ = 0;
  int depth_ = 0;
};

constexpr std::int64_t kRows = 7;
constexpr std::int64_t kColumns = 44;

HostTensor random_memory(std::int64_t count) {
  return HostTensor(DType::F32, {count}).fill([](At at) { return static_cast<double>(at.i * 37 % 101); });
}

HostTensor copy_of(const HostTensor& tensor) {
  return HostTensor(tensor.type(), tensor.extents()).fill(tensor.values());
}

/// Runs the text with no protection from aliasing: `y` starts as `x` does, and is the same memory if `in_place`.
std::vector<double> interpreted(const std::string& text, bool in_place) {
  const KernelSource kernel_source(Program::parse(text), "");
  const HostTensor y = random_memory(kRows * kColumns).view_of({kRows, kColumns}, {kColumns, 1});
  const HostTensor x = in_place ? y : copy_of(y);
  const Binding binding = bind_arguments(kernel_source.signature, std::vector<Argument>{x.view(), y.view()});
  ir::interpret(kernel_source.reference(binding.variant), binding.call);
  return y.values();
}

TEST(InPlaceAnalysis, CallsSafeOnlyWhatIsAndMostOfThat) {
  int safe = 0;
  int harmless = 0;
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const std::string text = AliasingProgram(seed, Order::Parallel).text;
    const std::string forward = AliasingProgram(seed, Order::Forward).text;
    const std::vector<double> expected = interpreted(forward, false);
    const bool is_harmless = interpreted(forward, true) == expected &&
                             interpreted(AliasingProgram(seed, Order::Backward).text, true) == expected;
    const bool is_safe = is_safe_in_place(KernelSource(Program::parse(text), "").first_candidate({}), 0, 1);
    EXPECT_TRUE(is_harmless || !is_safe) << text;
    safe += is_safe ? 1 : 0;
    harmless += is_harmless ? 1 : 0;
  }
  EXPECT_GT(safe, harmless * 3 / 5);
  EXPECT_GT(safe, 20);
}

TEST_P(RandomAliasing, GivesWhatSeparateTensorsGive) {
  struct Placement {
    Extents strides;
    std::int64_t offset;
  };
  const Placement same = {{kColumns, 1}, 0};
  const std::vector<Placement> others = {{{kColumns, 1}, 4},
                                         {{1, kRows}, 0},
                                         {{-kColumns, -1}, kRows * kColumns - 1},
                                         {{2 * kColumns, 2}, 1},
                                         {{0, 1}, 9}};
  for (std::uint64_t seed = 0; seed < 16; ++seed) {
    const std::string text = AliasingProgram(seed, Order::Parallel).text;
    const Placement& placement = seed % 3 == 2 ? others[seed / 3 % others.size()] : same;
    const HostTensor memory = random_memory(2 * kRows * kColumns);
    const HostTensor x = memory.view_of({kRows, kColumns}, placement.strides, placement.offset);
    const HostTensor y = memory.view_of({kRows, kColumns}, same.strides);
    const HostTensor expected = copy_of(y);
    run_on("interpreter", text, {copy_of(x), expected});
    run(text, {x, y});
    EXPECT_TRUE(matches(y, expected.values())) << "seed " << seed << "\n" << text;
  }
}

}  // namespace
}  // namespace kiln::test
