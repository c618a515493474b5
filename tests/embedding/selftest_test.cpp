// What `kiln selftest` concludes about cards that are broken in known ways.

#include <gmock/gmock.h>

#include "tools/selftest/examine.h"

namespace kiln::selftest {
namespace {

Verdict examine_with_broken(std::string_view arch, Features broken) {
  return examine(parse_target(arch),
                 [&](const Target& target, const Check&) { return (target.features & broken) == 0; });
}

TEST(Selftest, LeavesASoundCardAsItIs) {
  for (const char* arch : {"sm_61", "sm_75:notensor", "sm_86", "sm_90a", "gfx906", "gfx942", "gfx1201"}) {
    const Verdict verdict = examine_with_broken(arch, 0);
    EXPECT_EQ(verdict.target.name, arch);
    EXPECT_EQ(verdict.failures, 0);
  }
}

TEST(Selftest, TurnsOffOnlyWhatFails) {
  EXPECT_EQ(examine_with_broken("sm_90a", set_of(Feature::Wgmma)).target.name, "sm_90a:nowgmma");
  EXPECT_EQ(examine_with_broken("sm_86", set_of(Feature::AsyncCopy)).target.name, "sm_86:nocpasync");
  EXPECT_EQ(examine_with_broken("gfx1100", set_of(Feature::Dpp, Feature::BufferLoads)).target.name,
            "gfx1100:nodpp:nobuffers");
}

TEST(Selftest, TurnsOnWhatIsUnprovenOnceItPasses) {
  EXPECT_EQ(examine_with_broken("sm_100", 0).target.name, "sm_100a:tcgen05:blockscale");
  EXPECT_EQ(examine_with_broken("sm_120", 0).target.name, "sm_120a:blockscale");
  EXPECT_EQ(examine_with_broken("sm_100", set_of(Feature::BlockScales)).target.name, "sm_100a:tcgen05");
  EXPECT_EQ(examine_with_broken("sm_100a:tcgen05", set_of(Feature::Tcgen05)).target.name, "sm_100");
}

TEST(Selftest, BlamesNoPartIfNothingWorks) {
  EXPECT_FALSE(examine(parse_target("sm_86"), [](const Target&, const Check&) { return false; }).can_run);
}

}  // namespace
}  // namespace kiln::selftest
