#include "tokenizer.h"

#include <kiln/error.h>
#include <unicode/regex.h>

#include <algorithm>
#include <queue>

namespace {

using Pieces = std::vector<std::string_view>;

/// Cuts each piece on both sides of each match.
Pieces split(const Pieces& pieces, const std::string& pattern) {
  UErrorCode status = U_ZERO_ERROR;
  icu::RegexMatcher matcher(icu::UnicodeString::fromUTF8(pattern), 0, status);
  Pieces result;
  for (const std::string_view piece : pieces) {
    // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the size follows
    const icu::LocalUTextPointer text(utext_openUTF8(nullptr, piece.data(), std::ssize(piece), &status));
    if (U_FAILURE(status)) break;
    std::size_t done = 0;
    const auto cut = [&](std::size_t end) {
      if (end > done) result.push_back(piece.substr(done, end - done));
      done = end;
    };
    for (matcher.reset(text.getAlias()); matcher.find(status);) {
      cut(matcher.start64(status));
      cut(matcher.end64(status));
    }
    cut(piece.size());
  }
  if (U_FAILURE(status)) throw kiln::Error("the tokenizer's pattern `" + pattern + "` fails: " + u_errorName(status));
  return result;
}

}  // namespace

Tokenizer::Tokenizer(Vocabulary vocabulary) : vocabulary_(std::move(vocabulary)) {
  // A byte that is printable in Latin-1 stands for itself, and the others take the letters from U+0100 on.
  std::unordered_map<char16_t, char> bytes;
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const int letter = (byte > 32 && byte < 127) || (byte > 160 && byte != 173) ? byte : spare++;
    icu::UnicodeString(letter).toUTF8String(letters_[byte]);
    bytes[letter] = static_cast<char>(byte);
  }
  for (const auto& [token, id] : vocabulary_.ids) {
    const icu::UnicodeString letters = icu::UnicodeString::fromUTF8(token);
    for (int i = 0; i < letters.length(); ++i) texts_[id] += bytes[letters[i]];
  }
  vocabulary_.added.erase("");
  for (const auto& [token, id] : vocabulary_.added) texts_[id] = token;
  for (std::size_t rank = 0; rank < vocabulary_.merges.size(); ++rank) ranks_[vocabulary_.merges[rank]] = rank;
}

std::vector<int> Tokenizer::encode(std::string_view text) const {
  std::vector<int> ids = vocabulary_.start;
  std::size_t done = 0;
  for (std::size_t at = 0; at < text.size(); at = std::max(at + 1, done)) {
    std::string_view longest;
    for (const auto& [token, _] : vocabulary_.added) {
      if (token.size() > longest.size() && text.substr(at).starts_with(token)) longest = token;
    }
    if (longest.empty()) continue;
    encode_plain(text.substr(done, at - done), ids);
    ids.push_back(vocabulary_.added.at(std::string(longest)));
    done = at + longest.size();
  }
  encode_plain(text.substr(done), ids);
  return ids;
}

void Tokenizer::encode_plain(std::string_view text, std::vector<int>& ids) const {
  if (text.empty()) return;
  Pieces words = {text};
  for (const std::string& pattern : vocabulary_.patterns) words = split(words, pattern);
  for (const std::string_view word : words) encode_word(word, ids);
}

void Tokenizer::encode_word(std::string_view word, std::vector<int>& ids) const {
  const auto spelt = [&](std::size_t begin, std::size_t end) {
    std::string token;
    for (const unsigned char byte : word.substr(begin, end - begin)) token += letters_[byte];
    return token;
  };
  const std::size_t size = word.size();
  if (const auto whole = vocabulary_.ids.find(spelt(0, size));
      vocabulary_.whole_words_first && whole != vocabulary_.ids.end()) {
    return ids.push_back(whole->second);
  }

  // The parts are a linked list, by where they begin. The queue holds neighbours that could merge, most urgent first.
  std::vector<std::size_t> next(size), previous(size + 1);
  using Merge = std::array<std::size_t, 4>;
  std::priority_queue<Merge, std::vector<Merge>, std::greater<>> queue;
  const auto offer = [&](std::size_t left) {
    const std::size_t right = next[left];
    if (right == size) return;
    const auto rank = ranks_.find(spelt(left, right) + ' ' + spelt(right, next[right]));
    if (rank != ranks_.end()) queue.push({rank->second, left, right, next[right]});
  };
  for (std::size_t i = 0; i < size; ++i) next[i] = i + 1, previous[i + 1] = i;
  for (std::size_t i = 0; i < size; ++i) offer(i);
  while (!queue.empty()) {
    const auto [rank, left, right, end] = queue.top();
    queue.pop();
    if (next[left] != right || next[right] != end) continue;  // One of the two has merged since.
    next[left] = end, next[right] = 0, previous[end] = left;
    if (left > 0) offer(previous[left]);
    offer(left);
  }
  for (std::size_t i = 0; i < size; i = next[i]) {
    // Some vocabularies lack a few control bytes. Those are left out, as by Hugging Face's tokenizers.
    if (const auto id = vocabulary_.ids.find(spelt(i, next[i])); id != vocabulary_.ids.end()) ids.push_back(id->second);
  }
}

std::string Tokenizer::decode(int id) const { return texts_.contains(id) ? texts_.at(id) : ""; }

bool Tokenizer::is_stop(int id) const { return std::ranges::count(vocabulary_.stops, id) > 0; }
