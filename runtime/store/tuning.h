#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "runtime/abi/signature.h"

namespace kiln::store {

struct Setting {
  std::string name;
  Constant value;

  bool operator==(const Setting&) const = default;
};

/// The winner of a search. Everything in it goes by name, so that it outlives changes to the kernel and the compiler.
struct Tuning {
  std::vector<Setting> candidate;
  std::vector<std::vector<Setting>> schedule;  ///< by `parallel`

  bool operator==(const Tuning&) const = default;
};

/// `BM=128 warps=8 producer; warps=4`, for people.
std::string to_string(const Tuning& tuning);

/// Version 1 stored such text. Its first `constants` words are the candidate. Throws `Error`.
Tuning tuning_of_version_one(std::string_view text, std::size_t constants);

}  // namespace kiln::store
