#pragma once

#include <nlohmann/json.hpp>

#include "file.h"

using Json = nlohmann::json;

/// The fields of a JSON object, with errors that name the file and the field.
struct Fields {
  const File& file;
  const Json& object;

  bool has(const std::string& key) const { return object.contains(key) && !object[key].is_null(); }

  const Json& at(const std::string& key) const {
    if (!has(key)) file.refuse("it has no `" + key + "`");
    return object[key];
  }

  Fields in(const std::string& key) const { return {file, at(key)}; }

  /// The objects in a list, which may be absent.
  std::vector<Fields> items(const std::string& key) const {
    std::vector<Fields> result;
    if (!has(key)) return result;
    for (const Json& item : at(key)) result.push_back({file, item});
    return result;
  }

  template <typename T>
  T get(const std::string& key) const try {
    return at(key).get<T>();
  } catch (const Json::exception& error) {
    file.refuse("`" + key + "` is malformed: " + error.what());
  }

  template <typename T>
  T get(const std::string& key, const T& fallback) const {
    return has(key) ? get<T>(key) : fallback;
  }

  /// The product of two of these cannot overflow.
  std::int64_t size(const std::string& key, std::int64_t fallback = 0) const {
    if (fallback != 0 && !has(key)) return fallback;
    if (!at(key).is_number_integer() || at(key) < 1 || at(key) > 1 << 30) {
      file.refuse("`" + key + "` must be a whole number from 1 to 2^30");
    }
    return at(key);
  }

  double positive(const std::string& key, double fallback = 0) const {
    const double value = fallback == 0 ? get<double>(key) : get(key, fallback);
    if (!(value > 0)) file.refuse("`" + key + "` must be above 0");
    return value;
  }

  [[noreturn]] void refuse(const std::string& key) const {
    const std::string value =
        at(key).is_primitive() ? " = " + at(key).dump(-1, ' ', true, Json::error_handler_t::replace) : "";
    file.refuse("its `" + key + "`" + value + " is not supported");
  }

  /// Refuses a setting that would change the results and is not implemented.
  void only(const std::string& key, const Json& supported) const {
    if (has(key) && at(key) != supported) refuse(key);
  }
};
