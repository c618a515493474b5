// Distributions ship fmt only as a shared library, which Kiln's installed files would then need wherever they go. As a
// header-only library it doubles the time to compile each file. So this file alone is built that way.

#define FMT_HEADER_ONLY
#include <fmt/core.h>

namespace kiln {

// `fmt::format` and `fmt::print` end in these. Taking an inline function's address defines it for the other files.
std::string (*keep_vformat)(fmt::string_view, fmt::format_args) = fmt::vformat;
void (*keep_vprint)(fmt::string_view, fmt::format_args) = fmt::vprint;
void (*keep_vprint_to_file)(std::FILE*, fmt::string_view, fmt::format_args) = fmt::vprint;

}  // namespace kiln
