#pragma once

#include <concepts>

namespace kiln {

/// Joins lambdas into one visitor for `std::visit`.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

/// For a visitor that treats several kinds alike. Unlike `auto`, it does not take in a kind that is added later.
template <typename Kind, typename... Kinds>
concept OneOf = (std::same_as<Kind, Kinds> || ...);

}  // namespace kiln
