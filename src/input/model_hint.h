#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace dryfit {

// The shortest of `ids` that is the model `typed`: under another owner, with other separators, with
// words left off its ends, or with a slip in a word. Never one with another number or another word,
// since that is another size or family: Llama 4 is not Llama 3, nor LLaVA Llama, nor mT5 T5.
std::optional<std::string> same_model(std::string_view typed, const std::vector<std::string>& ids);

}  // namespace dryfit
