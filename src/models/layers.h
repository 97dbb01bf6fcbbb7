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
  bool is_adapter = false;
  bool set_aside = false;  // an original that a trained copy has replaced
  Tensor tensor;           // absent until it is on the device; a placeholder where it is sharded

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

struct Module;

// What sharding does before and after a module runs.
class ModuleWrapper {
 public:
  using Forward = std::function<Tensor(const Tensor&)>;

  virtual Tensor around(const Module& module, const Tensor& x, const Forward& forward) = 0;

 protected:
  ~ModuleWrapper() = default;
};

struct Module {
  enum class Role : std::uint8_t {
    Embedding,
    Linear,
    Head,
    RmsNorm,
    Stacked,  // one matrix for each expert; to PyTorch a bare parameter
    Router,   // likewise a bare parameter
    Other,
  };

  ModuleId id = 0;
  Role role = Role::Other;
  StockLayer* stock = nullptr;  // the one that runs inside `layer`; none once it is quantised
  std::unique_ptr<Layer> layer;
  ModuleWrapper* wrapper = nullptr;
  bool keeps_precision = false;  // among the model's _keep_in_fp32_modules

  const std::string& name() const { return sim::state().trace.modules[id]; }
  Parameter& weight() const {
    return *(stock != nullptr ? stock : layer.get())->parameters.front();
  }

  Tensor operator()(const Tensor& x) const {
    return use(x, [this](const Tensor& input) { return layer->forward(input); });
  }

  // For code that reads the module's parameters itself.
  template <typename Forward>
  Tensor use(const Tensor& x, Forward forward) const {
    const auto scope = sim::inside(id);
    return wrapper != nullptr ? wrapper->around(*this, x, forward) : forward(x);
  }
};

// A stretch of a model that checkpointing or sharding may treat as one.
struct BlockInfo {
  ModuleId id = 0;
  bool checkpointed = true;  // by gradient_checkpointing
  bool sharded = true;       // among the model's _no_split_modules
  bool holds_blocks = false;
};

enum class Norm : std::uint8_t { LlamaRms, GemmaRms, T5, Layer };

// A model's modules, in the order in which PyTorch registers them.
class Modules {
 public:
  explicit Modules(DType dtype) : dtype_(dtype) {}

  Module* linear(std::string name, std::int64_t in, std::int64_t out, bool bias);
  Module* embedding(std::string name, std::int64_t rows, std::int64_t width, bool scaled = false);
  Module* norm(std::string name, Norm kind, std::int64_t width);
  Module* stacked(std::string name, std::int64_t count, std::int64_t in, std::int64_t out);
  // Another module with a weight and a bias, which its user runs.
  Module* filters(std::string name, const Shape& shape);
  // A module that only holds tensors, which `add_parameter` and `add_buffer` give it.
  Module* holder(std::string name);
  void add_parameter(Module& module, const char* name, const Shape& shape, Parameter::Kind kind);
  static void add_buffer(Module& module, const char* name, const Shape& shape, DType dtype);

  BlockInfo* block(std::string name, bool checkpointed = true, bool sharded = true);
  const std::deque<BlockInfo>& blocks() const { return blocks_; }

  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }

  // Each once, though it may be tied; buffers too.
  std::vector<Parameter*> parameters() const;

 private:
  Module& add(std::string name, Module::Role role, StockLayer::Function function);

  DType dtype_;
  std::deque<Module> all_;
  std::deque<BlockInfo> blocks_;
};

}  // namespace dryfit::models
