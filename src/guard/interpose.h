#pragma once

// A replacement is declared under a name of its own and exported under libc's, so that it need not
// match the headers. Arguments that it only passes on are words, as the calling conventions allow.

#include <dlfcn.h>

#include <cerrno>

namespace dryfit::guard {

using Word = long;

inline Word fail(int error, Word result = -1) {
  errno = error;
  return result;
}

}  // namespace dryfit::guard

// NOLINTBEGIN(bugprone-macro-parentheses)
#define REPLACEMENT(name, parameters)                                                           \
  extern "C" __attribute__((visibility("default"))) Word replaced_##name parameters asm(#name); \
  Word replaced_##name parameters

// Defines `name` as `body`, in which `next` is libc's own.
#define REPLACE(name, parameters, body)                                                 \
  REPLACEMENT(name, parameters) {                                                       \
    static auto* const next = reinterpret_cast<Word (*)(...)>(dlsym(RTLD_NEXT, #name)); \
    return body;                                                                        \
  }
// NOLINTEND(bugprone-macro-parentheses)
