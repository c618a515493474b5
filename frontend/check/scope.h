#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontend/check/static_value.h"

namespace kiln::check {

/// Where code runs.
enum class Place : std::uint8_t {
  Host,       ///< before the launch
  Iteration,  ///< in a `parallel`
  Combiner,   ///< in the `op` of a scan or a reduction
};

struct Binding {
  std::string_view name;
  StaticValue static_value;
  std::optional<Place> variable_of;  ///< where a `var` was declared
  int first_span = 0;                ///< of those that come after the `var`, in `SpanNotes::spans`
  Binding* shadowed = nullptr;
};

/// What a `fn` takes along from the place where it is written.
struct Closure {
  Place place = Place::Host;
  std::vector<std::pair<std::string_view, StaticValue>> captured;
};

/// The local names of one kernel, or of one call of a `fn`.
class Scope {
 public:
  /// Forgets, when it ends, the names that were bound since it began.
  class Nested {
   public:
    explicit Nested(Scope& scope) : scope_(scope), size_(scope.bindings_.size()) {}
    Nested(const Nested&) = delete;
    Nested& operator=(const Nested&) = delete;
    ~Nested() {
      for (; scope_.bindings_.size() > size_; scope_.bindings_.pop_back()) {
        scope_.visible_[scope_.bindings_.back()->name] = scope_.bindings_.back()->shadowed;
      }
    }

   private:
    Scope& scope_;
    std::size_t size_;
  };

  void bind(std::string_view name, StaticValue static_value, std::optional<Place> variable_of = {},
            int first_span = 0) {
    Binding*& entry = visible_[name];
    entry = bindings_
                .emplace_back(
                    std::make_unique<Binding>(Binding{name, std::move(static_value), variable_of, first_span, entry}))
                .get();
  }

  Binding* find(std::string_view name) const {
    const auto entry = visible_.find(name);
    return entry == visible_.end() ? nullptr : entry->second;
  }

  std::vector<std::string_view> names() const {
    std::vector<std::string_view> names;
    for (const auto& binding : bindings_) names.push_back(binding->name);
    return names;
  }

 private:
  std::vector<std::unique_ptr<Binding>> bindings_;
  std::unordered_map<std::string_view, Binding*> visible_;
};

}  // namespace kiln::check
