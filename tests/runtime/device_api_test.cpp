// The public views, buffers, streams, events and graphs, on the CPU and on the fake GPUs.

#include <kiln/runtime.h>

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/runtime/fake_machine.h"
#include "tests/runtime/signatures.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr std::array kEveryKind = {Device(), cuda(), hip()};

/// Of each element, in row-major order. A fake GPU's memory is the host's.
std::vector<int*> addresses_of(const View& tensor) {
  std::int64_t count = 1;
  for (const std::int64_t extent : tensor.extents) count *= extent;
  std::vector<int*> addresses;
  for (std::int64_t position = 0; position < count; ++position) {
    std::int64_t offset = tensor.strides.size() == 0 ? position : 0;
    std::int64_t rest = position;
    for (int axis = tensor.strides.size() - 1; axis >= 0; rest /= tensor.extents[axis--])
      offset += rest % tensor.extents[axis] * tensor.strides[axis];
    addresses.push_back(static_cast<int*>(const_cast<void*>(tensor.data)) + offset);
  }
  return addresses;
}

std::vector<int> elements_of(const View& tensor) {
  std::vector<int> elements;
  for (const int* address : addresses_of(tensor)) elements.push_back(*address);
  return elements;
}

Buffer counting(Device device, int count, int first = 0) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return {device, view(values.data(), {count})};
}

/// A view of `memory` whose axes nest in any order and direction, with or without gaps.
View random_view(std::mt19937& random, const View& memory, const std::vector<int>& extents) {
  std::vector<int> order(extents.size());
  std::iota(order.begin(), order.end(), 0);
  if (random() % 2 == 0) std::ranges::shuffle(order, random);
  std::vector<std::int64_t> strides(extents.size());
  std::int64_t stride = 1;
  std::int64_t offset = random() % 3;
  for (auto axis = order.rbegin(); axis != order.rend(); stride *= std::max(1, extents[*axis++])) {
    if (random() % 4 == 0) stride += 1;
    strides[*axis] = random() % 5 == 0 ? -stride : stride;
    if (strides[*axis] < 0) offset += stride * std::max(0, extents[*axis] - 1);
  }
  return view(static_cast<int*>(const_cast<void*>(memory.data)) + offset, extents, strides).on(memory.device);
}

std::vector<int> random_extents(std::mt19937& random) {
  std::vector<int> extents(random() % 5);
  for (int& extent : extents) extent = random() % 40 == 0 ? 0 : 1 + static_cast<int>(random() % 4);
  return extents;
}

TEST(Views, SliceSelectAndTranspose) {
  const Buffer memory = counting({}, 12);
  const View matrix = reshape(memory, {3, -1});
  EXPECT_THAT(elements_of(slice(matrix, -1, 1, 4, 2)), ElementsAre(1, 3, 5, 7, 9, 11));
  EXPECT_THAT(elements_of(transpose(slice(matrix, 0, 1, 3))), ElementsAre(4, 8, 5, 9, 6, 10, 7, 11));
  EXPECT_THAT(elements_of(select(select(matrix, 1, 2), 0, 1)), ElementsAre(6));
  EXPECT_THAT(elements_of(slice(matrix, 0, 3, 3)), IsEmpty());
  EXPECT_THAT(elements_of(slice(matrix, 0, 1, 3, INT64_MAX)), ElementsAre(4, 5, 6, 7));
  const int constant = 0;
  EXPECT_FALSE(reshape(view(&constant, {}), {1, 1}).writable);

  EXPECT_THAT(error_of([&] { slice(matrix, 2, 0, 1); }), says("[3, 4] has no axis 2"));
  EXPECT_THAT(error_of([&] { slice(matrix, 1, 2, 5); }), says("2..5", "[3, 4]"));
  EXPECT_THAT(error_of([&] { slice(matrix, 1, 0, 1, 0); }), says("step"));
  EXPECT_THAT(error_of([&] { select(matrix, 0, 3); }), says("3 is not an index"));
  EXPECT_THAT(error_of([&] { transpose(memory); }), says("no axis -2"));
  EXPECT_THAT(error_of([&] { reshape(matrix, {5, -1}); }), says("12 elements", "[5, -1]"));
  EXPECT_THAT(error_of([&] { reshape(matrix, {-1, -1}); }), says("negative"));
  EXPECT_THAT(error_of([&] { reshape(matrix, {INT64_MAX, 4}); }), says("larger than any memory"));
  EXPECT_THAT(error_of([&] { reshape(transpose(matrix), {12}); }), says("strides [1, 4]", "copy"));
}

TEST(Views, ReshapeSucceedsJustWhenSomeStridesFit) {
  std::mt19937 random(1);
  const Buffer memory = counting({}, 1024);
  int strided = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    const View tensor = random_view(random, memory, random_extents(random));
    const std::vector<int> elements = elements_of(tensor);
    if (elements.empty()) continue;
    std::vector<int> extents;
    std::vector<int> strides;  // the only ones that could fit
    for (int step = 1, left = std::ssize(elements); left > 1;) {
      int extent = extents.size() >= 6 ? left : 1 + static_cast<int>(random() % 8);
      while (left % extent != 0) --extent;
      extents.insert(extents.begin(), extent);
      strides.insert(strides.begin(), elements[step] - elements[0]);
      step *= extent;
      left /= extent;
    }
    View guess = tensor;
    guess.extents = extents;
    guess.strides = strides;
    if (addresses_of(guess) == addresses_of(tensor)) {
      ASSERT_EQ(elements_of(reshape(tensor, extents)), elements);
      ++strided;
    } else {
      ASSERT_THAT(error_of([&] { reshape(tensor, extents); }), says("has no view"));
    }
  }
  EXPECT_GT(strided, 1000);
}

class DeviceApiTest : public OnFakeMachine {
 protected:
  fake::Machine& machine_ = play({{"sm_86"}, {"sm_35"}, {"gfx942"}});
};

TEST_F(DeviceApiTest, ListsTheSupportedGpusAndThenTheCpu) {
  std::vector<std::string> listed;
  for (const DeviceInfo& info : devices()) listed.push_back(to_string(info.device) + " " + info.arch);
  EXPECT_THAT(listed, ElementsAre("cuda:0 sm_86", "hip:0 gfx942", "cpu cpu"));
  EXPECT_EQ(default_device(), cuda());
  const ScopedVariable amd("KILN_ARCH", "gfx942");
  EXPECT_EQ(default_device(), hip());
  EXPECT_THAT(error_of([] { Stream(hip(1)).synchronize(); }), says("no device hip:1"));
}

TEST_F(DeviceApiTest, ABufferHoldsZerosAndGoesWithItsLastCopy) {
  for (const Device device : kEveryKind) {
    Buffer first(device, DType::I32, {2, 2});
    const Buffer second = first;
    first = {};
    EXPECT_THAT(elements_of(second), ElementsAre(0, 0, 0, 0));
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(second.address()) % 256, 0U);
    EXPECT_THAT(elements_of(Buffer(device, DType::I32, {0, 5})), IsEmpty());
  }
  EXPECT_THAT(machine_.memory, IsEmpty());
  EXPECT_EQ(machine_.live_handles, 0);
  EXPECT_THAT(fake::context_stack(), IsEmpty());
  EXPECT_THAT(error_of([] { Buffer(cuda(), DType::F32, {1 << 30}); }), says("out of memory", "cuda:0"));
  EXPECT_THAT(error_of([] { Buffer({}, DType::F32, {-1}); }), says("negative"));
  EXPECT_THAT(error_of([] { Buffer({}, DType::F32, {1 << 30, 1 << 30, 16}); }), says("larger than any memory"));
}

TEST_F(DeviceApiTest, CopiesAndClearsJustTheElementsWhateverTheStrides) {
  machine_.keeps_log = false;
  std::mt19937 random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<int> extents = random_extents(random);
    const Buffer target = counting(kEveryKind[random() % 3], 600, 1);
    const Buffer source = random() % 4 == 0 ? target : counting(kEveryKind[random() % 3], 600, 1000);
    const View to = random_view(random, target, extents);
    View from = random_view(random, source, extents);
    if (random() % 10 == 0) from.strides = std::vector<int>(extents.size());  // a broadcast
    const Stream stream(random() % 2 == 0 ? to.device : from.device);
    const bool clears = stream.device() == to.device && random() % 5 == 0;

    std::vector<int> expected = elements_of(target);
    const std::vector<int> values = elements_of(from);
    const std::vector<int*> places = addresses_of(to);
    for (std::size_t i = 0; i < places.size(); ++i)
      expected[places[i] - static_cast<int*>(target.address())] = clears ? 0 : values[i];
    const auto work = [&] { clears ? stream.clear(to) : stream.copy(to, from); };
    const bool can_be_captured = std::ranges::all_of(
        std::array{to.device, from.device}, [&](Device side) { return side == stream.device() || side == Device(); });
    if (can_be_captured && random() % 2 == 0) {
      stream.replay(stream.capture(work));
    } else {
      work();
    }
    ASSERT_EQ(elements_of(target), expected) << "trial " << trial;
  }
}

TEST_F(DeviceApiTest, CopiesFourBitElementsAsTheirBytes) {
  const std::array<std::uint8_t, 6> bytes = {1, 2, 3, 4, 5, 6};
  std::array<std::uint8_t, 4> back = {};
  const Buffer buffer(cuda(), DType::U4, {2, 4});
  const Stream stream(cuda());
  stream.copy(buffer, slice(view(bytes.data(), DType::U4, {2, 6}), 1, 2, 6));
  stream.copy(view(back.data(), DType::U4, {2, 4}), buffer);
  stream.synchronize();
  EXPECT_THAT(back, ElementsAre(2, 3, 5, 6));
}

TEST_F(DeviceApiTest, ACopyTakesFewCallsToTheDriver) {
  const Stream stream(cuda());
  const Buffer host = counting({}, 1 << 16);
  const Buffer first(cuda(), DType::I32, {1 << 16});
  const Buffer second(cuda(), DType::I32, {1 << 16});
  const auto cube = [](const View& flat) { return reshape(flat, {64, 32, 32}); };
  const auto calls = [&](const View& to, const View& from) {
    machine_.log.clear();
    stream.copy(to, from);
    EXPECT_EQ(elements_of(to), elements_of(from));
    return machine_.log;
  };
  const auto copy_and_wait = ElementsAre("copy on stream0", "synchronize on stream0");
  EXPECT_THAT(calls(cube(first), transpose(cube(host))), copy_and_wait);
  EXPECT_THAT(calls(cube(host), transpose(cube(first))), copy_and_wait);
  EXPECT_THAT(calls(slice(cube(second), 2, 0, 8), slice(cube(first), 2, 8, 16)), ElementsAre("copy on stream0"));
  View reversed = select(first, 0, (1 << 16) - 1);
  reversed.extents = first.extents;
  reversed.strides = {-1};
  EXPECT_EQ(calls(second, reversed).size(), 4U);
  EXPECT_THAT(calls(first, first), IsEmpty());
  EXPECT_THAT(calls(Buffer({}, DType::I32, {1 << 16}), host), ElementsAre("synchronize on stream0"));
}

TEST_F(DeviceApiTest, RefusesACopyThatCannotBeRight) {
  const Buffer four = counting(cuda(), 4);
  const std::array<int, 4> constants = {};
  EXPECT_THAT(error_of([&] { copy(four, counting({}, 5)); }), says("[4]", "[5]"));
  EXPECT_THAT(error_of([&] { copy(four, Buffer({}, DType::F32, {4})); }), says("f32", "i32"));
  EXPECT_THAT(error_of([&] { copy(view(constants.data(), {4}), four); }), says("read-only"));
  EXPECT_THAT(error_of([&] { copy(at(4096, {4}, {0}, DType::I32), four); }), says("overlap"));
  EXPECT_THAT(error_of([&] { copy(four, placeholder({}, DType::I32, {4})); }), says("placeholder"));
  EXPECT_THAT(error_of([&] { Stream(hip()).copy(four, counting({}, 4)); }), says("hip:0", "from cpu to cuda:0"));
  EXPECT_THAT(error_of([&] { Stream(Device()).clear(four); }), says("cannot clear", "cuda:0"));
}

TEST_F(DeviceApiTest, EventsOrderStreamsAndTimeThem) {
  for (const Device device : {cuda(), hip()}) {
    const Stream first(device);
    const Stream second(device);
    fake::Stream& played = *static_cast<fake::Stream*>(first.handle());
    const Event start = first.record();
    second.wait(start);
    EXPECT_EQ(machine_.log.back(), "wait on " + machine_.streams.back().name);
    played.is_busy = true;
    EXPECT_FALSE(start.is_done());
    played.is_busy = false;
    EXPECT_TRUE(start.is_done());
    EXPECT_DOUBLE_EQ(second.record().seconds_since(start), 2e-3);
    EXPECT_THAT(error_of([&] { Stream(Device()).record().seconds_since(start); }), says("different clocks"));
  }
  fake::Stream own{"own"};
  Stream::borrow(cuda(), &own).synchronize();
  EXPECT_EQ(machine_.log.back(), "synchronize on own");
  EXPECT_EQ(machine_.live_handles, 0);
}

TEST_F(DeviceApiTest, AGraphRunsOnlyWhenReplayedAndKeepsItsTemporaries) {
  for (const Device device : kEveryKind) {
    const Stream stream(device);
    const Stream side(device);
    const Buffer ring = counting(device, 3);
    const Graph rotate = stream.capture([&] {
      const Buffer first(device, DType::I32, {1});
      side.wait(stream.record());
      side.copy(first, slice(ring, 0, 0, 1));
      stream.wait(side.record());
      stream.copy(slice(ring, 0, 0, 2), slice(ring, 0, 1, 3));
      stream.copy(slice(ring, 0, 2, 3), first);
    });
    EXPECT_THAT(elements_of(ring), ElementsAre(0, 1, 2));
    stream.replay(rotate);
    side.replay(rotate);
    EXPECT_THAT(elements_of(ring), ElementsAre(2, 0, 1));
  }
  EXPECT_EQ(machine_.live_handles, 0);
}

TEST_F(DeviceApiTest, EveryDeviceRefusesTheSameInACaptureAndRecovers) {
  for (const Device device : kEveryKind) {
    const Stream stream(device);
    const Buffer x = counting(device, 2, 1);
    const Event before = stream.record();
    const Graph clear = stream.capture([&] { stream.clear(x); });
    const auto in_capture = [&](const std::function<void()>& work) { return error_of([&] { stream.capture(work); }); };
    EXPECT_THAT(in_capture([&] { stream.synchronize(); }), says("cannot wait for a stream"));
    EXPECT_THAT(in_capture([&] { before.synchronize(); }), says("cannot wait for an event"));
    EXPECT_THAT(in_capture([&] { stream.record().is_done(); }), says("recorded in a capture"));
    EXPECT_THAT(in_capture([&] { stream.wait(before); }), says("same capture"));
    EXPECT_THAT(in_capture([&] { copy(x, x); }), says("cannot wait for a copy"));
    EXPECT_THAT(in_capture([&] { stream.replay(clear); }), says("cannot replay"));
    EXPECT_THAT(in_capture([&] { stream.capture([] {}); }), says("already"));
    EXPECT_THAT(in_capture([&] { stream.copy(x, slice(x, 0, 0, 1)); }), says("[2]", "[1]"));
    EXPECT_THAT(error_of([&] { stream.replay({}); }), says("empty"));
    EXPECT_THAT(error_of([&] { Stream(device == cuda() ? hip() : cuda()).replay(clear); }), says("cannot replay"));
    stream.replay(clear);
    stream.synchronize();
    EXPECT_THAT(elements_of(x), ElementsAre(0, 0));
  }
  EXPECT_THAT(error_of([] { Stream::borrow(cuda(), nullptr).capture([] {}); }), says("default stream"));
  EXPECT_EQ(machine_.live_handles, 0);
}

/// A kernel `add(inout x: i32[], amount: i32)` that runs on the host.
class Adder final : public VariantSource, public Runnable, public std::enable_shared_from_this<Adder> {
 public:
  const Signature& signature() const override { return signature_; }
  std::shared_ptr<const Runnable> find(const Variant& /*variant*/, const SizeClass& /*sizes*/,
                                       Device /*device*/) override {
    return shared_from_this();
  }
  void run(const Call& call, const LaunchOptions& /*options*/) const override {
    *reinterpret_cast<int*>(call.arguments[0].value) += static_cast<int>(call.arguments[1].value);
  }

 private:
  Signature signature_ =
      SignatureBuilder("add").tensor("x", "i32", {}, Access::InOut).scalar("amount", "i32").signature;
};

TEST_F(DeviceApiTest, TheCpuCapturesTheLaunchesOnItsStreams) {
  const Stream stream{Device()};
  const Buffer x({}, DType::I32, {});
  const Graph graph = stream.capture([&] {
    const Kernel add(std::make_shared<Adder>());
    std::string name = "amount";
    stream.launch(add, x, arg(name, 1));
    name = "erased";
    add(x, 10, LaunchOptions{.stream = stream.handle()});
    add(x, 100);  // on no stream, and so at once
    EXPECT_THAT(error_of([&] { stream.launch(add, placeholder({}, DType::I32, {}), 1); }), says("placeholder"));
    EXPECT_THAT(error_of([&] { add(x.on(cuda()), 1, LaunchOptions{.stream = stream.handle()}); }),
                says("on cuda:0, but the stream is on cpu"));
    EXPECT_THAT(error_of([&] { Stream(hip()).launch(add, x, 1); }), says("on cpu, but the stream is on hip:0"));
  });
  EXPECT_THAT(elements_of(x), ElementsAre(100));
  stream.replay(graph);
  stream.replay(graph);
  EXPECT_THAT(elements_of(x), ElementsAre(122));
}

}  // namespace
}  // namespace kiln::test
