#pragma once

// A model is a tree of modules, as in PyTorch. training/ changes how one runs by replacing its
// Layer or by adding a hook, so a forward pass knows nothing of adapters, checkpoints or sharding.

#include <deque>
#include <functional>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "sim/autograd.h"

namespace dryfit::models {

using sim::Tensor;
using sim::Tensors;

struct Parameter {
  enum class Kind : std::uint8_t {
    Matrix,
    Table,      // of an embedding
    Vector,     // a bias or a norm's gain, which get no weight decay
    Quantised,  // `shape` is still the unpacked one
    Buffer,     // not a parameter to PyTorch, but it moves with them
  };

  const char* name = "";  // within its module; a literal, or from Trace::intern
  ModuleId module = 0;
  Shape shape;
  DType dtype = DType::Float32;
  Kind kind = Kind::Matrix;
  bool trainable = true;
  bool is_adapter = false;
  bool steps_as_matrix = false;  // Muon orthogonalises its update, or GaLore projects it
  Tensor tensor;        // absent until it is on the device; a placeholder where it is sharded
  Tensor parametrised;  // what a forward pass reads in its place, while a hook says so
  std::function<void()> on_read;
  std::function<Tensor()> unpack;  // for a quantised one that no layer of its own dequantises

  // As the model's code does when it names the attribute.
  const Tensor& read() const {
    if (on_read) on_read();
    return parametrised ? parametrised : tensor;
  }
  void move_to_device();
  void cast(DType to_dtype);
};
using SharedParameter = std::shared_ptr<Parameter>;

// A module's own tensors and, if it takes one tensor to another, how it does so.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual bool has_forward() const { return true; }
  virtual Tensor forward(const Tensor& x) const = 0;

  // Absent past the last parameter.
  Tensor tensor(std::size_t place) const {
    return place < parameters.size() ? parameters[place]->read() : Tensor();
  }

  std::vector<SharedParameter> parameters;  // in PyTorch's order, and then the buffers
};

// A layer of the model itself. Its function reads the tensors of the layer that it is given, which
// may be a copy.
class StockLayer : public Layer {
 public:
  using Function = std::function<Tensor(const StockLayer& layer, const Tensor& x)>;

  bool has_forward() const override { return static_cast<bool>(function); }
  Tensor forward(const Tensor& x) const override { return function(*this, x); }

  Function function;
};

struct Module;

// A call of a module, as one of its hooks sees it.
class Call {
 public:
  // Runs the hooks further in, and then the module.
  Tensors proceed(const Tensors& given) const;
  Tensors proceed() const { return proceed(inputs); }
  // The same, for use after the call has returned.
  sim::Block kept() const;

  const Module& module;
  const Tensors& inputs;
  const std::size_t positional;  // how many of the first inputs were not passed by keyword

 private:
  friend Module;
  Call(const Module& called, const Tensors& given, std::size_t count, const sim::Block& forward,
       std::size_t hooks_left)
      : module(called), inputs(given), positional(count), forward_(forward), left_(hooks_left) {}

  const sim::Block& forward_;
  std::size_t left_;
};

struct Hook {
  // From the inside out. At one level, a later hook is outside an earlier one.
  enum class Level : std::uint8_t {
    Replacement,  // another class's forward, which does not proceed
    Forward,      // code that was put around module.forward
    Registered,   // register_forward_pre_hook and register_forward_hook
    Call,         // an override of __call__
    Wrapper,      // another module in this one's place
  };

  Level level;
  std::function<Tensors(const Call&)> run;
};

struct Module {
  enum class Role : std::uint8_t {
    Embedding,
    Linear,
    Head,  // the output embeddings, or a linear layer that the task adds
    RmsNorm,
    Inner,  // added by PEFT inside one of the model's own, under whose name it is reported
    Other,
  };
  static constexpr std::size_t kAllInputs = std::numeric_limits<std::size_t>::max();

  ModuleId id = 0;
  Role role = Role::Other;
  std::string_view class_name;  // it must outlive the module
  Module* parent = nullptr;
  std::vector<Module*> children;

  std::unique_ptr<Layer> layer;
  StockLayer* stock = nullptr;  // `layer`, or the base layer's; none once it is quantised
  Module* base = nullptr;       // under an adapter: the child that now holds the model's layer

  bool checkpointed = false;     // a GradientCheckpointingLayer
  bool no_split = false;         // its class is among the model's _no_split_modules
  bool keeps_precision = false;  // among the model's _keep_in_fp32_modules
  bool embeds_input = false;     // get_input_embeddings() of the model, or of a model inside it
  bool is_transposed = false;    // its matrices are [in, out]: a recorded Conv1D, and some experts
  bool is_base_model = false;    // the child that base_model_prefix names

  const std::string& name() const { return sim::state().trace.modules[id]; }
  // By the last part of its name. None if there is no such child.
  Module* child(std::string_view part) const;
  bool is_inside(const Module& other) const;  // or is that one

  // The layer whose tensors the model's code finds as this module's attributes.
  Layer& holder() const { return base != nullptr ? base->holder() : *layer; }
  Parameter& weight() const { return *holder().parameters.front(); }
  Tensor read(std::size_t place) const { return holder().tensor(place); }

  void add_hook(Hook hook);

  // Runs `forward`, from Tensors to Tensors, inside the hooks. Tensors may be absent. A checkpoint
  // may keep a copy of `forward`, and run it again in backward.
  template <typename Function>
  Tensors call(const Tensors& inputs, Function&& forward,
               std::size_t positional = kAllInputs) const {
    if (!hooks_.empty()) return run_hooks(inputs, std::forward<Function>(forward), positional);
    const auto scope = sim::inside(id);
    return forward(inputs);
  }

  // The same, from one tensor to one.
  template <typename Function>
  Tensor use(const Tensor& x, Function forward) const {
    if (!hooks_.empty()) {
      const auto one = [forward](const Tensors& inputs) { return Tensors{forward(inputs[0])}; };
      return run_hooks({x}, one, 1)[0];
    }
    const auto scope = sim::inside(id);
    return forward(x);
  }

  // Only if layer->has_forward(), and then it is the one right way to run the module.
  Tensor operator()(const Tensor& x) const {
    return use(x, [this](const Tensor& input) { return layer->forward(input); });
  }

 private:
  friend Call;
  Tensors run_hooks(const Tensors& inputs, const sim::Block& forward, std::size_t positional) const;

  std::vector<Hook> hooks_;
};

enum class Norm : std::uint8_t { LlamaRms, GemmaRms, T5, Layer };

class Modules {
 public:
  explicit Modules(DType dtype);

  // The model itself, whose name is empty.
  Module& root() { return all_.front(); }
  const Module& root() const { return all_.front(); }

  // A last child, with a StockLayer that is empty but for nn.Linear's function if `role` is Linear
  // or Head. `part` is the last part of its name.
  Module& add(Module& parent, std::string_view part, Module::Role role = Module::Role::Other);
  // A last child of role Inner, whose name is `label`.
  Module& add_inner(Module& parent, ModuleId label, std::unique_ptr<Layer> layer);
  // Moves the module's layer to a new child, as PEFT does. The caller gives it another.
  Module& wrap(Module& module);

  // A buffer is never trainable.
  static Parameter& add_tensor(Module& module, const char* name, const Shape& shape, DType dtype,
                               Parameter::Kind kind);
  // One module's parameter becomes the other's.
  static void tie(Module& module, std::size_t place, const Module& source, std::size_t from);

  // In the order in which they were added. To add while iterating, go through `under`.
  auto begin() { return all_.begin(); }
  auto end() { return all_.end(); }

  // Each once, though it may be tied; buffers too. As in Module.parameters(), a module's own come
  // before its children's.
  std::vector<Parameter*> parameters() const;
  // The same in the order of Module.to(), which takes the children first.
  std::vector<Parameter*> parameters_as_moved() const;

  // The model's own get_input_embeddings(), and the last module of role Head. Either may be absent.
  Module* input_embeddings = nullptr;
  Module* head();

  bool adapters_on = true;  // false inside PEFT's disable_adapter()

  // For models that are written by hand. A name is a whole path, whose missing parts are added.
  Module& at(std::string_view name);
  Module* linear(std::string_view name, std::int64_t in, std::int64_t out, bool bias);
  Module* embedding(std::string_view name, std::int64_t rows, std::int64_t width,
                    bool scaled = false);
  Module* norm(std::string_view name, Norm kind, std::int64_t width);
  // Another module with a weight and a bias, which its user runs.
  Module* filters(std::string_view name, const Shape& shape);
  // A member of a ModuleList that checkpointing and sharding treat as one.
  Module* block(std::string_view name);
  // In the model's dtype.
  void add_parameter(Module& module, const char* name, const Shape& shape, Parameter::Kind kind);
  static void add_buffer(Module& module, const char* name, const Shape& shape, DType dtype);

 private:
  Module& adopt(Module& parent, ModuleId id, Module::Role role, std::unique_ptr<Layer> layer);

  DType dtype_;
  std::deque<Module> all_;
};

// `top` and all that is inside it, in the order of Module.modules().
std::vector<Module*> under(Module& top);
// The same with each module after its children.
std::vector<Module*> bottom_up(Module& top);

}  // namespace dryfit::models
