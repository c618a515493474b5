#pragma once

#include <kiln/runtime.h>

#include "checkpoint.h"

/// On the device, as it lay in the file. A quantised row is a row of bytes.
struct Weight {
  kiln::Buffer data;
  int gguf_format = 0;
};

struct Weights {
  /// Refuses a checkpoint whose tensors are not just those that its config calls for.
  Weights(const Checkpoint& checkpoint, kiln::Device device);

  struct Layer {
    Weight attention_norm, q, k, v, attention_output, feed_forward_norm, gate, up, down;
  };

  Weight embedding, output_norm, output;
  std::vector<Layer> layers;
};
