#include "frontend/jit/schedule_override.h"

#include <algorithm>
#include <charconv>

#include "runtime/fail.h"

namespace kiln {
namespace {

struct Field {
  std::string_view name;
  void (*set)(BlockSchedule&, int);
  int lowest;
  int highest;
};

template <auto Member>
void set(BlockSchedule& block, int value) {
  block.*Member = value;
}

constexpr Field kFields[] = {
    {"warps", set<&BlockSchedule::warps>, 1, 32},
    {"stages", set<&BlockSchedule::stages>, 0, 64},
    {"cluster", set<&BlockSchedule::cluster>, 1, 16},
    {"group", set<&BlockSchedule::group>, 1, 65536},
    {"scan_lanes", set<&BlockSchedule::scan_lanes>, 0, 64},
    {"resident", set<&BlockSchedule::resident>, 1, 64},
    {"splits", set<&BlockSchedule::splits>, 1, 64},
    {"producer", set<&BlockSchedule::producer>, 0, 1},
    {"carry_across", set<&BlockSchedule::carry_across>, 0, 1},
    {"sliced", set<&BlockSchedule::sliced>, 0, 1},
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
