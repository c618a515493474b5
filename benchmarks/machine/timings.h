#pragma once

// Reads what `kiln selftest` printed, and prices the same configs on any machine model.

#include <memory>
#include <string>
#include <vector>

#include "jit/choose.h"

namespace kiln::benchmarks {

/// One kernel and shape on one card.
class Case {
 public:
  /// `words` are a library kernel and its settings.
  Case(const std::string& words, const Backend& backend);

  /// Does nothing if Kiln no longer proposes the config.
  void add(const std::string& config, double seconds);

  const std::string& name() const { return name_; }
  const Backend& backend() const { return request_.backend; }
  const std::vector<double>& measured() const { return measured_; }
  /// In seconds, and in the order of `measured`.
  std::vector<double> estimated(const gpu::Fit& fit) const;

 private:
  std::string name_;
  std::unique_ptr<KernelSource> kernel_source_;
  CompileRequest request_;
  std::vector<Config> proposed_;
  std::vector<Config> timed_;
  std::vector<double> measured_;
};

/// The file may hold the reports of several cards of one family, one after another.
std::vector<Case> read_timings(const std::string& path);

}  // namespace kiln::benchmarks
