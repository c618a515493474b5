#pragma once

// Constant propagation for the positions of a tile that are padding. It shows where they are harmless as they are.

#include <optional>
#include <span>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::check::padding {

/// What the padding of a tile holds. With neither, it is not known.
struct Content {
  std::optional<Bits> constant;
  std::optional<ir::Value> copy_of;  ///< the same as this value has there

  bool operator==(const Content&) const = default;
};

/// The value of operand `operand` with which `op` gives its other operand back.
std::optional<Bits> neutral_operand(ScalarOp op, int operand, DType type);
/// Whether `content` is that number. Zeros of either sign are one number.
bool holds(const Content& content, Bits number, DType type);

/// For an elementwise op. 0 times a float is not known, since that may be infinite.
Content fold(const ir::Kernel& kernel, const ir::Op& op, std::span<const Content> operands);

/// Whether an element leaves any other as it is when a combiner puts it after that, and with `both_sides` before it
/// too.
bool is_identity(const ir::Kernel& kernel, const ir::Region& combiner, const std::vector<Content>& element,
                 bool both_sides);
/// Such an element, as like `near` as can be found.
std::optional<std::vector<Bits>> find_identity(const ir::Kernel& kernel, const ir::Region& combiner,
                                               const std::vector<Content>& near, bool both_sides);
/// The constants of `element` if any count of it combines to the same, and otherwise nothing known.
std::vector<Content> repeated(const ir::Kernel& kernel, const ir::Region& combiner, std::vector<Content> element);

}  // namespace kiln::check::padding
