#pragma once

#include <string>

#include "core/error.h"

namespace dryfit {

// The message of the Error that `action` throws, or nothing.
template <typename Action>
std::string refusal_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace dryfit
