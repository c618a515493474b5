#pragma once

#include <string>
#include <string_view>

namespace kiln::editor {

/// A file's bytes with the usual indents and spaces. Its line breaks, comments, line ends and BOM stay, and UTF-16
/// becomes UTF-8. Throws `SourceError` if it does not parse. `name` is for messages.
std::string format(std::string_view bytes, const std::string& name);

}  // namespace kiln::editor
