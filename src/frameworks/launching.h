#pragma once

// What a framework's own command can see of the line that starts it, and can do about it.

#include <optional>

#include "job/settings.h"
#include "shell/shell.h"

namespace dryfit {

class Launching {
 public:
  using Count = std::optional<std::int64_t>;

  virtual ~Launching() = default;

  virtual Settings& settings() = 0;
  virtual Origin origin(std::string key) const = 0;
  // Null unless it is exported, and not empty.
  virtual const ShellWord* variable(const std::string& name) const = 0;
  virtual bool is_on(const std::string& variable, bool otherwise) const = 0;
  // Absent for "auto" and the like, which mean every device, and for what is not known.
  virtual Count count_of(const std::string& variable) = 0;
  // On one machine, where the line says.
  virtual Count visible_devices() const = 0;
  // The devices that the user's own flags give, which override the line's.
  virtual Count devices_by_flags() const = 0;

  virtual void start_one_process() = 0;
  // As torchrun does. `each` is absent for a process on every device that is visible.
  virtual void start_group(Count each, Count nodes, const std::string& key) = 0;
};

}  // namespace dryfit
