#pragma once

// vLLM is not run: python/dryfit/run/vllm_engine.py holds its share of the card, and
// vllm_server.py answers for its server. This says so, and says what vLLM would not start with.

#include <optional>
#include <vector>

#include "core/doubt.h"
#include "job/vllm.h"
#include "run/notes.h"
#include "run/record.h"

namespace dryfit {

void label_vllm(Record& record, const Notes& notes);

// If its share may not hold the weights and one sequence of `max_model_len`.
std::optional<Doubt> vllm_refusal(const Notes& notes, Bytes capacity);

std::vector<Assumption> vllm_assumptions(const Notes& notes);

}  // namespace dryfit
