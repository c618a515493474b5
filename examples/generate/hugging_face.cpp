// Reads a model's folder as transformers saves it.

#include <algorithm>
#include <numbers>
#include <set>

#include "checkpoint.h"
#include "fields.h"

namespace {

Json parse(File& file, std::uint64_t bytes) try {
  return Json::parse(file.text(bytes));
} catch (const Json::exception& error) {
  file.refuse(std::string("its JSON is cut off or damaged: ") + error.what());
}

struct JsonFile {
  explicit JsonFile(const std::filesystem::path& path) : file(path) {}

  File file;
  Json json = parse(file, file.left());
  Fields fields = {file, json};
};

void read_rope(const Fields& top, Config& config) {
  config.rope_base = top.positive("rope_theta", 10000);
  const std::string key = top.has("rope_scaling") ? "rope_scaling" : "rope_parameters";
  if (!top.has(key)) return;
  const Fields rope = top.in(key);
  config.rope_base = rope.positive("rope_theta", config.rope_base);
  const std::string kind = rope.has("rope_type") ? "rope_type" : "type";
  if (rope.get<std::string>(kind, "") != "llama3") return rope.only(kind, "default");

  // Llama 3 slows the pairs that turn few times in the context that it was first trained on.
  const double factor = rope.positive("factor"), context = rope.positive("original_max_position_embeddings");
  const double few = rope.positive("low_freq_factor"), many = rope.positive("high_freq_factor");
  config.rope_slowdown = [=](std::size_t, double frequency) {
    const double kept = std::clamp((context * frequency / (2 * std::numbers::pi) - few) / (many - few), 0.0, 1.0);
    return 1 / (kept + (1 - kept) / factor);
  };
}

Config read_config(const Fields& fields) {
  fields.only("model_type", "llama");
  fields.only("hidden_act", "silu");
  fields.only("quantization_config", nullptr);
  Config config;
  config.layers = fields.size("num_hidden_layers");
  config.width = fields.size("hidden_size");
  config.hidden = fields.size("intermediate_size");
  config.heads = fields.size("num_attention_heads");
  config.key_heads = fields.size("num_key_value_heads", config.heads);
  config.head_width = fields.size("head_dim", config.width / config.heads);
  config.vocabulary = fields.size("vocab_size");
  config.context = fields.size("max_position_embeddings", 2048);
  config.eps = fields.positive("rms_norm_eps", 1e-6);
  config.tied = fields.get("tie_word_embeddings", false);
  read_rope(fields, config);
  return config;
}

/// The stages of a part of the tokenizer, which is one stage or a sequence of them.
std::vector<Fields> stages(const Fields& top, const std::string& part, const std::string& sequence) {
  if (!top.has(part)) return {};
  return top.in(part).has(sequence) ? top.in(part).items(sequence) : std::vector{top.in(part)};
}

std::vector<std::string> read_patterns(const Fields& top) {
  std::vector<std::string> patterns;
  bool is_byte_level = false;
  for (const Fields& stage : stages(top, "pre_tokenizer", "pretokenizers")) {
    if (is_byte_level) stage.refuse("type");
    if (stage.at("type") == "Digits") {
      patterns.emplace_back(stage.get("individual_digits", false) ? "\\p{N}" : "\\p{N}+");
    } else if (stage.at("type") == "Split") {
      stage.only("behavior", "Isolated");
      patterns.push_back(stage.in("pattern").get<std::string>("Regex"));
    } else {
      stage.only("type", "ByteLevel");
      stage.only("add_prefix_space", false);
      if (stage.get("use_regex", true)) patterns.emplace_back(kGpt2Words);
      is_byte_level = true;
    }
  }
  if (!is_byte_level) top.file.refuse("only byte-level BPE is supported");
  return patterns;
}

Vocabulary read_vocabulary(const Fields& top) {
  Vocabulary vocabulary = {.patterns = read_patterns(top)};
  top.only("normalizer", nullptr);
  const Fields model = top.in("model");
  model.only("type", "BPE");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) model.only(affix, "");
  vocabulary.ids = model.get<std::unordered_map<std::string, int>>("vocab");
  vocabulary.whole_words_first = model.get("ignore_merges", false);
  if (const Json& merges = model.at("merges"); merges.empty() || merges.front().is_string()) {
    vocabulary.merges = model.get<std::vector<std::string>>("merges");
  } else {
    for (const auto& [left, right] : model.get<std::vector<std::array<std::string, 2>>>("merges")) {
      vocabulary.merges.push_back(left + ' ' + right);
    }
  }
  for (const Fields& token : top.items("added_tokens")) {
    for (const char* option : {"lstrip", "rstrip", "single_word"}) token.only(option, false);
    vocabulary.added[token.get<std::string>("content")] = token.get<int>("id");
  }
  for (const Fields& stage : stages(top, "post_processor", "processors")) {
    if (stage.at("type") == "ByteLevel") continue;
    stage.only("type", "TemplateProcessing");
    const std::vector<Fields> pieces = stage.items("single");
    for (const Fields& piece : pieces) {
      if (piece.has("Sequence") && &piece != &pieces.back()) top.file.refuse("it puts tokens after the text");
      if (piece.has("Sequence")) break;
      const Fields token = stage.in("special_tokens").in(piece.in("SpecialToken").get<std::string>("id"));
      for (const int id : token.get<std::vector<int>>("ids")) vocabulary.start.push_back(id);
    }
  }
  return vocabulary;
}

std::vector<int> read_stops(const Fields& fields, const std::vector<int>& fallback = {}) {
  const std::string key = "eos_token_id";
  if (fields.has(key) && fields.at(key).is_number()) return {fields.get<int>(key)};
  return fields.get<std::vector<int>>(key, fallback);
}

std::string gguf_name(std::string name) {
  static const std::pair<std::string_view, std::string_view> parts[] = {{"model.embed_tokens", "token_embd"},
                                                                        {"model.norm", "output_norm"},
                                                                        {"lm_head", "output"},
                                                                        {"model.layers", "blk"},
                                                                        {"input_layernorm", "attn_norm"},
                                                                        {"post_attention_layernorm", "ffn_norm"},
                                                                        {"self_attn.q_proj", "attn_q"},
                                                                        {"self_attn.k_proj", "attn_k"},
                                                                        {"self_attn.v_proj", "attn_v"},
                                                                        {"self_attn.o_proj", "attn_output"},
                                                                        {"mlp.gate_proj", "ffn_gate"},
                                                                        {"mlp.up_proj", "ffn_up"},
                                                                        {"mlp.down_proj", "ffn_down"}};
  for (const auto& [theirs, ours] : parts) {
    if (const auto at = name.find(theirs); at != std::string::npos) name.replace(at, theirs.size(), ours);
  }
  return name;
}

/// A safetensors file is the length of a JSON header, that header, and the data.
void read_safetensors(const std::filesystem::path& path, std::map<std::string, StoredTensor>& tensors) {
  static const std::map<std::string, Encoding> encodings = {
      {"F32", {kiln::DType::F32, 4}}, {"F16", {kiln::DType::F16, 2}}, {"BF16", {kiln::DType::BF16, 2}}};
  const auto file = std::make_shared<File>(path);
  const Json header = parse(*file, file->number<std::uint64_t>());
  for (const auto& [name, item] : header.items()) {
    if (name == "__metadata__" || name.ends_with("rotary_emb.inv_freq")) continue;
    const Fields fields = {*file, item};
    const auto encoding = encodings.find(fields.get<std::string>("dtype"));
    if (encoding == encodings.end()) fields.refuse("dtype");
    const auto [begin, end] = fields.get<std::array<std::uint64_t, 2>>("data_offsets");
    file->expect(end);
    const auto shape = fields.get<std::vector<std::int64_t>>("shape");
    tensors[gguf_name(name)] = {file, file->position(), begin, shape, encoding->second, end - begin};
  }
}

std::set<std::string> shards(const std::filesystem::path& folder) {
  const std::filesystem::path index = folder / "model.safetensors.index.json";
  if (exists(folder / "model.safetensors") || !exists(index)) return {"model.safetensors"};
  std::set<std::string> names;
  for (const auto& [_, name] : JsonFile(index).fields.get<std::map<std::string, std::string>>("weight_map")) {
    names.insert(std::filesystem::path(name).filename().string());
  }
  return names;
}

}  // namespace

Checkpoint read_hugging_face(const std::filesystem::path& folder) {
  const JsonFile config(folder / "config.json");
  Checkpoint checkpoint = {read_config(config.fields), read_vocabulary(JsonFile(folder / "tokenizer.json").fields), {}};
  std::vector<int>& stops = checkpoint.vocabulary.stops = read_stops(config.fields);
  if (const auto path = folder / "generation_config.json"; exists(path))
    stops = read_stops(JsonFile(path).fields, stops);
  for (const std::string& name : shards(folder)) read_safetensors(folder / name, checkpoint.tensors);
  if (checkpoint.tensors.contains("output.weight")) checkpoint.config.tied = false;
  return checkpoint;
}
