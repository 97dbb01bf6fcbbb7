// cuDNN's recurrent networks. The sizes follow what the library answers when it is asked without a
// card, and tests/test_vgpu_calls.py asks it again.

#include <algorithm>

#include "card.h"
#include "cudnn.h"
#include "workspace.h"

using namespace dryfit::vgpu;

namespace {

struct Dropout {
  bool drops = false;
};

struct Sequences {
  std::int64_t length = 0;
  std::int64_t batch = 0;
};

// Sizes are in elements. Each direction of a layer is a "pseudo-layer" with weights of its own.
struct Rnn {
  int cell = 0;
  int type = 0;
  int biases = 0;  // for each gate: none, one or two
  std::int64_t directions = 1, layers = 0, input = 0, hidden = 0;
  std::int64_t output = 0;  // less than `hidden` where an LSTM projects it
  bool drops = false;

  std::int64_t gates() const { return cell == cudnn::LSTM ? 4 : cell == cudnn::GRU ? 3 : 1; }
  std::int64_t projection() const { return output < hidden ? output * hidden : 0; }
  std::int64_t input_of(std::int64_t pseudo_layer) const {
    return pseudo_layer < directions ? input : directions * output;
  }

  // All matrices come first, in order, and then all biases.
  std::int64_t matrices_before(std::int64_t pseudo_layer) const {
    std::int64_t sum = 0;
    for (std::int64_t earlier = 0; earlier < pseudo_layer; ++earlier) {
      sum += gates() * hidden * (input_of(earlier) + output) + projection();
    }
    return sum;
  }
  std::int64_t biases_before(std::int64_t pseudo_layer) const {
    return matrices_before(directions * layers) + pseudo_layer * biases * gates() * hidden;
  }
  std::int64_t weights() const { return biases_before(directions * layers); }

  // What the backward pass needs of each token: the cells' activations, and the layers' outputs.
  std::int64_t reserve_bytes(std::int64_t tokens) const {
    const std::int64_t activations = cell == cudnn::LSTM ? 5 : cell == cudnn::GRU ? 6 : 1;
    const std::int64_t of_layer = activations * hidden + (output < hidden ? hidden + output : 0);
    const std::int64_t between_layers = tokens * directions * (layers - 1) * hidden;
    const std::int64_t masks = drops ? between_layers * directions / 8 : 0;
    return (tokens * directions * layers * of_layer + between_layers) * cudnn_element_bytes(type) +
           masks;
  }

  // For one layer at a time, copies of its input and output. Where it runs both ways it has the
  // gates of every step, and otherwise of a few hundred. Then the weights, and each layer's state.
  Workspace workspace(const Sequences& sequences, bool training) const {
    constexpr std::int64_t kStepsAtOnce = 256;
    std::int64_t of_token = (training ? 3 : 1) * (hidden + input);
    if (directions == 2)
      of_token = std::max(14 * hidden + input, training ? 8 * hidden + 6 * input : 0);
    const std::int64_t of_sequence =
        sequences.length * of_token +
        (std::min(sequences.length, kStepsAtOnce) * gates() + 11 * directions * layers) * hidden;
    const std::int64_t bytes =
        (sequences.batch * of_sequence + 2 * weights()) * cudnn_element_bytes(type);
    const std::int64_t of_blas = card().capability >= 90 ? 32 << 20 : 0;  // measured on an H100
    return {"cudnn", bytes / 4, bytes + of_blas, bytes * 2 + of_blas};
  }
};

int describe_matrix(Handle descriptor, const Rnn& rnn, std::int64_t rows, std::int64_t columns) {
  if (descriptor == 0) return kSuccess;
  return Descriptors<CudnnTensor>::set(
      descriptor, {rnn.type, 3, {1, rows, columns}, {rows * columns, columns, 1}});
}

}  // namespace

CREATES(cudnnCreateDropoutDescriptor)
CREATES(cudnnCreateRNNDescriptor)
CREATES(cudnnCreateRNNDataDescriptor)
DESTROYS(cudnnDestroyDropoutDescriptor, Dropout)
DESTROYS(cudnnDestroyRNNDescriptor, Rnn)
DESTROYS(cudnnDestroyRNNDataDescriptor, Sequences)
SUCCEEDS(cudnnRNNForward)
SUCCEEDS(cudnnRNNBackwardData_v8)
SUCCEEDS(cudnnRNNBackwardWeights_v8)

// An estimate of a few MiB: a cuRAND state for each of a block's threads on each multiprocessor.
ANSWERS_SECOND(cudnnDropoutGetStatesSize, std::size_t, 48 * 1024 * card().multiprocessors)

DRYFIT_EXPORT int cudnnSetDropoutDescriptor(Handle handle, Unread, float probability) {
  return Descriptors<Dropout>::set(handle, {probability > 0});
}
DRYFIT_EXPORT int cudnnRestoreDropoutDescriptor(Handle handle, Unread, float probability) {
  return Descriptors<Dropout>::set(handle, {probability > 0});
}

DRYFIT_EXPORT int cudnnSetRNNDataDescriptor(Handle handle, Unread, Unread, int length, int batch) {
  return Descriptors<Sequences>::set(handle, {length, batch});
}

DRYFIT_EXPORT int cudnnSetRNNDescriptor_v8(Handle handle, Unread, int cell, int bias_mode,
                                           int direction, Unread, int type, Unread, Unread,
                                           int input, int hidden, int projected, int layers,
                                           Handle dropout) {
  return Descriptors<Rnn>::set(handle,
                               {.cell = cell,
                                .type = type,
                                .biases = bias_mode == cudnn::RNN_SINGLE_REC_BIAS ? 1 : bias_mode,
                                .directions = direction == cudnn::BIDIRECTIONAL ? 2 : 1,
                                .layers = layers,
                                .input = input,
                                .hidden = hidden,
                                .output = projected > 0 ? projected : hidden,
                                .drops = Descriptors<Dropout>::get(dropout).drops});
}

DRYFIT_EXPORT int cudnnGetRNNWeightSpaceSize(Unread, Handle handle, std::size_t* out) {
  const Rnn rnn = Descriptors<Rnn>::get(handle);
  return answer(out, rnn.weights() * cudnn_element_bytes(rnn.type));
}

// A pseudo-layer's parts are the input's gates, the state's gates, and then any projection.
DRYFIT_EXPORT int cudnnGetRNNWeightParams(Unread, Handle handle, int pseudo_layer, Unread,
                                          char* weights, int part, Handle matrix,
                                          void** matrix_address, Handle bias, void** bias_address) {
  const Rnn rnn = Descriptors<Rnn>::get(handle);
  const std::int64_t element = cudnn_element_bytes(rnn.type);
  const std::int64_t input = rnn.input_of(pseudo_layer);
  const std::int64_t of_input = std::min<std::int64_t>(part, rnn.gates());
  const std::int64_t before = rnn.hidden * (of_input * input + (part - of_input) * rnn.output);
  answer(matrix_address, weights + (rnn.matrices_before(pseudo_layer) + before) * element);
  describe_matrix(matrix, rnn, rnn.hidden, part < rnn.gates() ? input : rnn.output);
  answer(bias_address, weights + (rnn.biases_before(pseudo_layer) + part * rnn.hidden) * element);
  return describe_matrix(bias, rnn, rnn.hidden, 1);
}

DRYFIT_EXPORT int cudnnGetRNNTempSpaceSizes(Unread, Handle handle, int mode, Handle data,
                                            std::size_t* workspace, std::size_t* reserve) {
  const Rnn rnn = Descriptors<Rnn>::get(handle);
  const Sequences sequences = Descriptors<Sequences>::get(data);
  const bool training = mode == cudnn::FWD_MODE_TRAINING;
  answer(reserve, training ? rnn.reserve_bytes(sequences.length * sequences.batch) : 0);
  return answer(workspace, ask_for(rnn.workspace(sequences, training)));
}
