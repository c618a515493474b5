// Kiln's tcgen05 code beside what Triton 3.6 compiles for the same tiles on sm_100, which is known to run.

#include <gmock/gmock.h>

#include "tests/compiler/gpu/sim/lowered.h"

namespace kiln::gpu {
namespace {

using enum DType;
using test::HostTensor;
using testing::ElementsAre;

void flatten(const Block& block, std::vector<Instruction>& all) {
  for (const Instruction& instruction : block) {
    all.push_back(instruction);
    for (const Block& inner : instruction.blocks) flatten(inner, all);
  }
}

std::vector<Instruction> code_of(const std::string& text, const std::vector<HostTensor>& tensors) {
  const KernelSource source = kernel_source_of(text);
  const Binding binding = bind_tensors(source, tensors);
  const Target target = parse_target("sm_100a:tcgen05:blockscale");
  std::vector<Instruction> all;
  flatten(lowered({source, binding.variant, binding.sizes, {target}}, "warps=8 producer=0 splits=1").functions[0].body,
          all);
  return all;
}

std::vector<Instruction> gemm(DType type, int columns, test::Strides order_of_b) {
  return code_of(fmt::format(R"(kernel k<T>(A: T[M, K], B: T[K, N], out C: f32[M, N]) {{
  parallel m in tiles(M, 128), n in tiles(N, {0}) {{
    var acc = zeros(f32, 128, {0})
    for k in tiles(K, {1}) {{ acc += dot(A[m, k], B[k, n]) }}
    C[m, n] = acc
  }}
}})",
                             columns, 128 / size_of(type)),
                 {HostTensor(type, {256, 512}), HostTensor(type, {512, 256}, order_of_b), HostTensor(F32, {256, 256})});
}

std::vector<Instruction> scaled_gemm(DType type) {
  return code_of(fmt::format(R"(kernel k(x: {}[128, 512], s: e8m0[128, 16], out y: f32[128, 128]) {{
  parallel _ in 0..1 {{
    var acc = zeros(f32, 128, 128)
    for k in tiles(512, 128) {{
      let scales = s[:, span(k.start / 32, 4)]
      acc += dot_scaled(x[:, k], scales, transpose(x[:, k]), transpose(scales))
    }}
    y[:, :] = acc
  }}
}})",
                             name_of(type)),
                 {type == F4E2M1 ? HostTensor(U8, {128, 256}) : HostTensor(type, {128, 512}),
                  HostTensor(E8M0, {128, 16}), HostTensor(F32, {128, 128})});
}

template <typename Field>
std::vector<Field> all_of(const std::vector<Instruction>& code, Field inst::TmemMma::* field) {
  std::vector<Field> values;
  for (const Instruction& each : code) {
    const auto* multiply = each.as<inst::TmemMma>();
    if (multiply != nullptr && std::ranges::count(values, multiply->*field) == 0) values.push_back(multiply->*field);
  }
  return values;
}

TEST(TensorMemory, InstructionsHaveTritonsDescriptors) {
  constexpr auto kField = &inst::TmemMma::descriptor;
  EXPECT_THAT(all_of(gemm(BF16, 128, test::Strides::Columns), kField), ElementsAre(136316048));
  EXPECT_THAT(all_of(gemm(BF16, 128, test::Strides::Rows), kField), ElementsAre(136381584));
  EXPECT_THAT(all_of(gemm(F8E4M3, 256, test::Strides::Columns), kField), ElementsAre(138412048));
  EXPECT_THAT(all_of(scaled_gemm(F8E4M3), kField), ElementsAre(144703488, 681574416, 1218445344, 1755316272));
  EXPECT_THAT(all_of(scaled_gemm(F4E2M1), kField), ElementsAre(144704640, 1218446496));
}

TEST(TensorMemory, OperandsHaveTritonsDescriptors) {
  constexpr std::uint64_t kFirst = 0x4000404000000000;
  EXPECT_THAT(all_of(gemm(BF16, 128, test::Strides::Columns), &inst::TmemMma::a),
              ElementsAre(kFirst, kFirst + 2, kFirst + 4, kFirst + 6));
}

TEST(TensorMemory, FencesComeInTritonsOrder) {
  std::string order;
  for (const Instruction& each : gemm(BF16, 128, test::Strides::Rows)) {
    const auto* fence = each.as<inst::Fence>();
    const auto note = [&](bool is, const char* word) { order += is ? word : ""; };
    note(each.as<inst::TmemAllocate>() != nullptr, "alloc ");
    note(each.as<inst::TmemStore>() != nullptr, "st ");
    note(fence != nullptr && fence->kind == inst::Fence::Kind::TmemStores, "wait::st ");
    note(each.as<inst::Barrier>() != nullptr, "bar ");
    note(each.as<inst::TmemMma>() != nullptr, "mma ");
    note(each.as<inst::TmemCommit>() != nullptr, "commit ");
    note(each.as<inst::MbarrierWait>() != nullptr, "mbarrier ");
    note(each.as<inst::TmemLoad>() != nullptr, "ld ");
    note(fence != nullptr && fence->kind == inst::Fence::Kind::TmemLoads, "wait::ld ");
    note(each.as<inst::TmemFree>() != nullptr, "dealloc ");
  }
  EXPECT_THAT(order, testing::ContainsRegex(
                         "alloc bar .*st wait::st .*bar mma .*commit .*mbarrier .*ld wait::ld .*bar dealloc"));
}

}  // namespace
}  // namespace kiln::gpu
