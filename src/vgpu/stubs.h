#pragma once

// Kernels never run, so most calls only succeed. A function names just the leading arguments that
// it reads, which the C calling conventions allow.

#include <atomic>
#include <cstdint>

#include "abi.h"

namespace dryfit::vgpu {

// Callers compare handles, and key workspaces by them, but never look inside.
inline std::uintptr_t new_handle() {
  static std::atomic<std::uintptr_t> next = 0x1000;
  return next += 0x10;
}

template <typename T, typename Value>
int answer(T* out, Value value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return kSuccess;
}

// Adds a line to the file in DRYFIT_VGPU_NOTES, where `dryfit run` finds why it cannot answer.
void note(const char* kind, const char* subject);

// Notes the call, and returns its error.
int not_emulated(const char* call);

// Callers look up whole tables at once, so a missing call fails when it is called, and not here.
void* driver_call(const char* name);

}  // namespace dryfit::vgpu

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SUCCEEDS(name) \
  DRYFIT_EXPORT int name() { return kSuccess; }
#define NOT_EMULATED(name) \
  DRYFIT_EXPORT int name() { return not_emulated(#name); }
#define ANSWERS(name, Type, value) \
  DRYFIT_EXPORT int name(Type* out) { return answer(out, value); }
#define ANSWERS_SECOND(name, Type, value) \
  DRYFIT_EXPORT int name(void*, Type* out) { return answer(out, value); }
#define CREATES(name) ANSWERS(name, std::uintptr_t, new_handle())
// NOLINTEND(bugprone-macro-parentheses)
