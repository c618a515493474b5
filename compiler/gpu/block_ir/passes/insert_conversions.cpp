// Layout conversion and rematerialisation: gives each op its tiles in the layouts in which it takes them. A tile that
// lies otherwise gets a `Convert`. A deferred one is worked out afresh in that layout, and a view asks its source for
// the layout that makes the view free.
//
//     %t deferred = view %x                 %1 in the layout that %t needs = convert_layout %x
//     %y = add %t, %z                =>     %2 = view %1
//                                           %y = add %2, %z

#include <algorithm>
#include <utility>

#include "compiler/gpu/block_ir/builder.h"
#include "compiler/gpu/block_ir/passes/passes.h"

namespace kiln::gpu::block {
namespace {

class Converter {
 public:
  explicit Converter(Function& function) : function_(function) {}

  void rewrite(Region& region, const std::vector<Value>& results) {
    const std::size_t outer_readings = made_.size();
    std::vector<Op> ops = std::exchange(region.ops, {});
    region.ops.reserve(2 * ops.size());
    Builder b(function_, region, {});
    for (Op& op : ops) {
      b.position = op.position;
      const Home home = op.results.empty() ? Home::Uniform : function_[op.result()].home;
      if (home == Home::Deferred) {
        deferred_[op.result()] = &op;
      } else if (op.is<Convert>() && home == Home::Registers) {
        settled_[op.result()] = read(b, op.source(), op.layout);
      } else {
        read_operands(b, op);
        const std::vector<Value> yielded_to = op.is<For, ir::If>() ? op.results : std::vector<Value>{};
        for (Region& inner : op.regions) rewrite(inner, yielded_to);
        region.ops.push_back(std::move(op));
      }
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Home home = function_[region.yields[i]].home;
      if (home != Home::Uniform && !is_in_flight(home))
        region.yields[i] = read(b, region.yields[i], function_.layout_of(results[i]));
    }
    // What was made in this region is out of scope after it.
    for (; made_.size() > outer_readings; made_.pop_back()) readings_[made_.back()].pop_back();
  }

 private:
  void read_operands(Builder& b, Op& op) {
    const auto read_at = [&](std::size_t i) {
      if (const std::optional<Layout> layout = operand_layout(function_, op, i))
        op.operands[i] = read(b, op.operands[i], *layout);
    };
    // An access needs its indices first, and its values wait the least if they come last.
    const std::size_t first = op.is<Load, Store>() ? 1 : 0;
    for (std::size_t i = 0; i < op.operands.size(); ++i) read_at((first + i) % op.operands.size());
  }

  Value read(Builder& b, Value tile, const Layout& layout) {
    if (const auto settled = settled_.find(tile); settled != settled_.end()) tile = settled->second;
    const ValueInfo& info = function_[tile];
    if (info.home == Home::Registers && layout::route(info.layout, layout) == layout::Route::Rename) return tile;
    for (const Value reading : readings_[tile]) {
      const Layout& known = function_[reading].layout;
      if (known.lanes == layout.lanes && known.warps == layout.warps && known.origin == layout.origin &&
          known.covered() == layout.covered())
        return reading;
    }
    const Value result =
        function_.new_value({.type = info.type, .home = Home::Registers, .layout = layout::distinct(layout)});
    Op op{Convert{}, {tile}, {result}, {}, b.position};
    if (function_[tile].home == Home::Deferred) {
      op.kind = deferred_.at(tile)->kind;
      op.operands = deferred_.at(tile)->operands;
      read_operands(b, op);
    }
    b.region.ops.push_back(std::move(op));
    readings_[tile].push_back(result);
    made_.push_back(tile);
    return result;
  }

  Function& function_;
  std::unordered_map<Value, const Op*> deferred_;
  std::unordered_map<Value, Value> settled_;                // what stands for the result of an earlier pass's `Convert`
  std::unordered_map<Value, std::vector<Value>> readings_;  // of a tile, in other layouts
  std::vector<Value> made_;                                 // the tile of each reading, in order
};

}  // namespace

void insert_conversions(Function& function) { Converter(function).rewrite(function.body, {}); }

}  // namespace kiln::gpu::block
