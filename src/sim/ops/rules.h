#pragma once

// Each file of this folder has the rules of one family of operators.

#include <array>

#include "sim/ops/table.h"

namespace dryfit::sim {

using Rules = std::span<const Rule>;

Rules unary_rules();
Rules arithmetic_rules();
Rules selection_rules();
Rules reduction_rules();
Rules loss_rules();
Rules layer_rules();
Rules product_rules();
Rules einsum_rules();
Rules image_rules();
Rules attention_rules();
Rules gated_delta_rules();
Rules mamba_rules();
Rules selective_scan_rules();

Rules view_rules();
Rules copy_rules();
Rules factory_rules();
Rules subscript_rules();
Rules gather_rules();
Rules sort_rules();

inline constexpr std::array kRuleFamilies = {
    unary_rules, arithmetic_rules,  selection_rules, reduction_rules,      loss_rules,
    layer_rules, product_rules,     einsum_rules,    image_rules,          attention_rules,
    view_rules,  copy_rules,        factory_rules,   subscript_rules,      gather_rules,
    sort_rules,  gated_delta_rules, mamba_rules,     selective_scan_rules,
};

}  // namespace dryfit::sim
