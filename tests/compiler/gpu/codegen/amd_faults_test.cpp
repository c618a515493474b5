// AMD's compiler has turned right source into wrong code. These read its machine code for each pattern.

#include <gmock/gmock.h>

#include <sstream>

#include "compiler/gpu/codegen/print.h"
#include "tests/compiler/gpu/codegen/tools.h"
#include "tests/compiler/gpu/sim/lowered.h"
#include "tools/options/variants.h"

namespace kiln::gpu {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;

std::string disassemble(const std::string& text, const Target& target, const std::vector<std::string>& settings,
                        std::string_view schedule = "") {
  const KernelSource kernel_source = kernel_source_of(text);
  const auto [variant, sizes] = tools::one_variant(kernel_source, {.settings = settings});
  const Program program = lowered({kernel_source, variant, sizes, {target}}, schedule);
  return listing_of(vendor::compile(print_source(program, target), {target}));
}

TEST(AmdCode, RunsNoMatrixInstructionUnderALaneMask) {
  const std::string product = R"(
kernel product<T, U, K, N>(a: T[16, K], b: T[K, N], out c: U[16, N]) {
  parallel i in 0..1 { c[:, :] = dot(a[:, :], b[:, :]) }
})";
  const std::vector<std::pair<const char*, std::vector<std::string>>> cases = {
      {"gfx1100", {"T=f16", "U=f32", "K=8", "N=8"}},
      {"gfx1100", {"T=i8", "U=i32", "K=16", "N=8"}},
      {"gfx1201", {"T=f16", "U=f32", "K=5", "N=12"}},
      {"gfx942", {"T=f16", "U=f32", "K=8", "N=8"}}};
  const auto narrows = ContainsRegex("saveexec|v_cmpx|s_(and|andn2|and_not1|xor)_b(32|64) exec");
  const auto restores = ContainsRegex("s_(or|mov)_b(32|64) exec");
  for (const auto& [arch, settings] : cases) {
    const Target target = parse_target(arch);
    if (!has_tools_for(target)) return;
    std::istringstream listing(disassemble(product, target, settings));
    bool is_masked = false;
    int products = 0;
    for (std::string line; std::getline(listing, line);) {
      is_masked = testing::Value(line, narrows) || (is_masked && !testing::Value(line, restores));
      if (line.find("v_wmma") == std::string::npos && line.find("v_mfma") == std::string::npos) continue;
      ++products;
      EXPECT_FALSE(is_masked) << arch << " in " << settings.front() << ": " << line;
    }
    EXPECT_GT(products, 0) << arch;
  }
}

// With 128 elements for each thread and a mask for each, both kinds of register run out.
TEST(AmdCode, ReloadsNoSpilledScalarsOverMaskedLanes) {
  const Target target = parse_target("gfx942");
  if (!has_tools_for(target)) return;
  const std::string listing = disassemble(R"(
kernel crowded(x: f32[R, C], out y: f32[R, C]) {
  parallel r in tiles(R, 64) {
    for c in tiles(C, 128) { y[r, c] = x[r, c] * sum(x[r, c], axis = 0)[None, :] + x[r, span(0, 128)] }
  }
})",
                                          target, {"x=strided", "y=strided"}, "warps=1");
  EXPECT_TRUE(testing::Value(listing, HasSubstr("v_writelane_b32"))) << "the kernel must spill scalars";
  EXPECT_FALSE(testing::Value(listing, ContainsRegex("s_or_saveexec_b64 s\\[[0-9:]+\\], -1")));
}

}  // namespace
}  // namespace kiln::gpu
