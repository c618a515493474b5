#pragma once

// Writing to what other processes hold open too. Failures throw `Error`.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace kiln::os {

/// Adds to the end of a file, which is made if need be. Short additions from several processes do not mix.
void append_file(const std::string& path, std::string_view bytes);

/// Sends some of `bytes` on a connected socket and gives how many. A closed connection raises no signal.
std::size_t send_some(std::intptr_t socket, std::string_view bytes);

/// That many bytes, or fewer at the end, with no change to line ends.
std::string read_standard_input(std::size_t bytes);
/// All of `bytes`, with no change to line ends.
void write_standard_output(std::string_view bytes);

/// While it lives, a Windows console shows what is written to it as UTF-8. The shell shares the console, so the old
/// setting is put back.
class Utf8Console {
 public:
  Utf8Console();
  ~Utf8Console();
  Utf8Console(const Utf8Console&) = delete;
  Utf8Console& operator=(const Utf8Console&) = delete;

 private:
  unsigned previous_;
};

}  // namespace kiln::os
