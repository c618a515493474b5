#include "tools/tensors/inflate.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/support/fail.h"

namespace kiln::tools {
namespace {

void expect(bool condition) {
  if (!condition) fail("its compressed data are damaged");
}

/// Gives the low bits of each byte first.
class BitReader {
 public:
  explicit BitReader(std::string_view bytes) : bytes_(bytes) {}

  unsigned take(unsigned count) {
    for (; held_ < count; held_ += 8) bits_ |= unsigned{static_cast<unsigned char>(take_bytes(1)[0])} << held_;
    const unsigned value = bits_ & ((1U << count) - 1);
    bits_ >>= count;
    held_ -= count;
    return value;
  }

  void skip_to_byte() { take(held_); }

  std::string_view take_bytes(std::size_t count) {
    expect(count <= bytes_.size());
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

 private:
  std::string_view bytes_;
  unsigned bits_ = 0;
  unsigned held_ = 0;
};

/// A canonical Huffman code: those of one length are consecutive numbers, in the order of their symbols.
class Huffman {
 public:
  explicit Huffman(std::span<const unsigned> lengths) {
    for (unsigned symbol = 0; symbol < lengths.size(); ++symbol) by_length_[lengths[symbol]].push_back(symbol);
  }

  unsigned decode(BitReader& reader) const {
    std::size_t rank = 0;  // among the codes and prefixes of this length
    for (unsigned length = 1;; ++length) {
      expect(length < by_length_.size());
      rank = 2 * rank + reader.take(1);
      if (rank < by_length_[length].size()) return by_length_[length][rank];
      rank -= by_length_[length].size();
    }
  }

 private:
  std::array<std::vector<unsigned>, 16> by_length_;
};

struct Codes {
  Huffman literals;  ///< bytes, the end of the block, and the lengths of matches
  Huffman distances;
};

Codes fixed_codes() {
  std::vector<unsigned> literals(288, 8);
  std::fill(literals.begin() + 144, literals.begin() + 256, 9);
  std::fill(literals.begin() + 256, literals.begin() + 280, 7);
  return {Huffman(literals), Huffman(std::vector<unsigned>(30, 5))};
}

/// The lengths of a block's codes are themselves run-length and Huffman coded.
Codes read_codes(BitReader& reader) {
  constexpr std::array<unsigned, 19> order = {16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15};
  const unsigned literals = 257 + reader.take(5);
  const unsigned total = literals + 1 + reader.take(5);
  std::array<unsigned, order.size()> lengths_of_lengths = {};
  for (const unsigned symbol : std::span(order).first(4 + reader.take(4))) lengths_of_lengths[symbol] = reader.take(3);
  const Huffman code(lengths_of_lengths);

  std::vector<unsigned> lengths;
  while (lengths.size() < total) {
    const unsigned symbol = code.decode(reader);
    expect(symbol != 16 || !lengths.empty());
    const unsigned length = symbol < 16 ? symbol : symbol == 16 ? lengths.back() : 0;
    const unsigned count = symbol < 16 ? 1 : symbol < 18 ? 3 + reader.take(symbol - 14) : 11 + reader.take(7);
    lengths.insert(lengths.end(), count, length);
  }
  expect(lengths.size() == total);
  return {Huffman(std::span(lengths).first(literals)), Huffman(std::span(lengths).subspan(literals))};
}

/// Lengths and distances are coded like floats: a symbol holds an exponent and the `kept` bits after the leading 1, and
/// the lower bits follow it.
unsigned read_number(BitReader& reader, unsigned symbol, unsigned kept) {
  const unsigned step = 1U << kept;
  if (symbol < 2 * step) return symbol;
  const unsigned extra = symbol / step - 1;
  return ((step + symbol % step) << extra) + reader.take(extra);
}

void read_block(BitReader& reader, const Codes& codes, std::string& result, std::size_t size) {
  constexpr unsigned end_of_block = 256;
  constexpr unsigned longest_match = 285;
  for (unsigned symbol = 0; (symbol = codes.literals.decode(reader)) != end_of_block;) {
    expect(symbol <= longest_match && result.size() < size);
    if (symbol < end_of_block) {
      result.push_back(static_cast<char>(symbol));
      continue;
    }
    const unsigned length = symbol == longest_match ? 258 : 3 + read_number(reader, symbol - end_of_block - 1, 2);
    const unsigned distance = 1 + read_number(reader, codes.distances.decode(reader), 1);
    expect(distance <= result.size());
    for (unsigned i = 0; i < length; ++i) result.push_back(result[result.size() - distance]);
  }
}

}  // namespace

std::string inflate(std::string_view packed, std::size_t size) {
  constexpr unsigned stored = 0;
  constexpr unsigned fixed = 1;
  constexpr unsigned dynamic = 2;
  BitReader reader(packed);
  std::string result;
  for (bool is_last = false; !is_last;) {
    is_last = reader.take(1) != 0;
    const unsigned kind = reader.take(2);
    expect(kind <= dynamic);
    if (kind == stored) {
      reader.skip_to_byte();
      const unsigned length = reader.take(16);
      expect((length ^ reader.take(16)) == 0xFFFF);
      result += reader.take_bytes(length);
    } else {
      read_block(reader, kind == fixed ? fixed_codes() : read_codes(reader), result, size);
    }
  }
  expect(result.size() == size);
  return result;
}

}  // namespace kiln::tools
