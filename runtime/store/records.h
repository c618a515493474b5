#pragma once

// What is stored: cache entries and bundles. docs/formats.md gives the bytes. Every `decode_` function throws `Error`,
// with a message that goes after the file's name, unless its result is whole and valid.

#include <string>
#include <string_view>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/abi/signature.h"
#include "runtime/abi/variant.h"
#include "runtime/store/tuning.h"

namespace kiln::store {

/// A cache entry that holds code.
struct ImageEntry {
  std::string name;  ///< its own, so that it cannot be taken for another
  Signature signature;
  Variant variant;
  std::string notes;  ///< for people: the candidate, the schedule, the compiler and its report
  Image image;
  std::vector<int> spills;  ///< bytes in each thread, by `parallel`
};

/// A cache entry that says which image was chosen for a size class.
struct ChoiceEntry {
  std::string name;
  Signature signature;
  Variant variant;
  SizeClass sizes;
  std::string setup;    ///< a digest of the target, the compilers and their options
  std::string image;    ///< the name of an `ImageEntry`
  std::string edition;  ///< a digest of the program's whole text and of Kiln's own sources
};

/// A cache entry that holds the winner of a search. It is tied to no compiler, so it outlives the images.
struct TuningEntry {
  std::string name;
  Signature signature;
  Variant variant;
  SizeClass sizes;
  std::string target;  ///< as `-arch` takes it
  Tuning winner;
};

struct BundledKernel {
  struct File {
    std::string name;
    std::string text;
  };
  struct Use {
    Variant variant;
    SizeClass sizes;
    std::string notes;
    std::uint32_t image = 0;  ///< an index into `images`
  };

  Signature signature;
  std::string program;        ///< `lib:NAME`, or a file's name without its folder
  std::vector<File> sources;  ///< as `Program::files`; none if they were left out
  std::vector<Image> images;
  std::vector<Use> uses;
};

struct BundleContents {
  std::string maker;  ///< `Kiln 0.1.0`
  std::vector<BundledKernel> kernels;
};

std::string encode(const ImageEntry& entry);
std::string encode(const ChoiceEntry& entry);
std::string encode(const TuningEntry& entry);
std::string encode(const BundleContents& bundle);

ImageEntry decode_image_entry(std::string_view file);
ChoiceEntry decode_choice_entry(std::string_view file);
TuningEntry decode_tuning_entry(std::string_view file);
BundleContents decode_bundle(std::string_view file);

/// Whether the file at `path` is meant as a bundle, by its first bytes or its extension.
bool is_bundle(const std::string& path);

/// Bytes that are equal for equal values and differ for different ones, to make keys of. Every release gives
/// the same.
std::string key_bytes(const Signature& signature);
std::string key_bytes(const Variant& variant);
std::string key_bytes(const SizeClass& sizes);
std::string key_bytes(const Image& image);
std::string key_bytes(const std::vector<std::string>& parts);

}  // namespace kiln::store
