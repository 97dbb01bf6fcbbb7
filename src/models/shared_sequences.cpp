#include "models/shared_sequences.h"

#include "core/error.h"
#include "sim/autograd.h"
#include "sim/ops.h"
#include "sim/sdpa.h"

namespace dryfit::models {
namespace {

using namespace sim;

// _DimZeroAllToAll.
Tensor all_to_all(const Tensor& x) {
  Op op(x);
  return op.done(compute("all-to-all", x.shape(), x.dtype(), {&x}), [](Node& node) {
    const Tensor sent = contiguous(node.grad());
    node.input_grads[0] = compute("all-to-all", sent.shape(), sent.dtype(), {&sent});
  });
}

// combine_sequence, to [all tokens, batch, this rank's heads, head_dim].
Tensor with_all_tokens(const Tensor& x, std::int64_t ranks) {
  Tensor sent = x.size(1) < ranks ? contiguous(repeat_heads(x, ranks)) : x;
  const std::int64_t batch = x.size(0);
  const std::int64_t heads = sent.size(1) / ranks;
  if (heads * ranks != sent.size(1))
    throw Error("{} heads cannot be shared among an sp_size of {}. Give a smaller one.", x.size(1),
                ranks);
  sent = reshape(permute(sent, {2, 0, 1, 3}), {x.size(2), batch, ranks, heads, x.size(3)});
  sent = contiguous(permute(sent, {2, 0, 1, 3, 4}));
  return reshape(all_to_all(sent), {ranks * x.size(2), batch, heads, x.size(3)});
}

}  // namespace

std::int64_t sharing_a_sequence(const Job& job) {
  const Splitting& split = job.parallel.split;
  if (state().training) return split.of_sequence();
  return job.framework == Framework::Trl ? 1 : split.context;
}

std::int64_t local_length(const Job& job, std::int64_t length) {
  const std::int64_t ranks = sharing_a_sequence(job);
  return ranks == 1 ? length : round_up(length, length_multiple(job.parallel.split)) / ranks;
}

Tensor ulysses_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                         std::int64_t ranks, const CoreAttention& core) {
  Tensors operands;
  for (const Tensor* x : {&query, &key, &value}) operands.push_back(with_all_tokens(*x, ranks));
  for (Tensor& x : operands) x = contiguous(permute(x, {1, 2, 0, 3}));
  Tensor context = core(operands[0], operands[1], operands[2]);

  // _partition_global_sequence.
  const std::int64_t batch = query.size(0);
  const std::int64_t length = query.size(2);
  const std::int64_t width = context.size(2) * context.size(3);
  context = contiguous(reshape(transpose(context, 0, 1), {ranks, length, batch, width}));
  Tensor output = all_to_all(context);
  output = contiguous(permute(output, {1, 2, 0, 3}));
  operands.clear();
  context.reset();
  return reshape(contiguous(transpose(output, 0, 1)),
                 {batch, length, query.size(1), value.size(3)});
}

}  // namespace dryfit::models
