#pragma once

#include <cstdint>
#include <istream>
#include <memory>
#include <string>

namespace kiln::tools {

/// A file that is read in parts, so that one tensor of a large checkpoint costs only its own bytes.
class InputFile {
 public:
  explicit InputFile(const std::string& path);

  std::uint64_t size() const { return size_; }
  /// Throws `Error` if the file ends sooner, or if memory cannot hold that much.
  std::string read(std::uint64_t offset, std::uint64_t bytes);
  /// A little-endian number of up to 8 bytes.
  std::uint64_t number(std::uint64_t offset, int bytes);

 private:
  std::unique_ptr<std::istream> stream_;
  std::uint64_t size_;
};

/// Refuses bytes that would not fit in memory beside the array that is made of them.
void expect_memory_for(std::uint64_t bytes);

}  // namespace kiln::tools
