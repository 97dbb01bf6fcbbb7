#pragma once

#include <cstdint>

namespace dryfit {

// How ms-swift's trainers run a job. docs/frameworks/ms-swift.md describes each.
struct SwiftOptions {
  // What a causal model gives for a text.
  enum class Output : std::uint8_t { Logits, LastState, TwoWords };

  Output output = Output::Logits;
  std::int64_t texts = 1;  // in a sample of an embedding model or a reranker
  bool keeps_labelled_logits = false;
  bool images_are_unlabelled = false;  // their size is known, so their tokens need no logits
  bool per_token_loss = false;
  bool measures_entropy = false;
  bool has_given_answers = true;   // false where GKD generates them all
  std::int64_t weight_groups = 0;  // 0 for all at once
  bool offloads_weights = false;
};

}  // namespace dryfit
