// Printed source through the real NVRTC and hiprtc.

#include <gmock/gmock.h>

#include "compiler/gpu/codegen/print.h"
#include "tests/compiler/gpu/codegen/instructions.h"
#include "tests/compiler/gpu/codegen/operations.h"
#include "tests/compiler/gpu/codegen/tools.h"
#include "tests/compiler/gpu/sim/matrix_instructions.h"

namespace kiln::gpu {
namespace {

using enum DType;
using inst::Queue;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

/// Builds machine code, which must come with no notice of lost performance, and gives the instructions.
std::string compile(Assembler& a) {
  const std::string source = print_source(a.finish(), a.target);
  const vendor::Output output = vendor::compile(source, {a.target});
  EXPECT_THAT(output.notices, testing::IsEmpty());
  EXPECT_THAT(output.log, Not(ContainsRegex("[0-9][)]?: warning")));
  return listing_of(output.format == CodeFormat::Cubin ? vendor::compile(source, {a.target, true}) : output);
}

void add_ampere_instructions(Assembler& a, Reg global, Reg shared) {
  for (const int bytes : {4, 8, 16}) a.emit(inst::CopyAsync{bytes, 32, -64}, {shared, global, a.thread});
  a.emit(inst::Commit{});
  a.emit(inst::Await{Queue::CopyAsync, 1});
  a.emit(inst::Prefetch{128}, {global, a.yes()});
}

void add_hopper_instructions(Assembler& a, Reg shared) {
  a.function.cluster = 2;
  a.function.tensor_maps = 1;
  a.emit(inst::PrefetchTensorMap{});
  a.emit(inst::MbarrierInit{2}, {shared});
  a.emit(inst::Fence{inst::Fence::Kind::MbarrierInit});
  a.barrier(inst::Barrier::Scope::Cluster);
  for (const int bytes : {0, 1024}) {
    a.emit(inst::MbarrierArrive{bytes}, {shared});
    a.emit(inst::MbarrierArrive{bytes}, {shared, a.thread});
    a.emit(inst::MbarrierWait{}, {shared, a.i32(1)});
  }
  for (std::size_t rank = 1; rank <= 5; ++rank) {
    a.emit(inst::TensorLoad{}, std::vector<Reg>(rank + 2, shared));
    a.emit(inst::TensorLoad{0, 3, rank % 2 == 0}, std::vector<Reg>(rank + 2, shared));
    a.emit(inst::TensorStore{}, std::vector<Reg>(rank + 1, shared));
  }
  a.emit(inst::Fence{});
  a.emit(inst::Commit{Queue::TensorStore});
  for (const bool reads_only : {true, false}) a.emit(inst::Await{Queue::TensorStore, 0, reads_only});
}

/// The instructions that NVIDIA's GPUs alone have, in no order that would run.
void add_nvidia_instructions(Assembler& a) {
  const Reg global = a.parameter(I64, 0);
  const Reg shared = a.times(a.thread, 16);
  for (const std::size_t count : {1, 2, 4}) {
    for (const bool transposed : {false, true}) {
      if (!a.target.has(Feature::LoadMatrix)) break;
      std::vector<Reg> words = a.emit(inst::LoadMatrix{transposed, 128}, {shared}, U32, count);
      words.insert(words.begin(), shared);
      if (a.target.has(Feature::StoreMatrix)) a.emit(inst::StoreMatrix{transposed, 256}, words);
    }
  }
  if (a.target.has(Feature::AsyncCopy)) add_ampere_instructions(a, global, shared);
  if (a.target.has(Feature::TensorCopy)) add_hopper_instructions(a, shared);
}

void expect_nvidia_instructions(const std::string& ptx, const Target& target) {
  for (const char* always : {"ld.global.nc.v4", "st.global.v4", "st.shared.v4", "shfl.sync.bfly", ".maxntid 128"}) {
    EXPECT_THAT(ptx, HasSubstr(always));
  }
  EXPECT_THAT(ptx, Not(ContainsRegex("[ \t](ld|st|atom)\\.(v[24]\\.)?[usbf][0-9]"))) << "a generic access";
  EXPECT_EQ(ptx.find("5d.shared::cta.global") != std::string::npos, target.version >= 120);
  for (const auto& [feature, instruction] : {std::pair{Feature::Dot4, "dp4a.u32.s32"},
                                             {Feature::LoadMatrix, "ldmatrix.sync.aligned.m8n8.x4.trans"},
                                             {Feature::StoreMatrix, "stmatrix.sync.aligned.m8n8.x2"},
                                             {Feature::AsyncCopy, "cp.async.cg"},
                                             {Feature::TensorCopy, "cp.async.bulk.tensor.5d"},
                                             {Feature::Clusters, "multicast::cluster"},
                                             {Feature::ConvertBF16, "cvt.rn.bf16x2.f32"},
                                             {Feature::AtomicAddF64, "global.add.f64"},
                                             {Feature::AtomicAddF16, "add.noftz.f16"},
                                             {Feature::AtomicAddBF16, "add.noftz.bf16"},
                                             {Feature::Sleep, "nanosleep"}}) {
    EXPECT_EQ(ptx.find(instruction) != std::string::npos, target.has(feature)) << instruction;
  }
}

void expect_amd_instructions(const std::string& listing, const Target& target) {
  for (const char* always : {"global_load_(dwordx4|b128)", "global_store_(dwordx4|b128)", "ds_(write|store)_b128",
                             "ds_bpermute_b32", "s_barrier", "s_sleep"}) {
    EXPECT_THAT(listing, ContainsRegex(always));
  }
  EXPECT_THAT(listing, Not(HasSubstr("flat_"))) << "a generic access";
  EXPECT_EQ(listing.find("v_dot4") != std::string::npos, target.has(Feature::Dot4));
  EXPECT_EQ(listing.find("v_dot4_i32_iu8") != std::string::npos, target.has(Feature::Dot4MixedSigns));
}

class EveryArchitecture : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Vendors, EveryArchitecture, testing::ValuesIn(architectures()),
                         [](const auto& i) { return i.param; });

TEST_P(EveryArchitecture, CompilesEachInstructionThatItHas) {
  Instructions program(GetParam());
  Assembler& a = program.a;
  if (!has_tools_for(a.target)) return;
  const bool is_nvidia = a.target.kind == TargetKind::Cuda;
  if (is_nvidia) add_nvidia_instructions(a);
  const std::string listing = compile(a);
  (is_nvidia ? expect_nvidia_instructions : expect_amd_instructions)(listing, a.target);
  for (const MatrixInstruction& row : kMatrixInstructions) {
    if (row.arch != GetParam()) continue;
    EXPECT_THAT(listing, HasSubstr(row.mnemonic));
  }
}

class EachGeneration : public testing::TestWithParam<std::string> {};

INSTANTIATE_TEST_SUITE_P(Vendors, EachGeneration,
                         testing::ValuesIn(architectures_to_test({"sm_50", "sm_89", "gfx900", "gfx1200"})),
                         [](const auto& i) { return i.param; });

TEST_P(EachGeneration, CompilesEveryOperation) {
  Operations program(GetParam());
  Assembler& a = program.a;
  if (!has_tools_for(a.target)) return;
  a.emit(inst::Print{"text"}, {a.thread, a.yes(), a.zero(F16), a.zero(F64), a.zero(U8)});
  a.when(a.below(1), [&] { a.emit(inst::Trap{"message"}); });
  const std::string listing = compile(a);
  EXPECT_THAT(listing, HasSubstr(a.target.kind == TargetKind::Cuda ? "ex2.approx.ftz.f32" : "v_exp_f32"));
  EXPECT_EQ(listing.find("satfinite.e4m3x2") != std::string::npos, a.target.has(Feature::ConvertF8));
  EXPECT_EQ(listing.find("max.NaN.f32") != std::string::npos, a.target.has(Feature::MinMaxNaN));
}

/// A consumer's main loop, with one group of wgmmas always in flight unless A is in registers.
void add_group_products(Assembler& a, const inst::WarpgroupMma& multiply) {
  const Reg global = a.element(a.parameter(I64, 0), a.thread, 512);
  std::vector<Reg> sums;
  for (int i = 0; i < multiply.n / 2; ++i) sums.push_back(a.value(inst::Declare{}, {}, sum_type_of(multiply.a_type)));
  const auto add_step = [&](Reg step, bool is_first) {
    const Reg stage = a.times(a.apply(ScalarOp::And, step, 3), 1024);
    a.emit(inst::MbarrierWait{}, {stage, a.apply(ScalarOp::And, step, 1)});
    std::vector<Reg> registers = multiply.a ? std::vector<Reg>{} : a.emit(inst::LoadMatrix{}, {stage}, U32, 4);
    std::vector<Reg> operands = multiply.a ? std::vector{stage} : registers;
    operands.push_back(stage);
    for (auto* list : {&registers, &operands}) list->insert(list->end(), sums.begin(), sums.end());
    a.emit(inst::Fence{inst::Fence::Kind::WarpgroupMma}, registers);
    inst::WarpgroupMma first = multiply;
    first.overwrite = is_first;
    a.emit(first, operands);
    a.emit(multiply, operands);
    a.emit(inst::Commit{Queue::WarpgroupMma});
    a.emit(inst::Await{Queue::WarpgroupMma, multiply.a ? 1 : 0});
  };
  add_step(a.i32(3), true);
  a.loop(a.parameter(I32, 0), [&](Reg step) { add_step(step, false); });
  a.emit(inst::Await{Queue::WarpgroupMma, 0}, sums);
  for (int i = 0; i < multiply.n / 2; ++i) a.store(Space::Global, global, sums[i], 4 * i);
  a.barrier(inst::Barrier::Scope::Consumers);
}

TEST(Hopper, CompilesEachWgmmaWithoutSerialisingIt) {
  Assembler a("sm_90a", 384, 65536);
  if (!has_tools_for(a.target)) return;
  a.function.consumer_threads = 256;
  const inst::MatrixDescriptor rows = {32, 16, 1024};
  const inst::MatrixDescriptor columns = {2048, 8192, 512, 64, true};
  const auto consume = [&] {
    a.emit(inst::SetRegisters{232, true});
    for (const inst::WarpgroupMma& multiply : {inst::WarpgroupMma{256, BF16, BF16, rows, columns},
                                               {8, F16, F16, columns, rows},
                                               {16, F16, F16, std::nullopt, columns},
                                               {24, F32, F32, rows, rows},
                                               {8, F32, F32, std::nullopt, rows},
                                               {8, F8E4M3, F8E5M2, rows, rows},
                                               {8, F8E5M2, F8E5M2, std::nullopt, rows},
                                               {48, I8, U8, rows, rows},
                                               {8, U8, U8, std::nullopt, rows}}) {
      add_group_products(a, multiply);
    }
  };
  a.nest(inst::If{}, {a.below(256)}, {}, {consume, [&] { a.emit(inst::SetRegisters{40, false}); }});
  const std::string ptx = compile(a);
  for (const char* instruction : {"m64n256k16.f32.bf16.bf16", "m64n24k8.f32.tf32.tf32", "m64n8k32.f32.e4m3.e5m2",
                                  "m64n48k32.s32.s8.u8", "setmaxnreg.inc", "bar.sync 1, 256"}) {
    EXPECT_THAT(ptx, HasSubstr(instruction));
  }
  // Mode 2 in bits 62 and 63, then the stride, the leading offset and the start, each in sixteens of bytes.
  EXPECT_THAT(print_source(a.finish(), a.target), HasSubstr("+ 0x8000002002000080ull"));
}

}  // namespace
}  // namespace kiln::gpu
