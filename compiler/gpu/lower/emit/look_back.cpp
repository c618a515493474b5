#include "compiler/gpu/lower/emit/look_back.h"

#include <algorithm>

#include "compiler/gpu/lower/emit/convert.h"
#include "compiler/layout/bit_pool.h"

namespace kiln::gpu {
namespace {

constexpr int kWordBytes = 8;
constexpr int kMinDigitBits = 2;
constexpr int kMaxDigitBits = 5;
constexpr int kParallelBits = 8;  // the top level steps at most once in this many bits' worth of tiles
constexpr int kPauseNanoseconds = 40;

int words_of(DType type) { return size_of(type) == 8 ? 2 : 1; }

// Reads one level, for every chain of the tile.
struct Window {
  Layout layout;                                      // of the totals, with more bits that say which entry
  Regs addresses;                                     // by register
  Regs wanted;                                        // by register
  std::vector<std::vector<Builder::Variable>> words;  // by register, as last read
};

class LookBack {
 public:
  LookBack(const Monoid& monoid, const PartialTile& totals, const ChainLink& link)
      : monoid_(monoid), e_(monoid.emitter()), link_(link), layout_(totals.layout), window_(totals.layout) {
    for (const Reg value : totals.partials[0].values) types_.push_back(e_.type_of(value));
    for (const DType type : types_) words_ += words_of(type);
    // Lanes that hold copies of a total each watch another entry. If there are too few, registers do.
    const auto next_bit = [&] { return digit_.emplace_back(std::bit_ceil(layout_.covered() + 1) << digit_.size()); };
    for (Element& lane : window_.lanes) {
      if (lane == 0 && digit_.size() < kMaxDigitBits) lane = next_bit();
    }
    while (digit_.size() < kMinDigitBits) window_.registers.push_back(next_bit());
    digit_bits_ = static_cast<int>(digit_.size());
    top_ = (kParallelBits + digit_bits_ - 1) / digit_bits_;
  }

  std::vector<Partial> run(std::vector<Partial> running) {
    publish(0, running);
    std::vector<Window> windows;
    for (int level = 0; level <= top_; ++level) windows.push_back(open(level));  // all reads are in flight at once
    std::vector<Partial> before;
    for (const Partial& total : running) before.push_back(monoid_.empty_like(total));
    for (int level = 0; level <= top_; ++level) {
      const PartialTile seen =
          reduce(monoid_, await(std::span(windows).subspan(level)), level < top_ ? layout::span_of(digit_) : 0);
      for (std::size_t reg = 0; reg < running.size(); ++reg) {
        before[reg] = monoid_.combine(seen.partials[reg], before[reg]);
        running[reg] = monoid_.combine(seen.partials[reg], running[reg]);
      }
      if (level + 1 != top_) publish(std::min(level + 1, top_), running);
    }
    return before;
  }

 private:
  Reg group(int level) { return e_.binary(ScalarOp::Shr, link_.place, level * digit_bits_); }

  // A part of an element's number, by thread and register, with its bits closed up.
  Reg field(const Layout& layout, int reg, const std::vector<Element>& bits) {
    const Layout closed = layout::push_forward({{}, layout.lanes, layout.warps}, {bits});
    return e_.add(e_.linear(closed.threads(), e_.thread()), Layout{bits}.register_of(layout.element(reg)));
  }

  Reg address(int level, Reg entry, const Layout& layout, int reg) {
    const Reg length = e_.convert(DType::I64, link_.length);
    Reg first = e_.mul(e_.convert(DType::I64, link_.chain), e_.add(e_.mul(length, 2), kSpareEntries));
    for (int below = 0; below < level; ++below) {
      first = e_.add(first, e_.add(e_.binary(ScalarOp::Shr, length, below * digit_bits_), 1));
    }
    const Reg slot = e_.convert(DType::I64, field(layout, reg, layout::bits_of(layout_.covered())));
    const Reg row = e_.mul(e_.add(first, e_.convert(DType::I64, entry)), entry_bytes(layout_, types_));
    return e_.add(e_.add(link_.table, row), e_.mul(slot, words_ * kWordBytes));
  }

  void publish(int level, const std::vector<Partial>& totals) {
    const int below = (1 << (level * digit_bits_)) - 1;
    const Reg predicate = e_.bit_and(e_.is_owner(layout_), e_.equal(e_.bit_and(link_.place, below), below));
    for (int reg = 0; reg < std::ssize(totals); ++reg) {
      const Reg entry = address(level, group(level), layout_, reg);
      std::int64_t offset = 0;
      for (const Reg value : totals[reg].values) {
        const DType type = e_.type_of(value);
        for (int part = 0; part < words_of(type); ++part, offset += kWordBytes) {
          const Reg payload = size_of(type) < 4 ? e_.convert(DType::U32, value) : e_.unpack(DType::U32, value, part);
          const Reg word = e_.pack(DType::U64, {payload, e_.constant(DType::U32, 1)});
          e_.emit(inst::Store{Space::Global, offset, true}, {entry, predicate, word});
        }
      }
    }
  }

  Reg poll(Reg address, int word, Reg predicate, Reg otherwise) {
    return e_.value(inst::Load{Space::Global, word * kWordBytes, true}, {address, predicate, otherwise}, DType::U64);
  }

  Window open(int level) {
    Window window{level < top_ ? window_ : layout_};
    const Reg own = group(level);
    for (int reg = 0; reg < window.layout.register_count(); ++reg) {
      const Reg entry =
          level < top_ ? e_.add(e_.bit_and(own, -(1 << digit_bits_)), field(window_, reg, digit_)) : e_.sub(own, 1);
      window.wanted.push_back(e_.bit_and(e_.less_equal(0, entry), e_.less(entry, own)));
      window.addresses.push_back(address(level, entry, window.layout, reg));
      Regs words;
      for (int word = 0; word < words_; ++word) {
        words.push_back(poll(window.addresses[reg], word, window.wanted[reg], e_.constant(DType::U64, Bits{1} << 32)));
      }
      window.words.push_back(e_.declare(words));
    }
    return window;
  }

  Reg is_missing(Reg word) { return e_.equal(e_.unpack(DType::U32, word, 1), 0); }

  // The same in every lane.
  Reg is_incomplete(const Window& window) {
    Reg flags = e_.constant(DType::U32, 1);
    for (const auto& variables : window.words) {
      for (const Reg word : e_.read(variables)) flags = e_.bit_and(flags, e_.unpack(DType::U32, word, 1));
    }
    for (int distance = 1; distance < e_.target.wave_width; distance *= 2)
      flags = e_.bit_and(flags, e_.shuffle(inst::Shuffle::Mode::Xor, flags, e_.i32(distance)));
    return e_.equal(flags, 0);
  }

  void poll_again(const Window& window) {
    for (std::size_t reg = 0; reg < window.words.size(); ++reg) {
      Regs words = e_.read(window.words[reg]);
      for (int word = 0; word < words_; ++word)
        words[word] = poll(window.addresses[reg], word, is_missing(words[word]), words[word]);
      e_.assign(window.words[reg], words);
    }
  }

  // Waits for the first window. The others are polled meanwhile, since a round trip to L2 is what a scan pays for.
  PartialTile await(std::span<const Window> windows) {
    const Window& window = windows.front();
    const Builder::Variable waiting = e_.declare(is_incomplete(window));
    e_.loop_while(waiting, [&] {
      e_.emit(inst::Pause{kPauseNanoseconds});
      for (const Window& open : windows) poll_again(open);
      e_.assign(waiting, is_incomplete(window));
    });
    PartialTile tile{window.layout};
    for (std::size_t reg = 0; reg < window.words.size(); ++reg) {
      const Regs words = e_.read(window.words[reg]);
      Regs values;
      auto next = words.begin();
      for (const DType type : types_) {
        Regs parts;
        for (int part = 0; part < words_of(type); ++part) parts.push_back(e_.unpack(DType::U32, *next++, 0));
        values.push_back(size_of(type) < 4 ? e_.convert(type, parts[0]) : e_.pack(type, parts));
      }
      tile.partials.push_back(monoid_.keep_if(window.wanted[reg], monoid_.of(values)));
    }
    return tile;
  }

  const Monoid& monoid_;
  Emitter& e_;
  ChainLink link_;
  Layout layout_;
  Layout window_;
  std::vector<DType> types_;
  std::vector<Element> digit_;
  int words_ = 0;
  int digit_bits_ = 0;
  int top_ = 0;
};

// Shares the chains out over the block, and leaves the lanes that it can spare free to watch different entries.
Layout spread_out(const Layout& totals) {
  const auto lane_bits = static_cast<int>(totals.lanes.size());
  const auto warp_bits = static_cast<int>(totals.warps.size());
  const int spare_bits = std::clamp(lane_bits + warp_bits - std::popcount(totals.covered()), 0, kMaxDigitBits);
  Layout spread;
  layout::BitPool pool(totals.covered());
  pool.take_lowest(spread.lanes, lane_bits - spare_bits, totals.covered());
  pool.take_lowest(spread.warps, warp_bits, totals.covered());
  pool.take_lowest(spread.registers, 64, totals.covered());
  spread.lanes.resize(lane_bits);
  spread.warps.resize(warp_bits);
  return spread;
}

}  // namespace

std::int64_t entry_bytes(const Layout& totals, const std::vector<DType>& types) {
  std::int64_t words = 0;
  for (const DType type : types) words += words_of(type);
  return words * kWordBytes << std::popcount(totals.covered());
}

PartialTile look_back(const Monoid& monoid, const PartialTile& own_totals, const ChainLink& link) {
  Emitter& e = monoid.emitter();
  const PartialTile totals = move_partials(e, own_totals, spread_out(own_totals.layout), convert);
  // Of the warps with the same totals one looks, so that the table is polled no more than it must be.
  const std::uint32_t other_warps = totals.layout.replica_bits() >> e.threads.lane_bits;
  const Regs values = e.branch(
      e.equal(e.bit_and(e.warp(), other_warps), 0),
      [&] { return values_of({totals.layout, LookBack(monoid, totals, link).run(totals.partials)}); },
      [&] { return values_of(totals); });

  PartialTile before{totals.layout};
  const auto components = std::ssize(totals.partials[0].values);
  for (auto first = values.begin(); first != values.end(); first += components) {
    before.partials.push_back(monoid.of({first, first + components}));
  }
  return move_partials(e, before, own_totals.layout, other_warps != 0 ? exchange : convert);
}

}  // namespace kiln::gpu
