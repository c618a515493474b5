#include "jit/schedule_override.h"

#include <algorithm>
#include <charconv>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

struct Field {
  std::string_view name;  ///< Users' flags and stored tunings hold it, so it stays whatever the member is called.
  Constant (*get)(const BlockSchedule&);
  void (*set)(BlockSchedule&, int);
  int lowest;
  int highest;
};

template <auto Member>
constexpr Field row(std::string_view name, int lowest, int highest) {
  const auto get = [](const BlockSchedule& block) -> Constant { return block.*Member; };
  const auto set = [](BlockSchedule& block, int value) { block.*Member = value; };
  return {name, get, set, lowest, highest};
}

constexpr Field kFields[] = {
    row<&BlockSchedule::warps>("warps", 1, 32),
    row<&BlockSchedule::stages>("stages", 0, 64),
    row<&BlockSchedule::cluster>("cluster", 1, 16),
    row<&BlockSchedule::group>("group", 1, 65536),
    row<&BlockSchedule::scan_lanes>("scan_lanes", 0, 64),
    row<&BlockSchedule::resident>("resident", 1, 64),
    row<&BlockSchedule::splits>("splits", 1, 64),
    row<&BlockSchedule::producer>("producer", 0, 1),
    row<&BlockSchedule::carry_across>("carry_across", 0, 1),
    row<&BlockSchedule::sliced>("sliced", 0, 1),
};

std::size_t find_field(std::string_view name) {
  const Field* field = std::ranges::find(kFields, name, &Field::name);
  if (field != std::end(kFields)) return field - std::begin(kFields);
  std::string names;
  for (const Field& known : kFields) names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
  fail("a schedule has no field '{}'; it has {}", name, names);
}

int parse_value(const Field& field, std::string_view text) {
  int value = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value).ptr;
  if (end != text.data() + text.size() || value < field.lowest || value > field.highest) {
    fail("the schedule's {} must be from {} to {}, not '{}'", field.name, field.lowest, field.highest, text);
  }
  return value;
}

}  // namespace

std::vector<store::Setting> settings_of(const BlockSchedule& block) {
  std::vector<store::Setting> settings;
  for (const Field& field : kFields) settings.push_back({std::string(field.name), field.get(block)});
  return settings;
}

ScheduleOverride::ScheduleOverride(std::string_view text) {
  while (!text.empty()) {
    const std::string_view word = text.substr(0, text.find_first_of(" ,"));
    text.remove_prefix(std::min(word.size() + 1, text.size()));
    if (word.empty()) continue;
    const std::size_t equals = word.find('=');
    const std::size_t field = find_field(word.substr(0, equals));
    values_[field] = parse_value(kFields[field], equals == std::string_view::npos ? "1" : word.substr(equals + 1));
  }
}

void ScheduleOverride::apply(Schedule& schedule) const {
  for (BlockSchedule& block : schedule) {
    for (const auto& [field, value] : values_) kFields[field].set(block, value);
  }
}

std::string ScheduleOverride::text() const {
  std::string text;
  for (const auto& [field, value] : values_) text += fmt::format("{}={} ", kFields[field].name, value);
  return text;
}

}  // namespace kiln
