#include "jit/options.h"

#include <charconv>
#include <cmath>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/support/target_words.h"

namespace kiln {
namespace {

constexpr std::uint64_t kDefaultCacheSize = std::uint64_t{2} << 30;

bool is_set(const char* variable) {
  const std::string value = lower_case(os::environment(variable).value_or("0"));
  if (value == "1" || value == "true" || value == "on" || value == "yes") return true;
  if (value == "0" || value == "false" || value == "off" || value == "no") return false;
  fail("{} must be 0 or 1, not '{}'", variable, value);
}

}  // namespace

JitOptions with_environment(JitOptions options) {
  if (options.cache_dir.empty()) options.cache_dir = os::cache_folder().value_or("");
  if (options.cache_url.empty()) options.cache_url = os::environment("KILN_CACHE_URL").value_or("");
  if (options.record.empty()) options.record = os::environment("KILN_RECORD").value_or("");
  options.cache_dir = os::fixed_path(options.cache_dir);
  options.record = os::fixed_path(options.record);
  if (options.cache_size == 0) {
    const std::optional<std::string> size = os::environment("KILN_CACHE_SIZE");
    options.cache_size = size ? parse_byte_count(*size, "KILN_CACHE_SIZE") : kDefaultCacheSize;
  }
  options.no_cache = options.no_cache || is_set("KILN_NO_CACHE");
  options.trust_cache = options.trust_cache || is_set("KILN_CACHE_TRUST");
  options.strict = options.strict || is_set("KILN_STRICT");
  options.line_info = options.line_info || is_set("KILN_LINEINFO");
  return options;
}

std::uint64_t parse_byte_count(std::string_view text, std::string_view origin) {
  double count = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  std::string unit = lower_case(text.substr(end - text.data()));
  unit.erase(0, unit.find_first_not_of(' '));
  if (const std::size_t power = unit.empty() ? std::string::npos : std::string_view("kmgt").find(unit.front());
      power != std::string::npos) {
    count = std::ldexp(count, 10 * static_cast<int>(power + 1));
    unit.erase(0, unit.substr(1) == "ib" ? 2 : 1);
  }
  if (count >= 0 && count < 0x1p62 && (unit.empty() || unit == "b")) return static_cast<std::uint64_t>(count);
  fail("{} must be a size such as 500M or 2G, not '{}'", origin, text);
}

}  // namespace kiln
