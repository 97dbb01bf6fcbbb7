#include "models/experts.h"

#include <algorithm>

#include "job/releases.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using namespace sim;

struct Routing {
  Tensor weights;  // [tokens, experts a token]
  Tensor choices;
};

Routing route(const Module& router, const Tensor& tokens, const Experts& experts) {
  const Tensor logits = router(tokens);
  const Tensor probabilities = softmax(logits, DType::Float32);
  const Shape top = {tokens.size(0), experts.per_token};
  const Tensor choices = compute("topk", top, DType::Int64, {&probabilities});
  return {gather(probabilities, choices, top), choices};
}

Tensor as_tokens(const Tensor& x, const Experts& experts) {
  const Tensor input = experts.jitter && state().training ? x * empty_like("noise", x) : x;
  return reshape(input, {x.size(0) * x.size(1), x.size(2)});
}

// The tokens that _weighted_sum takes at a time, so that their product stays within 256 MiB.
std::int64_t tokens_at_a_time(const Tensor& rows, const Tensor& weights) {
  const Bytes each = rows.size(1) * rows.size(2) * size_of(promote(rows.dtype(), weights.dtype()));
  constexpr std::int64_t kMostPieces = 256;  // more would add nothing but time
  return std::max(256 * kMiB / each, ceil_div(rows.size(0), kMostPieces));
}

void piecewise_sum_derivative(Node& node) {
  const Tensor& rows = node.saved[0];
  const Tensor& weights = node.saved[1];
  const DType wide = promote(rows.dtype(), weights.dtype());
  const std::int64_t piece = tokens_at_a_time(rows, weights);
  std::vector<Tensor> pieces;
  for (std::int64_t left = rows.size(0); left > 0; left -= piece) {
    const Shape shape = rows.shape().with(0, std::min(left, piece));
    const Tensor grad = empty("grad", shape.with(1, wide == rows.dtype() ? 0 : 1), wide);
    const Tensor of_weights =
        node.needs(1) ? compute("grad", shape, wide, {&grad, &rows}) : Tensor();
    pieces.push_back(to(compute("grad", shape, wide, {&node.grad(), &weights}), rows.dtype()));
  }
  node.saved[0].reset();
  for (const int i : {1, 0}) {
    if (node.needs(i))
      node.input_grads[i] = empty("grad", node.input(i).shape, node.input(i).dtype);
  }
}

// [tokens, k, width] by [tokens, k, 1], summed over k.
Tensor weighted_sum(const Tensor& rows, const Tensor& weights) {
  const DType wide = promote(rows.dtype(), weights.dtype());
  const auto summed = [&](const Tensor& part, const Tensor& factors) {
    Tensor sum = part * factors;
    sum = sum_over(sum, 1, state().autocast ? DType::Float32 : wide);
    return to(sum, rows.dtype());
  };
  const std::int64_t piece = tokens_at_a_time(rows, weights);
  if (!state().grad_enabled || rows.size(0) <= piece) return summed(rows, weights);

  Op op(rows, weights);
  op.save(rows);
  op.save(weights);
  const auto recording = no_grad();
  std::vector<Tensor> sums;
  for (std::int64_t left = rows.size(0); left > 0; left -= piece) {
    const std::int64_t count = std::min(left, piece);
    sums.push_back(summed(slice(rows, 0, count), slice(weights, 0, count)));
  }
  return op.done(compute("cat", rows.shape().with(1, 1), rows.dtype(), {&rows}),
                 piecewise_sum_derivative);
}

// Transformers 5: tokens are sorted by expert, and go through all experts in one product.
class GroupedExperts final : public ExpertLayer {
 public:
  GroupedExperts(Parts& parts, const std::string& name)
      : config_(parts.job.model), experts_(*config_.experts) {
    Modules& modules = parts.modules;
    const auto add_router = [&] {
      router_ = modules.linear(name + ".gate", config_.hidden, experts_.count, false);
      router_->role = Module::Role::Router;
    };
    if (config_.family == Family::Mixtral) add_router();
    gate_up_ = modules.stacked(name + ".experts.gate_up_proj", experts_.count, config_.hidden,
                               2 * experts_.intermediate);
    down_ = modules.stacked(name + ".experts.down_proj", experts_.count, experts_.intermediate,
                            config_.hidden);
    if (router_ == nullptr) add_router();
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor tokens = as_tokens(x, experts_);
    const std::int64_t count = tokens.size(0);
    Routing routing = route(*router_, tokens, experts_);
    if (config_.family != Family::Mixtral) {
      routing.weights = to(routing.weights, state().autocast.value_or(x.dtype()));
    }
    const Tensor order = pointwise("sort", routing.choices);
    const Tensor sorted = gather(tokens, order, tokens.shape().with(0, order.numel()));
    Tensor hidden = gated((*gate_up_)(sorted));
    hidden = (*down_)(hidden);
    hidden = unsorted(hidden, order);
    const Tensor sum = weighted_sum(reshape(hidden, {count, experts_.per_token, config_.hidden}),
                                    reshape(routing.weights, {count, experts_.per_token, 1}));
    return reshape(to(sum, x.dtype()), x.shape());
  }

 private:
  // index_copy_, which keeps its rows although it needs only their shape.
  static Tensor unsorted(const Tensor& rows, const Tensor& order) {
    Op op(rows);
    op.save(rows);
    return op.done(compute("index_copy", rows.shape(), rows.dtype(), {&rows, &order}),
                   [](Node& node) { node.input_grads[0] = pointwise("grad", node.grad()); });
  }

  Tensor gated(const Tensor& both) const {
    const auto [gate, up, none] = split_last(both, 2);
    return activate(config_.activation, gate) * up;
  }

  const ModelConfig& config_;
  const Experts& experts_;
  Module* router_ = nullptr;
  Module* gate_up_ = nullptr;
  Module* down_ = nullptr;
};

// Transformers 4: each expert is an MLP of its own, and they take their tokens in turn.
class SeparateExperts final : public ExpertLayer {
 public:
  SeparateExperts(Parts& parts, const std::string& name)
      : config_(parts.job.model), experts_(*config_.experts) {
    Modules& modules = parts.modules;
    const bool mixtral = config_.family == Family::Mixtral;
    router_ = modules.linear(name + ".gate", config_.hidden, experts_.count, false);
    for (std::int64_t i = 0; i < experts_.count; ++i) {
      const std::string expert = name + ".experts." + std::to_string(i);
      const auto widening = [&](const char* part) {
        return modules.linear(expert + part, config_.hidden, experts_.intermediate, false);
      };
      mlps_.push_back({widening(mixtral ? ".w1" : ".gate_proj"),
                       widening(mixtral ? ".w3" : ".up_proj"),
                       modules.linear(expert + (mixtral ? ".w2" : ".down_proj"),
                                      experts_.intermediate, config_.hidden, false)});
    }
  }

  Tensor forward(const Tensor& x) const override {
    const Tensor tokens = as_tokens(x, experts_);
    Routing routing = route(*router_, tokens, experts_);
    routing.weights = to(routing.weights, x.dtype());
    Tensor sum = empty_like("expert sum", tokens);
    const Tensor one_hot =
        empty("expert mask", Shape{routing.choices.numel(), experts_.count}, DType::Int64);
    const std::int64_t share = ceil_div(routing.choices.numel(), experts_.count);
    Tensor input;
    Tensor result;
    for (const Mlp& mlp : mlps_) {
      const Tensor places = empty("token indices", Shape{share, 2}, DType::Int64);
      input = gather(tokens, places, tokens.shape().with(0, share));
      result = weighted(mlp, input, gather(routing.weights, places, {share, 1}));
      sum = add_rows(sum, to(result, x.dtype()));
    }
    return reshape(sum, x.shape());
  }

 private:
  struct Mlp {
    Module *gate, *up, *down;
  };

  Tensor weighted(const Mlp& mlp, const Tensor& input, const Tensor& weights) const {
    Tensor hidden = (*mlp.gate)(input);
    hidden = activate(config_.activation, hidden);
    hidden = hidden * (*mlp.up)(input);
    hidden = (*mlp.down)(hidden);
    return hidden * weights;
  }

  // index_add_, which keeps its rows although it needs only their shape.
  static Tensor add_rows(const Tensor& sum, const Tensor& rows) {
    Op op(sum, rows);
    op.save_if(rows.requires_grad(), rows);
    in_place("index_add", sum, rows);
    return op.done(detach(sum), [](Node& node) {
      node.input_grads[0] = node.grad();
      if (node.needs(1))
        node.input_grads[1] =
            compute("grad", node.input(1).shape, node.input(1).dtype, {&node.grad()});
    });
  }

  const ModelConfig& config_;
  const Experts& experts_;
  Module* router_ = nullptr;
  std::vector<Mlp> mlps_;
};

}  // namespace

std::unique_ptr<ExpertLayer> make_experts(Parts& parts, const std::string& block) {
  const bool grouped = parts.job.transformers >= transformers_since::kVersion5;
  const bool mixtral = parts.job.model.family == Family::Mixtral;
  const std::string name = block + (mixtral && !grouped ? ".block_sparse_moe" : ".mlp");
  parts.modules.at(name).class_name = mixtral ? "MixtralSparseMoeBlock" : "Qwen3MoeSparseMoeBlock";
  if (grouped) return std::make_unique<GroupedExperts>(parts, name);
  return std::make_unique<SeparateExperts>(parts, name);
}

}  // namespace dryfit::models
