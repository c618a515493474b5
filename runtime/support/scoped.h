#pragma once

#include <type_traits>
#include <utility>

namespace kiln {

/// Gives a variable a value until the end of the scope.
template <typename T>
class Scoped {
 public:
  Scoped(T& variable, std::type_identity_t<T> value)
      : variable_(variable), saved_(std::exchange(variable, std::move(value))) {}
  Scoped(const Scoped&) = delete;
  Scoped& operator=(const Scoped&) = delete;
  ~Scoped() { variable_ = std::move(saved_); }

 private:
  T& variable_;
  T saved_;
};

}  // namespace kiln
