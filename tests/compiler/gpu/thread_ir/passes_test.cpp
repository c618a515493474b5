#include "tests/compiler/trace.h"

namespace kiln::test {
namespace {

using testing::HasSubstr;
using testing::Not;

// Each transposition passes 16 KiB through shared memory.
constexpr const char* kTwoTransposes = R"(
kernel k(x: f32[N, 64, 64], w: f32[N, 64, 64], out y: f32[N, 64, 64], out z: f32[N, 64, 64]) {
  parallel i in 0..N {
    y[i, :, :] = transpose(x[i, :, :])
    z[i, :, :] = transpose(w[i, :, :])
  }
})";

TEST(ThreadDeadCode, DropsUnusedArithmeticAndKeepsEveryStore) {
  const Trace trace(kPlainGemm, "sm_80");
  const std::string& before = trace.before("remove_dead_code");
  const std::string& after = trace.after("remove_dead_code");
  EXPECT_LT(count_of(after, "\n"), count_of(before, "\n"));
  EXPECT_GT(count_of(after, "store"), 0);
  EXPECT_EQ(count_of(after, "store"), count_of(before, "store"));
}

TEST(PlanSharedMemory, LetsBuffersThatAreNeverLiveTogetherOverlap) {
  const Trace trace(kTwoTransposes, "sm_80");
  EXPECT_EQ(count_of(trace.before("plan_shared_memory"), "BufferAddress"), 2);
  EXPECT_THAT(trace.after("plan_shared_memory"), Not(HasSubstr("BufferAddress")));
  EXPECT_EQ(gpu::lowered(trace.request()).functions[0].shared_bytes, 64 * 64 * 4);
}

TEST(InsertBarriers, PutsOneAfterEachWriteAndOneBeforeABufferIsUsedAgain) {
  const Trace trace(kTwoTransposes, "sm_80");
  EXPECT_EQ(count_of(trace.before("insert_barriers"), "barrier"), 0);
  EXPECT_EQ(count_of(trace.after("insert_barriers"), "barrier"), 3);
}

}  // namespace
}  // namespace kiln::test
