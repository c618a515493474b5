#include "llama.h"

#include <cmath>
#include <numeric>

using kiln::arg, kiln::View;

namespace {

View top(const View& tensor, std::int64_t rows) { return slice(tensor, 0, 0, rows); }

}  // namespace

Llama::Llama(const Checkpoint& checkpoint, Library library, const kiln::Stream& stream, std::int64_t capacity)
    : library_(std::move(library)), stream_(stream), config_(checkpoint.config), weights_(checkpoint, stream.device()) {
  const Config& c = config_;
  std::vector<double> frequencies(c.head_width / 2);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double plain = std::pow(c.rope_base, -2.0 * pair / c.head_width);
    frequencies[pair] = plain / c.rope_slowdown(pair, plain);
  }
  frequencies_ = {stream.device(), kiln::view(frequencies.data(), {frequencies.size()})};

  std::vector<int> pages((capacity + kPage - 1) / kPage);
  std::iota(pages.begin(), pages.end(), 0);
  pages_ = {stream.device(), kiln::view(pages.data(), {1, pages.size()})};
  for (auto* cache : {&keys_, &values_}) *cache = zeros({c.layers, pages.size(), c.key_heads, kPage, c.head_width});

  for (auto* indices : {&ids_, &positions_}) *indices = zeros({kChunk}, kiln::DType::I32);
  length_ = zeros({1}, kiln::DType::I32);
  for (auto* rows : {&residual_, &branch_, &normal_}) *rows = zeros({kChunk, c.width});
  for (auto* rows : {&gate_, &up_}) *rows = zeros({kChunk, c.hidden});
  qk_ = zeros({kChunk, c.heads + c.key_heads, c.head_width});
  v_ = zeros({kChunk, c.key_heads, c.head_width});
  attended_ = zeros({kChunk, c.heads, c.head_width});
  logits_ = zeros({1, c.vocabulary});
  step_ = stream_.capture([&] { forward(1); });
}

View Llama::read(std::span<const int> tokens) {
  while (!tokens.empty()) {
    const std::int64_t count = std::min<std::int64_t>(std::ssize(tokens), kChunk);
    std::vector<int> positions(count);
    for (int& position : positions) position = position_++;
    stream_.copy(top(ids_, count), kiln::view(tokens.data(), {count}));
    stream_.copy(top(positions_, count), kiln::view(positions.data(), {count}));
    stream_.copy(length_, kiln::view(&position_, {1}));
    if (count == 1) {
      stream_.replay(step_);
    } else {
      forward(count);
    }
    tokens = tokens.subspan(count);
  }
  return logits_;
}

kiln::Buffer Llama::zeros(const kiln::Dims& shape, kiln::DType type) const { return {stream_.device(), type, shape}; }

void Llama::forward(std::int64_t tokens) {
  const View residual = top(residual_, tokens), branch = top(branch_, tokens), normal = top(normal_, tokens);
  const View gate = top(gate_, tokens), up = top(up_, tokens);
  // Each norm first adds the branch before it to the residual stream.
  const auto add_and_norm = [&](const Weight& weight) {
    launch("norm", branch, weight.data, normal, arg("residual", residual), arg("total", residual), arg("RMS", true),
           arg("eps", config_.eps));
  };

  stream_.clear(residual);
  if (const Weight& table = weights_.embedding; table.gguf_format != 0) {
    launch("gguf_embedding", table.data, top(ids_, tokens), branch, arg("FORMAT", table.gguf_format));
  } else {
    launch("embedding", table.data, top(ids_, tokens), branch);
  }
  for (int i = 0; i < config_.layers; ++i) {
    const Weights::Layer& layer = weights_.layers[i];
    add_and_norm(layer.attention_norm);
    attend(i, tokens);
    add_and_norm(layer.feed_forward_norm);
    project(normal, layer.gate, gate);
    project(normal, layer.up, up);
    launch("swiglu", gate, up, gate);
    project(gate, layer.down, branch);
  }
  add_and_norm(weights_.output_norm);
  project(slice(normal, 0, tokens - 1, tokens), weights_.output, logits_);
}

void Llama::attend(int layer, std::int64_t tokens) {
  const Weights::Layer& weights = weights_.layers[layer];
  const View normal = top(normal_, tokens), qk = top(qk_, tokens), v = top(v_, tokens);
  const View q = slice(qk, 1, 0, config_.heads), k = slice(qk, 1, config_.heads, qk.extents[1]);
  const View attended = top(attended_, tokens), keys = select(keys_, 0, layer), values = select(values_, 0, layer);
  const auto flat = [&](const View& heads) { return reshape(heads, {tokens, -1}); };
  const auto by_head = [&](const View& heads) {
    return transpose(reshape(heads, {1, tokens, -1, config_.head_width}), 1, 2);
  };

  project(normal, weights.q, flat(q));
  project(normal, weights.k, flat(k));
  project(normal, weights.v, flat(v));
  launch("rope", qk, top(positions_, tokens), frequencies_, qk, arg("INTERLEAVED", config_.rope_interleaved));
  launch("append_to_cache", by_head(k), by_head(v), keys, values, pages_, length_);
  launch("paged_attention", by_head(q), keys, values, pages_, length_, by_head(attended));
  project(flat(attended), weights.attention_output, top(branch_, tokens));
}

void Llama::project(const View& x, const Weight& weight, const View& y) {
  if (weight.gguf_format != 0) {
    launch("gguf_linear", x, weight.data, y, arg("FORMAT", weight.gguf_format));
  } else {
    launch("linear", x, weight.data, y);
  }
}
