#pragma once

// A `Kernel` as plain Python values, from which kiln/_pickling.py makes it again.

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include "runtime/store/records.h"
#include "tools/commands/loaded_kernel.h"

namespace kiln::python {

namespace nb = nanobind;

inline constexpr std::array<std::string_view, 3> kModeNames = {"native", "interpret", "simulate"};

inline nb::bytes bytes_of(std::string_view text) { return nb::bytes(text.data(), text.size()); }

/// As `Jit` takes them. `cache_url` is left out, since it may hold a password and a pickle may be published.
inline nb::dict keywords_of(const JitOptions& options) {
  nb::dict keywords;
  keywords["arch"] = options.arch;
  keywords["mode"] = kModeNames[static_cast<std::size_t>(options.mode)];
  keywords["cache_dir"] = bytes_of(options.cache_dir);
  keywords["cache_size"] = options.cache_size;
  keywords["no_cache"] = options.no_cache;
  keywords["trust_cache"] = options.trust_cache;
  keywords["strict"] = options.strict;
  keywords["record"] = bytes_of(options.record);
  keywords["line_info"] = options.line_info;
  keywords["schedule"] = options.schedule;
  return keywords;
}

/// A bundle's bytes, the library's `lib:NAME`, or the name and text of each file.
inline nb::object program_of(const tools::LoadedKernel& self) {
  if (self.bundle) return bytes_of(store::encode(*self.bundle->contents()));
  if (const std::optional<std::string> name = tools::library_program_of(self)) return nb::cast(*name);
  nb::list files;
  for (const SourceFile& file : tools::files_of(self))
    files.append(nb::make_tuple(bytes_of(file.name), bytes_of(file.text)));
  return files;
}

/// `Kernel.__reduce__`
inline nb::tuple reduce(const tools::LoadedKernel& self) {
  const nb::object keywords = self.options ? nb::object(keywords_of(*self.options)) : nb::none();
  return nb::make_tuple(nb::module_::import_("kiln._pickling").attr("restore"),
                        nb::make_tuple(keywords, program_of(self), self.kernel.name()));
}

/// Takes back the files that `program_of` gave.
inline std::vector<SourceFile> files_in(const nb::list& given) {
  const auto text_of = [](nb::handle text) {
    const auto bytes = nb::cast<nb::bytes>(text);
    return std::string(bytes.c_str(), bytes.size());
  };
  std::vector<SourceFile> files;
  for (const nb::handle file : given) files.push_back({text_of(file[0]), text_of(file[1])});
  return files;
}

}  // namespace kiln::python
