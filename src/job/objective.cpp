#include "job/objective.h"

#include <array>

namespace dryfit {
namespace {

constexpr std::array<std::array<std::string_view, 2>, 12> kMethodNames = {{
    {"sft", "SFT"},
    {"dpo", "DPO"},
    {"kto", "KTO"},
    {"orpo", "ORPO"},
    {"cpo", "CPO"},
    {"simpo", "SimPO"},
    {"reward", "reward modelling"},
    {"grpo", "GRPO"},
    {"rloo", "RLOO"},
    {"distillation", "distillation"},
    {"gkd", "GKD"},
    {"ppo", "PPO"},
}};

}  // namespace

std::string_view name_of(Method method) {
  return kMethodNames.at(static_cast<std::size_t>(method))[0];
}

std::string_view title_of(Method method) {
  return kMethodNames.at(static_cast<std::size_t>(method))[1];
}

}  // namespace dryfit
