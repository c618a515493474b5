#pragma once

#include <functional>
#include <vector>

#include "compiler/cpu/emit/tiles.h"

namespace kiln::cpu {

/// A thread's working memory. Offsets are fixed when the code is emitted.
class WorkingMemory {
 public:
  explicit WorkingMemory(const Vec& base) : base_(base) {}

  /// Throws `DoesNotFit`.
  Vec allocate(std::int64_t bytes);
  /// Memory that nothing else ever has, so it keeps its contents from one iteration to the next.
  Vec allocate_for_good(std::int64_t bytes);
  View allocate(const ir::Type& type, int lane_axis);
  /// With no gaps.
  View allocate_row_major(const ir::Type& type);
  /// Allocations, by the order in which they were made.
  struct Loan {
    int first = 0;
    int end = 0;
  };
  /// Runs `body`, and gives what it allocated.
  Loan lend(const std::function<void()>& body);
  void take_back(Loan loan);
  void borrow(const std::function<void()>& body) { take_back(lend(body)); }
  std::int64_t most_used() const { return most_used_; }

 private:
  struct Piece {
    std::int64_t start;
    std::int64_t end;
    int number;
  };
  Vec place(std::int64_t bytes, std::int64_t lowest, int number);

  Vec base_;
  std::vector<Piece> pieces_;  // in use, lowest first
  int allocations_ = 0;
  std::int64_t most_used_ = 0;
};

}  // namespace kiln::cpu
