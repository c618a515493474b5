#pragma once

#include <cstddef>
#include <mutex>
#include <string_view>

namespace kiln::tools {

/// Draws on standard error if that is a terminal, and rubs itself out at the end. Any thread may call.
class ProgressBar {
 public:
  explicit ProgressBar(std::string_view label);
  ~ProgressBar();

  void show(std::size_t done, std::size_t total);

 private:
  const std::string_view label_;
  const bool is_shown_;
  std::mutex mutex_;
  std::size_t columns_ = 0;
};

}  // namespace kiln::tools
