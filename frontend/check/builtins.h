#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "frontend/check/context.h"
#include "frontend/check/subscripts.h"

namespace kiln::check {

/// The arguments of a call, matched to the parameters.
class Arguments {
 public:
  /// The first `required` parameters must be given. One whose name ends in `...` takes any number.
  Arguments(Context& context, std::string_view callee, const std::vector<std::string_view>& parameters,
            std::size_t required, Items items);

  /// `None` for an `axis`, an `across` or an `init` is the same as leaving it out.
  void drop_none();

  std::string_view callee() const { return callee_; }
  /// Null if it was not given.
  const Item* find(std::string_view parameter) const;
  const StaticValue& operator[](std::string_view parameter) const { return find(parameter)->static_value; }
  Items all(std::string_view parameter) const;

  Tile tile(std::string_view parameter) const;
  DType type(std::string_view parameter) const;
  int extent(std::string_view parameter) const;
  std::string text(std::string_view parameter) const;
  bool flag(std::string_view parameter) const;  ///< false if it was not given
  std::optional<int> axis(int rank) const;
  /// From the last: those of a tuple, or one, or all if none was given.
  std::vector<int> axes(int rank) const;

 private:
  std::string role_of(std::string_view parameter) const;

  Context& context_;
  std::string_view callee_;
  Items items_;  // each labelled with its parameter
};

struct Builtin {
  std::string_view name;
  std::vector<std::string_view> parameters;
  std::size_t required = 0;
  /// Null for an atomic, whose first argument is a place and not a value.
  StaticValue (*call)(Context&, const Arguments&) = nullptr;
};

/// The functions, types and literals that every program can name.
std::optional<StaticValue> find_builtin(std::string_view name);
std::vector<std::string_view> builtin_names();

/// The operation that an elementwise builtin is named for.
ScalarOp op_named(std::string_view name);

}  // namespace kiln::check
