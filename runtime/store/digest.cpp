#include "runtime/store/digest.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace kiln::store {

std::string digest(std::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  return {reinterpret_cast<const char*>(canonical.digest), kDigestBytes};
}

std::string hex_digest(std::string_view bytes) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned char byte : digest(bytes)) text.append({digits[byte >> 4], digits[byte & 15]});
  return text;
}

}  // namespace kiln::store
