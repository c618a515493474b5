#pragma once

// Hugging Face's safetensors files: the length of a JSON header, the header, and then the tensors' bytes.

#include <functional>
#include <string>
#include <vector>

#include "tools/tensors/array.h"
#include "tools/tensors/input_file.h"

namespace kiln::tools {

/// Reads the tensor whose name `choose` gives, of those in the file. Throws `Error`.
Array read_safetensors(InputFile& file, const std::function<std::string(const std::vector<std::string>&)>& choose);

}  // namespace kiln::tools
