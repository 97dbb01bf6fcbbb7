#pragma once

// Follows a Python script without running it, and lists what it asks of its libraries.
//
// A test that cannot be decided is followed both ways, and what differs afterwards is unknown. A
// short loop over known items is unrolled, and any other is followed until its counters are
// unknown.

#include <deque>
#include <functional>
#include <memory>

#include "script/objects.h"

namespace dryfit::script {

// What the script finds around it.
struct Surroundings {
  struct Word {
    std::string text;
    bool is_known = true;
  };
  // One of `arguments`, as Transformers' own parser would read it.
  struct Flag {
    std::string name;
    std::string spelling;
    Word value;
  };

  std::vector<Word> arguments;  // after the script's name
  std::vector<Flag> flags;
  std::optional<int> capability;  // of the card: 86 for 8.6
  std::int64_t memory = 0;        // of that card
  std::optional<std::int64_t> devices;
  // Absent where the variable is not set.
  std::function<std::optional<Word>(const std::string& name)> variable;
  // A module that lies beside the script.
  std::function<std::optional<Source>(const std::string& name)> module;
};

// A call of a library's function, or a store into one of its objects.
struct Step {
  const Object* subject;  // the Call, or what is stored into
  Field stored;           // with no value for a call
  Site site;
  std::size_t branch;  // the undecided test or loop that it is within
};

struct Execution {
  struct Module {
    Source source;
    Node tree;
  };
  struct Branch {
    std::size_t parent = 0;
    bool is_taken = false;  // the other way ends the script
  };

  // Whether whatever leads to `other` takes `step` too.
  bool is_sure_with(const Step& step, const Step& other) const;

  std::vector<Step> steps;
  std::vector<std::string> flags_read;  // as they were spelled
  std::deque<Module> modules;           // the script comes first
  std::vector<Branch> branches = {{}};
  std::deque<Object> objects;
};

// Throws Error for what is not Python, or takes too long to follow.
std::shared_ptr<const Execution> follow(Source source, const Surroundings& surroundings);

}  // namespace dryfit::script
