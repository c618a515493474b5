#pragma once
// What a model's files say, in one form for both formats.

#include <kiln/dtype.h>

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "file.h"
#include "tokenizer.h"

struct Config {
  std::int64_t layers = 0, width = 0, hidden = 0, heads = 0, key_heads = 0, head_width = 0, vocabulary = 0, context = 0;
  double eps = 0;
  double rope_base = 0;
  bool rope_interleaved = false;
  /// What a frequency of RoPE is divided by, given its index and itself.
  std::function<double(std::size_t, double)> rope_slowdown = [](std::size_t, double) { return 1.0; };
  bool tied = false;  ///< The embedding also gives the logits.
};

/// How weights lie in a file: in blocks of `length` weights and `bytes` bytes. A plain number is a block of one.
struct Encoding {
  kiln::DType type = kiln::DType::U8;
  int bytes = 0;
  int length = 1;
  int gguf_format = 0;  ///< if it is quantised
};

/// A tensor that has not been read yet.
struct StoredTensor {
  std::shared_ptr<File> file;
  std::uint64_t start = 0, offset = 0;  ///< of the file's data, and of this tensor in them
  std::vector<std::int64_t> shape;
  Encoding encoding;
  std::optional<std::uint64_t> bytes;  ///< if the file says
};

struct Checkpoint {
  Config config;
  Vocabulary vocabulary;
  std::map<std::string, StoredTensor> tensors;  ///< by GGUF's names
};

/// Reads `config.json`, `tokenizer.json` and `model.safetensors`, or the shards that its index names.
Checkpoint read_hugging_face(const std::filesystem::path& folder);

Checkpoint read_gguf(const std::filesystem::path& path);
