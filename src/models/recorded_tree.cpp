// Runs a program's constructors, and then does what from_pretrained does to their modules.

#include <algorithm>

#include "core/text.h"
#include "models/images.h"
#include "models/recorded.h"
#include "program/builtins.h"
#include "sim/ops.h"

namespace dryfit::models {
namespace {

using program::Expression;
using program::Statement;
using sim::Value;

// DeepSeek-V3 has about 1,500.
constexpr std::size_t kMostModules = 100'000;

const program::Start& start_of(const ModelConfig& config) {
  const auto& entries = config.program->entries;
  const auto found = std::ranges::find(entries, config.architecture, &program::Entry::name);
  if (found == entries.end())
    throw program::OutsideGuards("{} was not recorded.", printable(config.architecture));
  return config.program->code->starts[found - entries.begin()];
}

// --num_labels may have changed it.
std::shared_ptr<const nlohmann::json> with_labels(const ModelConfig& config) {
  if (config.derived->value("num_labels", nlohmann::json()) == config.labels) return config.derived;
  auto changed = std::make_shared<nlohmann::json>(*config.derived);
  (*changed)["num_labels"] = config.labels;
  return changed;
}

// Though its config class says that they are tied.
bool stores_own_head(const ModelConfig& config) {
  return !config.tied_embeddings &&
         config.derived->value("tie_word_embeddings", nlohmann::json()) == true;
}

bool has_trait(const program::Unit& unit, std::string_view trait) {
  return std::ranges::count(unit.traits, trait) > 0;
}

bool holds_any(std::string_view name, const std::vector<std::string>& parts) {
  return std::ranges::any_of(parts,
                             [name](const auto& part) { return name.find(part) != name.npos; });
}

// should_convert_module, which is not given _keep_in_fp32_modules_strict.
bool is_skipped_by_quantisers(const std::string& name, const std::vector<std::string>& kept) {
  return std::ranges::any_of(kept, [&](const std::string& key) {
    return name.ends_with(key) || name.starts_with(key + '.');
  });
}

}  // namespace

Instance* Instance::child(std::string_view name) const {
  for (const auto& [own, instance] : children) {
    if (own == name) return instance;
  }
  return nullptr;
}

RecordedModel::Reader::Reader(RecordedModel& model, const program::Function& function,
                              Instance& self)
    : Interpreter(model.machine_, function, *model.config_),
      model_(model),
      job_(model.parts_.job),
      self_(self) {
  registers_[program::kLayerIndex] = self.index;
}

Value RecordedModel::Reader::job_value(std::string_view name) const {
  constexpr std::array<std::string_view, 3> kAttention = {"eager", "sdpa", "flash_attention_2"};
  const std::optional<DType> autocast = sim::state().autocast;
  if (name == "dtype") return job_.dtype;
  if (name == "attention") return kAttention.at(static_cast<std::size_t>(job_.attention));
  if (name == "hybrid_kernels") return job_.hybrid_kernels;
  if (name == "quantised") return job_.quantisation != Quantisation::None;
  if (name == "padded") return job_.padded;
  if (name == "autocast") return autocast ? Value(*autocast) : Value();
  if (const std::optional<Value> value = image_value(job_, name)) return *value;
  return Interpreter::job_value(name);
}

Instance& RecordedModel::Reader::instance_at(const Expression& path) {
  if (path.root != Expression::Root::Module) throw Error("expected a module");
  if (path.kind == Expression::Kind::Root) return self_;
  const Instance& parent = instance_at(path.operands[0]);
  Instance* found = nullptr;
  if (path.kind == Expression::Kind::Member) {
    found = parent.child(path.name);
  } else if (const std::int64_t at = evaluate(path.operands[1]).integer();
             at >= 0 && at < std::ssize(parent.children)) {
    found = parent.children[at].second;
  }
  if (found == nullptr) throw Error("{} lacks a module", parent.module->name());
  return *found;
}

std::pair<const Instance*, std::size_t> RecordedModel::Reader::tensor_at(const Expression& path) {
  if (path.kind != Expression::Kind::Member) throw Error("expected a parameter");
  const Instance& owner = instance_at(path.operands[0]);
  const auto found = std::ranges::find(owner.tensors, path.name);
  if (found == owner.tensors.end()) throw Error("{} has no {}", owner.module->name(), path.name);
  return {&owner, found - owner.tensors.begin()};
}

class RecordedModel::Constructor final : Reader {
 public:
  static void construct(RecordedModel& model, Instance& made, std::string_view unit_name) {
    const auto& units = model.machine_.program.code->units;
    const auto found = units.find(unit_name);
    if (found == units.end()) throw Error("there is no unit {}", unit_name);
    const program::Unit& unit = found->second;
    made.unit = &unit;
    Module& module = *made.module;
    module.class_name = unit.class_name;
    module.checkpointed = has_trait(unit, "checkpointed");
    module.is_transposed = has_trait(unit, "transposed");
    const bool is_layer = std::ranges::all_of(unit.forwards, [](const auto& forward) {
      return forward.second->tensors == 1 && forward.second->returns_one;
    });
    if (has_trait(unit, "embedding")) module.role = Module::Role::Embedding;
    if (has_trait(unit, "linear") && is_layer) module.role = Module::Role::Linear;
    // Adapters wrap these, and run them as their base layers.
    if (module.role != Module::Role::Other) {
      module.stock->function = [&model](const StockLayer& layer, const Tensor& x) {
        if (model.through_layer_ == nullptr)
          return sim::linear(x, layer.tensor(0), layer.tensor(1));
        return model.run(*std::exchange(model.through_layer_, nullptr), {x}, &layer).at(0);
      };
    }
    Constructor(model, made).run();
    if (module.role != Module::Role::Other && module.layer->parameters.empty())
      throw Error("{} has no weight", module.name());
  }

 private:
  Constructor(RecordedModel& model, Instance& made)
      : Reader(model, made.unit->constructor, made), parent_(&made) {}

  void execute(const Statement& statement) override {
    using Line = Statement::Kind;
    switch (statement.kind) {
      case Line::Module:
        return construct(model_, add(statement, Module::Role::Other), statement.unit);
      case Line::Linear:
        return add_linear(statement);
      case Line::Holder: {
        const sim::Scoped inside(parent_, &add(statement, Module::Role::Other));
        parent_->module->class_name = statement.unit;
        return run(statement.arms.front().body);
      }
      case Line::Parameter:
      case Line::Buffer: {
        const Tensor like = evaluate(statement.subject).tensor();
        return add_tensor(*parent_, statement.name, like.shape(), like.dtype(), statement.kind);
      }
      default:
        if (statement.name == "cast") return cast_last_child(argument(statement, 0).dtype());
        if (statement.name == "attach") return attach(statement);
        if (statement.name != "tie") misplaced(statement);
        tie(statement);
    }
  }

  Instance& add(const Statement& statement, Module::Role role) {
    if (model_.instances_.size() >= kMostModules) throw Error("it has too many modules");
    const bool is_element = statement.name == "*";
    const std::int64_t place = std::ssize(parent_->children);
    Module& module = model_.parts_.modules.add(
        *parent_->module, is_element ? std::to_string(place) : statement.name, role);
    Instance& made = model_.instances_.emplace_back(
        Instance{.module = &module, .index = is_element ? place : parent_->index});
    parent_->children.emplace_back(statement.name, &made);
    return made;
  }

  void add_linear(const Statement& statement) {
    Instance& made = add(statement, Module::Role::Linear);
    made.module->class_name = "Linear";
    const std::int64_t in = argument(statement, 0).integer();
    const std::int64_t out = argument(statement, 1).integer();
    if (in < 0 || out < 0) throw Error("a layer's width is negative");
    add_tensor(made, "weight", {out, in}, job_.dtype, Statement::Kind::Parameter);
    if (program::is_true(argument(statement, 2)))
      add_tensor(made, "bias", {out}, job_.dtype, Statement::Kind::Parameter);
  }

  void add_tensor(Instance& owner, std::string_view name, const Shape& shape, DType dtype,
                  Statement::Kind declared) const {
    using Held = Parameter::Kind;
    const bool is_table = owner.module->role == Module::Role::Embedding && name == "weight";
    const Held kind = declared == Statement::Kind::Buffer           ? Held::Buffer
                      : is_table                                    ? Held::Table
                      : shape.rank() > 1 && !name.ends_with("bias") ? Held::Matrix
                                                                    : Held::Vector;
    const char* label = name == "weight" ? "weight" : sim::state().trace.intern(std::string(name));
    Parameter& added = Modules::add_tensor(*owner.module, label, shape, dtype, kind);
    // from_pretrained forgets a constructor's requires_grad=False.
    added.trainable = declared == Statement::Kind::Parameter && is_floating(dtype);
    owner.tensors.push_back(name);
  }

  void cast_last_child(DType dtype) const {
    if (parent_->children.empty()) throw Error("there is no module to cast");
    for (const Module* module : under(*parent_->children.back().second->module)) {
      for (const SharedParameter& parameter : module->layer->parameters) {
        if (is_floating(parameter->dtype)) parameter->dtype = dtype;
      }
    }
  }

  // attach(module, name, buffer)
  void attach(const Statement& statement) {
    const Tensor like = argument(statement, 2).tensor();
    add_tensor(instance_at(statement.arguments.operands[0]), argument(statement, 1).text(),
               like.shape(), like.dtype(), Statement::Kind::Buffer);
  }

  void tie(const Statement& statement) {
    if (statement.arguments.operands.size() != 3) misplaced(statement);
    if (!program::is_true(argument(statement, 0))) return;
    const auto [target, place] = tensor_at(statement.arguments.operands[1]);
    const auto [source, from] = tensor_at(statement.arguments.operands[2]);
    const bool is_head = target->module->name() == model_.start_.head;
    if (is_head && stores_own_head(job_.model)) return;
    Modules::tie(*target->module, place, *source->module, from);
  }

  Instance* parent_;
};

RecordedModel::RecordedModel(Parts& parts)
    : parts_(parts),
      config_(with_labels(parts.job.model)),
      machine_{*parts.job.model.program},
      start_(start_of(parts.job.model)) {
  {
    // A constructor's operators give only shapes.
    const sim::Scoped nothing_is_allocated(sim::state().unwinding, true);
    Constructor::construct(*this, instances_.emplace_back(Instance{&parts.modules.root()}),
                           start_.unit);
  }
  describe_modules();
}

void RecordedModel::describe_modules() {
  const Job& job = parts_.job;
  // DeepSpeed casts the whole model.
  const bool all_are_cast = job.parallel.as<Zero>() != nullptr;
  for (const Instance& instance : instances_) {
    Module& module = *instance.module;
    const std::string& name = module.name();
    module.no_split = std::ranges::count(start_.no_split, module.class_name) > 0;
    module.embeds_input = std::ranges::count(start_.embeds_input, name) > 0;
    module.is_base_model = !name.empty() && name == start_.base_model;
    module.keeps_precision = is_skipped_by_quantisers(name, start_.fp32_beside_fp16);
    if (!name.empty() && name == start_.embeddings) parts_.modules.input_embeddings = &module;
    const bool is_new = module.parent == &parts_.modules.root() && !predicts_tokens(job.task) &&
                        (name.ends_with("classifier") || name.ends_with("score"));
    if (module.role == Module::Role::Linear && (name == start_.head || is_new))
      module.role = Module::Role::Head;

    // PreTrainedModel._get_dtype_plan.
    for (const SharedParameter& parameter : module.layer->parameters) {
      if (!is_floating(parameter->dtype)) continue;
      if (all_are_cast) {
        if (parameter->kind != Parameter::Kind::Buffer) parameter->dtype = job.dtype;
      } else if (!start_.fp32.empty() || !start_.fp32_beside_fp16.empty()) {
        const std::string whole = name + '.' + parameter->name;
        if (holds_any(whole, start_.fp32) ||
            (job.dtype == DType::Float16 && holds_any(whole, start_.fp32_beside_fp16))) {
          parameter->dtype = DType::Float32;
        }
      }
    }
  }
}

}  // namespace dryfit::models
