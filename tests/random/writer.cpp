#include "tests/random/writer.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace kiln::test {

using enum DType;

int elements_of(const Shape& shape) { return std::accumulate(shape.begin(), shape.end(), 1, std::multiplies{}); }

std::string join(const std::vector<std::string>& items) {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : ", ") + item;
  return text;
}

std::string join(const Shape& shape) {
  std::vector<std::string> items;
  for (const int extent : shape) items.push_back(std::to_string(extent));
  return join(items);
}

DType Writer::wide_type() { return one_in(2) ? wide_integer() : one_in(5) ? F64 : F32; }

int Writer::extent() {
  if (!spans.empty() && one_in(3)) return pick(spans).extent;
  if (program.has_large_tiles && one_in(2)) return pick({16, 32, 64, 128});
  return one_in(2) ? pick({2, 4, 8, 16, 32, 64, 128}) : pick({1, 3, 5, 7, 12, 17, 24, 33, 48, 100});
}

Shape Writer::shape(int rank) {
  Shape shape(static_cast<std::size_t>(rank));
  for (int& each : shape) each = extent();
  while (elements_of(shape) > most_elements()) shape[between(0, rank - 1)] = between(1, 4);
  return shape;
}

void Writer::line(const std::string& text) {
  if (text.starts_with('}')) --depth_;
  program.lines.push_back(std::string(2 * static_cast<std::size_t>(depth_), ' ') + text);
  if (text.ends_with('{')) ++depth_;
}

Term Writer::let(Term term) {
  const std::string name = fresh("v");
  line(fmt::format("let {} = {}  // {}[{}]", name, term.text, name_of(term.type), join(term.shape)));
  term.text = name;
  term.is_variable = false;
  return terms.emplace_back(term);
}

std::string Writer::tensor(const char* access, DType type, const Shape& extents, bool is_approximate) {
  std::vector<std::string> written;
  for (const int extent : extents) {
    const auto size = std::ranges::find(sizes, extent, &std::pair<std::string, int>::second);
    written.push_back(size != sizes.end() ? size->first : std::to_string(extent));
  }
  const std::string name = fresh(*access == '\0' ? "x" : "y");
  const Strides strides =
      one_in(2) ? pick({Strides::Rows, Strides::Aligned}) : kAllStrides[between(0, kAllStrides.size() - 1)];
  parameters.push_back(fmt::format("{}{}: {}[{}]", access, name, name_of(type), join(written)));
  program.tensors.push_back({name, type, {extents.begin(), extents.end()}, strides, is_approximate});
  return name;
}

Term Writer::as(Term term, DType type, double bound) {
  if (size_of(type) < 4) bound = std::min(bound, 256.0);
  if (is_float(type) && is_integer(term.type)) {
    term.text = fmt::format("(i32({}) % 13 - 6)", term.text);
    term.bound = 6;
  } else if (is_float(type) && term.type == Bool) {
    term.bound = 1;
  } else if (is_float(type) && term.bound > bound) {
    term.text = fmt::format("min(max({}, -{}), {})", term.text, bound, bound);
    term.type = widened(term.type);
    term.bound = bound;
  }
  // Rounding to a narrow float goes no further than the next power of two.
  if (size_of(type) < 4) term.bound = std::exp2(std::ceil(std::log2(term.bound)));
  if (term.type != type) term.text = fmt::format("{}({})", name_of(type), term.text);
  term.type = type;
  return term;
}

Term Writer::any(int least_rank) {
  for (int tries = 0; tries < 4 && !terms.empty(); ++tries) {
    const int last = static_cast<int>(terms.size()) - 1;
    const Term& term = terms[between(tries == 0 && !one_in(3) ? std::max(last - 1, 0) : 0, last)];
    if (std::ssize(term.shape) >= least_rank) return term;
  }
  return load(shape(std::max(least_rank, program.has_large_tiles ? 3 : pick({1, 2, 2, 2, 3, 4}))));
}

Term Writer::shaped(const Shape& shape) {
  std::vector<Term> same = terms;
  std::erase_if(same, [&](const Term& term) { return term.shape != shape; });
  return same.empty() || one_in(4) ? load(shape) : pick(same);
}

Term Writer::fitting(const Shape& shape) {
  if (one_in(2)) return shaped(shape);
  if (one_in(4)) return {fmt::format("i32({})", between(-3, 9)), I32};
  Shape smaller(shape.begin() + between(0, static_cast<int>(shape.size())), shape.end());
  for (int& extent : smaller) extent = one_in(3) ? 1 : extent;
  return shaped(smaller);
}

std::string Writer::scalar_index() {
  if (indices.empty() || one_in(3)) return std::to_string(between(0, 2));
  return one_in(4) ? fmt::format("({} - 1)", pick(indices)) : pick(indices);
}

std::string Writer::span(int extent) {
  for (const NamedSpan& named : spans) {
    if (named.extent == extent && !one_in(4))
      return one_in(4) ? fmt::format("{} + {}", named.name, between(-3, 8)) : named.name;
  }
  return fmt::format("span({}, {})",
                     one_in(2)   ? "0"
                     : one_in(2) ? scalar_index()
                                 : std::to_string(between(-2, 8)),
                     extent);
}

Source Writer::source(int least_rank) {
  for (int tries = 0; tries < 3 && !sources.empty(); ++tries) {
    if (const Source found = pick(sources); found.rank >= least_rank && (tries > 0 || !one_in(2))) return found;
  }
  Shape extents(static_cast<std::size_t>(std::min(least_rank + between(0, 1), 4)));
  for (int& each : extents) each = one_in(3) ? extent() : pick(sizes).second;
  while (elements_of(extents) > 20000) extents[between(0, static_cast<int>(extents.size()) - 1)] = between(1, 6);
  const DType type = one_in(2) ? any_type() : wide_type();
  return sources.emplace_back(Source{tensor("", type, extents), type, static_cast<int>(extents.size())});
}

Term Writer::load(const Shape& shape) {
  const int rank = static_cast<int>(shape.size());
  // Some neighbouring axes may come from one tile of indices.
  const int gathered = rank > 0 && one_in(4) ? between(1, rank) : 0;
  const int first = between(0, rank - gathered);
  std::vector<std::string> subscripts;
  for (int axis = 0; axis < rank; ++axis) {
    if (axis < first || axis >= first + gathered) subscripts.push_back(span(shape[axis]));
    if (axis != first || gathered == 0) continue;
    const Term positions = as(shaped({shape.begin() + first, shape.begin() + first + gathered}), one_in(2) ? I32 : I64);
    subscripts.push_back(fmt::format("{} % {} - 1", positions.text, between(3, 20)));
  }
  const Source from = source(static_cast<int>(subscripts.size()));
  while (std::ssize(subscripts) < from.rank) {
    const int at = between(0, static_cast<int>(subscripts.size()));
    subscripts.insert(subscripts.begin() + at, scalar_index());
  }
  if (!from.row.empty()) subscripts.insert(subscripts.begin(), from.row);
  const std::string fill = one_in(3) ? fmt::format(" else {}({})", name_of(from.type), between(1, 7)) : "";
  return let({fmt::format("{}[{}]{}", from.name, join(subscripts), fill), from.type, shape});
}

}  // namespace kiln::test
