#pragma once

// Chooses among images that exist already, in a bundle or a warmed cache.

#include <span>
#include <string>
#include <vector>

#include "runtime/abi/image.h"
#include "runtime/abi/variant.h"
#include "runtime/device/device.h"

namespace kiln::store {

/// Whether code built for `built` is right for every call that has the facts of `wanted`, aliases apart: the image
/// itself says which of those it is right for.
bool serves(const Variant& built, const Variant& wanted);

struct Offer {
  const Variant* variant;
  const SizeClass* sizes;
  const Image* image;
};

struct Need {
  const Signature& signature;
  const Variant& variant;
  const SizeClass& sizes;
  const DeviceInfo& device;
  std::string preferred_arch;  ///< the `Target::name` of an override, or empty
};

/// The positions of the offers that serve the call and that the device can run, best first: by architecture, then by
/// how much of the call's facts they use, then by the nearness of their size class. Adds to `refusals` why the device
/// cannot run the others that serve.
std::vector<std::size_t> rank_offers(std::span<const Offer> offers, const Need& need,
                                     std::vector<std::string>& refusals);

}  // namespace kiln::store
