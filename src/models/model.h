#pragma once

#include "models/backbone.h"

namespace dryfit::models {

struct Batch {
  Tensor ids;
  Tensor attention_mask;
  Tensor labels;
};

// What the model returns, all of which lives for as long as the loop holds it.
struct Output {
  Tensor loss;
  std::vector<Tensor> logits;
  KvCache cache;
};

// A backbone with the head and the loss of the job's task.
class Model {
 public:
  explicit Model(const Job& job);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  Output forward(const Batch& batch) const;

  Parts parts;

 private:
  void predict_next_tokens(const Tensor& hidden, const Tensor& labels, Output& output) const;
  void classify(const Tensor& hidden, const Tensor& labels, Output& output) const;
  void find_answer(const Tensor& hidden, const Tensor& labels, Output& output) const;

  std::unique_ptr<Backbone> backbone_;
  Module* head_ = nullptr;
};

}  // namespace dryfit::models
