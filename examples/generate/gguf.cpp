// Reads a GGUF file: a header, the settings, a list of tensors, and their data.

#include "checkpoint.h"
#include "fields.h"

namespace {

std::string read_string(File& file) { return file.text(file.number<std::uint64_t>()); }

Json read_scalar(File& file, std::uint32_t type) {
  switch (type) {
    case 0: return file.number<std::uint8_t>();
    case 1: return file.number<std::int8_t>();
    case 2: return file.number<std::uint16_t>();
    case 3: return file.number<std::int16_t>();
    case 4: return file.number<std::uint32_t>();
    case 5: return file.number<std::int32_t>();
    case 6: return file.number<float>();
    case 7: return file.number<std::uint8_t>() != 0;
    case 8: return read_string(file);
    case 10: return file.number<std::uint64_t>();
    case 11: return file.number<std::int64_t>();
    case 12: return file.number<double>();
    default: file.refuse("it is damaged: a setting has the unknown type " + std::to_string(type));
  }
}

Json read_setting(File& file) {
  constexpr std::uint32_t array = 9;
  const auto type = file.number<std::uint32_t>();
  if (type != array) return read_scalar(file, type);
  const auto item_type = file.number<std::uint32_t>();
  const auto count = file.number<std::uint64_t>();
  file.expect(count);
  Json items = Json::array();
  while (items.size() < count) items.push_back(read_scalar(file, item_type));
  return items;
}

Encoding read_encoding(File& file, const std::string& name) {
  switch (const auto type = file.number<std::int32_t>()) {
    case 0: return {kiln::DType::F32, 4};
    case 1: return {kiln::DType::F16, 2};
    case 30: return {kiln::DType::BF16, 2};
    case 2: return {.bytes = 18, .length = 32, .gguf_format = type};
    case 8: return {.bytes = 34, .length = 32, .gguf_format = type};
    case 12: return {.bytes = 144, .length = 256, .gguf_format = type};
    case 14: return {.bytes = 210, .length = 256, .gguf_format = type};
    default:
      file.refuse("`" + name + "` has ggml's type " + std::to_string(type) +
                  ", which is none of F32, F16, BF16, Q4_0, Q8_0, Q4_K and Q6_K");
  }
}

Config read_config(const Fields& fields) {
  fields.only("general.architecture", "llama");
  fields.only("llama.rope.scaling.type", "none");
  fields.only("split.count", 1);
  Config config = {.rope_interleaved = true};  // The converter reorders the rows of Q and K so.
  config.layers = fields.size("llama.block_count");
  config.width = fields.size("llama.embedding_length");
  config.hidden = fields.size("llama.feed_forward_length");
  config.heads = fields.size("llama.attention.head_count");
  config.key_heads = fields.size("llama.attention.head_count_kv", config.heads);
  config.head_width = fields.size("llama.attention.key_length", config.width / config.heads);
  config.vocabulary = static_cast<std::int64_t>(fields.at("tokenizer.ggml.tokens").size());
  config.context = fields.size("llama.context_length");
  config.eps = fields.positive("llama.attention.layer_norm_rms_epsilon");
  config.rope_base = fields.positive("llama.rope.freq_base", 10000);
  fields.only("llama.rope.dimension_count", config.head_width);
  return config;
}

Vocabulary read_vocabulary(const Fields& fields) {
  fields.only("tokenizer.ggml.model", "gpt2");
  // The file names its pre-tokenizer and does not describe it.
  const auto pre = fields.get<std::string>("tokenizer.ggml.pre");
  const bool is_llama_3 = pre == "llama-bpe";
  if (!is_llama_3 && pre != "smollm" && pre != "gpt-2") fields.refuse("tokenizer.ggml.pre");
  Vocabulary vocabulary = {.whole_words_first = is_llama_3};
  if (pre == "smollm") vocabulary.patterns.emplace_back("\\p{N}");
  vocabulary.patterns.emplace_back(is_llama_3 ? kLlama3Words : kGpt2Words);
  vocabulary.merges = fields.get<std::vector<std::string>>("tokenizer.ggml.merges");

  constexpr int control = 3, user_defined = 4;
  const auto tokens = fields.get<std::vector<std::string>>("tokenizer.ggml.tokens");
  auto types = fields.get<std::vector<int>>("tokenizer.ggml.token_type", {});
  types.resize(tokens.size());
  for (int id = 0; id < std::ssize(tokens); ++id) {
    (types[id] == control || types[id] == user_defined ? vocabulary.added : vocabulary.ids)[tokens[id]] = id;
  }
  if (fields.get("tokenizer.ggml.add_bos_token", is_llama_3)) {
    vocabulary.start = {fields.get<int>("tokenizer.ggml.bos_token_id")};
  }
  for (const char* key : {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id"}) {
    if (fields.has(key)) vocabulary.stops.push_back(fields.get<int>(key));
  }
  return vocabulary;
}

/// Llama 3 keeps what its frequencies are divided by as a tensor.
void read_rope_slowdown(const StoredTensor& tensor, Config& config) {
  if (tensor.encoding.type != kiln::DType::F32 || tensor.shape != std::vector{config.head_width / 2}) {
    tensor.file->refuse("`rope_freqs.weight` must hold an F32 for each pair of a head's channels");
  }
  tensor.file->seek(tensor.start, tensor.offset);
  std::vector<float> factors;
  while (std::ssize(factors) < tensor.shape[0]) factors.push_back(tensor.file->number<float>());
  config.rope_slowdown = [factors](std::size_t pair, double) { return factors[pair]; };
}

}  // namespace

Checkpoint read_gguf(const std::filesystem::path& path) {
  const auto file = std::make_shared<File>(path);
  if (file->text(4) != "GGUF") file->refuse("it is neither a GGUF file nor a model's folder");
  if (const auto version = file->number<std::uint32_t>(); version != 2 && version != 3) {
    file->refuse("GGUF's version " + std::to_string(version) + " is not supported; 2 and 3 are");
  }
  const auto tensor_count = file->number<std::uint64_t>();
  Json settings = Json::object();
  for (auto count = file->number<std::uint64_t>(); count > 0; --count) {
    const std::string key = read_string(*file);
    settings[key] = read_setting(*file);
  }
  const Fields fields = {*file, settings};
  Checkpoint checkpoint = {read_config(fields), read_vocabulary(fields), {}};

  for (std::uint64_t i = 0; i < tensor_count; ++i) {
    const std::string name = read_string(*file);
    const auto rank = file->number<std::uint32_t>();
    if (rank > 4) file->refuse("it is damaged: a tensor has " + std::to_string(rank) + " axes");
    StoredTensor tensor = {.file = file, .shape = std::vector<std::int64_t>(rank)};
    for (auto axis = rank; axis-- > 0;) tensor.shape[axis] = file->number<std::int64_t>();  // the last axis first
    tensor.encoding = read_encoding(*file, name);
    tensor.offset = file->number<std::uint64_t>();
    checkpoint.tensors[name] = tensor;
  }
  const std::uint64_t alignment = fields.size("general.alignment", 32);
  for (auto& [_, tensor] : checkpoint.tensors)
    tensor.start = (file->position() + alignment - 1) / alignment * alignment;

  checkpoint.config.tied = !checkpoint.tensors.contains("output.weight");
  if (const auto found = checkpoint.tensors.extract("rope_freqs.weight"))
    read_rope_slowdown(found.mapped(), checkpoint.config);
  return checkpoint;
}
