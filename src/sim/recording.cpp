#include "sim/recording.h"
#include <algorithm>

namespace dryfit::sim {

Recording::Recording(const std::function<void()>& pass)
    : begin_(state().trace.events.size()),
      first_tensor_(static_cast<TensorId>(state().trace.tensors.size())) {
  Simulation& simulation = state();
  const Scoped hook(simulation.on_first_gradient, [&](Node& leaf, bool adopted) {
    gradients_.push_back({Ref<Node>(&leaf), leaf.leaf_grad.layout(), leaf.leaf_grad->storage,
                          simulation.trace.events.size(), adopted});
  });
  pass();
  end_ = simulation.trace.events.size();
  for (TensorId id = first_tensor_; id < simulation.trace.tensors.size(); ++id) {
    roles_.push_back(simulation.is_alive(id) ? kMadeOnce : kTransient);
  }
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    roles_.at(gradients_[i].original - first_tensor_) = static_cast<std::int32_t>(i);
  }
}

bool Recording::can_repeat() const {
  return std::ranges::all_of(gradients_, [](const Gradient& gradient) {
    return state().trace.tensors[gradient.original].shape.numel() == gradient.layout.shape.numel();
  });
}

void Recording::repeat() const {
  Simulation& simulation = state();
  std::vector<Event>& events = simulation.trace.events;
  const Scoped phase(simulation.phase, Phase::Backward);
  std::vector<Tensor> incoming(gradients_.size());

  const auto copy = [&](Event event) {
    const std::int32_t role = event.kind == Event::Kind::EmptyCache
                                  ? kTransient
                                  : roles_.at(event.tensor - first_tensor_);
    if (role == kTransient) {
      event.step = simulation.step;
      events.push_back(event);
    } else if (role != kMadeOnce) {
      const Gradient& gradient = gradients_[role];
      if (gradient.leaf->leaf_grad && !gradient.adopted) return;
      TensorLabel label = simulation.trace.tensors[gradient.original];
      const Scoped site(simulation.site, {label.module, label.category});
      const Scoped made_in(simulation.phase, event.phase);
      incoming[role] = alias(empty(label.op, label.shape, label.dtype), gradient.layout);
    }
  };

  std::size_t at = begin_;
  for (std::size_t i = 0; i < gradients_.size(); ++i) {
    while (at < gradients_[i].arrives_at) copy(events[at++]);
    const Tensor arrived = std::move(incoming[i]);
    if (Tensor& sum = gradients_[i].leaf->leaf_grad; !sum) sum = arrived;
  }
  while (at < end_) copy(events[at++]);
}

}  // namespace dryfit::sim
