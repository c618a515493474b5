#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compiler/explanation.h"
#include "compiler/gpu/schedule/machine.h"
#include "compiler/ir/ir.h"
#include "compiler/schedule.h"
#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"
#include "runtime/target/target.h"

namespace kiln {

/// The CPU's back end, or the GPU's with its vendor's compiler, behind one face.
struct Backend {
  struct Output {
    Image image;
    std::string report;       ///< the compiler's name, and registers, spills and shared memory
    std::vector<int> spills;  ///< as in `Explanation`
  };

  /// Changes whenever the code might: with Kiln's own sources and with the compiler under it. Nothing if this machine
  /// has no compiler for the target. Quick.
  std::optional<std::string> identity() const;
  /// If there is no `identity`: what is missing, and how to get it.
  std::string why_no_compiler() const;

  std::unique_ptr<PriceList> price_list(const ir::Kernel& kernel, const Variant& variant) const;
  /// For schedules that were forced or stored: sets each field that would come to nothing to say so.
  void settle(Proposals& proposals, const ir::Kernel& kernel, const Variant& variant) const;

  // These throw `DoesNotFit`, and `compile` throws `vendor::NoCompiler` too.
  std::string print(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule,
                    bool line_info = false) const;
  Output compile(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule, bool line_info) const;
  /// With `compiles`, it asks the vendor's compiler, if there is one, for registers and spills.
  Explanation explain(const ir::Kernel& kernel, const Variant& variant, const Schedule& schedule, bool compiles) const;

  /// As `-arch` takes it.
  std::string name() const { return to_string(TargetRequest{target, !ptx, ptx}); }

  Target target;
  bool ptx = false;
  int driver_version = 0;    ///< 0 if there is no device at hand
  bool is_portable = false;  ///< as in `vendor::Request`
  gpu::DeviceRates rates;
};

/// A digest of the sources of Kiln's compiler, made when it was built.
const char* compiler_digest();

}  // namespace kiln
