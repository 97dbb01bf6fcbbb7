#pragma once

// Writes what a script's calls are given into a job's document.

#include "sources/python_job.h"

namespace dryfit {

class PythonKeys {
 public:
  PythonKeys(PythonJob& job, const std::string& line) : job_(job), line_(line) {}

  // A dict becomes keys under `name`. `near` stands in where the field has no site.
  void add(const std::string& name, const script::Field& field, script::Site near);
  void add_text(const std::string& name, std::string_view text, script::Site site);
  // Its keywords but for those `skipped`, and its first arguments under the `positional` names,
  // where "-" leaves one out. PREFIXclass says what is called.
  void add_call(const std::string& prefix, const script::Object& call, std::string_view positional,
                std::string_view skipped = "");
  // `why` follows the place.
  void doubt(std::string_view key, script::Site site, std::string_view why);
  // One of each code is kept.
  void note(script::Site site, std::string_view what, Code code = Code::Unused);

  bool has(std::string_view name) const { return job_.document.has(name); }
  std::string place_of(script::Site site) const;

 private:
  void add_dict(const std::string& name, const script::Object& dict, script::Site near, int depth);

  PythonJob& job_;
  const std::string& line_;
};

// The library's object that an instance of the script's own subclass extends, or else the object.
const script::Object* library_object(const script::Object* object);
// The first line of what was written, for a message.
std::string quoted(script::Site site);

}  // namespace dryfit
