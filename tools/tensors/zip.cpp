// The offsets of fields are those of PKWARE's APPNOTE.TXT, section 4.3.

#include "tools/tensors/zip.h"

#include <zlib.h>

#include <algorithm>
#include <climits>
#include <memory>
#include <new>
#include <vector>

#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

constexpr std::uint64_t kSeeZip64 = 0xFFFFFFFF;

/// The offset of the central directory, from the record at the end, after which there may be a comment.
std::uint64_t find_directory(InputFile& file) {
  const std::uint64_t tail = file.size() - std::min<std::uint64_t>(file.size(), 22 + UINT16_MAX);
  const std::size_t found = file.read(tail, file.size() - tail).rfind("PK\5\6");
  if (found == std::string::npos) fail("it is a ZIP archive that is cut short");
  const std::uint64_t end = tail + found;
  const bool is_zip64 = end >= 20 && file.read(end - 20, 4) == "PK\6\7";
  return is_zip64 ? file.number(file.number(end - 12, 8) + 48, 8) : file.number(end + 16, 4);
}

/// Numbers of 4 GiB or more are in one of the extra fields that lie from `at` to `end`.
void widen(ZipMember& member, InputFile& file, std::uint64_t at, std::uint64_t end) {
  for (; at + 4 <= end; at += 4 + file.number(at + 2, 2)) {
    if (file.number(at, 2) != 1) continue;
    std::uint64_t next = at + 4;
    for (std::uint64_t* value : {&member.bytes, &member.packed_bytes, &member.offset}) {
      if (*value != kSeeZip64) continue;
      *value = file.number(next, 8);
      next += 8;
    }
  }
}

/// zlib counts in 32 bits, so it works in pieces. A damaged `size` then fills no memory either.
std::string decompress(std::string packed, std::size_t size) {
  z_stream stream = {.next_in = reinterpret_cast<Bytef*>(packed.data())};
  const Bytef* const end = stream.next_in + packed.size();
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();  // Negative, since ZIP omits zlib's header.
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> cleanup(&stream, inflateEnd);

  std::string bytes;
  bytes.reserve(size);
  std::vector<char> piece(std::size_t{1} << 18);
  int status = Z_OK;
  while (status == Z_OK) {
    const std::size_t room = std::min(piece.size(), size - bytes.size());
    stream.avail_in = static_cast<uInt>(std::min<std::size_t>(end - stream.next_in, UINT_MAX));
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = static_cast<uInt>(room);
    status = inflate(&stream, Z_NO_FLUSH);
    bytes.append(piece.data(), room - stream.avail_out);
  }
  if (status != Z_STREAM_END || bytes.size() != size) fail("its compressed data are damaged");
  return bytes;
}

}  // namespace

std::map<std::string, ZipMember> list_zip(InputFile& file) {
  std::map<std::string, ZipMember> members;
  for (std::uint64_t at = find_directory(file); file.read(at, 4) == "PK\1\2";) {
    ZipMember member{.method = file.number(at + 10, 2),
                     .crc = file.number(at + 16, 4),
                     .packed_bytes = file.number(at + 20, 4),
                     .bytes = file.number(at + 24, 4),
                     .offset = file.number(at + 42, 4)};
    const std::string name = file.read(at + 46, file.number(at + 28, 2));
    const std::uint64_t extras = at + 46 + name.size();
    const std::uint64_t comment = extras + file.number(at + 30, 2);
    widen(member, file, extras, comment);
    members[name] = member;
    at = comment + file.number(at + 32, 2);
  }
  return members;
}

std::string unzip(InputFile& file, const ZipMember& member) {
  constexpr std::uint64_t stored = 0;
  constexpr std::uint64_t deflated = 8;
  if (member.method != stored && member.method != deflated)
    fail("it is compressed by ZIP's method {}, and Kiln reads only deflate, as NumPy writes", member.method);
  expect_memory_for(member.bytes);
  const std::uint64_t at = member.offset;
  std::string bytes = file.read(at + 30 + file.number(at + 26, 2) + file.number(at + 28, 2), member.packed_bytes);
  if (member.method == deflated) bytes = decompress(std::move(bytes), member.bytes);
  if (crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()) != member.crc)
    fail("it is damaged: a checksum does not match");
  return bytes;
}

}  // namespace kiln::tools
