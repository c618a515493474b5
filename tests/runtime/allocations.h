#pragma once

#include <cstdint>

namespace kiln::test {

/// How many times this thread has called `operator new`. A program that links this has that operator replaced.
std::int64_t allocations();

}  // namespace kiln::test
