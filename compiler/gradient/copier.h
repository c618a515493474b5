#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/analysis/use_def.h"
#include "compiler/gradient/emitter.h"

namespace kiln::gradient {

/// Copies a kernel op by op. A pass overrides `copy` for the ops that it changes, and may copy one many times: an old
/// value stands for its latest copy. Tensors keep their indices.
class Copier {
 public:
  /// Starts with the tensors and the scalars of the kernel's own body. `old` must outlive this.
  explicit Copier(const ir::Kernel& old);
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;
  virtual ~Copier() = default;

  const ir::Kernel& old;

  Value operator[](Value value) const { return copies_[ir::index_of(value)]; }
  Values all(std::span<const Value> values) const;
  Place place_of(const Op& access) const;
  void bind(Value value, Value copy) { copies_[ir::index_of(value)] = copy; }
  void bind(std::span<const Value> values, const Values& copies);

  virtual void copy(const Op& op);
  /// Into the open region. Gives what it yields.
  Values copy_region(const Region& region, const Values& arguments);
  Region copy_combiner(const Op& fold);

  /// Copies the `require`s and the `parallel`s, and then is `finish`.
  ir::Kernel run();
  ir::Kernel finish();

 private:
  Value copy_pure(const Op& op);

  ir::Kernel kernel_;
  Values copies_;

 public:
  Emitter e;
};

/// The values from outside `op` that it or its regions use, each once.
Values free_values(const Op& op);

/// What the walk back from a value does with it.
enum class Step : std::uint8_t { Stop, Follow, Fail };

/// The backward slice of `roots`: the ops that define the values which it follows, in program order.
std::optional<std::vector<const Op*>> slice_of(const ir::UseDef& defs, Values roots,
                                               const std::function<Step(Value)>& step_at);

}  // namespace kiln::gradient
