#pragma once

// What the runtime itself needs to know of views.

#include <kiln/view_ops.h>

#include <cstdint>
#include <optional>
#include <string>

namespace kiln {

/// A placeholder has an address, so that its views are aligned and overlap as real ones would. The addresses from here
/// on belong to the operating system, so no tensor lies there.
inline constexpr std::uint64_t kFirstPlaceholder = 0xff80'0000'0000'0000;

constexpr bool is_memory(std::uint64_t address) { return address != 0 && address < kFirstPlaceholder; }

/// `tensor` itself or, if its address is null, a new placeholder with its strides.
View with_address(const View& tensor);

/// Of a dense tensor. Throws `Error` for a negative extent, or for more than any memory holds.
std::uint64_t dense_bytes(DType type, const Dims& extents);

/// `[2, 3]`.
std::string dims_text(const Dims& dims);

/// A view of a 4-bit type as `u8`. Nothing if it breaks the rule below.
std::optional<View> bytes_of_packed(const View& tensor);
inline constexpr std::string_view kPackingRule =
    "of which two share a byte, so its last axis must be contiguous and of even length, and its other strides even";

}  // namespace kiln
