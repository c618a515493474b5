#pragma once

#include <kiln/error.h>

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <string>

/// A binary file whose contents are not trusted: nothing is read or allocated past its end.
class File {
 public:
  explicit File(const std::filesystem::path& path) : name_(path.string()), stream_(path, std::ios::binary) {
    std::error_code error;
    size_ = std::filesystem::file_size(path, error);
    if (error || !stream_) refuse(error ? error.message() : "it cannot be opened");
  }

  [[noreturn]] void refuse(const std::string& cause) const { throw kiln::Error(name_ + ": " + cause); }

  std::uint64_t position() const { return position_; }
  std::uint64_t left() const { return size_ - position_; }

  /// Refuses the file unless `count` items of `item_bytes` each can follow.
  void expect(std::uint64_t count, std::uint64_t item_bytes = 1) const {
    if (count > left() / item_bytes) refuse("it is cut off or damaged: it ends at byte " + std::to_string(size_));
  }

  /// Goes to `offset` bytes after `start`.
  void seek(std::uint64_t start, std::uint64_t offset) {
    position_ = 0;
    for (const std::uint64_t step : {start, offset}) {
      expect(step);
      position_ += step;
    }
    stream_.seekg(static_cast<std::streamoff>(position_));
  }

  void read(void* to, std::uint64_t bytes) {
    expect(bytes);
    if (!stream_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes))) refuse("it cannot be read");
    position_ += bytes;
  }

  /// Both formats are little-endian, as is every machine that Kiln runs on.
  template <typename Number>
  Number number() {
    Number value = {};
    read(&value, sizeof value);
    return value;
  }

  std::string text(std::uint64_t bytes) {
    expect(bytes);
    std::string result(bytes, '\0');
    read(result.data(), bytes);
    return result;
  }

 private:
  std::string name_;
  std::ifstream stream_;
  std::uint64_t size_ = 0;
  std::uint64_t position_ = 0;
};
