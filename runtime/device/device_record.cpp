#include "runtime/device/device_record.h"

#include <algorithm>

#include "runtime/support/fail.h"
#include "runtime/support/log.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/support/target_words.h"
#include "runtime/target/target.h"

namespace kiln {

std::optional<std::string> record_path(const DeviceInfo& device) {
  const std::optional<std::string> folder = os::cache_folder();
  if (!folder) return std::nullopt;
  std::string name = lower_case(device.name);
  std::ranges::replace_if(name, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); }, '-');
  return os::join(*folder, name + ".selftest");
}

std::string recorded_arch(const DeviceInfo& device) {
  constexpr std::uint64_t kLongestRecord = 1024;
  const std::optional<std::string> path = record_path(device);
  std::optional<std::string> text = os::environment("KILN_DEVICE_ARCH");
  const std::string source = text ? "KILN_DEVICE_ARCH" : path.value_or("");
  try {
    if (!text && path && os::status(*path)) text = os::read_file(*path, kLongestRecord);
    if (!text) return device.arch;
    const Target recorded = parse_target(*text);
    const Target own = parse_target(device.arch);
    if (recorded.kind == own.kind && recorded.version == own.version) return recorded.name;
  } catch (const Error& error) {
    log_at(LogLevel::Warning, "{} is passed over: {}", source, error.what());
  }
  return device.arch;
}

}  // namespace kiln
