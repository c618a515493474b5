#pragma once

#include <span>

#include "weights.h"

/// Gives one of the library's kernels, by its name.
using Library = std::function<kiln::Kernel(const std::string&)>;

/// A Llama-style decoder and its cache, for one sequence. It works in `f32`, whatever the weights are.
class Llama {
 public:
  /// `capacity` is the most tokens that it will read.
  Llama(const Checkpoint& checkpoint, Library library, const kiln::Stream& stream, std::int64_t capacity);

  /// Takes the next tokens of the sequence, and gives the logits of the one after them, as a row on the device.
  kiln::View read(std::span<const int> tokens);

 private:
  static constexpr std::int64_t kPage = 64;    // tokens of the cache
  static constexpr std::int64_t kChunk = 256;  // tokens that one pass takes

  kiln::Buffer zeros(const kiln::Dims& shape, kiln::DType type = kiln::DType::F32) const;
  void forward(std::int64_t tokens);
  void attend(int layer, std::int64_t tokens);
  void project(const kiln::View& x, const Weight& weight, const kiln::View& y);

  template <typename... Arguments>
  void launch(const std::string& name, const Arguments&... arguments) {
    kiln::Kernel& kernel = kernels_[name];
    if (!kernel) kernel = library_(name);
    stream_.launch(kernel, arguments...);
  }

  Library library_;
  std::map<std::string, kiln::Kernel> kernels_;
  kiln::Stream stream_;
  Config config_;
  Weights weights_;
  kiln::Buffer frequencies_, pages_, keys_, values_;
  // A graph holds addresses, so all that changes from one token to the next is in these.
  kiln::Buffer ids_, positions_, length_;
  kiln::Buffer residual_, branch_, normal_, qk_, v_, attended_, gate_, up_, logits_;
  kiln::Graph step_;
  int position_ = 0;
};
