#pragma once

// Checks a caller's arguments against a signature, and works out what a variant may assume of them.

#include <kiln/kernel.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "runtime/call.h"
#include "runtime/inline_array.h"
#include "runtime/strided.h"
#include "runtime/variant.h"

namespace kiln {

/// A checked call, in a form that needs no heap.
struct CheckedCall {
  /// Throws `Error`, naming the argument, for a call that the signature does not allow.
  CheckedCall(const Signature& signature, std::span<const Argument> arguments);

  Call call;
  Device device;  ///< of the tensors
  InlineArray<std::optional<Constant>, kMaxParameters> constants;
  InlineArray<TensorFacts, kMaxParameters> tensors;
  bool compact = true;
  /// By parameter: which argument it is, or -1, and where a tensor that is present lies.
  std::array<int, kMaxParameters> positions;
  std::array<Strided, kMaxParameters> placed;
};

Variant variant_of(const CheckedCall& checked, const LaunchOptions& options);

/// With `processors` left at 0.
SizeClass size_class_of(const Signature& signature, const Call& call);

/// All of the above at once, for tools and tests.
struct Binding {
  Call call;
  Variant variant;
  SizeClass sizes;
  Device device;
};

Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments,
                       const LaunchOptions& options = {});

/// Rounds a size up to two significant bits, as `SizeClass` holds it: 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on.
constexpr std::int64_t size_class_of(std::int64_t size) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(size))) - 2);
  return (((size - 1) >> dropped) + 1) << dropped;
}

}  // namespace kiln
