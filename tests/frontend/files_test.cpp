// Files as people save them, imports, and the limits on what a program may ask for.

#include <fmt/core.h>

#include <filesystem>
#include <fstream>
#include <random>

#include "frontend/limits.h"
#include "tests/frontend/common.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;

const std::u16string kClean =
    u"// caf\u00E9 \U0001F525\nkernel k(out y: f32[1]) {\n\tparallel i in 0..1 {\n\t\ty[i] = 1\n\t}\n}\n";
const std::string kCleanUtf8 =
    "// caf\xC3\xA9 \xF0\x9F\x94\xA5\nkernel k(out y: f32[1]) {\n\tparallel i in 0..1 {\n\t\ty[i] = 1\n\t}\n}\n";

std::string with_line_ends(const std::string& text, const std::string& end) {
  std::string result;
  for (const char c : text) result += c == '\n' ? end : std::string(1, c);
  return result;
}

std::string utf16(const std::u16string& text, bool big_endian) {
  std::string bytes;
  for (const char16_t unit : text) {
    for (const int shift : {big_endian ? 8 : 0, big_endian ? 0 : 8}) bytes += static_cast<char>(unit >> shift);
  }
  return bytes;
}

TEST(Files, ReadTheSameHoweverTheyWereSaved) {
  for (const std::string& saved :
       {"\xEF\xBB\xBF" + kCleanUtf8, with_line_ends(kCleanUtf8, "\r\n"), with_line_ends(kCleanUtf8, "\r"),
        utf16(u"\uFEFF" + kClean, false), utf16(u"\uFEFF" + kClean, true), utf16(kClean, false), utf16(kClean, true)}) {
    EXPECT_EQ(Program::parse(saved).files()[0].text, kCleanUtf8);
  }
}

TEST(Files, MayHaveLatin1CommentsAndNoFinalNewline) {
  EXPECT_EQ(Program::parse("kernel k() {} // caf\xE9").files()[0].text, "kernel k() {} // caf\xEF\xBF\xBD");
  EXPECT_THAT(Program::parse("// caf\xE9\nkernel k() {}").kernel_names(), testing::ElementsAre("k"));
}

TEST(Files, InDamagedUtf16AreRefusedByName) {
  EXPECT_THAT(errors_in(utf16(kClean, false) + "x"), HasSubstr("a.kiln begins as UTF-16"));
  EXPECT_THAT(errors_in(utf16(kClean.substr(0, 9) + u"\n", true)), HasSubstr("a.kiln begins as UTF-16"));
}

TEST(Files, MayBeEmpty) { EXPECT_THAT(Program::parse("").kernel_names(), testing::IsEmpty()); }

TEST(Files, InTheManualAreRight) {
  std::ifstream manual(KILN_LANGUAGE_MANUAL);
  int examples = 0;
  for (std::string line; std::getline(manual, line);) {
    if (!line.starts_with("```kiln")) continue;
    std::string text;
    while (std::getline(manual, line) && !line.starts_with("```")) text += line + "\n";
    EXPECT_EQ(errors_in(text), "");
    ++examples;
  }
  EXPECT_GT(examples, 0);
}

class Imports : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::string write(const std::string& name, const std::string& text) const {
    const fs::path path = folder_ / u8"donn\u00E9es" / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path, std::ios::binary) << text;
    const std::u8string utf8 = path.generic_u8string();
    return {utf8.begin(), utf8.end()};
  }

  std::string errors(const std::string& text) const {
    return error_from([&] { Program::load(write("main.kiln", text)).check("k"); });
  }

 private:
  fs::path folder_ = fs::temp_directory_path() / fmt::format("kiln-imports-{}", std::random_device()());
};

const std::string kUser = "\nkernel k(out y: i32[1]) { parallel i in 0..1 { y[0] = f(SIZE) } }";

TEST_F(Imports, AreFoundFromTheImporterAndReadOnce) {
  write("base.kiln", "const SIZE = 20");
  write("sub/f.kiln", "import \"../base.kiln\"\nfn f(a) = a + SIZE + 2");
  const Program program = Program::load(
      write("main.kiln", "import \"sub/f.kiln\"\nimport \"./base.kiln\"\nimport \"lib:recurrence\"" + kUser));
  EXPECT_EQ(program.files().size(), 6U);
  EXPECT_THAT(program.kernel_names(), testing::ElementsAre("k"));
  EXPECT_THAT(ir::to_string(instantiate(program)), HasSubstr("i32 = 42"));
  write("base.kiln", "const SIZE = 0");
  EXPECT_EQ(ir::to_string(instantiate(Program::from_files(program.files()))), ir::to_string(instantiate(program)));
}

TEST_F(Imports, GiveWayToTheImportersNames) {
  write("f.kiln", "const SIZE = 1\nfn f(a) = a + SIZE");
  EXPECT_THAT(
      ir::to_string(instantiate(Program::load(write("main.kiln", "import \"f.kiln\"\nconst SIZE = 50" + kUser)))),
      HasSubstr("i32 = 51"));
}

TEST_F(Imports, AppearInErrors) {
  write("a.kiln", "\nimport \"b.kiln\"");
  write("b.kiln", "const SIZE = 1\nfn f(a) = nope");
  EXPECT_THAT(
      errors("import \"a.kiln\"" + kUser),
      AllOf(HasSubstr("b.kiln:2:11: error:"), HasSubstr("a.kiln:2:8: note:"), HasSubstr("main.kiln:1:8: note:")));
}

TEST_F(Imports, MayNotBeMissingCircularOrAmbiguous) {
  write("loop.kiln", "import \"main.kiln\"");
  write("one.kiln", "const SIZE = 1\nfn f(a) = a");
  write("two.kiln", "const SIZE = 2");
  EXPECT_THAT(errors("import \"none.kiln\""), AllOf(HasSubstr("main.kiln:1:8: error:"), HasSubstr("No such file")));
  EXPECT_THAT(errors("import \".\""), HasSubstr("it is a folder"));
  EXPECT_THAT(errors("import \"lib:gem\""), HasSubstr("did you mean `gemm`?"));
  EXPECT_THAT(errors("import \"loop.kiln\""), HasSubstr("imports itself"));
  EXPECT_THAT(errors("import \"one.kiln\"\nimport \"two.kiln\"" + kUser), HasSubstr("`SIZE` is defined in both"));
}

TEST(Limits, OnImports) {
  std::vector<SourceFile> chain;
  std::vector<SourceFile> star(1, {"main", ""});
  for (int i = 0; i < limits::kFiles; ++i) {
    chain.push_back({std::to_string(i), fmt::format("import \"{}\"", i + 1)});
    star.push_back({std::to_string(i), ""});
    star[0].text += fmt::format("import \"{}\"\n", i);
  }
  EXPECT_THAT(error_from([&] { Program::from_files(chain); }), HasSubstr("nested more than 32 deep"));
  EXPECT_THAT(error_from([&] { Program::from_files(star); }), HasSubstr("may have 256 files"));
}

TEST(Limits, OnSize) { EXPECT_THAT(errors_in(std::string(limits::kSourceBytes + 1, ' ')), HasSubstr("4 MiB")); }

TEST(Limits, OnNamesAndFunctions) {
  EXPECT_EQ(errors_in("kernel " + std::string(300, 'k') + "() {}"), "");
  EXPECT_THAT(errors_in("kernel " + std::string(2000, 'k') + "() {}"), HasSubstr("at most 1024 bytes"));
  EXPECT_THAT(errors_in("fn f(" + repeated("_,", 257) + ") = 0"), HasSubstr("at most 256 parameters"));
}

TEST(Limits, OnNesting) {
  constexpr int kDeep = 50000;
  for (const std::string& statement :
       {"let a = " + repeated("(", kDeep), "let a = " + repeated("-", kDeep) + "1",
        "let a = j" + repeated("[None]", kDeep), "let a = " + repeated("ids[0] else ", kDeep),
        "let " + repeated("(", kDeep), repeated("if true {", kDeep), repeated("if false {} else ", kDeep) + "{}"}) {
    const std::string errors = errors_in(in_kernel(statement));
    EXPECT_THAT(errors, HasSubstr("nested more than 128 deep"));
    EXPECT_LT(errors.size(), 1000U);
  }
  EXPECT_EQ(errors_in(in_kernel("let a = " + repeated("-(", 60) + "j" + repeated(")", 60))), "");
}

TEST(Limits, ALongSumIsNotDeep) {
  EXPECT_EQ(occurrences(ir_of(in_kernel("y[m, j] = j" + repeated(" + j", 20000))), "= add"), 20000);
}

// g0 is the identity, and each later function has `body` with the one before it for `{0}`.
std::string tower(int height, const char* body) {
  std::string text = "fn g0(a) = a\n";
  for (int i = 1; i <= height; ++i)
    text += fmt::format("fn g{}(a) = {}\n", i, fmt::format(fmt::runtime(body), fmt::format("g{}", i - 1)));
  return text + in_kernel(fmt::format("let a = g{}(1)", height));
}

TEST(Limits, OnInlining) {
  EXPECT_EQ(errors_in(tower(60, "{0}(a) + 1")), "");
  EXPECT_THAT(errors_in(tower(1000, "{0}(a)")), HasSubstr("nested more than 64 deep"));
  EXPECT_THAT(errors_in(tower(60, "- - - - - - - - - -{0}(a)")), HasSubstr("nested more than 384 deep"));
  EXPECT_THAT(errors_in(tower(60, "{0}({0}(a))")), HasSubstr("passes the limit"));
  EXPECT_THAT(errors_in(tower(60, "{0}((a, a))")), HasSubstr("at most 256 items"));
}

TEST(Limits, OnUnrolling) {
  EXPECT_THAT(errors_in(in_kernel("unroll for i in 0..1000000000000 {}")), HasSubstr("at most 65536 copies"));
  EXPECT_THAT(errors_in(in_kernel("unroll for a in 0..60000 { unroll for b in 0..60000 {} }")),
              HasSubstr("passes the limit"));
}

TEST(Limits, OnTiles) {
  for (const char* tile :
       {"iota(1 << 40)", "zeros(f32, 65536, 65536, 65536, 65536)", "iota(4096)[:, None] * iota(4096)",
        "x[span(0, 4096), span(0, 4096)]", "dot(zeros(f32, 4096, 1), zeros(f32, 1, 4096))"}) {
    EXPECT_THAT(errors_in(in_kernel(std::string("let a = ") + tile)), HasSubstr("at most 4194304 elements")) << tile;
  }
}

TEST(Limits, OnParametersAndCandidates) {
  std::string constants;
  for (int i = 0; i < 40; ++i) constants += fmt::format("C{} = [1, 2, 3],", i);
  EXPECT_THAT(errors_in("kernel k<" + constants + ">() {}"), HasSubstr("more than 4096 combinations"));
  EXPECT_THAT(errors_in("kernel k(" + repeated("a: f32,", 65) + ") {}"), HasSubstr("at most 64"));
}

// Whatever is done to a program, the answer is IR that verifies or an `Error`.
TEST(Robustness, MangledProgramsAreAcceptedOrRefused) {
  const std::vector<std::string> pieces = {"(",      ")",     "[",        "]",     "{",     "}",    ",",      ":",
                                           "..",     "=",     "-",        "0",     "1.5",   "None", "\n",     "\"",
                                           " else ", " l ",   " m ",      " f32 ", " M ",   " a ",  "(1, 2)", " if ",
                                           " var ",  " for ", " return ", "\xFF",  ".shape"};
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): seeded
  int accepted = 0;
  for (const char* name : {"lib:gemm", "lib:recurrence", "lib:cumsum"}) {
    const std::string original = Program::load(name).files()[0].text;
    for (int trial = 0; trial < 1500; ++trial) {
      std::string text = original;
      for (auto edits = 1 + random() % 2; edits > 0; --edits) {
        const std::size_t at = random() % text.size();
        const std::size_t length = random() % 3;
        text.replace(at, length, pieces[random() % pieces.size()]);
      }
      const std::string errors = errors_in(text);
      accepted += errors.empty() ? 1 : 0;
      const bool is_in_a_call = errors.starts_with("lib:") && errors.find("\na.kiln:") != std::string::npos;
      ASSERT_TRUE(errors.empty() || errors.starts_with("a.kiln:") || is_in_a_call) << text << errors;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace kiln::test
