#include "compiler/gpu/lower/emit/privatize.h"

#include <algorithm>

#include "compiler/analysis/combiner.h"

namespace kiln::gpu {
namespace {

using Mode = inst::MemoryEffect::Mode;

class PrivateTable {
 public:
  PrivateTable(Emitter& e, const TensorWindow& window, std::size_t axis, AtomicOp op, int entries)
      : e_(e),
        window_(window),
        axis_(axis),
        op_(op),
        identity_(e.constant(window.type, *identity_of(*combiner_of(op), window.type))),
        length_(e.convert(DType::I32, e.clamp(window.axes[axis].extent, 0, entries))),
        buffer_(e.allocate({.bytes = std::int64_t{entries} * size_of(window.type),
                            .purpose = "a private copy of a table",
                            .position = e.position})) {}

  void clear() {
    e_.mark(buffer_, Mode::Write);
    for_each_entry(
        [&](Reg entry, Reg exists) { e_.emit(inst::Store{Space::Shared}, {address(entry), exists, identity_}); });
  }

  void update(const Regs& values) {
    e_.mark(buffer_, Mode::Atomic);
    const TensorWindow::Axis& gather = window_.axes[axis_];
    for (int reg = 0; reg < std::ssize(values); ++reg) {
      const Reg index = gather.indices[reg];
      const Reg counts = e_.bit_and(e_.is_owner(window_.layout), e_.is_in_shape(window_.shape, window_.layout, reg));
      const Reg inside = e_.bit_and(e_.less_equal(0, index), e_.less(index, e_.convert(DType::I64, length_)));
      e_.emit(inst::Atomic{op_, Space::Shared},
              {address(e_.convert(DType::I32, index)), e_.bit_and(counts, inside), values[reg]});
    }
  }

  // An entry that nothing has changed is given an index outside the tensor, which leaves it out.
  void flush() {
    e_.mark(buffer_, Mode::Read);
    TensorWindow row = window_;
    row.shape = {e_.threads.count()};
    row.layout = layout::blocked(row.shape, e_.threads, {});
    row.is_aligned = false;
    const DType bits = unsigned_of_size(size_of(row.type));
    for_each_entry([&](Reg entry, Reg exists) {
      const Reg value = e_.value(inst::Load{Space::Shared}, {address(entry), exists, identity_}, row.type);
      const Reg is_unchanged = e_.equal(e_.bitcast(bits, value), e_.bitcast(bits, identity_));
      row.axes[axis_].indices = {e_.convert(DType::I64, e_.select(is_unchanged, e_.i32(-1), entry))};
      update_global(e_, row, op_, {value});
    });
  }

 private:
  Reg address(Reg entry) { return e_.add(e_.address_of(buffer_), e_.mul(entry, size_of(window_.type))); }

  void for_each_entry(const std::function<void(Reg entry, Reg exists)>& visit) {
    const int threads = e_.threads.count();
    e_.loop(e_.div(e_.add(length_, threads - 1), threads), [&](Reg round) {
      const Reg entry = e_.add(e_.mul(round, threads), e_.thread());
      visit(entry, e_.less(entry, length_));
    });
  }

  Emitter& e_;
  const TensorWindow& window_;
  std::size_t axis_;
  AtomicOp op_;
  Reg identity_;
  Reg length_;
  int buffer_;
};

}  // namespace

void update_privatized(Emitter& e, const TensorWindow& window, AtomicOp op, const Regs& values, int entries) {
  const auto gather = std::ranges::find(window.axes, ir::Subscript::Kind::Gather, &TensorWindow::Axis::kind);
  const auto in_shared_memory = [&] {
    PrivateTable table(e, window, gather - window.axes.begin(), op, entries);
    table.clear();
    table.update(values);
    table.flush();
    return Regs{};
  };
  e.branch(e.less_equal(gather->extent, entries), in_shared_memory, [&] {
    update_global(e, window, op, values);
    return Regs{};
  });
}

}  // namespace kiln::gpu
