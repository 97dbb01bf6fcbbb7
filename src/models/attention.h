#pragma once

// What Transformers' models share: masks, the KV cache, and the three attention functions.

#include <set>
#include <vector>

#include "job/job.h"
#include "sim/tensor.h"

namespace dryfit::models {

using sim::Tensor;

// The mask for layers that attend to all earlier tokens, or with `sliding` to a window of them.
// Absent where the kernel's own causal mode is enough.
Tensor make_mask(const Job& job, const Tensor& embeddings, bool sliding);

// The mask that hides the padding among `keys` from all `queries`, if there is any.
Tensor make_padding_mask(const Job& job, const Tensor& queries, const Tensor& keys);
// A target text's padding comes last, so its mask is only causal.
Tensor make_target_mask(const Job& job, const Tensor& embeddings);

// The arguments of one of masking_utils' create functions.
struct MaskRequest {
  bool padded = false;
  bool causal = true;
  std::int64_t window = 0;  // or the size of a chunk; 0 for none
  bool forced = false;      // the model adds conditions of its own, or needs a tensor
};
Tensor make_mask(const Job& job, const Tensor& queries, const Tensor& keys,
                 const MaskRequest& request);

struct Masking {
  Tensor mask;
  bool causal = true;
  Tensor bias;  // T5's, which is added to the scores
};

// The keys and values that `use_cache` adds to the model's output.
struct KvCache {
  std::vector<Tensor> tensors;  // two a layer
  // The layer that the next update is for, as a place in `tensors`. Set it to 0 to go on from here.
  std::size_t next = 0;
  std::vector<std::int64_t> windows;  // by layer, where one keeps only so many tokens; else 0

  void update(const Job& job, Tensor& key, Tensor& value);
  // How many tokens the tensor at `place` holds after a pass, where the text has `length`.
  std::int64_t kept(std::size_t place, std::int64_t length) const;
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
                      const Masking& masking);

  // SDPA or flash-attn, as the job has it. The result is [batch, length, heads, head_dim].
  Tensor fused(const Tensor& query, const Tensor& key, const Tensor& value, const Masking& masking,
               double dropout);

  SdpaChoices choices;

 private:
  Attended eager(const Tensor& query, const Tensor& key, const Tensor& value,
                 const Masking& masking) const;
  Tensor on_this_device(const Tensor& query, const Tensor& key, const Tensor& value,
                        const Masking& masking, double probability);
  Tensor sdpa(const Tensor& query, Tensor key, Tensor value, const Masking& masking,
              double dropout);
  Tensor varlen(const Tensor& query, const Tensor& key, const Tensor& value, double dropout);
  Tensor flash(const Tensor& query, const Tensor& key, const Tensor& value, const Tensor& mask,
               double probability) const;

  const Job& job_;
};

}  // namespace dryfit::models
