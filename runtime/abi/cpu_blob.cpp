#include "runtime/abi/cpu_blob.h"

#include <algorithm>
#include <cstring>

#include "runtime/support/fail.h"

namespace kiln::cpu {
namespace {

constexpr std::uint32_t kMagic = 0x5550434B;  // "KCPU"

// The entries and then the code follow.
struct Header {
  std::uint32_t magic;
  std::uint32_t version;
  std::uint64_t extensions;
  std::uint16_t isa;
  std::uint16_t windows;
  std::uint32_t entries;
  std::uint64_t code_bytes;
};
static_assert(sizeof(Header) == 32);

template <typename T>
void append(std::string& bytes, const T& value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

[[noreturn]] void damaged() { fail("the CPU image is damaged"); }

template <typename T>
T take(std::string_view& bytes) {
  if (bytes.size() < sizeof(T)) damaged();
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

}  // namespace

std::string encode(const Blob& blob) {
  std::string bytes;
  append(bytes, Header{kMagic, kBlobVersion, blob.platform.extensions, static_cast<std::uint16_t>(blob.platform.isa),
                       blob.platform.windows, static_cast<std::uint32_t>(blob.entries.size()), blob.code.size()});
  for (const std::uint32_t entry : blob.entries) append(bytes, entry);
  return bytes.append(blob.code);
}

Blob decode_blob(std::string_view bytes) {
  const auto header = take<Header>(bytes);
  if (header.magic != kMagic) damaged();
  if (header.version > kBlobVersion) fail("the CPU image was made by a newer release of Kiln");
  if (header.isa >= static_cast<int>(Isa::Other)) damaged();
  Blob blob{{static_cast<Isa>(header.isa), header.windows != 0, header.extensions}};
  for (std::uint32_t i = 0; i < header.entries; ++i) blob.entries.push_back(take<std::uint32_t>(bytes));
  const auto is_outside = [&](std::uint32_t entry) { return entry >= bytes.size(); };
  if (bytes.size() != header.code_bytes || std::ranges::any_of(blob.entries, is_outside)) damaged();
  blob.code = bytes;
  return blob;
}

}  // namespace kiln::cpu
