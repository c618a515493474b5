#pragma once

// A program as it was written. Every `string_view` points into `Sources::files`.

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "compiler/ir/ir.h"
#include "frontend/program.h"

namespace kiln::syntax {

using ir::Position;

struct Operator {
  std::string_view text;
  Position position;
};

struct Definition;

struct Expression {
  enum class Kind : std::uint8_t {
    Integer,    ///< `bits` is the value
    Real,       ///< `bits` encodes a `double`
    Bool,       ///< `bits` is 0 or 1
    String,     ///< see `unquote`
    Name,       ///< `text`
    Unary,      ///< (operand), with one of `operators`
    Chain,      ///< (operand...), joined from the left by `operators`; flat, so that a long sum is not a deep tree
    Range,      ///< (lo, hi)
    Whole,      ///< `:` in a subscript
    Tuple,      ///< (item...), with labels in a record
    List,       ///< (item...), of a tile
    Function,   ///< `definition`, with (name...) for each name that it mentions
    Call,       ///< (callee, argument...)
    Subscript,  ///< (base, index...)
    Else,       ///< (subscript, fill)
    Member,     ///< (base, name)
  };
  Kind kind = Kind::Name;
  Position position;       ///< where it starts
  std::string_view text;   ///< all of it
  std::string_view label;  ///< of a named argument or a field
  std::uint64_t bits = 0;
  std::vector<Expression> operands;
  std::vector<Operator> operators;
  std::shared_ptr<const Definition> definition;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  /// Below, `[a] (b)` lists `targets` and `values`. A pattern is a name or a tuple of patterns.
  enum class Kind : std::uint8_t {
    Let,       ///< [pattern] (value), which a `fn` in a block is too
    Var,       ///< [pattern] (value)
    Assign,    ///< [target] (value), with `op`
    Call,      ///< (call)
    If,        ///< (condition), with `body` and `otherwise`
    For,       ///< [name] (range), with `body`
    Unroll,    ///< as `For`
    While,     ///< (condition), with `body`
    Parallel,  ///< [name...] (range...), with `body`
    Return,    ///< (perhaps a value)
    Break,
    Continue,
    Require,  ///< (condition, perhaps a message)
    Assert,   ///< as `Require`
    Scratch,  ///< [name] (type, extent...)
  };
  Kind kind = Kind::Let;
  Position position;
  std::vector<Expression> targets;
  std::vector<Expression> values;
  Operator op;  ///< what comes before the `=`: `+` for `+=`, and nothing for a plain assignment
  Block body;
  Block otherwise;
};

/// A `fn` or a `const`. The body of `fn f(x) = value` or of a `const` is one `Return`.
struct Definition {
  bool is_const = false;
  Expression name;
  std::vector<Expression> parameters;  ///< patterns
  std::vector<Expression> defaults;    ///< of the last parameters
  Block body;
};

struct ConstantDeclaration {
  Expression name;
  std::vector<Expression> values;  ///< the default, or the candidates
  bool has_candidates = false;
  std::string_view text;  ///< from the name on
};

struct ParameterDeclaration {
  Expression name;
  Expression type;
  Access access = Access::In;
  bool is_tensor = false;
  bool optional = false;
  std::vector<Expression> extents;
  std::optional<Expression> fallback;
};

struct KernelDeclaration {
  Expression name;
  std::vector<ConstantDeclaration> constants;
  std::vector<ConstantDeclaration> functions;  ///< those between `<` and `>` that start with `fn`
  std::vector<ParameterDeclaration> parameters;
  Block body;
  /// `kernel name = gradient(forward)` has no parameters or body. It may add or replace constants, and list its
  /// parameters by name, with a type for a gradient.
  std::optional<Expression> gradient_of;
  std::vector<ParameterDeclaration> listed;
  /// Nor has `kernel name = taped(forward)`, which only `Program::with_tape` is meant to write.
  std::optional<Expression> tape_of;
};

struct Module {
  std::vector<Expression> imports;  ///< strings
  std::vector<Definition> definitions;
  std::vector<KernelDeclaration> kernels;
};

/// What a name at the top of a file stands for.
struct Visible {
  const Definition* definition = nullptr;
  const Definition* rival = nullptr;  ///< another import's definition of the name, which makes a use ambiguous
};

/// A program's files. Each vector has an entry for each file.
struct Sources {
  std::vector<SourceFile> files;
  std::vector<std::optional<Position>> imported_at;
  std::vector<Module> modules;
  std::vector<std::unordered_map<std::string_view, const Definition*>> defined;
  std::vector<std::vector<std::uint32_t>> imports;  ///< the file that each of its `import`s names
  bool is_specialized = false;                      ///< The first file's text is no longer what its name leads to.

  /// The file's own definition of `name`, or else that of a file which it imports, directly or not.
  Visible find(std::uint32_t file, std::string_view name) const;
};

/// The text that a string literal stands for.
std::string unquote(std::string_view literal);

}  // namespace kiln::syntax
