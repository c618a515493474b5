#include "compiler/gpu/lower/emit/collective.h"

#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/layout/folds.h"

namespace kiln::gpu {
namespace {

using Shuffle = inst::Shuffle::Mode;

using layout::Run;

Partial shuffle(Emitter& e, inst::Shuffle kind, Partial partial, Reg lane) {
  for (Reg& value : partial.values) value = e.shuffle(kind, value, lane);
  partial.present = e.shuffle(kind, partial.present, lane);
  return partial;
}

// To the next lane of a run in one direction. Between two lanes that is an exchange, which DPP can do across rows too.
inst::Shuffle along(const Emitter& e, const Run& run, Shuffle mode) {
  if (!e.target.has(Feature::Dpp)) return {mode};
  if (run.length() == 2) return {Shuffle::Xor};
  return {mode, run.length() << run.first_lane_bit <= kDppRowLanes};
}

// Gives every warp of the run the partials of all of them, in registers.
PartialTile gather_warps(Emitter& e, const PartialTile& tile, const Run& run) {
  Layout gathered = layout::distinct(tile.layout, run.mask());
  gathered.registers.insert(gathered.registers.begin(), run.bits.begin(), run.bits.end());
  return move_partials(e, tile, gathered, exchange);
}

// The element at `step` of a run, counted in the direction of the scan.
Element element_at(const Run& run, int step, bool reverse) {
  return layout::xor_of(run.bits, static_cast<std::uint32_t>(reverse ? run.length() - 1 - step : step));
}

PartialTile fold_registers(const Monoid& monoid, const PartialTile& tile, const Run& run, bool reverse) {
  PartialTile totals{layout::distinct(tile.layout, run.mask())};
  for (int reg = 0; reg < totals.layout.register_count(); ++reg) {
    const Element base = totals.layout.element(reg);
    Partial total = tile.at(base ^ element_at(run, 0, reverse));
    for (int step = 1; step < run.length(); ++step) {
      total = monoid.combine(total, tile.at(base ^ element_at(run, step, reverse)));
    }
    totals.partials.push_back(std::move(total));
  }
  return totals;
}

// Empty partials come after all others, so the earlier of two is never empty unless both are.
PartialTile fold_lanes(const Monoid& monoid, PartialTile tile, const Run& run) {
  Emitter& e = monoid.emitter();
  // The lanes whose results are used have the later partial in their partner, so an exchange serves any operator.
  const inst::Shuffle mode{monoid.commutes() || e.target.has(Feature::Dpp) ? Shuffle::Xor : Shuffle::Down};
  for (int step = 1; step < run.length(); step *= 2) {
    for (Partial& mine : tile.partials) {
      mine.values =
          monoid.combine(monoid.of(mine.values), shuffle(e, mode, mine, e.i32(step << run.first_lane_bit))).values;
    }
  }
  const Reg first_lane = e.bit_and(e.lane(), ~((run.length() - 1) << run.first_lane_bit));
  for (Partial& partial : tile.partials) {
    if (!monoid.commutes()) partial = shuffle(e, {Shuffle::Lane}, partial, first_lane);
  }
  tile.layout = layout::distinct(tile.layout, run.mask());
  return tile;
}

// Each level folds its run, asks the levels above what comes before the run, and then scans the run from there.
class Scanner {
 public:
  Scanner(const Monoid& monoid, bool reverse, const Seed& seed)
      : monoid_(monoid), e_(monoid.emitter()), reverse_(reverse), seed_(seed) {}

  PartialTile scan(const PartialTile& tile, Element axis) {
    if (axis == 0) return seed_(tile);
    Run run = lowest_run(tile.layout, axis);
    const int bits_in_row = layout::ceil_log2(kDppRowLanes) - run.first_lane_bit;
    if (run.level == Run::Level::Lanes && e_.target.has(Feature::Dpp) && bits_in_row > 0)
      run.bits.resize(std::min<std::size_t>(run.bits.size(), bits_in_row));
    const Element above = axis & ~run.mask();
    if (run.level == Run::Level::Registers) return scan_registers(tile, run, above);
    return run.level == Run::Level::Lanes ? scan_lanes(tile, run, above) : scan_warps(tile, run, above);
  }

 private:
  PartialTile scan_registers(const PartialTile& tile, const Run& run, Element above) {
    const PartialTile before = scan(fold_registers(monoid_, tile, run, reverse_), above);
    PartialTile result = tile;
    for (int reg = 0; reg < before.layout.register_count(); ++reg) {
      Partial running = before.partials[reg];
      for (int step = 0; step < run.length(); ++step) {
        const Element element = before.layout.element(reg) ^ element_at(run, step, reverse_);
        result.partials[tile.layout.register_of(element)] = running;
        running = monoid_.combine(running, tile.at(element));
      }
    }
    return result;
  }

  PartialTile scan_lanes(const PartialTile& tile, const Run& run, Element above) {
    const int run_lanes = (run.length() - 1) << run.first_lane_bit;
    const Reg place = e_.bit_xor(e_.bit_and(e_.thread(), run_lanes), reverse_ ? run_lanes : 0);
    const auto from_behind = [&](const Partial& partial, int steps) {
      const int distance = steps << run.first_lane_bit;
      return shuffle(e_, along(e_, run, reverse_ ? Shuffle::Down : Shuffle::Up), partial, e_.i32(distance));
    };
    const auto has_behind = [&](int steps) { return e_.less_equal(steps << run.first_lane_bit, place); };

    PartialTile result = tile;
    for (int steps = 1; steps < run.length(); steps *= 2) {
      for (Partial& partial : result.partials) {
        partial = monoid_.select(has_behind(steps), monoid_.combine(from_behind(partial, steps), partial), partial);
      }
    }
    const Reg last_lane = reverse_ ? e_.bit_and(e_.lane(), ~run_lanes) : e_.bit_or(e_.lane(), run_lanes);
    PartialTile totals{layout::distinct(tile.layout, run.mask())};
    for (const Partial& partial : result.partials)
      totals.partials.push_back(shuffle(e_, {Shuffle::Lane}, partial, last_lane));
    const PartialTile before = scan(totals, above);
    for (std::size_t reg = 0; reg < result.partials.size(); ++reg) {
      const Partial behind = from_behind(monoid_.combine(before.partials[reg], result.partials[reg]), 1);
      result.partials[reg] = monoid_.select(has_behind(1), behind, before.partials[reg]);
    }
    return result;
  }

  PartialTile scan_warps(const PartialTile& tile, const Run& run, Element above) {
    const PartialTile all = scan_registers(gather_warps(e_, tile, run), run, above);
    std::vector<std::uint32_t> columns = tile.layout.threads();
    for (std::uint32_t& column : columns) column &= run.mask();
    const Reg own = e_.linear(columns, e_.thread());
    PartialTile result{tile.layout};
    for (int reg = 0; reg < tile.layout.register_count(); ++reg) {
      Partial mine = all.at(tile.layout.element(reg));
      for (int step = 1; step < run.length(); ++step) {
        const Element warp = element_at(run, step, false);
        mine = monoid_.select(e_.equal(own, warp), all.at(tile.layout.element(reg) ^ warp), mine);
      }
      result.partials.push_back(std::move(mine));
    }
    return result;
  }

  const Monoid& monoid_;
  Emitter& e_;
  bool reverse_;
  const Seed& seed_;
};

}  // namespace

Regs values_of(const PartialTile& tile) {
  Regs values;
  for (const Partial& partial : tile.partials)
    values.insert(values.end(), partial.values.begin(), partial.values.end());
  return values;
}

Partial Monoid::combine(const Partial& earlier, const Partial& later) const {
  if (e_.is_false(earlier.present)) return later;
  if (e_.is_false(later.present)) return earlier;
  const Partial both = of(apply_(earlier.values, later.values));
  return {select(later.present, select(earlier.present, both, later), earlier).values,
          e_.bit_or(earlier.present, later.present)};
}

Partial Monoid::select(Reg condition, const Partial& a, const Partial& b) const {
  if (e_.constant_of(condition)) return e_.is_true(condition) ? a : b;
  if (e_.is_false(b.present)) return keep_if(condition, a);
  Partial result{{}, e_.select(condition, a.present, b.present)};
  for (std::size_t i = 0; i < a.values.size(); ++i)
    result.values.push_back(e_.select(condition, a.values[i], b.values[i]));
  return result;
}

Partial Monoid::keep_if(Reg condition, const Partial& partial) const {
  const Reg present = e_.bit_and(condition, partial.present);
  if (!identity_) return {partial.values, present};
  if (e_.is_false(present)) return {*identity_, present};
  return select(present, of(partial.values), of(*identity_));
}

PartialTile move_partials(Emitter& e, const PartialTile& tile, const Layout& to,
                          RegisterTile (*move)(Emitter&, const RegisterTile&, const Layout&)) {
  const auto move_part = [&](const auto& part_of) {
    RegisterTile part{tile.layout};
    for (const Partial& partial : tile.partials) part.regs.push_back(part_of(partial));
    const auto is_first = [&](Reg reg) { return reg == part.regs[0]; };
    const bool is_uniform = e.constant_of(part.regs[0]) && std::ranges::all_of(part.regs, is_first);
    return (is_uniform ? rename(part, to) : move(e, part, to)).regs;
  };
  PartialTile result{to};
  for (const Reg present : move_part([](const Partial& partial) { return partial.present; })) {
    result.partials.push_back({{}, present});
  }
  for (std::size_t i = 0; i < tile.partials[0].values.size(); ++i) {
    const Regs values = move_part([&](const Partial& partial) { return partial.values[i]; });
    for (std::size_t reg = 0; reg < values.size(); ++reg) result.partials[reg].values.push_back(values[reg]);
  }
  return result;
}

PartialTile reduce(const Monoid& monoid, PartialTile tile, Element axis) {
  for (const auto& [dealt_out, run] : layout::plan_reduction(tile.layout, axis, monoid.commutes()).steps) {
    if (dealt_out) tile = move_partials(monoid.emitter(), tile, *dealt_out, exchange);
    if (run.level == Run::Level::Warps) tile = gather_warps(monoid.emitter(), tile, run);
    tile = run.level == Run::Level::Lanes ? fold_lanes(monoid, tile, run) : fold_registers(monoid, tile, run, false);
  }
  return tile;
}

PartialTile exclusive_scan(const Monoid& monoid, const PartialTile& tile, Element axis, bool reverse,
                           const Seed& seed) {
  return Scanner(monoid, reverse, seed).scan(tile, axis);
}

}  // namespace kiln::gpu
