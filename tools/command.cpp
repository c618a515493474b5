#include "tools/command.h"

#include <fmt/core.h>

#include <cstdio>
#include <new>

#include "runtime/support/float_mode.h"
#include "runtime/support/os/streams.h"
#include "tools/commands/commands.h"

namespace kiln::tools {
namespace {

int report(std::string_view message) {
  // A mistake in a program has its position first and the word "error" after it.
  const bool is_located = message.substr(0, message.find('\n')).find(": error: ") != std::string_view::npos;
  const std::string line =
      fmt::format("{}{}{}", is_located ? "" : "kiln: error: ", message, message.ends_with('\n') ? "" : "\n");
  static_cast<void>(std::fflush(stdout));
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
  return 1;
}

}  // namespace

int run_command(std::vector<std::string> arguments, std::vector<std::string> own_command) {
  const DefaultFloatMode float_mode;
  const os::Utf8Console console;
  try {
    const auto parsed = parse_command_line(std::move(arguments), std::move(own_command));
    if (const int* status = std::get_if<int>(&parsed)) return *status;
    std::get<std::function<void()>>(parsed)();
    os::write_standard_output({});  // so that a full disk is a failure
    return 0;
  } catch (const Failed&) {
    return 1;
  } catch (const std::bad_alloc&) {
    return report("out of memory");
  } catch (const std::exception& error) {
    return report(error.what());
  }
}

}  // namespace kiln::tools
