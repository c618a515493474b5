#include <algorithm>

#include "compiler/analysis/combiner.h"
#include "compiler/gpu/lower/emit/look_back.h"
#include "compiler/gpu/lower/lowering.h"
#include "compiler/layout/views.h"

namespace kiln::gpu {
namespace {

using layout::Numbering;

// Empties the positions along `axis` from `end` on.
void cut_off(const Monoid& monoid, PartialTile& tile, const Numbering& numbering, int axis, Reg end) {
  Emitter& e = monoid.emitter();
  const Reg left = e.sub(end, e.thread_coordinate(tile.layout, numbering, axis));
  for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
    tile.partials[reg] =
        monoid.keep_if(e.less(numbering.coordinate(tile.layout.element(reg), axis), left), tile.partials[reg]);
  }
}

using Tiles = std::vector<PartialTile>;

// What `work` makes of the tile when it is cut off at an end that few tiles reach, so that only those pay for masks.
// Every partial of the result is taken to be present.
Tiles with_rare_end(const Monoid& monoid, const PartialTile& tile, const Numbering& numbering, int axis, Reg end,
                    const std::function<Tiles(const PartialTile&)>& work) {
  Emitter& e = monoid.emitter();
  Tiles results;
  const auto values_from = [&](bool is_cut) {
    PartialTile input = tile;
    if (is_cut) cut_off(monoid, input, numbering, axis, end);
    results = work(input);
    Regs values;
    for (const PartialTile& result : results) std::ranges::copy(values_of(result), std::back_inserter(values));
    return values;
  };
  const Regs values = e.branch(
      e.less(end, 1 << numbering.bits(axis)), [&] { return values_from(true); }, [&] { return values_from(false); });
  auto next = values.begin();
  for (PartialTile& result : results) {
    for (Partial& partial : result.partials) {
      partial.present = e.boolean(true);
      for (Reg& value : partial.values) value = *next++;
    }
  }
  return results;
}

}  // namespace

Monoid Lowering::monoid_of(const ir::Op& op) {
  const ir::Region& combiner = op.regions[0];
  const auto apply = [this, &combiner, position = op.position](const Regs& earlier, const Regs& later) {
    for (std::size_t i = 0; i < earlier.size(); ++i) {
      define(combiner.parameters[i], earlier[i]);
      define(combiner.parameters[earlier.size() + i], later[i]);
    }
    lower_ops(combiner);
    e_.position = position;
    return flatten(combiner.yields, combiner.yields);
  };
  std::optional<Regs> identity;
  if (const std::optional<std::vector<Bits>> bits = identity_of(analysis_.kernel, combiner)) {
    identity.emplace();
    for (std::size_t i = 0; i < bits->size(); ++i)
      identity->push_back(e_.constant(analysis_.type_of(op.results[i]).dtype, (*bits)[i]));
  }
  return {e_, apply, identity, identity.has_value()};
}

PartialTile Lowering::read_partials(const Monoid& monoid, std::span<const ir::Value> values, const Layout& layout) {
  PartialTile tile{layout, std::vector(layout.register_count(), monoid.of({}))};
  for (const ir::Value value : values) {
    const Regs regs = read(value, layout).regs;
    for (std::size_t reg = 0; reg < regs.size(); ++reg) tile.partials[reg].values.push_back(regs[reg]);
  }
  return tile;
}

void Lowering::define_partials(std::span<const ir::Value> values, const PartialTile& tile) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    RegisterTile component{tile.layout};
    for (const Partial& partial : tile.partials) component.regs.push_back(partial.values[i]);
    define(values[i], std::move(component));
  }
}

void Lowering::lower_reduce(const ir::Op& op) {
  const int axis = op.as<ir::Reduce>()->axis;
  const ir::Shape& shape = analysis_.type_of(op.operands[0]).shape;
  const Numbering numbering(shape);
  const Monoid monoid = monoid_of(op);
  PartialTile tile = read_partials(monoid, op.operands, plan_.op_layouts.at(&op));
  cut_off(monoid, tile, numbering, axis, e_.i32(shape[axis]));
  tile = reduce(monoid, tile, numbering.mask(axis));
  tile.layout = layout::push_forward(tile.layout, layout::drop_axis_view(shape, axis));
  if (tile.layout.covered() == 0) {
    // Lanes may have fused different multiplies into their sums, and all of them must take the same branches.
    for (Reg& value : tile.partials[0].values) {
      if (is_float(e_.type_of(value))) value = e_.shuffle(inst::Shuffle::Mode::Lane, value, e_.i32(0));
    }
  }
  define_partials(op.results, tile);
}

Layout Lowering::totals_layout(const ir::Op& scan) const {
  const Numbering numbering(analysis_.type_of(scan.result()).shape);
  return layout::distinct(plan_.op_layouts.at(&scan), numbering.mask(scan.as<ir::Scan>()->axis));
}

void Lowering::lower_scan(const ir::Op& op) {
  const ir::Scan& scan = *op.as<ir::Scan>();
  const ir::Shape& shape = analysis_.type_of(op.result()).shape;
  const Numbering numbering(shape);
  const std::size_t count = op.results.size();
  const Monoid monoid = monoid_of(op);
  PartialTile tile = read_partials(monoid, std::span(op.operands).first(count), plan_.op_layouts.at(&op));
  PartialTile init{totals_layout(op)};
  if (scan.has_init) {
    const Layout without_axis = layout::push_forward(init.layout, layout::drop_axis_view(shape, scan.axis));
    init.partials = read_partials(monoid, std::span(op.operands).subspan(count, count), without_axis).partials;
  } else {
    init.partials.assign(init.layout.register_count(), monoid.empty_like(tile.partials[0]));
  }
  // The tile is scanned by itself before it waits for its chain, so that only its results stay in registers meanwhile.
  const auto results_and_totals = [&](const PartialTile& input) {
    PartialTile totals;
    const Seed seed = [&](const PartialTile& own) {
      totals = own;
      return scan.across ? PartialTile{own.layout, std::vector(own.partials.size(), monoid.empty_like(own.partials[0]))}
                         : init;
    };
    PartialTile results = exclusive_scan(monoid, input, numbering.mask(scan.axis), scan.reverse, seed);
    for (std::size_t reg = 0; reg < input.partials.size() && !scan.exclusive; ++reg) {
      results.partials[reg] = monoid.combine(results.partials[reg], input.partials[reg]);
    }
    return Tiles{results, totals};
  };

  // In a forward scan what is left out comes last. It changes only its own results, and the total that a chain passes
  // on.
  const bool only_live_matter = scan.across && analysis_.only_live_results_matter(op);
  const bool ends_early = scan.across && (scan.reverse || !only_live_matter);
  const Reg end = ends_early ? e_.convert(DType::I32, e_.clamp(scalar(op.operands.back()), 0, shape[scan.axis]))
                             : e_.i32(shape[scan.axis]);
  Tiles scanned;
  if (ends_early && monoid.has_identity()) {
    // Without a branch, ptxas sets each selection after its load, and so waits for one load before it starts the next.
    const auto itself = [](const PartialTile& input) { return Tiles{input}; };
    scanned = results_and_totals(with_rare_end(monoid, tile, numbering, scan.axis, end, itself)[0]);
  } else if (ends_early && only_live_matter && !scan.exclusive) {
    scanned = with_rare_end(monoid, tile, numbering, scan.axis, end, results_and_totals);
  } else {
    if (scan.across || scan.reverse) cut_off(monoid, tile, numbering, scan.axis, end);
    scanned = results_and_totals(tile);
  }

  PartialTile& result = scanned[0];
  if (scan.across) {
    const PartialTile before = before_in_chain(op, monoid, scanned[1], init);
    for (int reg = 0; reg < result.layout.register_count(); ++reg) {
      result.partials[reg] = monoid.combine(before.at(result.layout.element(reg)), result.partials[reg]);
    }
  }
  define_partials(op.results, result);
}

PartialTile Lowering::before_in_chain(const ir::Op& scan, const Monoid& monoid, PartialTile totals,
                                      const PartialTile& init) {
  const int dimension = *scan.as<ir::Scan>()->across;
  const Reg is_first = e_.equal(places_[dimension], 0);
  const auto or_init = [&](const Partial& before, std::size_t reg) {
    const Partial& first = init.partials[reg];
    return e_.is_false(first.present) ? monoid.keep_if(e_.less(0, places_[dimension]), before)
                                      : monoid.select(is_first, first, before);
  };
  for (Partial& total : totals.partials) total.present = e_.boolean(true);  // a tile has at least one live position

  PartialTile before{totals.layout};
  if (const auto carried = carries_.find(&scan); carried != carries_.end()) {
    const Regs running = e_.read(carried->second);
    Regs next;
    for (std::size_t reg = 0; reg < totals.partials.size(); ++reg) {
      const auto first = running.begin() + std::ssize(next);
      before.partials.push_back(or_init(monoid.of({first, first + std::ssize(scan.results)}), reg));
      const Regs sum = monoid.combine(before.partials[reg], totals.partials[reg]).values;
      next.insert(next.end(), sum.begin(), sum.end());
    }
    e_.assign(carried->second, next);
    return before;
  }

  HostPlan& host_plan = analysis_.host;
  Formula& formula = host_plan.launch_plan.formula;
  ChainLink link{{}, e_.i32(0), places_[dimension], e_.convert(DType::I32, host(grid_counts_[dimension]))};
  Expr entries = formula.apply(ScalarOp::Add, formula.apply(ScalarOp::Mul, grid_counts_[dimension], formula.integer(2)),
                               formula.integer(kSpareEntries));
  for (int other = 0; other < std::ssize(grid_counts_); ++other) {
    if (other == dimension) continue;
    link.chain = e_.add(e_.mul(link.chain, e_.convert(DType::I32, host(grid_counts_[other]))), places_[other]);
    entries = formula.apply(ScalarOp::Mul, entries, grid_counts_[other]);
  }
  std::vector<DType> types;
  for (const ir::Value result : scan.results) types.push_back(analysis_.type_of(result).dtype);
  link.table = host(host_plan.reserve_workspace(
      formula.apply(ScalarOp::Mul, entries, formula.integer(entry_bytes(totals.layout, types)))));

  for (std::size_t reg = 0; reg < totals.partials.size(); ++reg) {
    totals.partials[reg] =
        monoid.select(is_first, monoid.combine(init.partials[reg], totals.partials[reg]), totals.partials[reg]);
  }
  before = look_back(monoid, totals, link);
  for (std::size_t reg = 0; reg < before.partials.size(); ++reg)
    before.partials[reg] = or_init(before.partials[reg], reg);
  return before;
}

}  // namespace kiln::gpu
