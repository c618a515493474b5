#include <atomic>
#include <cstdlib>
#include <thread>

#include "runtime/device/resolve_target.h"
#include "tests/runtime/allocations.h"
#include "tests/runtime/fake_machine.h"
#include "tests/runtime/signatures.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

struct Features {
  bool scratch = false;
  bool tensor_map = false;
  std::uint32_t shared_bytes = 0;
  bool check = false;  ///< The entry takes the failure word last.
};

constexpr Bits kCheckCode = 77;

/// A kernel `fill(x: f32[R, L], gain: f32 = 2)`. Its entry takes [a map of x,] x, the scratch memory, L and the gain.
class FillSource final : public VariantSource {
 public:
  explicit FillSource(Features features) : features_(features) {}

  const Signature& signature() const override { return signature_; }

  std::shared_ptr<const Runnable> find(const Variant& /*variant*/, const SizeClass& sizes, Device device) override {
    ++requests;
    processors = sizes.processors;
    const ResolvedTarget resolved = resolve_target("", device);
    const CodeFormat format = resolved.ptx ? CodeFormat::Ptx : CodeFormat::Cubin;
    return open_device(device).load({resolved.target.name, format, "code", launch_plan()});
  }

  std::atomic<int> requests = 0;
  std::atomic<int> processors = 0;

 private:
  LaunchPlan launch_plan() const {
    LaunchPlan launch_plan;
    Formula& f = launch_plan.formula;
    const Expr rows = f.input({Input::Kind::Size, 0});
    const Expr length = f.input({Input::Kind::Size, 1});
    const Expr x = f.input({Input::Kind::Address, 0});
    const Expr scratch = f.apply(ScalarOp::Add, f.input({Input::Kind::Workspace}), f.integer(16));
    launch_plan.guards.push_back({f.apply(ScalarOp::Ne, DType::Bool, {length, f.integer(13)}), "13 is unlucky"});
    launch_plan.workspace_bytes = f.apply(ScalarOp::Mul, length, f.integer(features_.scratch ? 256 : 0));
    if (features_.scratch) launch_plan.steps.emplace_back(ClearStep{scratch, length});
    LaunchStep step{.entry = "fill",
                    .grid_x = f.apply(ScalarOp::CeilDiv, length, f.integer(64)),
                    .grid_y = rows,
                    .threads = 128,
                    .shared_bytes = features_.shared_bytes,
                    .arguments = {x, scratch, length, f.input({Input::Kind::Scalar, 1}, DType::F32)}};
    const Expr pitch = f.apply(ScalarOp::Mul, f.input({Input::Kind::Stride, 0, 0}), f.integer(4));
    if (features_.tensor_map) step.tensor_maps.push_back({4, x, {length, rows}, {pitch}, {32, 8}, 128});
    if (features_.check) {
      launch_plan.checks.push_back({kCheckCode, "the gain is negative"});
      step.arguments.push_back(f.input({Input::Kind::FailureWord}));
    }
    launch_plan.steps.emplace_back(step);
    return launch_plan;
  }

  Features features_;
  Signature signature_ = SignatureBuilder("fill").tensor("x", "f32", {"R", "L"}).scalar("gain", "f32", 2.0).signature;
};

template <typename T>
T parameter(const fake::Launch& launch, int index) {
  return *static_cast<const T*>(launch.parameters[index]);
}

class Launch : public OnFakeMachine {
 protected:
  Kernel make(Features features = {}) { return Kernel(source_ = std::make_shared<FillSource>(features)); }
  static View x(Device device = cuda(0), std::int64_t length = 100) { return at(4096, {3, length}).on(device); }
  static std::vector<std::string> take_log() { return std::exchange(fake::machine().log, {}); }

  std::shared_ptr<FillSource> source_;
  fake::Stream side_{"side"};
  LaunchOptions on_side_{.stream = &side_};
};

TEST_F(Launch, PassesTheRecipesValues) {
  int launches = 0;
  play({{"sm_90"}, {"gfx950"}}).on_launch = [&](const fake::Launch& launch) {
    ++launches;
    EXPECT_EQ(std::tuple(launch.grid_x, launch.grid_y, launch.threads, launch.shared_bytes),
              std::tuple(2U, 3U, 128U, 60000U));
    EXPECT_EQ(parameter<std::uint64_t>(launch, 0), 4096U);
    EXPECT_EQ(parameter<std::int64_t>(launch, 2), 100);
    EXPECT_EQ(parameter<float>(launch, 3), 0.25F);
  };
  const Kernel fill = make({.shared_bytes = 60000});
  fill(x(cuda(0)), 0.25);
  fill(arg("gain", 0.25F), x(hip(0)));
  const ScopedVariable older("KILN_ARCH", "compute_70");
  make({.shared_bytes = 60000})(x(), 0.25);
  EXPECT_EQ(launches, 3);
  EXPECT_EQ(source_->processors, 100);
}

TEST_F(Launch, DoesNothingForAnEmptyGridOrAFailedGuard) {
  play({{"sm_86"}});
  const Kernel fill = make({.scratch = true});
  fill(x(cuda(0), 0));
  EXPECT_EQ(error_of([&] { fill(x(cuda(0), 13)); }), "13 is unlucky");
  EXPECT_THAT(take_log(), IsEmpty());
  EXPECT_THAT(error_of([&] { fill(at(4096, {70000, 1}).on(cuda(0))); }), says("`fill`", "70000"));
  EXPECT_THAT(error_of([] { Kernel()(); }), says("empty"));
}

TEST_F(Launch, AGraphOfKilnsOwnFreesItsScratchMemory) {
  const fake::Machine& machine = play({{.arch = "sm_61", .has_pools = false}, {"gfx942"}});
  const Kernel fill = make({.scratch = true});
  for (const Device device : {cuda(0), hip(0)}) {
    const Stream stream(device);
    Graph graph = stream.capture([&] { stream.launch(fill, x(device)); });
    EXPECT_THAT(take_log(), ElementsAre("allocate"));
    stream.replay(graph);
    EXPECT_THAT(take_log(), testing::Contains(testing::StartsWith("launch fill on stream")));
    EXPECT_EQ(machine.memory.size(), 1U);
    graph = {};
    EXPECT_THAT(machine.memory, IsEmpty());
  }
}

TEST_F(Launch, PreparesFromShapesAloneAndNeverRunsOnThem) {
  const fake::Machine& machine = play({{"sm_86"}});
  const Kernel fill = make({.scratch = true});
  const View shape = placeholder(cuda(), DType::F32, {3, 100});
  EXPECT_EQ(fill.prepare(shape), 25600U);
  EXPECT_EQ(fill.prepare(at(0, {3, 100}).on(cuda())), 25600U);
  fill(x());
  EXPECT_EQ(std::pair(source_->requests.load(), machine.loads), std::pair(1, 1));
  EXPECT_THAT(error_of([&] { fill(shape); }), says("`x` is a placeholder"));
  EXPECT_THAT(error_of([&] { fill(slice(at(0, {4, 100}).on(cuda()), 0, 1, 4)); }), says("`x` is a placeholder"));
}

void fail_on_negative_gain(const fake::Launch& launch) {
  if (parameter<float>(launch, 3) < 0) *parameter<Bits*>(launch, 4) = kCheckCode;
}

TEST_F(Launch, AFailedCheckIsReportedByAnEventACopyToTheHostOrAReplay) {
  play({{"sm_86"}}).on_launch = fail_on_negative_gain;
  const Kernel checked = make({.check = true});
  const Stream stream(cuda());
  const Buffer result(cuda(), DType::F32, {});
  const Graph graph = stream.capture([&] { stream.clear(result); });
  float on_host = 0;
  for (const auto& wait : std::vector<std::function<void()>>{[&] { stream.record().synchronize(); },
                                                             [&] { stream.copy(view(&on_host, {}), result); },
                                                             [&] { stream.replay(graph); }}) {
    stream.launch(checked, x(), -1);
    EXPECT_THAT(error_of(wait), says("the gain is negative"));
    EXPECT_EQ(error_of(wait), "(no error)");
  }
}

TEST_F(Launch, AFailedCheckIsReportedOnceByTheNextLaunchOrWaitOnItsDevice) {
  play({{"sm_86"}, {"sm_86"}, {"gfx942"}}).on_launch = fail_on_negative_gain;
  const Kernel checked = make({.check = true});
  const Kernel plain = make();
  for (const Device device : {cuda(0), hip(0)}) {
    plain(x(device));
    checked(x(device));
    checked(x(device), -1);
    EXPECT_THAT(take_log(),
                ElementsAre("launch fill on default", "allocate", "launch fill on default", "launch fill on default"));
    plain(x(cuda(1)));
    synchronize(cuda(1));
    take_log();
    EXPECT_THAT(error_of([&] { plain(x(device)); }), says("the gain is negative", "earlier launch"));
    EXPECT_THAT(take_log(), ElementsAre("synchronize on default"));
    plain(x(device));

    checked(x(device), -1, on_side_);
    EXPECT_THAT(error_of([&] { synchronize(device, &side_); }), says("the gain is negative"));
    synchronize(device, &side_);
    take_log();
  }
}

TEST_F(Launch, AReplayedGraphReportsItsFailedCheck) {
  Bits* word = nullptr;
  play({{"sm_86"}}).on_launch = [&](const fake::Launch& launch) { word = parameter<Bits*>(launch, 4); };
  side_.is_capturing = true;
  make({.check = true})(x(), on_side_);
  source_ = nullptr;  // The graph outlives the kernel.
  for (int replay = 0; replay < 2; ++replay) {
    *word = kCheckCode;
    EXPECT_THAT(error_of([&] { make()(x(), on_side_); }), says("the gain is negative"));
  }
  EXPECT_THAT(take_log(), ElementsAre("allocate", "launch fill on side"));
}

TEST_F(Launch, AsksForEachVariantOnce) {
  const fake::Machine& machine = play({{"sm_86"}});
  const Kernel fill = make();
  for (int round = 0; round < 2; ++round) {
    for (int length = 180; length <= 192; length += 4) Kernel{fill}(x(cuda(0), length), length);
    EXPECT_EQ(source_->requests, 1);
  }
  for (int round = 0; round < 2; ++round) {
    for (int shift = 9; shift < 29; ++shift) fill(x(cuda(0), 1 << shift));
    fill(x(cuda(0), 191));
    fill(x(cuda(0), 192), LaunchOptions{.tf32 = true});
    EXPECT_EQ(source_->requests, 23);
  }
  EXPECT_EQ(machine.loads, 1);
}

TEST_F(Launch, AFailureIsNotRemembered) {
  fake::Machine& machine = play({{"sm_86"}});
  const Kernel fill = make({.scratch = true});
  machine.load_status = 2;
  EXPECT_THAT(error_of([&] { fill(x()); }), says("out of memory"));
  machine.load_status = 0;
  machine.launch_status = 701;
  EXPECT_THAT(error_of([&] { fill(x()); }), says("launch `fill` on cuda:0", "128 threads"));
  EXPECT_THAT(machine.memory, IsEmpty());
  EXPECT_THAT(fake::context_stack(), IsEmpty());
  machine.launch_status = 0;
  EXPECT_EQ(error_of([&] { fill(x()); }), "(no error)");
}

TEST_F(Launch, WhenWarmAllocatesNothing) {
  play({{"sm_90"}, {"gfx942"}}).keeps_log = false;
  const Kernel with_map = make({.tensor_map = true});
  const Kernel with_scratch = make({.scratch = true});
  const auto count = [&] {
    const std::int64_t before = allocations();
    with_map(x(), arg("gain", 3));
    with_scratch(x(hip(0)), on_side_);
    return allocations() - before;
  };
  EXPECT_GT(count(), 0);
  EXPECT_EQ(count(), 0);
}

TEST_F(Launch, EncodesATensorMapOnlyWhenItsShapeChanges) {
  fake::Machine& machine = play({{"sm_90"}});
  std::vector<std::uint64_t> seen;
  machine.on_launch = [&](const fake::Launch& launch) {
    const auto words = parameter<std::array<std::uint64_t, 16>>(launch, 0);
    seen = {words[0], words[1], words[2], words[3], words[4], words[5], words[9]};
  };
  const Kernel fill = make({.tensor_map = true});
  for (int i = 0; i < 3; ++i) fill(x());
  for (const std::uint64_t address : {4096, 8192, 4096}) {
    fill(at(address, x().extents).on(cuda(0)));
    EXPECT_EQ(seen[0], address);
  }
  EXPECT_EQ(machine.maps_encoded, 1);
  for (std::uint64_t i = 1; i < 2000; ++i) {
    const std::uint64_t address = 4096 * (1 + i % 7);
    const std::uint64_t pitch = 104 + 4 * (i % 300);
    fill(at(address, {3 + i % 2, 100}, {pitch, 1}).on(cuda(0)));
    ASSERT_THAT(seen, ElementsAre(address, 2, 3, 2, 100, 3 + i % 2, 4 * pitch));
  }
}

TEST_F(Launch, PutsEveryStepOnTheCallersStream) {
  play({{"sm_86"}});
  const Kernel fill = make({.scratch = true});
  for (const bool is_capturing : {true, false}) {
    side_.is_capturing = is_capturing;
    fill(x(), on_side_);
    EXPECT_THAT(take_log(), ElementsAre("allocate on side", "clear on side", "launch fill on side", "free on side"));
  }
}

TEST_F(Launch, WithNoPoolsRecyclesScratchThatIsSafe) {
  for (const Device device : {cuda(0), hip(0)}) {
    const fake::Machine& machine = play({{.arch = "sm_52", .has_pools = false}, {"gfx1100"}});
    const Kernel fill = make({.scratch = true});
    fake::Stream other{"other"};
    side_ = {.name = "side", .is_busy = true};
    EXPECT_EQ(fill.prepare(x(device), on_side_), 25600U);
    take_log();
    fill(x(device), on_side_);
    EXPECT_THAT(take_log(), ElementsAre("wait on side", "clear on side", "launch fill on side", "record on side"));
    fill(x(device), LaunchOptions{.stream = &other});
    EXPECT_EQ(machine.memory.size(), 2U);

    side_.is_busy = false;
    fill(x(device, 1000), on_side_);
    EXPECT_EQ(machine.memory.size(), 1U);

    take_log();
    side_.is_capturing = true;
    fill(x(device), on_side_);
    EXPECT_THAT(take_log(), ElementsAre("allocate", "clear on side", "launch fill on side"));
    fill(x(device, 4000), LaunchOptions{.stream = &other});
    EXPECT_FALSE(side_.is_invalidated);
    side_.is_capturing = false;
    fill(x(device, 16000), LaunchOptions{.stream = &other});
    EXPECT_EQ(machine.memory.size(), 2U);  // the graph keeps its own
  }
}

TEST_F(Launch, AfterPrepareOnlyLaunches) {
  fake::Machine& machine = play({{"sm_86"}});
  const Kernel fill = make({.scratch = true});
  on_side_.scratch_bytes = fill.prepare(x());
  const std::shared_ptr<void> scratch = open_device(cuda(0)).allocate(on_side_.scratch_bytes);
  on_side_.scratch = scratch.get();
  machine.on_launch = [&](const fake::Launch& launch) {
    EXPECT_EQ(parameter<char*>(launch, 1), static_cast<char*>(scratch.get()) + 16);
  };
  take_log();
  machine.load_status = 1;
  fill(x(), on_side_);
  EXPECT_THAT(take_log(), ElementsAre("clear on side", "launch fill on side"));
  EXPECT_THAT(error_of([&] { fill(x(cuda(0), 104), on_side_); }), says("needs 26624 bytes", "given 25600"));
  on_side_.scratch = static_cast<char*>(scratch.get()) + 8;
  EXPECT_THAT(error_of([&] { fill(x(), on_side_); }), says("multiple of 256"));
}

TEST_F(Launch, RunsWhereItsTensorsAreAndRestoresTheCallersDevice) {
  fake::Machine& machine = play({{"sm_120"}, {"sm_86"}, {"gfx1100"}, {"gfx942"}});
  std::vector<int> devices;
  machine.on_launch = [&](const fake::Launch& launch) { devices.push_back(launch.device); };
  fake::Context* const callers = machine.new_context(0);
  fake::context_stack() = {callers};
  const Kernel fill = make();
  fill(x(cuda(1)));
  fill(x(hip(1)));
  EXPECT_THAT(fake::context_stack(), ElementsAre(callers));
  EXPECT_EQ(fake::hip_device(), 0);
  std::thread([&] {
    fill(x(cuda(1)));
    EXPECT_THAT(fake::context_stack(), IsEmpty());
  }).join();
  EXPECT_THAT(devices, ElementsAre(1, 1, 1));
  EXPECT_FALSE(machine.primary_contexts.contains(0));
}

TEST_F(Launch, UsesTheCallersOwnContextEvenWhenItIsMadeAnew) {
  fake::Machine& machine = play({{"sm_86"}});
  const Kernel fill = make();
  fake::context_stack() = {machine.new_context(0)};
  fill(x());
  fake::context_stack().back()->id += 1000;
  fill(x());
  EXPECT_THAT(machine.primary_contexts, IsEmpty());
  fake::context_stack().clear();
  fill(x());
  EXPECT_EQ(machine.loads, 3);
  EXPECT_EQ(machine.questions_of_no_context, 0);
}

TEST_F(Launch, IsSafeFromManyThreads) {
  std::atomic<int> launches = 0;
  play({{"sm_90"}}).on_launch = [&](const fake::Launch& /*launch*/) { ++launches; };
  const Kernel fill = make({.scratch = true, .tensor_map = true});
  std::vector<std::thread> threads;
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&] {
      for (int i = 0; i < 120; ++i) fill(at(4096, {1 << (i % 12), 16 << (i / 12 % 5)}).on(cuda(0)));
    });
  }
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(launches, 960);
  EXPECT_EQ(source_->requests, 60);
}

TEST_F(Launch, WorksFromAStaticDestructor) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [this] {
    static struct Last {
      Kernel fill;
      ~Last() { fill(x()); }
    } last;
    play({{"sm_90"}});
    last.fill = make({.tensor_map = true});
    last.fill(x());
    std::exit(0);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}

#ifndef _WIN32
TEST_F(Launch, OnAnotherThreadDoesNotAbortAnExitThatShutsTheDriverDown) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto program = [this] {
    static std::atomic<bool> is_launching = false;
    static std::atomic<bool> is_shut_down = false;
    play({{"sm_86"}}).on_launch = [](const fake::Launch& /*launch*/) {
      is_launching = true;
      if (is_shut_down) fake::machine().launch_status = 4;
    };
    std::atexit([] {
      is_shut_down = true;
      std::this_thread::sleep_for(std::chrono::milliseconds(30));
    });
    std::thread([fill = make()] {
      while (true) fill(x());
    }).detach();
    while (!is_launching) std::this_thread::yield();
    std::exit(0);
  };
  EXPECT_EXIT(program(), testing::ExitedWithCode(0), "");
}
#endif

}  // namespace
}  // namespace kiln::test
