#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "frontend/syntax/tree.h"
#include "runtime/embedded_file.h"

namespace kiln {

/// The files of kernels/.
std::span<const EmbeddedFile> library_files();

}  // namespace kiln

namespace kiln::syntax {

/// Gives the bytes of the file with this name, or throws `Error`.
using Reader = std::function<std::string(const std::string& name)>;

/// Reads a file from disk, or `lib:NAME` from the library.
std::string read_source(const std::string& name);

/// Parses a file and everything that it imports.
std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes, const Reader& read);

}  // namespace kiln::syntax
