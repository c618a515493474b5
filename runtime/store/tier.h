#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace kiln::store {

inline constexpr std::string_view kImageSuffix = ".kimage";
inline constexpr std::string_view kChoiceSuffix = ".kchoice";
/// Of a choice that was made ahead of time, and stands in for any size class.
inline constexpr std::string_view kWarmedChoiceSuffix = ".warm.kchoice";
inline constexpr std::string_view kTuningSuffix = ".ktuned";

/// A place that keeps cache entries. An entry's name is a digest and a suffix. Its family is a digest of what no
/// stand-in may differ in: the program, the kernel and, unless it is the library's, its compile-time values. Any thread
/// may call, and a fault of the place itself throws `Error`.
class Tier {
 public:
  virtual ~Tier() = default;

  virtual std::optional<std::string> read(const std::string& family, const std::string& name) = 0;
  virtual void write(const std::string& family, const std::string& name, std::string_view bytes) = 0;
  virtual std::vector<std::string> list(const std::string& family) = 0;
};

}  // namespace kiln::store
