#include "tools/commands/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "runtime/support/os/os.h"

namespace kiln::tools {

ProgressBar::ProgressBar(std::string_view label) : label_(label), is_shown_(os::standard_error_is_terminal()) {}

ProgressBar::~ProgressBar() {
  // With blanks, since not every Windows console knows escape sequences.
  if (is_shown_) static_cast<void>(std::fprintf(stderr, "\r%*s\r", static_cast<int>(columns_), ""));
}

void ProgressBar::show(std::size_t done, std::size_t total) {
  constexpr std::size_t width = 40;
  const std::string filled(width * done / std::max<std::size_t>(total, 1), '#');
  const std::scoped_lock lock(mutex_);
  if (!is_shown_) return;
  const std::string line = fmt::format("{} [{:<{}}] {}/{}", label_, filled, width, done, total);
  columns_ = std::max(columns_, line.size());
  fmt::print(stderr, "\r{}", line);
}

}  // namespace kiln::tools
