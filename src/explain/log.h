#pragma once

#include <istream>
#include <map>
#include <set>

#include "explain/traceback.h"

namespace dryfit {

struct Log {
  std::optional<Message> message;  // the most telling, from the first rank to print one
  Traceback traceback;
  std::optional<int> rank;
  std::set<int> ranks;                          // all that print such a message
  std::set<int> devices;                        // that those name
  std::vector<const Sign*> others;              // of failures of other memories
  std::map<std::string, std::string> settings;  // that it prints, by dryfit's names
};

// Reads to the end in one pass, in a fixed amount of memory.
Log read_log(std::istream& text);

}  // namespace dryfit
