#include "runtime/support/os/os.h"

#include <algorithm>
#include <thread>

#include "runtime/support/log.h"
#include "runtime/support/os/files.h"
#include "runtime/support/os/native.h"
#include "runtime/support/os/streams.h"
#include "tests/runtime/fixtures.h"

namespace kiln::test {
namespace {

using testing::ElementsAre;

TEST(Files, AreWrittenWholeUnderAnyName) {
  const TemporaryFolder root;
  const std::string folder = root / "caché/窯";
  const std::string path = os::join(folder, "entry");
  const std::string bytes = std::string(40000, '\0') + "\r\n\x1a";
  os::make_folders(folder);
  os::make_folders(folder);
  os::write_file(path, "old");
  os::write_file_atomically(path, bytes);
  EXPECT_EQ(os::read_file(path), bytes);
  EXPECT_EQ(os::read_file(path, 5).size(), 5U);
  EXPECT_THAT(os::list_folder(folder), ElementsAre("entry"));
  EXPECT_EQ(os::status(path)->bytes, bytes.size());
  EXPECT_FALSE(os::status(folder)->others_can_write);
  EXPECT_TRUE(os::touch(path));
  EXPECT_TRUE(os::remove(path));
  EXPECT_FALSE(os::status(path));
}

TEST(Files, MayHavePathsOfMoreThan260Characters) {
  const TemporaryFolder root;
  const std::string folder = root / (std::string(150, 'a') + "/" + std::string(150, 'b'));
  const std::string path = os::join(folder, "entry");
  os::make_folders(folder);
  os::write_file_atomically(path, "deep");
  EXPECT_EQ(os::read_file(os::canonical(path)), "deep");
  EXPECT_THAT(os::list_folder(folder), ElementsAre("entry"));
  EXPECT_TRUE(os::can_write_in(folder));
  EXPECT_FALSE(os::can_write_in(path));
}

TEST(Files, AreReplacedThoughAReaderHasThemOpenForAWhile) {
  const TemporaryFolder root;
  os::write_file(root / "entry", "old");
  std::FILE* file = os::native::open(root / "entry", "rb");
  ASSERT_NE(file, nullptr);
  const std::jthread reader([file] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    EXPECT_EQ(std::fgetc(file), 'o');
    EXPECT_EQ(std::fclose(file), 0);
  });
  os::write_file_atomically(root / "entry", "new");
  EXPECT_EQ(os::read_file(root / "entry"), "new");
}

TEST(Files, LoseNoneOfSeveralWritersAdditions) {
  const TemporaryFolder root;
  const auto add = [&](std::string_view line) {
    for (int i = 0; i < 200; ++i) os::append_file(root / "list", line);
  };
  {
    const std::jthread other(add, "a\n");
    add("b\n");
  }
  const std::string lines = os::read_file(root / "list");
  EXPECT_EQ(lines.size(), 800U);
  EXPECT_EQ(std::ranges::count(lines, 'a'), 200);
}

TEST(Files, FailuresNameThePathAndLeaveNothing) {
  const TemporaryFolder root;
  os::make_folders(root / "folder/inner");
  os::write_file(root / "file", "");
  EXPECT_THAT(error_of([&] { os::read_file(root / "missing"); }), says("cannot read", "missing"));
  EXPECT_THAT(error_of([&] { os::read_file(root / "folder"); }), says("cannot read", "folder"));
  EXPECT_THAT(error_of([&] { os::write_file_atomically(root / "folder", "x"); }), says("cannot write", "folder"));
  EXPECT_THAT(error_of([&] { os::make_folders(root / "file/below"); }), says("cannot make", "file"));
  EXPECT_THAT(os::list_folder(root / ""), ElementsAre("file", "folder"));
}

TEST(Files, ALockHasOneHolder) {
  const TemporaryFolder root;
  os::FileLock second(root / "lock");
  {
    os::FileLock first(root / "lock");
    EXPECT_TRUE(first.try_lock());
    EXPECT_FALSE(second.try_lock());
  }
  EXPECT_TRUE(second.try_lock());
}

TEST(Files, PathsSplit) {
  EXPECT_EQ(os::folder_of("a/b/c.kiln"), "a/b");
  EXPECT_EQ(os::folder_of("/c"), "/");
  EXPECT_EQ(os::folder_of("c"), "");
  EXPECT_EQ(os::file_name_of("a/b/c.kiln"), "c.kiln");
  EXPECT_EQ(os::file_name_of(os::canonical("no/such/file")), "file");
}

TEST(Process, KnowsItself) {
  static const int marker = 0;
  EXPECT_THAT(os::file_name_of(os::executable_path()), says("runtime_tests"));
  EXPECT_EQ(os::module_path(&marker), os::executable_path());
  EXPECT_GE(os::processors(), 1);
}

TEST(Process, FindsTheCacheFolder) {
  const ScopedVariable chosen("KILN_CACHE_DIR", "chosen");
  EXPECT_EQ(os::cache_folder(), os::join(os::canonical("."), "chosen"));
  const ScopedVariable unset("KILN_CACHE_DIR", "");
  const ScopedVariable xdg("XDG_CACHE_HOME", "");
  const ScopedVariable home(os::kWindows ? "LOCALAPPDATA" : "HOME", "");
  EXPECT_EQ(os::cache_folder(), std::nullopt);
}

TEST(Process, ReadsATildeInASettingAsTheHomeFolder) {
  const char* home = os::kWindows ? "USERPROFILE" : "HOME";
  const ScopedVariable known(home, "/home/me");
  const ScopedVariable chosen("KILN_CACHE_DIR", "~/kc");
  EXPECT_EQ(os::cache_folder(), "/home/me/kc");
  EXPECT_EQ(os::environment_paths("KILN_CACHE_DIR"), std::vector<std::string>{"/home/me/kc"});
  EXPECT_EQ(os::fixed_path("~"), "/home/me");
  EXPECT_EQ(os::fixed_path("/a/~/b"), "/a/~/b");
  const ScopedVariable unknown(home, "");
  EXPECT_THAT(error_of([] { os::cache_folder(); }), says("~/kc", "home folder"));
}

TEST(Process, SaysWhyALibraryDoesNotLoad) {
  std::string problem;
  EXPECT_FALSE(os::Library::open("no-such-library", problem));
  EXPECT_THAT(problem, says("no-such-library"));
}

TEST(Log, WarnsOnceAndOtherwiseKeepsQuiet) {
  const ScopedVariable level("KILN_LOG", "");
  testing::internal::CaptureStderr();
  log_at(LogLevel::Info, "unasked");
  warn_once("test", "first");
  warn_once("test", "second");
  const ScopedVariable more("KILN_LOG", "INFO");
  log_at(LogLevel::Info, "asked {}", 1);
  log_at(LogLevel::Debug, "unasked");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "kiln: warning: first\nkiln: asked 1\n");
}

}  // namespace
}  // namespace kiln::test
