#pragma once

// How a script loads its model, and what it then does to it.

#include <set>

#include "sources/python_keys.h"

namespace dryfit {

// Whether the call puts a model's weights somewhere.
bool loads_a_model(const script::Object& call);

class PythonModel {
 public:
  // `model` is what the trainer is given, and may be null.
  PythonModel(PythonKeys& keys, const script::Object* model, const script::Object* trainer);

  // Null where the script loads none itself.
  const script::Object* loader() const { return loader_; }
  // Whether it is the model, or a wrapper of it.
  bool is_model(const script::Object* object) const;
  // Takes a step that comes before training. Returns whether it moves memory.
  bool read(const script::Step& step);
  void add_adapter(const script::Object* config, script::Site site);
  // That which this call is given, itself or among its options for loading.
  void add_quantisation(const script::Object& call);

 private:
  bool trace(const script::Object* object, int depth);
  // "" for the model, or a path such as ".config". Absent for what is no part of it.
  std::optional<std::string> path_of(const script::Object* object) const;
  void add_loader();
  bool read_store(const script::Step& step, const std::string& path);
  bool read_method(const script::Object& call, const std::string& path);
  bool read_function(const script::Object& call);
  bool doubt(std::string_view key, script::Site site);

  PythonKeys& keys_;
  const script::Object* trainer_;
  const script::Object* loader_ = nullptr;
  std::set<const script::Object*> forms_;
  std::set<const script::Object*> tried_;
};

}  // namespace dryfit
