#pragma once

// What Transformers' decoders share: masks, the KV cache, and the three attention functions.

#include <set>
#include <vector>

#include "job/job.h"
#include "sim/tensor.h"

namespace dryfit::models {

using sim::Tensor;

// The mask for layers that attend to all earlier tokens, or with `sliding` to a window of them.
// Absent where the kernel's own causal mode is enough.
Tensor make_mask(const Job& job, const Tensor& embeddings, bool sliding);

// The keys and values that `use_cache` adds to the model's output.
struct KvCache {
  std::vector<Tensor> tensors;
  void update(const Job& job, Tensor& key, Tensor& value);
};

struct Attended {
  Tensor output;   // [batch, length, heads * head_dim]
  Tensor weights;  // eager attention returns them, and its block holds them to its end
};

// The kernels that SDPA chose, for the report.
struct SdpaChoices {
  std::set<AttentionKernel> used;
  bool forced_kernel_refused = false;
};

class AttentionFunction {
 public:
  explicit AttentionFunction(const Job& job) : job_(job) {}

  // Operands are [batch, heads, length, head_dim].
  Attended operator()(const Tensor& query, const Tensor& key, const Tensor& value,
                      const Tensor& mask);

  SdpaChoices choices;

 private:
  Attended eager(const Tensor& query, const Tensor& key, const Tensor& value,
                 const Tensor& mask) const;
  Tensor sdpa(const Tensor& query, Tensor key, Tensor value, const Tensor& mask);
  Tensor flash(const Tensor& query, const Tensor& key, const Tensor& value,
               const Tensor& mask) const;

  const Job& job_;
};

}  // namespace dryfit::models
