#pragma once

#include <string>
#include <vector>

namespace kiln::os {

/// Writes the user's files: all of them or, if one cannot be written, none. It writes through links, and a file that is
/// there keeps its owner and permissions. Failures throw `Error`.
class FileTransaction {
 public:
  FileTransaction() = default;
  /// Removes what was not committed.
  ~FileTransaction();
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;

  /// Changes nothing yet.
  void add(const std::string& path, std::string bytes);
  void commit();

 private:
  /// The usual way, with which a reader sees the old file or the new, whole.
  struct Rename {
    std::string temporary;
    std::string path;
  };
  /// For what another file cannot stand in for.
  struct Overwrite {
    std::string path;
    std::string bytes;
  };

  std::vector<Rename> renames_;
  std::vector<Overwrite> overwrites_;
};

/// Whether two paths name one file, by any spelling or link. It need not exist yet.
bool is_same_file(const std::string& a, const std::string& b);

}  // namespace kiln::os
