#pragma once

// A forward and backward pass that leaves nothing behind but gradients, and buffers that are made
// once, does the same each time. So it is simulated once and then copied, which is far quicker.

#include <functional>
#include <optional>
#include <vector>

#include "sim/autograd.h"

namespace dryfit::sim {

class Recording {
 public:
  // Runs `pass`, in which no parameter has a gradient yet.
  explicit Recording(const std::function<void()>& pass);

  // False where a gradient is a view of a larger tensor, whose lifetime is then the gradient's only
  // the first time.
  bool can_repeat() const;

  // Writes the pass's events again, but not its operators. A parameter gets a gradient where it has
  // none, and has the new one added to it where it does.
  void repeat() const;

 private:
  struct Gradient {
    Ref<Node> leaf;
    Layout layout;
    TensorId original;
    std::size_t arrives_at;  // index of the event that followed its arrival at the leaf
    bool adopted;            // the leaf took the tensor that reached it, and made no copy
  };
  static constexpr std::int32_t kTransient = -1;
  static constexpr std::int32_t kMadeOnce = -2;

  std::size_t begin_;
  std::size_t end_;
  TensorId first_tensor_;
  std::vector<Gradient> gradients_;  // in order of arrival
  std::vector<std::int32_t>
      roles_;  // from first_tensor_ on: an index into gradients_, or a constant
};

// Runs the same pass again and again, and copies the first where the caller says that it may.
class Repeated {
 public:
  void run(bool is_alike, const std::function<void()>& pass) {
    if (!is_alike) return pass();
    if (first_) return first_->can_repeat() ? first_->repeat() : pass();
    first_.emplace(pass);
  }

 private:
  std::optional<Recording> first_;
};

}  // namespace dryfit::sim
