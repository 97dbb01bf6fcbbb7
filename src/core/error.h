#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace dryfit {

// Bad or unsupported input. The message names the value and the next step.
class Error : public std::runtime_error {
 public:
  template <typename... Args>
  explicit Error(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace dryfit
