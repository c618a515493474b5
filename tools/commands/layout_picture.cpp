#include "tools/commands/layout_picture.h"

#include <fmt/core.h>

#include <algorithm>

#include "compiler/ir/print.h"

namespace kiln::tools {
namespace {

constexpr int kCell = 22;  // pixels
constexpr int kHeading = 44;
constexpr int kNarrowest = 640;
constexpr int kMostRows = 128;
constexpr int kMostColumns = 256;
constexpr int kWrappedColumns = 64;  // of a tile with one axis

// The first of the threads that hold `element`.
int thread_of(const layout::Layout& layout, layout::Element element) {
  return layout::Layout{layout.threads()}.register_of(element ^ layout.origin);
}

}  // namespace

std::string draw_layout(const Explanation::Tile& tile) {
  const ir::Shape& shape = tile.type.shape;
  const layout::Numbering numbering(shape);
  const int last = tile.type.rank() - 1;
  const int columns = std::min(shape[last], last == 0 ? kWrappedColumns : kMostColumns);
  const int rows = std::min(last == 0 ? (shape[0] + columns - 1) / columns : shape[last - 1], kMostRows);
  const int wave_width = 1 << tile.layout.lanes.size();

  std::string cells;
  for (int row = 0; row < rows; ++row) {
    const int end = last == 0 ? std::min(columns, shape[0] - row * columns) : columns;
    const auto element_at = [&](int column) {
      return last == 0 ? numbering.element(0, row * columns + column)
                       : numbering.element(last - 1, row) | numbering.element(last, column);
    };
    for (int column = 0, run = 1; column < end; column += run) {
      const int thread = thread_of(tile.layout, element_at(column));
      for (run = 1; column + run < end && thread_of(tile.layout, element_at(column + run)) == thread;) ++run;
      const int lane = thread % wave_width;
      cells += fmt::format(
          R"svg(<rect x="{}" y="{}" width="{}" height="{}" fill="hsl({},70%,{}%)" stroke="#555"/><text x="{}" y="{}">{}</text>)svg",
          column * kCell, row * kCell, run * kCell, kCell, thread / wave_width * 137 % 360, 90 - 30 * lane / wave_width,
          column * kCell + run * kCell / 2, row * kCell + 15, thread);
      cells += '\n';
    }
  }
  const bool is_whole = std::int64_t{rows} * columns >= tile.type.elements();
  return fmt::format(R"svg(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif">
<rect width="100%" height="100%" fill="white"/>
<text x="2" y="16" font-size="14">{} at line {}{}</text>
<text x="2" y="34" font-size="12">A box is a run of elements in one thread, and has its number. Each warp has a colour.</text>
<g transform="translate(1,{})" font-size="9" text-anchor="middle">
{}</g>
</svg>
)svg",
                     std::max(columns * kCell + 2, kNarrowest), rows * kCell + kHeading + 1, ir::to_string(tile.type),
                     tile.position.line, is_whole ? "" : fmt::format(": the first {} elements shown", rows * columns),
                     kHeading, cells);
}

}  // namespace kiln::tools
