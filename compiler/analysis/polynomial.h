#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "compiler/ir/ir.h"

namespace kiln {

/// A sum of products of integer values of tile IR, which are called its atoms.
class Polynomial {
 public:
  using Product = std::vector<ir::Value>;  ///< sorted; empty for the constant term

  Polynomial(std::int64_t constant = 0) { add({}, constant); }  // NOLINT(google-explicit-constructor)
  explicit Polynomial(ir::Value atom) { add({atom}, 1); }

  friend Polynomial operator+(Polynomial a, const Polynomial& b);
  friend Polynomial operator-(Polynomial a, const Polynomial& b);
  /// Both must be `is_small`.
  friend Polynomial operator*(const Polynomial& a, const Polynomial& b);

  /// Whether it has few and short terms, with factors so small that a product cannot overflow.
  bool is_small() const;
  std::optional<std::int64_t> constant() const;
  /// Each once, the last to be defined first.
  std::vector<ir::Value> atoms() const;
  /// `factor` and `rest`, such that this is `factor * atom + rest` and `rest` lacks the atom.
  std::pair<Polynomial, Polynomial> divide(ir::Value atom) const;

 private:
  void add(const Product& product, std::int64_t factor);

  std::map<Product, std::int64_t> terms_;  // No factor is 0.
};

}  // namespace kiln
