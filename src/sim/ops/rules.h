#pragma once

// Each file of this folder has the rules of one family of operators.

#include <array>

#include "sim/ops/table.h"

namespace dryfit::sim {

using Rules = std::span<const Rule>;

Rules view_rules();
Rules copy_rules();
Rules factory_rules();
Rules subscript_rules();
Rules gather_rules();
Rules sort_rules();

inline constexpr std::array kRuleFamilies = {
    view_rules, copy_rules, factory_rules, subscript_rules, gather_rules, sort_rules,
};

}  // namespace dryfit::sim
