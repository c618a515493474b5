#ifdef _WIN32

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
// These need <windows.h> first.
#include <fcntl.h>
#include <io.h>
#include <psapi.h>
#include <shellapi.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstddef>
#include <memory>

#include "runtime/support/fail.h"
#include "runtime/support/os/child.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"
#include "runtime/support/os/os.h"

namespace kiln::os {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr DWORD kLongestPath = 32768;

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): each call is given the size
std::wstring wide(std::string_view text) {
  const int size = static_cast<int>(text.size());
  std::wstring result(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, nullptr, 0), L'\0');
  MultiByteToWideChar(CP_UTF8, 0, text.data(), size, result.data(), static_cast<int>(result.size()));
  return result;
}

std::string narrow(std::wstring_view text) {
  const int size = static_cast<int>(text.size());
  std::string result(WideCharToMultiByte(CP_UTF8, 0, text.data(), size, nullptr, 0, nullptr, nullptr), '\0');
  WideCharToMultiByte(CP_UTF8, 0, text.data(), size, result.data(), static_cast<int>(result.size()), nullptr, nullptr);
  return result;
}
// NOLINTEND(bugprone-suspicious-stringview-data-usage)

/// Calls a function that fills a buffer and gives the length of the text, or no less than the size if it needs more.
template <typename Fill>
std::wstring text_from(const Fill& fill) {
  for (const DWORD size : {DWORD{512}, kLongestPath}) {
    std::wstring text(size, L'\0');
    if (const DWORD length = fill(text.data(), size); length < size) return text.erase(length);
  }
  return {};
}

std::wstring full_path(const std::string& path) {
  return text_from(
      [&](wchar_t* text, DWORD size) { return GetFullPathNameW(wide(path).c_str(), size, text, nullptr); });
}

/// In the form that lifts the limit of 260 characters, where that is needed.
std::wstring system_path(const std::string& path) {
  std::wstring full = full_path(path);
  if (full.size() < MAX_PATH - 12 || full.starts_with(LR"(\\?\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC\)" + full.substr(2) : LR"(\\?\)" + full;
}

// Windows keeps readers and writers out of what is locked, so the lock is on a byte that no file reaches.
constexpr DWORD kLockOffsetHigh = DWORD{1} << 30;

/// An open file or folder. With no access, it only serves to ask about the file.
class Handle {
 public:
  Handle(const std::string& path, DWORD access)
      : handle_(CreateFileW(system_path(path).c_str(), access, kShareAll, nullptr, OPEN_EXISTING,
                            FILE_FLAG_BACKUP_SEMANTICS, nullptr)) {}
  ~Handle() {
    if (is_open()) CloseHandle(handle_);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  bool is_open() const { return handle_ != INVALID_HANDLE_VALUE; }
  HANDLE get() const { return handle_; }

 private:
  HANDLE handle_;
};

std::string last_error() {
  const DWORD code = GetLastError();
  std::string message = narrow(text_from([&](wchar_t* text, DWORD size) {
    return FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0, text, size - 1,
                          nullptr);
  }));
  message.erase(message.find_last_not_of(".\r\n ") + 1);
  if (const std::size_t name = message.find("%1"); name != std::string::npos) message.replace(name, 2, "it");
  return message.empty() ? fmt::format("error {}", code) : message;
}

bool is_folder(const std::string& path) { return status(path).value_or(FileStatus{}).is_folder; }

int errno_for(DWORD code) {
  switch (code) {
    case ERROR_FILE_NOT_FOUND:
    case ERROR_PATH_NOT_FOUND:
    case ERROR_INVALID_DRIVE:
    case ERROR_BAD_NETPATH:
    case ERROR_BAD_NET_NAME: return ENOENT;
    case ERROR_INVALID_NAME:
    case ERROR_BAD_PATHNAME: return EINVAL;
    case ERROR_FILENAME_EXCED_RANGE: return ENAMETOOLONG;
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL: return ENOSPC;
    case ERROR_WRITE_PROTECT: return EROFS;
    case ERROR_SHARING_VIOLATION: return EBUSY;
    case ERROR_ACCESS_DENIED: return EACCES;
    default: return EIO;
  }
}

/// Takes either of the two structures that describe a file.
template <typename Facts>
FileStatus status_from(const Facts& facts) {
  constexpr std::int64_t ticks_to_1970 = 116'444'736'000'000'000;  // of 100 ns, from 1601
  const auto ticks = std::int64_t{facts.ftLastWriteTime.dwHighDateTime} << 32 | facts.ftLastWriteTime.dwLowDateTime;
  return {.is_folder = (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0,
          .bytes = std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
          .modified = (ticks - ticks_to_1970) * 100};
}

/// Renames as POSIX does, over a file that Kiln's readers hold open. NTFS can since Windows 10 1607, whose names for
/// these things older headers lack.
bool rename_over_open_file(const std::string& from, const std::wstring& to) {
  constexpr auto file_rename_info_ex = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD replace_with_posix_semantics = 3;
  struct Request {
    DWORD flags;
    HANDLE root;
    DWORD name_bytes;
    wchar_t name[kLongestPath + 1];
  };
  static_assert(offsetof(Request, name) == offsetof(FILE_RENAME_INFO, FileName));
  const auto request = std::make_unique<Request>();
  request->flags = replace_with_posix_semantics;
  request->name_bytes = static_cast<DWORD>(to.copy(request->name, kLongestPath) * sizeof(wchar_t));
  const Handle file(from, DELETE);
  return file.is_open() && SetFileInformationByHandle(file.get(), file_rename_info_ex, request.get(), sizeof(Request));
}

std::string path_of(HMODULE module) {
  return narrow(text_from([&](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); }));
}

/// The names of the libraries that the one at `path` needs. None of its code is run.
std::vector<std::string> imports_of(const std::string& path) {
  HMODULE module = LoadLibraryExW(system_path(path).c_str(), nullptr, LOAD_LIBRARY_AS_IMAGE_RESOURCE);
  if (module == nullptr) return {};
  // The low bits of such a handle say how the file is mapped.
  const auto* base = reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(module) & ~std::uintptr_t{3});
  const auto& header =
      reinterpret_cast<const IMAGE_NT_HEADERS*>(base + reinterpret_cast<const IMAGE_DOS_HEADER*>(base)->e_lfanew)
          ->OptionalHeader;
  const DWORD table = header.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  std::vector<std::string> names;
  if (header.Magic == IMAGE_NT_OPTIONAL_HDR_MAGIC && table != 0) {
    for (const auto* entry = reinterpret_cast<const IMAGE_IMPORT_DESCRIPTOR*>(base + table); entry->Name != 0; ++entry)
      names.emplace_back(base + entry->Name);
  }
  FreeLibrary(module);
  return names;
}

bool system_finds(const std::string& library) {
  if (library.starts_with("api-ms-") || library.starts_with("ext-ms-")) return true;  // These are not files.
  HMODULE module = LoadLibraryExW(wide(library).c_str(), nullptr, LOAD_LIBRARY_AS_DATAFILE);
  return module != nullptr && FreeLibrary(module);
}

/// Windows does not say which library it could not find. This follows those that lie beside the one at `path`.
std::optional<std::string> missing_dependency(const std::string& path) {
  std::vector<std::string> reached = {path};
  for (std::size_t i = 0; i < reached.size(); ++i) {
    for (const std::string& name : imports_of(reached[i])) {
      const std::string sibling = join(folder_of(path), name);
      if (std::ranges::count(reached, sibling) != 0) continue;
      if (status(sibling)) {
        reached.push_back(sibling);
      } else if (!system_finds(name)) {
        return fmt::format("{} needs {}, which was not found", reached[i], name);
      }
    }
  }
  return std::nullopt;
}

// `_wfopen` would keep others from renaming or removing the file, and would let additions overwrite one another.
std::FILE* open_file(const std::string& path, const char* mode, SECURITY_ATTRIBUTES* security) {
  const DWORD access = *mode == 'r' ? GENERIC_READ : *mode == 'w' ? GENERIC_WRITE : FILE_APPEND_DATA;
  const DWORD creation = *mode == 'r' ? OPEN_EXISTING : *mode == 'w' ? CREATE_ALWAYS : OPEN_ALWAYS;
  const std::wstring name = system_path(path);
  HANDLE handle = CreateFileW(name.c_str(), access, kShareAll, security, creation, FILE_ATTRIBUTE_NORMAL, nullptr);
  if (handle == INVALID_HANDLE_VALUE) {
    const DWORD code = GetLastError();
    errno = is_folder(path) ? EISDIR : errno_for(code);
    return nullptr;
  }
  const int descriptor = _open_osfhandle(reinterpret_cast<std::intptr_t>(handle), _O_NOINHERIT);
  std::FILE* file = descriptor < 0 ? nullptr : _fdopen(descriptor, mode);
  if (file == nullptr) descriptor < 0 ? CloseHandle(handle) : _close(descriptor);
  return file;
}

HANDLE as_handle(std::intptr_t handle) { return reinterpret_cast<HANDLE>(handle); }

}  // namespace

std::optional<std::string> environment(const char* name) {
  const std::wstring value =
      text_from([&](wchar_t* text, DWORD size) { return GetEnvironmentVariableW(wide(name).c_str(), text, size); });
  if (value.empty()) return std::nullopt;
  return narrow(value);
}

void set_environment(const char* name, const std::string& value) {
  SetEnvironmentVariableW(wide(name).c_str(), value.empty() ? nullptr : wide(value).c_str());
}

std::vector<std::string> arguments(int argc, char** argv) {
  int count = 0;
  wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
  if (words == nullptr) return {argv, argv + argc};
  std::vector<std::string> result;
  for (int i = 0; i < count; ++i) result.push_back(narrow(words[i]));
  LocalFree(words);
  return result;
}

int processors() {
  DWORD_PTR mine = 0;
  DWORD_PTR all = 0;
  if (GetProcessAffinityMask(GetCurrentProcess(), &mine, &all) && mine != 0 && mine != all) return std::popcount(mine);
  return std::max(1, static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS)));
}

std::int64_t process_id() { return GetCurrentProcessId(); }

bool standard_error_is_terminal() { return _isatty(_fileno(stderr)) != 0; }

ChildResult run_child(const std::vector<std::string>& command, std::chrono::seconds limit) {
  std::wstring line;
  for (const std::string& word : command) {
    ensure(word.find('"') == std::string::npos && !word.ends_with('\\'), "quotes around a word keep it whole");
    line += L'"' + wide(word) + L"\" ";
  }
  SECURITY_ATTRIBUTES inherited{sizeof inherited, nullptr, TRUE};
  HANDLE source = nullptr;
  STARTUPINFOW start{.cb = sizeof start, .dwFlags = STARTF_USESTDHANDLES};
  if (!CreatePipe(&source, &start.hStdOutput, &inherited, 0)) fail("cannot make a pipe: {}", last_error());
  start.hStdError = start.hStdOutput;
  PROCESS_INFORMATION child{};
  if (!CreateProcessW(nullptr, line.data(), nullptr, nullptr, TRUE, 0, nullptr, nullptr, &start, &child))
    fail("cannot start {}: {}", command[0], last_error());
  CloseHandle(start.hStdOutput);

  ChildResult result;
  const auto deadline = std::chrono::steady_clock::now() + limit;
  while (!result.status && std::chrono::steady_clock::now() < deadline) {
    DWORD status = 0;
    if (WaitForSingleObject(child.hProcess, 20) == WAIT_OBJECT_0 && GetExitCodeProcess(child.hProcess, &status))
      result.status = static_cast<int>(status);
    for (DWORD count = 0; PeekNamedPipe(source, nullptr, 0, nullptr, &count, nullptr) && count > 0;) {
      std::string bytes(count, '\0');
      if (ReadFile(source, bytes.data(), count, &count, nullptr)) result.output.append(bytes, 0, count);
    }
  }
  if (!result.status) TerminateProcess(child.hProcess, 1);
  for (HANDLE handle : {source, child.hThread, child.hProcess}) CloseHandle(handle);
  return result;
}

std::string executable_path() { return path_of(nullptr); }

std::string module_path(const void* address) {
  HMODULE module = nullptr;
  const DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
  return GetModuleHandleExW(flags, static_cast<LPCWSTR>(address), &module) ? path_of(module) : "";
}

std::vector<std::string> loaded_libraries() {
  std::vector<HMODULE> modules(4096);
  DWORD bytes = 0;
  K32EnumProcessModules(GetCurrentProcess(), modules.data(), static_cast<DWORD>(modules.size() * sizeof(HMODULE)),
                        &bytes);
  modules.resize(std::min(modules.size(), bytes / sizeof(HMODULE)));
  std::vector<std::string> paths;
  for (HMODULE module : modules) paths.push_back(path_of(module));
  return paths;
}

std::optional<Library> Library::open(const std::string& path, std::string& problem) {
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // no dialog box
  const bool is_bare = folder_of(path).empty();
  HMODULE module = is_bare ? LoadLibraryExW(wide(path).c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
                           : LoadLibraryExW(system_path(path).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (module == nullptr) {
    const bool lacks_a_file = GetLastError() == ERROR_MOD_NOT_FOUND;
    problem = fmt::format("{}: {}", path, last_error());
    if (lacks_a_file && !is_bare) problem = missing_dependency(path).value_or(problem);
  }
  SetThreadErrorMode(mode, nullptr);
  if (module == nullptr) return std::nullopt;
  return Library(module);
}

void* Library::find(const char* symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol));
}

ExecutableMemory::ExecutableMemory(std::string_view code) : size_(std::max<std::size_t>(code.size(), 1)) {
  void* pages = VirtualAlloc(nullptr, size_, MEM_COMMIT | MEM_RESERVE, PAGE_READWRITE);
  if (pages == nullptr) fail("cannot map {} bytes for code: {}", size_, last_error());
  std::ranges::copy(code, static_cast<char*>(pages));
  DWORD before = 0;
  if (!VirtualProtect(pages, size_, PAGE_EXECUTE_READ, &before)) {
    const std::string cause = last_error();
    VirtualFree(pages, 0, MEM_RELEASE);
    fail("this system does not let the process run code that it has loaded itself: {}", cause);
  }
  FlushInstructionCache(GetCurrentProcess(), pages, size_);
  data_ = static_cast<std::byte*>(pages);
}

ExecutableMemory::~ExecutableMemory() { VirtualFree(data_, 0, MEM_RELEASE); }

std::string temporary_folder() {
  return folder_of(narrow(text_from([](wchar_t* text, DWORD size) { return GetTempPathW(size, text); })));
}

std::optional<FileStatus> status(const std::string& path) {
  WIN32_FILE_ATTRIBUTE_DATA facts;
  if (!GetFileAttributesExW(system_path(path).c_str(), GetFileExInfoStandard, &facts)) return std::nullopt;
  if ((facts.dwFileAttributes & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return status_from(facts);
  const Handle target(path, 0);
  BY_HANDLE_FILE_INFORMATION target_facts;
  if (!target.is_open() || !GetFileInformationByHandle(target.get(), &target_facts)) return std::nullopt;
  return status_from(target_facts);
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  WIN32_FIND_DATAW entry;
  HANDLE search = FindFirstFileW(system_path(join(folder, "*")).c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) return names;
  do {
    std::string name = narrow(entry.cFileName);
    if (name != "." && name != "..") names.push_back(std::move(name));
  } while (FindNextFileW(search, &entry));
  FindClose(search);
  std::ranges::sort(names);
  return names;
}

bool can_write_in(const std::string& folder) { return is_folder(folder) && Handle(folder, FILE_ADD_FILE).is_open(); }

bool remove(const std::string& path) {
  const std::wstring name = system_path(path);
  return DeleteFileW(name.c_str()) || RemoveDirectoryW(name.c_str());
}

bool touch(const std::string& path) {
  const Handle file(path, FILE_WRITE_ATTRIBUTES);
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  return file.is_open() && SetFileTime(file.get(), nullptr, nullptr, &now);
}

FileLock::FileLock(const std::string& path)
    : handle_(reinterpret_cast<std::intptr_t>(CreateFileW(system_path(path).c_str(), GENERIC_READ | GENERIC_WRITE,
                                                          kShareAll, nullptr, OPEN_ALWAYS, 0, nullptr))) {
  if (as_handle(handle_) == INVALID_HANDLE_VALUE) fail("cannot open {}: {}", path, last_error());
}

FileLock::~FileLock() {
  UnlockFile(as_handle(handle_), 0, kLockOffsetHigh, 1, 0);
  CloseHandle(as_handle(handle_));
}

bool FileLock::try_lock() {
  OVERLAPPED start = {};
  start.OffsetHigh = kLockOffsetHigh;
  if (LockFileEx(as_handle(handle_), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &start)) return true;
  if (GetLastError() != ERROR_LOCK_VIOLATION) fail("cannot lock a file: {}", last_error());
  return false;
}

namespace native {

std::FILE* open(const std::string& path, const char* mode) { return open_file(path, mode, nullptr); }

bool can_write(const std::string& path) {
  const DWORD attributes = GetFileAttributesW(system_path(path).c_str());
  errno = EACCES;
  return attributes == INVALID_FILE_ATTRIBUTES || (attributes & FILE_ATTRIBUTE_READONLY) == 0;
}

std::FILE* create_like(const std::string& path, const std::string& model) {
  const std::wstring name = system_path(model);
  DWORD bytes = 0;
  GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &bytes);
  std::vector<char> descriptor(bytes);
  if (bytes == 0 || !GetFileSecurityW(name.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), bytes, &bytes)) {
    errno = EPERM;
    return nullptr;
  }
  SECURITY_ATTRIBUTES security = {sizeof security, descriptor.data(), FALSE};
  return open_file(path, "wb", &security);
}

bool make_folder(const std::string& path) {
  const std::wstring name = system_path(path);
  if (CreateDirectoryW(name.c_str(), nullptr)) return true;
  const DWORD code = GetLastError();
  const std::optional<FileStatus> existing = status(path);
  errno = existing ? EEXIST : errno_for(code);
  return existing && existing->is_folder;
}

// Where an open file cannot be replaced, this waits: readers and virus scanners do not keep one long.
bool replace(const std::string& from, const std::string& to) {
  constexpr DWORD longest_pause = 512;
  const std::wstring source = system_path(from);
  const std::wstring target = system_path(to);
  for (DWORD pause = 1;; pause *= 2) {
    if (MoveFileExW(source.c_str(), target.c_str(), MOVEFILE_REPLACE_EXISTING)) return true;
    const DWORD code = GetLastError();
    const int error = is_folder(to) ? EISDIR : errno_for(code);
    const bool may_be_open = error == EACCES || error == EBUSY;
    if (may_be_open && rename_over_open_file(from, target)) return true;
    if (!may_be_open || pause > longest_pause) {
      errno = error;
      return false;
    }
    Sleep(pause);
  }
}

std::string real_path(const std::string& path) {
  if (!status(path)) return {};
  const Handle file(path, 0);
  const std::string real = narrow(
      text_from([&](wchar_t* text, DWORD size) { return GetFinalPathNameByHandleW(file.get(), text, size, 0); }));
  if (real.starts_with(R"(\\?\UNC\)")) return R"(\\)" + real.substr(8);
  return real.starts_with(R"(\\?\)") ? real.substr(4) : narrow(full_path(path));  // Not every file system can tell.
}

std::string user_cache_folder() { return environment("LOCALAPPDATA").value_or(""); }

}  // namespace native
}  // namespace kiln::os

#endif
