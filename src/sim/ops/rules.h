#pragma once

// Each file of this folder has the rules of one family of operators.

#include <array>

#include "sim/ops/table.h"

namespace dryfit::sim {

using Rules = std::span<const Rule>;

Rules view_rules();

inline constexpr std::array kRuleFamilies = {
    view_rules,
};

}  // namespace dryfit::sim
