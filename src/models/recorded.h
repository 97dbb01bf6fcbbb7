#pragma once

// A model that is built and run by its recorded program.

#include <deque>
#include <map>

#include "models/backbone.h"
#include "program/interpreter.h"

namespace dryfit::models {

// A module as the program knows it. Adapters change the Module's children, and not these.
struct Instance {
  Module* module = nullptr;
  const program::Unit* unit = nullptr;  // none for nn.Linear and for a container
  std::int64_t index = 0;               // in its list, or an ancestor's
  std::vector<std::pair<std::string_view, Instance*>> children;
  std::vector<std::string_view> tensors;  // the names of its layer's parameters

  Instance* child(std::string_view name) const;
};

class RecordedModel {
 public:
  explicit RecordedModel(Parts& parts);
  RecordedModel(const RecordedModel&) = delete;
  RecordedModel& operator=(const RecordedModel&) = delete;

  void forward(const Batch& batch, Output& output);

 private:
  class Reader;
  class Constructor;
  class Pass;

  // What blocks put into a dict that they are all given, as Gemma 4's do with shared keys. Under
  // checkpointing, each block's function holds that dict until its backward pass is over.
  using Stored = std::map<const Instance*, Tensors>;

  // What a call gives a function beside its tensors.
  struct Invocation {
    Instance* instance = nullptr;
    const program::Function* function = nullptr;
    sim::List sizes;
    std::shared_ptr<Stored> stored;
  };

  void describe_modules();
  Tensors run(const Invocation& invocation, const Tensors& inputs, const Layer* layer = nullptr);

  Parts& parts_;
  const std::shared_ptr<const nlohmann::json> config_;
  program::Machine machine_;
  const program::Start& start_;
  std::deque<Instance> instances_;  // the root first

  // Of the forward pass in progress.
  const Batch* batch_ = nullptr;
  KvCache* cache_ = nullptr;
  std::optional<Tensor> layer_input_;  // of the latest block, while a tower's caller wants it
  const Invocation* through_layer_ = nullptr;  // what a recorded Layer is to run
  bool offered_loss_ = false;                  // to Hooks::head_and_loss
  bool ended_at_head_ = false;              // it took the offer, and all callers return its result
  int form_ = program::Statement::kUnused;  // of the results that were returned last
};

// What a constructor and a forward pass share: paths of modules, and what the job decides.
class RecordedModel::Reader : public program::Interpreter {
 protected:
  Reader(RecordedModel& model, const program::Function& function, Instance& self);

  sim::Value job_value(std::string_view name) const override;
  Instance& instance_at(const program::Expression& path);
  // The module that holds the tensor at `path`, and the tensor's place in it.
  std::pair<const Instance*, std::size_t> tensor_at(const program::Expression& path);

  RecordedModel& model_;
  const Job& job_;
  Instance& self_;
};

}  // namespace dryfit::models
