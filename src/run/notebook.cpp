#include "run/notebook.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/system.h"
#include "core/text.h"
#include "script/cells.h"
#include "script/notebook_file.h"

namespace dryfit {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

// Whose release moves memory.
constexpr std::string_view kTrainingPackages =
    "torch transformers trl peft accelerate bitsandbytes deepspeed diffusers unsloth unsloth-zoo "
    "xformers flash-attn liger-kernel vllm lightning pytorch-lightning sentence-transformers timm";

// A program is skipped if " ITS WORDS " match the shell's pattern.
struct StandIn {
  std::string_view programs;
  std::string_view pattern;
  std::string_view kind;
};

constexpr StandIn kStandIns[] = {
    {"pip pip3 conda mamba micromamba",
     R"(*" install "*|*" uninstall "*|*" update "*|*" remove "*)", "install"},
    {"uv", R"(*" pip install "*|*" pip uninstall "*|" add "*|" sync "*)", "install"},
    {"apt apt-get dpkg yum dnf sudo", "*", "install"},
    {"wget curl aria2c", "*", "download"},
    {"git", R"(" clone "*|" pull "*|" fetch "*|" lfs "*|" submodule "*)", "download"},
    {"huggingface-cli hf wandb", R"(" login "*|" auth login "*)", "login"},
};

constexpr std::string_view kStandInScript = R"(#!/bin/sh
case " $* " in {pattern})
  echo "dryfit: skipped {program}" >&2
  echo "cell-{kind} {program}" >> "$DRYFIT_VGPU_NOTES"
  [ {kind} != install ] || printf 'cell-requirement %s\n' "$@" >> "$DRYFIT_VGPU_NOTES"
  exit 0
esac
IFS=:
for folder in $PATH; do
  [ -x "$folder/{program}" ] && ! [ "$folder/{program}" -ef "$0" ] && exec "$folder/{program}" "$@"
done
echo "{program}: command not found" >&2
exit 127
)";

fs::path write_stand_ins(const fs::path& scratch) {
  fs::path folder = scratch / "stand-ins";
  fs::create_directory(folder);
  for (const auto& [programs, pattern, kind] : kStandIns) {
    for (const std::string& program : split(programs, " ")) {
      save_file(folder / program,
                fmt::format(kStandInScript, fmt::arg("program", program),
                            fmt::arg("pattern", pattern), fmt::arg("kind", kind)),
                "TMPDIR", fs::perms::owner_all);
    }
  }
  return folder;
}

json read_cells(const NotebookCommand& command) {
  json cells = json::array();
  std::size_t parameters_at = 0;
  for (const CodeCell& cell : read_code_cells(command.file)) {
    if (!command.parameters.empty() && cell.has_tag("injected-parameters")) continue;
    if (!trim(cell.source).empty()) {
      cells.push_back({{"name", fmt::format("cell {}", cell.number)},
                       {"source", python_of_cell(cell.source)},
                       {"may_fail", command.allows_errors || cell.has_tag("raises-exception")}});
    }
    if (parameters_at == 0 && cell.has_tag("parameters")) parameters_at = cells.size();
  }
  if (cells.empty())
    throw Error("{} has no code to run. Check the path.", printable(command.file.string()));
  if (!command.parameters.empty()) {
    cells.insert(cells.begin() + static_cast<std::ptrdiff_t>(parameters_at),
                 json{{"name", "parameters"},
                      {"source", fmt::format("{}\n", fmt::join(command.parameters, "\n"))},
                      {"may_fail", false}});
  }
  return cells;
}

// "2.9.0+cu128" is {2, 9, 0}.
std::vector<std::int64_t> release_numbers(std::string_view version) {
  std::vector<std::int64_t> numbers;
  for (const std::string& part :
       split(version.substr(0, version.find_first_not_of("0123456789.")), "."))
    numbers.push_back(parse_integer(part).value_or(0));
  return numbers;
}

// `clause` is like "==4.56.*" or "<5".
bool satisfies(std::string_view version, std::string_view clause) {
  const std::size_t digit = std::min(clause.find_first_of("0123456789"), clause.size());
  const std::string_view relation = trim(clause.substr(0, digit));
  std::vector<std::int64_t> have = release_numbers(version);
  std::vector<std::int64_t> wanted = release_numbers(clause.substr(digit));
  if (relation == "~=" && wanted.size() > 1) wanted.pop_back();
  if (relation != "~=" && !clause.ends_with('*'))
    wanted.resize(std::max(wanted.size(), have.size()));
  have.resize(wanted.size());
  if (relation == "!=") return have != wanted;
  if (have == wanted) return relation.ends_with('=');
  return relation.starts_with(have < wanted ? '<' : '>');
}

// Such as "trl==0.22.2, not 1.20.0".
std::vector<std::string> unmet_requirements(const Notes& notes) {
  std::vector<std::string> unmet;
  for (const std::string& installed : notes.subjects("cell-installed")) {
    const std::vector<std::string> package = split(installed, " ");
    for (const std::string& word : notes.subjects("cell-requirement")) {
      const std::size_t clauses = word.find_first_of("=<>!~");
      if (package.size() != 2 || clauses == word.npos ||
          as_name(word.substr(0, std::min(clauses, word.find('[')))) != as_name(package[0]))
        continue;
      const auto holds = [&](const std::string& clause) { return satisfies(package[1], clause); };
      if (!std::ranges::all_of(split(word.substr(clauses, word.find(';') - clauses), ","), holds))
        unmet.push_back(fmt::format("{}, not {}", printable(word), printable(package[1])));
    }
  }
  return unmet;
}

std::string quoted_notes(const Notes& notes, const std::string& kind) {
  std::vector<std::string> subjects;
  for (const std::string& subject : notes.subjects(kind)) subjects.push_back(printable(subject));
  return fmt::format("{}", fmt::join(subjects, ", "));
}

}  // namespace

void launch_notebook(const NotebookCommand& command, Launch& launch) {
  const json request = {{"file", fs::absolute(command.file).lexically_normal().string()},
                        {"cells", read_cells(command)},
                        {"packages", split(kTrainingPackages, " ")}};
  if (std::error_code ignored; !fs::is_directory(command.folder, ignored))
    throw Error("{} is not a folder. Check --cwd.", printable(command.folder.string()));
  save_file(launch.writable / "notebook.json",
            request.dump(-1, ' ', false, json::error_handler_t::replace), "TMPDIR");
  launch.command = command.python;
  launch.command.insert(launch.command.end() - 1, {"sh", "-c", R"(cd "$0" && exec "$@")",
                                                   fs::absolute(command.folder).string()});
  launch.command.insert(launch.command.end(),
                        {"-c", "__import__('dryfit.run.notebook').run.notebook.main()"});
  launch.variables["DRYFIT_STAND_INS"] = write_stand_ins(launch.writable).string();
  launch.variables["PYTHONIOENCODING"] = "utf-8";  // as a kernel's streams are, in any locale
  launch.variables["MPLBACKEND"] = "agg";          // a window would wait to be closed
}

std::vector<std::string> notebook_warnings(const Notes& notes) {
  static constexpr std::pair<const char*, std::string_view> kWarnings[] = {
      {"cell-install",
       "The notebook's installs were skipped ({}), so it ran with the packages at hand."},
      {"cell-download",
       "The notebook's downloads were skipped ({}). What they fetch must be there already."},
      {"cell-login", "The notebook's logins were skipped ({}). Tokens come from the environment."},
      {"cell-platform", "These do nothing here: {}. Secrets come from the environment."},
  };
  std::vector<std::string> found;
  for (const auto& [kind, text] : kWarnings) {
    if (notes.has(kind))
      found.push_back(fmt::format(fmt::runtime(text), quoted_notes(notes, kind)));
  }
  return found;
}

std::vector<Doubt> notebook_doubts(const Notes& notes) {
  std::vector<Doubt> doubts;
  if (const std::vector<std::string> unmet = unmet_requirements(notes); !unmet.empty()) {
    doubts.push_back({"pip", fmt::format("The notebook installs other releases than were run: {}.",
                                         fmt::join(unmet, "; "))});
  }
  if (notes.has("cell-magic")) {
    doubts.push_back({"magics", fmt::format("These magics are not known, and were skipped: {}.",
                                            quoted_notes(notes, "cell-magic"))});
  }
  if (notes.has("cell-failed")) {
    doubts.push_back({"cells", fmt::format("The notebook went on after a failure in {}, so a part "
                                           "of the job may not have run.",
                                           quoted_notes(notes, "cell-failed"))});
  }
  if (notes.has("cell-first") && !notes.has("cell-last")) {
    doubts.push_back({"cells",
                      "The notebook was ended before its last cell, and the cells that "
                      "were not run may need more."});
  }
  return doubts;
}

}  // namespace dryfit
