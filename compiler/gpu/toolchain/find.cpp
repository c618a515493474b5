#include "compiler/gpu/toolchain/find.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <mutex>

#include "runtime/support/immortal.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "runtime/support/os/process.h"

namespace kiln::vendor {
namespace {

using Paths = std::vector<std::string>;

constexpr int kNewestNvrtc = 15;
constexpr int kOldestNvrtc = 11;

/// The entries of `folder` whose names start with `prefix`, last first, which is mostly newest first.
Paths entries_starting(const std::string& folder, std::string_view prefix) {
  Paths paths;
  for (const std::string& name : os::list_folder(folder)) {
    if (name.starts_with(prefix)) paths.insert(paths.begin(), os::join(folder, name));
  }
  return paths;
}

Paths existing(const std::string& folder, const Paths& names) {
  Paths paths;
  for (const std::string& name : names) {
    if (std::string path = os::join(folder, name); os::status(path)) paths.push_back(std::move(path));
  }
  return paths;
}

Paths dlls_starting(const std::string& folder, std::string_view prefix) {
  Paths paths = entries_starting(folder, prefix);
  std::erase_if(paths, [](const std::string& path) { return !path.ends_with(".dll") || path.ends_with(".alt.dll"); });
  return paths;
}

// Names are tried one by one where they can be, since listing a system's library folder is slow.
Paths compilers_in(TargetKind vendor, const std::string& folder) {
  if (!os::status(folder)) return {};
  if (vendor == TargetKind::Hip) {
    return os::kWindows ? dlls_starting(folder, "hiprtc0")
                        : existing(folder, {"libhiprtc.so.7", "libhiprtc.so.6", "libhiprtc.so"});
  }
  return os::kWindows ? dlls_starting(folder, "nvrtc64_")
                      : existing(folder, {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2", "libnvrtc.so"});
}

/// From `libnvrtc.so.12.9.86` or `nvrtc64_120_0.dll`.
int major_version_of(std::string_view name) {
  for (const std::string_view before : {".so.", "nvrtc64_"}) {
    const std::size_t position = name.find(before);
    if (position == std::string_view::npos) continue;
    const std::string_view digits = name.substr(position + before.size(), 2);
    int major = 0;
    std::from_chars(digits.data(), digits.data() + digits.size(), major);
    return major;
  }
  return 0;
}

class Search {
 public:
  explicit Search(TargetKind vendor) : vendor_(vendor), is_nvidia_(vendor == TargetKind::Cuda) {}

  std::vector<LibraryFile> run() {
    const char* variable = variable_for(vendor_);
    for (const std::string& path : os::environment_paths(variable)) {
      const std::optional<os::FileStatus> status = os::status(path);
      status && status->is_folder ? in_folder(path, variable) : add(path, variable);
    }
    if (!os::environment(variable)) {
      beside_the_application();
      where_variables_say();
      in_python_packages();
      in_usual_places();
    }
    return std::move(found_);
  }

 private:
  void add(const std::string& path, const std::string& origin) {
    LibraryFile file{.path = os::canonical(path), .origin = origin};
    if (std::ranges::count(found_, file.path, &LibraryFile::path) != 0) return;
    file.major = major_version_of(os::file_name_of(file.path));
    file.bytes = os::status(file.path).value_or(os::FileStatus{}).bytes;
    if (!is_nvidia_ && file.bytes != 0) {
      for (const std::string& comgr : companions_of(vendor_, file)) {
        file.bytes += os::status(comgr).value_or(os::FileStatus{}).bytes;
      }
    }
    found_.push_back(std::move(file));
  }

  void in_folder(const std::string& folder, const std::string& origin) {
    for (const std::string& path : compilers_in(vendor_, folder)) add(path, origin);
  }

  void under_root(const std::string& root, const std::string& origin) {
    const Paths folders = os::kWindows ? Paths{"bin", "bin/x64", "Library/bin"} : Paths{"lib64", "lib"};
    for (const std::string& folder : folders) in_folder(os::join(root, folder), origin);
  }

  void in_site_packages(const std::string& site) {
    if (!os::status(site)) return;
    const Paths folders = !is_nvidia_    ? Paths{"torch/lib", "_rocm_sdk_core/lib", "_rocm_sdk_core/bin"}
                          : os::kWindows ? Paths{"nvidia/cu13/bin/x86_64", "nvidia/cuda_nvrtc/bin", "torch/lib"}
                                         : Paths{"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"};
    for (const std::string& folder : folders) in_folder(os::join(site, folder), "pip");
  }

  void under_python_prefix(const std::string& prefix) {
    if (std::ranges::count(prefixes_, prefix) != 0) return;
    prefixes_.push_back(prefix);
    if (os::kWindows) return in_site_packages(os::join(prefix, "Lib/site-packages"));
    for (const std::string& python : entries_starting(os::join(prefix, "lib"), "python3")) {
      for (const char* site : {"site-packages", "dist-packages"}) in_site_packages(os::join(python, site));
    }
  }

  void beside_the_application() {
    for (const std::string& module : {os::executable_path(), os::module_path(&kNewestNvrtc)}) {
      if (module.empty()) continue;
      const std::string folder = os::folder_of(os::canonical(module));
      in_folder(folder, "beside the application");
      in_folder(os::join(folder, "../lib"), "beside the application");
      // Kiln may itself be in a Python package, or in a folder of one.
      for (const char* site : {"..", "../.."}) in_site_packages(os::join(folder, site));
    }
  }

  void where_variables_say() {
    for (const char* variable : is_nvidia_ ? std::array{"CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"}
                                           : std::array{"ROCM_PATH", "HIP_PATH", "CONDA_PREFIX"}) {
      if (const auto root = os::environment(variable)) under_root(*root, variable);
    }
    const char* loader_path = os::kWindows ? "PATH" : "LD_LIBRARY_PATH";
    for (const std::string& folder : os::environment_paths(loader_path)) in_folder(folder, loader_path);
    if (const auto tool = on_path(is_nvidia_ ? "nvcc" : "hipcc")) {
      under_root(os::folder_of(os::folder_of(os::canonical(*tool))), "the toolkit on PATH");
    }
  }

  void in_python_packages() {
    for (const std::string& site : os::environment_paths("PYTHONPATH")) in_site_packages(site);
    for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
      if (const auto prefix = os::environment(variable)) under_python_prefix(*prefix);
    }
    if (const auto python = on_path(os::kWindows ? "python" : "python3")) {
      const std::string folder = os::folder_of(*python);
      const std::string parent = os::folder_of(folder);
      under_python_prefix(parent);
      if (os::kWindows) under_python_prefix(folder);
      if (os::file_name_of(folder) != "shims") return;
      for (const std::string& version : entries_starting(os::join(parent, "versions"), ""))
        under_python_prefix(version);
    }
  }

  void in_usual_places() {
    if (os::kWindows) return;
    if (const auto home = os::environment("HOME")) under_python_prefix(os::join(*home, ".local"));
    under_python_prefix("/usr/local");
    const std::string toolkit = is_nvidia_ ? "cuda" : "rocm";
    for (const char* parent : {"/usr/local", "/opt"}) {
      under_root(os::join(parent, toolkit), "the toolkit");
      for (const std::string& root : entries_starting(parent, toolkit + "-")) {
        const char first = os::file_name_of(root)[toolkit.size() + 1];
        if (first >= '0' && first <= '9') under_root(root, "the toolkit");
      }
    }
    for (const char* folder :
         {"/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"}) {
      in_folder(folder, "the system");
    }
  }

  static std::optional<std::string> on_path(std::string program) {
    if (os::kWindows) program += ".exe";
    for (const std::string& folder : os::environment_paths("PATH")) {
      if (std::string path = os::join(folder, program); os::status(path)) return path;
    }
    return std::nullopt;
  }

  TargetKind vendor_;
  bool is_nvidia_;
  std::vector<LibraryFile> found_;
  Paths prefixes_;
};

}  // namespace

const char* variable_for(TargetKind vendor) { return vendor == TargetKind::Cuda ? "KILN_NVRTC" : "KILN_HIPRTC"; }

std::vector<LibraryFile> find_compilers(TargetKind vendor) {
  struct Searches {
    os::Mutex mutex;
    std::map<std::string, std::vector<LibraryFile>> by_setting;
  };
  Searches& searches = immortal([] { return Searches(); });

  std::string setting(name_of(vendor));
  for (const char* variable : {variable_for(vendor), "CUDA_HOME", "CUDA_PATH", "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX",
                               "VIRTUAL_ENV", "PYTHONPATH", "LD_LIBRARY_PATH", "PATH"}) {
    setting += '\n' + os::environment(variable).value_or("");
  }
  const std::scoped_lock lock(searches.mutex);
  const auto [entry, is_new] = searches.by_setting.try_emplace(setting);
  if (is_new) entry->second = Search(vendor).run();
  return entry->second;
}

std::vector<std::string> companions_of(TargetKind vendor, const LibraryFile& compiler) {
  const std::string folder = os::folder_of(compiler.path);
  if (vendor == TargetKind::Hip) {
    Paths found = os::kWindows ? dlls_starting(folder, "amd_comgr")
                               : existing(folder, {"libamd_comgr.so.3", "libamd_comgr.so.2", "libamd_comgr.so"});
    found.resize(std::min<std::size_t>(found.size(), 1));
    return found;
  }
  Paths names;
  for (int major = kOldestNvrtc; major <= kNewestNvrtc; ++major) {
    for (int minor = 0; minor <= 9 && (compiler.major == 0 || compiler.major == major); ++minor) {
      names.push_back(os::kWindows ? fmt::format("nvrtc-builtins64_{}{}.dll", major, minor)
                                   : fmt::format("libnvrtc-builtins.so.{}.{}", major, minor));
    }
  }
  return existing(folder, names);
}

}  // namespace kiln::vendor
