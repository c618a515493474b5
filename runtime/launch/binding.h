#pragma once

// Checks a caller's arguments against a signature, and works out what a variant may assume of them.

#include <kiln/device.h>
#include <kiln/kernel.h>

#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "runtime/abi/call.h"
#include "runtime/abi/variant.h"
#include "runtime/launch/strided.h"
#include "runtime/support/inline_array.h"

namespace kiln {

/// What a call must bring.
enum class Demand : std::uint8_t {
  Memory,
  Shapes,       ///< Nothing will run, so a tensor may be a placeholder or have a null address.
  InputShapes,  ///< Besides, any `out` tensor may be absent, and a size may be given by its name.
};

/// A checked call, in a form that needs no heap.
struct CheckedCall {
  /// Throws `Error`, naming the argument, for a call that the signature does not allow.
  CheckedCall(const Signature& signature, std::span<const Argument> arguments, Demand demand = Demand::Memory);

  Call call;
  Device device;  ///< of the tensors
  InlineArray<std::optional<Constant>, kMaxParameters> constants;
  InlineArray<TensorFacts, kMaxParameters> tensors;
  bool compact = true;
  ParameterSet overlapped;  ///< the inputs that may share memory with an output without being the very same view
  /// By parameter: which argument it is, or -1, and where a tensor that is present lies.
  std::array<int, kMaxParameters> positions;
  std::array<Strided, kMaxParameters> placed;
};

/// Gives its default to a compile-time parameter that nothing has decided, or leaves it to the compiler. False if it
/// needs a value from the caller.
bool settle_constant(const Signature& signature, std::uint32_t index, std::optional<Constant>& value);

Variant variant_of(const CheckedCall& checked, const LaunchOptions& options);

/// With `processors` left at 0.
SizeClass size_class_of(const Signature& signature, const Call& call);

/// Those that a call runs on.
int processors_of(const DeviceInfo& device, const LaunchOptions& options);
/// Makes the call's size class that for so many processors.
void set_processors(SizeClass& sizes, const Call& call, int processors);

/// For a variant that is `batch_invariant`, drops the sizes and the facts that might change with the batch's size.
void forget_batch(const Signature& signature, Variant& variant, SizeClass& sizes);

/// All of the above at once, for tools and tests.
struct Binding {
  Call call;
  Variant variant;
  SizeClass sizes;
  Device device;
};

Binding bind_arguments(const Signature& signature, std::span<const Argument> arguments,
                       const LaunchOptions& options = {});

constexpr std::int64_t round_up_to_significant_bits(std::int64_t value, int bits) {
  const int dropped = std::max(0, static_cast<int>(std::bit_width(static_cast<std::uint64_t>(value))) - bits);
  return (((value - 1) >> dropped) + 1) << dropped;
}

/// A size as `SizeClass` holds it: 1 to 16, then 18, 20 and so on. With fewer bits, the cost model would miscount the
/// waves of tiles in sizes such as 2304 and 4608. It would too if a batch that just fills the device were rounded past
/// that, so a class also ends at the count of `processors`, at twice and four times that, and at its halves.
constexpr std::int64_t size_class_of(std::int64_t size, int processors = 0) {
  std::int64_t rounded = round_up_to_significant_bits(size, 4);
  for (std::int64_t full = std::int64_t{4} * processors; full > 0 && full >= size; full /= 2)
    rounded = std::min(rounded, full);
  return rounded;
}

}  // namespace kiln
