#include "input/script_arguments.h"

#include "core/error.h"
#include "core/text.h"

namespace dryfit {
namespace {

class ArgumentReader {
 public:
  ArgumentReader(LaunchLine& line, const std::string& place, Settings& settings)
      : line_(line), place_(place), settings_(settings) {
    for (const ShellWord& word : line.arguments) words_.push_back(word.text);
    rest_ = words_;
  }

  ScriptArguments read() {
    run_script(line_.program.substr(line_.program.rfind('/') + 1));
    read_arguments();
    return std::move(result_);
  }

 private:
  std::string next() {
    if (rest_.empty()) return {};
    return *std::exchange(rest_, rest_.subspan(1)).begin();
  }

  Origin origin(std::string key) const { return {Origin::Kind::Launch, place_, std::move(key)}; }

  static bool is_config_file(std::string_view word) {
    return word.ends_with(".yaml") || word.ends_with(".yml") || word.ends_with(".json");
  }

  void expect_training(std::string_view program, std::string_view command) {
    if (const std::string word = next(); word != command) {
      throw Error(
          "{}: `{} {}` is not modelled. dryfit reads `{} {}`; for the rest, use `dryfit run`.",
          printable(place_), program, printable(word), program, command);
    }
  }

  void run_script(const std::string& script) {
    // The example scripts of Transformers and TRL.
    static constexpr std::pair<std::string_view, const char*> kTasks[] = {
        {"run_clm", "causal-lm"},
        {"run_mlm", "masked-lm"},
        {"run_qa", "qa"},
        {"run_glue", "seq-cls"},
        {"run_classification", "seq-cls"}};
    for (const auto& [prefix, task] : kTasks) {
      if (script.starts_with(prefix))
        settings_.suggest("task", task, "what " + printable(script) + " trains");
    }
    if (is_among(script, "trl axolotl llamafactory-cli lmf")) {
      expect_training(script, script == "trl" ? "sft" : "train");
    }
    if (script == "trl") settings_.program = "TRL";
    if (script == "trl" || script == "trl.scripts.sft")
      settings_.suggest("framework", "trl", "the launch line's");
  }

  void read_arguments() {
    while (!rest_.empty()) {
      const std::string word = next();
      const std::size_t equals = word.find('=');
      const std::string spelling = word.substr(0, equals);
      if (!word.starts_with("--") && equals == std::string::npos) {
        if (is_config_file(word)) {
          result_.recipe = {word, origin("its argument")};
        } else {
          settings_.unknown.push_back(printable(word));
        }
        continue;
      }
      std::string value = equals != std::string::npos ? word.substr(equals + 1) : "";
      while (equals == std::string::npos && !rest_.empty() && !rest_.front().starts_with("--") &&
             (value.empty() || !is_override(rest_.front()))) {
        value += (value.empty() ? "" : ",") + next();
        if (value.empty()) value = "null";
      }
      add_argument(spelling, value.empty() && equals == std::string::npos ? "true" : value);
    }
  }

  // "key=value", as torchtune and LLaMA-Factory take them.
  static bool is_override(const std::string& word) { return word.find('=') != std::string::npos; }

  void add_argument(const std::string& spelling, const std::string& value) {
    std::string name = spelling.substr(std::min(spelling.find_first_not_of('-'), spelling.size()));
    if (is_among(name, "config config_file config-file")) {
      result_.recipe = {value, origin(spelling)};
    } else if (name == "num_processes") {  // TRL's command passes this and the next to Accelerate
      line_.accelerate.add(name, value, origin(spelling));
    } else if (name == "accelerate_config") {
      line_.accelerate_file = {value, origin(spelling)};
    } else if (name.size() > 3 && (name.starts_with("no_") || name.starts_with("no-")) &&
               look_up_setting(name.substr(3)) != nullptr) {
      result_.arguments.add(name.substr(3), "false", origin(spelling));
    } else {
      result_.arguments.add(name, value, origin(spelling));
    }
  }

  LaunchLine& line_;
  const std::string& place_;
  Settings& settings_;
  Names words_;
  std::span<const std::string> rest_;
  ScriptArguments result_;
};

}  // namespace

ScriptArguments read_script(LaunchLine& line, const std::string& place, Settings& settings) {
  return ArgumentReader(line, place, settings).read();
}

}  // namespace dryfit
