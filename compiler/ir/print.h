#pragma once

#include <string>

#include "compiler/ir/ir.h"

namespace kiln::ir {

/// With commas between them.
template <typename Items, typename Show>
std::string join(const Items& items, const Show& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + show(item);
  return text;
}

/// `[1, 2, 3]`
std::string list(const std::vector<int>& numbers);
std::string quote(std::string_view text);

/// Such as `f32[64, 32]`, or `i64` for a scalar.
std::string to_string(const Type& type);

/// One op a line, for people. `%7` is the value with index 7.
std::string to_string(const Kernel& kernel);
std::string to_string(const Kernel& kernel, const Op& op);

/// `file:line:column`
std::string to_string(const Kernel& kernel, Position position);

/// What the user is told when the `Assert` in `op` fails.
std::string failure_message(const Kernel& kernel, const Op& op);

}  // namespace kiln::ir
