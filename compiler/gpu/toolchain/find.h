#pragma once

// Looks for the vendors' compilers where people have them, without loading any.

#include <cstdint>
#include <string>
#include <vector>

#include "runtime/target/target.h"

namespace kiln::vendor {

struct LibraryFile {
  std::string path;    ///< with links followed
  std::string origin;  ///< what led to it
  int major = 0;       ///< the version that its name gives; 0 if it gives none
  /// With those of the library that does its real work, if that is another. 0 if the user named a missing file.
  std::uint64_t bytes = 0;
};

/// The variable that names a vendor's compilers. When it is set, no others are looked for.
const char* variable_for(TargetKind vendor);

/// In order of preference, each file once.
std::vector<LibraryFile> find_compilers(TargetKind vendor);

/// What must be loaded before the compiler, from its own folder: NVRTC's builtins, or AMD's code object manager.
std::vector<std::string> companions_of(TargetKind vendor, const LibraryFile& compiler);

}  // namespace kiln::vendor
