#include <algorithm>
#include <cmath>

#include "tests/random/writer.h"

namespace kiln::test {
namespace {

using enum DType;

// `form` has `{0}` and `{1}` for the operands.
std::string filled(const char* form, const Term& a, const Term& b) {
  return fmt::format(fmt::runtime(form), a.text, b.text);
}

int axis_of(Writer& w, const Shape& shape) { return w.between(0, static_cast<int>(shape.size()) - 1); }

Shape without(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

void write_integer_arithmetic(Writer& w, const Term& left, const Term& right, DType type) {
  const char* form = w.pick({"{0} + {1}", "{1} - {0}", "{0} * {1}", "{0} / {1}", "{1} % {0}", "cdiv({0}, {1})",
                             "{0} / 4 + {0} % 3", "{0} << {1}", "{0} >> {1}", "{0} & {1}", "{0} | {1}", "{0} ^ ~{1}",
                             "min({0}, {1})", "max({1}, {0})", "abs({0}) - {1}", "-{0}", "{0} * 1103515245 + 12345"});
  w.let({filled(form, Writer::as(left, type), Writer::as(right, type)), type, left.shape});
}

void write_float_arithmetic(Writer& w, const Term& left, const Term& right, DType type) {
  const Term a = Writer::as(left, type, 2048);
  const Term b = Writer::as(right, type, 2048);
  if (w.one_in(3)) {
    w.let({filled(w.pick({"{0} * {1}", "fma({0}, {1}, {0})"}), a, b), type, a.shape, a.bound * (b.bound + 1)});
    return;
  }
  const char* form = w.pick({"{0} + {1}", "{1} - {0}", "min({0}, {1})", "max({0}, {1})", "abs({0}) + -{1}",
                             "floor({0} * 0.25)", "ceil({0} * 0.5) + {1}", "round({0} * 0.5)"});
  w.let({filled(form, a, b), type, a.shape, a.bound + b.bound});
}

// Such as `:, 2..5, -1`, with the shape that it gives.
std::pair<std::string, Shape> part_of(Writer& w, const Shape& shape) {
  std::vector<std::string> indices;
  Shape part;
  for (const int extent : shape) {
    const int first = w.between(0, extent - 1);
    const int length = w.between(1, extent - first);
    const int kind = w.between(0, 3);
    indices.push_back(kind < 2    ? ":"
                      : kind == 2 ? fmt::format("{}..{}", first, first + length)
                                  : std::to_string(w.one_in(2) ? first : -1));
    if (kind < 3) part.push_back(kind < 2 ? extent : length);
  }
  return {join(indices), part};
}

void write_permute(Writer& w, Term x) {
  Shape axes;
  for (int axis = 0; axis < std::ssize(x.shape); ++axis) axes.insert(axes.begin() + w.between(0, axis), axis);
  const Shape before = x.shape;
  std::ranges::transform(axes, x.shape.begin(), [&](int axis) { return before[axis]; });
  x.text = fmt::format("permute({}, {})", x.text, join(axes));
  w.let(x);
}

void write_reshape(Writer& w, Term x) {
  int rest = elements_of(x.shape);
  x.shape.assign(static_cast<std::size_t>(w.between(1, 4)), 1);
  for (int factor = 2; rest > 1; ++factor) {
    for (; rest % factor == 0; rest /= factor) x.shape[axis_of(w, x.shape)] *= factor;
  }
  x.text = fmt::format("reshape({}, {})", x.text, join(x.shape));
  w.let(x);
}

void write_concat(Writer& w, const Term& x) {
  const int axis = axis_of(w, x.shape);
  Shape shape = x.shape;
  if (w.one_in(2)) shape[axis] = w.between(1, 9);
  if (elements_of(shape) + elements_of(x.shape) > w.most_elements()) return;
  const Term other = Writer::as(w.shaped(shape), x.type);
  shape[axis] += x.shape[axis];
  w.let({fmt::format("concat({}, {}, axis = {})", x.text, other.text, axis), x.type, shape,
         std::max(x.bound, other.bound)});
}

void write_insert(Writer& w, const Term& x) {
  const auto [indices, part] = part_of(w, x.shape);
  const Term value = Writer::as(w.fitting(part), widened(x.type));
  const std::string name = w.fresh("v");
  w.line(fmt::format("var {0} = {1}; {0}[{2}] = {3}", name, x.text, indices, value.text));
  w.terms.push_back({name, value.type, x.shape, std::max(x.bound, value.bound)});
}

void write_broadcast(Writer& w, Term x) {
  const int extent = w.extent();
  if (x.shape.size() == 4 || elements_of(x.shape) * extent > w.most_elements()) return;
  const int axis = w.between(0, static_cast<int>(x.shape.size()));
  std::vector<std::string> indices(static_cast<std::size_t>(axis), ":");
  indices.emplace_back("None");
  x.shape.insert(x.shape.begin() + axis, extent);
  x.text = fmt::format("full({}, {}[{}], {})", name_of(x.type), x.text, join(indices), join(x.shape));
  w.let(x);
}

struct Combination {
  const char* op;
  Term elements;
  Term factors;  // for `affine`, whose result is the second of a pair
  double bound;

  bool is_pair() const { return !factors.text.empty(); }
  std::string call(const char* function, const std::string& options) const {
    if (!is_pair()) return fmt::format("{}({}, {}, {})", function, op, elements.text, options);
    return fmt::format("{}(affine, ({} | 1, {}), {})[1]", function, factors.text, elements.text, options);
  }
};

Combination combination(Writer& w, const Term& x, int length) {
  const DType type = x.type != Bool && w.one_in(2) ? widened(x.type) : w.wide_type();
  const Term elements = Writer::as(x, type, std::min(2048.0, std::floor(kExact / length)));
  if (is_integer(type) && w.one_in(3)) return {"affine", elements, Writer::as(w.fitting(x.shape), type), 0};
  if (w.one_in(2)) return {"add", elements, {}, elements.bound * length + kSmall};
  return {w.pick({"min", "max", "latest", is_integer(type) ? "mul" : "max"}),
          elements,
          {},
          std::max(elements.bound, kSmall)};
}

std::pair<Term, int> tile_and_axis(Writer& w, const NamedSpan* across) {
  Term x = w.any(1);
  int axis = axis_of(w, x.shape);
  if (across != nullptr && x.shape[axis] != across->extent) {
    Shape shape = w.one_in(2) ? Shape{} : Shape{w.between(1, 9)};
    axis = w.between(0, static_cast<int>(shape.size()));
    shape.insert(shape.begin() + axis, across->extent);
    x = w.shaped(shape);
  }
  return {x, axis};
}

void write_gather(Writer& w, const Term& x) {
  const int axis = w.between(0, static_cast<int>(x.shape.size()) - 1);
  Shape result = x.shape;
  result[axis] = w.extent();
  if (elements_of(result) > w.most_elements()) return;
  std::vector<std::string> indices(axis, ":");
  const std::string positions = Writer::as(w.shaped({result[axis]}), I32).text;
  indices.push_back(w.one_in(3) ? "u4(" + positions + ")" : fmt::format("{} % {} - 1", positions, x.shape[axis] + 2));
  w.let({fmt::format("{}[{}]", x.text, join(indices)), x.type, result, x.bound});
}

void write_steps(Writer& w, const Term& x) {
  const int axis = w.between(0, static_cast<int>(x.shape.size()) - 1);
  const int first = w.between(0, std::min(x.shape[axis] - 1, 3));
  const int step = w.between(2, 4);
  Shape result = x.shape;
  result[axis] = (x.shape[axis] - first + step - 1) / step;
  std::vector<std::string> indices(axis, ":");
  indices.push_back(fmt::format("step({}..{}, {})", first, x.shape[axis], step));
  w.let({fmt::format("{}[{}]", x.text, join(indices)), x.type, result, x.bound});
}

// Doubled, since an `f4e2m1` may be a half.
void write_nibbles(Writer& w, const Term& x) {
  if (x.shape.size() == 4 || 2 * elements_of(x.shape) > w.most_elements()) return;
  Shape result = x.shape;
  result.back() *= 2;
  const char* type = w.pick({"i4", "u4", "f4e2m1"});
  w.let({fmt::format("{}(bitcast({}, {})) * 2", w.pick({"f16", "bf16", "f32"}), type, Writer::as(x, U8).text), F32,
         result, 32});
}

}  // namespace

void write_arithmetic(Writer& w) {
  const Term a = w.any();
  const Term b = w.fitting(a.shape);
  const DType type = a.type != Bool && !w.one_in(4) ? widened(a.type) : w.wide_type();
  const int kind = w.between(0, 11);
  if (kind == 0) {
    w.let(Writer::as(a, w.any_type()));
  } else if (kind == 1) {
    const char* form =
        w.pick({"{0} < {1}", "{0} >= {1}", "{0} == {1}", "{0} != {1} && !({0} <= 1)", "{0} > 2 || {1} > 2"});
    w.let({filled(form, Writer::as(a, type), Writer::as(b, type)), Bool, a.shape});
  } else if (kind == 2) {
    const Term other = Writer::as(b, a.type);
    const Term condition = Writer::as(w.fitting(a.shape), Bool);
    w.let({fmt::format("where({}, {}, {})", condition.text, a.text, other.text), a.type, a.shape,
           std::max(a.bound, other.bound)});
  } else if (kind == 3) {
    // The sign of a zero may depend on the order of a sum.
    const DType bits = unsigned_of_size(size_of(type));
    w.let({fmt::format("bitcast({}, abs({}))", name_of(bits), Writer::as(a, type).text), bits, a.shape});
  } else if (kind == 4 && !w.spans.empty()) {
    const NamedSpan span = w.pick(w.spans);
    w.let(w.one_in(2) ? Term{"live(" + span.name + ")", Bool, {span.extent}}
                      : Term{"index(" + span.name + ")", I64, {span.extent}});
  } else if (kind == 5 && !a.shape.empty()) {
    write_integer_arithmetic(w, a, {fmt::format("iota({})", a.shape.back())}, w.wide_integer());
  } else {
    (is_float(type) ? write_float_arithmetic : write_integer_arithmetic)(w, a, b, type);
  }
}

void write_rearrangement(Writer& w) {
  Term x = w.any(1);
  switch (w.between(0, 8)) {
    case 0: return write_permute(w, x);
    case 1: return write_reshape(w, x);
    case 2: return write_concat(w, x);
    case 3: return write_insert(w, x);
    case 4: return write_broadcast(w, x);
    case 5: return write_gather(w, x);
    case 6: return write_steps(w, x);
    case 7: return write_nibbles(w, x);
    default: break;
  }
  const auto [indices, part] = part_of(w, x.shape);
  w.let({fmt::format("{}[{}]", x.text, indices), x.type, part, x.bound});
}

void write_product(Writer& w) {
  const Term x = w.any(2);
  const int columns = w.extent();
  Shape right = x.shape;
  Shape result = x.shape;
  right.end()[-2] = x.shape.back();
  right.back() = result.back() = columns;
  if (x.shape.size() == 4 || std::max(elements_of(right), elements_of(result)) > 2 * w.most_elements()) return;
  const DType type = w.pick({F16, F16, BF16, F32, F64, F8E4M3, F8E5M2, I8, U8});
  const Term a = Writer::as(x, type, 16);
  const Term b = Writer::as(w.shaped(right),
                            is_f8(type)      ? w.pick({F8E4M3, F8E5M2, F8E4M3FNUZ})
                            : is_float(type) ? type
                                             : w.pick({I8, U8}),
                            16);
  const Term addend = Writer::as(w.fitting(result), widened(type), 16);
  w.let({fmt::format("dot({}, {}){}", a.text, b.text, w.one_in(2) ? " + " + addend.text : ""), widened(type), result,
         a.bound * b.bound * x.shape.back() + addend.bound});
}

void write_reduction(Writer& w, const NamedSpan* across) {
  const auto [x, axis] = tile_and_axis(w, across);
  const Combination c = combination(w, x, across != nullptr ? kLargestSize : x.shape[axis]);
  const std::string options = fmt::format("axis = {}{}", axis, across != nullptr ? ", across = " + across->name : "");
  w.let({c.call("reduce", options), c.elements.type, without(x.shape, axis), c.bound});
}

void write_scan(Writer& w, const NamedSpan* across) {
  const auto [x, axis] = tile_and_axis(w, across);
  const Combination c = combination(w, x, across != nullptr ? kLargestSize : x.shape[axis]);
  const bool reverse = w.one_in(3);
  std::string options = fmt::format("axis = {}, reverse = {}", axis, reverse);
  // In reverse, the positions that are not live have no running value unless there is an `init`.
  if (w.one_in(2) || (reverse && across != nullptr)) {
    const std::string init = Writer::as(w.fitting(without(x.shape, axis)), c.elements.type, kSmall).text;
    // Every tile of a chain must give the same `init`.
    const std::string first = across != nullptr ? std::to_string(w.between(0, 5)) : init;
    options += fmt::format(", init = {}, exclusive = {}", c.is_pair() ? "(1, " + first + ")" : first, w.one_in(2));
  }
  if (across != nullptr) options += ", across = " + across->name;
  w.let({c.call("scan", options), c.elements.type, x.shape, c.bound});
}

}  // namespace kiln::test
