#include "run/run.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "job/resolve.h"
#include "run/environment.h"
#include "run/landlock.h"
#include "run/notes.h"
#include "run/options.h"
#include "run/record.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;

void check_ending(const Ending& ending, const Notes& notes) {
  using enum Ending::Kind;
  std::string message;
  if (ending.kind == TimedOut)
    message = "the script was stopped at --timeout, before its last step.";
  if (ending.kind == Killed)
    message = fmt::format("the script was killed by signal {} ({}).", ending.code,
                          strsignal(ending.code));
  if (ending.kind == Exited && ending.code != 0)
    message =
        fmt::format("the script failed with exit status {}; its own output is above.", ending.code);
  if (message.empty()) return;
  message += " There is no verdict.";
  for (const std::string& warning : notes.warnings()) message += ' ' + warning;
  throw ScriptFailure(message);
}

void shorten_paths(std::vector<std::string>& words) {
  const std::string here = fs::current_path().string() + '/';
  for (std::string& word : words) {
    if (word.starts_with(here)) word.erase(0, here.size());
    std::erase_if(word, [](unsigned char letter) { return letter < ' '; });
  }
}

Seen summarise(const Record& record, std::size_t peak_event, int ranks) {
  const Trace& trace = record.history.trace;
  // Where there are images too, they matter more.
  const bool tokens = !record.token_batches.empty() &&
                      std::ranges::none_of(record.input_batches,
                                           [](const auto& sizes) { return sizes.size() > 2; });
  Seen seen = {
      .steps = record.steps,
      .evaluation = record.evaluation,
      .saving = record.saving,
      .ranks = ranks,
      .ranks_on_host = cards_on_host(ranks),
      .batches = tokens ? record.token_batches : record.input_batches,
      .batches_are_tokens = tokens,
      .host_bytes = record.host_bytes,
      .modules = shares_by(
          trace, peak_event,
          [&](TensorId id) { return family_of_module(trace.modules[trace.tensors[id].module]); }),
      .lines = shares_by(
          trace, peak_event,
          [&](TensorId id) { return *trace.lines[id] != '\0' ? trace.lines[id] : "(no line)"; }),
  };
  std::ranges::stable_sort(seen.batches, {}, [](const std::vector<std::int64_t>& sizes) {
    return std::reduce(sizes.begin(), sizes.end(), std::int64_t{1}, std::multiplies());
  });
  return seen;
}

// What the run did not see, and what it had to make up.
void note_limits(const Settings& settings, const Record& record, const Seen& seen, Plan& plan) {
  std::vector<std::string>& warnings = plan.warnings;
  std::int64_t longest = 0;
  for (const auto& batch : record.token_batches) longest = std::max(longest, batch.back());
  const auto asked = settings.get<std::int64_t>("max_length");
  if (asked && longest < *asked) {
    warnings.emplace_back(
        "--max_length could not lengthen these batches: it needs a key that ends in input_ids.");
  } else if (!asked && longest > 0) {
    warnings.push_back(
        fmt::format("No batch was longer than {} tokens, and a longer one needs more. --max_length "
                    "N tries the worst case.",
                    with_commas(longest)));
  }

  Names missed;
  if (!seen.evaluation) missed.emplace_back("evaluation");
  if (!seen.saving) missed.emplace_back("saving");
  if (!missed.empty()) {
    const bool skipped = settings.get<bool>(run_option("skip_ahead")).value_or(false);
    warnings.push_back(
        fmt::format("The run did not reach {}.{}", fmt::join(missed, " or "),
                    skipped ? "" : " --skip_ahead ends training early, to get there."));
  }
  if (seen.steps == 1)
    warnings.emplace_back(
        "The second step usually needs more than the first, and there was only one.");
  if (record.guessed_a_shape) {
    warnings.emplace_back(
        "A tensor's size depended on float values, which are not computed. It may be larger.");
  }
  if (record.history.private_pools)
    warnings.emplace_back("The script's private memory pools were replayed as one.");
  if (!has_landlock()) {
    warnings.emplace_back(
        "This kernel lacks Landlock, so only writes that go through libc were guarded.");
  }
  if (record.routed) {
    plan.assumptions.push_back(
        {"routing", "balanced", "top-k gives every expert the same number of tokens"});
  }
  plan.assumptions.push_back(
      {"torch_version", printable(record.torch), "the one that the script imported"});
}

}  // namespace

std::span<const Setting> run_settings() { return run_options::kRows; }

DryRun dry_run(Settings settings, const std::vector<std::string>& command, Output output) {
  const auto gpu = settings.get<std::string>("gpu");
  if (!gpu) throw Error("--gpu is missing. Name the card to imitate; `dryfit devices` lists them.");
  const Hardware hardware = parse_hardware(*gpu);
  if (hardware.device.runtime != Runtime::Cuda) {
    throw Error("the virtual GPU is an NVIDIA card, and the {} is not. Use `dryfit plan`.",
                hardware.device.name);
  }
  const Setting& steps = run_option("steps");
  if (!settings.has(steps)) settings.set(steps, steps.fallback);
  const auto snapshot = settings.get<std::string>(run_option("snapshot"));
  if (snapshot)
    check_output(*snapshot, "--snapshot", settings.get<bool>(run_option("force")) == true);
  parse_allocator_config(settings.get<std::string>("alloc_conf").value_or(""));

  const Scratch scratch;
  Hardware imitated = hardware;
  settle_outside_memory(settings, hardware.count, imitated.device);
  const Ending ending =
      supervise({command, dry_run_variables(settings, imitated, scratch), scratch.path(), output,
                 settings.get<double>(run_option("timeout"))});
  if (ending.kind == Ending::Kind::Interrupted) throw ScriptFailure("interrupted.", true);
  const Notes notes(scratch.notes());
  notes.refuse_unsupported(hardware.count);
  check_ending(ending, notes);

  std::optional<Record> record = read_record(scratch.path());
  if (!record) {
    throw Error(
        "the script never touched the GPU, so there is nothing to measure. Check that it moves its "
        "model to cuda.");
  }
  if (snapshot)
    fs::copy_file(record->snapshots.front(), *snapshot, fs::copy_options::overwrite_existing);
  if (record->steps == 0) {
    throw Error(
        "the script used the GPU but never took an optimizer step, so there is no verdict. A step "
        "is a backward pass and then step() of a torch.optim.Optimizer.");
  }
  shorten_paths(record->words);
  label_history(*record, notes.ranks() > 1);

  Plan plan = {{}, hardware.device, record->parameters, {}, notes.warnings()};
  if (const auto assumed = settle_outside_memory(settings, notes.ranks(), plan.device)) {
    plan.assumptions.push_back(*assumed);
  }
  static_cast<Assessment&>(plan) =
      assess(record->history.trace, parse_allocator_config(record->history.alloc_conf),
             plan.device.outside, plan.device.capacity);
  if (notes.ranks() < hardware.count) {
    plan.warnings.push_back(
        fmt::format("The command uses {} of the {} GPUs.", notes.ranks(), hardware.count));
  }
  Seen seen = summarise(*record, plan.peak.event, notes.ranks());
  note_limits(settings, *record, seen, plan);
  plan.trace = std::make_shared<const Trace>(std::move(record->history.trace));
  return {std::move(plan), std::move(seen)};
}

}  // namespace dryfit
