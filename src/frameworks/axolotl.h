#pragma once

// The parts of Axolotl's reader.

#include "frameworks/reader.h"

namespace dryfit {

// axolotl_keys.cpp
const KeyTable& axolotl_keys();
Assignments write_for_axolotl(const Change& change, const Document& document, const Job& job);

// axolotl_kernels.cpp
struct AxolotlAttention {
  bool packs_one_row = false;  // its kernel is told where the texts begin
  bool is_named_sdpa = false;  // and not only by default
};
AxolotlAttention read_axolotl_attention(Reader& reader);
// Returns whether cut cross-entropy's plugin is on.
bool read_axolotl_plugins(Reader& reader);
void read_axolotl_lora_kernels(Reader& reader);

// axolotl_methods.cpp: `rl` and `reward_model`.
void read_axolotl_method(Reader& reader);
bool is_axolotl_sft(const Reader& reader);

// For a recipe that its validator turns down. `why` follows "Axolotl refuses".
void foresee_axolotl_refusal(Reader& reader, std::string key, std::string_view why);

}  // namespace dryfit
