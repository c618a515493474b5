#include "runtime/store/records.h"

#include "runtime/store/schema.h"
#include "runtime/store/validate.h"
#include "runtime/support/os/files.h"

namespace kiln::store {

template <>
struct Schema<ImageEntry> {
  static void fields(auto& archive, auto& v) {
    archive(v.name, v.signature, v.variant, v.notes, v.image);
    archive.since(2, "spills", v.spills);
  }
};

template <>
struct Schema<ChoiceEntry> {
  static void fields(auto& archive, auto& v) {
    archive(v.name, v.signature, v.variant, v.sizes, v.setup, v.image);
    archive.since(2, "edition", v.edition);
  }
};

template <>
struct Schema<Setting> {
  static void fields(auto& archive, auto& v) { archive(v.name, v.value); }
};

template <>
struct Schema<TuningEntry> {
  static void fields(auto& archive, auto& v) {
    archive(v.name, v.signature, v.variant, v.sizes, v.target);
    if constexpr (std::is_same_v<decltype(archive), Reader&>) {
      if (archive.version() == 1) {
        std::string text;
        archive(text);
        v.winner = tuning_of_version_one(text, v.signature.constants.size());
        return;
      }
    }
    archive(v.winner.candidate, v.winner.schedule);
  }
};

template <>
struct Schema<BundledKernel::File> {
  static void fields(auto& archive, auto& v) { archive(v.name, v.text); }
};

template <>
struct Schema<BundledKernel::Use> {
  static void fields(auto& archive, auto& v) { archive(v.variant, v.sizes, v.notes, v.image); }
};

template <>
struct Schema<BundledKernel> {
  static void fields(auto& archive, auto& v) { archive(v.signature, v.program, v.sources, v.images, v.uses); }
};

template <>
struct Schema<BundleContents> {
  static void fields(auto& archive, auto& v) { archive(v.maker, v.kernels); }
};

namespace {

constexpr std::uint32_t kVersion = 2;
constexpr Format kImageFormat = {"KILNIMG\n", kVersion, "image entry"};
constexpr Format kChoiceFormat = {"KILNCHO\n", kVersion, "choice entry"};
constexpr Format kTuningFormat = {"KILNTUN\n", kVersion, "tuning entry"};
constexpr Format kBundleFormat = {"KILNBDL\n", kVersion, "bundle"};

template <typename T>
std::string write(const Format& format, const T& value) {
  return seal(format, Writer::write(Writer::Purpose::File, value));
}

template <typename T>
T read(const Format& format, std::string_view file) {
  Reader reader(unseal(format, file));
  T value;
  reader(value);
  if (!reader.done()) damaged("it has bytes left over");
  return value;
}

template <typename Entry>
Entry read_for_size_class(const Format& format, std::string_view file) {
  auto entry = read<Entry>(format, file);
  validate(entry.signature);
  validate(entry.variant, entry.signature);
  validate(entry.sizes, entry.signature);
  return entry;
}

void validate_kernel(const BundledKernel& kernel) {
  validate(kernel.signature);
  for (const Image& image : kernel.images) validate(image.launch_plan, kernel.signature);
  for (const BundledKernel::Use& use : kernel.uses) {
    validate(use.variant, kernel.signature);
    validate(use.sizes, kernel.signature);
    if (use.image >= kernel.images.size()) damaged("it names an image that is not there");
  }
}

}  // namespace

std::string encode(const ImageEntry& entry) { return write(kImageFormat, entry); }
std::string encode(const ChoiceEntry& entry) { return write(kChoiceFormat, entry); }
std::string encode(const TuningEntry& entry) { return write(kTuningFormat, entry); }
std::string encode(const BundleContents& bundle) { return write(kBundleFormat, bundle); }

ImageEntry decode_image_entry(std::string_view file) {
  auto entry = read<ImageEntry>(kImageFormat, file);
  validate(entry.signature);
  validate(entry.variant, entry.signature);
  validate(entry.image.launch_plan, entry.signature);
  return entry;
}

ChoiceEntry decode_choice_entry(std::string_view file) { return read_for_size_class<ChoiceEntry>(kChoiceFormat, file); }
TuningEntry decode_tuning_entry(std::string_view file) { return read_for_size_class<TuningEntry>(kTuningFormat, file); }

BundleContents decode_bundle(std::string_view file) {
  auto bundle = read<BundleContents>(kBundleFormat, file);
  for (const BundledKernel& kernel : bundle.kernels) validate_kernel(kernel);
  return bundle;
}

bool is_bundle(const std::string& path) {
  if (path.ends_with(".kbundle")) return true;
  // A pipe has no size, so none of it is used up here.
  const std::optional<os::FileStatus> status = os::status(path);
  const std::string_view magic = kBundleFormat.magic;
  return status && !status->is_folder && status->bytes >= magic.size() && os::read_file(path, magic.size()) == magic;
}

std::string key_bytes(const Signature& signature) { return Writer::write(Writer::Purpose::Key, signature); }
std::string key_bytes(const Variant& variant) { return Writer::write(Writer::Purpose::Key, variant); }
std::string key_bytes(const SizeClass& sizes) { return Writer::write(Writer::Purpose::Key, sizes); }
std::string key_bytes(const Image& image) { return Writer::write(Writer::Purpose::Key, image); }
std::string key_bytes(const std::vector<std::string>& parts) { return Writer::write(Writer::Purpose::Key, parts); }

}  // namespace kiln::store
