#pragma once

// What LLaMA-Factory's two trainers share. Its v1 has other keys and a loop of its own.

#include "frameworks/reader.h"

namespace dryfit {

// _setup_freeze_tuning, from the keys that start with `prefix`.
void read_frozen_layers(Reader& reader, const std::string& prefix);
// LoRA, with its targets under that key. "all" is find_all_linear_modules.
void read_factory_targets(Reader& reader, std::string_view name);
// Of the kernels that `key` turns on, only that for experts runs on a GPU.
void doubt_fused_experts(Reader& reader, const Document::Key& key);

bool is_factory_v1(const Document& document);
void read_factory_v1(Reader& reader);
Assignments write_for_factory_v1(const Change& change, const Document& document);

}  // namespace dryfit
