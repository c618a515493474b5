#ifndef _WIN32

#include <dirent.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <link.h>
#include <sched.h>
#include <sys/xattr.h>
#endif

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <system_error>

#include "runtime/support/fail.h"
#include "runtime/support/immortal.h"
#include "runtime/support/os/child.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"
#include "runtime/support/os/os.h"

// NOLINTBEGIN(concurrency-mt-unsafe): the environment is only read while threads run, and the rest is safe in glibc

namespace kiln::os {
namespace {

std::string last_error() { return std::generic_category().message(errno); }

/// The first two numbers of a small file, each 0 if it is not there.
std::pair<long long, long long> read_numbers(const std::string& path) {
  if (!status(path)) return {};
  try {
    const std::string text = read_file(path, 64);
    char* rest = nullptr;
    const long long first = std::strtoll(text.c_str(), &rest, 10);
    return {first, std::strtoll(rest, nullptr, 10)};
  } catch (const Error&) {
    return {};
  }
}

int container_processors() {
  auto [quota, period] = read_numbers("/sys/fs/cgroup/cpu.max");
  if (period <= 0) {
    quota = read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").first;
    period = read_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us").first;
  }
  if (quota <= 0 || period <= 0) return INT_MAX;
  return static_cast<int>(std::min<long long>((quota + period - 1) / period, INT_MAX));
}

int affinity_processors() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

/// With an access list, the mode's bits for the group are a mask, and alone would give the whole group those rights.
bool copy_access_list([[maybe_unused]] const std::string& from, [[maybe_unused]] int to) {
#ifdef __linux__
  constexpr const char* name = "system.posix_acl_access";
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t bytes = getxattr(from.c_str(), name, list.data(), list.size());
  if (bytes > 0) return fsetxattr(to, name, list.data(), static_cast<std::size_t>(bytes), 0) == 0;
  fremovexattr(to, name);  // which it may have from its folder
#endif
  return true;
}

}  // namespace

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr || *value == '\0') return std::nullopt;
  return value;
}

void set_environment(const char* name, const std::string& value) {
  value.empty() ? unsetenv(name) : setenv(name, value.c_str(), 1);
}

std::vector<std::string> arguments(int argc, char** argv) { return {argv, argv + argc}; }

int processors() {
  const int quota = immortal([] { return container_processors(); });
  return std::clamp(affinity_processors(), 1, quota);
}

std::int64_t process_id() { return getpid(); }

bool standard_error_is_terminal() { return isatty(STDERR_FILENO) != 0; }

ChildResult run_child(const std::vector<std::string>& command, std::chrono::seconds limit) {
  std::array<int, 2> ends = {};
  if (pipe(ends.data()) != 0) fail("cannot make a pipe: {}", last_error());
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], stream);
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  pid_t child = 0;
  const int error = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  ChildResult result;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (error == 0 && !result.status && std::chrono::steady_clock::now() < deadline) {
    pollfd source{ends[0], POLLIN, 0};
    std::array<char, 4096> bytes;
    const ssize_t count = poll(&source, 1, 20) > 0 ? read(ends[0], bytes.data(), bytes.size()) : 0;
    int status = 0;
    if (count > 0) {
      result.output.append(bytes.data(), count);
    } else if (waitpid(child, &status, WNOHANG) == child) {
      result.status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    }
  }
  close(ends[0]);
  if (error != 0) fail("cannot start {}: {}", command[0], std::generic_category().message(error));
  if (!result.status) kill(child, SIGKILL);  // It is not waited for, since a hung driver may never let it go.
  return result;
}

std::string executable_path() { return native::real_path("/proc/self/exe"); }

std::string module_path(const void* address) {
  Dl_info info;
#ifdef __GLIBC__
  // For the executable, `dli_fname` is just the word that started it.
  link_map* map = nullptr;
  if (dladdr1(address, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP) == 0) return {};
  return *map->l_name == '\0' ? executable_path() : map->l_name;
#else
  return dladdr(address, &info) != 0 && info.dli_fname != nullptr ? info.dli_fname : "";
#endif
}

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
#ifdef __linux__
  const auto add = [](dl_phdr_info* library, std::size_t /*size*/, void* list) {
    if (*library->dlpi_name != '\0') static_cast<std::vector<std::string>*>(list)->emplace_back(library->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(add, &paths);
#endif
  return paths;
}

std::optional<Library> Library::open(const std::string& path, std::string& problem) {
  if (void* handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) return Library(handle);
  const char* message = dlerror();
  problem = message != nullptr ? message : path + " cannot be loaded";
  return std::nullopt;
}

void* Library::find(const char* symbol) const { return dlsym(handle_, symbol); }

ExecutableMemory::ExecutableMemory(std::string_view code) : size_(std::max<std::size_t>(code.size(), 1)) {
  void* pages = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail("cannot map {} bytes for code: {}", size_, last_error());
  char* const first = static_cast<char*>(pages);
  std::ranges::copy(code, first);
  if (mprotect(pages, size_, PROT_READ | PROT_EXEC) != 0) {
    const std::string cause = last_error();
    munmap(pages, size_);
    fail("this system does not let the process run code that it has loaded itself: {}", cause);
  }
  __builtin___clear_cache(first, first + size_);
  data_ = static_cast<std::byte*>(pages);
}

ExecutableMemory::~ExecutableMemory() { munmap(data_, size_); }

std::string temporary_folder() { return environment("TMPDIR").value_or("/tmp"); }

std::optional<FileStatus> status(const std::string& path) {
  struct stat facts = {};
  if (stat(path.c_str(), &facts) != 0) return std::nullopt;
#ifdef __APPLE__
  const timespec modified = facts.st_mtimespec;
#else
  const timespec modified = facts.st_mtim;
#endif
  const bool has_other_owner = facts.st_uid != geteuid() && facts.st_uid != 0;
  // A group with its owner's number is, by convention, that user's alone.
  const bool is_shared_with_group = (facts.st_mode & S_IWGRP) != 0 && facts.st_gid != facts.st_uid;
  return FileStatus{.is_folder = S_ISDIR(facts.st_mode),
                    .bytes = static_cast<std::uint64_t>(facts.st_size),
                    .modified = std::int64_t{modified.tv_sec} * 1'000'000'000 + modified.tv_nsec,
                    .others_can_write = (facts.st_mode & S_IWOTH) != 0 || is_shared_with_group || has_other_owner};
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(opendir(folder.c_str()), closedir);
  while (const dirent* entry = stream ? readdir(stream.get()) : nullptr) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  std::ranges::sort(names);
  return names;
}

bool can_write_in(const std::string& folder) { return access(join(folder, ".").c_str(), W_OK | X_OK) == 0; }

bool remove(const std::string& path) { return std::remove(path.c_str()) == 0; }

bool touch(const std::string& path) { return utimensat(AT_FDCWD, path.c_str(), nullptr, 0) == 0; }

FileLock::FileLock(const std::string& path) : handle_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)) {
  if (handle_ < 0) fail("cannot open {}: {}", path, last_error());
}

FileLock::~FileLock() {
  flock(static_cast<int>(handle_), LOCK_UN);  // closing would not release it while a forked child lives
  close(static_cast<int>(handle_));
}

bool FileLock::try_lock() {
  if (flock(static_cast<int>(handle_), LOCK_EX | LOCK_NB) == 0) return true;
  if (errno != EWOULDBLOCK && errno != EINTR) fail("cannot lock a file: {}", last_error());
  return false;
}

namespace native {

std::FILE* open(const std::string& path, const char* mode) {
  // Whatever the umask, no other user may write to a new file: the cache would not trust its own entries.
  const int access = mode[0] == 'r' ? O_RDONLY : O_WRONLY | O_CREAT | (mode[0] == 'a' ? O_APPEND : O_TRUNC);
  const int descriptor = ::open(path.c_str(), access | O_CLOEXEC, 0644);
  std::FILE* file = descriptor < 0 ? nullptr : fdopen(descriptor, mode);
  if (descriptor >= 0 && file == nullptr) close(descriptor);
  return file;
}

bool make_folder(const std::string& path) {
  if (mkdir(path.c_str(), 0755) == 0) return true;
  const int error = errno;
  const std::optional<FileStatus> existing = status(path);
  errno = error;
  return existing && existing->is_folder;
}

bool can_write(const std::string& path) { return faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) == 0; }

std::FILE* create_like(const std::string& path, const std::string& model) {
  struct stat facts = {};
  if (stat(model.c_str(), &facts) != 0) return nullptr;
  const int descriptor = ::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (descriptor < 0) return nullptr;
  const bool is_alike = fchown(descriptor, facts.st_uid, facts.st_gid) == 0 && copy_access_list(model, descriptor) &&
                        fchmod(descriptor, facts.st_mode & 0777) == 0;
  if (std::FILE* file = is_alike ? fdopen(descriptor, "wb") : nullptr) return file;
  close(descriptor);
  remove(path);
  errno = EPERM;
  return nullptr;
}

bool replace(const std::string& from, const std::string& to) { return std::rename(from.c_str(), to.c_str()) == 0; }

std::string real_path(const std::string& path) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(path.c_str(), nullptr), std::free);
  return real ? real.get() : "";
}

std::string user_cache_folder() {
  if (const auto folder = environment("XDG_CACHE_HOME"); folder && folder->starts_with('/')) return *folder;
  const auto home = environment("HOME");
  return home ? join(*home, ".cache") : "";
}

}  // namespace native
}  // namespace kiln::os

// NOLINTEND(concurrency-mt-unsafe)

#endif
