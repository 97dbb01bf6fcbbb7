#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit {

// Typed access to one object of a config.json. A value of the wrong kind is an Error that names
// the file, the key and the value. Numbers and flags may be spelled as strings.
class ConfigKeys {
 public:
  // `object` and `file` must outlive this.
  ConfigKeys(const nlohmann::json& object, std::string_view file, std::string prefix = "");

  bool has(std::string_view key) const { return object_->contains(key); }
  bool is_null(std::string_view key) const { return has(key) && at(key).is_null(); }
  bool has_value(std::string_view key) const { return has(key) && !at(key).is_null(); }

  // Whether Python would take the value as true.
  bool is_truthy(std::string_view key) const;

  // These give `fallback` for an absent key. A null flag is false and a null fraction is 0.
  std::int64_t integer(std::string_view key, std::int64_t fallback, std::int64_t least,
                       std::int64_t most) const;
  // A lone number stands for a list of one.
  std::vector<std::int64_t> integers(std::string_view key, std::vector<std::int64_t> fallback,
                                     std::int64_t least, std::int64_t most) const;
  double number(std::string_view key, double fallback, double most) const;
  double fraction(std::string_view key, double fallback) const { return number(key, fallback, 1); }
  bool flag(std::string_view key, bool fallback) const;

  // These take null as absent.
  std::string text(std::string_view key, std::string_view fallback = "") const;
  std::vector<std::string> texts(std::string_view key) const;
  ConfigKeys object(std::string_view key) const;

  std::size_t size() const { return object_->size(); }

  // "text_config.hidden_size".
  std::string path(std::string_view key) const { return prefix_ + std::string(key); }

  // Throws "FILE: KEY is VALUE, PROBLEM".
  [[noreturn]] void refuse(std::string_view key, std::string_view problem) const;

 private:
  const nlohmann::json& at(std::string_view key) const { return *object_->find(key); }
  std::string spelling(std::string_view key) const;

  const nlohmann::json* object_;
  std::string_view file_;
  std::string prefix_;
};

}  // namespace dryfit
