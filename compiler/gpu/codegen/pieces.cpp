#include "compiler/gpu/codegen/pieces.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

namespace kiln::gpu::print {

using enum DType;

std::optional<std::string> Pieces::select(const Instruction& instruction, std::span<const Term> operands) {
  if (target_.kind != TargetKind::Cuda) return std::nullopt;
  if (instruction.as<inst::Pack>() != nullptr) return permute(instruction);
  if (const auto* unpack = instruction.as<inst::Unpack>();
      unpack != nullptr && (operands[0].type == U32 || operands[0].type == U16)) {
    const Reg result = instruction.results[0];
    const std::string word = convert(U32, operands[0], target_);
    pieces_[result] = {word, unpack->part * size_of(function_.type_of(result))};
  }
  const auto* compute = instruction.as<inst::Compute>();
  if (compute == nullptr || !pieces_.contains(instruction.operands[0])) return std::nullopt;
  const Piece piece = pieces_.at(instruction.operands[0]);
  if (compute->op == ScalarOp::Bitcast) pieces_[instruction.results[0]] = piece;
  return compute->op == ScalarOp::Convert ? widen(instruction.results[0], operands[0].type, piece) : std::nullopt;
}

// Both neighbours name the same conversion, and the vendor's compiler keeps one.
std::optional<std::string> Pieces::widen(Reg result, DType from, const Piece& piece) {
  const DType to = function_.type_of(result);
  if ((from != F8E4M3 && from != F8E5M2) || (to != F16 && to != BF16 && to != F32) || !target_.has(Feature::ConvertF8))
    return std::nullopt;
  const Term pair{fmt::format("from_{}x2<{}>({})", name_of(from), piece.first_byte / 2, piece.word), U32};
  std::string half = unpack(F16, pair, piece.first_byte % 2);
  if (to == F16) {
    pieces_[result] = {pair.text, piece.first_byte % 2 * 2};
    return half;
  }
  std::string wide = convert(F32, {half, F16}, target_);
  if (to == F32) return wide;
  // It has so few digits that nothing is left to round.
  const Term word{fmt::format("bit_cast<u32>({})", wide), U32};
  pieces_[result] = {word.text, 2};
  return unpack(BF16, word, 1);
}

std::optional<std::string> Pieces::permute(const Instruction& pack) const {
  constexpr unsigned kInPlace = 0x3210;
  if (function_.type_of(pack.results[0]) != U32) return std::nullopt;
  std::vector<std::string> words;
  unsigned selector = 0;  // For each byte of the result, a hexadecimal digit names one of the two words' eight.
  int shift = 0;
  for (const Reg part : pack.operands) {
    const auto known = pieces_.find(part);
    if (known == pieces_.end()) return std::nullopt;
    const Piece& piece = known->second;
    if (std::ranges::count(words, piece.word) == 0) words.push_back(piece.word);
    if (words.size() > 2) return std::nullopt;
    for (int byte = 0; byte < size_of(function_.type_of(part)); ++byte, shift += 4)
      selector |= static_cast<unsigned>((piece.word == words[0] ? 0 : 4) + piece.first_byte + byte) << shift;
  }
  return selector == kInPlace ? words[0]
                              : fmt::format("permute_bytes({}, {}, {:#x})", words[0], words.back(), selector);
}

}  // namespace kiln::gpu::print
