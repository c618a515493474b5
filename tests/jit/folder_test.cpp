#include "runtime/store/folder.h"

#include <filesystem>
#include <thread>

#include "runtime/store/digest.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/os.h"
#include "tests/jit/support.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;
using store::Folder;

std::string family(int i) { return store::hex_digest(std::to_string(i % 50)); }
std::string name(int i) { return store::hex_digest(std::to_string(i)).append(store::kImageSuffix); }
std::string bytes(int i) { return std::string(1000, static_cast<char>(i)); }

std::uint64_t size_of(const Folder& folder) {
  std::uint64_t total = 0;
  for (const Folder::File& file : folder.files()) total += file.bytes;
  return total;
}

class CacheFolder : public testing::Test {
 protected:
  TemporaryFolder root_;
  std::string path_ = root_ / "cache";
};

TEST_F(CacheFolder, TheCapHoldsOverAThousandEntriesWithReadersRunning) {
  constexpr std::uint64_t cap = 100'000;
  Folder folder(path_, cap, false);
  std::atomic<int> newest = 0;
  std::atomic<int> hits = 0;
  const auto read = [&](const std::stop_token& stop) {
    Folder own(path_, cap, false);
    for (int turn = 0; !stop.stop_requested(); ++turn) {
      const int i = std::max(0, newest - turn % 120);
      if (const auto found = own.read(family(i), name(i))) {
        EXPECT_EQ(*found, bytes(i));
        ++hits;
      }
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    }
  };
  const std::jthread first(read);
  const std::jthread second(read);
  for (int i = 0; i < 1000; ++i) {
    folder.write(family(i), name(i), bytes(i));
    newest = i;
    ASSERT_LE(size_of(folder), cap);
  }
  EXPECT_GT(size_of(folder), cap / 2);
  EXPECT_GT(hits, 0);
}

TEST_F(CacheFolder, PruningTakesTheLeastRecentlyUsedFirst) {
  Folder folder(path_, 1 << 20, false);
  for (int i = 0; i < 3; ++i) {
    folder.write(family(i), name(i), bytes(i));
    fs::last_write_time(fs::path(path_) / family(i) / name(i),
                        fs::file_time_type::clock::now() - std::chrono::hours(9 - i));
  }
  ASSERT_TRUE(folder.read(family(0), name(0)));
  const std::vector<Folder::File> removed = folder.prune(2000);
  ASSERT_EQ(removed.size(), 1U);
  EXPECT_EQ(removed[0].name, name(1));
}

TEST_F(CacheFolder, ClearingRemovesOnlyWhatKilnWrote) {
  Folder folder(path_, 1 << 20, false);
  folder.write(family(0), name(0), bytes(0));
  folder.write(family(1), name(1), bytes(1));
  const std::string unfinished = path_ + "/" + family(1) + "/" + name(2) + ".0123456789abcdef.tmp";
  os::write_file(unfinished, "half");
  os::make_folders(path_ + "/photos");
  const std::vector<std::string> foreign = {path_ + "/notes.txt", path_ + "/" + family(0) + "/mine.kimage",
                                            path_ + "/photos/" + name(0)};
  for (const std::string& path : foreign) os::write_file(path, "precious");

  EXPECT_EQ(folder.prune(0).size(), 3U);
  EXPECT_FALSE(os::status(path_ + "/" + family(1)));
  for (const std::string& path : foreign) EXPECT_EQ(os::read_file(path), "precious");
}

TEST_F(CacheFolder, WhatOthersCanWriteIsNotTrustedUnasked) {
  if (os::kWindows) GTEST_SKIP() << "Kiln does not read access lists on Windows";
  Folder folder(path_, 1 << 20, false);
  folder.write(family(0), name(0), bytes(0));
  for (const std::string& open : {path_, path_ + "/" + family(0), path_ + "/" + family(0) + "/" + name(0)}) {
    fs::permissions(open, fs::perms::others_write, fs::perm_options::add);
    EXPECT_THAT([&] { folder.read(family(0), name(0)); }, fails_with(open, "KILN_CACHE_TRUST"));
    EXPECT_EQ(Folder(path_, 1 << 20, true).read(family(0), name(0)), bytes(0));
    fs::permissions(open, fs::perms::others_write, fs::perm_options::remove);
  }
}

TEST_F(CacheFolder, AReaderSeesAWholeEntryWhileWritersReplaceIt) {
  Folder folder(path_, 1 << 30, false);
  const std::string entry(200'000, 'x');
  folder.write(family(0), name(0), entry);
  const auto write = [&] {
    for (int i = 0; i < 50; ++i) folder.write(family(0), name(0), entry);
  };
  const std::jthread first(write);
  const std::jthread second(write);
  for (int i = 0; i < 200; ++i) ASSERT_TRUE(folder.read(family(0), name(0)) == entry);
}

}  // namespace
}  // namespace kiln::test
