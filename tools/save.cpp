#include "tools/save.h"

#include "runtime/fail.h"
#include "runtime/os/files.h"

namespace kiln::tools {

void save(const std::string& path, std::string_view bytes) {
  const std::optional<os::FileStatus> old = os::status(path);
  if (!old) return os::write_file_atomically(path, bytes);
  // Renaming would replace a pipe or a device, which like an empty file has nothing to lose.
  if (old->bytes == 0 || old->is_folder) return os::write_file(path, bytes);
  if (path.ends_with(".kiln")) fail("{} is a program, and would be lost; name another file", path);
  const std::string real = os::canonical(path);
  (os::can_write_in(os::folder_of(real)) ? os::write_file_atomically : os::write_file)(real, bytes);
}

}  // namespace kiln::tools
