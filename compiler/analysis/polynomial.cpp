#include "compiler/analysis/polynomial.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <set>

namespace kiln {

void Polynomial::add(const Product& product, std::int64_t factor) {
  if ((terms_[product] += factor) == 0) terms_.erase(product);
}

Polynomial operator+(Polynomial a, const Polynomial& b) {
  for (const auto& [product, factor] : b.terms_) a.add(product, factor);
  return a;
}

Polynomial operator-(Polynomial a, const Polynomial& b) {
  for (const auto& [product, factor] : b.terms_) a.add(product, -factor);
  return a;
}

Polynomial operator*(const Polynomial& a, const Polynomial& b) {
  Polynomial result;
  for (const auto& [left, left_factor] : a.terms_) {
    for (const auto& [right, right_factor] : b.terms_) {
      Polynomial::Product product;
      std::ranges::merge(left, right, std::back_inserter(product));
      result.add(product, left_factor * right_factor);
    }
  }
  return result;
}

bool Polynomial::is_small() const {
  constexpr std::size_t most_terms = 16;
  constexpr std::size_t highest_degree = 4;
  constexpr std::int64_t largest_factor = std::int64_t{1} << 28;
  return terms_.size() <= most_terms && std::ranges::all_of(terms_, [](const auto& term) {
           return term.first.size() <= highest_degree && term.second <= largest_factor &&
                  term.second >= -largest_factor;
         });
}

std::optional<std::int64_t> Polynomial::constant() const {
  if (terms_.empty()) return 0;
  const auto& [product, factor] = *terms_.rbegin();
  return product.empty() ? std::optional(factor) : std::nullopt;
}

std::vector<ir::Value> Polynomial::atoms() const {
  std::set<ir::Value, std::greater<>> atoms;
  for (const auto& [product, factor] : terms_) atoms.insert(product.begin(), product.end());
  return {atoms.begin(), atoms.end()};
}

std::pair<Polynomial, Polynomial> Polynomial::divide(ir::Value atom) const {
  Polynomial quotient;
  Polynomial rest;
  for (const auto& [product, factor] : terms_) {
    Product others = product;
    if (const auto found = std::ranges::find(others, atom); found != others.end()) others.erase(found);
    (others.size() < product.size() ? quotient : rest).add(others, factor);
  }
  return {std::move(quotient), std::move(rest)};
}

}  // namespace kiln
