#pragma once

#include "store/store.h"

namespace dryfit {

// What a config's `auto_map` names. It is only read here.
struct RemoteCode {  // NOLINT(bugprone-exception-escape): json's destructor may allocate
  store::OwnCode modules;
  nlohmann::json auto_map;  // with each class in `modules`, and none in another repository
};

// `folder` is the model's, or empty. Throws store::NotRecorded where a module is not at hand.
RemoteCode read_remote_code(const nlohmann::json& auto_map, const std::filesystem::path& folder);

}  // namespace dryfit
