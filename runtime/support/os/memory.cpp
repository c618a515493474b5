#include "runtime/support/os/memory.h"

#ifdef _WIN32
#include <windows.h>
#else
#include <unistd.h>
#endif

#include <charconv>

#include "runtime/support/os/files.h"

namespace kiln::os {

std::uint64_t memory_bytes() {
#ifdef _WIN32
  MEMORYSTATUSEX memory = {.dwLength = sizeof(MEMORYSTATUSEX)};
  return GlobalMemoryStatusEx(&memory) != 0 ? memory.ullTotalPhys : UINT64_MAX;
#else
  auto bytes = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES)) * static_cast<std::uint64_t>(sysconf(_SC_PAGESIZE));
  for (const char* path : {"/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"}) {
    const std::string text = status(path) ? read_file(path) : "";
    std::uint64_t limit = bytes;  // It stays so if the text is `max`.
    std::from_chars(text.data(), text.data() + text.size(), limit);
    if (limit < bytes) bytes = limit;
  }
  return bytes;
#endif
}

}  // namespace kiln::os
