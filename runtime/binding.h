#pragma once

// Checks a caller's arguments against a signature, and works out what a variant may assume of them.

#include <kiln/kernel.h>

#include <span>

#include "runtime/call.h"
#include "runtime/variant.h"

namespace kiln {

struct Binding {
  Call call;
  Variant variant;
  SizeClass sizes;  ///< with `processors` left at 0
  Device device;    ///< of the tensors
};

/// Throws `Error`, naming the argument, for a call that the signature does not allow.
Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments,
                       const LaunchOptions& options = {});

/// Rounds a size up to two significant bits, as `SizeClass` holds it: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
std::int64_t size_class_of(std::int64_t size);

}  // namespace kiln
