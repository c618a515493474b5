#pragma once

#include <kiln/kernel.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// A launch that outlives the call that described it, and so owns its arguments' names.
class KeptLaunch : public Launch {
 public:
  explicit KeptLaunch(Launch launch) : Launch(std::move(launch)) {
    for (Argument& argument : arguments)
      argument.name = *names_.emplace_back(std::make_shared<const std::string>(argument.name));
  }

 private:
  std::vector<std::shared_ptr<const std::string>> names_;
};

}  // namespace kiln
