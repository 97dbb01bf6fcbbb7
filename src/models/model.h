#pragma once

#include "models/backbone.h"
#include "models/heads.h"

namespace dryfit::models {

// A backbone with the head and the loss of the job's task.
class Model {
 public:
  explicit Model(const Job& job);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  // An embedding model has no loss of its own: the last of its `logits` are its embeddings.
  Output forward(const Batch& batch) const;

  Parts parts;
  const std::unique_ptr<Backbone> backbone;
  const std::unique_ptr<Head> head;
};

// A batch of `size` samples, each as large as the job allows.
Batch make_batch(const Job& job, std::int64_t size);

}  // namespace dryfit::models
