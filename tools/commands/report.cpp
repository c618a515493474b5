#include "tools/commands/report.h"

#include <algorithm>
#include <map>

#include "runtime/store/describe.h"
#include "runtime/support/fail.h"
#include "tools/options/text.h"

namespace kiln::tools {
namespace {

constexpr std::size_t kMostQuotedBytes = 200;

/// An inlined or unrolled line may do one thing many times.
struct Tally {
  std::vector<std::string_view> in_order;
  std::map<std::string_view, int> counts;
};

std::string place_of(ir::Position position, std::span<const SourceFile> files) {
  return fmt::format("{}:{}", files[position.file].name, position.line);
}

std::string report_by_line(const Explanation& explanation, std::span<const SourceFile> files) {
  std::vector<std::map<std::uint32_t, Tally>> by_file(files.size());
  for (const auto& [position, text] : explanation.remarks) {
    if (position.line == 0) continue;
    Tally& tally = by_file[position.file][position.line];
    if (++tally.counts[text] == 1) tally.in_order.push_back(text);
  }
  std::string report;
  for (std::uint32_t file = 0; file < files.size(); ++file) {
    const std::vector<std::string> lines = split(files[file].text, '\n');
    for (const auto& [line, tally] : by_file[file]) {
      std::string_view source = lines[line - 1];
      source.remove_prefix(std::min(source.find_first_not_of(" \t"), source.size()));
      report +=
          fmt::format("\n{}: {}\n", place_of({file, line}, files), source.size() > kMostQuotedBytes ? "" : source);
      for (const std::string_view text : tally.in_order) {
        const int count = tally.counts.at(text);
        report += fmt::format("    {}{}\n", text, count > 1 ? fmt::format(" ({} times)", count) : "");
      }
    }
  }
  return report;
}

}  // namespace

std::pair<Config, Explanation> explain_config(const CompileRequest& request, Engine& engine, bool compiles) {
  std::map<std::string, Explanation> tried;
  const bool heeds_spills = engine.trusts_cost_model(request);
  const Config chosen = choose_by_compiling(request, engine.configs(request), [&](const Config& config) {
    tried[config.text()] = request.backend.explain(config.kernel(), request.variant, config.schedule(), compiles);
    return heeds_spills ? tried[config.text()].spills : std::vector<int>{};
  });
  return {chosen, std::move(tried[chosen.text()])};
}

std::string explain_in_words(const CompileRequest& request, Engine& engine) {
  const auto [config, explanation] = explain_config(request, engine, true);
  return fmt::format("{} for {}: {}\n{}", request.kernel_source.name(), request.backend.name(), config.text(),
                     report_by_line(explanation, request.kernel_source.files()));
}

const Explanation::Tile& tile_at(const std::string& place, const Explanation& explanation,
                                 const std::vector<SourceFile>& files) {
  const Explanation::Tile* largest = nullptr;
  std::vector<std::string> others;
  for (const Explanation::Tile& tile : explanation.tiles) {
    const std::string full = place_of(tile.position, files);
    const std::string shortest = tile.position.file == 0 ? std::to_string(tile.position.line) : full;
    if (place != full && place != shortest) {
      if (std::ranges::count(others, shortest) == 0) others.push_back(shortest);
    } else if (largest == nullptr || tile.type.elements() > largest->type.elements()) {
      largest = &tile;
    }
  }
  if (largest != nullptr) return *largest;
  if (others.empty()) fail("there is no layout to draw: only a GPU's tiles have them");
  fail("no tile is loaded into registers, made or stored at line {}; these lines have one: {}", place,
       store::join(others, ", "));
}

}  // namespace kiln::tools
