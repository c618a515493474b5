#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace kiln {

/// Splits a list of targets into one word for each, as typed. TVM's forms become Kiln's: `cuda -arch=sm_80` gives
/// `sm_80`, `llvm -mcpu=skylake` gives `cpu:skylake`, and a bare `rocm` gives `hip`.
std::vector<std::string> target_words(std::string_view text);

/// Changes ASCII letters alone, whatever the locale.
std::string lower_case(std::string_view text);

}  // namespace kiln
