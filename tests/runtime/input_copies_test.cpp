#include <numeric>
#include <random>

#include "runtime/launch/binding.h"
#include "tests/runtime/fake_machine.h"
#include "tests/runtime/signatures.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

std::vector<std::int16_t> elements_of(const BoundArgument& x) {
  std::vector<std::int16_t> elements;
  const auto* origin = reinterpret_cast<const std::int16_t*>(x.value);
  for (std::int64_t i = 0; i < x.extents[0]; ++i) {
    for (std::int64_t j = 0; j < x.extents[1]; ++j) {
      for (std::int64_t k = 0; k < x.extents[2]; ++k)
        elements.push_back(origin[i * x.strides[0] + j * x.strides[1] + k * x.strides[2]]);
    }
  }
  return elements;
}

/// A kernel `look(x: i16[A, B, C], out y: i16[N])`, whose code needs 256 bytes of scratch and shows its call.
class Looker final : public VariantSource, public Runnable, public std::enable_shared_from_this<Looker> {
 public:
  const Signature& signature() const override { return signature_; }
  std::shared_ptr<const Runnable> find(const Variant& /*variant*/, const SizeClass& /*sizes*/,
                                       Device /*device*/) override {
    return shared_from_this();
  }
  void run(const Call& call, const LaunchOptions& options) const override { look(call.arguments[0], options); }
  std::uint64_t prepare(const Call& /*call*/, const LaunchOptions& /*options*/) const override { return 256; }

  std::function<void(const BoundArgument&, const LaunchOptions&)> look;

 private:
  Signature signature_ =
      SignatureBuilder("look").tensor("x", "i16", {"A", "B", "C"}).tensor("y", "i16", {"N"}, Access::Out).signature;
};

class InputCopies : public OnFakeMachine {
 protected:
  InputCopies() { std::iota(memory_.begin(), memory_.end(), std::int16_t{0}); }

  /// The output is the input's element [0, 0, 0].
  std::vector<Argument> overlapping(Device device, const Dims& extents, const Dims& strides, int offset = 0) {
    std::int16_t* const origin = memory_.data() + memory_.size() / 2 + offset;
    return {view(origin, extents, strides).on(device), view(origin, {1}).on(device)};
  }

  std::vector<std::int16_t> memory_ = std::vector<std::int16_t>(1 << 15);
  std::shared_ptr<Looker> looker_ = std::make_shared<Looker>();
  Kernel kernel_{looker_};
};

TEST_F(InputCopies, HoldTheSameElementsAndKeepTheVariantsFacts) {
  play({{"sm_86"}, {"gfx942"}}).keeps_log = false;
  std::mt19937 random(1);
  const auto extent = [&] { return std::array{1, 2, 3, 8}[random() % 4]; };
  const auto stride = [&] { return std::array{0, 1, 1, 1, -1, 2, 3, -5, 8, 24, -24, 64, 200, 640}[random() % 14]; };
  for (int trial = 0; trial < 1500; ++trial) {
    const Device device = std::array{Device{}, cuda(), hip()}[trial % 3];
    const auto arguments =
        overlapping(device, {extent(), extent(), extent()}, {stride(), stride(), stride()}, trial % 2);
    const Binding binding = bind_arguments(looker_->signature(), arguments);
    const TensorFacts facts = binding.variant.tensors[0];
    bool has_run = false;
    looker_->look = [&](const BoundArgument& x, const LaunchOptions& /*options*/) {
      has_run = true;
      EXPECT_NE(x.value, binding.call.arguments[0].value);
      EXPECT_EQ(elements_of(x), elements_of(binding.call.arguments[0]));
      for (int axis = 0; axis < 3; ++axis) {
        const std::int64_t step = x.strides[axis];
        EXPECT_TRUE(axis == facts.unit_axis ? step == 1
                                            : facts.alignment == Alignment::Element || (step > 0 && step % 8 == 0));
      }
      EXPECT_TRUE(facts.alignment == Alignment::Element || x.value % kVectorBytes == 0);
    };
    kernel_.launch(arguments);
    ASSERT_TRUE(has_run && !HasFailure()) << trial;
  }
}

TEST_F(InputCopies, OfANarrowSliceCostWhatItHolds) {
  play({{"sm_86"}});
  for (const Device device : {Device{}, cuda()}) {
    const View slice = at(4096, {4, 1000, 8}, {1 << 28, 1 << 16, 1}, DType::I16).on(device);
    const LaunchOptions own_scratch{.scratch = memory_.data()};
    EXPECT_EQ(kernel_.prepare(slice, at(4096, {1}, {}, DType::I16).on(device), own_scratch), 64000U + 256);
  }
}

TEST_F(InputCopies, AreMadeInStreamOrderAndMayBeCaptured) {
  fake::Machine& machine = play({{"sm_86"}, {"gfx942"}});
  fake::Stream side{.name = "side", .is_capturing = true};
  looker_->look = [&](const BoundArgument& /*x*/, const LaunchOptions& options) { fake::note("run", options.stream); };
  kernel_.launch(overlapping(cuda(), {2, 3, 4}, {}), {.stream = &side});
  EXPECT_THAT(std::exchange(machine.log, {}),
              ElementsAre("allocate on side", "copy on side", "run on side", "free on side"));
  kernel_.prepare(overlapping(hip(), {2, 3, 4}, {}), {.stream = &side});
  kernel_.launch(overlapping(hip(), {2, 3, 4}, {}), {.stream = &side});
  EXPECT_THAT(machine.log, ElementsAre("allocate", "copy on side", "run on side"));
}

TEST_F(InputCopies, ComeFirstInTheCallersScratch) {
  fake::Machine& machine = play({{"sm_86"}});
  const auto arguments = overlapping(cuda(), {2, 3, 4}, {});
  const std::shared_ptr<void> scratch = open_device(cuda()).allocate(512);
  LaunchOptions options{.scratch = scratch.get(), .scratch_bytes = 511};
  EXPECT_EQ(kernel_.prepare(arguments, options), 512U);
  EXPECT_THAT(error_of([&] { kernel_.launch(arguments, options); }), says("needs 512 bytes"));

  machine.log.clear();
  options.scratch_bytes = 512;
  looker_->look = [&](const BoundArgument& x, const LaunchOptions& rest) {
    EXPECT_EQ(reinterpret_cast<void*>(x.value), scratch.get());
    EXPECT_EQ(rest.scratch, static_cast<std::byte*>(scratch.get()) + 256);
    EXPECT_EQ(rest.scratch_bytes, 256U);
  };
  kernel_.launch(arguments, options);
  EXPECT_THAT(machine.log, ElementsAre("copy on default"));
}

}  // namespace
}  // namespace kiln::test
