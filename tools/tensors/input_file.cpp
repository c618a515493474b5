#include "tools/tensors/input_file.h"

#include <filesystem>
#include <fstream>
#include <sstream>

#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/memory.h"

namespace kiln::tools {

InputFile::InputFile(const std::string& path) : size_(os::status(path).value_or(os::FileStatus{}).bytes) {
  // A pipe or a device has no size, and may have no end. Of any other file, this only says why it cannot be read.
  constexpr std::uint64_t most_from_a_pipe = std::uint64_t{1} << 30;
  std::string start = os::read_file(path, size_ > 0 ? 1 : most_from_a_pipe);
  if (size_ > 0) {
    const std::filesystem::path native(std::u8string(path.begin(), path.end()));
    stream_ = std::make_unique<std::ifstream>(native, std::ios::binary);
  } else {
    size_ = start.size();
    stream_ = std::make_unique<std::istringstream>(std::move(start));
  }
}

std::string InputFile::read(std::uint64_t offset, std::uint64_t bytes) {
  if (offset > size_ || bytes > size_ - offset) fail("it is cut short or damaged");
  expect_memory_for(bytes);
  std::string part(bytes, '\0');
  stream_->seekg(static_cast<std::streamoff>(offset));
  if (!stream_->read(part.data(), static_cast<std::streamsize>(bytes))) fail("reading it failed");
  return part;
}

std::uint64_t InputFile::number(std::uint64_t offset, int bytes) {
  std::uint64_t value = 0;
  read(offset, bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

void expect_memory_for(std::uint64_t bytes) {
  static const std::uint64_t most = os::memory_bytes() / 2;
  if (bytes > most) fail("it is too large for this machine's memory");
}

}  // namespace kiln::tools
