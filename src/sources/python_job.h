#pragma once

// The training that a Python script starts, as a document. frameworks/python_script.cpp lists its
// keys.

#include "frameworks/dialect.h"
#include "script/execution.h"

namespace dryfit {

struct PythonJob {
  std::shared_ptr<const script::Execution> execution;
  const Dialect* dialect = nullptr;
  Document document;
  Diagnostics diagnostics;
  bool has_trainer = false;

  // For a fix: what gave each key, and the call that takes the keys of each prefix, such as
  // "from_pretrained.". A dict takes keys too.
  std::map<std::string, script::Field> fields;
  std::map<std::string, const script::Object*> takers;

  const script::Source& source() const { return execution->modules.front().source; }
};

// One for each trainer that trains, or else one for a hand-written loop. `line` is where the launch
// line is, whose flags may give keys. Throws Error for a trainer that is not modelled.
std::vector<PythonJob> find_python_jobs(const std::shared_ptr<const script::Execution>& execution,
                                        const std::string& line);

}  // namespace dryfit
