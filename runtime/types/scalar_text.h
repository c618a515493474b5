#pragma once

#include <fmt/core.h>

#include <string>

#include "runtime/types/scalar.h"

namespace kiln {

/// A value as `print` shows it. A float has the fewest digits that tell it from its neighbours.
inline std::string format_scalar(DType type, Bits value) {
  if (type == DType::Bool) return value != 0 ? "true" : "false";
  if (type == DType::F64) return fmt::format("{}", to_double(type, value));
  if (is_float(type)) return fmt::format("{}", static_cast<float>(to_double(type, value)));
  return is_signed_integer(type) ? std::to_string(static_cast<std::int64_t>(value)) : std::to_string(value);
}

}  // namespace kiln
