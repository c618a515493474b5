#pragma once

// From a finished module to machine code.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/cpu/llvm/builder.h"

namespace kiln::cpu {

std::string llvm_version();

// Each of these verifies the module and tidies it first.
std::string to_text(const Builder& builder);
/// A relocatable ELF file, whatever system the code is for.
std::string to_object(const Builder& builder);

struct LinkedCode {
  std::string code;                    ///< runs at any multiple of 4096
  std::vector<std::uint32_t> entries;  ///< the offset of each function asked for
};

/// Joins the code and the constants of `object`, which must refer to nothing outside itself.
LinkedCode link(std::string_view object, const std::vector<std::string>& functions);

}  // namespace kiln::cpu
