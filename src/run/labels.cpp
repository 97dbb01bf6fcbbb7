// Sizes and lifetimes are PyTorch's own. Categories are inferred: first from what a model or an
// optimizer was seen to hold, and otherwise from where and when the tensor was made.

#include <algorithm>
#include <set>
#include <unordered_map>

#include "core/text.h"
#include "run/record.h"

namespace dryfit {
namespace {

using Words = std::initializer_list<std::string_view>;

bool contains_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts, [&](auto part) { return text.find(part) != text.npos; });
}

// A path is given from the working folder, or from its package.
std::string shown(std::string word, std::string_view here) {
  constexpr std::string_view kPackages = "-packages/";
  if (const std::size_t at = word.rfind(kPackages); at != word.npos)
    word.erase(0, at + kPackages.size());
  if (word.starts_with(here)) word.erase(0, here.size());
  std::erase_if(word, [](unsigned char letter) { return letter < ' '; });
  return word;
}

Phase phase_named(std::string_view name) {
  auto phase = Phase::Loading;
  while (phase != Phase::Unknown && name_of(phase) != name)
    phase = static_cast<Phase>(static_cast<int>(phase) + 1);
  return phase;
}

// Leading dimensions are merged until it has few enough.
Shape shape_named(std::string_view text) {
  const std::vector<std::string> sizes = split(text, " ");
  Shape shape;
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::int64_t size = std::stoll(sizes[i]);
    if (i > 0 && sizes.size() - i >= Shape::kMaxRank) {
      shape[0] *= size;
    } else {
      shape.push_back(size);
    }
  }
  return shape;
}

Category category_of_role(std::string_view role) {
  if (role == "weight") return Category::Weights;
  if (role == "gradient") return Category::Gradients;
  if (role == "state") return Category::OptimizerState;
  return role == "input" ? Category::Inputs : Category::Unknown;
}

class Labeller {
 public:
  Labeller(Record& record, bool distributed)
      : record_(record), trace_(record.history.trace), distributed_(distributed) {
    const std::string here = std::filesystem::current_path().string() + '/';
    trace_.modules.clear();  // so that a word's index is its ModuleId
    for (const std::string& word : record.words) {
      const auto module = record.modules.find(word);
      trace_.modules.push_back(
          shown(module != record.modules.end() ? module->second.path : word, here));
      words_.push_back(trace_.intern(shown(word, here)));
    }
    // A line such as `trainer.train()` does everything, and so explains nothing.
    for (const Span& span : record.spans) {
      if (word(span.phase) == name_of(Phase::Forward) &&
          std::ranges::count(record.step_lines, span.line) > 0)
        opaque_lines_.insert(span.line);
    }
  }

  void run() {
    apply_sightings();
    trace_.lines.resize(trace_.tensors.size());
    freed_.resize(trace_.tensors.size());
    for (const Event& event : trace_.events) {
      if (event.kind == Event::Kind::Free) freed_[event.tensor] = true;
    }
    std::size_t span = 0;
    Event moment = {.phase = Phase::Loading};
    for (Event& event : trace_.events) {
      if (event.kind == Event::Kind::Alloc) {
        while (span + 1 < record_.spans.size() && record_.spans[span + 1].first <= event.tensor)
          ++span;
        moment.phase = apply_span(record_.spans.at(span), event.tensor);
        moment.step = static_cast<std::uint16_t>(record_.spans[span].step);
      }
      event.phase = moment.phase;
      event.step = moment.step;
    }
  }

 private:
  std::string_view word(std::int64_t index) const { return record_.words.at(index); }

  void apply_sightings() {
    std::unordered_map<std::int64_t, TensorId> latest_at;
    std::unordered_map<std::int64_t, Shape> shapes;
    const std::vector<std::int64_t>& addresses = record_.history.addresses;
    TensorId next = 0;
    for (const Sighting& sighting : record_.sightings) {
      for (; next < sighting.allocations; ++next) latest_at[addresses.at(next)] = next;
      const auto found = latest_at.find(sighting.address);
      if (found == latest_at.end()) continue;
      TensorLabel& tensor = trace_.tensors[found->second];
      const auto [shape, is_new] = shapes.try_emplace(sighting.shape);
      if (is_new) shape->second = shape_named(word(sighting.shape));

      // A view of a flat buffer says what the buffer is for, but not whose it is.
      const std::optional<DType> dtype = dtype_named(word(sighting.dtype));
      const bool whole = dtype && shape->second.numel() * size_of(*dtype) == tensor.bytes;
      if (whole && tensor.shape.rank() == 0) {
        tensor.shape = shape->second;
        tensor.dtype = *dtype;
      }
      const Category category = category_of_role(word(sighting.role));
      if (category == Category::Unknown || tensor.category != Category::Unknown) continue;
      if (category == Category::Inputs && !whole) continue;
      tensor.category = category;
      if (whole) tensor.module = static_cast<ModuleId>(sighting.module);
    }
  }

  // Backward's tensors and an operator's own have no shape, but they come after one of their size.
  bool is_logits(const TensorLabel& tensor) {
    const Shape& shape = tensor.shape;
    if (shape.rank() == 0) return logits_sizes_.contains(tensor.bytes);
    if (shape.rank() < 2 || shape[-1] != record_.vocabulary || !is_floating(tensor.dtype))
      return false;
    logits_sizes_.insert({2 * shape.numel(), 4 * shape.numel()});
    return true;
  }

  Category infer(const Span& span, Phase phase, TensorId id) {
    const TensorLabel& tensor = trace_.tensors[id];
    const std::string_view op = word(span.op);
    const std::string_view file = word(span.file);
    const bool in_module = span.module != 0;
    const bool unshaped = tensor.shape.rank() == 0;
    if (op.empty() && phase != Phase::Backward && phase != Phase::Optimizer && distributed_) {
      return Category::Communication;
    }
    if (!op.empty() &&
        contains_any(
            file, {"torch/distributed/fsdp", "torch/distributed/_composable", "torch/nn/parallel",
                   "deepspeed/runtime/zero/stage", "deepspeed/runtime/zero/partition"})) {
      return Category::Communication;
    }
    if (phase == Phase::Loading) {
      return unshaped || tensor.dtype != DType::Int64 ? Category::Weights : Category::Inputs;
    }
    if (!in_module && (op == "to" || op == "cuda")) return Category::Inputs;
    if (unshaped && tensor.bytes == 2 * span.weight_elements) return Category::AutocastCopies;
    if (unshaped && span.step == 1 && !freed_[id]) return Category::Workspaces;
    if (is_logits(tensor)) return Category::Logits;
    if (file.ends_with("cache_utils.py")) return Category::KvCache;
    const bool forward = phase == Phase::Forward || phase == Phase::Evaluation;
    return forward || (phase == Phase::Backward && in_module) ? Category::Activations
                                                              : Category::Temporaries;
  }

  Phase apply_span(const Span& span, TensorId id) {
    TensorLabel& tensor = trace_.tensors[id];
    const Phase phase = phase_named(word(span.phase));
    if (tensor.category == Category::Unknown) tensor.category = infer(span, phase, id);
    if (tensor.module == 0) tensor.module = static_cast<ModuleId>(span.module);
    tensor.op = span.op != 0               ? words_.at(span.op)
                : phase == Phase::Backward ? "gradient"
                                           : "buffer";
    trace_.lines[id] = words_.at(opaque_lines_.contains(span.line) ? span.source : span.line);
    const bool of_loss = tensor.category == Category::Logits ||
                         contains_any(word(span.op), {"loss", "cross_entropy"});
    return phase == Phase::Forward && of_loss ? Phase::Loss : phase;
  }

  const Record& record_;
  Trace& trace_;
  bool distributed_;
  std::vector<const char*> words_;
  std::set<std::int64_t> opaque_lines_ = {0};
  std::set<Bytes> logits_sizes_;
  std::vector<bool> freed_;
};

}  // namespace

void label_history(Record& record, bool distributed) { Labeller(record, distributed).run(); }

}  // namespace dryfit
