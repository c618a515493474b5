#include "runtime/store/codec.h"

#include "runtime/store/digest.h"
#include "runtime/support/fail.h"

namespace kiln::store {
namespace {

constexpr std::size_t kVersionBytes = 4;

}  // namespace

void damaged(std::string_view how) { fail("it is damaged: {}", how); }

void Writer::put_number(std::uint64_t number) {
  for (; number >= 0x80; number >>= 7) bytes_ += static_cast<char>(number | 0x80);
  bytes_ += static_cast<char>(number);
}

void Writer::put(const std::string& text) {
  put_number(text.size());
  bytes_ += text;
}

std::uint64_t Reader::get_number(std::uint64_t highest) {
  std::uint64_t number = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    if (rest_.empty()) damaged("it ends early");
    const auto byte = static_cast<unsigned char>(rest_.front());
    rest_.remove_prefix(1);
    number |= std::uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80 && number <= highest) return number;
    if (byte < 0x80) break;
  }
  damaged("a number is out of range");
}

void Reader::get(std::string& text) {
  const std::uint64_t length = get_number();
  if (length > rest_.size()) damaged("it ends early");
  text = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

std::string seal(const Format& format, std::string_view payload) {
  std::string file(format.magic);
  for (std::size_t i = 0; i < kVersionBytes; ++i) file += static_cast<char>(format.version >> (8 * i));
  file += payload;
  return file + digest(file);
}

Payload unseal(const Format& format, std::string_view file) {
  if (!file.starts_with(format.magic)) fail("it is not a Kiln {}", format.name);
  const std::size_t header_bytes = format.magic.size() + kVersionBytes;
  if (file.size() < header_bytes + kDigestBytes) damaged("it ends early");
  const std::string_view covered = file.substr(0, file.size() - kDigestBytes);
  if (digest(covered) != file.substr(covered.size())) damaged("its checksum does not match");

  std::uint32_t version = 0;
  for (std::size_t i = 0; i < kVersionBytes; ++i) {
    version |= std::uint32_t{static_cast<unsigned char>(file[format.magic.size() + i])} << (8 * i);
  }
  if (version == 0) damaged("its version is 0");
  if (version > format.version) {
    fail("it is a version {} {}, and this Kiln reads up to version {}; upgrade Kiln, or make it again with this one",
         version, format.name, format.version);
  }
  return {version, covered.substr(header_bytes)};
}

}  // namespace kiln::store
