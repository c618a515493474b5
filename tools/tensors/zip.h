#pragma once

// ZIP archives, which NumPy's .npz files are.

#include <cstdint>
#include <map>
#include <string>

#include "tools/tensors/input_file.h"

namespace kiln::tools {

struct ZipMember {
  std::uint64_t method = 0;
  std::uint64_t crc = 0;
  std::uint64_t packed_bytes = 0;
  std::uint64_t bytes = 0;
  std::uint64_t offset = 0;  ///< of its local header
};

/// By name. These throw `Error`.
std::map<std::string, ZipMember> list_zip(InputFile& file);
std::string unzip(InputFile& file, const ZipMember& member);

}  // namespace kiln::tools
