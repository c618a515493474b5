#include "tools/progress.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

#include "runtime/os/os.h"

namespace kiln::tools {

ProgressBar::ProgressBar(std::string_view label) : label_(label), is_shown_(os::standard_error_is_terminal()) {}

ProgressBar::~ProgressBar() {
  if (is_shown_) static_cast<void>(std::fputs("\r\x1b[K", stderr));
}

void ProgressBar::show(std::size_t done, std::size_t total) {
  constexpr std::size_t width = 40;
  const std::string filled(width * done / std::max<std::size_t>(total, 1), '#');
  const std::scoped_lock lock(mutex_);
  if (is_shown_) fmt::print(stderr, "\r{} [{:<{}}] {}/{}", label_, filled, width, done, total);
}

}  // namespace kiln::tools
