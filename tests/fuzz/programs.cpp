// The parser and, for what gets past it, the formatter, or the checker and the simplifier. Anything but an `Error` is a
// finding.

#include <kiln/error.h>

#include <cstdint>
#include <cstdlib>

#include "frontend/editor/format.h"
#include "frontend/program.h"
#include "runtime/support/os/os.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const bool only_parses = kiln::os::environment("KILN_FUZZ_PARSER").has_value();
  // Imports are looked for among these alone, so no input can name a file of the machine's.
  static std::vector<kiln::SourceFile> files = {
      {"a.kiln", ""}, {"b.kiln", "const B = 4\nfn twice(x) = 2 * x"}, kiln::Program::load("lib:recurrence").files()[0]};
  files[0].text.assign(reinterpret_cast<const char*>(data), size);
  try {
    const kiln::Program program = kiln::Program::from_files(files);
    if (only_parses) {
      const std::string formatted = kiln::editor::format(files[0].text, "a.kiln");
      if (kiln::editor::format(formatted, "a.kiln") != formatted) std::abort();
      return 0;
    }
    program.check_names();
    for (const std::string& kernel : program.kernel_names()) program.check(kernel);
  } catch (const kiln::Error&) {
  }
  return 0;
}
