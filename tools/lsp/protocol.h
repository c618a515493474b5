#pragma once

// The Language Server Protocol's framing, and its ways to name files and places.

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "frontend/diagnostic.h"

namespace kiln::lsp {

using Json = nlohmann::json;

/// The next message's bytes, or nothing once the editor has gone.
std::optional<std::string> receive();
void send(Json message);

/// One that names no file, as for a buffer that was never saved, is given back as it is.
std::string path_of(const std::string& uri);
std::string uri_of(const std::string& path);

// The protocol counts lines from 0, and columns in units of UTF-16.
SourceRange::Point point_in(std::string_view text, const Json& position);
Json range_in(std::string_view text, const SourceRange& range);

}  // namespace kiln::lsp
