#pragma once

// The state of a random program as it is written, and the ways to come by a value in it.

#include <fmt/core.h>

#include <initializer_list>
#include <random>
#include <string>
#include <vector>

#include "tests/random/generator.h"

namespace kiln::test {

using Shape = std::vector<int>;

inline constexpr double kSmall = 8;        ///< the size of the floats in a tensor that may be loaded
inline constexpr double kExact = 1 << 23;  ///< no float grows past this
inline constexpr int kLargestSize = 128;   ///< of those that are bound at run time

struct Term {
  std::string text;
  DType type = DType::I32;
  Shape shape;
  double bound = kSmall;  ///< on a float's size
  bool is_variable = false;
};

struct NamedSpan {
  std::string name;
  int extent = 0;
};

/// A tensor that may be loaded. Where `row` is set, that is its first index, and other rows belong to other iterations.
struct Source {
  std::string name;
  DType type = DType::F32;
  int rank = 0;  ///< without the row
  std::string row;
};

int elements_of(const Shape& shape);
std::string join(const std::vector<std::string>& items);
std::string join(const Shape& shape);

class Writer {
 public:
  Writer(std::uint64_t seed, bool has_large_tiles) : program{.has_large_tiles = has_large_tiles}, engine_(seed) {}

  RandomProgram program;
  std::vector<std::string> parameters;
  std::vector<std::pair<std::string, int>> sizes;  ///< the run-time ones
  std::vector<Source> sources;
  // What is in scope.
  std::vector<Term> terms;
  std::vector<NamedSpan> spans;
  std::vector<std::string> indices;

  int most_elements() const { return program.has_large_tiles ? 32768 : 2048; }  ///< of a tile

  int between(int lowest, int highest) { return lowest + static_cast<int>(engine_() % (highest - lowest + 1)); }
  bool one_in(int count) { return between(1, count) == 1; }
  template <typename T>
  T pick(const std::vector<T>& choices) {
    return choices[engine_() % choices.size()];
  }
  template <typename T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[engine_() % choices.size()];
  }

  DType any_type() { return static_cast<DType>(between(0, static_cast<int>(DType::F8E5M2FNUZ))); }
  DType wide_type();
  DType wide_integer() { return pick({DType::I32, DType::I32, DType::U32, DType::I64, DType::U64}); }
  int extent();
  Shape shape(int rank);

  std::string fresh(const char* prefix) { return fmt::format("{}{:03}", prefix, names_++); }
  void line(const std::string& text);
  Term let(Term term);
  /// Declares a parameter. An extent that equals a run-time size is written as that size.
  std::string tensor(const char* access, DType type, const Shape& extents, bool is_approximate = false);

  /// A recent tile of at least this rank, or a new one.
  Term any(int least_rank = 0);
  /// A value of just this shape.
  Term shaped(const Shape& shape);
  /// A value that broadcasts to this shape.
  Term fitting(const Shape& shape);
  Term load(const Shape& shape);
  std::string scalar_index();
  std::string span(int extent);

  /// As `type`, and if that is a float, of size at most `bound`.
  static Term as(Term term, DType type, double bound = kExact);

 private:
  Source source(int least_rank);

  std::mt19937_64 engine_;
  int names_ = 0;
  int depth_ = 1;
};

/// Each of these writes a `let`, or nothing if the shapes at hand do not suit it.
void write_arithmetic(Writer& w);
void write_rearrangement(Writer& w);
void write_product(Writer& w);
// With `across`, these two work along an axis of its extent.
void write_reduction(Writer& w, const NamedSpan* across);
void write_scan(Writer& w, const NamedSpan* across);

}  // namespace kiln::test
