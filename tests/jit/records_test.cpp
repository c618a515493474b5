#include <kiln/bundle.h>

#include <functional>
#include <random>

#include "runtime/store/codec.h"
#include "runtime/store/describe.h"
#include "runtime/store/digest.h"
#include "runtime/store/select.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/jit/readers.h"
#include "tests/jit/support.h"
#include "tools/tensors/npy.h"

namespace kiln::test {

/// A record that gained a field in version 2.
struct Grown {
  int first = 0;
  int later = 0;
};

}  // namespace kiln::test

template <>
struct kiln::store::Schema<kiln::test::Grown> {
  static void fields(auto& archive, auto& v) {
    archive(v.first);
    archive.since(2, "later", v.later);
  }
};

namespace kiln::test {
namespace {

using store::BundleContents;
using store::BundledKernel;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

void expect_fields_of_version_one(const BundleContents& bundle) {
  const BundledKernel written = sample_bundle().kernels.front();
  const BundledKernel& read = bundle.kernels.at(0);
  EXPECT_EQ(read.uses.at(0).variant, written.uses[0].variant);
  EXPECT_EQ(read.uses.at(0).sizes, written.uses[0].sizes);
  EXPECT_EQ(read.signature.formula.nodes, written.signature.formula.nodes);
  EXPECT_EQ(read.signature.parameters.at(2).fallback, Constant(std::int64_t{-7}));
  EXPECT_EQ(read.images.at(1).code, written.images[1].code);
  const auto& launch = std::get<LaunchStep>(read.images[1].launch_plan.steps.at(1));
  EXPECT_EQ(launch.shared_bytes, 200'000U);
  EXPECT_THAT(launch.tensor_maps.at(0).box, ElementsAre(64, 8));
}

TEST(Records, KeepEveryField) {
  const BundleContents bundle = store::decode_bundle(store::encode(sample_bundle()));
  expect_fields_of_version_one(bundle);
  EXPECT_EQ(bundle.kernels[0].images[1].launch_plan.formula.nodes,
            sample_image_entry().image.launch_plan.formula.nodes);
  EXPECT_EQ(bundle.kernels[0].images[1].launch_plan.checks.at(0).code, 77U);
  EXPECT_THAT(bundle.kernels[0].images[1].warnings, ElementsAre("a warning"));
  EXPECT_EQ(store::encode(bundle), store::encode(sample_bundle()));
}

TEST(Records, VersionOneIsReadWhole) {
  expect_fields_of_version_one(store::decode_bundle(os::read_file(KILN_FIXTURES "/v1-every-field.kbundle")));
}

store::TuningEntry sample_tuning_entry() {
  const store::ChoiceEntry like = sample_choice_entry();
  return {"name", like.signature, like.variant, like.sizes, "sm_90a", store::tuning_of_version_one("B=64 warps=8", 1)};
}

TEST(Records, ALaterFieldIsZeroInAnOlderFileAndChangesNoKeyWhileItIsZero) {
  using store::Writer;
  const std::string old_bytes = Writer::write(Writer::Purpose::File, 7, 9);
  const std::string new_bytes = Writer::write(Writer::Purpose::File, Grown{7, 8}, 9);
  for (const auto& [payload, later] : {std::pair{store::Payload{1, old_bytes}, 0}, {{2, new_bytes}, 8}}) {
    Grown grown;
    int after = 0;
    store::Reader{payload}(grown, after);
    EXPECT_EQ(std::tuple(grown.first, grown.later, after), std::tuple(7, later, 9));
  }
  EXPECT_EQ(Writer::write(Writer::Purpose::Key, Grown{7, 0}, 9), old_bytes);
  EXPECT_NE(Writer::write(Writer::Purpose::Key, Grown{7, 8}, Grown{7, 0}),
            Writer::write(Writer::Purpose::Key, Grown{7, 0}, Grown{7, 8}));
}

TEST(Records, EveryCutAndEveryFlippedBitIsFound) {
  const std::string file = store::encode(sample_image_entry());
  for (std::size_t size = 0; size < file.size(); ++size) {
    EXPECT_THROW(store::decode_image_entry(file.substr(0, size)), Error) << size;
  }
  for (std::size_t bit = 0; bit < 8 * file.size(); ++bit) {
    std::string flipped = file;
    flipped[bit / 8] = static_cast<char>(flipped[bit / 8] ^ (1 << bit % 8));
    EXPECT_THROW(store::decode_image_entry(flipped), Error) << bit;
  }
}

TEST(Records, ANewerOrForeignFileIsNamedAsSuch) {
  const std::string newer = store::seal({"KILNBDL\n", 99, "bundle"}, "anything");
  EXPECT_THAT([&] { Bundle::from_bytes(newer, "new.kbundle"); }, fails_with("new.kbundle", "version 99", "upgrade"));
  EXPECT_THAT([] { Bundle::from_bytes(store::encode(sample_image_entry())); }, fails_with("not a Kiln bundle"));
}

TEST(Records, AnOperationMustSuitEachOfItsOperands) {
  BundleContents bundle = sample_bundle();
  Formula& formula = bundle.kernels[0].signature.formula;
  const Expr integer = formula.input({Input::Kind::Size, 0});
  const Expr real = formula.literal(DType::F32, 0);
  formula.apply(ScalarOp::Fma, DType::F32, {integer, real, real});
  EXPECT_THAT([&] { store::decode_bundle(store::encode(bundle)); }, fails_with("damaged", "wrong type"));
}

TEST(Records, EveryIndexIsChecked) {
  const auto launch = [](BundledKernel& k) -> LaunchStep& {
    return std::get<LaunchStep>(k.images[0].launch_plan.steps[1]);
  };
  const std::vector<std::function<void(BundledKernel&)>> faults = {
      [](auto& k) { k.uses[0].image = 2; },
      [](auto& k) { k.uses[0].variant.tensors.pop_back(); },
      [](auto& k) { k.uses[0].variant.constants.emplace_back(); },
      [](auto& k) { k.uses[0].variant.tensors[0].unit_axis = 1; },
      [](auto& k) { k.uses[0].variant.tensors[1].same_as = 1; },
      [](auto& k) { k.uses[0].sizes.sizes.push_back(1); },
      [](auto& k) { k.signature.parameters[0].type_constant = 3; },
      [](auto& k) { k.signature.parameters[0].type = static_cast<DType>(99); },
      [](auto& k) { k.signature.parameters[0].extents.resize(kMaxTensorRank + 1); },
      [](auto& k) { k.signature.parameters[0].extents[0].index = 1; },
      [](auto& k) { k.signature.parameters[1].extents[0].exact = 99; },
      [](auto& k) { k.signature.formula.input({Input::Kind::Address, 0}); },
      [](auto& k) { k.signature.formula.nodes[2].operands[1] = 2; },
      [](auto& k) { k.signature.formula.nodes[2].op = ScalarOp::Sqrt; },
      [](auto& k) { k.images[0].launch_plan.formula.input({Input::Kind::Stride, 1, 1}); },
      [](auto& k) { k.images[0].launch_plan.formula.input({Input::Kind::Scalar, 3}); },
      [](auto& k) { k.images[0].launch_plan.guards[0].condition = 99; },
      [](auto& k) { k.images[0].launch_plan.workspace_bytes = 99; },
      [&](auto& k) { launch(k).arguments.push_back(99); },
      [&](auto& k) { launch(k).tensor_maps[0].box.pop_back(); },
      [&](auto& k) { launch(k).tensor_maps[0].byte_strides[0] = 99; },
  };
  for (std::size_t i = 0; i < faults.size(); ++i) {
    BundleContents bundle = sample_bundle();
    faults[i](bundle.kernels[0]);
    EXPECT_THAT([&] { store::decode_bundle(store::encode(bundle)); }, fails_with("damaged")) << i;
  }
}

TEST(Readers, ReadOrRefuseMutatedFiles) {
  const std::vector<std::string> seeds = {store::encode(sample_bundle()), store::encode(sample_image_entry()),
                                          store::encode(sample_choice_entry()), store::encode(sample_tuning_entry()),
                                          tools::format_npy(tools::Array(DType::I16, {2, 3}))};
  const std::optional<std::string> corpus = os::environment("KILN_FUZZ_CORPUS");
  std::mt19937 random(1);
  for (const std::string& seed : seeds) {
    if (corpus) os::write_file(os::join(*corpus, store::hex_digest(seed)), seed);
    constexpr int trials = 2000;
    int refused = 0;
    for (int trial = 0; trial < trials; ++trial) {
      std::string file = seed;
      const std::size_t at = random() % file.size();
      file.replace(at, random() % 3, random() % 3, static_cast<char>(random() % 2 == 0 ? random() : random() % 4));
      refused += read_or_refuse(file) ? 0 : 1;
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, trials);
  }
}

TEST(Describe, WritesVariantsAsTheCommandLineTakesThem) {
  const store::ChoiceEntry entry = sample_choice_entry();
  EXPECT_EQ(store::describe(entry.signature, entry.variant, entry.sizes),
            "T=bf16 S=0.125 x=unit0/whole y=strided/same:x N=1536 --tf32");
  EXPECT_EQ(store::describe_essentials(entry.signature, entry.variant), "-D T=bf16 -D S=0.125 -D x=present");
}

const Variant kAligned{.tensors = {{true, 1, Alignment::Whole}, {true, 1, Alignment::Whole}}, .compact = true};
const Variant kGeneral{.tensors = {{}, {}}, .may_alias = true};

TEST(Select, CodeServesOnlyCallsThatHaveItsFacts) {
  const auto changed = [](const std::function<void(Variant&)>& change) {
    Variant variant = kAligned;
    change(variant);
    return variant;
  };
  for (const Variant& weaker :
       {changed([](auto& v) { v.tensors[0].alignment = Alignment::Rows; }),
        changed([](auto& v) { v.tensors[0].unit_axis = 0; }), changed([](auto& v) { v.compact = false; })}) {
    EXPECT_FALSE(store::serves(kAligned, weaker));
    EXPECT_TRUE(store::serves(kGeneral, weaker));
  }
  EXPECT_FALSE(store::serves(kGeneral, changed([](auto& v) { v.tensors[0].present = false; })));
  EXPECT_FALSE(store::serves(kGeneral, changed([](auto& v) { v.constants = {DType::F16}; })));
  EXPECT_FALSE(store::serves(kGeneral, changed([](auto& v) { v.debug = true; })));
  EXPECT_FALSE(store::serves(changed([](auto& v) { v.tf32 = true; }), kAligned));
  EXPECT_TRUE(store::serves(kAligned, changed([](auto& v) { v.tf32 = true; })));
}

class Ranking : public testing::Test {
 protected:
  void offer(const std::string& arch, CodeFormat format = CodeFormat::Cubin, const Variant& variant = kAligned,
             SizeClass sizes = {}, std::uint32_t shared_bytes = 0) {
    const LaunchPlan launch_plan{.steps = {LaunchStep{.shared_bytes = shared_bytes}}};
    items_.push_back({variant, std::move(sizes), {arch, format, ".version 7.0\n", launch_plan}});
  }

  std::vector<std::size_t> rank(const std::string& arch, const SizeClass& sizes = {},
                                const std::string& preferred = "") {
    std::vector<store::Offer> offers;
    for (const Item& item : items_) offers.push_back({&item.variant, &item.sizes, &item.image});
    const DeviceInfo device{.device = arch.starts_with("gfx") ? hip() : cuda(), .arch = arch, .driver_version = 13000};
    return store::rank_offers(offers, {signature_, wanted_, sizes, device, preferred}, refusals_);
  }

  struct Item {
    Variant variant;
    SizeClass sizes;
    Image image;
  };
  Signature signature_{.parameters = {{.name = "x"}, {.name = "y", .access = Access::Out}}};
  Variant wanted_ = kAligned;
  std::vector<Item> items_;
  std::vector<std::string> refusals_;
};

TEST_F(Ranking, TakesTheNewestCodeThatRuns) {
  offer("sm_80", CodeFormat::Ptx);
  offer("sm_80");
  offer("sm_86");
  offer("sm_90a");
  offer("gfx942", CodeFormat::AmdCodeObject);
  EXPECT_THAT(rank("sm_89"), ElementsAre(2, 1, 0));
  EXPECT_THAT(rank("sm_90a"), ElementsAre(3, 0));
  EXPECT_THAT(rank("sm_90a", {}, "sm_80"), ElementsAre(0, 3));
  EXPECT_THAT(rank("sm_120a"), ElementsAre(0));
  EXPECT_THAT(rank("gfx942"), ElementsAre(4));
  EXPECT_THAT(rank("sm_75"), IsEmpty());
}

TEST_F(Ranking, RefusesAnExactTargetElsewhereAndWhatDoesNotFit) {
  offer("sm_120a");
  offer("sm_80", CodeFormat::Cubin, kAligned, {}, 163 * 1024);
  EXPECT_THAT(rank("sm_121a"), IsEmpty());
  EXPECT_THAT(rank("sm_86"), IsEmpty());
  EXPECT_THAT(refusals_, testing::Contains(testing::AllOf(HasSubstr("163 KiB"), HasSubstr("99 KiB"))));
}

TEST_F(Ranking, TakesForAnAliasOnlyWhatIsProvedRightWithIt) {
  wanted_.tensors[1].same_as = 0;
  offer("sm_80", CodeFormat::Cubin, wanted_);
  offer("sm_80", CodeFormat::Cubin, kGeneral);
  offer("sm_80");
  EXPECT_THAT(rank("sm_80"), IsEmpty());
  items_[1].image.in_place = {{0, 1}};
  EXPECT_THAT(rank("sm_80"), ElementsAre(1));
  wanted_ = kAligned;
  EXPECT_THAT(rank("sm_80"), ElementsAre(2, 0, 1));
}

TEST_F(Ranking, PrefersMoreFactsAndThenTheNearestSizes) {
  offer("sm_80", CodeFormat::Cubin, kGeneral, {{16}});
  offer("sm_80");
  offer("sm_80", CodeFormat::Cubin, kAligned, {{32}});
  EXPECT_THAT(rank("sm_80", {{16}}), ElementsAre(2, 1, 0));
  EXPECT_THAT(rank("sm_80", {{4096}}), ElementsAre(1, 2, 0));
}

}  // namespace
}  // namespace kiln::test
