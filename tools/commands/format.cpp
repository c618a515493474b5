#include "frontend/editor/format.h"

#include <fmt/core.h>

#include "frontend/limits.h"
#include "frontend/syntax/loader.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/streams.h"
#include "runtime/support/os/transaction.h"
#include "tools/commands/commands.h"

namespace kiln::tools {

void format(const std::vector<std::string>& paths, bool only_check) {
  if (paths.empty()) {
    const std::string text = os::read_standard_input(limits::kSourceBytes + 1);
    const std::string formatted = editor::format(text, "<input>");
    if (only_check && formatted != text) fail("the input is not formatted");
    return os::write_standard_output(only_check ? "" : formatted);
  }
  os::FileTransaction files;  // A mistake in one leaves all as they are.
  bool differs = false;
  for (const std::string& path : paths) {
    if (path.starts_with("lib:")) fail("{} is the library's, and no file", path);
    const std::string text = syntax::read_source(path);
    std::string formatted = editor::format(text, path);
    if (formatted == text) continue;
    differs = true;
    only_check ? fmt::print("{}\n", path) : files.add(path, std::move(formatted));
  }
  if (only_check && differs) throw Failed();
  files.commit();
}

}  // namespace kiln::tools
