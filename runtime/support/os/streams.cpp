#include "runtime/support/os/streams.h"

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>
#else
#include <sys/socket.h>
#endif

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"

namespace kiln::os {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

bool put(std::FILE* file, std::string_view bytes) {
  return (bytes.empty() || std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size()) && std::fflush(file) == 0;
}

/// Gives the code page that the console had, or 0 if there is no console.
unsigned swap_code_page([[maybe_unused]] unsigned page) {
#ifdef _WIN32
  const unsigned previous = GetConsoleOutputCP();
  if (previous != 0) SetConsoleOutputCP(page);
  return previous;
#else
  return 0;
#endif
}

constexpr unsigned kUtf8CodePage = 65001;

}  // namespace

void append_file(const std::string& path, std::string_view bytes) {
#ifdef _WIN32
  // Under Wine, two appends at once can land on the same bytes.
  FileLock lock(path);
  while (!lock.try_lock()) Sleep(1);
#endif
  std::FILE* file = native::open(path, "ab");
  const bool written = file != nullptr && put(file, bytes);
  if (file == nullptr || std::fclose(file) != 0 || !written) fail("cannot write {}: {}", path, last_error());
}

std::size_t send_some([[maybe_unused]] std::intptr_t socket, [[maybe_unused]] std::string_view bytes) {
#ifdef _WIN32
  fail("sockets are not supported on Windows");
#else
  const ssize_t sent = send(static_cast<int>(socket), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  if (sent < 0 && errno != EINTR) fail("{}", errno == EAGAIN ? "timed out" : last_error());
  return sent < 0 ? 0 : sent;
#endif
}

std::string read_standard_input(std::size_t bytes) {
#ifdef _WIN32
  _setmode(_fileno(stdin), _O_BINARY);
#endif
  std::string text(bytes, '\0');
  text.resize(std::fread(text.data(), 1, bytes, stdin));
  if (std::ferror(stdin) != 0) fail("cannot read standard input");
  return text;
}

void write_standard_output(std::string_view bytes) {
#ifdef _WIN32
  std::fflush(stdout);
  _setmode(_fileno(stdout), _O_BINARY);
#endif
  if (!put(stdout, bytes)) fail("cannot write to standard output: {}", last_error());
}

Utf8Console::Utf8Console() : previous_(swap_code_page(kUtf8CodePage)) {}

Utf8Console::~Utf8Console() { swap_code_page(previous_); }

}  // namespace kiln::os
