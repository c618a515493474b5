#include "frontend/check/context.h"

#include <algorithm>

#include "frontend/limits.h"
#include "frontend/syntax/prelude.h"

namespace kiln::check {
namespace {

constexpr std::size_t kCallsShown = 8;
// Errors that repeat, in unrolled or inlined code, are shown once; this bounds the time that they take.
constexpr int kMostAbandoned = 200;

std::vector<syntax::Note> call_chain(const Context& context) {
  std::vector<syntax::Note> notes;
  for (std::size_t i = context.calls.size(); i-- > 0;) {
    if (notes.size() >= kCallsShown - 1 && i > 0) continue;
    const auto& [definition, position] = context.calls[i];
    if (syntax::is_in_prelude(definition->name.position) || syntax::is_in_prelude(position)) continue;
    notes.push_back({position, fmt::format("in {}, {} here", syntax::quoted(definition->name.text),
                                           definition->is_const ? "used" : "called")});
  }
  return notes;
}

// The latest call that the program itself makes.
const auto& latest_own_call(const Context& context) {
  return *std::find_if(context.calls.rbegin(), context.calls.rend(),
                       [](const auto& call) { return !syntax::is_in_prelude(call.second); });
}

}  // namespace

ir::Position Context::site() const {
  return syntax::is_in_prelude(position) ? latest_own_call(*this).second : position;
}

void Context::abandon(const std::string& message) {
  const std::string callee =
      syntax::is_in_prelude(position) ? fmt::format("in `{}`: ", latest_own_call(*this).first->name.text) : "";
  diagnostics.add(site(), callee + message, call_chain(*this));
  throw StatementError{};
}

void Context::stop(const std::string& message) { diagnostics.stop(site(), message, call_chain(*this)); }

void Context::note_abandoned() {
  if (++abandoned > kMostAbandoned) diagnostics.throw_if_any();
}

syntax::Visible Context::global(const syntax::Expression& name) {
  if (syntax::is_in_prelude(name.position)) return {};
  const auto [entry, is_new] = globals[name.position.file].try_emplace(name.text);
  if (is_new) entry->second = sources.find(name.position.file, name.text);
  return entry->second;
}

void Context::step(ir::Position at) {
  position = at;
  if (nesting > limits::kInlinedNesting) {
    stop(fmt::format("with its calls inlined, this is nested more than {} deep", limits::kInlinedNesting));
  }
  if (++steps > limits::kSteps || std::ssize(kernel.types) > limits::kValues) {
    stop(
        fmt::format("inlined and unrolled, the kernel passes the limit of {} expressions or {} operations; a plain "
                    "`for` is not unrolled",
                    limits::kSteps, limits::kValues));
  }
}

void Context::need_iteration(std::string_view what) {
  if (place == Place::Host)
    error(
        "cannot {} here: outside a `parallel`, and in its bounds, there are only scalars that are worked out before "
        "the launch",
        what);
  if (place == Place::Combiner) error("cannot {} in the `op` of a scan or a reduction, which works on scalars", what);
}

ir::Builder Context::builder_for(const ir::Shape& shape) {
  if (shape.empty()) return builder();
  need_iteration("make a tile");
  if (std::ssize(shape) > limits::kTileRank) {
    error("a tile has at most {} axes, and this one would be {}", limits::kTileRank, describe(shape));
  }
  double elements = 1;
  for (const int extent : shape) elements *= extent;
  if (elements > limits::kTileElements) {
    error("a tile has at most {} elements, and this one would be {}", limits::kTileElements, describe(shape));
  }
  return builder();
}

ir::Value Context::value_of(const Tile& tile) {
  if (tile.value) return *tile.value;
  return builder().literal(tile.type.dtype, tile.bits);
}

Tile Context::as_tile(const StaticValue& static_value, std::string_view role) {
  if (const auto* tile = static_value.as<Tile>()) return *tile;
  const char* hint = static_value.is<Tensor>() ? "; a subscript loads from it"
                     : static_value.is<Span>() ? "; `index(s)` gives its indices and `s.start` the first"
                                               : "";
  error("{} must be a number or a tile, but is {}{}", role, describe(static_value), hint);
}

DType Context::as_type(const StaticValue& static_value, std::string_view role) {
  if (const auto* type = static_value.as<DType>()) return *type;
  error("{} must be a type, but is {}", role, describe(static_value));
}

Tile Context::as_condition(const StaticValue& static_value, std::string_view role) {
  const auto* tile = static_value.as<Tile>();
  if (tile != nullptr && tile->type == ir::Type{DType::Bool, {}}) return *tile;
  const bool is_mask = tile != nullptr && tile->type.dtype == DType::Bool;
  error("{} must be a `bool` scalar, but is {}{}", role, describe(static_value),
        is_mask ? "; `where(c, a, b)` selects by element" : "");
}

bool Context::as_flag(const StaticValue& static_value, std::string_view role) {
  const Tile flag = as_condition(static_value, role);
  if (!flag.is_known()) error("{} must be known at compile time", role);
  return flag.bits != 0;
}

std::int64_t Context::as_known_integer(const StaticValue& static_value, std::string_view role) {
  const auto* tile = static_value.as<Tile>();
  if (tile == nullptr || !tile->is_known() || !is_integer(tile->type.dtype)) {
    error("{} must be an integer that is known at compile time, but is {}", role, describe(static_value));
  }
  const auto value = static_cast<std::int64_t>(tile->bits);
  if (tile->type.dtype == DType::U64 && value < 0) error("{} is too large: {}", role, tile->bits);
  return value;
}

int Context::as_extent(const StaticValue& static_value, std::string_view role) {
  const std::int64_t extent = as_known_integer(static_value, role);
  if (extent < 1) error("{} must be 1 or more, but is {}", role, extent);
  if (extent > limits::kTileElements) {
    error("a tile has at most {} elements, and {} is {}", limits::kTileElements, role, extent);
  }
  return static_cast<int>(extent);
}

int Context::as_axis(const StaticValue& static_value, int rank) {
  const std::int64_t axis = as_known_integer(static_value, "an axis");
  if (axis < -rank || axis >= rank) error("there is no axis {} in a tile of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace kiln::check
