#pragma once

#include <functional>
#include <memory>

#include "sim/tensor.h"

namespace dryfit::sim {

// A part of the forward pass that a checkpoint can run again.
// It takes the hidden states, and whatever else from outside it may need a gradient. Any of its
// inputs and outputs may be absent.
using Block = std::function<Tensors(const Tensors&)>;

// What a checkpoint remembers of its block. In the first run of a non-reentrant one it only counts
// the tensors that autograd would save; in the second it collects them.
class Frame : public std::enable_shared_from_this<Frame> {
 public:
  explicit Frame(Block function) : block(std::move(function)), autocast(state().autocast) {}

  // Inside another checkpoint, the inputs are among what that one drops and recomputes.
  void save_inputs(const Tensors& inputs);

  bool is_recomputing() const { return recomputing_; }
  std::uint32_t next_slot() const { return slots_; }
  void pack(const Tensor& tensor);
  void keep(const Tensor& tensor) { kept_.push_back(tensor); }
  Tensor unpack(std::uint32_t slot);
  // The node that would have unpacked it is gone, as where only indices come of a branch.
  void drop(std::uint32_t slot);

  const Block block;
  const std::optional<DType> autocast;
  // The graph of the recomputation matters: the block stores tensors outside itself, which keep it
  // alive, or it alone holds some of what is saved.
  bool keeps_graph = false;
  std::vector<std::pair<Shape, DType>> integer_outputs;  // of a reentrant checkpoint

 private:
  void recompute();

  struct Input {
    Tensor tensor;
    bool on_host = false;
    std::optional<std::uint32_t> slot_in_outer;
  };

  std::vector<Input> inputs_;
  std::shared_ptr<Frame> outer_;
  std::uint32_t slots_ = 0;
  bool recomputing_ = false;
  std::vector<bool> dropped_;  // by slot, as far as the last that is
  std::vector<Tensor> recomputed_;
  std::vector<Tensor> kept_;
};

}  // namespace dryfit::sim
