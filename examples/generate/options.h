#pragma once

#include <cstdint>
#include <string>

struct Options {
  std::string model, prompt, bundle, logits;
  int tokens = 128;
  float temperature = 0;
  int top_k = 0;
  float top_p = 1;
  std::uint32_t seed = 0;
  bool ids = false;
  bool ignore_stops = false;
};

/// Exits after `--help` or a mistake.
Options parse_options(int count, char** words);
