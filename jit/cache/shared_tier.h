#pragma once

#include <memory>

#include "runtime/store/tier.h"

namespace kiln {

/// A tier that many machines use, and through which they can agree on who compiles.
class SharedTier : public store::Tier {
 public:
  /// Others wait while it lives, but not for long after its process has died.
  class Claim {
   public:
    virtual ~Claim() = default;
  };

  /// A claim if the caller is the one to make the entry. Otherwise null, once another has finished with it or has had
  /// long enough.
  virtual std::unique_ptr<Claim> claim(const std::string& name) = 0;
};

/// `url` is as docs/cache.md gives it. The tier connects only when it is used.
/// Throws `Error` for a bad URL, or in a build without hiredis. No message holds the password.
std::unique_ptr<SharedTier> open_shared_tier(const std::string& url);

}  // namespace kiln
