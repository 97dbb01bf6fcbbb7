#pragma once

// What only ms-swift's trainers have.

#include "job/rows/limits.h"

namespace dryfit::setting_table {

// clang-format off
inline constexpr Setting kSwiftRows[] = {
  {.name = "use_logits_to_keep", .type = Boolean, .help = "ms-swift makes logits only for the tokens that have labels", .fallback = "(true; false for a vision-language model in Transformers 4)"},
  {.name = "per_token_loss", .type = Boolean, .help = "ms-swift weighs each token's loss, so it takes the loss itself and none is fused", .fallback = "false"},
  {.name = "generative_reranker", .type = Boolean, .help = "ms-swift scores a text by two words' logits", .fallback = "false"},
  {.name = "image_max_token_num", .type = Integer, .help = "ms-swift scales an image for a Qwen model down to so many tokens", .least = 1, .most = kLongest},
  {.name = "sft_alpha", .type = Number, .help = "above 0, ms-swift's GKD takes the language model's loss too", .fallback = "0", .most = 1e9},
  {.name = "log_entropy", .type = Boolean, .help = "ms-swift's GRPO takes each token's entropy", .fallback = "false"},
  {.name = "move_model_batches", .type = Integer, .help = "the groups of layers in which ms-swift gathers ZeRO-3's weights for vLLM", .fallback = "(all weights at once)", .least = 1, .most = kLargestRank},
  {.name = "offload_model", .type = Boolean, .help = "ms-swift moves the weights to the host while vLLM generates", .fallback = "false"},
};
// clang-format on

}  // namespace dryfit::setting_table
