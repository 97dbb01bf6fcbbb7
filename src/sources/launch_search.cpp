// Which of a script's commands start training.

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "input/files.h"
#include "input/key_signs.h"
#include "sources/launch_line.h"
#include "sources/launch_variables.h"
#include "sources/launchers.h"

namespace dryfit {
namespace {

// Only the likeliest commands of a script count.
enum class Likelihood : std::uint8_t { None, Helper, AnyScript, Training };

// The first word of a script's name that says anything: eval_sft.py evaluates.
Likelihood likelihood_by_name(std::string_view path) {
  static const Names kTraining = split(
      "train* *train *training finetun* tune tuning sft dpo kto orpo grpo ppo rlhf pt clm mlm lora "
      "qlora fit",
      " ");
  static const Names kHelping = split(
      "prep* *process *processing download* upload* push convert* merge* export* eval* *eval "
      "infer* predict* "
      "generat* serve* *server chat* test* plot* tokenize* quantize* check* setup install pip venv "
      "pytest "
      "deploy* api webui webchat sample score* consolidate* fp32 vllm* sglang* get make build "
      "create fetch",
      " ");
  std::string name = to_lower(program_name(path));
  if (name.find("zero_to") != std::string::npos) return Likelihood::Helper;
  for (const std::string& word : split(name, "_-.")) {
    if (matches_any(word, kHelping)) return Likelihood::Helper;
    if (matches_any(word, kTraining)) return Likelihood::Training;
  }
  return Likelihood::AnyScript;
}

std::string flag_name(const ShellWord& word) {
  const std::string name = as_name(word.text.substr(0, word.text.find('=')));
  return name.starts_with("__") ? name.substr(2) : "";
}

bool only_training_takes(const ShellWord& word) {
  static const Names kFlags = split(
      "do_train learning_rate lr per_device_train_batch_size gradient_accumulation_steps "
      "num_train_epochs "
      "gradient_checkpointing",
      " ");
  return matches_any(flag_name(word), kFlags);
}

bool describes_a_job(const ShellWord& word) {
  const std::string name = flag_name(word);
  return names_a_config(word.text) || name == "config" ||
         (!name.empty() && look_up_setting(name) != nullptr);
}

// The script that `bash`, `sbatch` or `./run.sh` would start, had it been at hand.
const ShellWord* missing_script(const std::vector<ShellWord>& words) {
  static const Names kEndings = split("*.sh *.bash *.slurm *.sbatch *.ps1 *.bat", " ");
  const auto found = std::ranges::find_if(
      words, [](const ShellWord& word) { return matches_any(word.text, kEndings); });
  const bool starts =
      found == words.begin() || is_among(program_name(words[0].text), "bash sh zsh sbatch qsub");
  return starts && found != words.end() ? &*found : nullptr;
}

// As in tmux new -d "python train.py --bf16".
const ShellWord* quoted_launch(const std::vector<ShellWord>& words) {
  if (!is_among(program_name(words[0].text),
                "tmux screen su parallel xargs pdsh watch at script runai kubectl"))
    return nullptr;
  const auto found = std::ranges::find_if(words, [](const ShellWord& word) {
    return word.text.find(".py -") != std::string::npos ||
           word.text.find("torchrun ") != std::string::npos;
  });
  return found == words.end() ? nullptr : &*found;
}

Likelihood likelihood_of(const std::vector<ShellWord>& words) {
  if (const ShellWord* script = missing_script(words))
    return likelihood_by_name(script->text) == Likelihood::Training ? Likelihood::Training
                                                                    : Likelihood::Helper;
  if (quoted_launch(words) != nullptr) return Likelihood::Training;
  const LaunchParts parts = take_apart(words);
  const std::string program = program_name(parts.program.text);
  if (program.empty() || is_among(program, "pip venv ensurepip")) return Likelihood::None;
  if (std::ranges::any_of(parts.arguments, only_training_takes)) return Likelihood::Training;
  if (is_trainer(program) || is_among(program, "accelerate tune llamafactory.cli")) {
    const std::string command = parts.arguments.empty() ? "env" : parts.arguments[0].text;
    const bool helps =
        !is_trainer(program)
            ? command != "train"
            : is_among(command, "env version help --help --version app rollout vllm-serve") ||
                  likelihood_by_name(command) == Likelihood::Helper;
    return helps ? Likelihood::Helper : Likelihood::Training;
  }
  // Of a module, the last part says the most.
  const bool is_module = !program.ends_with(".py");
  Likelihood named =
      likelihood_by_name(is_module ? program.substr(program.rfind('.') + 1) : program);
  if (named == Likelihood::AnyScript) named = likelihood_by_name(program);
  if (named != Likelihood::AnyScript) return named;
  const bool is_distributed = std::ranges::any_of(parts.launchers, [](const Launcher& launcher) {
    return launcher.kind != Launcher::Kind::Python;
  });
  return is_distributed || std::ranges::any_of(parts.arguments, describes_a_job)
             ? Likelihood::Training
             : named;
}

ShellReading read_as_likely_as(Likelihood least, std::string_view script, const std::string& file) {
  return read_shell(
      script, file,
      {[&](const std::vector<ShellWord>& words) { return likelihood_of(words) >= least; },
       shapes_a_launch,
       [](const std::filesystem::path& path) { return read_users_file(path, "script"); }});
}

// A launch that cannot be read casts doubt on the others.
void set_unreadable_aside(ShellReading& reading, const std::string& file) {
  std::vector<Doubt> doubts;
  std::erase_if(reading.commands, [&](const ShellCommand& command) {
    if (const ShellWord* script = missing_script(command.words)) {
      doubts.push_back({script->text, fmt::format("{} starts {}, which is not at hand.",
                                                  printable(file), printable(script->text))});
    } else if (quoted_launch(command.words) != nullptr) {
      doubts.push_back({command.words[0].text,
                        fmt::format("{} starts a job through {}, which dryfit does not read.",
                                    printable(file), printable(command.words[0].text))});
    } else {
      return false;
    }
    return true;
  });
  reading.doubts.insert(reading.doubts.begin(), doubts.begin(), doubts.end());
  for (ShellCommand& command : reading.commands)
    command.doubts.insert(command.doubts.end(), doubts.begin(), doubts.end());
}

bool is_same_launch(const ShellCommand& a, const ShellCommand& b) {
  const auto same_variable = [](const auto& x, const auto& y) {
    return x.first == y.first && x.second.text == y.second.text;
  };
  return a.folders == b.folders &&
         std::ranges::equal(a.words, b.words, {}, &ShellWord::text, &ShellWord::text) &&
         std::ranges::equal(a.variables, b.variables, same_variable);
}

}  // namespace

ShellReading read_launches(std::string_view script, const std::string& file) {
  ShellReading reading;
  for (const Likelihood least : {Likelihood::Training, Likelihood::AnyScript, Likelihood::Helper}) {
    reading = read_as_likely_as(least, script, file);
    if (!reading.commands.empty()) break;
  }
  set_unreadable_aside(reading, file);
  if (!reading.commands.empty()) return reading;
  if (reading.exit_line > 0 && reading.doubts.empty()) {
    throw Error(
        "{} exits at line {} before it starts training. If it needs arguments, give them: `-- bash "
        "{} ARGUMENTS`.",
        printable(file), reading.exit_line, printable(file));
  }
  throw Error(
      "{} holds no command that starts training. {}Give a file with one, such as `torchrun "
      "train.py --bf16`.",
      printable(file), reading.doubts.empty() ? "" : reading.doubts.front().why + ' ');
}

std::vector<ShellCommand> find_launches(std::string_view script, const std::string& file) {
  std::vector<ShellCommand> distinct;
  for (ShellCommand& command : read_launches(script, file).commands) {
    const auto same = std::ranges::find_if(
        distinct, [&](const ShellCommand& other) { return is_same_launch(command, other); });
    if (same == distinct.end()) {
      distinct.push_back(std::move(command));
      continue;
    }
    for (Doubt& doubt : command.doubts) {
      if (std::ranges::count(same->doubts, doubt) == 0) same->doubts.push_back(std::move(doubt));
    }
  }
  return distinct;
}

}  // namespace dryfit
