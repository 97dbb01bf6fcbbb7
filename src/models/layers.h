#pragma once

// A model is a list of named modules. Each holds a Layer, which training/ may wrap or replace, so a
// forward pass knows nothing of adapters or quantisation.

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "sim/tensor.h"

namespace dryfit::models {

using sim::Tensor;

struct Parameter {
  enum class Kind : std::uint8_t {
    Matrix,
    Table,      // of an embedding
    Vector,     // a bias or a norm's gain, which get no weight decay
    Quantised,  // `shape` is still the unpacked one
    Buffer,     // not a parameter to PyTorch, but it moves with them
  };

  const char* name = "";  // within its module: "weight", "lora_A.default.weight"
  ModuleId module = 0;
  Shape shape;
  DType dtype = DType::Float32;
  Kind kind = Kind::Matrix;
  bool trainable = true;
  Tensor tensor;  // absent until it is on the device

  void move_to_device();
  void cast(DType to_dtype);
};
using SharedParameter = std::shared_ptr<Parameter>;

class Layer {
 public:
  virtual ~Layer() = default;
  virtual Tensor forward(const Tensor& x) const = 0;

  std::vector<SharedParameter> parameters;  // in PyTorch's order
};

// A layer of the model itself. Its first parameter is its weight.
class StockLayer : public Layer {
 public:
  using Function = Tensor (*)(const StockLayer& layer, const Tensor& x);

  explicit StockLayer(Function forward_function) : function(forward_function) {}
  Tensor forward(const Tensor& x) const override { return function(*this, x); }

  // Absent past the last parameter.
  Tensor tensor(std::size_t place) const {
    return place < parameters.size() ? parameters[place]->tensor : Tensor();
  }

  Function function;
};

struct Module {
  enum class Role : std::uint8_t { Embedding, Linear, Head, RmsNorm, Other };

  ModuleId id = 0;
  Role role = Role::Other;
  StockLayer* stock = nullptr;  // the one that runs inside `layer`; none once it is quantised
  std::unique_ptr<Layer> layer;

  const std::string& name() const { return sim::state().trace.modules[id]; }
  Parameter& weight() const {
    return *(stock != nullptr ? stock : layer.get())->parameters.front();
  }
  Tensor operator()(const Tensor& x) const {
    const auto scope = sim::inside(id);
    return layer->forward(x);
  }
};

enum class Norm : std::uint8_t { LlamaRms, GemmaRms, Layer };

// A model's modules, in the order in which PyTorch registers them.
class Modules {
 public:
  explicit Modules(DType dtype) : dtype_(dtype) {}

  Module* linear(std::string name, std::int64_t in, std::int64_t out, bool bias);
  Module* embedding(std::string name, std::int64_t rows, std::int64_t width, bool scaled = false);
  Module* norm(std::string name, Norm kind, std::int64_t width);
  // A module that only holds tensors, which `add_parameter` and `add_buffer` give it.
  Module* holder(std::string name);
  void add_parameter(Module& module, const char* name, const Shape& shape, Parameter::Kind kind);
  static void add_buffer(Module& module, const char* name, const Shape& shape, DType dtype);

  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }

  // Each once, though it may be tied; buffers too.
  std::vector<Parameter*> parameters() const;

 private:
  Module& add(std::string name, Module::Role role, StockLayer::Function function);

  DType dtype_;
  std::deque<Module> all_;
};

}  // namespace dryfit::models
