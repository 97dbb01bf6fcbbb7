#pragma once

// The parts of ms-swift's dialect that have files of their own.

#include "frameworks/reader.h"

namespace dryfit {

// ms_swift_keys.cpp
const KeyTable& swift_keys();

// ms_swift_rlhf.cpp: which trainer runs, and the arguments that only `swift rlhf` has.
void read_swift_method(Reader& reader);

// ms_swift_engines.cpp: its processes, and the configs of DeepSpeed and FSDP that it ships.
void launch_swift(Launching& line);
void read_swift_engines(Reader& reader);
// Its name for a config of DeepSpeed, or else the config.
nlohmann::ordered_json swift_deepspeed_value(const std::string& config);

}  // namespace dryfit
