#ifdef _WIN32

#ifndef NOMINMAX
#define NOMINMAX
#endif
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
// These need <windows.h> first.
#include <io.h>
#include <psapi.h>
#include <shellapi.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "runtime/fail.h"
#include "runtime/os/files.h"
#include "runtime/os/native.h"
#include "runtime/os/os.h"

namespace kiln::os {
namespace {

constexpr DWORD kShareAll = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
constexpr DWORD kLongestPath = 32768;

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

/// Calls a function that fills a buffer and gives the length of the text.
template <typename Fill>
std::wstring text_from(const Fill& fill) {
  std::wstring text(kLongestPath, L'\0');
  const DWORD length = fill(text.data(), kLongestPath);
  text.resize(length < kLongestPath ? length : 0);
  return text;
}

std::wstring full_path(const std::string& path) {
  return text_from(
      [&](wchar_t* text, DWORD size) { return GetFullPathNameW(wide(path).c_str(), size, text, nullptr); });
}

/// In the form that lifts the limit of 260 characters, where that is needed.
std::wstring system_path(const std::string& path) {
  const std::wstring full = full_path(path);
  if (full.size() < MAX_PATH - 12 || full.starts_with(LR"(\\?\)")) return full;
  return full.starts_with(LR"(\\)") ? LR"(\\?\UNC\)" + full.substr(2) : LR"(\\?\)" + full;
}

std::string last_error() {
  const DWORD code = GetLastError();
  std::string message = narrow(text_from([&](wchar_t* text, DWORD size) {
    return FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, nullptr, code, 0, text, size - 1,
                          nullptr);
  }));
  message.erase(message.find_last_not_of(".\r\n ") + 1);
  return message.empty() ? fmt::format("error {}", code) : message;
}

std::string path_of(HMODULE module) {
  return narrow(text_from([&](wchar_t* text, DWORD size) { return GetModuleFileNameW(module, text, size); }));
}

/// The first library that the one at `path` imports and that cannot be found; empty if there is none.
std::string missing_dependency(const std::string& path) {
  const HMODULE module = LoadLibraryExW(system_path(path).c_str(), nullptr, DONT_RESOLVE_DLL_REFERENCES);
  if (module == nullptr) return {};
  const auto* base = reinterpret_cast<const char*>(module);
  const auto* headers =
      reinterpret_cast<const IMAGE_NT_HEADERS*>(base + reinterpret_cast<const IMAGE_DOS_HEADER*>(base)->e_lfanew);
  const DWORD table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
  std::string missing;
  for (const auto* entry = reinterpret_cast<const IMAGE_IMPORT_DESCRIPTOR*>(base + table);
       table != 0 && entry->Name != 0 && missing.empty(); ++entry) {
    const std::string name = base + entry->Name;
    if (status(join(folder_of(path), name))) continue;
    const HMODULE found = LoadLibraryExW(wide(name).c_str(), nullptr, LOAD_LIBRARY_AS_DATAFILE);
    if (found != nullptr) FreeLibrary(found);
    if (found == nullptr && !name.starts_with("api-ms-")) missing = name;
  }
  FreeLibrary(module);
  return missing;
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
  for (const HMODULE module : modules) paths.push_back(path_of(module));
  return paths;
}

std::optional<Library> Library::open(const std::string& path, std::string& problem) {
  DWORD mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode);  // no dialog box
  const bool is_bare = folder_of(path).empty();
  const HMODULE module = is_bare ? LoadLibraryExW(wide(path).c_str(), nullptr, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS)
                                 : LoadLibraryExW(system_path(path).c_str(), nullptr, LOAD_WITH_ALTERED_SEARCH_PATH);
  if (module == nullptr) {
    problem = fmt::format("{}: {}", path, last_error());
    const std::string missing = is_bare ? "" : missing_dependency(path);
    if (!missing.empty()) problem = fmt::format("{} needs {}, which was not found", path, missing);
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
  constexpr std::int64_t ticks_to_1970 = 116'444'736'000'000'000;  // of 100 ns, from 1601
  const auto ticks = std::int64_t{facts.ftLastWriteTime.dwHighDateTime} << 32 | facts.ftLastWriteTime.dwLowDateTime;
  return FileStatus{.is_folder = (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0,
                    .bytes = std::uint64_t{facts.nFileSizeHigh} << 32 | facts.nFileSizeLow,
                    .modified = (ticks - ticks_to_1970) * 100};
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  WIN32_FIND_DATAW entry;
  const HANDLE search = FindFirstFileW(system_path(join(folder, "*")).c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) return names;
  do {
    std::string name = narrow(entry.cFileName);
    if (name != "." && name != "..") names.push_back(std::move(name));
  } while (FindNextFileW(search, &entry));
  FindClose(search);
  std::ranges::sort(names);
  return names;
}

bool can_write_in(const std::string& folder) { return status(folder).value_or(FileStatus{}).is_folder; }

bool remove(const std::string& path) {
  const std::wstring name = system_path(path);
  return DeleteFileW(name.c_str()) || RemoveDirectoryW(name.c_str());
}

bool touch(const std::string& path) {
  const HANDLE file =
      CreateFileW(system_path(path).c_str(), FILE_WRITE_ATTRIBUTES, kShareAll, nullptr, OPEN_EXISTING, 0, nullptr);
  if (file == INVALID_HANDLE_VALUE) return false;
  FILETIME now;
  GetSystemTimeAsFileTime(&now);
  const bool touched = SetFileTime(file, nullptr, nullptr, &now);
  CloseHandle(file);
  return touched;
}

FileLock::FileLock(const std::string& path)
    : handle_(reinterpret_cast<std::intptr_t>(CreateFileW(system_path(path).c_str(), GENERIC_READ | GENERIC_WRITE,
                                                          kShareAll, nullptr, OPEN_ALWAYS, 0, nullptr))) {
  if (as_handle(handle_) == INVALID_HANDLE_VALUE) fail("cannot open {}: {}", path, last_error());
}

FileLock::~FileLock() {
  UnlockFile(as_handle(handle_), 0, 0, 1, 0);
  CloseHandle(as_handle(handle_));
}

bool FileLock::try_lock() {
  OVERLAPPED start = {};
  if (LockFileEx(as_handle(handle_), LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY, 0, 1, 0, &start)) return true;
  if (GetLastError() != ERROR_LOCK_VIOLATION) fail("cannot lock a file: {}", last_error());
  return false;
}

namespace native {

std::FILE* open(const std::string& path, const char* mode) {
  return _wfopen(system_path(path).c_str(), (wide(mode) + L'N').c_str());
}

bool make_folder(const std::string& path) {
  if (CreateDirectoryW(system_path(path).c_str(), nullptr)) return true;
  const bool lacks_parent = GetLastError() == ERROR_PATH_NOT_FOUND;
  const std::optional<FileStatus> existing = status(path);
  errno = existing ? EEXIST : lacks_parent ? ENOENT : EACCES;
  return existing && existing->is_folder;
}

// A file cannot be replaced while a reader or a virus scanner has it open, and those do not keep it long.
bool replace(const std::string& from, const std::string& to) {
  for (DWORD milliseconds = 1; milliseconds <= 64; milliseconds *= 2) {
    if (MoveFileExW(system_path(from).c_str(), system_path(to).c_str(), MOVEFILE_REPLACE_EXISTING)) return true;
    Sleep(milliseconds);
  }
  errno = EACCES;
  return false;
}

std::string real_path(const std::string& path) { return status(path) ? narrow(full_path(path)) : ""; }

std::string user_cache_folder() { return environment("LOCALAPPDATA").value_or(""); }

}  // namespace native
}  // namespace kiln::os

#endif
