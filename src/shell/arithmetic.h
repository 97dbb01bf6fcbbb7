#pragma once

#include <functional>

#include "shell/letters.h"

namespace dryfit::shell {

using Number = std::optional<std::int64_t>;  // absent where it is not known

struct NumberStore {
  // Both take a name, and the index that followed it in brackets, if one did.
  std::function<Text(const std::string&, const std::optional<Text>&)> read;
  std::function<void(const std::string&, const std::optional<Text>&, Number)> write;
};

// What `$((expression))` gives in bash: C's operators and `**`, on 64 bits that wrap around. An
// expression that bash would refuse is unknown.
Number calculate(const Text& expression, const NumberStore& store);

}  // namespace dryfit::shell
