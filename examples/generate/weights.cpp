#include "weights.h"

namespace {

using Shape = std::vector<std::int64_t>;

std::string to_string(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

Weight read(const std::string& name, const StoredTensor& tensor, Shape shape, kiln::Device device) {
  File& file = *tensor.file;
  const Encoding& encoding = tensor.encoding;
  if (tensor.shape != shape) {
    file.refuse("`" + name + "` has shape " + to_string(tensor.shape) + ", and the config calls for " +
                to_string(shape));
  }
  if (shape.back() % encoding.length != 0 || (shape.size() == 1 && encoding.length > 1)) {
    file.refuse("`" + name + "` is quantised, and is no matrix of whole blocks");
  }
  const std::int64_t rows = shape.size() == 2 ? shape[0] : 1,
                     row_bytes = shape.back() / encoding.length * encoding.bytes;
  file.seek(tensor.start, tensor.offset);
  file.expect(rows, row_bytes);
  const std::uint64_t bytes = rows * row_bytes;
  if (tensor.bytes.value_or(bytes) != bytes) file.refuse("the offsets of `" + name + "` do not fit its shape");

  if (encoding.length > 1) shape.back() = row_bytes;
  const kiln::Buffer on_host(kiln::Device(), encoding.type, shape);
  file.read(on_host.address(), bytes);
  return {device == on_host.device ? on_host : kiln::Buffer(device, on_host), encoding.gguf_format};
}

}  // namespace

Weights::Weights(const Checkpoint& checkpoint, kiln::Device device) {
  const Config& c = checkpoint.config;
  if (c.heads % c.key_heads != 0) throw kiln::Error("the model's query heads are no multiple of its key heads");
  if (c.head_width < 2 || c.head_width % 2 != 0) throw kiln::Error("RoPE needs an even number of channels in a head");
  auto unread = checkpoint.tensors;
  const auto take = [&](const std::string& layer, const Shape& shape) {
    const auto found = unread.extract(layer + ".weight");
    if (!found) throw kiln::Error("the model lacks the tensor `" + layer + ".weight`");
    return read(found.key(), found.mapped(), shape, device);
  };

  embedding = take("token_embd", {c.vocabulary, c.width});
  output_norm = take("output_norm", {c.width});
  output = c.tied ? embedding : take("output", {c.vocabulary, c.width});
  for (int i = 0; i < c.layers; ++i) {
    const std::string block = "blk." + std::to_string(i) + ".";
    layers.push_back({.attention_norm = take(block + "attn_norm", {c.width}),
                      .q = take(block + "attn_q", {c.heads * c.head_width, c.width}),
                      .k = take(block + "attn_k", {c.key_heads * c.head_width, c.width}),
                      .v = take(block + "attn_v", {c.key_heads * c.head_width, c.width}),
                      .attention_output = take(block + "attn_output", {c.width, c.heads * c.head_width}),
                      .feed_forward_norm = take(block + "ffn_norm", {c.width}),
                      .gate = take(block + "ffn_gate", {c.hidden, c.width}),
                      .up = take(block + "ffn_up", {c.hidden, c.width}),
                      .down = take(block + "ffn_down", {c.width, c.hidden})});
  }
  if (!unread.empty()) {
    const auto& [name, tensor] = *unread.begin();
    tensor.file->refuse("`" + name + "` is no part of the Llama that the config describes");
  }
}
