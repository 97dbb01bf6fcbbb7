#include "training/shards.h"

#include <map>

namespace dryfit::training {

using namespace sim;
using models::Parameter;

Tensor flat_buffer(const char* name, Category category, std::int64_t elements, DType dtype,
                   StreamId stream) {
  const Scoped site(state().site, {0, category});
  const auto placed = on_stream(stream);
  return empty(name, Shape{elements}, dtype);
}

Parameter stand_in(Tensor tensor) {
  Parameter parameter = {.shape = tensor.shape(), .dtype = tensor.dtype()};
  parameter.tensor = std::move(tensor);
  return parameter;
}

void move_to_device(const models::Modules& modules) {
  for (Parameter* parameter : modules.parameters_as_moved()) parameter->move_to_device();
}

Parameters weights_of(const models::Modules& modules) {
  Parameters parameters = modules.parameters();
  std::erase_if(parameters, [](const Parameter* parameter) {
    return parameter->kind == Parameter::Kind::Buffer;
  });
  return parameters;
}

std::vector<Parameters> optimizer_groups(const Job& job, const Zero& zero,
                                         const Parameters& parameters) {
  const bool one_group = zero.own_optimizer || !job.uses_trainer();
  std::vector<Parameters> groups(2);
  for (Parameter* parameter : parameters) {
    if (parameter->trainable)
      groups[!one_group && parameter->kind == Parameter::Kind::Vector].push_back(parameter);
  }
  std::erase(groups, Parameters{});
  return groups;
}

std::int64_t stored_elements(const Parameter& parameter, DType dtype) {
  return parameter.kind == Parameter::Kind::Quantised
             ? ceil_div(parameter.tensor.numel(), size_of(dtype))
             : parameter.shape.numel();
}

void watch_gradient(const Parameter& parameter, std::size_t number) {
  const Scoped site(state().site, {parameter.module, Category::Weights});
  require_grad(parameter.tensor);
  parameter.tensor->producer->arguments[0] = static_cast<std::int64_t>(number);
}

void cast_for_deepspeed(const Job& job, const Parameters& parameters) {
  for (Parameter* parameter : parameters) {
    if (parameter->kind == Parameter::Kind::Quantised) continue;
    if (parameter->tensor) parameter->cast(job.dtype);
    parameter->dtype = job.dtype;
  }
}

void broadcast(const Parameters& parameters) {
  constexpr Bytes kPiece = 250 * kMiB;
  struct Piece {
    Bytes bytes = 0;
    int tensors = 0;
  };
  std::map<DType, Piece> open;
  std::array<Tensor, 2> in_flight;
  const auto send = [&](Piece& piece) {
    in_flight[0] = std::move(in_flight[1]);
    // A lone tensor is sent as it is.
    in_flight[1] = flat_buffer("broadcast", Category::Communication,
                               piece.tensors > 1 ? piece.bytes : 0, DType::UInt8);
    piece = {};
  };
  for (const Parameter* parameter : parameters) {
    const Tensor& tensor = parameter->tensor;
    Piece& piece = open[tensor.dtype()];
    piece.bytes += tensor.numel() * size_of(tensor.dtype());
    ++piece.tensors;
    if (piece.bytes >= kPiece) send(piece);
  }
  for (auto& [dtype, piece] : open) send(piece);
}

Bytes host_state_bytes(const Job& job) { return job.optimizer == Optimizer::Sgd ? 0 : 8; }

}  // namespace dryfit::training
