#include "runtime/target/target.h"

#include "tests/runtime/fixtures.h"

namespace kiln::test {
namespace {

std::string list(std::string_view text) {
  std::string names;
  for (const TargetRequest& request : parse_targets(text)) names += (names.empty() ? "" : " ") + to_string(request);
  return names;
}

TEST(TargetParser, ReadsWhatPeopleType) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"sm_86", "sm_86"},
      {"8.6", "sm_86"},
      {" 86 ", "sm_86"},
      {"sm86", "sm_86"},
      {"SM_90", "sm_90"},
      {"compute_61", "compute_61"},
      {"8.6+PTX", "sm_86+PTX"},
      {"90-real", "sm_90"},
      {"90-virtual", "compute_90"},
      {"86-real;86-virtual", "sm_86+PTX"},
      {"sm_100f", "sm_100f"},
      {"12.1a", "sm_121a"},
      {"10.1", "sm_101"},
      {"8.0;8.6 9.0a+PTX", "sm_80 sm_86 sm_90a+PTX"},
      {"\"7.5, 8.0,\"", "sm_75 sm_80"},
      {"Hopper", "sm_90a"},
      {"Ampere+PTX", "sm_80 sm_86+PTX"},
      {"GFX90A:XNACK-", "gfx90a:xnack-"},
      {"gfx908:xnack-:sramecc+ gfx908:sramecc+:xnack-", "gfx908:sramecc+:xnack-"},
      {"sm_75:notensor", "sm_75:notensor"},
      {"sm_80:smem48:notensor", "sm_80:notensor:smem48"},
      {"sm_61:smem64", "sm_61"},
      {"cuda -arch=sm_80", "sm_80"},
      {"cuda -keys=cuda,gpu -arch=sm_80 -max_num_threads=1024", "sm_80"},
      {"cuda -arch sm_80,gfx942", "sm_80 gfx942"},
      {"hip -mcpu=gfx942", "gfx942"},
      {"rocm -mcpu=gfx1100 -mtriple=amdgcn-amd-amdhsa-hcc", "gfx1100"},
      {"llvm", "cpu"},
      {"llvm -mcpu=skylake-avx512 -num-cores 4", "cpu:skylake-avx512"},
      {"llvm -mtriple=aarch64-linux-gnu -mattr=+neon,+fp16", "cpu:aarch64"},
      {"CPU cpu:x86-64-v3 cpu:x86-64-v2-windows", "cpu cpu:x86-64-v3 cpu:x86-64-v2-windows"},
  };
  for (const auto& [text, canonical] : cases) {
    EXPECT_EQ(list(text), canonical) << text;
    EXPECT_EQ(list(canonical), canonical);
  }
}

TEST(TargetParser, NamesABadWord) {
  for (const char* word : {"sm_",
                           "sm_9x",
                           "8.",
                           "8.66",
                           "sm_85",
                           "sm_999",
                           "sm_86a",
                           "sm_90f",
                           "gfx",
                           "gfx907",
                           "Amper",
                           "cpu:",
                           "cpux",
                           "cpu:a/b",
                           "sm_80:xnack-",
                           "gfx1100:xnack+",
                           "gfx90a:xnack",
                           "gfx90a:xnack+:xnack-",
                           "gfx942+PTX",
                           "sm_-80",
                           "99999999999999"}) {
    EXPECT_THAT(error_of([&] { parse_targets(std::string("sm_80,") + word); }), says(std::string("`") + word + "`"));
  }
  EXPECT_THAT(error_of([] { parse_target("3.5"); }), says("too old", "sm_50"));
  EXPECT_THAT(error_of([] { parse_target("gfx803"); }), says("too old", "gfx900"));
  EXPECT_THAT(error_of([] { parse_target("cuda -arch=gfx942"); }), says("gfx942", "cuda"));
  EXPECT_THAT(error_of([] { parse_target("80,86"); }), says("2 targets"));
  EXPECT_THAT(error_of([] { parse_target(""); }), says("unknown target"));
}

TEST(TargetTable, EveryRowRoundTripsAndHasLimits) {
  for (const Target& target : known_targets()) {
    SCOPED_TRACE(target.name);
    EXPECT_EQ(parse_target(target.name).features, target.features);
    EXPECT_GE(target.shared_bytes, 48 * 1024);
    EXPECT_GE(target.shared_bytes_per_processor, target.shared_bytes);
    EXPECT_EQ(target.wave_width, target.name.starts_with("gfx9") ? 64 : 32);
    EXPECT_EQ(target.has(Feature::Wgmma), target.name == "sm_90a");
    EXPECT_TRUE(binary_runs_on(target, target));
  }
}

TEST(TargetTable, FeaturesDoNotRiseWithTheNumber) {
  EXPECT_FALSE(parse_target("sm_60").has(Feature::Dot4));
  EXPECT_TRUE(parse_target("sm_61").has(Feature::Dot4));
  EXPECT_FALSE(parse_target("gfx1010").has(Feature::Dot4));
  EXPECT_TRUE(parse_target("gfx90a").has(Feature::MfmaI8K16));
  EXPECT_FALSE(parse_target("gfx942").has(Feature::MfmaI8K16));
  EXPECT_FALSE(parse_target("gfx1201").has(Feature::WmmaRdna3));
  EXPECT_TRUE(parse_target("gfx1103").has(Feature::WmmaRdna3));
  EXPECT_LT(parse_target("sm_86").shared_bytes, parse_target("sm_80").shared_bytes);
}

TEST(TargetTable, ANewerCardGetsWhatIsSureToRun) {
  EXPECT_EQ(parse_target("13.0").name, "sm_130");
  EXPECT_EQ(parse_target("13.0").features, parse_target("12.1").features);
  EXPECT_EQ(parse_target("gfx1300").features, set_of(Feature::LookBack));
}

TEST(TargetTable, TensorCoresCanBeTurnedOff) {
  const Target target = parse_target("sm_75:notensor");
  EXPECT_FALSE(target.has(Feature::MmaTuring));
  EXPECT_TRUE(target.has(Feature::Dot4));
  EXPECT_EQ(target.arch, "sm_75");
}

TEST(TargetTable, KnowsWhatRunsWhere) {
  struct Case {
    const char* code;
    const char* device;
    bool binary;
    bool ptx;
  };
  for (const Case& c : std::vector<Case>{{"80", "86", true, true},
                                         {"86", "80", false, false},
                                         {"52", "90a", false, true},
                                         {"90", "90a", true, true},
                                         {"90a", "100", false, false},
                                         {"120a", "121", false, false},
                                         {"120f", "121", true, true},
                                         {"100f", "120", false, false},
                                         {"86", "87", false, true},
                                         {"gfx90a", "gfx90a:sramecc+:xnack-", true, false},
                                         {"gfx90a:xnack+", "gfx90a:sramecc+:xnack-", false, false},
                                         {"gfx1100", "gfx1101", false, false},
                                         {"gfx900", "90", false, false}}) {
    EXPECT_EQ(binary_runs_on(parse_target(c.code), parse_target(c.device)), c.binary) << c.code << " on " << c.device;
    EXPECT_EQ(ptx_runs_on(parse_target(c.code), parse_target(c.device)), c.ptx) << c.code << " on " << c.device;
  }
}

}  // namespace
}  // namespace kiln::test
