// Whole kernels, from their text to printed source: run on the host, and through the vendors' compilers.

#include <gmock/gmock.h>

#include "compiler/gpu/codegen/print.h"
#include "compiler/interpreter/interpret.h"
#include "runtime/store/digest.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/compiler/gpu/codegen/tools.h"
#include "tests/compiler/gpu/sim/lowered.h"
#include "tools/options/variants.h"

namespace kiln::gpu {
namespace {

using enum DType;
using test::HostTensor;
using testing::ContainsRegex;

HostTensor random(DType type, const test::Extents& extents, test::Strides strides = test::Strides::Rows) {
  const double bound = is_float(type) ? 1 : 100;
  return HostTensor(type, extents, strides).randomize(static_cast<std::uint64_t>(extents.back()), -bound, bound);
}

class HipOnTheHost : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!kCanRunOnHost) GTEST_SKIP() << "the host's compiler cannot build HIP source";
  }

  /// The kernel's last parameter is its output, which starts as zeros.
  static void expect_as_interpreted(const std::string& text, std::vector<HostTensor> tensors, double tolerance) {
    const KernelSource kernel_source = kernel_source_of(text);
    const auto zeros = [like = tensors.back()] {
      return HostTensor(like.type(), like.extents()).fill([](test::At) { return 0; });
    };
    const HostTensor expected = tensors.back() = zeros();
    const Binding reference = bind_tensors(kernel_source, tensors);
    ir::interpret(kernel_source.reference(reference.variant), reference.call);

    const HostTensor actual = tensors.back() = zeros();
    const Binding binding = bind_tensors(kernel_source, tensors);
    const Target target = parse_target(GetParam());
    run_on_host(lowered({kernel_source, binding.variant, binding.sizes, {target}}), target, binding.call);
    EXPECT_TRUE(matches(actual, expected.values(), tolerance));
    EXPECT_TRUE(actual.has_clean_gaps());
  }
};

INSTANTIATE_TEST_SUITE_P(Waves, HipOnTheHost, testing::Values("gfx942", "gfx1100"),
                         [](const auto& i) { return i.param; });

TEST_P(HipOnTheHost, MultipliesMatrices) {
  expect_as_interpreted("lib:gemm", {random(F16, {70, 72}), random(F16, {72, 40}), HostTensor(F16, {70, 40})}, 2e-3);
}

TEST_P(HipOnTheHost, ScansAcrossBlocks) {
  expect_as_interpreted(
      R"(
fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)
kernel chain(a: i32[R, L], b: i32[R, L], out h: i32[R, L]) {
  parallel r in 0..R, l in tiles(L, 256) {
    let (_, state) = scan(affine, (a[r, l] | 1, b[r, l]), axis = 0, across = l)
    h[r, l] = state
  }
})",
      {random(I32, {2, 5001}), random(I32, {2, 5001}, test::Strides::Reversed), HostTensor(I32, {2, 5001})}, 0);
}

TEST_P(HipOnTheHost, GathersReducesAndUpdates) {
  expect_as_interpreted(R"(
kernel mix(x: bf16[R, C], rows: i32[N], inout y: f32[R, C]) {
  parallel n in tiles(N, 6) {
    let c = span(0, 48)
    let row = abs(rows[n] else -1000) % 23
    let e = exp(x[row, c] - max(x[row, c] else -inf, axis = 1)[:, None])
    atomic_add(y[row / 2, c], softplus(e / (1 + sum(e, axis = 1))[:, None]))
  }
})",
                        {random(BF16, {23, 45}), random(I32, {50}), HostTensor(F32, {23, 45})}, 2e-5);
}

/// Contiguous and aligned, with likely values for the compile-time parameters that have no default.
Program lowered_for(const KernelSource& kernel_source, const Target& target, std::vector<std::string> settings = {}) {
  const Signature& signature = kernel_source.signature;
  for (std::uint32_t i = 0; i < signature.constants.size(); ++i) {
    const ConstantParameter& constant = signature.constants[i];
    if (constant.fallback || constant.compiler_decides) continue;
    const bool is_type = std::ranges::count(signature.parameters, i, &Parameter::type_constant) > 0;
    settings.push_back(constant.name + (is_type ? "=bf16" : "=16"));
  }
  const auto [variant, sizes] = tools::one_variant(kernel_source, {.settings = settings});
  return lowered({kernel_source, variant, sizes, {target}});
}

using Pairing = std::tuple<std::string, std::string>;

std::string label_of(const testing::TestParamInfo<Pairing>& info) {
  std::string label = std::get<0>(info.param) + "_" + std::get<1>(info.param);
  std::ranges::replace_if(label, [](char c) { return c == ' ' || c == '=' || c == '/'; }, '_');
  return label;
}

/// Each file on one generation of each vendor, and in CI on every other one, in rotation.
std::vector<Pairing> library_pairings() {
  const std::vector<std::string> nvidia = {"sm_90a", "sm_80", "sm_75", "sm_70", "sm_61", "sm_52", "sm_89", "sm_120"};
  const std::vector<std::string> amd = {"gfx942",  "gfx1100", "gfx1201", "gfx90a",
                                        "gfx1030", "gfx906",  "gfx908",  "gfx1010"};
  std::vector<Pairing> pairings;
  std::size_t turn = 0;
  for (const std::string& name : library_names()) {
    std::vector<std::string> archs;
    for (std::size_t i = 0; i < nvidia.size(); i += os::environment("CI") ? 2 : nvidia.size())
      archs.insert(archs.end(), {nvidia[(turn + i) % nvidia.size()], amd[(turn + i) % amd.size()]});
    ++turn;
    for (const std::string& arch : architectures_to_test(archs)) pairings.emplace_back(name, arch);
  }
  return pairings;
}

/// A file that says that this very compiler has accepted this very source before, if such files are kept.
std::optional<std::string> stamp_for(const std::string& source, const Target& target) {
  const std::optional<std::string> folder = os::environment("KILN_TEST_STAMPS");
  if (!folder) return std::nullopt;
  os::make_folders(*folder);
  return os::join(*folder, store::hex_digest(vendor::identity({target}).value() + source));
}

using Library = testing::TestWithParam<Pairing>;
INSTANTIATE_TEST_SUITE_P(Vendors, Library, testing::ValuesIn(library_pairings()), label_of);

TEST_P(Library, Compiles) {
  const auto& [name, arch] = GetParam();
  const Target target = parse_target(arch);
  if (!has_tools_for(target)) return;
  const kiln::Program text = kiln::Program::load("lib:" + name);
  for (const std::string& kernel : text.kernel_names()) {
    const std::string source = print_source(lowered_for({text, kernel}, target), target);
    const std::optional<std::string> stamp = stamp_for(source, target);
    if (stamp && os::status(*stamp)) continue;
    const vendor::Output output = vendor::compile(source, {target});
    ASSERT_FALSE(output.code.empty()) << kernel;
    ASSERT_THAT(output.notices, testing::IsEmpty()) << kernel;
    if (stamp) os::write_file(*stamp, "");
  }
}

using Quality = testing::TestWithParam<Pairing>;
INSTANTIATE_TEST_SUITE_P(Vendors, Quality,
                         testing::Combine(testing::Values("gemm T=f32", "gemm T=f16", "cumsum", "recurrence"),
                                          testing::Values("sm_61", "sm_75", "gfx942", "gfx1100")),
                         label_of);

// With a pipeline, the first tile is loaded before the loop, and each trip starts a load before it multiplies.
TEST(Prefetching, TheGemmLoadsItsNextTileBeforeItMultiplies) {
  const auto loads = [](const Instruction& instruction) {
    if (instruction.as<inst::If>() != nullptr)
      return std::ranges::any_of(instruction.blocks[0],
                                 [](const Instruction& inner) { return inner.as<inst::LoadBuffer>() != nullptr; });
    return instruction.as<inst::Load>() != nullptr && instruction.as<inst::Load>()->space == Space::Global;
  };
  const auto reads_operands = [](const Instruction& instruction) {
    const auto* load = instruction.as<inst::Load>();
    return instruction.as<inst::LoadMatrix>() != nullptr || (load != nullptr && load->space == Space::Shared);
  };
  const auto stages = [](const Instruction& instruction) { return instruction.as<inst::Store>() != nullptr; };
  for (const char* arch : {"sm_61", "sm_75", "gfx942", "gfx1100"}) {
    const Program program = lowered_for(kernel_source_of("lib:gemm"), parse_target(arch), {"T=f16"});
    const Block& iteration = program.functions.at(0).body.back().blocks.at(0);
    const auto loop = std::ranges::find_if(
        iteration, [](const Instruction& instruction) { return instruction.as<inst::For>() != nullptr; });
    ASSERT_NE(loop, iteration.end()) << arch;
    const Block& trip = loop->blocks[0];
    const auto multiplies = std::ranges::find_if(trip, [&](const Instruction& instruction) {
      return reads_operands(instruction) || instruction.as<inst::For>() != nullptr;
    });
    EXPECT_TRUE(std::any_of(iteration.begin(), loop, loads)) << arch;
    EXPECT_TRUE(std::any_of(trip.begin(), multiplies, loads)) << arch;
    EXPECT_TRUE(std::none_of(trip.begin(), multiplies, stages)) << arch;
  }
}

TEST(Products, TakeEachGenerationsFastPath) {
  struct Path {
    const char* arch;
    const char* type;
    const char* instruction;
  };
  for (const auto& [arch, type, instruction] : {Path{"sm_61", "i8", "dp4a"},
                                                {"sm_70", "f16", "mma.sync.aligned.m8n8k4"},
                                                {"sm_75", "f16", "mma.sync.aligned.m16n8k8"},
                                                {"sm_75", "i8", "mma.sync.aligned.m8n8k16"},
                                                {"sm_80", "bf16", "cp.async.cg.*ldmatrix|ldmatrix.*cp.async.cg"},
                                                {"sm_80", "bf16", "mma.sync.aligned.m16n8k16"},
                                                {"sm_90a", "bf16", "wgmma.mma_async"},
                                                {"sm_120", "bf16", "mma.sync.aligned.m16n8k16"},
                                                {"sm_100a:tcgen05", "bf16", "tcgen05.mma"},
                                                {"gfx942", "f16", "v_mfma_f32_32x32x8"},
                                                {"gfx942", "f8e4m3fnuz", "v_mfma_f32_[0-9x]*_fp8_fp8"},
                                                {"gfx1100", "f16", "buffer_load_b128"},
                                                {"gfx1201", "f8e4m3", "v_wmma_f32_16x16x16_fp8_fp8"},
                                                {"gfx906", "i8", "v_dot4_i32_i8"},
                                                {"gfx908", "f16", "v_mfma_f32"},
                                                {"gfx90a", "bf16", "v_mfma_f32_[0-9x]*bf16_1k"},
                                                {"gfx942", "i8", "v_mfma_i32_16x16x32_i8"},
                                                {"gfx1100", "f16", "v_wmma_f32"},
                                                {"gfx1201", "i8", "v_wmma_i32"}}) {
    const Target target = parse_target(arch);
    if (!has_tools_for(target)) return;
    const Program program = lowered_for(kernel_source_of("lib:gemm"), target, {std::string("T=") + type, "U=f32"});
    const vendor::Request request{target, target.kind == TargetKind::Cuda};
    const std::string listing = listing_of(vendor::compile(print_source(program, target), request));
    EXPECT_TRUE(testing::Value(listing, ContainsRegex(instruction))) << arch << " in " << type;
  }
}

TEST(Products, TakeBlockScalesOnlyWhereThatIsTurnedOn) {
  for (const auto& [arch, is_on] :
       {std::pair{"sm_120a:blockscale", true}, {"sm_100a:tcgen05:blockscale", true}, {"sm_120a", false}}) {
    const Target target = parse_target(arch);
    if (!has_tools_for(target)) return;
    for (const char* type : {"T=f8e4m3", "T=f4e2m1"}) {
      const std::string source = print_source(lowered_for(kernel_source_of("lib:scaled_gemm"), target, {type}), target);
      EXPECT_EQ(testing::Value(listing_of(vendor::compile(source, {target, true})), ContainsRegex("block_scale")),
                is_on)
          << arch << type;
    }
  }
}

TEST(Assembly, ReachesOnlyItsOwnTargets) {
  const KernelSource kernel = kernel_source_of(R"(
fn on_amd(a) = asm("gfx11", "v_bfrev_b32 $0, $1", fn(a) = ~a, a)
kernel k(inout x: u32[N], inout seen: u64[1]) {
  parallel i in tiles(N, 256) {
    var v = asm("sm_75", "brev.b32 $0, $1;", on_amd, x[i])
    while any(v > 9) { v = u32(atomic_cas(seen[0], 0, sum(v))) + v[v % 256] / 2 }
    x[i] = v
  }
})");
  for (const auto& [arch, is_named] :
       {std::pair{"sm_61", false}, {"sm_90a", true}, {"gfx942", false}, {"gfx1100", true}}) {
    const Target target = parse_target(arch);
    if (!has_tools_for(target)) return;
    const std::string source = print_source(lowered_for(kernel, target), target);
    const std::string listing = listing_of(vendor::compile(source, {target, target.kind == TargetKind::Cuda}));
    EXPECT_EQ(testing::Value(listing, ContainsRegex("brev[.]b32|v_bfrev_b32[_e32]* v[0-9]+, v")), is_named) << arch;
  }
}

TEST(Products, OfUnalignedRowsStillUseTheTensorCores) {
  const Target target = parse_target("sm_90a");
  const Program program =
      lowered_for(kernel_source_of("lib:gemm"), target, {"T=bf16", "A=unit1/element", "B=unit1/element"});
  EXPECT_EQ(program.functions.at(0).tensor_maps, 0);
  EXPECT_TRUE(testing::Value(print_source(program, target), ContainsRegex("wgmma.mma_async|mma.sync")));
}

TEST(Products, OfF8GivePtxasNoConstantOperandToMisread) {
  const auto uses_f8_mma = [](const char* arch, const char* depth) {
    const Target target = parse_target(arch);
    const Program program = lowered_for(kernel_source_of("lib:gemm"), target, {"T=f8e4m3", "U=f32", "BM=32", depth});
    return print_source(program, target).find(".f32.e4m3.e4m3.f32") != std::string::npos;
  };
  EXPECT_TRUE(uses_f8_mma("sm_89", "BK=64"));
  EXPECT_FALSE(uses_f8_mma("sm_89", "BK=48"));
  EXPECT_FALSE(uses_f8_mma("sm_90a", "BK=64"));
}

TEST(Layouts, ATileThatIsTakenApartStaysInItsThreads) {
  const KernelSource swap = kernel_source_of(R"(
kernel swap(x: f16[R, L], out y: f16[R, L]) {
  parallel r in tiles(R, 128), l in tiles(L, 32) {
    let runs = reshape(x[r, l], 128, 4, 8)
    var swapped = zeros(f32, 128, 4, 8)
    unroll for j in 0..8 { swapped[:, :, j] = runs[:, :, 7 - j] + runs[:, :, j / 2] }
    y[r, l] = reshape(swapped, 128, 32)
  }
})");
  const Target target = parse_target("sm_80");
  for (const std::string axis : {"unit0", "unit1"}) {
    const Program program = lowered_for(swap, target, {"x=" + axis, "y=" + axis});
    EXPECT_EQ(program.functions.at(0).shared_bytes, 0) << axis;
    EXPECT_THAT(print_source(program, target), testing::Not(ContainsRegex("shuffle|shfl"))) << axis;
  }
}

TEST(Layouts, ALeftOperandThatIsReshapedLastIsWorkedOutInPlace) {
  const KernelSource product = kernel_source_of(R"(
kernel product(a: u8[M, K / 2], b: bf16[K, 64], out c: f32[M, 64]) {
  parallel m in tiles(M, 64) {
    var acc = zeros(f32, 64, 64)
    for k in tiles(K, 64) {
      let fields = bf16(a[m, span(k.start / 2, 32)][:, :, None] >> (iota(2) * 4) & 15)
      acc += dot(reshape(fields, 64, 64), b[k, :])
    }
    c[m, :] = acc
  }
})");
  const Target target = parse_target("sm_90a");
  const std::string source = print_source(lowered_for(product, target, {}), target);
  EXPECT_THAT(source, ContainsRegex("wgmma.mma_async"));
  EXPECT_THAT(source, testing::Not(ContainsRegex("bar.sync")));
}

TEST(Pairs, AreUsedOnlyWhereTheyGiveTheSameBits) {
  const auto uses_pairs = [](const char* arch, const std::string& expression) {
    const Target target = parse_target(arch);
    const KernelSource kernel = kernel_source_of(
        "kernel k(a: bf16[N], b: bf16[N], c: f16[N], out y: bf16[N]) { parallel n in tiles(N, 1024) { y[n] = " +
        expression + " } }");
    return print_source(lowered_for(kernel, target, {}), target).find("fma_bf16x2") != std::string::npos;
  };
  EXPECT_TRUE(uses_pairs("sm_80", "a[n] * b[n]"));
  EXPECT_TRUE(uses_pairs("sm_80", "136 - a[n]"));
  EXPECT_FALSE(uses_pairs("sm_75", "a[n] * b[n]"));
  EXPECT_FALSE(uses_pairs("sm_80", "a[n] * 0.1"));
  EXPECT_FALSE(uses_pairs("sm_80", "a[n] * c[n]"));
  EXPECT_FALSE(uses_pairs("sm_80", "a[n] * b[n] + a[n]"));
}

TEST(Layouts, ThePaddingOfALongRowTakesNoRegisters) {
  const KernelSource copy = kernel_source_of(
      "kernel copy<N = 1>(x: f32[R, N], out y: f32[R, N]) { parallel r in 0..R { y[r, :] = x[r, :] } }");
  const auto stores = [&](const std::string& setting) {
    const Program program = lowered_for(copy, parse_target("sm_80"), {setting});
    return std::ranges::count_if(program.functions.at(0).body.back().blocks.at(0),
                                 [](const Instruction& each) { return each.as<inst::Store>() != nullptr; });
  };
  EXPECT_GT(stores("N=4096"), 0);
  EXPECT_EQ(stores("N=2560") * 8, stores("N=4096") * 5);
}

TEST(Prefetching, ScratchOfBoundedSizeIsCopiedInBulk) {
  const KernelSource product = kernel_source_of(R"(
kernel product<BOUNDED = true>(a: f16[K, 128, 64], out c: f32[128, 128]) {
  scratch b: f16[where(BOUNDED, K, K * K), 64, 128]
  parallel k in 0..K { b[k, :, :] = 1 }
  parallel _ in 0..1 {
    var sums = zeros(f32, 128, 128)
    for k in 0..K { sums += dot(a[k, :, :], b[k, :, :]) }
    c[:, :] = sums
  }
})");
  const Target target = parse_target("sm_90a");
  EXPECT_EQ(lowered_for(product, target).functions.at(1).tensor_maps, 3);
  EXPECT_LT(lowered_for(product, target, {"BOUNDED=false"}).functions.at(1).tensor_maps, 3);
}

TEST_P(Quality, HasNoSpillsAndLoadsSixteenBytesAtATime) {
  const auto& [words, arch] = GetParam();
  const Target target = parse_target(arch);
  if (!has_tools_for(target)) return;
  const std::size_t space = words.find(' ');
  std::vector<std::string> settings;
  if (space != std::string::npos) settings.push_back(words.substr(space + 1));
  const std::string source =
      print_source(lowered_for(kernel_source_of("lib:" + words.substr(0, space)), target, settings), target);
  const vendor::Output output = vendor::compile(source, {target});
  ASSERT_FALSE(output.entries.empty());
  for (const vendor::EntryReport& entry : output.entries) {
    EXPECT_EQ(entry.spill_bytes + entry.stack_bytes, 0) << entry.name << " has " << entry.registers << " registers";
  }
  const std::string listing =
      listing_of(target.kind == TargetKind::Cuda ? vendor::compile(source, {target, true}) : output);
  EXPECT_TRUE(
      testing::Value(listing, ContainsRegex("ld\\.global[.:A-Za-z1_]*\\.v4|(global|buffer)_load_(dwordx4|b128)")));
}

}  // namespace
}  // namespace kiln::gpu
