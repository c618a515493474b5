#pragma once

#include <kiln/kiln.h>

namespace kiln {

/// `options` with the environment and the defaults filled in. `cache_dir` stays empty if the user has no home.
JitOptions with_environment(JitOptions options);

/// Reads `500M`, `1.5GiB` or `4096`; the units are powers of 1024. `origin` is for the message.
std::uint64_t parse_byte_count(std::string_view text, std::string_view origin);

}  // namespace kiln
