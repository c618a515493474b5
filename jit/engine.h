#pragma once

#include <kiln/kiln.h>

#include <atomic>
#include <map>
#include <mutex>

#include "jit/cache/cache.h"
#include "jit/cache/keys.h"
#include "jit/price_book.h"
#include "runtime/device/device.h"
#include "runtime/support/interrupt.h"
#include "runtime/support/os/process.h"

namespace kiln {

/// Gets images: from memory, from the cache or from the compiler. Any thread may call.
class Engine {
 public:
  using Built = std::shared_ptr<const store::ImageEntry>;

  enum class Purpose : std::uint8_t {
    Use,
    Warm,  ///< A fault of the cache is an error, and what is built stands in for any size class.
  };

  explicit Engine(const JitOptions& options, Purpose purpose = Purpose::Use);

  /// The image that this machine's compiler makes for exactly this request.
  Built build(const CompileRequest& request);

  /// Code for a launch. A warmed image is taken before compiling; where nothing can be compiled, so is any that serves.
  std::shared_ptr<const Runnable> load(const CompileRequest& request, DeviceApi& device);
  /// Whether that code would be right with the request's aliases. Nothing is compiled.
  bool runs_in_place(const CompileRequest& request, DeviceApi& device);

  /// `rank_configs`, with the winner of an earlier search first.
  std::vector<Config> configs(const CompileRequest& request);
  /// False if their order rests on a search or a forced schedule, which spills must not overrule.
  bool trusts_cost_model(const CompileRequest& request);
  /// The code of one of `configs`. Throws `DoesNotFit`.
  std::shared_ptr<const Runnable> load(const CompileRequest& request, const Config& config, DeviceApi& device);
  /// Makes `winner` the choice for this request from now on.
  void remember_tuning(const CompileRequest& request, const Config& winner);
  /// The requests of the searches that were made for this one's kernel and target: at least for its compile-time
  /// values.
  std::vector<CompileRequest> tuned_requests(const CompileRequest& request);

  const JitOptions& options() const { return options_; }
  JitStatistics statistics() const { return {compiled_, recalled_}; }

 private:
  /// One image. Threads that want it at once wait for the first.
  struct Slot {
    SlowMutex mutex;
    Built built;
    std::map<std::pair<DeviceKind, int>, std::shared_ptr<const Runnable>> loaded;
    bool compiled_here = false;
    bool refused = false;  ///< A driver would not load the cache's copy, so only a new one will do.
  };

  using EarlierTunings = std::vector<std::pair<std::string, store::TuningEntry>>;  ///< each with its family

  Keys keys_of(const CompileRequest& request) const {
    return {request, forced_, options_.line_info, purpose_ == Purpose::Warm};
  }
  Slot& slot(const std::string& name);
  Built lookup_image(const std::string& family, const std::string& name);
  Built lookup_choice(const Keys& keys);
  /// The same, unless it is not right with the request's aliases.
  Built lookup_for_launch(const CompileRequest& request, const Keys& keys);
  std::optional<store::Tuning> lookup_tuning(const CompileRequest& request, const Keys& keys);
  /// Those that an earlier release may have left under other keys, having known a library kernel by another signature.
  const EarlierTunings& earlier_tunings(const CompileRequest& request, const Keys& keys);
  /// What `choose_and_compile` would give, if it has been here for this variant and there is nothing to compile.
  Built choose_again(const CompileRequest& request, const Keys& keys);
  Built choose_and_compile(const CompileRequest& request, const Keys& keys);
  Built lookup_or_compile(const CompileRequest& request, const Keys& keys, const Config& config);
  void remember_choice(const CompileRequest& request, const Keys& keys, const std::string& image);

  /// Null if the device refuses an image that came from the cache.
  std::shared_ptr<const Runnable> try_load(const CompileRequest& request, const Built& built, DeviceApi& device);
  /// An image of exactly the request's variant and setup, warmed for another size class.
  std::shared_ptr<const Runnable> load_warmed(const CompileRequest& request, const Keys& keys, DeviceApi& device);
  /// Any image that serves: from this text and release if there is one, or else from another.
  std::shared_ptr<const Runnable> load_stand_in(const CompileRequest& request, const Keys& keys, DeviceApi& device);
  /// The best of the images that `entries` name. They share one signature, which need not be the request's.
  std::shared_ptr<const Runnable> load_best(const CompileRequest& request, const std::string& family,
                                            const std::vector<store::ChoiceEntry>& entries, DeviceApi& device);
  [[noreturn]] void report_miss(const CompileRequest& request, std::string_view why) const;

  const JitOptions options_;
  const Purpose purpose_;
  const ScheduleOverride forced_;
  Cache cache_;
  std::atomic<std::uint64_t> compiled_ = 0;
  std::atomic<std::uint64_t> recalled_ = 0;

  os::Mutex mutex_;
  std::map<std::string, Slot> slots_;       ///< by the entry's name
  std::map<std::string, PriceBook> books_;  ///< by `Keys::variant`, as is the next
  std::map<std::string, EarlierTunings> earlier_tunings_;
  std::map<std::string, store::Tuning> winners_;  ///< of this engine's own searches, by `Keys::tuning`
};

}  // namespace kiln
