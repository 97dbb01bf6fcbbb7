// Calls operator rules for tests/operators/simulated.py. A request is a line of words, and an
// answer is "value JSON" or "error TEXT". "block JSON" asks the caller to run a checkpointed
// function.

#include <fmt/ranges.h>

#include <deque>
#include <iomanip>
#include <iostream>
#include <map>
#include <set>
#include <sstream>

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/autograd.h"
#include "sim/checkpoint.h"
#include "sim/ops/arguments.h"
#include "sim/ops/table.h"

using namespace dryfit;
using namespace dryfit::sim;

namespace {

// One run of a case.
struct Run {
  Run(const Platform& platform, std::optional<DType> half)
      : simulation(platform), autocast(std::in_place, half) {
    require_grad(anchor);
  }

  Simulation simulation;
  std::optional<Autocast> autocast;
  Tensor anchor = placeholder({}, DType::Float32);
  Tensor loss;
  std::map<std::int64_t, Tensor> tensors;  // what Python holds
  std::vector<Tensor> inputs;              // absent unless it is a leaf
  std::vector<std::string> gradients;
  std::size_t reported = 0;  // events
};
std::optional<Run> run;
std::int64_t tensors_made = 0;

template <typename T>
T read(std::istream& words) {
  T word{};
  words >> word;
  return word;
}

std::string_view read_text(std::istream& words) {
  static std::set<std::string> texts;
  std::string text;
  words >> std::quoted(text);
  return *texts.insert(text).first;
}

DType read_dtype(std::istream& words) {
  const std::string_view name = read_text(words);
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (name_of(static_cast<DType>(i)) == name) return static_cast<DType>(i);
  }
  throw Error("no dtype {}", name);
}

Value read_value(std::istream& words) {
  const auto kind = read<std::string>(words);
  if (kind == "tensor") return run->tensors.at(read<std::int64_t>(words));
  if (kind == "bool") return read<bool>(words);
  if (kind == "int") return read<std::int64_t>(words);
  if (kind == "float") return std::stod(read<std::string>(words));
  if (kind == "str") return read_text(words);
  if (kind == "DType") return read_dtype(words);
  if (kind == "Ellipsis") return Ellipsis{};
  if (kind == "list") {
    List list(read<std::size_t>(words));
    for (Value& item : list) item = read_value(words);
    return list;
  }
  if (kind == "slice") {
    Slice slice;
    for (auto* end : {&slice.start, &slice.stop}) {
      if (const Value value = read_value(words); !value.is_none()) *end = value.integer();
    }
    slice.step = read_value(words).integer_or(1);
    return slice;
  }
  return {};
}

Shape read_shape(std::istream& words) {
  const Value sizes = read_value(words);
  Shape shape;
  for (const Value& size : sizes.list()) shape.push_back(size.integer());
  return shape;
}

// Python then holds the tensors.
std::string handed_over(const Value& value) {
  if (value.is_none()) return "null";
  if (const List* list = value.as<List>()) {
    std::vector<std::string> items;
    for (const Value& item : *list) items.push_back(handed_over(item));
    return fmt::format("[{}]", fmt::join(items, ","));
  }
  const Tensor* tensor = value.as<Tensor>();
  if (tensor == nullptr) return fmt::format("{}", value.number());
  run->tensors[++tensors_made] = *tensor;
  return fmt::format(R"({{"number":{},"dtype":"{}","shape":[{}],"strides":[{}],"needs_grad":{}}})",
                     tensors_made, name_of(tensor->dtype()), fmt::join(tensor->shape(), ","),
                     fmt::join(tensor->layout().strides, ","), tensor->requires_grad());
}

std::string new_events() {
  const Trace& trace = state().trace;
  std::vector<std::string> events;
  for (; run->reported < trace.events.size(); ++run->reported) {
    const Event& event = trace.events[run->reported];
    const TensorLabel& tensor = trace.tensors[event.tensor];
    events.push_back(fmt::format(R"([{},{},{},"{}"])", event.kind == Event::Kind::Alloc,
                                 event.tensor, tensor.bytes, tensor.op));
  }
  return fmt::format("[{}]", fmt::join(events, ","));
}

// With the events that came before it.
void report_gradient(std::int64_t input, const Tensor& grad) {
  if (!grad) return;
  run->gradients.push_back(fmt::format(R"([{},{},"{}",[{}],[{}]])", new_events(), input,
                                       name_of(grad.dtype()), fmt::join(grad.shape(), ","),
                                       fmt::join(grad.layout().strides, ",")));
}

Tensor make_input(std::istream& words) {
  const DType dtype = read_dtype(words);
  const Shape shape = read_shape(words);
  const Layout layout = {shape, read_shape(words)};
  const auto kind = read<std::string>(words);
  const auto label = labelled(kind == "leaf" ? Category::Weights : Category::Activations);
  Tensor input = empty("input", layout, dtype);
  const std::int64_t place = std::ssize(run->inputs);
  run->inputs.push_back(kind == "leaf" ? input : Tensor());
  if (kind == "leaf") require_grad(input);
  if (kind != "grad") return input;
  const Derivative report = [](Node& node) { report_gradient(node.arguments[0], node.grad()); };
  return Op(run->anchor).done(std::move(input), report, place);
}

Value call(std::istream& words) {
  const auto name = read<std::string>(words);
  const Rule* rule = find_rule(name);
  if (rule == nullptr) throw Error("no rule for {}", name);
  std::deque<std::string> keys;
  std::vector<std::string_view> keywords;
  std::vector<Value> given(read<std::size_t>(words));
  for (Value& value : given) {
    keys.push_back(read<std::string>(words));
    keywords.push_back(keys.back() == "-" ? std::string_view() : keys.back());
    value = read_value(words);
  }
  return Binding(*rule, keywords).call(given);
}

void add_to_loss(const Value& result) {
  if (const List* list = result.as<List>()) {
    for (const Value& item : *list) add_to_loss(item);
  }
  if (result.as<Tensor>() == nullptr || !result.as<Tensor>()->requires_grad()) return;
  run->loss = Op(result.tensor(), run->loss).done(placeholder({}, DType::Float32), [](Node& node) {
    node.input_grads[0] = empty("result's grad", node.input(0).shape, node.input(0).dtype);
    node.input_grads[1] = node.grad();
  });
}

std::string run_backward() {
  backward(run->loss, placeholder({}, DType::Float32));
  for (std::int64_t i = 0; i < std::ssize(run->inputs); ++i) {
    if (run->inputs[i]) report_gradient(i, grad_of(run->inputs[i]));
  }
  return fmt::format("[[{}],{}]", fmt::join(run->gradients, ","), new_events());
}

Value serve();

Value run_checkpoint(std::istream& words) {
  const auto number = read<std::int64_t>(words);
  const Block block = [number](const Tensors& given) {
    List message = list_of(given);
    message.insert(message.begin(), number);
    std::cout << "block " << handed_over(message) << std::endl;
    const Value result = serve();
    return result.as<List>() != nullptr ? tensors_from(result) : Tensors{result.tensor()};
  };
  const Tensors results = checkpoint(block, tensors_from(read_value(words)));
  return results.size() == 1 ? Value(results[0]) : list_of(results);
}

std::string answer(const std::string& request, std::istream& words) {
  if (request == "input") return handed_over(make_input(words));
  if (request == "call") return handed_over(call(words));
  if (request == "echo") return handed_over(read_value(words));
  if (request == "checkpoint") return handed_over(run_checkpoint(words));
  if (request == "backward") return run_backward();
  if (request == "forward") {
    run->autocast.reset();
    return new_events();
  }
  if (request == "loss") {
    add_to_loss(read_value(words));
    return run->loss ? "true" : "false";
  }
  std::vector<std::string_view> names;
  for (const Rule* rule : all_rules()) names.push_back(rule->names);
  return fmt::format(R"(["{}"])", fmt::join(names, R"(",")"));
}

// Until a block returns, or the input ends.
Value serve() {
  Value result;
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    const auto request = read<std::string>(words);
    if (request == "return") return result;
    if (request == "result") {
      result = read_value(words);
    } else if (request == "drop") {
      run->tensors.erase(read<std::int64_t>(words));
    } else if (request == "begin") {
      const Platform platform = {read<int>(words), read<int>(words), kPinnedTorch};
      const Value half = read_value(words);
      run.emplace(platform, half.is_none() ? std::nullopt : std::optional(half.dtype()));
      state().site.category = Category::Activations;
    } else {
      try {
        const std::string json = answer(request, words);
        std::cout << "value " << json << std::endl;
      } catch (const Error& error) {
        std::cout << "error " << error.what() << std::endl;
      }
    }
  }
  return {};
}

}  // namespace

int main() try {
  std::ios::sync_with_stdio(false);
  serve();
  run.reset();
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
