#pragma once

#include <span>
#include <string_view>

namespace kiln {

/// A file that `kiln_embed` compiled into the library.
struct EmbeddedFile {
  std::string_view name;  ///< with its extension and no folder
  std::string_view text;
};

}  // namespace kiln
