// Each check is a `kiln run --verify` in a child process, so that one which hangs or spoils its context harms no other.
// The report is also a file of timings for `./dev fit`, which passes over the lines that start with `#`.

#include <fmt/format.h>
#include <kiln/version.h>

#include <algorithm>
#include <regex>
#include <sstream>

#include "compiler/gpu/toolchain/compiler.h"
#include "runtime/device/device.h"
#include "runtime/device/device_record.h"
#include "runtime/device/resolve_target.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/child.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/support/os/streams.h"
#include "tools/commands/commands.h"
#include "tools/selftest/examine.h"

namespace kiln::tools {
namespace {

constexpr std::size_t kLinesOfFailure = 6;

void say(const std::string& line) { os::write_standard_output(line + "\n"); }

class Runner {
 public:
  explicit Runner(const SelftestOptions& options) : options_(options) {}

  bool passes(const Target& target, const selftest::Check& check) const {
    std::vector<std::string> command = command_for("run", target, check.words);
    command.emplace_back("--verify");
    if (!check.schedule.empty()) command.push_back(fmt::format("--schedule={}", check.schedule));
    if (!options_.simulated.empty()) command.emplace_back("--simulate");
    const os::ChildResult result = run(command);
    say(fmt::format("# {:<6} {:<10} lib:{}{}{}", result.status == 0 ? "passed" : "FAILED", check.part, check.words,
                    check.schedule.empty() ? "" : "; ", check.schedule));
    if (result.status != 0) explain_failure(target, result);
    return result.status == 0;
  }

  // The tuner checks each config's results before it times it, and logs the time.
  void time(const Target& target, std::string_view words) const {
    std::vector<std::string> command = command_for("tune", target, words);
    command.emplace_back("--trials=32");
    const os::ChildResult result = run(command);
    if (result.status != 0) {
      say(fmt::format("# not timed: lib:{}", words));
      return explain_failure(target, result);
    }
    say(fmt::format("case\t{}", words));
    const std::regex timed(R"(([\d.]+) us, estimated +[\d.]+: ([^\r\n]*))");
    for (std::sregex_iterator match(result.output.begin(), result.output.end(), timed), end; match != end; ++match)
      say(match->format("$1\t$2"));
  }

 private:
  std::vector<std::string> command_for(const char* verb, const Target& target, std::string_view words) const {
    os::set_environment("KILN_DEVICE_ARCH", target.name);
    std::vector<std::string> command = options_.own_command;
    command.insert(command.end(), {verb, "--no-cache", "--arch", options_.simulated.empty() ? "native" : target.name});
    std::istringstream stream(fmt::format("lib:{}", words));
    for (std::string word; stream >> word;) command.push_back(word);
    return command;
  }

  os::ChildResult run(const std::vector<std::string>& command) const {
    return os::run_child(command, std::chrono::seconds(options_.timeout_seconds));
  }

  void explain_failure(const Target& target, const os::ChildResult& result) const {
    say(result.status ? fmt::format("#     as {}, it ended with status {}:", target.name, *result.status)
                      : fmt::format("#     as {}, it had not ended after {} s", target.name, options_.timeout_seconds));
    const std::vector<std::string_view> lines = vendor::lines_of(result.output);
    for (const std::string_view line : std::span(lines).last(std::min(lines.size(), kLinesOfFailure)))
      say(fmt::format("#     {}", line));
  }

  const SelftestOptions& options_;
};

void remember(const DeviceInfo& device, const Target& target) {
  const std::optional<std::string> path = record_path(device);
  if (!path) fail("there is no cache folder in which to remember the result; set KILN_CACHE_DIR");
  os::make_folders(os::folder_of(*path));
  os::write_file_atomically(*path, target.name + "\n");
  say(fmt::format("# From now on Kiln takes this card for {}.", target.name));
}

}  // namespace

void run_selftest(const SelftestOptions& options) {
  std::optional<DeviceInfo> device;
  const Device chosen = options.simulated.empty() ? choose_device("native") : Device{};
  if (chosen.kind != DeviceKind::Cpu) device = find_driver(chosen.kind).devices.at(chosen.index);
  const Target own = device ? target_of(*device) : parse_target(options.simulated.empty() ? "cpu" : options.simulated);
  if (own.kind == TargetKind::Cpu) fail("selftest needs a GPU, or one to `--simulate`; see `kiln doctor`");
  say(device ? fmt::format("# kiln {} on {}, with a driver of version {}", KILN_VERSION, device->name,
                           version_text(device->driver_version))
             : fmt::format("# kiln {} on a simulated {}", KILN_VERSION, own.name));

  os::set_environment("KILN_LOG", "info");
  os::set_environment("KILN_STRICT", "");
  const Runner runner(options);
  const selftest::Verdict verdict = selftest::examine(own, std::bind_front(&Runner::passes, &runner));
  say(verdict.can_run ? fmt::format("# Failed checks: {}.", verdict.failures)
                      : "# Even the basics fail, so no part can be blamed; see `kiln doctor`.");
  if (device && verdict.can_run) {
    remember(*device, verdict.target);
    say(fmt::format("card\t{}\t{}\t{}\t{}\t{}", device->name, verdict.target.name, device->processors,
                    device->clock_mhz, device->memory_gb_per_second));
    for (const std::string_view words : selftest::timed_cases()) {
      if (!options.is_quick) runner.time(verdict.target, words);
    }
  }
  if (verdict.failures > 0) throw Failed();
}

}  // namespace kiln::tools
