// Continues a text with a Llama-style model, on whatever device is there. Kiln does all of the arithmetic.

#include <kiln/kiln.h>

#include <chrono>
#include <iostream>
#include <random>

#include "llama.h"
#include "options.h"

namespace {

Library open_library(const std::string& bundle) {
  if (bundle.empty()) return [jit = kiln::Jit()](const std::string& name) { return jit.load("lib:" + name, name); };
  return [kernels = kiln::Bundle(bundle)](const std::string& name) { return kernels.kernel(name); };
}

class Sampler {
 public:
  Sampler(const Options& options, const Library& library, const kiln::Stream& stream)
      : options_(options), stream_(stream), sample_(library("sample")), generator_(options.seed) {}

  int operator()(const kiln::View& logits) {
    const float draw = std::uniform_real_distribution<float>()(generator_);
    stream_.copy(draw_, kiln::view(&draw, {1}));
    stream_.launch(sample_, logits, token_, draw_, options_.temperature, options_.top_k, options_.top_p);
    stream_.synchronize();
    int token = 0;
    stream_.copy(kiln::view(&token, {1}), token_);
    return token;
  }

 private:
  const Options& options_;
  kiln::Stream stream_;
  kiln::Kernel sample_;
  std::mt19937 generator_;
  kiln::Buffer draw_ = {stream_.device(), kiln::DType::F32, {1}}, token_ = {stream_.device(), kiln::DType::I32, {1}};
};

void write_logits(std::ofstream& file, const kiln::View& logits, const std::string& name) {
  const kiln::Buffer on_host(kiln::Device(), logits);
  file.write(static_cast<const char*>(on_host.data), logits.extents[1] * std::streamsize{sizeof(float)});
  if (!file.flush()) throw kiln::Error(name + ": it cannot be written");
}

void generate(const Options& options) {
  const bool is_folder = std::filesystem::is_directory(options.model);
  Checkpoint checkpoint = is_folder ? read_hugging_face(options.model) : read_gguf(options.model);
  const Tokenizer tokenizer(std::move(checkpoint.vocabulary));
  std::vector<int> unread = tokenizer.encode(options.prompt);
  const std::int64_t prompt = std::ssize(unread), context = checkpoint.config.context;
  if (prompt == 0 || prompt > context) {
    throw kiln::Error("the prompt has " + std::to_string(prompt) + " tokens, and the model takes from 1 to " +
                      std::to_string(context));
  }
  const std::int64_t most = std::min<std::int64_t>(options.tokens, context - prompt + 1);  // The last is never read.

  const kiln::Stream stream(kiln::default_device());
  const Library library = open_library(options.bundle);
  Llama llama(checkpoint, library, stream, prompt + most - 1);
  Sampler sample(options, library, stream);
  std::ofstream logits_file;
  if (!options.logits.empty()) logits_file.open(options.logits, std::ios::binary);
  if (options.ids) {
    for (const int id : unread) std::cout << id << ' ';
    std::cout << '\n';
  }

  using Clock = std::chrono::steady_clock;
  Clock::time_point first;
  std::int64_t made = 0;
  for (bool stopped = false; made < most && !stopped;) {
    const kiln::View logits = llama.read(unread);
    const int token = sample(logits);
    if (made++ == 0) first = Clock::now();
    if (!options.logits.empty()) write_logits(logits_file, logits, options.logits);
    stopped = tokenizer.is_stop(token) && !options.ignore_stops;
    std::cout << (options.ids ? std::to_string(token) + ' ' : stopped ? "" : tokenizer.decode(token)) << std::flush;
    unread = {token};
  }
  const std::chrono::duration<double> seconds = Clock::now() - first;
  std::cout << '\n' << std::flush;
  std::cerr << prompt << " tokens read and " << made << " made on " << to_string(stream.device());
  if (made > 1) std::cerr << ", at " << (made - 1) / seconds.count() << " a second after the first";
  std::cerr << (prompt + made > context ? "; the model's context is full\n" : "\n");
}

}  // namespace

int main(int count, char** words) try { generate(parse_options(count, words)); } catch (const std::exception& error) {
  std::cerr << "generate: " << error.what() << '\n';
  return 1;
}
