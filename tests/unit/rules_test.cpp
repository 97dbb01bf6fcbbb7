// Programs come from a cache that anyone may have written, so a rule gets any arguments at all.

#include <gtest/gtest.h>

#include <random>
#include <sstream>

#include "job/releases.h"
#include "sim/autocast.h"
#include "sim/checkpoint.h"
#include "sim/ops/table.h"
#include "sim/views.h"

namespace dryfit::sim {
namespace {

// Makes one argument from a seed. Small sizes from a short list often agree with each other.
class ArgumentMaker {
 public:
  // Most tensors have `usual_rank`.
  ArgumentMaker(std::uint32_t seed, int usual_rank) : random_(seed), usual_rank_(usual_rank) {}

  // Mostly of the kind that the parameter's name suggests.
  Value for_parameter(const std::string& name) {
    const auto is_among = [&](std::string_view names) {
      return names.find(' ' + name + ' ') != std::string_view::npos;
    };
    if (below(5) == 0) return any();
    if (is_among(" input tensor other src source values weight target mat1 mat2 query key value "))
      return tensor();
    if (is_among(" index indices ") && below(2) == 0) return tensor(DType::Int64);
    if (is_among(" mask condition ")) return tensor(DType::Bool);
    if (is_among(" dim dim0 dim1 dimension k start length step chunks ")) return integer();
    return is_among(" size shape dims tensors pad index indices ") ? list(0) : any();
  }

 private:
  Value any(int depth = 0) {
    switch (below(depth < 2 ? 16 : 13)) {
      case 0:
        return {};
      case 1:
        return below(2) == 0;
      case 2:
        return one_of({0.0, 0.5, 2.0, -1.0, 1e300, std::nan("")});
      case 3:
        return static_cast<DType>(below(kDTypes.size()));
      case 4:
        return one_of<std::string_view>({"", "mean", "none", "floor", "reflect", "circular", "xy",
                                         "bilinear", "same", "channels_last", "ab,bc->ac",
                                         "...a,...a", "aa->a"});
      case 5:
        return below(3) == 0 ? Value(Ellipsis{}) : Slice{integer(), integer(), integer()};
      case 6:
      case 7:
      case 8:
        return integer();
      case 9:
      case 10:
      case 11:
      case 12:
        return tensor();
      default:
        return list(depth);
    }
  }

  std::size_t below(std::size_t end) { return random_() % end; }
  template <typename T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  std::int64_t integer() {
    constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
    if (below(8) != 0) return one_of({-2, -1, 0, 0, 1, 1, 2, 2, 3, 4});
    return one_of<std::int64_t>({9, -9, 1 << 20, 1LL << 32, kLargestTensor, kMost, -kMost - 1});
  }

  List list(int depth) {
    List items(one_of({0, 1, 2, 2, 2, 3, 4, 9}));
    const std::size_t kind = below(3);
    for (Value& item : items)
      item = kind == 0 ? any(depth + 1) : kind == 1 ? Value(tensor()) : integer();
    return items;
  }

  Tensor tensor(DType usual = DType::Float32) {
    Shape shape;
    const bool is_odd = below(3) == 0;
    for (int rank = below(2) == 0 ? usual_rank_ : one_of({0, 1, 1, 2, 3, 4, 5, 8}); rank > 0;
         --rank)
      shape.push_back(is_odd ? one_of<std::int64_t>({0, 1, 1, 2, 2, 3, 4, 1 << 13, 1 << 24}) : 2);
    const DType dtype = below(5) == 0 ? static_cast<DType>(below(kDTypes.size())) : usual;
    Tensor x = empty("input", shape, dtype);
    if (is_differentiable(dtype) && below(3) != 0) {
      require_grad(x);
      if (below(8) != 0) x = clone(x);
    }
    if (x.rank() == 0) return x;
    const std::size_t view = below(8);
    if (view == 0) return transpose(x, 0, -1);
    return view == 1 ? expand(select(x, 0), shape) : x;
  }

  std::minstd_rand random_;
  int usual_rank_;
};

// A seed for each parameter, or 0 to leave it out.
using Call = std::vector<std::uint32_t>;

void collect_tensors(const Value& value, Tensors& tensors) {
  if (const Tensor* tensor = value.as<Tensor>()) tensors.push_back(*tensor);
  if (value.as<List>() == nullptr) return;
  for (const Value& item : value.list()) collect_tensors(item, tensors);
}

void expect_within_storage(const Tensor& tensor) {
  ASSERT_EQ(tensor.rank(), tensor.layout().strides.rank());
  for (const std::int64_t size : tensor.shape()) ASSERT_GE(size, 0);
  if (tensor->storage == kNoStorage) return;
  EXPECT_LE(span_of(tensor.layout()) * size_of(tensor.dtype()),
            state().trace.tensors[tensor->storage].bytes);
}

// Forward and backward. False where the rule refuses.
bool run_call(const Rule& rule, const std::vector<std::string>& parameters, const Call& call,
              bool checkpoints) try {
  const Block block = [&](const Tensors& /*inputs*/) {
    std::vector<Value> given;
    std::vector<std::string_view> keywords;
    for (std::size_t i = 0; i < call.size(); ++i) {
      if (call[i] == 0) continue;
      given.push_back(
          ArgumentMaker(call[i], 1 + static_cast<int>(call[0] % 4)).for_parameter(parameters[i]));
      keywords.push_back(parameters[i]);
    }
    Tensors results;
    collect_tensors(Binding(rule, keywords).call(given), results);
    std::erase_if(results, [](const Tensor& result) { return !result; });
    return results;
  };
  const Tensors results = checkpoints ? checkpoint(block, {}) : block({});
  Tensors grads;
  for (const Tensor& result : results) {
    expect_within_storage(result);
    grads.push_back(empty("grad", result.shape(), result.dtype()));
  }
  backward(results, grads);
  return true;
} catch (const Error&) {
  return false;
}

std::vector<std::string> keywords_of(const Rule& rule) {
  std::vector<std::string> keywords;
  std::istringstream words{std::string(rule.parameters)};
  for (std::string word; words >> word;) {
    if (word.starts_with('*')) word.erase(0, 1);
    keywords.push_back(word.substr(0, word.find('|')));
  }
  return keywords;
}

// Calls that a rule takes are changed an argument at a time, which gets past its first checks.
// Returns how many it took.
std::size_t try_rule(const Rule& rule, int trials, std::mt19937& random) {
  const std::vector<std::string> parameters = keywords_of(rule);
  std::vector<Call> taken;
  for (int trial = 0; trial < trials; ++trial) {
    Call call(parameters.size());
    if (taken.empty() || random() % 4 == 0) {
      std::generate_n(call.begin(), 1 + random() % std::min<std::size_t>(call.size(), 4),
                      std::ref(random));
    } else {
      call = taken[random() % taken.size()];
      call[random() % call.size()] = random();
    }
    const bool checkpoints = random() % 4 == 0;
    Simulation simulation({.torch = kPinnedTorch});
    {
      const Autocast autocast(random() % 3 == 0 ? std::optional(DType::BFloat16) : std::nullopt);
      if (run_call(rule, parameters, call, checkpoints)) taken.push_back(call);
    }
    for (TensorId id = 0; id < simulation.trace.tensors.size(); ++id)
      EXPECT_FALSE(simulation.is_alive(id)) << simulation.trace.tensors[id].op << " is never freed";
    if (testing::Test::HasFailure()) break;
  }
  return taken.size();
}

TEST(Rules, RefuseAnyArgumentsOrStayWithinTheirTensorsAndFreeThem) {
  const char* asked = std::getenv("DRYFIT_RULE_TRIALS");
  const int trials = asked != nullptr ? std::stoi(asked) : 400;
  const std::vector<const Rule*> rules = all_rules();
  std::size_t reached = 0;
  for (const Rule* rule : rules) {
    SCOPED_TRACE(rule->names);
    std::seed_seq seed(rule->names.begin(), rule->names.end());
    std::mt19937 random(seed);
    reached += try_rule(*rule, trials, random) > 0 ? 1 : 0;
    if (HasFailure()) return;
  }
  EXPECT_GT(reached, rules.size() * 9 / 10);
}

TEST(Rules, HaveNamesOfTheirOwn) {
  for (const Rule* rule : all_rules()) {
    std::istringstream names{std::string(rule->names)};
    for (std::string name; names >> name;) EXPECT_EQ(find_rule(name), rule) << name;
  }
  EXPECT_EQ(find_rule("no_such_operator"), nullptr);
}

TEST(Rules, ABindingRefusesWhatTheRuleDoesNotTake) {
  const auto bind = [](std::vector<std::string_view> keywords) {
    return Binding(*find_rule("unsqueeze"), keywords);
  };
  bind({"", "axis"});
  EXPECT_THROW(bind({"", "", ""}), Error);
  EXPECT_THROW(bind({"", "size"}), Error);
  EXPECT_THROW(bind({"", "", "dim"}), Error);
}

}  // namespace
}  // namespace dryfit::sim
