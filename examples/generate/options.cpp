#include "options.h"

#include <CLI/CLI.hpp>

Options parse_options(int count, char** words) {
  Options options;
  CLI::App app("Continues a text with a Llama-style model, through Kiln.");
  app.add_option("model", options.model, "A GGUF file, or a folder as transformers saves it")->required();
  app.add_option("prompt", options.prompt, "The text to continue")->required();
  app.add_option("--bundle", options.bundle, "Take the kernels from this bundle, and compile nothing");
  app.add_option("--logits", options.logits, "Write each new token's logits to this file, as raw f32");
  app.option_defaults()->always_capture_default();
  app.add_option("-n,--tokens", options.tokens, "The most tokens to add")->check(CLI::Range(1, 1 << 30));
  app.add_option("--temperature", options.temperature, "0 takes the likeliest token");
  app.add_option("--top-k", options.top_k, "Draw from this many of the likeliest tokens; 0 is all");
  app.add_option("--top-p", options.top_p, "Draw from the likeliest tokens that make up this share");
  app.add_option("--seed", options.seed, "Of the draws");
  app.add_flag("--ids", options.ids, "Print ids in place of text: a line for the prompt, and one for the new tokens");
  app.add_flag("--ignore-stops", options.ignore_stops, "Go on past a token that ends the text");
  try {
    app.parse(count, words);
  } catch (const CLI::ParseError& error) {
    std::exit(app.exit(error));
  }
  return options;
}
