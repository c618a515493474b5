// A call that is like an earlier one skips the checks, and must still do and refuse just what a first call does.

#include <gtest/gtest.h>

#include <random>

#include "runtime/launch/binding.h"
#include "runtime/launch/variant_source.h"
#include "tests/runtime/signatures.h"

namespace kiln::test {
namespace {

using Words = std::vector<std::int64_t>;

/// Notes all that its code is told, and all that was assumed when the code was chosen.
class Recorder final : public VariantSource {
 public:
  const Signature& signature() const override { return signature_; }

  std::shared_ptr<const Runnable> find(const Variant& variant, const SizeClass& /*sizes*/, Device /*device*/) override {
    return std::make_shared<Code>(*this, variant);
  }

  bool runs_in_place(const Variant& /*variant*/, const SizeClass& /*sizes*/, Device /*device*/) override {
    return true;
  }

  Variant variant;
  Words words;
  int recalled = 0;

 private:
  struct Code final : Runnable {
    Code(Recorder& recorder, Variant variant) : recorder(recorder), variant(std::move(variant)) {}

    void run(const Call& call, const LaunchOptions& /*options*/) const override {
      recorder.variant = variant;
      recorder.recalled += call.known != nullptr ? 1 : 0;
      recorder.words = {call.sizes[0], static_cast<std::int64_t>(call.arguments[3].value)};
      for (const BoundArgument& tensor : std::span(call.arguments).first(3)) {
        recorder.words.insert(recorder.words.end(),
                              {static_cast<std::int64_t>(tensor.value), tensor.extents[0], tensor.strides[0]});
      }
    }

    Recorder& recorder;
    Variant variant;
  };

  Signature signature_ = SignatureBuilder("axpy")
                             .constant("TILE", std::int64_t{8})
                             .tensor("x", "f32", {"N"})
                             .tensor("z?", "f32", {"N"})
                             .tensor("y", "f32", {"N"}, Access::Out)
                             .scalar("a", "i8", std::int64_t{1})
                             .signature;
};

std::string outcome_of(const Kernel& kernel, std::span<const Argument> arguments, const LaunchOptions& options) {
  try {
    kernel.launch(arguments, options);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(RecentCalls, DoWhatAFirstCallDoes) {
  std::mt19937 generator(1);
  const auto seldom = [&] { return generator() % 16 == 0; };
  // An input that overlaps the output is copied, so the memory must be real.
  alignas(256) std::array<std::byte, 1024> memory = {};
  alignas(256) std::array<std::byte, 512> scratch = {};
  const std::uint64_t origin = reinterpret_cast<std::uintptr_t>(memory.data()) + 256;
  const auto tensor = [&] {
    const std::uint64_t address = seldom() ? generator() % 2 * 2 : origin + generator() % 24 * (seldom() ? 4 : 16);
    View view = at(address, {seldom() ? generator() % 2 : 8}, seldom() ? Dims{seldom() ? 2 : -1} : Dims{});
    view.writable = !seldom();
    return view;
  };
  const auto seasoned = std::make_shared<Recorder>();
  const Kernel kernel(seasoned);
  for (int round = 0; round < 20000; ++round) {
    std::vector<Argument> arguments = {tensor(), seldom() ? Argument(absent) : tensor(), tensor()};
    if (seldom()) arguments.push_back(arg(seldom() ? "b" : seldom() ? "TILE" : "a", seldom() ? 300 : 3));
    if (seldom()) arguments = {arg("y", arguments[0]), arg("x", arguments[2])};
    const LaunchOptions options{.tf32 = seldom(), .scratch = scratch.data(), .scratch_bytes = scratch.size()};

    const auto fresh = std::make_shared<Recorder>();
    const std::string expected = outcome_of(Kernel(fresh), arguments, options);
    ASSERT_EQ(outcome_of(kernel, arguments, options), expected) << round;
    if (!expected.empty()) continue;
    ASSERT_EQ(seasoned->words, fresh->words) << round;
    ASSERT_TRUE(seasoned->variant == fresh->variant) << round;
  }
  EXPECT_GT(seasoned->recalled, 2000);
}

}  // namespace
}  // namespace kiln::test
