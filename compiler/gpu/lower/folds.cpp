// Reductions and scans.

#include <algorithm>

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

Monoid monoid_of(Lowering& l, const block::Fold& fold, const block::Op& op) {
  const auto apply = [&l, &op](const Regs& earlier, const Regs& later) {
    const block::Region& combiner = op.body();
    for (std::size_t i = 0; i < earlier.size(); ++i) {
      l.define(combiner.parameters[i], earlier[i]);
      l.define(combiner.parameters[earlier.size() + i], later[i]);
    }
    l.lower(combiner);
    l.e.position = op.position;
    Regs combined;
    for (const ir::Value value : combiner.yields) combined.push_back(l.scalar(value));
    return combined;
  };
  std::optional<Regs> identity;
  if (fold.identity) {
    identity.emplace();
    for (int i = 0; i < fold.components; ++i)
      identity->push_back(l.e.constant(l.source[op.results[i]].type.dtype, (*fold.identity)[i]));
  }
  return {l.e, apply, identity, identity.has_value()};
}

PartialTile read_partials(Lowering& l, const Monoid& monoid, std::span<const ir::Value> values, const Layout& layout) {
  PartialTile tile{layout, std::vector(layout.register_count(), monoid.of({}))};
  for (const ir::Value value : values) {
    const Regs regs = l.tile(value, layout).regs;
    for (std::size_t reg = 0; reg < regs.size(); ++reg) tile.partials[reg].values.push_back(regs[reg]);
  }
  return tile;
}

void define_partials(Lowering& l, std::span<const ir::Value> values, const PartialTile& tile) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    RegisterTile component{tile.layout};
    for (const Partial& partial : tile.partials) component.regs.push_back(partial.values[i]);
    l.define(values[i], component);
  }
}

// What comes before this tile in its chain, for each row that is scanned.
PartialTile before_in_chain(Lowering& l, const block::Op& op, const Monoid& monoid, PartialTile totals,
                            const PartialTile& init) {
  Emitter& e = l.e;
  const block::ScanOp scan(op);
  const Reg place = l.scalar(scan.place());
  const Reg is_first = e.equal(place, 0);
  const auto or_init = [&](const Partial& before, std::size_t reg) {
    const Partial& first = init.partials[reg];
    return e.is_false(first.present) ? monoid.keep_if(e.less(0, place), before)
                                     : monoid.select(is_first, first, before);
  };
  for (Partial& total : totals.partials) total.present = e.boolean(true);  // a tile has at least one live position

  if (scan.scan.chain == block::Scan::Chain::Loop) {
    PartialTile running = read_partials(l, monoid, scan.running(), scan.inits_layout(l.source[op.source()].type.shape));
    PartialTile before{totals.layout};
    for (std::size_t reg = 0; reg < totals.partials.size(); ++reg) {
      before.partials.push_back(or_init(running.partials[reg], reg));
      running.partials[reg] = monoid.combine(before.partials[reg], totals.partials[reg]);
    }
    define_partials(l, std::span(op.results).subspan(scan.scan.components), running);
    return before;
  }

  const ChainLink link{.table = l.scalar(scan.table()),
                       .chain = l.scalar(scan.chain()),
                       .place = place,
                       .length = l.scalar(scan.length())};
  for (std::size_t reg = 0; reg < totals.partials.size(); ++reg)
    totals.partials[reg] =
        monoid.select(is_first, monoid.combine(init.partials[reg], totals.partials[reg]), totals.partials[reg]);
  PartialTile before = look_back(monoid, totals, link);
  for (std::size_t reg = 0; reg < before.partials.size(); ++reg)
    before.partials[reg] = or_init(before.partials[reg], reg);
  return before;
}

}  // namespace

void translate(Lowering& l, const block::Reduce& reduction, const block::Op& op) {
  Emitter& e = l.e;
  const ir::Shape& shape = l.source[op.source()].type.shape;
  const Numbering numbering(shape);
  const Monoid monoid = monoid_of(l, reduction, op);
  PartialTile tile = read_partials(l, monoid, op.operands, op.layout);
  cut_off(monoid, tile, numbering, reduction.axis, e.i32(shape[reduction.axis]));
  tile = reduce(monoid, tile, numbering.mask(reduction.axis));
  tile.layout = layout::push_forward(tile.layout, layout::drop_axis_view(shape, reduction.axis));
  if (tile.layout.covered() == 0) {
    // Lanes may have fused different multiplies into their sums, and all of them must take the same branches.
    // Beside a producer, ptxas must also know that they do, or it keeps no loop's counter in uniform registers.
    const bool has_producer = l.source.launch.threads > l.source.packed * e.threads.count();
    for (Reg& value : tile.partials[0].values) {
      if (is_float(e.type_of(value)) || has_producer) value = e.shuffle(inst::Shuffle::Mode::Lane, value, e.i32(0));
    }
  }
  define_partials(l, op.results, tile);
}

void translate(Lowering& l, const block::Scan& scan, const block::Op& op) {
  using enum block::Scan::Masking;
  Emitter& e = l.e;
  const block::ScanOp operands(op);
  const ir::Shape& shape = l.source[op.source()].type.shape;
  const Numbering numbering(shape);
  const Monoid monoid = monoid_of(l, scan, op);
  PartialTile tile = read_partials(l, monoid, operands.inputs(), op.layout);
  PartialTile init{operands.totals_layout(shape)};
  if (scan.has_init) {
    init.partials = read_partials(l, monoid, operands.inits(), operands.inits_layout(shape)).partials;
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

  const Reg end = scan.masking == None || scan.masking == PastShape
                      ? e.i32(shape[scan.axis])
                      : e.convert(DType::I32, e.clamp(l.scalar(operands.live()), 0, shape[scan.axis]));
  if (scan.masking == PastShape || scan.masking == PastLive) cut_off(monoid, tile, numbering, scan.axis, end);
  if (scan.masking == PastLiveInBranch)
    tile = with_rare_end(monoid, tile, numbering, scan.axis, end,
                         [](const PartialTile& input) { return Tiles{input}; })[0];
  Tiles scanned = scan.masking == WholeScanInBranch
                      ? with_rare_end(monoid, tile, numbering, scan.axis, end, results_and_totals)
                      : results_and_totals(tile);

  PartialTile& result = scanned[0];
  if (scan.across) {
    const PartialTile before = before_in_chain(l, op, monoid, scanned[1], init);
    for (int reg = 0; reg < result.layout.register_count(); ++reg) {
      result.partials[reg] = monoid.combine(before.at(result.layout.element(reg)), result.partials[reg]);
    }
  }
  define_partials(l, std::span(op.results).first(scan.components), result);
}

}  // namespace kiln::gpu
