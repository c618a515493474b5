#pragma once

#include <array>
#include <cstdint>

#include "runtime/abi/signature.h"

namespace kiln {

/// One argument, checked against its parameter. It has no initialisers, so that a call pays only for what it binds.
struct BoundArgument {
  Bits value;  ///< a scalar in its parameter's type, or the address of a tensor's element [0, 0, ...]
  std::array<std::int64_t, kMaxTensorRank> extents;
  /// In elements. An axis of extent 1 has whatever stride makes the variant's facts true.
  std::array<std::int64_t, kMaxTensorRank> strides;
};

/// The first nodes of a launch plan's formula, up to one that reads an address, as an earlier call worked them out.
struct KnownValues {
  std::size_t count = 0;
  int processors = 0;
  std::array<Bits, 128> values;
};

/// The run-time values of one call.
struct Call {
  std::array<BoundArgument, kMaxParameters> arguments;  ///< by `Signature::parameters`
  std::array<std::int64_t, kMaxParameters> sizes;       ///< by `Signature::sizes`; 0 if only absent tensors name it
  KnownValues* known = nullptr;   ///< if set, shared with the calls of the same code that differ only in addresses
  bool ignores_failures = false;  ///< A `require` inside a `parallel` is worked out, and nobody hears if it fails.
};

}  // namespace kiln
