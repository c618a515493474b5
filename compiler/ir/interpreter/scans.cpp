#include "compiler/ir/interpreter/scans.h"

#include <algorithm>

namespace kiln::ir::interpreter {
namespace {

// The elements of a reduction or a scan as rows, one for each position along the axis. A row holds that position of
// every line, so the combiner runs on all lines at once.
class Rows {
 public:
  Rows(const Kernel& kernel, const Op& op, int axis, std::vector<Elements>& values)
      : kernel_(kernel), op_(op), values_(values), columns_(op.results.size()) {
    const Shape& shape = kernel.type_of(op.operands[0]).shape;
    length_ = static_cast<std::size_t>(shape[axis]);
    for (std::size_t i = axis + 1; i < shape.size(); ++i) inner_ *= static_cast<std::size_t>(shape[i]);
    width_ = values[index_of(op.operands[0])].size() / length_;
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      const Elements& tile = values[index_of(op.operands[item])];
      columns_[item].resize(tile.size());
      for_each_run([&](std::size_t in_tile, std::size_t in_rows) {
        std::copy_n(&tile[in_tile], inner_, &columns_[item][in_rows]);
      });
    }
    for (const Value parameter : op.regions[0].parameters) values[index_of(parameter)].resize(width_);
    for (const Op& step : op.regions[0].ops) {
      values[index_of(step.result())].assign(width_, step.is<Literal>() ? step.as<Literal>()->value : 0);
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

  void combine(std::size_t earlier, std::size_t later, std::size_t into) { combine(columns_, earlier, later, into); }
  void prepend(const Columns& earlier, std::size_t row) { combine(earlier, 0, row, row); }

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

  void combine(const Columns& first, std::size_t earlier, std::size_t later, std::size_t into) {
    const Region& combiner = op_.regions[0];
    const auto data = [&](Value value) { return values_[index_of(value)].data(); };
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      std::copy_n(&first[item][earlier * width_], width_, data(combiner.parameters[item]));
      std::copy_n(&columns_[item][later * width_], width_, data(combiner.parameters[columns_.size() + item]));
    }
    for (const Op& step : combiner.ops) {
      if (step.is<Literal>()) continue;
      std::array<Stream, 3> operands;
      for (std::size_t i = 0; i < step.operands.size(); ++i) operands[i] = {data(step.operands[i]), 1};
      map_elements(step.as<Elementwise>()->op, kernel_.type_of(step.result()).dtype,
                   kernel_.type_of(step.operands.back()).dtype, operands, data(step.result()), width_);
    }
    for (std::size_t item = 0; item < columns_.size(); ++item) {
      std::copy_n(data(combiner.yields[item]), width_, &columns_[item][into * width_]);
    }
  }

  const Kernel& kernel_;
  const Op& op_;
  std::vector<Elements>& values_;
  Columns columns_;
  std::size_t length_ = 0;
  std::size_t width_ = 0;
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
      kind.across ? std::min<Bits>(values[index_of(op.operands.back())][0], rows.length()) : rows.length();
  const auto row_at = [&](std::size_t step) { return kind.reverse ? live - 1 - step : step; };
  if (running.empty() && kind.has_init) {
    for (std::size_t item = 0; item < count; ++item) running.push_back(values[index_of(op.operands[count + item])]);
  }

  for (std::size_t step = 1; step < live; ++step) rows.combine(row_at(step - 1), row_at(step), row_at(step));
  for (std::size_t row = 0; row < live && !running.empty(); ++row) rows.prepend(running, row);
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
