// A family is a hash at `kiln:FAMILY`, with a field for each entry. A claim is the key `kiln:claim:NAME`, a lease
// that its holder renews.

#include <hiredis/hiredis.h>

#include <algorithm>
#include <future>
#include <system_error>
#include <thread>

#include "jit/cache/redis/url.h"
#include "jit/cache/shared_tier.h"
#include "runtime/support/fail.h"
#include "runtime/support/interrupt.h"
#include "runtime/support/os/streams.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;

/// How long a claim outlives a process that is killed.
constexpr std::chrono::milliseconds kLease(1000);

struct Free {
  void operator()(redisContext* context) const { redisFree(context); }
  void operator()(redisReply* reply) const { freeReplyObject(reply); }
};
using Reply = std::unique_ptr<redisReply, Free>;

timeval timeval_of(Clock::duration duration) {
  const auto microseconds = std::chrono::ceil<std::chrono::microseconds>(duration).count();
  return {static_cast<time_t>(microseconds / 1'000'000), static_cast<suseconds_t>(microseconds % 1'000'000)};
}

/// One for each use, so that no socket is shared among threads, inherited by a fork or left to go stale.
class Connection {
 public:
  explicit Connection(const RedisUrl& url)
      : url_(url), context_(redisConnectWithTimeout(url.host.c_str(), url.port, timeval_of(url.timeout))) {
    if (!context_) throw std::bad_alloc();
    if (context_->err != 0) refuse(context_->errstr);
    if (!url.user.empty()) {
      ask({"AUTH", url.user, url.password});
    } else if (!url.password.empty()) {
      ask({"AUTH", url.password});
    }
    if (url.database != 0) ask({"SELECT", std::to_string(url.database)});
  }

  Reply ask(const std::vector<std::string_view>& words) {
    deadline_ = Clock::now() + url_.timeout;
    send(words);
    Reply reply = receive();
    if (reply->type != REDIS_REPLY_ERROR) return reply;
    // A server that does not know AUTH quotes the arguments back.
    if (words.front() == "AUTH") refuse("it did not accept the password");
    refuse(std::string_view(reply->str, reply->len).substr(0, 200));
  }

  [[noreturn]] void refuse(std::string_view why) const { fail("{}:{}: {}", url_.host, url_.port, why); }

 private:
  /// The socket's own timeout starts again with each byte, so it is shortened before each call.
  void keep_deadline() {
    check_interrupt();
    const Clock::duration left = deadline_ - Clock::now();
    if (left <= Clock::duration::zero()) refuse(fmt::format("no answer within {} ms", url_.timeout.count()));
    redisSetTimeout(context_.get(), timeval_of(left));
  }

  // hiredis would send with `write`, which raises SIGPIPE in the host's process if the server has gone.
  void send(const std::vector<std::string_view>& words) {
    std::string request = fmt::format("*{}\r\n", words.size());
    for (const std::string_view word : words) request += fmt::format("${}\r\n{}\r\n", word.size(), word);
    for (std::string_view rest = request; !rest.empty();) {
      keep_deadline();
      try {
        rest.remove_prefix(os::send_some(context_->fd, rest));
      } catch (const Error& error) {
        refuse(error.what());
      }
    }
  }

  Reply receive() {
    void* reply = nullptr;
    while (reply == nullptr) {
      keep_deadline();
      if (redisBufferRead(context_.get()) != REDIS_OK || redisGetReplyFromReader(context_.get(), &reply) != REDIS_OK) {
        keep_deadline();
        refuse(context_->errstr);
      }
    }
    return Reply(static_cast<redisReply*>(reply));
  }

  const RedisUrl& url_;
  std::unique_ptr<redisContext, Free> context_;
  Clock::time_point deadline_;
};

/// A thread of its own renews the key, and deletes it at the end.
class Lease final : public SharedTier::Claim {
 public:
  Lease(const RedisUrl& url, const std::string& key) {
    try {
      keeper_ = std::async(std::launch::async, keep, url, key, end_.get_future());
    } catch (const std::system_error&) {
      // The process is at its limit of threads. The key expires, and at worst another machine compiles too.
    }
  }
  ~Lease() override { end_.set_value(); }

 private:
  // A server that fails here is reported by the write that follows the compile.
  static void keep(const RedisUrl& url, const std::string& key, std::future<void> end) {
    Connection connection(url);
    while (end.wait_for(kLease / 5) == std::future_status::timeout)
      connection.ask({"SET", key, "1", "XX", "PX", std::to_string(kLease.count())});
    connection.ask({"DEL", key});
  }

  std::promise<void> end_;
  std::future<void> keeper_;  ///< Its destructor waits for the thread.
};

class RedisTier : public SharedTier {
 public:
  explicit RedisTier(RedisUrl url) : url_(std::move(url)) {}

  std::optional<std::string> read(const std::string& family, const std::string& name) override {
    const Reply reply = Connection(url_).ask({"HGET", "kiln:" + family, name});
    if (reply->type != REDIS_REPLY_STRING) return std::nullopt;
    return std::string(reply->str, reply->len);
  }

  void write(const std::string& family, const std::string& name, std::string_view bytes) override {
    if (!url_.read_only) Connection(url_).ask({"HSET", "kiln:" + family, name, bytes});
  }

  std::vector<std::string> list(const std::string& family) override {
    const Reply reply = Connection(url_).ask({"HKEYS", "kiln:" + family});
    std::vector<std::string> names;
    for (std::size_t i = 0; reply->type == REDIS_REPLY_ARRAY && i < reply->elements; ++i) {
      const redisReply& element = *reply->element[i];
      if (element.type == REDIS_REPLY_STRING) names.emplace_back(element.str, element.len);
    }
    return names;
  }

  std::unique_ptr<Claim> claim(const std::string& name) override {
    const std::string key = "kiln:claim:" + name;
    Connection connection(url_);
    const std::string lifetime = std::to_string(kLease.count());
    if (!url_.read_only && connection.ask({"SET", key, "1", "NX", "PX", lifetime})->type != REDIS_REPLY_NIL)
      return std::make_unique<Lease>(url_, key);

    const Clock::time_point deadline = Clock::now() + url_.wait;
    std::chrono::milliseconds pause(5);
    while (Clock::now() < deadline && connection.ask({"EXISTS", key})->integer != 0) {
      std::this_thread::sleep_for(pause);
      pause = std::min(2 * pause, std::chrono::milliseconds(100));
    }
    return nullptr;
  }

 private:
  const RedisUrl url_;
};

}  // namespace

std::unique_ptr<SharedTier> open_shared_tier(const std::string& url) {
  return std::make_unique<RedisTier>(parse_redis_url(url));
}

}  // namespace kiln
