#include "training/zero3_hooks.h"

#include <algorithm>

#include "job/releases.h"

namespace dryfit::training {
namespace {

using namespace sim;
using models::Module;

// DEFAULT_LEAF_MODULE_CLASSES of leaf_module_config.py: all that is inside is gathered at once.
bool is_leaf(const Module& module, const Zero& zero) {
  constexpr std::array<std::string_view, 3> kClasses = {
      "MixtralSparseMoeBlock", "Qwen2MoeSparseMoeBlock", "Qwen3MoeSparseMoeBlock"};
  return zero.deepspeed >= deepspeed_since::kLeafModules &&
         std::ranges::count(kClasses, module.class_name) > 0;
}

}  // namespace

Zero3Hooks::Zero3Hooks(models::Modules& modules, const Job& job, const Zero& zero,
                       const Parameters& weights, Coordinator& coordinator)
    : zero_(zero), coordinator_(coordinator) {
  for (std::size_t place = 0; place < weights.size(); ++place) {
    places_[weights[place]] = place;
    weights[place]->on_read = [this, place] {
      if (!running_.empty()) coordinator_.read(place, *running_.back());
    };
  }
  if (job.lora) roots_.push_back(&add({}));
  roots_.push_back(&add({&modules.root()}));
  for (Module* child : modules.root().children) install(*child);
}

Zero3Hooks::Hooked& Zero3Hooks::add(const std::vector<Module*>& holders) {
  Hooked& hooked = hooked_.emplace_back();
  for (const Module* holder : holders) {
    for (const auto& parameter : holder->layer->parameters) {
      if (const auto found = places_.find(parameter.get()); found != places_.end())
        hooked.weights.push_back(found->second);
    }
  }
  std::ranges::sort(hooked.weights);
  return hooked;
}

void Zero3Hooks::install(Module& module) {
  const bool leaf = is_leaf(module, zero_);
  Hooked& hooked = add(leaf ? under(module) : std::vector{&module});
  module.add_hook({models::Hook::Level::Registered,
                   [this, &hooked](const models::Call& call) { return around(hooked, call); }});
  if (leaf) return;
  for (Module* child : module.children) install(*child);
}

void Zero3Hooks::enter(Hooked& hooked) {
  if (!state().in_backward_thread) running_.push_back(&hooked);
  coordinator_.fetch(hooked, true);
}

void Zero3Hooks::leave(Hooked& hooked) {
  if (!state().in_backward_thread) running_.pop_back();
  coordinator_.release(hooked, true);
}

Tensors Zero3Hooks::around(Hooked& hooked, const models::Call& call) {
  if (state().unwinding || suspended) return call.proceed();
  enter(hooked);
  // Only positional inputs tell a module that its backward is over.
  hooked.grads_remaining = 0;
  Tensors inputs = call.inputs;
  for (Tensor& input : std::span(inputs).first(call.positional)) {
    if (!input.requires_grad()) continue;
    ++hooked.grads_remaining;
    input = marked(input, [this, &hooked](Node&) {
      if (--hooked.grads_remaining == 0) coordinator_.release(hooked, false);
    });
  }
  Tensors outputs = call.proceed(inputs);
  if (state().unwinding) return outputs;
  leave(hooked);
  for (Tensor& output : outputs)
    output = marked(output, [this, &hooked](Node&) { coordinator_.fetch(hooked, false); });
  return outputs;
}

void Zero3Hooks::begin_forward() {
  if (suspended) return;
  coordinator_.reset_step();
  for (Hooked* root : roots_) enter(*root);
}

void Zero3Hooks::end_forward() {
  while (!running_.empty()) leave(*running_.back());
}

void Zero3Hooks::begin_backward() {
  for (Hooked* root : roots_) coordinator_.fetch(*root, false);
}

}  // namespace dryfit::training
