#pragma once

// The checker runs a kernel's text at compile time. What is known then is worked out; for the rest it emits IR. These
// are the things that an expression can stand for.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "compiler/ir/ir.h"
#include "frontend/syntax/tree.h"

namespace kiln::check {

/// A tile of any rank. A scalar may be known at compile time.
struct Tile {
  ir::Type type;
  std::optional<ir::Value> value;  ///< unless it is known
  Bits bits = 0;                   ///< if it is known
  /// Has yet to take a type from what it meets. Until then it is held as an `f64`, an `i64` or, if too large, a `u64`.
  bool is_literal = false;

  bool is_known() const { return !value; }
};

struct Span {
  Tile start;
  std::optional<Tile> limit;  ///< unless every position is live
  int extent = 0;
  std::optional<int> origin;  ///< into `SpanNotes::spans`, if `tiles` gave it
  /// For a span of the enclosing `parallel`: its dimension, and how many indices are left from its start.
  std::optional<int> dimension;
  Tile remaining;
};

struct Range {
  Tile lo;
  Tile hi;
  std::optional<int> span_extent;  ///< for `tiles`
  bool reversed = false;
  std::optional<Tile> step;
};

struct Tensor {
  std::string_view name;
  std::optional<int> index;  ///< into `Kernel::tensors`, unless it is optional and absent
  DType dtype = DType::F32;
  std::vector<Tile> extents;
};

struct Builtin;
struct Closure;

/// A definition, which has a closure unless it stands at the top of a file, or else a builtin.
struct Function {
  const syntax::Definition* definition = nullptr;
  const Builtin* builtin = nullptr;
  const Closure* closure = nullptr;
};

struct Text {
  std::string_view literal;
};
struct NewAxis {};
struct WholeAxis {};

/// A name that exists and cannot be used. With no reason, its definition had an error that is reported already.
struct Unusable {
  std::string_view reason;
};

struct StaticValue;
using Tuple = std::vector<StaticValue>;

struct StaticValue
    : std::variant<Tile, DType, Span, Range, Tensor, Tuple, Function, Text, NewAxis, WholeAxis, Unusable> {
  using variant::variant;

  std::string_view field;  ///< its name, as an item of a record

  template <typename Kind>
  bool is() const {
    return std::holds_alternative<Kind>(*this);
  }
  /// Null if it is of another kind.
  template <typename Kind>
  const Kind* as() const {
    return std::get_if<Kind>(this);
  }
};

inline Tile known(DType type, Bits bits) { return {.type = {type, {}}, .bits = bits}; }
inline Tile known_integer(std::int64_t value) { return known(DType::I64, static_cast<Bits>(value)); }
inline Tile known_bool(bool value) { return known(DType::Bool, value ? 1 : 0); }
inline Tile literal(DType type, Bits bits) { return {.type = {type, {}}, .bits = bits, .is_literal = true}; }

StaticValue static_value_of(const Constant& constant);
/// Nothing unless it is a type or a scalar that is known.
std::optional<Constant> constant_of(const StaticValue& static_value);

inline bool is_record(const Tuple& tuple) { return !tuple.empty() && !tuple[0].field.empty(); }
/// Of a tuple, with those of the tuples in it.
int items_in(const StaticValue& static_value);

/// The tiles of a meaning, through tuples, in order.
std::vector<Tile*> tiles_in(StaticValue& static_value);

/// For messages: "an `f32[4, 8]` tile", "the type `f16`".
std::string describe(const StaticValue& static_value);
std::string describe(const ir::Shape& shape);
std::string to_string(const Constant& constant);

}  // namespace kiln::check
