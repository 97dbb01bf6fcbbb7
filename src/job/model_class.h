#pragma once

#include "core/text.h"
#include "job/model_config.h"

namespace dryfit {

// In any case. Null if the model has none of that name.
inline const ModelClass* class_named(const ModelConfig& model, std::string_view name) {
  for (const ModelClass& one : model.classes) {
    if (!name.empty() && to_lower(one.name) == to_lower(name)) return &one;
  }
  return nullptr;
}

}  // namespace dryfit
