#include "runtime/device/gpu/driver.h"
#include "runtime/support/fail.h"
#include "runtime/support/os/files.h"

namespace kiln::driver {
namespace {

using api::Hip;

// A runtime that the application has loaded comes first: streams and memory belong to one copy of the library.
std::vector<std::string> library_names() {
  std::vector<std::string> names;
  for (const std::string& path : os::loaded_libraries()) {
    if (os::file_name_of(path).starts_with(os::kWindows ? "amdhip64" : "libamdhip64")) names.push_back(path);
  }
  std::vector<std::string> folders;
  for (const char* variable : {"ROCM_PATH", "HIP_PATH"}) {
    if (const auto root = os::environment(variable)) folders.push_back(os::join(*root, os::kWindows ? "bin" : "lib"));
  }
  folders.emplace_back();
  if (const auto root = os::environment("CONDA_PREFIX")) folders.push_back(os::join(*root, "lib"));
  if (!os::kWindows) folders.emplace_back("/opt/rocm/lib");

  constexpr std::array on_windows = {"amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"};
  constexpr std::array elsewhere = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"};
  for (const std::string& folder : folders) {
    for (const char* name : os::kWindows ? on_windows : elsewhere) names.push_back(os::join(folder, name));
    if (!os::kWindows) names.push_back(os::join(folder, "libamdhip64.so"));
  }
  return names;
}

class HipDriver final : public Driver {
 public:
  HipDriver() : Driver(DeviceKind::Hip) { start(library_names()); }

  Visit enter(int device) override {
    int current = 0;
    check(hip_.current_device(&current), "tell the current device");
    if (current == device) return {};
    check(hip_.set_device(device), "make a device current");
    return {.previous = current};
  }

  void leave(const Visit& visit) noexcept override { hip_.set_device(visit.previous); }

  std::string explain(api::Status status) const override {
    const char* name = hip_.error_name(status);
    return name != nullptr ? name : fmt::format("error {}", status);
  }

  void* load_module(const Image& image) override {
    void* module = nullptr;
    check(hip_.load_module(&module, image.code.data()), "load code for " + image.arch);
    return module;
  }

  // From ROCm 6.2 a query invalidates any capture that the event's stream has begun since, and reads that stream even
  // if it has been destroyed.
  bool is_over(void* event, void* stream) const override {
    if (stream == reinterpret_cast<void*>(Hip::kPerThreadStream)) return false;  // It may be another thread's.
    const bool is_default = reinterpret_cast<std::uintptr_t>(stream) <= Hip::kLegacyStream;
    int capturing = 0;
    if (const api::Status status = is_default ? 0 : calls.is_capturing(stream, &capturing); status != 0) {
      hip_.take_last_error();  // or the application would find it, and take it for its own
      return status == Hip::kStreamIsDestroyed;
    }
    return capturing == 0 && Driver::is_over(event, stream);
  }

  api::Status copy_rows(const RowCopy& copy, void* stream) override {
    require(hip_.copy_in_stream != nullptr && hip_.copy_rows_in_stream != nullptr, "hipMemcpy2DAsync");
    void* const to = reinterpret_cast<void*>(copy.to);
    const void* const from = reinterpret_cast<const void*>(copy.from);
    if (copy.rows == 1) return hip_.copy_in_stream(to, from, copy.row_bytes, Hip::kCopyByAddress, stream);
    return hip_.copy_rows_in_stream(to, copy.to_pitch, from, copy.from_pitch, copy.row_bytes, copy.rows,
                                    Hip::kCopyByAddress, stream);
  }

  api::Status copy(void* to, const void* from, std::size_t bytes) override {
    return hip_.copy(to, from, bytes, Hip::kCopyByAddress);
  }

  // Memory that is not coherent could keep a store in the GPU's cache.
  api::Status allocate_mapped(void** address, std::size_t bytes) override {
    require(hip_.allocate_on_host != nullptr, "hipHostMalloc");
    return hip_.allocate_on_host(address, bytes, Hip::kHostMapped | Hip::kHostCoherent);
  }

 private:
  void bind(const os::Library& library) override {
    bind_table(library, hip_);
    require(hip_.rocm6_properties != nullptr || hip_.rocm5_properties != nullptr, "hipGetDeviceProperties");
    int version = 0;  // major * 10,000,000 + minor * 100,000 + build
    hip_.runtime_version(&version);
    info.version = version / 10'000'000 * 1000 + version / 100'000 % 100 * 10;
  }

  DeviceInfo describe(int device) override {
    const bool is_rocm6 = hip_.rocm6_properties != nullptr;
    const Hip::PropertyOffsets& offsets = is_rocm6 ? Hip::kRocm6 : Hip::kRocm5;
    alignas(8) std::array<char, Hip::kRoomForProperties> properties = {};
    check((is_rocm6 ? hip_.rocm6_properties : hip_.rocm5_properties)(properties.data(), device), "describe a device");
    const auto integer = [&](std::size_t offset) { return load_scalar(DType::I32, &properties[offset]); };
    return {.name = properties.data(),
            .arch = &properties[offsets.arch],
            .processors = static_cast<int>(integer(offsets.processors)),
            .memory_bytes = load_scalar(DType::U64, &properties[offsets.memory_bytes]),
            .cache_bytes = integer(offsets.cache_bytes),
            .integrated = integer(offsets.integrated) != 0};
  }

  Hip hip_ = {};
};

}  // namespace

std::unique_ptr<Driver> open_hip() { return std::make_unique<HipDriver>(); }

}  // namespace kiln::driver
