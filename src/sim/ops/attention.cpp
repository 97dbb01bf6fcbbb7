// F.scaled_dot_product_attention, where a model calls it directly.

#include "sim/ops/arguments.h"
#include "sim/ops/rules.h"
#include "sim/sdpa.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

void check_attention(const Tensor& query, const Tensor& key, const Tensor& value,
                     const Tensor& mask) {
  if (query.numel() == 0 || key.numel() == 0 || value.numel() == 0 ||
      key.shape().without(3) != value.shape().without(3) || key.size(0) != query.size(0) ||
      query.size(1) % key.size(1) != 0 || key.size(3) != query.size(3))
    throw Error("the shapes of the query, the key and the value do not agree");
  if (!is_floating(query.dtype()) ||
      (!state().autocast && (key.dtype() != query.dtype() || value.dtype() != query.dtype())))
    throw Error("the query, the key and the value must be floats of one dtype");
  const Shape scores = query.shape().with(3, key.size(2));
  if (mask && (mask.rank() < 2 || broadcast(mask.shape(), scores) != scores))
    throw Error("the mask's shape is not that of the scores");
}

Value attention_rule(Arguments a) {
  const int rank = a[0].tensor().rank();
  if (rank < 3 || rank > 4 || a[1].tensor().rank() != rank || a[2].tensor().rank() != rank)
    throw Error("only operands of three or four dimensions are modelled");
  const auto batched = [&](const Value& x) {
    return rank == 3 ? unsqueeze(x.tensor(), 0) : x.tensor();
  };
  const Tensor query = batched(a[0]);
  const Tensor key = batched(a[1]);
  const Tensor value = batched(a[2]);
  const Tensor mask = a[3].tensor_or_none();
  check_attention(query, key, value, mask);
  const double probability = a[4].is_none() ? 0 : a[4].number();
  const bool causal = flag_from(a[5]);
  const AttentionKernel kernel =
      select_kernel(describe_sdpa(query, key, value, mask, causal, probability));
  const Tensor result =
      scaled_dot_product_attention(kernel, query, key, value, mask, causal, probability);
  return rank == 3 ? squeeze(result, 0) : result;
}

constexpr std::array kAttentionRules = {
    Rule{"scaled_dot_product_attention",
         "query key value attn_mask dropout_p is_causal scale enable_gqa", attention_rule}};

}  // namespace

Rules attention_rules() { return kAttentionRules; }

}  // namespace dryfit::sim
