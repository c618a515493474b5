#include "jit/schedule_override.h"

#include <algorithm>
#include <charconv>

#include "runtime/support/fail.h"

namespace kiln {
namespace {

struct Field {
  std::string_view name;  ///< Users' flags and stored tunings hold it, so it stays whatever the member is called.
  Constant (*get)(const ParallelSchedule&);
  void (*set)(ParallelSchedule&, int);
  int lowest;
  int highest;
};

template <auto Member>
constexpr Field row(std::string_view name, int lowest, int highest) {
  const auto get = [](const ParallelSchedule& schedule) -> Constant { return schedule.*Member; };
  const auto set = [](ParallelSchedule& schedule, int value) { schedule.*Member = value; };
  return {name, get, set, lowest, highest};
}

constexpr Field kFields[] = {
    row<&ParallelSchedule::warps>("warps", 1, 32),
    row<&ParallelSchedule::stages>("stages", 0, 64),
    row<&ParallelSchedule::cluster>("cluster", 1, 16),
    row<&ParallelSchedule::group>("group", 1, 65536),
    row<&ParallelSchedule::scan_lanes>("scan_lanes", 0, 64),
    row<&ParallelSchedule::resident>("resident", 1, 64),
    row<&ParallelSchedule::splits>("splits", 1, kMaxSplits),
    row<&ParallelSchedule::producer>("producer", 0, 1),
    row<&ParallelSchedule::carry_across>("carry_across", 0, 1),
    row<&ParallelSchedule::sliced>("sliced", 0, 1),
    row<&ParallelSchedule::wave>("wave", 0, 65536),
    row<&ParallelSchedule::packed>("packed", 1, 1024),
    row<&ParallelSchedule::lookahead>("lookahead", 0, 1),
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

std::vector<store::Setting> settings_of(const ParallelSchedule& schedule) {
  std::vector<store::Setting> settings;
  for (const Field& field : kFields) settings.push_back({std::string(field.name), field.get(schedule)});
  return settings;
}

void apply_settings(const std::vector<store::Setting>& settings, ParallelSchedule& schedule) {
  for (const auto& [name, constant] : settings) {
    const Field* field = std::ranges::find(kFields, name, &Field::name);
    if (field == std::end(kFields) || constant.index() != field->get(schedule).index()) continue;
    const std::int64_t value =
        std::holds_alternative<bool>(constant) ? std::get<bool>(constant) : std::get<std::int64_t>(constant);
    if (value >= field->lowest && value <= field->highest) field->set(schedule, static_cast<int>(value));
  }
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

void ScheduleOverride::apply(ParallelSchedule& schedule) const {
  for (const auto& [field, value] : values_) kFields[field].set(schedule, value);
}

std::string ScheduleOverride::text() const {
  std::string text;
  for (const auto& [field, value] : values_) text += fmt::format("{}={} ", kFields[field].name, value);
  return text;
}

}  // namespace kiln
