#pragma once

// The bytes of a `CpuBlob` image.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/target/processor.h"

namespace kiln::cpu {

/// A host runs blobs of this version and of every earlier one.
inline constexpr std::uint32_t kBlobVersion = 1;

struct Blob {
  Platform platform;
  std::vector<std::uint32_t> entries;  ///< an offset into `code` for each launch step
  std::string_view code;               ///< runs at any multiple of 4096, and is never written
};

std::string encode(const Blob& blob);
/// The result's `code` points into `bytes`. Throws `Error` if they are damaged or too new.
Blob decode_blob(std::string_view bytes);

}  // namespace kiln::cpu
