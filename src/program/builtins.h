#pragma once

// Python's arithmetic, and the functions that a size expression may call. All throw an Error where
// Python would.

#include <span>

#include "sim/ops/value.h"

namespace dryfit::program {

// A model has at most a few hundred layers.
inline constexpr std::int64_t kLongestList = 1 << 14;

struct Builtin {
  std::string_view name;
  std::size_t fewest_operands;
  // Null for those that look at a key of the config rather than at its value.
  sim::Value (*run)(std::span<const sim::Value> operands);
};

// Null where there is none.
const Builtin* find_builtin(std::string_view name);

sim::Value arithmetic(std::string_view sign, const sim::Value& a, const sim::Value& b);
sim::Value item_of(const sim::Value& values, const sim::Value& place);
bool is_true(const sim::Value& value);
bool are_equal(const sim::Value& a, const sim::Value& b);
std::string shown(const sim::Value& value);

// remap_legacy_layer_types.
std::string_view current_layer_type(std::string_view type);

}  // namespace dryfit::program
