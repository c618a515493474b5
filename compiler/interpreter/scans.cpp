#include "compiler/interpreter/scans.h"

#include <algorithm>

#include "compiler/ir/operands.h"

namespace kiln::ir::interpreter {
namespace {

constexpr std::size_t kElementsAtOnce = 256;

// Runs the region of a reduction or a scan on up to `capacity` pairs of elements at once.
class Combiner {
 public:
  Combiner(const Kernel& kernel, const Region& region, std::vector<Elements>& values, std::size_t capacity) {
    const auto storage = [&](Value value) {
      values[index_of(value)].resize(capacity);
      return values[index_of(value)].data();
    };
    for (const Value parameter : region.parameters) parameters_.push_back(storage(parameter));
    for (const Value yield : region.yields) results_.push_back(storage(yield));
    for (const Op& op : region.ops) {
      if (const auto* literal = op.as<Literal>()) {
        std::fill_n(storage(op.result()), capacity, literal->value);
        continue;
      }
      Step& step = steps_.emplace_back(Step{op.as<Elementwise>()->op, kernel.type_of(op.result()).dtype,
                                            kernel.type_of(op.operands.back()).dtype, storage(op.result())});
      for (std::size_t i = 0; i < op.operands.size(); ++i) step.operands[i] = {storage(op.operands[i]), 1};
    }
  }

  Bits* earlier(std::size_t item) const { return parameters_[item]; }
  Bits* later(std::size_t item) const { return parameters_[results_.size() + item]; }
  const Bits* result(std::size_t item) const { return results_[item]; }

  void run(std::size_t count) const {
    for (const Step& step : steps_) map_elements(step.op, step.result, step.operand, step.operands, step.out, count);
  }

 private:
  struct Step {
    ScalarOp op;
    DType result;
    DType operand;
    Bits* out;
    std::array<Stream, 3> operands;
  };

  std::vector<Bits*> parameters_;
  std::vector<Bits*> results_;
  std::vector<Step> steps_;
};

// The elements of a reduction or a scan as rows, one for each position along the axis. A row holds that position of
// every line, so the combiner runs on all lines at once.
class Rows {
 public:
  Rows(const Kernel& kernel, const Op& op, int axis, std::vector<Elements>& values)
      : op_(op),
        values_(values),
        columns_(op.results.size()),
        length_(static_cast<std::size_t>(kernel.type_of(op.source()).shape[axis])),
        width_(values[index_of(op.source())].size() / length_),
        rows_at_once_(std::clamp<std::size_t>(kElementsAtOnce / width_, 1, length_)),
        combiner_(kernel, ir::FoldOp(op).combiner(), values, rows_at_once_ * width_) {
    const Shape& shape = kernel.type_of(op.source()).shape;
    for (std::size_t i = axis + 1; i < shape.size(); ++i) inner_ *= static_cast<std::size_t>(shape[i]);
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      const Elements& tile = values[index_of(op.operands[item])];
      columns_[item].resize(tile.size());
      for_each_run([&](std::size_t in_tile, std::size_t in_rows) {
        std::copy_n(&tile[in_tile], inner_, &columns_[item][in_rows]);
      });
    }
  }

  std::size_t length() const { return length_; }

  Columns get(std::size_t row) const {
    Columns copy;
    for (const Elements& column : columns_) copy.emplace_back(&column[row * width_], &column[row * width_] + width_);
    return copy;
  }

  void swap(std::size_t row, Columns& other) {
    for (std::size_t item = 0; item < other.size(); ++item) {
      std::swap_ranges(other[item].begin(), other[item].end(), &columns_[item][row * width_]);
    }
  }

  void combine(std::size_t earlier, std::size_t later, std::size_t into) {
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      std::copy_n(&columns_[item][earlier * width_], width_, combiner_.earlier(item));
    }
    combine_with_rows(later, 1, into);
  }

  /// Puts `earlier` before each of the first `count` rows.
  void prepend(const Columns& earlier, std::size_t count) {
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      for (std::size_t row = 0; row < rows_at_once_; ++row)
        std::ranges::copy(earlier[item], combiner_.earlier(item) + row * width_);
    }
    for (std::size_t row = 0; row < count; row += rows_at_once_)
      combine_with_rows(row, std::min(rows_at_once_, count - row), row);
  }

  void write_results() const {
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      Elements& tile = values_[index_of(op_.results[item])];
      for_each_run([&](std::size_t in_tile, std::size_t in_rows) {
        std::copy_n(&columns_[item][in_rows], inner_, &tile[in_tile]);
      });
    }
  }

 private:
  // A run is `inner_` elements that are neighbours both in the tile and in the rows.
  template <typename Visit>
  void for_each_run(const Visit& visit) const {
    for (std::size_t line = 0, in_tile = 0; line < width_; line += inner_) {
      for (std::size_t row = 0; row < length_; ++row, in_tile += inner_) visit(in_tile, row * width_ + line);
    }
  }

  void combine_with_rows(std::size_t first, std::size_t count, std::size_t into) {
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      std::copy_n(&columns_[item][first * width_], count * width_, combiner_.later(item));
    }
    combiner_.run(count * width_);
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      std::copy_n(combiner_.result(item), count * width_, &columns_[item][into * width_]);
    }
  }

  const Op& op_;
  std::vector<Elements>& values_;
  Columns columns_;
  std::size_t length_;
  std::size_t width_;
  std::size_t rows_at_once_;
  Combiner combiner_;
  std::size_t inner_ = 1;
};

}  // namespace

void reduce(const Kernel& kernel, const Op& op, std::vector<Elements>& values) {
  Rows rows(kernel, op, op.as<Reduce>()->axis, values);
  for (std::size_t distance = 1; distance < rows.length(); distance *= 2) {
    for (std::size_t row = 0; row + distance < rows.length(); row += 2 * distance)
      rows.combine(row, row + distance, row);
  }
  Columns totals = rows.get(0);
  for (std::size_t item = 0; item < totals.size(); ++item) values[index_of(op.results[item])] = std::move(totals[item]);
}

void scan(const Kernel& kernel, const Op& op, std::vector<Elements>& values, Columns& running) {
  const Scan& kind = *op.as<Scan>();
  Rows rows(kernel, op, kind.axis, values);
  const std::size_t count = op.results.size();
  const std::size_t live =
      kind.across ? std::min<Bits>(values[index_of(ir::FoldOp(op).live())][0], rows.length()) : rows.length();
  const auto row_at = [&](std::size_t step) { return kind.reverse ? live - 1 - step : step; };
  if (running.empty() && kind.has_init) {
    for (std::size_t item = 0; item < count; ++item) running.push_back(values[index_of(ir::FoldOp(op).inits()[item])]);
  }

  for (std::size_t step = 1; step < live; ++step) rows.combine(row_at(step - 1), row_at(step), row_at(step));
  if (!running.empty()) rows.prepend(running, live);
  Columns total = rows.get(row_at(live - 1));
  // In reverse the positions that are not live come first. If nothing comes before them, they are left as they are.
  for (std::size_t row = live; row < rows.length(); ++row) {
    Columns value = kind.reverse ? running : total;
    rows.swap(row, value);
  }
  for (std::size_t step = 0; step < live && kind.exclusive; ++step) rows.swap(row_at(step), running);
  running = std::move(total);
  rows.write_results();
}

}  // namespace kiln::ir::interpreter
