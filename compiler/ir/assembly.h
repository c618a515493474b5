#pragma once

// A program's own assembly: which targets it is for, and what its text may hold.

#include <optional>
#include <string>
#include <string_view>

#include "runtime/target/target.h"

namespace kiln::ir {

/// `name` is `cuda`, `hip`, `sm_80` for that and every later one, `sm_90a` or `gfx942` for that alone, or a family of
/// AMD's such as `gfx11`.
bool is_for(std::string_view name, const Target& target);

/// Why `text` cannot be assembly for `name` with that many operands, if it cannot. What passes has no way out of its
/// statement: no comment, directive, label, jump or memory, and no register but its operands and its own.
std::optional<std::string> flaw_in_assembly(std::string_view name, std::string_view text, int operands);

}  // namespace kiln::ir
