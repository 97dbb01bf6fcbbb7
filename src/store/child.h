#pragma once

// What the store needs of the operating system. Where there are no processes, nothing starts.

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace dryfit::store {

struct Child {
  std::vector<std::string> command;                             // its first word is a path
  std::map<std::string, std::optional<std::string>> variables;  // no value removes one
  std::chrono::seconds limit;
};

enum class Exit : std::uint8_t { Success, Failure, TimedOut };

// It gets no input. `on_line` gets what it writes, to either stream.
Exit run_child(const Child& child, const std::function<void(std::string_view)>& on_line);

// Those of the program and of the library that hold this code.
std::vector<std::filesystem::path> own_folders();

}  // namespace dryfit::store
