#include "runtime/device/cpu/thread_pool.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "runtime/support/os/os.h"

#if defined(_M_X64) || defined(__x86_64__)
#include <emmintrin.h>
#endif

namespace kiln::cpu {
namespace {

constexpr std::chrono::microseconds kCostOfWaking{50};

// A pool is never destroyed, so kernels can run while the process exits.
class Pool {
 public:
  // Offers `work` to the pool for as long as it lives.
  class Offer {
   public:
    Offer(Pool& pool, int helpers, const std::function<void()>& work) : pool_(pool), work_(work), places_(helpers) {
      pool_.open(*this);
    }
    ~Offer() { pool_.close(*this); }

   private:
    friend Pool;
    Pool& pool_;
    const std::function<void()>& work_;
    int places_;
    std::atomic<int> working_ = 0;
  };

  // A forked child has none of its parent's threads, and perhaps a locked mutex, so it starts a new pool.
  static Pool& of_this_process() {
    static std::atomic<Pool*> current = nullptr;
    Pool* pool = current.load();
    if (pool != nullptr && pool->process_ == os::process_id()) return *pool;
    auto* fresh = new Pool(pool);
    if (current.compare_exchange_strong(pool, fresh)) return *fresh;
    delete fresh;
    return *pool;
  }

 private:
  explicit Pool(const Pool* parent) : parent_(parent) {}

  void open(Offer& offer) {
    const int places = offer.places_;
    {
      const std::lock_guard lock(mutex_);
      grow_to(places);
      offers_.push_back(&offer);
      has_offers_ = true;
    }
    for (int i = 0; i < places; ++i) offered_.notify_one();
  }

  void close(Offer& offer) {
    std::unique_lock lock(mutex_);
    withdraw(offer);
    lock.unlock();
    const auto done = [&] { return offer.working_ == 0; };
    if (spin_until(done, kCostOfWaking)) return;
    lock.lock();
    finished_.wait(lock, done);
  }

  void withdraw(Offer& offer) {
    std::erase(offers_, &offer);
    has_offers_ = !offers_.empty();
  }

  void grow_to(int threads) {
    try {
      for (; threads_ < threads; ++threads_) std::thread([this] { serve(); }).detach();
    } catch (const std::system_error&) {
      // The threads that there are will do the work.
    }
  }

  [[noreturn]] void serve() {
    while (true) {
      spin_until([&] { return has_offers_.load(); }, kCostOfWaking);
      std::unique_lock lock(mutex_);
      offered_.wait(lock, [&] { return !offers_.empty(); });
      Offer& offer = *offers_.front();
      ++offer.working_;
      if (--offer.places_ == 0) withdraw(offer);
      lock.unlock();
      offer.work_();
      lock.lock();
      withdraw(offer);
      if (--offer.working_ == 0) finished_.notify_all();
    }
  }

  [[maybe_unused]] const Pool* parent_;  // keeps the abandoned pool reachable, for leak checkers
  std::int64_t process_ = os::process_id();
  std::mutex mutex_;
  std::condition_variable offered_;
  std::condition_variable finished_;
  std::vector<Offer*> offers_;
  std::atomic<bool> has_offers_ = false;
  int threads_ = 0;
};

}  // namespace

bool spin_until(const std::function<bool()>& done, std::chrono::microseconds patience) {
  if (done()) return true;
  const auto deadline = std::chrono::steady_clock::now() + patience;
  for (int round = 1; !done(); ++round) {
    if (round % 32 == 0 && std::chrono::steady_clock::now() > deadline) return false;
#if defined(_M_X64) || defined(__x86_64__)
    _mm_pause();
#endif
  }
  return true;
}

void share_work(int helpers, const std::function<void()>& work) {
  if (helpers <= 0) return work();
  const Pool::Offer offer(Pool::of_this_process(), helpers, work);
  work();
}

}  // namespace kiln::cpu
