// Programs that must fail, each with its message, and programs that deserve a warning.

#include <fmt/core.h>

#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

struct Mistake {
  const char* text;
  const char* message;
};

void expect_one_error(const std::string& text, const char* message) {
  const std::string errors = errors_in(text);
  EXPECT_THAT(errors, HasSubstr(message)) << text;
  EXPECT_EQ(occurrences(errors, ": error: "), 1) << errors;
}

void expect_in_files(std::initializer_list<Mistake> mistakes) {
  for (const Mistake& mistake : mistakes) expect_one_error(mistake.text, mistake.message);
}

void expect_in_blocks(std::initializer_list<Mistake> mistakes) {
  for (const Mistake& mistake : mistakes) expect_one_error(in_kernel(mistake.text), mistake.message);
}

TEST(Errors, GiveKilnsSpellingOfAHabit) {
  expect_in_blocks({
      {"if j > 0 and j < 3 {}", "write `a && b`"},
      {"if not has(z) {}", "write `!a`"},
      {"if j > 0 {} elif j < 3 {}", "write `else if`"},
      {"let a = 1 if j > 0 else 2", "`where(condition, a, b)`"},
      {"let a = j ** 2", "`pow(x, y)`"},
      {"let a = half[:, :].T", "write `transpose(x)`"},
      {"let a = x[m, j].to(f16)", "as in `f16(x)`"},
      {"let a = x[m, j].sum()", "write `sum(x)`"},
      {"for i in range(4) {}", "write `lo..hi`"},
      {"let a = tl.exp(1.0)", "have no prefix"},
      {"let a = x[m, j, mask = live(m)]", "need no mask"},
      {"let a = sum(x[m, j], dim = 0)", "write `axis = k`"},
      {"if z != None {}", "`has(t)`"},
  });
}

TEST(Errors, OfRecordsAndInnerFunctions) {
  expect_in_blocks({
      {"let a = (b = 1, 2)", "a record names all of its items"},
      {"let a = (b = 1, b = 2)", "has `b` twice"},
      {"let a = (b = 1, c = 2).d", "the record `(b, c)` has no field `d`"},
      {"var a = (b = 1, c = 2)\na = (c = 1, b = 2)", "the same fields in the same order"},
      {"let a = reduce(fn(p, _) = (c = p.c, b = p.b), (b = iota(2), c = iota(2)))", "the same fields"},
      {"var a = 1\nfn f() = a\nlet b = f()", "`a` is a `var` from outside this `fn`"},
      {"let a = reduce(fn(p, q) = p + q + j, iota(4))", "`j` is a run-time value from outside the `op`"},
      {"let f = fn(g) = g(g)\nlet a = f(f)", "nested more than 64 deep"},
      {"fn f(a = 1, b) = a", "have defaults come last"},
  });
}

TEST(Errors, InThePreludeStandAtTheCall) {
  EXPECT_EQ(errors_in(in_kernel("let a = sort(iota(4), axis = 1)")),
            "a.kiln:3:9: error: in `sort`: the tile has no such axis\nlet a = sort(iota(4), axis = 1)\n        ^");
  expect_in_blocks({
      {"let a = popcount(1.5)", "in `popcount`: it counts the bits of integers"},
      {"let a = uniform(0.5, j)", "must be integers"},
      {"let a = argmax(j)", "a scalar has none"},
      {"let a = argmux(iota(4))", "did you mean `argmax`?"},
      {"let a = _ones(j)", "unknown name `_ones`"},
      {"y[0..8, j] = sort(concat(x[m, j], iota(4)))", "give it a value first"},
  });
}

TEST(Errors, OfNamesAreFoundInFunctionsThatNothingCalls) {
  expect_in_files({
      {"fn f(a) = a + b\nkernel k() {}", "unknown name `b`"},
      {"fn f(a) { for i in 0..a { let b = i }\nreturn b }\nkernel k() {}", "unknown name `b`"},
  });
  EXPECT_EQ(errors_in("fn f((a, _), t) { fn g(b = a) = mean(b.c)\nfor i in 0..2 { t[i] = g() } }\nkernel k() {}"), "");
}

TEST(Errors, ShowTheLineWithACaret) {
  EXPECT_EQ(errors_in(in_kernel("\tlet a = iota(3) + iota(4)")),
            "a.kiln:3:18: error: the shapes [3] and [4] do not broadcast together\n"
            "\tlet a = iota(3) + iota(4)\n"
            "\t                ^");
}

TEST(Errors, ComeAsAListWithRanges) {
  using Point = SourceRange::Point;
  std::vector<std::pair<Point, Point>> ranges;
  try {
    Program::parse(in_kernel("print(\"\xC3\xA9\", nope)\nlet a = iota(1,\n  2)"), "a.kiln").check("k");
  } catch (const SourceError& error) {
    for (const Diagnostic& one : error.diagnostics) ranges.emplace_back(one.range.begin, one.range.end);
  }
  EXPECT_THAT(ranges, ElementsAre(std::pair(Point{3, 12}, Point{3, 16}), std::pair(Point{5, 3}, Point{5, 4})));
}

TEST(Errors, CountColumnsInCharacters) {
  EXPECT_THAT(errors_in(in_kernel("print(\"\xC3\xA9t\xC3\xA9\", q)")),
              AllOf(HasSubstr(":3:14:"), HasSubstr("\n             ^")));
}

TEST(Errors, ComeSeveralInARunAndDoNotCascade) {
  const std::string errors = errors_in(in_kernel("let a = nope\nlet b = a + 1\ny[m, j] = b\nx[m, j] = 0\nn[m] = 0.5"));
  EXPECT_THAT(errors, AllOf(HasSubstr(":3:9:"), HasSubstr(":6:1:"), HasSubstr(":7:1:")));
  EXPECT_EQ(occurrences(errors, ": error: "), 3);
}

TEST(Errors, OfSyntaxComeSeveralInARun) {
  const std::string errors =
      errors_in(in_kernel("let = 1\nlet a = 2\nif a { let b = ) }\n") + "\nfn f( = 1\nconst 3 = 4");
  EXPECT_THAT(errors, AllOf(HasSubstr(":3:5:"), HasSubstr(":5:16:"), HasSubstr(":9:7:"), HasSubstr(":10:7:")));
  EXPECT_EQ(occurrences(errors, ": error: "), 4) << errors;
}

TEST(Errors, StopAtTwenty) {
  const std::string errors = errors_in(in_kernel(repeated("let a = nope\n", 5000)));
  EXPECT_EQ(occurrences(errors, ": error: "), 20);
  EXPECT_THAT(errors, HasSubstr("stopped after 20 errors"));
}

TEST(Errors, GiveTheChainOfCalls) {
  EXPECT_THAT(errors_in("fn inner(v) = v << 1\nfn outer(v) = inner(v)\n" + in_kernel("y[m, j] = outer(x[m, j])")),
              AllOf(HasSubstr("a.kiln:1:17: error: `<<` takes integers"),
                    HasSubstr("a.kiln:2:15: note: in `inner`, called here"),
                    HasSubstr("a.kiln:5:11: note: in `outer`, called here")));
}

TEST(Errors, InCharacters) {
  expect_in_blocks({
      {"let a\xC2\xA0= 1", "a non-breaking space (U+00A0)"},
      {"let a = 1 \xE2\x80\x93 2", "a dash (U+2013)"},
      {"let a\xE2\x80\x8B = 1", "invisible space (U+200B)"},
      {"let caf\xC3\xA9 = 1", "unexpected character U+00E9"},
      {"print(\"a\xE2\x80\x9D)", "closed by a curly quote"},
      {"print(\"a)", "no closing `\"`"},
      {"print(\"\\q\")", "escapes are"},
      {"# it's a comment", "a comment starts with `//`"},
      {"/* old */", "a comment starts with `//`"},
      {"let a = 1.0f", "`1.0f` is not a number"},
      {"let a = 0x", "`0x` is not a number"},
      {"let a = 18446744073709551616", "does not fit in 64 bits"},
      {"let a = 1e999", "does not fit in 64 bits"},
  });
  EXPECT_THAT(errors_in(in_kernel("print(\xE2\x80\x9Chi\xE2\x80\x9D)")), HasSubstr("a curly quote (U+201C)"));
  EXPECT_THAT(errors_in(in_kernel("print(\x93hi\x94)")), HasSubstr("not UTF-8, such as a curly quote"));
  EXPECT_THAT(errors_in(std::string("ELF\0\0\0", 6)), HasSubstr("not a text file"));
}

TEST(Errors, InSyntax) {
  expect_in_files({
      {"kernal k() {}", "expected `kernel`, `fn`, `const` or `import`, but found `kernal`"},
      {"kernel k() {", "1:12: error: this `{` is not closed"},
      {"kernel k(x: f32[N]", "this `(` is not closed"},
      {"kernel k<B = []>() {}", "cannot be empty"},
      {"kernel k(x) {}", "expected `:`, but found `)`"},
      {"fn f(x: f32) = x", "its parameters have no types"},
      {"const A =", "expected an expression, but found the end of the file"},
      {"import other", "a file's name in quotes"},
      {"fn f(x) = x\nconst f = 1", "`f` is defined twice"},
      {"kernel k() {}\nkernel k() {}", "`k` is defined twice"},
  });
  expect_in_blocks({
      {"let a = (1 + 2\nlet b = 3", "3:9: error: this `(` is not closed"},
      {"let a = 1 let b = 2", "expected the end of the statement"},
      {"let a = 1\n  - 2", "cannot start with an operator"},
      {"let a = 0 < j < 5", "comparisons do not chain"},
      {"let a: f32 = 1", "takes the type of its value"},
      {"let a = if j > 0 { 1 } else { 2 }", "`if` is a statement"},
      {"let a = iota(8)[0:4]", "a part of one is `lo..hi`"},
      {"let a = j else 3", "straight after a load"},
      {"j + 1", "is not used"},
      {"fro i in 0..3 {}", "did you mean `for`?"},
      {"for a in 0..3, b in 0..3 {}", "nest the loops"},
      {"assert j > 0, 3", "a message in quotes"},
  });
}

TEST(Errors, InParameters) {
  expect_in_files({
      {"kernel k(x: f23[N]) {}", "unknown name `f23`; did you mean `f32`?"},
      {"kernel k(x: f32[N], x: f32) {}", "two parameters are called `x`"},
      {"kernel k(B: f32[B]) {}", "`B` is the name of a parameter"},
      {"kernel k<B = [8, 16]>(x: f32[B]) {}", "`B` has candidates"},
      {"kernel k<B = [8, 16]>(x: f32[2 * B]) {}", "`B` has candidates"},
      {"kernel k(x: f32[N + 1]) {}", "unknown name `N`"},
      {"kernel k(x: f32[-1]) {}", "a size cannot be `-1`"},
      {"kernel k(x: f32[1.5]) {}", "a size must be an integer scalar"},
      {"kernel k(x: f32[1, 1, 1, 1, 1, 1, 1, 1, 1]) {}", "at most 8 axes"},
      {"kernel k(out a: f32) {}", "a scalar cannot be written"},
      {"kernel k(a: f32?) {}", "a scalar cannot be optional"},
      {"kernel k(a: i32 = 0.5) {}", "does not become `i32` by itself"},
      {"kernel k(a: u8 = 256) {}", "`256` does not fit in `u8`"},
      {"kernel k(x: f32[N] = 0) {}", "a tensor has no default"},
      {"kernel k<T = 3>(x: T[N]) {}", "`T` must be a type, but is `3`"},
      {"kernel k<A = (1, 2)>() {}", "a default must be a type or a number"},
  });
}

TEST(Errors, InTheKernelsOwnBody) {
  expect_in_files({
      {"kernel k(x: i32[N]) { let a = x[0] }", "cannot load here"},
      {"kernel k(x: i32[N]) { parallel i in 0..x[0] {} }", "cannot load here"},
      {"kernel k() { let a = iota(4) }", "cannot make a tile here"},
      {"kernel k(n: i32) { parallel i in 0..n, j in 0..i {} }", "`i` is an index of the same `parallel`"},
      {"kernel k() { parallel i in 0..2, i in 0..2 {} }", "`i` names two indices"},
      {"kernel k(n: i32) { parallel i in n {} }", "expected a range"},
      {"kernel k(n: i32) { for i in 0..n {} }", "a `for` stands inside a `parallel`"},
      {"kernel k(n: i32) { if n > 0 { parallel i in 0..n {} } }", "inside a run-time `if`"},
      {"kernel k() { var a = 0; parallel i in 0..2 { a += 1 } }", "declared outside the `parallel`"},
      {"kernel k(n: i32) { assert n > 0 }", "use `require`"},
      {"kernel k<B = 3>() { require B % 2 == 0, \"B is even\" }", "1:21: error: B is even (with B = 3)"},
      {"kernel k<B = [3, 5]>() { require B > 9 }", "`B > 9` must hold (with B = 3; none of the 2 candidates"},
      {"fn f(a) = f(a)\nkernel k() { let a = f(1) }", "`f` uses itself"},
      {"const A = B\nconst B = A\nkernel k() { let a = A }", "`A` uses itself"},
      {"fn f(a, b) = a\nkernel k() { let a = f(1) }", "`f` takes 2 arguments, not 1"},
      {"fn f((a, b)) = a\nkernel k() { let a = f(1) }", "expected a tuple of 2"},
      {"fn f() = n\nkernel k(n: i32) { let a = f() }", "unknown name `n`"},
  });
}

TEST(Errors, InStatements) {
  expect_in_blocks({
      {"let total = 1; let b = totl", "unknown name `totl`; did you mean `total`?"},
      {"let a = sofplus(1)", "did you mean `softplus`?"},
      {"let a = 1; a = 2", "only a `var` can"},
      {"if j > 0 { let a = 1 }\nlet b = a", "unknown name `a`"},
      {"var a = 0; a += x[0, 0]", "does not become `i64` by itself"},
      {"var a = 0.0; a += x[m, 0]", "a value of shape [4] does not fit `a`, whose shape is []"},
      {"var a = m", "must be a number or a tile, but is a span"},
      {"let (a, b) = (1, 2, 3)", "expected a tuple of 2 here, but the value is a tuple of 3"},
      {"let _ = 1; let a = _", "cannot be read"},
      {"y = 1", "a store names a part of the tensor"},
      {"exp(j) = 1", "only a `var` or a part of a tensor"},
      {"exp(x[m, j])", "the result of `exp` is not used"},
      {"if x[m, j] > 0 {}", "`where(c, a, b)` selects by element"},
      {"if j {}", "must be a `bool` scalar"},
      {"unroll for i in 0..N {}", "known at compile time"},
      {"for i in 0..1.5 {}", "must be an integer scalar"},
      {"for i in tiles(N, j) {}", "known at compile time"},
      {"for i in tiles(N, 0) {}", "must be 1 or more"},
      {"parallel i in 0..2 {}", "cannot be inside another"},
      {"require j, \"no\"", "must be `bool`"},
      {"scratch t: f32[4]", "the kernel's own body"},
      {"return 1", "`return` gives a value in a `fn`"},
      {"print(j)", "takes a string first"},
  });
}

TEST(Errors, InLoadsAndStores) {
  expect_in_blocks({
      {"let a = x[m]", "`x` has rank 2"},
      {"let a = x[m, :]", "`:` needs a compile-time size, and axis 1 of `x`"},
      {"let a = x[m, -1]", "does not wrap"},
      {"let a = x[m, 0.5]", "an index must be an integer"},
      {"let a = x[iota(3), iota(4)]", "the shapes [3] and [4]"},
      {"let a = x[0..N, 0]", "compile-time bounds"},
      {"let a = x[m * 2, 0]", "`index(s)` gives its indices"},
      {"let a = x[m + iota(4), 0]", "must be an integer scalar"},
      {"let a = x + 1", "a subscript loads from it"},
      {"let a = ids[m] else -inf", "does not become `i32`"},
      {"let a = iota(4)[0] else 1", "`else` follows a load from a tensor"},
      {"let a = m.end", "has no `end`"},
      {"let a = z[m]", "`z` may be absent"},
      {"x[m, j] = 1", "`x` is an input"},
      {"n[m] = x[m, j]", "write `i32(...)`"},
      {"y[m, j] = iota(5)", "a value of shape [5] does not fit this part of `y`, whose shape is [4]"},
      {"atomic_add(y, 1)", "as in `atomic_add(t[i], v)`"},
      {"atomic_max(ids[m], 1)", "`ids` is an input"},
  });
  expect_in_files({{"kernel k(inout y: f16[1]) { parallel i in 0..1 { atomic_min(y[0], 1) } }", "`y` holds `f16`"}});
}

TEST(Errors, InNumbers) {
  expect_in_blocks({
      {"let a = ids[m] + s", "cannot mix `i32` and `u32`"},
      {"let a = ids[m] + 3000000000", "`3000000000` does not fit in `i32`"},
      {"let a = s + -1", "`-1` does not fit in `u32`"},
      {"let a = x[m, j] * 1e40", "does not fit in `f32`"},
      {"let a = -18446744073709551615", "does not fit in `i64`"},
      {"let a = x[m, j] & 1", "`&` takes integers"},
      {"let a = cdiv(1.5, 2)", "`cdiv` takes integers"},
      {"let a = j && true", "`&&` takes `bool`"},
      {"let a = !j", "`~` works on bits"},
      {"let a = where(j, 1, 2)", "must be `bool`"},
      {"let a = bitcast(i16, x[0, j])", "`f32` has 32 bits and `i16` has 16"},
      {"let a = bitcast(i64, iota(3))", "one `i64` takes 2 of `i32`"},
      {"let a = f32(1, 2)", "too many arguments for `f32(x)`"},
      {"let a = j(1)", "cannot be called"},
  });
}

TEST(Errors, InTiles) {
  expect_in_blocks({
      {"let a = zeros(f32, N)", "known at compile time, but is a run-time `i64`"},
      {"let a = zeros(4, 4)", "`type` of `zeros` must be a type"},
      {"let a = zeros(f32, 2, 2, 2, 2, 2)", "at most 4 axes"},
      {"let a = iota(4)[4]", "position 4 is outside an extent of 4"},
      {"let a = (1, 2)[j]", "known at compile time"},
      {"let a = iota(4)[x[0, j]]", "a position in a tile must be an integer"},
      {"var a = iota(4)\na[iota(2)] = 0", "a scatter goes into a tensor"},
      {"let a = [1, iota(2)]", "must have one shape"},
      {"let a = []", "from 1 to 256 items"},
      {"let a = reshape(iota(6), -1, 4)", "6 elements do not divide by the other extents, 4"},
      {"let a = reshape(iota(6), -1, -1)", "only one extent can be -1"},
      {"let a = sum(half[:, :], axis = (1, -1))", "axis 1 is named twice"},
      {"let a = iota(4)[2..2]", "is empty"},
      {"let a = iota(4)[2..5]", "outside an extent of 4"},
      {"let a = iota(4)[0, 0]", "cannot take 2 indices"},
      {"let a = transpose(iota(4))", "swaps the last two axes"},
      {"let a = permute(half[:, :], 0, 0)", "named twice"},
      {"let a = reshape(iota(6), 4, 2)", "cannot reshape [6] to [4, 2]"},
      {"let a = concat(half[:, :], half[0..2, :], axis = 1)", "the shapes [8, 8] and [2, 8]"},
      {"let a = dot(half[:, :], half[0..2, :])", "these are [8, 8] and [2, 8]"},
      {"let a = dot(half[:, :], half[:, :] * 2)", "these hold `f16` and `f32`"},
      {"let a = dot(i32(half[:, :]), i32(half[:, :]))", "8-bit integers"},
      {"let a = dot(half[:, :])", "`dot(a, b, precision)` is missing `b`"},
      {"let a = sum(iota(4), axis = 1)", "no axis 1 in a tile of rank 1"},
      {"let a = sum(iota(4), axes = 0)", "did you mean `axis`?"},
      {"let a = sum(j, axis = 0)", "a scalar has none"},
  });
}

TEST(Errors, InScans) {
  expect_in_blocks({
      {"let a = scan(3, iota(4), axis = 0)", "`op` must be"},
      {"let a = scan(add, half[:, :])", "needs `axis"},
      {"let a = scan(add, iota(4), axis = 0, exclusive = true)", "needs an `init`"},
      {"let a = scan(add, iota(4), axis = 0, init = (1, 2))", "does not match the elements"},
      {"let a = cumsum(half[:, :], axis = 0, init = iota(3))", "shape [3] does not fit"},
      {"let a = cumsum(iota(4), axis = 0, reverse = j > 0)", "known at compile time"},
      {"let a = cumsum(iota(4), axis = 0, across = j)", "a span of the enclosing `parallel`"},
      {"let a = cumsum(iota(4), axis = 0, across = span(0, 4))", "a span of the enclosing `parallel`"},
      {"let a = cumsum(iota(5), axis = 0, across = m)", "extent of 4, and the scanned axis one of 5"},
      {"let a = sum(iota(5), across = m)", "extent of 4, and the reduced axis one of 5"},
      {"let a = max(zeros(f32, 4, 4), across = m)", "needs `axis = ...` here"},
      {"if j > 0 { let a = min(iota(4), across = m) }", "a reduction with `across` cannot be inside"},
      {"for i in 0..2 { let a = cumsum(iota(4), axis = 0, across = m) }", "cannot be inside a `for`"},
      {"if j > 0 { let a = cumsum(iota(4), axis = 0, across = m) }", "a run-time `if`"},
  });
  const std::string scan = in_kernel("let a = scan(f, iota(4), axis = 0)");
  expect_one_error("fn f(a, b) = (a, b)\n" + scan, "but gives a tuple of 2");
  expect_one_error("fn f(a, b) = a + iota(2)\n" + scan, "cannot make a tile in the `op`");
  expect_one_error("fn f(a, b) = a * 0.5\n" + scan, "does not become `i32`");
}

std::vector<std::string> warnings_in(const std::string& statements) {
  std::vector<std::string> texts;
  for (const Diagnostic& warning : Program::parse(in_kernel(statements), "a.kiln").check("k"))
    texts.push_back(to_string(warning));
  return texts;
}

TEST(Warnings, ForAnOutputThatIsNeverStored) {
  EXPECT_THAT(warnings_in("n[m] = 1"), ElementsAre(HasSubstr("the output `y` is never stored")));
}

TEST(Warnings, ForAnAtomicIntoWhatNothingCleared) {
  EXPECT_THAT(warnings_in("atomic_add(y[m, 0], 1)"), ElementsAre(HasSubstr("nothing clears `y`")));
  EXPECT_THAT(warnings_in("y[m, j] = 0; atomic_add(y[m, j], 1); atomic_add(n[m], 1)"), IsEmpty());
}

TEST(Warnings, NoneInTheLibrary) {
  EXPECT_THAT(library_names(), Not(IsEmpty()));
  for (const std::string& name : library_names()) {
    const Program program = Program::load("lib:" + name);
    for (const std::string& kernel : program.kernel_names()) EXPECT_THAT(program.check(kernel), IsEmpty());
  }
}

TEST(Errors, OfExits) {
  expect_in_blocks({
      {"break", "`break` belongs in a `for` or a `while`"},
      {"fn f() { continue }\nfor i in 0..2 { f() }", "`continue` belongs in"},
      {"while true { print(\"\") }", "this loop never ends"},
      {"while iota(2) > 0 {}", "the condition of `while` must be a `bool` scalar"},
      {"fn f(n) { if n > 0 { return 1 } }\nlet a = f(N)", "this `return` may be passed by"},
      {"fn f(n) { if n > 0 { return (1, 2) }; return 1 }\nlet a = f(N)", "gives a tuple of 2, and a later one `1`"},
      {"fn f(n) { if n > 0 { return f32 }; return f16 }\nlet a = f(N)", "each gives tiles or tuples of them"},
      {"for i in step(0..4, -1) {}", "a step is 1 or more"},
  });
}

TEST(Errors, OfFormatsAndViews) {
  expect_in_files({
      {"kernel k(out y: i4[N]) { parallel i in 0..N { y[i] = 1 } }", "takes a span of even extent"},
      {"kernel k() { scratch t: u4[3] }", "needs a last axis of even length"},
      {"kernel k(x: u8[N, 3]) { let v = bitcast(f16, x) }", "one `f16` takes 2 of `u8`"},
      {"kernel k(x: u8[6]) { let v = reshape(x, 4, -1) }", "do not hold just its elements"},
      {"kernel k(x: u8[N]) { parallel i in 0..2 { let v = reshape(x, i, -1) } }", "make it outside the `parallel`"},
      {"kernel k() { scratch t: u8[4]; let v = bitcast(f32, t) }", "scratch has no views"},
      {"kernel k(inout y: f32[1]) { parallel i in 0..2 { atomic_or(y[0], 1) } }", "takes 32- and 64-bit integers"},
      {"kernel k(inout y: i32[1]) { parallel i in 0..2 { atomic_cas(y[0], 1) } }", "`atomic_cas(t[i], expected, v)`"},
      {"kernel k<fn act>() {}", "has one default"},
      {"kernel k<fn act = 3>() {}", "`act` takes a function or `None`"},
  });
  expect_in_blocks({
      {R"(let a = dot(zeros(f32, 2, 2), zeros(f32, 2, 2), precision = "high"))", R"(is "f32" or "tf32")"},
      {"let a = dot_scaled(zeros(f16, 2, 8), zeros(f32, 2, 3), zeros(f16, 8, 2), None)", "for blocks of B"},
  });
}

TEST(Errors, AssemblyCannotLeaveItsStatement) {
  const auto expect = [](const char* target, const char* text, const char* message) {
    expect_one_error(in_kernel(fmt::format(R"(let a = asm("{}", "{}", abs, f32(N)))", target, text)), message);
  };
  expect("sm_999", "abs.f32 $0, $1;", "is no target");
  expect("sm_80", "abs.f32 $0, $2;", "its operands are $0 to $1");
  expect("sm_80", "abs.f32 $0, $1; } {", "closes nothing");
  expect("sm_80", "abs.f32 $0, $1; /*", "`/` has no place");
  expect("sm_80", R"(abs.f32 $0, $1;\"); exit(\")", "`\"` has no place");
  expect("sm_80", "abs.f32 $0, $1", "ends with `;`");
  expect("sm_80", "{ @p exit; }", "and not `exit`");
  expect("sm_80", ".global .b32 x;", "and not `.global`");
  expect("sm_80", "mov.b32 %r1, $1;", "`%` has no place");
  expect("gfx942", "s_endpgm", "and not `s_endpgm`");
  expect("gfx942", "v_label : .text", "and not `v_label`");
  expect("gfx11", "v_mov_b32 v7, $1", "cannot name the register `v7`");
  expect_in_blocks({{R"(let a = asm("cuda", "mov.b32 $0, 1;", 1, j))", "needs the `fn` that defines it"}});
}

}  // namespace
}  // namespace kiln::test
