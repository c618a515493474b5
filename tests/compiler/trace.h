#pragma once

// For the tests of single passes: a kernel's printed IR before and after each.

#include <gmock/gmock.h>

#include <algorithm>

#include "compiler/gpu/explain/explain.h"
#include "compiler/ir/print.h"
#include "tests/compiler/gpu/sim/lowered.h"
#include "tools/options/variants.h"

namespace kiln::test {

inline constexpr const char* kPlainGemm = R"(
kernel gemm<BM = 128>(A: f16[M, K], B: f16[K, N], out C: f16[M, N]) {
  parallel m in tiles(M, BM), n in tiles(N, 128) {
    var acc = zeros(f32, BM, 128)
    for k in tiles(K, 64) { acc += dot(A[m, k], B[k, n]) }
    C[m, n] = acc
  }
})";

/// Attention in outline: one product feeds another through arithmetic.
inline constexpr const char* kChainedProducts = R"(
kernel chained<D = 64>(Q: f16[N, D], K: f16[N, D], V: f16[N, D], out O: f16[N, D]) {
  parallel m in tiles(N, 128) {
    let q = Q[m, :]
    var acc = zeros(f32, 128, D)
    for n in tiles(N, 64) { acc += dot(f16(exp2(dot(q, transpose(K[n, :])))), V[n, :]) }
    O[m, :] = acc
  }
})";

class Trace {
 public:
  /// `schedule` and `settings` are as the command takes them.
  Trace(const std::string& program, std::string_view arch, std::string_view schedule = "",
        const std::vector<std::string>& settings = {})
      : source_(gpu::kernel_source_of(program)),
        wanted_(tools::one_variant(source_, {.settings = settings})),
        request_{source_, wanted_.variant, wanted_.sizes, {parse_target(arch)}} {
    use_first_that_fits(request_, rank_configs(request_, ScheduleOverride(schedule)), [&](const Config& config) {
      stages_ = gpu::explain(config.kernel(), request_.variant, config.schedule(), request_.backend.target)
                    .explanation.stages;
      config_ = config;
    });
    const ir::Kernel written = source_.generator->as_written(request_.variant, config_->menu().candidate);
    stages_.insert(stages_.begin(),
                   {{"check", ir::to_string(written)}, {"simplify", ir::to_string(config_->kernel())}});
  }

  const CompileRequest& request() const { return request_; }
  const Config& config() const { return *config_; }
  const std::string& before(std::string_view pass) const { return stages_.at(place_of(pass) - 1).program; }
  const std::string& after(std::string_view pass) const { return stages_.at(place_of(pass)).program; }

 private:
  std::size_t place_of(std::string_view pass) const {
    return std::ranges::find(stages_, pass, &Explanation::Stage::pass) - stages_.begin();
  }

  KernelSource source_;
  tools::WantedVariant wanted_;
  CompileRequest request_;
  std::optional<Config> config_;
  std::vector<Explanation::Stage> stages_;
};

inline int count_of(std::string_view text, std::string_view part) {
  int count = 0;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

/// Matches a text that has each of `parts`, in that order.
MATCHER_P(has_parts, parts, "") {
  std::size_t at = 0;
  for (const std::string& part : parts) {
    at = arg.find(part, at);
    if (at == std::string::npos) {
      *result_listener << "which lacks `" << part << "` at its place";
      return false;
    }
    at += part.size();
  }
  return true;
}
inline auto has_in_order(const std::vector<std::string>& parts) { return has_parts(parts); }

}  // namespace kiln::test
