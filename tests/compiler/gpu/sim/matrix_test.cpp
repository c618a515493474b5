// The matrix instructions, and the ones that load and store their fragments.

#include <fstream>
#include <sstream>

#include "compiler/gpu/sim/fragments.h"
#include "tests/compiler/gpu/sim/matrix_instructions.h"
#include "tests/compiler/gpu/sim/outcome.h"

namespace kiln::gpu {
namespace {

using enum ScalarOp;
using enum Space;
using sim::Element;
using sim::Matrix;
using testing::HasSubstr;

/// Element (row, column) of a matrix of small whole numbers, which every type holds exactly.
int number_at(DType type, Matrix matrix, Element at) {
  const auto hash =
      static_cast<unsigned>(((at.product * 64 + at.row) * 256 + at.column) * 3 + static_cast<int>(matrix));
  const int number = static_cast<int>((hash * 2654435761U ^ hash * hash * 40503U) >> 16 & 7);
  return type == DType::U8 ? number + 200 : number - 3;
}

int product_at(DType a_type, DType b_type, int depth, Element at) {
  int sum = 0;
  for (int k = 0; k < depth; ++k) {
    sum += number_at(a_type, Matrix::A, {at.row, k, at.product}) *
           number_at(b_type, Matrix::B, {k, at.column, at.product});
  }
  return sum;
}

TEST(Fragments, AgreeWithTheTablesOfAmd) {
  std::ifstream file(KILN_AMD_LAYOUTS);
  int rows = 0;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with('#')) continue;
    std::ranges::replace_if(line, [](char c) { return c == ',' || c == ':'; }, ' ');
    std::istringstream fields(line);
    std::string generation;
    std::string mnemonic;
    char matrix = 0;
    int lane = 0;
    fields >> generation >> mnemonic >> matrix >> lane;
    const auto row = std::ranges::find_if(kMatrixInstructions, [&](const MatrixInstruction& each) {
      return each.mnemonic == mnemonic &&
             (each.multiply.unit == inst::MatrixUnit::WmmaRdna4) == (generation == "rdna4");
    });
    ASSERT_NE(row, kMatrixInstructions.end()) << line;
    Element expected;
    for (int i = 0; fields >> expected.row >> expected.column; ++i) {
      EXPECT_EQ(element_of(row->multiply, static_cast<Matrix>(std::min(matrix - 'A', 2)), lane, i), expected) << line;
    }
    ++rows;
  }
  EXPECT_GT(rows, 300);
}

class Mma : public testing::TestWithParam<std::size_t> {};
INSTANTIATE_TEST_SUITE_P(Rows, Mma, testing::Range(std::size_t{0}, kMatrixInstructions.size()));

TEST_P(Mma, AddsTheProduct) {
  const MatrixInstruction& row = kMatrixInstructions[GetParam()];
  const inst::Mma& multiply = row.multiply;
  const int wave = parse_target(row.arch).wave_width;
  const DType sum = sum_type_of(multiply.a_type);
  Assembler a(row.arch, wave);
  std::array<std::vector<std::uint8_t>, 3> memory;
  Assembler::Regs operands;
  Reg address{};
  const auto add_fragment = [&](Matrix matrix, DType type, int registers) {
    const DType word = matrix == Matrix::D || sum == DType::F64 ? sum : DType::U32;
    const int elements = registers * size_of(word) / size_of(type);
    std::vector<std::uint8_t>& bytes = memory[static_cast<std::size_t>(matrix)];
    bytes.resize(static_cast<std::size_t>(wave * elements * size_of(type)));
    for (int i = 0; i < wave * elements; ++i) {
      const int number = number_at(type, matrix, element_of(multiply, matrix, i / elements, i % elements));
      store_scalar(type, &bytes[i * size_of(type)], from_double(type, number));
    }
    address = a.element(a.tensor(bytes), a.thread, registers * size_of(word));
    for (int i = 0; i < registers; ++i) operands.push_back(a.load(Global, address, word, i * size_of(word)));
  };
  add_fragment(Matrix::A, multiply.a_type, multiply.a_registers);
  add_fragment(Matrix::B, multiply.b_type, multiply.b_registers);
  add_fragment(Matrix::D, sum, row.accumulators);
  const Assembler::Regs results = a.emit(multiply, operands, sum, static_cast<std::size_t>(row.accumulators));
  for (int i = 0; i < row.accumulators; ++i) a.store(Global, address, results[i], i * size_of(sum));
  ASSERT_EQ(fault_of(a), "");
  for (int i = 0; i < wave * row.accumulators; ++i) {
    const Element at = element_of(multiply, Matrix::D, i / row.accumulators, i % row.accumulators);
    ASSERT_EQ(to_double(sum, load_scalar(sum, &memory[2][i * size_of(sum)])),
              number_at(sum, Matrix::D, at) + product_at(multiply.a_type, multiply.b_type, multiply.k, at));
  }
}

TEST(LoadMatrix, GivesEachGroupOfLanesARowOrAColumn) {
  for (const bool transposed : {false, true}) {
    Assembler a("sm_90", 32, 1024);
    std::vector<std::uint16_t> out(3 * 64);
    const Reg address = a.element(a.tensor(out), a.thread, 4);
    a.loop(a.i32(4), [&](Reg i) {
      const Reg index = a.apply(Add, a.times(i, 32), a.thread);
      a.store(Shared, a.times(index, 2), a.convert(DType::U16, index));
    });
    a.barrier();
    const Assembler::Regs words = a.emit(inst::LoadMatrix{transposed}, {a.times(a.thread, 16)}, DType::U32, 2);
    a.store(Global, address, words[0]);
    a.store(Global, address, words[1], 128);
    a.emit(inst::StoreMatrix{transposed, 512}, {a.times(a.thread, 16), words[1]});
    a.barrier();
    a.store(Global, address, a.load(Shared, a.times(a.thread, 4), DType::U32, 512), 256);
    ASSERT_EQ(fault_of(a), "");
    for (int i = 0; i < 128; ++i) EXPECT_EQ(out[i], transposed ? i / 64 * 64 + i % 8 * 8 + i / 8 % 8 : i);
    for (int i = 0; i < 64; ++i) EXPECT_EQ(out[128 + i], 64 + i);
  }
}

struct GroupCase {
  DType type = DType::BF16;
  int swizzle = 128;
  bool transposed = false;
  bool a_in_registers = false;
  enum class Flaw : std::uint8_t { None, NoFence, NoAwait, NotNamed, EarlyOverwrite };
  Flaw flaw = Flaw::None;
};

/// One 64 x 128 product, of operands that TMA brings in as boxes one swizzle wide.
class GroupProduct {
 public:
  static constexpr int kM = 64;
  static constexpr int kN = 128;
  static constexpr int kOperandBytes = 16384;

  explicit GroupProduct(const GroupCase& setting) : case_(setting), depth_(setting.swizzle / size_of(setting.type)) {}

  std::string run() {
    a_.when(a_.below(1), [&] {
      a_.emit(inst::MbarrierInit{1}, {full_});
      a_.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
      a_.emit(inst::MbarrierArrive{(kM + kN) * case_.swizzle}, {full_});
      load(Matrix::A, kM);
      load(Matrix::B, kN);
    });
    a_.barrier();
    a_.emit(inst::MbarrierWait{}, {full_, a_.i32(0)});
    const Assembler::Regs sums = multiply();
    const Reg address = a_.element(a_.tensor(out_), a_.thread, 4 * kN / 2);
    for (int i = 0; i < kN / 2; ++i) a_.store(Global, address, sums[i], 4 * i);
    return fault_of(a_);
  }

  void check() const {
    for (int at = 0; at < kM * kN; ++at) {
      const int thread = at / (kN / 2);
      const int i = at % (kN / 2);
      const Element element = {thread / 32 * 16 + thread % 32 / 4 + (i & 2) * 4, i / 4 * 8 + thread % 4 * 2 + i % 2};
      const DType sum = sum_type_of(case_.type);
      ASSERT_EQ(to_double(sum, normalize(sum, out_[at])), product_at(case_.type, case_.type, depth_, element));
    }
  }

 private:
  void load(Matrix matrix, int outers) {
    const int bytes = size_of(case_.type);
    const int row_bytes = case_.transposed ? outers * bytes : case_.swizzle;
    std::vector<std::uint8_t>& memory = operands_[static_cast<std::size_t>(matrix)];
    memory.resize(static_cast<std::size_t>(outers * case_.swizzle));
    for (int i = 0; i < outers * depth_; ++i) {
      const int outer = case_.transposed ? i % outers : i / depth_;
      const int k = case_.transposed ? i / outers : i % depth_;
      const Element at = matrix == Matrix::A ? Element{outer, k} : Element{k, outer};
      store_scalar(case_.type, &memory[i * bytes], from_double(case_.type, number_at(case_.type, matrix, at)));
    }
    const int rows = case_.transposed ? depth_ : outers;
    const int map =
        a_.tensor_map(memory, row_bytes, {static_cast<std::uint32_t>(case_.swizzle), static_cast<std::uint32_t>(rows)},
                      case_.swizzle);
    for (int column = 0; column < row_bytes; column += case_.swizzle) {
      const Reg to = a_.i32(static_cast<int>(matrix) * kOperandBytes + column * rows);
      a_.emit(inst::TensorLoad{map}, {to, full_, a_.i32(column), a_.i32(0)});
    }
  }

  Assembler::Regs fragment_of_a(int step) {
    const Reg lane = a_.apply(And, a_.thread, 31);
    const Reg row = a_.apply(Add, a_.times(a_.apply(Div, a_.thread, 32), 16), a_.apply(And, lane, 15));
    const Reg chunk = a_.apply(Xor, a_.apply(Add, a_.apply(Div, lane, 16), 2 * step), a_.apply(And, lane, 7));
    return a_.emit(inst::LoadMatrix{}, {a_.apply(Add, a_.times(row, 128), a_.times(chunk, 16))}, DType::U32, 4);
  }

  Assembler::Regs multiply() {
    using Flaw = GroupCase::Flaw;
    constexpr inst::Queue queue = inst::Queue::WarpgroupMma;
    Assembler::Regs sums;
    for (int i = 0; i < kN / 2; ++i) sums.push_back(a_.value(inst::Declare{}, {}, sum_type_of(case_.type)));
    for (int step = 0; step < case_.swizzle / 32; ++step) {
      const inst::MatrixDescriptor descriptor = {case_.transposed ? step * 16 * case_.swizzle : step * 32,
                                                 depth_ * case_.swizzle, 8 * case_.swizzle, case_.swizzle,
                                                 case_.transposed};
      inst::WarpgroupMma multiply = {kN, case_.type, case_.type, descriptor, descriptor, step == 0};
      Assembler::Regs operands = case_.a_in_registers ? fragment_of_a(step) : Assembler::Regs{a_.i32(0)};
      if (case_.a_in_registers) multiply.a.reset();
      operands.push_back(a_.i32(kOperandBytes));
      operands.insert(operands.end(), sums.begin(), sums.end());
      if (case_.flaw != Flaw::NoFence) a_.emit(inst::Fence{inst::Fence::Kind::WarpgroupMma});
      a_.emit(multiply, operands);
    }
    a_.emit(inst::Commit{queue});
    if (case_.flaw == Flaw::EarlyOverwrite) {
      a_.barrier();
      a_.store(Shared, a_.times(a_.thread, 4), a_.thread, kOperandBytes);
    }
    a_.emit(inst::Await{queue, case_.flaw == Flaw::NoAwait ? 1 : 0},
            case_.flaw == Flaw::NotNamed ? Assembler::Regs{} : sums);
    return sums;
  }

  GroupCase case_;
  int depth_;
  Assembler a_{"sm_90a", 128, 2 * kOperandBytes + 8};
  Reg full_ = a_.i32(2 * kOperandBytes);
  std::array<std::vector<std::uint8_t>, 2> operands_;
  std::vector<std::uint32_t> out_ = std::vector<std::uint32_t>(kM * kN);
};

void expect_right(const GroupCase& setting) {
  SCOPED_TRACE(testing::Message() << name_of(setting.type) << " " << setting.swizzle << " " << setting.transposed);
  GroupProduct product(setting);
  ASSERT_EQ(product.run(), "");
  product.check();
}

TEST(WarpgroupMma, ReadsWhatTmaWrote) {
  using enum DType;
  for (const int swizzle : {32, 64, 128}) {
    for (const DType type : {F16, BF16, F32, F8E4M3, F8E5M2, I8, U8}) {
      expect_right({type, swizzle});
      if (size_of(type) == 2) expect_right({type, swizzle, true});
      if (swizzle == 128) expect_right({type, swizzle, false, true});
    }
  }
}

TEST(WarpgroupMma, KeepsItsRegistersAndOperandsUntilAwaited) {
  using Flaw = GroupCase::Flaw;
  EXPECT_THAT(GroupProduct({.flaw = Flaw::NoFence}).run(), HasSubstr("no wgmma fence"));
  EXPECT_THAT(GroupProduct({.flaw = Flaw::NoAwait}).run(), HasSubstr("in flight"));
  EXPECT_THAT(GroupProduct({.flaw = Flaw::NotNamed}).run(), HasSubstr("no Await has named"));
  EXPECT_THAT(GroupProduct({.flaw = Flaw::EarlyOverwrite}).run(), HasSubstr("read by the WarpgroupMma"));
}

}  // namespace
}  // namespace kiln::gpu
