#pragma once

#include <cstdint>
#include <mutex>
#include <unordered_map>

#include "stubs.h"

namespace dryfit::vgpu {

using Handle = std::uintptr_t;
using Unread = std::uintptr_t;  // an argument that only holds a place

// What has been said of each descriptor of one type. An unknown handle reads as a blank one.
template <typename Description>
class Descriptors {
 public:
  static Description get(Handle handle) {
    const std::lock_guard guard(table().lock);
    const auto found = table().entries.find(handle);
    return found != table().entries.end() ? found->second : Description();
  }
  static int set(Handle handle, const Description& description) {
    const std::lock_guard guard(table().lock);
    table().entries[handle] = description;
    return kSuccess;
  }
  static int erase(Handle handle) {
    const std::lock_guard guard(table().lock);
    table().entries.erase(handle);
    return kSuccess;
  }

 private:
  struct Table {
    std::mutex lock;
    std::unordered_map<Handle, Description> entries;
  };
  // Never destroyed: libraries destroy their descriptors from their own destructors at exit.
  static Table& table() {
    static auto* const kTable = new Table;
    return *kTable;
  }
};

}  // namespace dryfit::vgpu

// NOLINTBEGIN(bugprone-macro-parentheses)
#define DESTROYS(name, Description) \
  DRYFIT_EXPORT int name(Handle handle) { return Descriptors<Description>::erase(handle); }
// NOLINTEND(bugprone-macro-parentheses)
