#pragma once

// The files that `kiln run` takes tensors from. Their contents say which format they have.

#include <string>

#include "tools/tensors/array.h"

namespace kiln::tools {

/// Reads an .npy file, or one tensor of an .npz or safetensors file: `name` or, if that is empty, the only one or else
/// `usual_name`. Throws `Error`, which names any other format that it knows.
Array read_tensor_file(const std::string& path, const std::string& name, const std::string& usual_name);

}  // namespace kiln::tools
