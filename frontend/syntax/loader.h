#pragma once

#include <memory>
#include <span>
#include <string>

#include "frontend/syntax/tree.h"
#include "runtime/support/embedded_file.h"

namespace kiln {

/// The files of kernels/.
std::span<const EmbeddedFile> library_files();

}  // namespace kiln

namespace kiln::syntax {

/// Reads a file from disk, or `lib:NAME` from the library.
std::string read_source(const std::string& name);

/// Parses a file and everything that it imports, from disk or, if there are any, from `files` alone.
std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes,
                                            std::span<const SourceFile> files = {});

/// The same as far as it goes, for an editor: what would be thrown is added to `errors`.
std::shared_ptr<const Sources> load_sources(const std::string& name, std::string_view bytes,
                                            std::vector<Diagnostic>& errors);

/// The same program with another text for its first file, whose imports are as they were.
std::shared_ptr<const Sources> with_first_text(const Sources& sources, std::string text);

/// The files, named from the first one's folder, so that they load by themselves wherever the originals are.
std::vector<SourceFile> portable_files(const Sources& sources);

}  // namespace kiln::syntax
