#include "run/notes.h"

#include <fmt/ranges.h>

#include <fstream>

#include "core/error.h"
#include "core/text.h"

namespace dryfit {

constexpr std::string_view kPackages = "-packages/";

Notes::Notes(const std::filesystem::path& file) {
  std::ifstream lines(file);
  for (std::string kind, subject; lines >> kind && std::getline(lines, subject);) {
    subjects_[kind].emplace(trim(subject));
  }
  std::ifstream places(file.parent_path() / "guesses");
  const std::string here = std::filesystem::current_path().string() + '/';
  for (std::string place; std::getline(places, place);) {
    if (place.starts_with(here)) place.erase(0, here.size());
    if (const std::size_t at = place.find(kPackages); at != std::string::npos)
      place.erase(0, at + kPackages.size());
    guesses_.push_back(printable(place));
  }
}

std::set<std::string> Notes::subjects(const std::string& kind) const {
  return has(kind) ? subjects_.at(kind) : std::set<std::string>();
}

std::string Notes::listed(const std::string& kind) const {
  std::vector<std::string> names;
  for (const std::filesystem::path subject : subjects_.at(kind))
    names.push_back(printable(subject.filename().string()));
  return fmt::format("{}", fmt::join(names, ", "));
}

int Notes::ranks() const {
  std::int64_t most = 1;
  for (const std::string& count : subjects("ranks"))
    most = std::max(most, parse_integer(count).value_or(1));
  return static_cast<int>(std::min<std::int64_t>(most, std::numeric_limits<int>::max()));
}

void Notes::refuse_unsupported(int gpus) const {
  if (has("no-cuda")) {
    throw Error(
        "this PyTorch ({}) is CPU-only, or not built for CUDA. Install a CUDA build, which needs "
        "no GPU: on Linux, `pip install torch` gives one.",
        listed("no-cuda"));
  }
  if (has("other-cuda")) {
    throw Error("this PyTorch ({}) is not built for CUDA 12 or 13. Use one that is, from 2.4 on.",
                listed("other-cuda"));
  }
  if (ranks() > gpus) {
    throw Error("the command starts {0} ranks, but --gpu has {1}. Give --gpu {0}xNAME.", ranks(),
                gpus);
  }
  if (has("unobserved")) {
    throw Error(
        "a process used the GPU without dryfit's Python half, which enters through PYTHONPATH. Do "
        "not replace that variable, or start Python with -I, -E or -S.");
  }
  if (has("static-runtime")) {
    throw Error(
        "{} has a statically linked CUDA runtime or loads the driver itself, which the virtual GPU "
        "cannot stand in for. Run without it, or rebuild it with `nvcc --cudart shared`.",
        listed("static-runtime"));
  }
  if (has("not-emulated")) {
    throw Error(
        "the script needs a CUDA call that is not emulated: {}. Turn off the feature that uses it, "
        "and run again.",
        listed("not-emulated"));
  }
}

std::string Notes::suspicion() const {
  if (guesses_.empty()) return "";
  return fmt::format(
      " dryfit may be the cause: it makes up what depends on weights or on large tensors, and the "
      "script last read such a value at {}.",
      fmt::join(guesses_, ", and before that at "));
}

std::vector<std::string> Notes::warnings() const {
  std::vector<std::string> found;
  if (has("lost")) {
    found.emplace_back(
        "The script was stopped once its predictions had overfilled the card, and may need more "
        "still. --skip_ahead goes on.");
  }
  if (has("blocked")) found.push_back(fmt::format("Uploads were dropped: {}.", listed("blocked")));
  if (has("signal"))
    found.push_back(fmt::format("Signals to other processes were dropped: {}.", listed("signal")));
  return found;
}

}  // namespace dryfit
