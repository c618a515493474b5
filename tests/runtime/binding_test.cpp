#include "runtime/launch/binding.h"

#include <random>
#include <set>

#include "runtime/abi/evaluate_formula.h"
#include "tests/runtime/fixtures.h"
#include "tests/runtime/signatures.h"

#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif

namespace kiln::test {
namespace {

using testing::ElementsAre;
using Arguments = std::vector<Argument>;

constexpr std::uint64_t kA = 1 << 20;
constexpr std::uint64_t kB = 2 << 20;
constexpr std::uint64_t kC = 3 << 20;

std::string refusal(const Signature& signature, const Arguments& arguments) {
  return error_of([&] { bind_arguments(signature, arguments); });
}

Binding bound(const Signature& signature, const Arguments& arguments) { return bind_arguments(signature, arguments); }

/// Takes any two tensors of these ranks, and writes the second.
Signature copy_signature(int rank_in, int rank_out) {
  const auto names = [](char letter, int rank) {
    std::vector<std::string> result;
    for (int axis = 0; axis < rank; ++axis) result.push_back(letter + std::to_string(axis));
    return result;
  };
  SignatureBuilder builder("copy");
  builder.constant("T").constant("U").tensor("x", "T", names('X', rank_in));
  return builder.tensor("y", "U", names('Y', rank_out), Access::Out).signature;
}

Binding bound_input(const View& x) { return bound(copy_signature(x.extents.size(), 0), {x, at(16, {})}); }

TEST(Binding, FindsSizesTypesAndStrides) {
  const Binding binding =
      bound(gemm_signature(), {at(kA, {100, 24}, {}, DType::BF16), arg("C", at(kC, {100, 7}, {}, DType::BF16)),
                               at(kB, {24, 7}, {1, 24}, DType::BF16), arg("BM", 64)});
  EXPECT_THAT(std::span(binding.call.sizes).first(3), ElementsAre(100, 24, 7));
  EXPECT_THAT(binding.sizes.sizes, ElementsAre(104, 24, 7));
  EXPECT_THAT(binding.variant.constants, ElementsAre(Constant(DType::BF16), Constant(std::int64_t{64})));
  EXPECT_THAT(binding.variant.tensors,
              ElementsAre(TensorFacts{true, 1, Alignment::Whole}, TensorFacts{true, 0, Alignment::Whole},
                          TensorFacts{true, 1, Alignment::Element}));
  EXPECT_EQ(binding.call.arguments[2].value, kC);
  EXPECT_EQ(binding.call.arguments[2].strides[0], 7);
  EXPECT_TRUE(binding.variant.compact);
}

TEST(Binding, NamesTheArgumentAtFault) {
  const View a = at(kA, {4, 8});
  const View b = at(kB, {8, 2});
  const View c = at(kC, {4, 2});
  const float constant[8] = {};
  const std::vector<std::pair<Arguments, std::string>> cases = {
      {{a, b}, "gemm: argument `C` is missing"},
      {{a, absent, c}, "argument `B` is missing"},
      {{a, b, c, c}, "too many arguments: it takes 3 (A, B, C)"},
      {{a, b, c, arg("B", b)}, "`B` is given twice"},
      {{a, b, c, arg("BN", 1)}, "no parameter `BN`; it takes <T, BM>(A, B, C)"},
      {{a, 1.5, c}, "`B` must be a tensor, and is 1.5"},
      {{a, at(kB, {9, 2}), c}, "`B` has shape [9, 2] and must be [K, N], where K is 8, from argument `A`"},
      {{a, at(kB, {8}), c}, "`B` has shape [8] and must be [K, N]"},
      {{a, at(kB, {8, -2}), c}, "`B` has a negative extent"},
      {{a, at(kB, {8, 2}, {1}), c}, "`B` has 2 axes and 1 strides"},
      {{a, at(kB, {8, 2}, {}, DType::F16), c}, "`B` holds f16, but T is f32, from argument `A`"},
      {{a, b, c, arg("T", DType::F16)}, "`A` holds f32, but T is f16, as the caller set it"},
      {{a, b, c, arg("T", 3)}, "`T` cannot be 3"},
      {{a, b, c, arg("BM", a)}, "`BM` cannot be a tensor"},
      {{a, b.on(cuda(1)), c}, "`B` is on cuda:1, but `A` is on cpu"},
      {{a, at(0, {8, 2}), c}, "`B` has a null address"},
      {{a, at(kB + 2, {8, 2}), c}, "`B` holds f32, so its address must be a multiple of 4"},
      {{a, at(kB, {8, 2}, {INT64_MIN, 1}), c}, "`B` is larger than any memory"},
      {{at(kA, {INT64_MAX, 8}), b, c}, "`A` is larger than any memory"},
      {{a, b, view(constant, {4, 2})}, "`C` is written, and is read-only"},
  };
  for (const auto& [arguments, message] : cases) EXPECT_THAT(refusal(gemm_signature(), arguments), says(message));
}

TEST(Binding, ConvertsScalarsThatFit) {
  SignatureBuilder builder("f");
  const Signature signature =
      builder.constant("T").scalar("n", "u8").scalar("eps", "f32", 0.5).scalar("alpha", "T", 2.0).signature;
  const Binding binding = bound(signature, {200, arg("T", DType::I32)});
  EXPECT_EQ(binding.call.arguments[0].value, 200U);
  EXPECT_EQ(to_double(DType::F32, binding.call.arguments[1].value), 0.5);
  EXPECT_EQ(binding.call.arguments[2].value, 2U);
  EXPECT_EQ(to_double(DType::F32, bound(signature, {1e2, 3}).call.arguments[1].value), 3);
  EXPECT_THAT(bound(signature, {1}).variant.constants, ElementsAre(Constant(DType::F32)));
  for (const Argument& bad : Arguments{256, -1, 1.5, UINT64_MAX, DType::U8, at(kA, {})}) {
    EXPECT_THAT(refusal(signature, {bad}), says("`n` is a scalar of type u8, and cannot be"));
  }
  EXPECT_THAT(refusal(signature, {1, arg("alpha", UINT64_MAX)}), says("`alpha`", "i64"));
}

TEST(Binding, CompileTimeValuesTakeTheKindOfTheirDefault) {
  const Signature signature =
      SignatureBuilder("f").constant("CAUSAL", false).constant("SCALE", 1.0).constant("N").signature;
  EXPECT_THAT(bound(signature, {arg("CAUSAL", 1), arg("SCALE", 2), arg("N", 3U)}).variant.constants,
              ElementsAre(Constant(true), Constant(2.0), Constant(std::int64_t{3})));
  EXPECT_THAT(refusal(signature, {}), says("`N` has no value", "-D N="));
  EXPECT_THAT(refusal(signature, {arg("CAUSAL", 2)}), says("`CAUSAL` cannot be 2"));
}

TEST(Binding, AnAbsentTensorAsksNothingOfTheCaller) {
  const Signature signature = SignatureBuilder("f").constant("T").constant("N").tensor("z?", "T", {"M", "N"}).signature;
  const Binding binding = bound(signature, {absent});
  EXPECT_FALSE(binding.variant.tensors[0].present);
  EXPECT_EQ(binding.call.sizes[0], 0);
  EXPECT_EQ(bound(signature, {}).variant, binding.variant);
  EXPECT_EQ(bound(signature, {at(kA, {2, 16})}).variant.constants[1], Constant(std::int64_t{16}));
}

TEST(Binding, ChecksExpressionsOnceAllSizesAreKnown) {
  Signature signature = SignatureBuilder("f").tensor("half", "f32", {"L"}).tensor("x", "f32", {"L"}).signature;
  Formula& formula = signature.formula;
  const Expr length = formula.input({Input::Kind::Size, 0});
  const Expr remainder = formula.apply(ScalarOp::Mod, length, formula.integer(2));
  signature.parameters[0].extents[0] = {
      Extent::Kind::Expression, formula.apply(ScalarOp::Div, length, formula.integer(2)),
      formula.apply(ScalarOp::Eq, DType::Bool, {remainder, formula.integer(0)}), "L / 2"};
  EXPECT_EQ(bound(signature, {at(kA, {4}), at(kB, {8})}).call.sizes[0], 8);
  EXPECT_THAT(refusal(signature, {at(kA, {5}), at(kB, {8})}), says("`half`", "L / 2 is 4"));
  EXPECT_THAT(refusal(signature, {at(kA, {4}), at(kB, {9})}), says("`half`", "does not divide exactly"));
}

TEST(Facts, AreTheBestThatAreTrue) {
  using enum Alignment;
  struct Case {
    const char* what;
    View view;
    int unit_axis;
    Alignment alignment;
  };
  for (const Case& c : std::vector<Case>{
           {"dense", at(kA, {3, 8}), 1, Whole},
           {"padded rows", at(kA, {3, 7}, {8, 1}), 1, Rows},
           {"off by one element", at(kA + 4, {3, 8}), 1, Element},
           {"odd rows", at(kA, {3, 7}), 1, Element},
           {"a pitch of 514", at(kA, {3, 512}, {514, 1}), 1, Element},
           {"broadcast", at(kA, {3, 8}, {0, 1}), 1, Element},
           {"backwards", at(kA, {3, 8}, {-8, 1}), 1, Element},
           {"every other", at(kA, {3, 8}, {16, 2}), -1, Element},
           {"one odd row", at(kA, {1, 1001}), 1, Rows},
           {"one row that says it is a column", at(kA, {1, 8}, {1, 1}), 1, Whole},
           {"one column", at(kA, {64, 1}), 0, Whole},
           {"a column of a matrix", at(kA, {64, 1}, {8, 99}), 1, Rows},
           {"one element", at(kA, {1, 1}), 1, Rows},
           {"empty", at(0, {0, 8}), 1, Element},
           {"no axes", at(kA, {}), -1, Element},
       }) {
    SCOPED_TRACE(c.what);
    const Binding binding = bound_input(c.view);
    EXPECT_EQ(binding.variant.tensors[0].unit_axis, c.unit_axis);
    EXPECT_EQ(binding.variant.tensors[0].alignment, c.alignment);
    for (int axis = 0; axis < c.view.extents.size(); ++axis) {
      const std::int64_t stride = binding.call.arguments[0].strides[axis];
      EXPECT_TRUE(axis == c.unit_axis ? stride == 1 : c.alignment == Element || (stride > 0 && stride % 4 == 0));
    }
  }
}

TEST(Facts, LargeStridesAndSizesAreNotCompact) {
  EXPECT_FALSE(bound_input(at(kA, {3, 16}, {1 << 30, 1}, DType::I8)).variant.compact);
  EXPECT_FALSE(bound_input(at(kA, {1 << 30})).variant.compact);
  EXPECT_TRUE(bound_input(at(kA, {1, (1 << 30) - 1}, {INT64_MAX, 1})).variant.compact);
}

TEST(Facts, SizesRoundUpToFourBits) {
  std::vector<std::int64_t> classes;
  for (const int size : {0, 1, 7, 15, 16, 17, 100, 2304, 4096, 4097}) classes.push_back(size_class_of(size));
  EXPECT_THAT(classes, ElementsAre(0, 1, 7, 15, 16, 18, 104, 2304, 4096, 4608));
}

TEST(Facts, ASizeThatFillsTheDeviceIsNotRoundedPastThat) {
  std::vector<std::int64_t> classes;
  for (const int size : {0, 16, 65, 67, 128, 129, 132, 133, 264, 1056}) classes.push_back(size_class_of(size, 132));
  EXPECT_THAT(classes, ElementsAre(0, 16, 66, 72, 128, 132, 132, 144, 264, 1152));
}

TEST(Overlap, TheVerySameViewIsAFact) {
  const View x = at(kA, {8, 8});
  const auto same_as = [&](const Arguments& arguments) {
    std::vector<int> result;
    for (const TensorFacts& facts : bound(gemm_signature(), arguments).variant.tensors) result.push_back(facts.same_as);
    return result;
  };
  EXPECT_THAT(same_as({x, x, x}), ElementsAre(-1, 0, 0));
  EXPECT_THAT(same_as({at(kB, {8, 8}), x, x}), ElementsAre(-1, -1, 1));
  EXPECT_THAT(same_as({x, x, at(kC, {8, 8})}), ElementsAre(-1, -1, -1));
}

bool is_copied(const View& x, const View& y) {
  const Signature signature = copy_signature(x.extents.size(), y.extents.size());
  return CheckedCall(signature, Arguments{x, y}).overlapped[0];
}

TEST(Overlap, OfAnyOtherKindMakesACopyOfTheInput) {
  EXPECT_TRUE(is_copied(at(kA, {4, 8}), at(kA + 4, {4, 8})));
  EXPECT_TRUE(is_copied(at(kA, {8, 8}), at(kA, {8, 8}, {1, 8})));
  EXPECT_TRUE(is_copied(at(kA, {8}, {}, DType::I32), at(kA, {8})));
  EXPECT_FALSE(is_copied(at(kA, {8}), at(kA, {8})));
}

TEST(Overlap, OfOutputsIsRefused) {
  const Signature signature = copy_signature(2, 2);
  EXPECT_THAT(refusal(signature, {at(kA, {4, 8}), at(kB, {4, 8}, {0, 1})}), says("`y`", "overlap", "[0, 1]"));
  EXPECT_THAT(refusal(signature, {at(kA, {4, 8}), at(kB, {4, 8}, {7, 1})}), says("`y`", "overlap"));
  EXPECT_THAT(refusal(signature, {at(kA, {4, 8}), at(kB, {3, 4}, {3, 2})}), says("`y`", "overlap"));

  for (const Access access : {Access::Out, Access::InOut}) {
    SignatureBuilder two("two");
    two.tensor("p", "f32", {"N"}, access).tensor("q", "f32", {"N"}, Access::Out);
    EXPECT_THAT(refusal(two.signature, {at(kA, {4}), at(kA, {4})}), says("`p` and `q` overlap"));
    EXPECT_EQ(refusal(two.signature, {at(kA, {1 << 20}, {2}), at(kA + 4, {1 << 20}, {4})}), "(no error)");
  }
}

TEST(Overlap, LargeSlicesOfOneBufferAreJudgedExactly) {
  const auto columns = [](int first) { return at(kA + 4 * first, {64, 100000, 1536}, {307200000, 3072, 1}); };
  EXPECT_FALSE(is_copied(columns(0), columns(1536)));
  EXPECT_TRUE(is_copied(columns(0), columns(1535)));
}

std::multiset<std::uint64_t> bytes_of(const View& v) {
  std::multiset<std::uint64_t> bytes;
  for (int i = 0; i < v.extents[0]; ++i) {
    for (int j = 0; j < v.extents[1]; ++j) {
      const std::int64_t offset = (i * v.strides[0] + j * v.strides[1]) * size_of(v.type);
      for (int k = 0; k < size_of(v.type); ++k) bytes.insert(reinterpret_cast<std::uintptr_t>(v.data) + offset + k);
    }
  }
  return bytes;
}

TEST(Overlap, AgreesWithCountingBytes) {
  std::mt19937 random(7);
  const auto pick = [&](int low, int high) { return low + static_cast<int>(random() % (high - low + 1)); };
  const auto random_view = [&] {
    const DType type = pick(0, 1) == 0 ? DType::I16 : DType::F32;
    return at(kA + pick(0, 40) * size_of(type), {pick(1, 4), pick(1, 4)}, {pick(-12, 12), pick(-5, 5)}, type);
  };
  const Signature signature = copy_signature(2, 2);
  for (int trial = 0; trial < 5000; ++trial) {
    const View x = random_view();
    const View y = random_view();
    const auto read = bytes_of(x);
    const auto written = bytes_of(y);
    const bool repeats = std::ranges::any_of(written, [&](auto byte) { return written.count(byte) > 1; });
    const bool meets = std::ranges::any_of(written, [&](auto byte) { return read.contains(byte); });
    ASSERT_EQ(refusal(signature, {x, y}) != "(no error)", repeats) << "trial " << trial;
    if (!repeats && read != written) {
      ASSERT_EQ(is_copied(x, y), meets) << "trial " << trial;
    }
  }
}

TEST(Formulas, ShortCutsAgreeWithTheLanguagesArithmetic) {
  using enum ScalarOp;
  Formula formula;
  const Expr a = formula.input({Input::Kind::Size, 0});
  const Expr b = formula.input({Input::Kind::Size, 1});
  for (const ScalarOp op : {Add, Sub, Mul, Div, CeilDiv, Min, Max}) formula.apply(op, a, b);
  for (const DType type : {DType::I32, DType::U32, DType::F64}) formula.apply(Convert, type, {a});
  const std::array<std::int64_t, 9> edges = {INT64_MIN, -36, -1, 0, 1, 5, INT32_MAX, 1LL << 31, INT64_MAX};
  for (const Bits x : edges) {
    for (const Bits y : edges) {
      FormulaValues values(formula);
      values.evaluate([&](const Input& input) { return input.index == 0 ? x : y; });
      for (Expr i = 2; i < formula.nodes.size(); ++i) {
        ASSERT_EQ(values[i], evaluate(formula.nodes[i].op, formula.nodes[i].type, DType::I64, x, y)) << i;
      }
    }
  }
}

TEST(Views, ComeFromPointersOfEveryType) {
  std::int16_t shorts[2];
  const BF16 halves[2] = {};
  unsigned long long words[2];
  EXPECT_EQ(view(shorts, {2}).type, DType::I16);
  EXPECT_EQ(view(halves, std::vector<std::size_t>{2}).type, DType::BF16);
  EXPECT_EQ(view(words, {sizeof(char), 2}).type, DType::U64);
  EXPECT_THAT(error_of([&] { view(shorts, std::vector<int>(9, 1)); }), says("at most 8 axes"));
}

TEST(Views, ComeFromDLPack) {
#if __has_include(<dlpack/dlpack.h>)
  std::int64_t shape[] = {3, 5};
  std::int64_t strides[] = {1, 3};
  DLTensor tensor{reinterpret_cast<void*>(kA), {kDLROCM, 1}, 2, {kDLBfloat, 16, 1}, shape, strides, 32};
  const Binding binding = bound(copy_signature(2, 0), {tensor, at(kB, {}).on(hip(1))});
  EXPECT_EQ(binding.device, hip(1));
  EXPECT_EQ(binding.call.arguments[0].value, kA + 32);
  EXPECT_EQ(binding.variant.tensors[0].unit_axis, 0);
  EXPECT_EQ(binding.variant.constants[0], Constant(DType::BF16));
  tensor.strides = nullptr;
  EXPECT_EQ(view(tensor).strides.size(), 0);
  tensor.dtype = {kDLComplex, 64, 1};
  EXPECT_THAT(error_of([&] { view(tensor); }), says("no element type"));
#else
  GTEST_SKIP() << "this machine has no DLPack header";
#endif
}

}  // namespace
}  // namespace kiln::test
