// A reversed scan with `across` starts in the padding of the last tile. With no `init` nothing comes before that, so it
// stays as it was, whereas the rule of a scan gives it the running value. Where it may be read, this says so:
//
//     y = scan(x)     =>     y = where(live, scan(x), x)

#include "compiler/analysis/running_values.h"
#include "compiler/gradient/analysis/places.h"
#include "compiler/gradient/copier.h"
#include "compiler/gradient/passes.h"
#include "compiler/ir/operands.h"
#include "compiler/passes/simplify.h"

namespace kiln::gradient {
namespace {

class Exposer : public Copier {
 public:
  explicit Exposer(const ir::Kernel& kernel) : Copier(kernel), places_(kernel) {}

  void copy(const Op& op) override {
    Copier::copy(op);
    const auto* kind = op.as<ir::Scan>();
    if (kind == nullptr || !kind->across || !kind->reverse || kind->has_init || !may_read_padding(op)) return;
    const ir::FoldOp scan(op);
    const Value live = e.positions_below(old.type_of(op.result()).shape, kind->axis, (*this)[scan.live()]);
    for (std::size_t i = 0; i < op.results.size(); ++i)
      bind(op.results[i], e.apply(ScalarOp::Select, {live, (*this)[op.results[i]], (*this)[scan.inputs()[i]]}));
  }

 private:
  bool may_read_padding(const Op& scan) const {
    const Op& parallel = places_.parallel_around(scan);
    const std::unordered_set<Value> later = values_from(parallel, {scan.results.begin(), scan.results.end()});
    return std::ranges::any_of(parallel.body().ops, [&](const Op& op) {
      return uses_any(op, later) && !op.is<ir::Elementwise>() && !stores_only_live(op, ir::FoldOp(scan));
    });
  }

  bool stores_only_live(const Op& op, const ir::FoldOp<const Op>& scan) const {
    return op.is<ir::Store>() && std::ranges::any_of(op.access()->subscripts, [&](const ir::Subscript& span) {
             if (span.kind != ir::Subscript::Kind::Span || span.tile_axis != scan.axis()) return false;
             const IndexBounds& bounds = places_.bounds;
             const ir::AccessOp store(op);
             return are_equal(bounds.polynomial(store.limit(span)) - bounds.polynomial(store.index(span)),
                              bounds.polynomial(scan.live()));
           });
  }

  Places places_;
};

}  // namespace

void expose_padding(ir::Kernel& kernel) {
  kernel = Exposer(kernel).run();
  simplify(kernel);
}

}  // namespace kiln::gradient
