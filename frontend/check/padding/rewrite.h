#pragma once

#include <unordered_map>
#include <variant>
#include <vector>

#include "frontend/check/padding/masks.h"

namespace kiln::check::padding {

/// Stands for what the tensor holds where a store would put its value.
struct Stored {
  bool operator==(const Stored&) const = default;
};

/// Puts `with` in the padding of one operand.
struct Fill {
  int operand = 0;
  Mask mask;
  std::variant<Bits, ir::Value, Stored> with;

  bool operator==(const Fill&) const = default;
};

struct Edit {
  std::vector<Fill> fills;
  /// For a reduction or a scan whose combiner has no identity. Each element gains a flag that says if it is live.
  std::vector<Mask> skipped;
  /// For a `Dot` of both forms: the depth's padding, whose scales must be made finite; or that it becomes plain.
  std::vector<Mask> depth;
  bool drops_codes = false;
};

using Edits = std::unordered_map<const ir::Op*, Edit>;

/// Makes the edits, and takes out the marks of assignments.
void rewrite(ir::Kernel& kernel, const SpanNotes& notes, const Masks& masks, const Edits& edits);

}  // namespace kiln::check::padding
