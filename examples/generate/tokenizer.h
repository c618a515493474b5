#pragma once
// Byte-level byte-pair encoding (BPE), as GPT-2, Llama 3 and SmolLM use it.

#include <array>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

inline constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kLlama3Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

struct Vocabulary {
  std::vector<std::string> patterns;           ///< Each cuts the text further, on both sides of its matches.
  std::unordered_map<std::string, int> ids;    ///< spelt with a printable letter for each byte
  std::unordered_map<std::string, int> added;  ///< found in the text as they stand, such as `<|im_start|>`
  std::vector<std::string> merges;             ///< two tokens and a space between them, the most urgent first
  bool whole_words_first = false;              ///< A word that is a token skips the merges.
  std::vector<int> start;                      ///< what comes before a text
  std::vector<int> stops;                      ///< what ends one
};

class Tokenizer {
 public:
  explicit Tokenizer(Vocabulary vocabulary);

  std::vector<int> encode(std::string_view text) const;
  /// The bytes of a token, which may be only part of a character.
  std::string decode(int id) const;
  bool is_stop(int id) const;

 private:
  void encode_plain(std::string_view text, std::vector<int>& ids) const;
  void encode_word(std::string_view word, std::vector<int>& ids) const;

  Vocabulary vocabulary_;
  std::array<std::string, 256> letters_;  // for each byte
  std::unordered_map<std::string, std::size_t> ranks_;
  std::unordered_map<int, std::string> texts_;
};
