#include "frontend/syntax/habits.h"

#include <fmt/core.h>

#include <array>

#include "frontend/syntax/diagnostics.h"

namespace kiln::syntax {
namespace {

struct Row {
  Habit kind;
  std::string_view words;  // between spaces
  std::string_view advice;
};

using enum Habit;
constexpr auto kHabits = std::to_array<Row>({
    {Keyword, " and ", "write `a && b`"},
    {Keyword, " or ", "write `a || b`"},
    {Keyword, " not ", "write `!a`"},
    {Keyword, " is ", "`has(t)` tells whether an optional tensor is there"},
    {Keyword, " as ", "a conversion is a call, as in `f16(x)`"},
    {Keyword, " if ? ", "`where(condition, a, b)` chooses between values"},
    {Keyword, " elif ", "write `else if`"},
    {Keyword, " def ", "write `kernel` or `fn`"},
    {Keyword, " lambda ", "write `fn(a, b) = a + b`"},
    {Keyword, " pass ", "a block may be empty"},
    {Name, " range static_range ", "write `lo..hi`, `step(lo..hi, 2)`, or `tiles(lo, hi, B)` for spans of B"},
    {Name, " arange ", "write `iota(n)`, or `index(s)` for the indices of a span"},
    {Name, " True False ", "write `true` or `false`"},
    {Name, " tl triton torch np jnp math ", "built-in functions have no prefix, as in `exp(x)`"},
    {Name, " program_id num_programs threadIdx blockIdx ", "`parallel i in 0..N` names the iterations"},
    {Name, " load store ", "a subscript loads or stores, as in `y[i] = x[i]`"},
    {Name, " maximum minimum fmax fmin ", "write `max(a, b)` or `min(a, b)`"},
    {Name, " matmul mm ", "write `dot(a, b)`"},
    {Name, " trans ", "write `transpose(x)`"},
    {Name, " cat ", "write `concat(a, b, axis = k)`"},
    {Name, " ones ones_like zeros_like ", "write `full(f32, 1, x.shape)` or `zeros(f32, x.shape)`"},
    {Name, " expand_dims unsqueeze ", "write `x[:, None]`"},
    {Name, " associative_scan ", "write `scan(op, xs, axis = k)`"},
    {Name, " rand randn randint ", "write `uniform`, `normal` or `random_bits`, of a seed and a counter"},
    {Name, " float double half float16 bfloat16 float32 float64 ", "the floats are `f16`, `bf16`, `f32` and `f64`"},
    {Name, " int long int8 uint8 int16 uint16 int32 uint32 int64 uint64 ", "the integers are `i8` to `u64`"},
    {Name, " atomic_xchg ", "write `atomic_exchange(t[i], v)`"},
    {Name, " inline_asm_elementwise ", R"(write `asm("sm_80", "text", portable, x)`)"},
    {Name, " gather take_along_axis ", "a subscript gathers, as in `x[positions]`"},
    {Name, " nan ", "write `inf - inf`"},
    {Member, " T mT t ", "write `transpose(x)`"},
    {Member, " to astype cast type float half ", "a conversion is a call, as in `f16(x)`"},
    {Member, " view ", "write `reshape(x, 2, -1)` or `bitcast(T, x)`"},
    {Member, " size ndim numel ", "write `x.shape[0]` or `len(x.shape)`"},
    {Member, " unsqueeze ", "write `x[:, None]`"},
    {Label, " mask boundary_check ",
     "spans from `tiles` need no mask, and an index of -1 is neither loaded nor stored"},
    {Label, " other padding_option ", "write `x[i] else v`"},
    {Label, " dim ", "write `axis = k`"},
    {Label, " keep_dims keepdim ", "write `keepdims = true`"},
    {Label, " dtype out_dtype ", "the type comes first, as in `zeros(f32, 8)`, or converts, as in `f32(x)`"},
    {Label, " input_precision allow_tf32 ", R"(write `precision = "tf32"` or `precision = "f32"`)"},
    {Label, " acc ", "write `acc += dot(a, b)`"},
});

}  // namespace

std::string advice(Habit kind, std::string_view word, const std::vector<std::string_view>& known) {
  for (const Row& row : kHabits) {
    if (row.kind == kind && row.words.find(fmt::format(" {} ", word)) != std::string_view::npos)
      return fmt::format("; {}", row.advice);
  }
  return suggest(word, known);
}

}  // namespace kiln::syntax
