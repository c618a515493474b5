#include "tests/random/generator.h"

#include <algorithm>
#include <tuple>

#include "tests/random/writer.h"

namespace kiln::test {
namespace {

using enum DType;

constexpr const char* kFunctions =
    "fn affine((a1, b1), (a2, b2)) = (a1 * a2, a2 * b1 + b2)\n"
    "fn latest(a, b) = where(b != 0, b, a)\n";
constexpr std::size_t kEnoughTensors = 30;  // after which no statement is begun
constexpr std::size_t kMostTensors = 48;
constexpr int kDeepest = 2;
constexpr double kCarried = 64;  // the bound on a float that a loop carries

// Writes the statements of one `parallel`.
class BlockWriter {
 public:
  explicit BlockWriter(Writer& writer) : w_(writer) {}

  void run() {
    const bool fills_scratch = fills_scratch_ = w_.one_in(3);
    const std::string heading = choose_indices();
    const std::string scratch = w_.fresh("scratch");
    const DType scratch_type = w_.any_type();
    if (fills_scratch) w_.line(fmt::format("scratch {}: {}[{}]", scratch, name_of(scratch_type), join(size_names_)));
    w_.line(fmt::format("parallel {} {{", heading));
    w_.line("let row = " + row_);
    statements(w_.between(3, 10), 0);
    store_unused(0);
    if (fills_scratch)
      w_.line(fmt::format("{}[{}] = {}", scratch, join(subscripts_),
                          Writer::as(w_.shaped(tile_), scratch_type, kSmall).text));
    w_.line("}");
    // A later block may load any row.
    for (Source& source : w_.sources) source = {source.name, source.type, source.rank + (source.row.empty() ? 0 : 1)};
    if (fills_scratch) w_.sources.push_back({scratch, scratch_type, static_cast<int>(subscripts_.size())});
    w_.terms.clear();
    w_.spans.clear();
    w_.indices.clear();
  }

 private:
  std::string choose_indices() {
    std::vector<std::string> ranges;
    for (int dimensions = w_.pick({1, 1, 2, 2, 2, 3}); dimensions > 0; --dimensions) {
      const auto [size_name, size] = w_.pick(w_.sizes);
      const std::string name = w_.fresh("p");
      int extent = w_.extent();
      while (extent * 6 < size) extent *= 2;
      const bool is_tiled = size > 4 || w_.one_in(2);
      const int count = is_tiled ? (size + extent - 1) / extent : size;
      if (!ranges.empty() && (rows_ * count > 12 || elements_of(tile_) * extent > w_.most_elements())) break;
      ranges.push_back(is_tiled ? fmt::format("{} in tiles({}, {})", name, size_name, extent)
                                : fmt::format("{} in 0..{}", name, size_name));
      w_.indices.push_back(is_tiled ? fmt::format("({}.start / {})", name, extent) : name);
      row_ = row_.empty() ? w_.indices.back() : fmt::format("({}) * {} + {}", row_, count, w_.indices.back());
      rows_ *= count;
      subscripts_.push_back(name);
      size_names_.push_back(size_name);
      sizes_.push_back(size);
      if (is_tiled) tile_.push_back(extent);
      if (is_tiled) chains_.push_back(w_.spans.emplace_back(NamedSpan{name, extent}));
    }
    return join(ranges);
  }

  const NamedSpan* maybe_chain(int depth) {
    if (depth > 0 || has_returned_ || chains_.empty() || !w_.one_in(2)) return nullptr;
    return &chains_[w_.between(0, static_cast<int>(chains_.size()) - 1)];
  }

  void statements(int count, int depth) {
    for (; count > 0 && w_.parameters.size() < kEnoughTensors; --count) {
      const int kind = w_.between(0, depth < kDeepest ? 23 : 19);
      if (kind < 6) {
        write_arithmetic(w_);
      } else if (kind < 10) {
        write_rearrangement(w_);
      } else if (kind < 12) {
        write_product(w_);
      } else if (kind < 14) {
        write_reduction(w_, maybe_chain(depth));
      } else if (kind < 16) {
        write_scan(w_, maybe_chain(depth));
      } else if (kind < 20) {
        effect();
      } else if (kind < 23) {
        control(depth);
      } else {
        product_loop();
      }
    }
  }

  void effect() {
    switch (w_.between(0, 6)) {
      case 0: return store_tiled();
      case 1: return atomic(w_.any());
      case 2: return store_approximate(w_.any());
      case 3: return store_again();
      case 4: return fetch(w_.any());
      default: return store_own(w_.any());
    }
  }

  // Subscripts that name no position twice.
  std::string place_for(const Shape& shape) {
    std::vector<std::string> subscripts = {"row"};
    const int scattered = w_.between(0, 8);
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const int extent = shape[axis];
      subscripts.push_back(axis == scattered
                               ? fmt::format("({} - iota({})) % {}", w_.between(0, 9), extent, extent + 1)
                               : fmt::format("span({}, {})", w_.one_in(4) ? w_.between(-2, 2) : 0, extent));
    }
    return join(subscripts);
  }

  Shape room_for(const Shape& shape) {
    Shape extents = {rows_};
    for (const int extent : shape) extents.push_back(w_.one_in(3) ? std::max(extent + w_.between(-2, 2), 1) : extent);
    return extents;
  }

  // Each iteration stores to a row of its own, which it may load again.
  void store_own(Term x) {
    if (x.shape.size() == 4)
      x = w_.let(
          {fmt::format("reshape({}, {})", x.text, elements_of(x.shape)), x.type, {elements_of(x.shape)}, x.bound});
    const bool is_loaded = w_.one_in(3);
    const std::string name = w_.tensor("inout ", x.type, room_for(x.shape));
    w_.line(
        fmt::format("{}[{}] = {}", name, place_for(x.shape), Writer::as(x, x.type, is_loaded ? kSmall : kExact).text));
    if (is_loaded) w_.sources.push_back({name, x.type, static_cast<int>(x.shape.size()), "row"});
  }

  // What nothing uses would be dropped, and never tested.
  void store_unused(std::size_t first) {
    for (const Term& term : std::vector(w_.terms.begin() + static_cast<std::ptrdiff_t>(first), w_.terms.end())) {
      const auto names_it = [&](const std::string& line) { return line.find(term.text) != std::string::npos; };
      const bool is_used = !term.is_variable && std::ranges::count_if(w_.program.lines, names_it) > 1;
      if (!is_used && w_.parameters.size() < kMostTensors) store_own(term);
    }
  }

  void store_again() {
    for (const Source& source : std::vector(w_.sources)) {
      if (source.row.empty() || w_.one_in(3)) continue;
      const Shape shape = w_.shape(source.rank);
      const Term x = Writer::as(w_.fitting(shape), source.type, kSmall);
      return w_.line(fmt::format("{}[{}] = {}", source.name, place_for(shape), x.text));
    }
  }

  void store_tiled() {
    const Term x = Writer::as(w_.fitting(tile_), w_.any_type());
    w_.line(fmt::format("{}[{}] = {}", w_.tensor("out ", x.type, sizes_), join(subscripts_), x.text));
  }

  void store_approximate(const Term& given) {
    if (given.shape.size() == 4) return;
    const Term x = Writer::as(given, w_.one_in(4) ? F64 : F32, kSmall);
    const char* form = w_.pick({"exp({} / 3)", "exp2({} / 3)", "log(9 + {})", "log2(9 + {})", "log1p(abs({}))",
                                "sqrt(8 + {})", "rsqrt(9 + {})", "sin({} / 3)", "cos({} / 3)", "tanh({} / 3)",
                                "erf({} / 3)", "sigmoid({})", "silu({})", "softplus({})", "1 / (9 + {})", "{} % 2.5"});
    const std::string name = w_.tensor("out ", x.type, room_for(x.shape), true);
    w_.line(fmt::format("{}[{}] = {}", name, place_for(x.shape), fmt::format(fmt::runtime(form), x.text)));
  }

  void atomic(const Term& given) {
    const bool is_half = w_.one_in(6);
    const DType type = is_half ? w_.pick({F16, BF16}) : w_.wide_type();
    // A sum of zeros and ones stops growing at the same place in any order.
    const Term x = Writer::as(is_half ? Writer::as(given, Bool) : given, type, kSmall);
    Shape extents = {w_.between(1, 40)};
    std::string place = fmt::format("{} % 41 - 1", Writer::as(w_.shaped(x.shape), I32).text);
    if (x.shape.empty() || (x.shape.size() < 4 && w_.one_in(2))) {
      extents = room_for(x.shape);
      extents[0] = 1;
      place = "0" + place_for(x.shape).substr(3);
    }
    const char* op = is_half || w_.one_in(3)          ? "add"
                     : is_float(type) || w_.one_in(2) ? w_.pick({"min", "max"})
                                                      : w_.pick({"and", "or", "xor"});
    w_.line(fmt::format("atomic_{}({}[{}], {})", op, w_.tensor("inout ", type, extents), place, x.text));
  }

  // No two positions meet, so the old values do not depend on any order.
  void fetch(const Term& given) {
    if (given.shape.size() == 4) return;
    const Term x = Writer::as(given, w_.wide_type(), kSmall);
    const std::string place = fmt::format("{}[{}]", w_.tensor("inout ", x.type, room_for(x.shape)), place_for(x.shape));
    const char* form = w_.pick({"atomic_exchange({}, {})", "atomic_cas({}, 2, {})", "atomic_max({}, {})"});
    w_.let({fmt::format(fmt::runtime(form), place, x.text), x.type, x.shape});
  }

  void maybe_leave() {
    if (!w_.one_in(4)) return;
    const char* exit = w_.pick({"break", "break", "continue", fills_scratch_ ? "break" : "return"});
    w_.line(fmt::format("if ({} + row) % 3 == 0 {{ {} }}", Writer::as(w_.shaped({}), I64).text, exit));
    has_returned_ = has_returned_ || std::string_view(exit) == "return";
  }

  void declare_variable() {
    const Term from = w_.any();
    Term variable = Writer::as(from, widened(from.type), kCarried);
    const std::string name = w_.fresh("v");
    w_.line(fmt::format("var {} = {}", name, variable.text));
    w_.terms.push_back({name, variable.type, variable.shape, kCarried, true});
  }

  void assign_variables() {
    for (const Term& variable : std::vector(w_.terms)) {
      if (!variable.is_variable || w_.one_in(3)) continue;
      Term value = Writer::as(w_.fitting(variable.shape), variable.type, kCarried);
      if (variable.type != Bool && !w_.one_in(3)) {
        value = {fmt::format("{} * 3 + {}", variable.text, value.text), variable.type, variable.shape, 4 * kCarried};
      }
      w_.line(fmt::format("{} = {}", variable.text, Writer::as(value, variable.type, kCarried).text));
    }
  }

  template <typename Bind>
  void body(int depth, const Bind& bind) {
    const auto outer = std::tuple(w_.terms, w_.spans, w_.indices);
    bind();
    const std::size_t first_inner = w_.terms.size();
    statements(w_.between(0, 4), depth + 1);
    assign_variables();
    store_unused(first_inner);
    std::tie(w_.terms, w_.spans, w_.indices) = outer;
  }

  void loop(int depth) {
    const std::string name = w_.fresh("t");
    const int kind = w_.between(0, 3);
    const int extent = w_.extent();
    const std::string trips = fmt::format("{} % 4", Writer::as(w_.shaped({}), I64).text);
    std::string range = kind == 0   ? fmt::format("1..{}", w_.between(1, 3))
                        : kind == 1 ? fmt::format("-1..{}", trips)
                                    : fmt::format("tiles({}, min({}, {}), {})", w_.pick({0, 0, 3, 8}),
                                                  w_.pick(w_.sizes).first, 3 * extent + 1, extent);
    if (w_.one_in(4)) range = "reverse(" + range + ")";
    if (kind == 1 && w_.one_in(2)) {
      w_.line(fmt::format("var {} = {}", name, trips));
      w_.line(fmt::format("while {} >= 0 {{", name));
      w_.line(name + " -= 1");
    } else {
      w_.line(fmt::format("{}for {} in {} {{", kind == 0 && w_.one_in(2) ? "unroll " : "", name, range));
    }
    body(depth, [&] {
      maybe_leave();
      if (kind >= 2) return w_.spans.push_back({name, extent});
      w_.indices.push_back(name);
      w_.terms.push_back({name, I64});
    });
    const std::vector<Term> outer = w_.terms;
    maybe_leave();
    w_.terms = outer;
    w_.line("}");
  }

  void control(int depth) {
    for (int count = w_.between(1, 2); count > 0; --count) declare_variable();
    const Term last = w_.terms.back();
    if (w_.one_in(3)) {
      w_.line(fmt::format("if ({} + row) % 2 == 0 {{", Writer::as(w_.shaped({}), I64).text));
      body(depth, [] {});
      w_.line("} else {");
      if (w_.one_in(2)) body(depth, [] {});
      w_.line("}");
    } else {
      loop(depth);
    }
    w_.terms.push_back(last);
  }

  // The form that a back end may pipeline: loads that go straight into a product.
  void product_loop() {
    const DType type = w_.pick({F16, BF16, F16, F32, I8, F8E4M3});
    const Shape shape = {w_.pick({16, 24, 64, 64}), w_.pick({8, 16, 40, 64})};
    const auto [depth_name, depth] = w_.pick(w_.sizes);
    const std::string k = w_.fresh("k");
    const auto operand = [&, depth = depth](int extent, bool depth_is_last) {
      const bool is_transposed = w_.one_in(3);
      const bool last = depth_is_last != is_transposed;
      const int size = w_.one_in(2) ? extent : w_.pick(w_.sizes).second;
      const std::string name = w_.tensor("", type, last ? Shape{size, depth} : Shape{depth, size});
      const std::string other = w_.span(extent);
      return fmt::format("{}({}[{}, {}])", is_transposed ? "transpose" : "", name, last ? other : k, last ? k : other);
    };
    const std::string a = operand(shape[0], true);
    const std::string b = operand(shape[1], false);
    const std::string sum = w_.fresh("v");
    w_.line(fmt::format("var {} = zeros({}, {})", sum, name_of(widened(type)), join(shape)));
    const std::string exit = w_.one_in(4) ? fmt::format("if {}.start > 16 * row {{ break }}; ", k) : "";
    w_.line(fmt::format("for {} in tiles({}, {}) {{ {}{} += dot({}, {}) }}", k, depth_name, w_.pick({16, 32, 64, 24}),
                        exit, sum, a, b));
    w_.terms.push_back({sum, widened(type), shape, kSmall * kSmall * std::max(depth, 1)});
    if (w_.one_in(2)) store_own(w_.terms.back());
  }

  Writer& w_;
  std::string row_;  // numbers the iterations
  int rows_ = 1;
  bool fills_scratch_ = false;
  bool has_returned_ = false;
  // By index of the block.
  std::vector<std::string> subscripts_;
  std::vector<std::string> size_names_;
  Shape sizes_;
  // By span of the block.
  Shape tile_;
  std::vector<NamedSpan> chains_;
};

}  // namespace

HostTensor RandomTensor::make() const {
  const std::uint64_t seed = std::stoull(name.substr(1));
  const double size = type == Bool ? 1 : is_float(type) || seed % 2 == 0 ? kSmall : 100;
  const bool is_signed = is_float(type) || is_signed_integer(type);
  return HostTensor(type, extents, strides)
      .fill(HostTensor(I32, extents).randomize(seed, is_signed ? -size : 0, size).values());
}

std::string RandomProgram::text() const {
  std::string text = heading + " {\n";
  for (const std::string& line : lines) text += line + "\n";
  return text + "}\n";
}

RandomProgram random_program(std::uint64_t seed) {
  Writer w(seed, seed % 8 == 7);
  for (const char* name : {"M", "N", "K"}) {
    const int size = w.one_in(40)  ? 0
                     : w.one_in(3) ? 8 * w.between(1, kLargestSize / 8)
                     : w.one_in(3) ? w.between(1, 4)
                                   : w.between(5, 90);
    if (std::ranges::count(w.sizes, size, &std::pair<std::string, int>::second) != 0) continue;
    w.sizes.emplace_back(name, size);
    w.sources.push_back({w.tensor("", I32, {size}), I32, 1});
  }
  for (int blocks = w.pick({1, 1, 2}); blocks > 0; --blocks) BlockWriter(w).run();
  w.program.heading = fmt::format("{}kernel random({})", kFunctions, join(w.parameters));
  return std::move(w.program);
}

}  // namespace kiln::test
