#pragma once

// Finds the loads and stores whose results depend on an order that the language leaves open, or on unwritten scratch.

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "compiler/analysis/value_tracking.h"
#include "compiler/interpreter/memory.h"

namespace kiln::ir::interpreter {

using Indices = std::vector<std::int64_t>;

class HazardWatch {
 public:
  /// `report` is told of one hazard at most for each op.
  HazardWatch(const Kernel& kernel, std::function<void(std::string_view)> report)
      : kernel_(kernel), tracking_(kernel), report_(std::move(report)), pages_(kernel.tensors.size()) {}

  void begin_parallel(const Indices& counts);
  void begin_iteration(const Indices& indices);
  void load(const Op& op, const Addresses& addresses);
  /// Call it before a store or an atomic takes effect.
  void write(const Op& op, const Addresses& addresses, const Elements& elements);

 private:
  /// Counted from 1 through all the `parallel`s, so that those of earlier ones need not be cleared.
  using Iteration = std::uint32_t;

  /// The latest iteration to do something to an element, and one other that did.
  struct Visitors {
    Iteration latest = 0;
    Iteration other = 0;
  };
  struct Cell {
    Visitors readers;
    Visitors writers;
    bool is_changed = false;  ///< by a writer of the latest one's `parallel`
    bool is_atomic = false;   ///< of the latest write
  };
  static constexpr std::size_t kPage = 256;  // elements

  Cell& cell(int tensor, const std::byte* address);
  void add(Visitors& visitors) const;
  /// One in this `parallel` but not the running one, or 0.
  Iteration rival(const Visitors& visitors) const;
  void check_repeats(const Op& op, const Addresses& addresses, const Elements& elements);
  void note_unwritten(const Op& op);
  void report_unwritten(const Op& op);
  void report(const Op& op, const std::string& message);
  void report_load(const Op& op, Iteration reader, Iteration writer);
  std::string describe(Iteration iteration) const;
  const Tensor& tensor_of(const Op& op) const { return kernel_.tensors[op.access()->tensor]; }

  const Kernel& kernel_;
  ValueTracking tracking_;
  std::function<void(std::string_view)> report_;
  std::unordered_set<const Op*> reported_;
  std::vector<std::unordered_map<std::uintptr_t, std::array<Cell, kPage>>> pages_;  // by tensor, and first address
  const Op* unwritten_read_ = nullptr;
  Indices counts_;
  Iteration first_ = 1;  // of the running `parallel`
  Iteration end_ = 1;
  Iteration running_ = 0;
};

}  // namespace kiln::ir::interpreter
