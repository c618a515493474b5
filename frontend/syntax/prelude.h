#pragma once

// The functions of prelude.kiln, which belong to the compiler and not to any program.

#include <limits>
#include <span>

#include "frontend/syntax/tree.h"
#include "runtime/support/embedded_file.h"

namespace kiln {

std::span<const EmbeddedFile> prelude_files();

}  // namespace kiln

namespace kiln::syntax {

/// The `file` of a position in the prelude. No such position reaches a message or the IR.
inline constexpr std::uint32_t kPreludeFile = std::numeric_limits<std::uint32_t>::max();

inline bool is_in_prelude(Position position) { return position.file == kPreludeFile; }

/// Whether only the prelude itself sees a built-in name.
inline bool is_private(std::string_view name) { return name.starts_with('_'); }

const std::unordered_map<std::string_view, const Definition*>& prelude();

}  // namespace kiln::syntax
