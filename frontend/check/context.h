#pragma once

#include <fmt/core.h>

#include <deque>
#include <map>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "compiler/ir/builder.h"
#include "frontend/check/padding.h"
#include "frontend/check/scope.h"
#include "frontend/check/static_value.h"
#include "frontend/syntax/diagnostics.h"

namespace kiln::check {

/// Unwinds to the next statement. The error is recorded already.
struct StatementError {};

/// Unwinds out of the checker: a compile-time `require` is false.
struct RequireFailed {
  ir::Position position;
  std::string message;
};

/// A `break`, a `continue` or a `return` that has yet to come to where it leads. See exits.h.
struct Exit {
  enum class Kind : std::uint8_t { Return, Break, Continue };
  Kind kind = Kind::Return;
  Tile is_taken;
  StaticValue value = Tuple{};
  ir::Position position;
};

/// What a statement may leave.
struct Enclosure {
  bool loop = false;
  bool call = false;
  bool iteration = false;
};

/// What a name in the program's own file stood for, for an editor to show.
struct Sighting {
  ir::Position position;
  StaticValue static_value;
};

/// The state of one run of the checker over one kernel.
struct Context {
  explicit Context(const syntax::Sources& sources)
      : sources(sources), diagnostics(sources), globals(sources.files.size()) {}
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() = default;

  const syntax::Sources& sources;
  syntax::Diagnostics diagnostics;
  int abandoned = 0;  ///< statements

  ir::Kernel kernel;
  ir::Region* region = &kernel.body;
  Place place = Place::Host;
  int run_time_depth = 0;       ///< the `for`s and run-time `if`s around this point of the place
  bool skips_parallel = false;  ///< for a run that only tries the `require`s
  /// If set, a compile-time `require` that is false is noted here, and the checker goes on.
  std::vector<RequireFailed>* unmet = nullptr;
  SpanNotes span_notes;
  std::vector<Exit> exits;
  Enclosure may_leave;
  std::map<std::pair<int, DType>, Tensor> views;            ///< of a tensor as another type
  std::unordered_map<ir::Value, ir::Value> unpacked_bytes;  ///< for `lower_packed_types`
  std::vector<Sighting>* sightings = nullptr;

  ir::Position position;  ///< of errors and of new ops
  Scope kernel_scope;
  Scope* scope = &kernel_scope;
  std::vector<std::pair<const syntax::Definition*, ir::Position>> calls;       ///< from the outermost
  std::unordered_map<const syntax::Definition*, StaticValue> constants;        ///< that were worked out already
  std::vector<std::unordered_map<std::string_view, syntax::Visible>> globals;  ///< that were looked for, by file
  std::deque<Closure> closures;

  DType default_float = DType::F32;  ///< of a float that is made of literals and integers alone

  int nesting = 0;
  std::int64_t steps = 0;

  /// Reports a mistake at `position`, and gives up on the statement.
  template <typename... Args>
  [[noreturn]] void error(fmt::format_string<Args...> format, Args&&... args) {
    abandon(fmt::format(format, std::forward<Args>(args)...));
  }
  [[noreturn]] void abandon(const std::string& message);
  /// Reports that a limit was passed, and gives up on the kernel.
  [[noreturn]] void stop(const std::string& message);

  /// Runs `work`, and says whether it came to its end with no error.
  template <typename Work>
  bool attempt(const Work& work) {
    try {
      work();
      return true;
    } catch (const StatementError&) {
      note_abandoned();
      return false;
    }
  }
  void note_abandoned();

  /// What `name` stands for at the top of its file.
  syntax::Visible global(const syntax::Expression& name);

  void note_sighting(const syntax::Expression& name, const StaticValue& static_value) const {
    if (sightings != nullptr && name.position.file == 0) sightings->push_back({name.position, static_value});
  }

  /// Counts one expression or statement against the limits.
  void step(ir::Position at);

  /// `position`, or if that is in the prelude, the program's call that led there.
  ir::Position site() const;
  ir::Builder builder() { return {kernel, *region, site()}; }
  /// An error unless this is inside a `parallel`. `what` completes "cannot ...".
  void need_iteration(std::string_view what);
  /// The builder for an op that makes a tile of this shape, which is checked.
  ir::Builder builder_for(const ir::Shape& shape);

  Tile tile(ir::Value value) const { return {kernel.type_of(value), value}; }
  /// Emits a known scalar as a literal.
  ir::Value value_of(const Tile& tile);

  // Each of these is an error unless `static_value` is such a thing. `role` names it in the message.
  Tile as_tile(const StaticValue& static_value, std::string_view role);
  DType as_type(const StaticValue& static_value, std::string_view role);
  Tile as_condition(const StaticValue& static_value, std::string_view role);  ///< a `bool` scalar
  bool as_flag(const StaticValue& static_value, std::string_view role);       ///< one that is known
  std::int64_t as_known_integer(const StaticValue& static_value, std::string_view role);
  int as_extent(const StaticValue& static_value, std::string_view role);
  int as_axis(const StaticValue& static_value, int rank);  ///< a negative one counts from the end
};

}  // namespace kiln::check
