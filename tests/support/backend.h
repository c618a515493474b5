#pragma once

// Runs Kiln text on host tensors, through any back end.

#include <gtest/gtest.h>
#include <kiln/kernel.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tests/support/host_tensor.h"

namespace kiln::test {

/// An argument of a call: a `HostTensor`, or whatever makes an `Argument`.
struct Given {
  std::optional<HostTensor> tensor;
  Argument argument;

  Given(const HostTensor& tensor) : tensor(tensor) {}  // NOLINT(google-explicit-constructor)
  template <std::convertible_to<Argument> T>
  Given(const T& value) : argument(value) {}  // NOLINT(google-explicit-constructor)
};

/// A back end is `interpreter`, `cpu`, `gpu` (the live one, for the target in `KILN_ARCH` if that is set), or a GPU
/// target, which is simulated. After an `@` may come a schedule to force, as in `sm_90a@warps=8 stages=3`.
/// `KILN_TEST_BACKENDS`, a list with commas, takes the place of the usual ones.
std::vector<std::string> backends();

bool is_live_gpu(const std::string& backend);

/// Why this machine cannot run `backend`, if it cannot.
std::optional<std::string> why_unavailable(const std::string& backend);

/// `program` is text or `lib:NAME`. Returns when the results are in the tensors, and fails the test if anything was
/// stored between or around their elements.
void run_on(const std::string& backend, const std::string& program, const std::vector<Given>& arguments,
            const LaunchOptions& options = {}, const std::string& kernel = "");

/// The fixture of a suite that runs on every back end:
///
///     using Scans = BackendTest;
///     KILN_ON_EVERY_BACKEND(Scans);
///     TEST_P(Scans, AddUp) { run("kernel k(...) {...}", {x, y}); }
///
/// `--gtest_filter='*/cpu'` then picks one.
class BackendTest : public testing::TestWithParam<std::string> {
 public:
  static std::string label_of(const testing::TestParamInfo<std::string>& info);

 protected:
  void SetUp() override {
    if (const std::optional<std::string> reason = why_unavailable(GetParam())) GTEST_SKIP() << *reason;
  }

  static void run(const std::string& program, const std::vector<Given>& arguments, const LaunchOptions& options = {}) {
    run_on(GetParam(), program, arguments, options);
  }

  /// The message of the `Error` that the call throws.
  static std::string refusal(const std::string& program, const std::vector<Given>& arguments,
                             const LaunchOptions& options = {});
};

#define KILN_ON_EVERY_BACKEND(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, testing::ValuesIn(::kiln::test::backends()), ::kiln::test::BackendTest::label_of)

}  // namespace kiln::test
