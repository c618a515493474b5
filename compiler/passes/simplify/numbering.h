#pragma once

#include <deque>
#include <optional>
#include <unordered_map>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln::simplifier {

using ir::Value;

/// Builds a kernel's ops anew, so that an op which is there already is not made again, and a scalar one goes into the
/// outermost region that has its operands.
class Numbering {
 public:
  /// `kernel` has no values yet. Its body is the first region to be opened.
  explicit Numbering(ir::Kernel& kernel) : kernel_(kernel) {}

  ir::Position position;  ///< given to each new op
  /// What else leaves a loop or a branch that it does not depend on. A load never does.
  enum class Hoisting : std::uint8_t { Scalars, Masks, Tiles } hoisting = Hoisting::Scalars;

  /// A copy, since making a value moves the kernel's types.
  ir::Type type_of(Value value) const { return kernel_.type_of(value); }
  bool is_scalar(Value value) const { return kernel_.type_of(value).is_scalar(); }

  /// Null unless `make` made the value.
  const ir::Op* maker_of(Value value) const { return facts_[ir::index_of(value)].op; }
  /// The same, if it is of this kind.
  template <typename Kind>
  const ir::Op* made_by(Value value) const {
    const ir::Op* op = maker_of(value);
    return op != nullptr && op->is<Kind>() ? op : nullptr;
  }
  std::optional<Bits> literal_of(Value value) const;
  bool is_in_open_region(Value value) const { return depth_of(value) == depth(); }
  /// The kernel's own body has a depth of 0.
  std::size_t depth_of(Value value) const { return facts_[ir::index_of(value)].depth; }
  std::size_t depth() const { return open_.size() - 1; }

  /// For an op with one result, no region and no effect.
  Value make(ir::OpKind kind, std::vector<Value> operands, ir::Type type);
  Value literal(DType type, Bits bits) { return make(ir::Literal{bits}, {}, {type, {}}); }

  /// A result or a parameter, in the open region, of an op that is to be given to `append`.
  Value new_value(ir::Type type);
  void append(ir::Op op);
  /// From here on, no load is the same as an earlier one.
  void note_write() { ++writes_; }

  /// Nothing from outside a combiner is used in it, and nothing leaves it.
  void open(bool is_combiner = false);
  std::vector<ir::Op> close();

 private:
  struct Facts {
    const ir::Op* op = nullptr;
    std::size_t depth = 0;
    std::size_t writes = 0;  // before a load
  };
  struct OpenRegion {
    std::vector<ir::Op> ops;
    std::unordered_multimap<std::size_t, Value> by_hash;
    std::size_t outermost = 0;  // the least depth that it can see
  };

  ir::Kernel& kernel_;
  std::deque<ir::Op> made_;
  std::vector<Facts> facts_;
  std::deque<OpenRegion> open_;
  std::size_t writes_ = 0;
};

}  // namespace kiln::simplifier
