#pragma once

#include <string>
#include <vector>

#include "tools/commands/commands.h"

namespace kiln::tools {

struct ManifestLine {
  std::string place;  ///< `file:line`
  Selection selection;
};

/// Reads lines of `PROGRAM [--kernel NAME] [NAME=VALUE...] [FLAG...]`. Paths are relative to the manifest's folder.
std::vector<ManifestLine> read_manifest(const std::string& path);

}  // namespace kiln::tools
