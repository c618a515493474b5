#include "jit/cache/shared_tier.h"
#include "runtime/support/fail.h"

namespace kiln {

std::unique_ptr<SharedTier> open_shared_tier(const std::string& /*url*/) {
  fail("this Kiln was built without hiredis, so it cannot use a cache server");
}

}  // namespace kiln
