#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <kiln/error.h>

#include <string>

#include "runtime/store/records.h"

namespace kiln::test {

/// A new folder, removed with all that is in it.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::string operator/(std::string_view name) const { return path_ + "/" + std::string(name); }

 private:
  std::string path_;
};

/// Matches a function that throws an `Error` whose message holds each of the texts.
template <typename... Texts>
auto fails_with(const Texts&... texts) {
  return testing::ThrowsMessage<Error>(testing::AllOf(testing::HasSubstr(texts)...));
}

/// Every stored field has a value here that is not its default. The code is not real.
store::BundleContents sample_bundle();
store::ImageEntry sample_image_entry();
store::ChoiceEntry sample_choice_entry();

}  // namespace kiln::test
