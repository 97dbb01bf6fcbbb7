#include "shell/wrappers.h"

#include <algorithm>
#include <utility>

#include "core/text.h"
#include "shell/slurm.h"

namespace dryfit::shell {
namespace {

struct Wrapper {
  std::string_view programs;
  std::string_view subcommands;  // one of these must follow
  Listed kind;
  std::string_view listed;
  std::size_t operands = 0;  // between its options and the command: an image, a host, a duration
};

constexpr std::string_view kContainers = "docker podman nerdctl nvidia-docker";

constexpr Wrapper kWrappers[] = {
    {"nohup setsid unbuffer caffeinate %time %%time", "", Listed::HaveValue, ""},
    {"time", "", Listed::HaveValue, "-f -o --format --output"},
    {"env", "", Listed::HaveValue, "-u -C --unset --chdir"},
    {"sudo", "", Listed::HaveValue, "-u -g -D --user --group"},
    {"nice ionice", "", Listed::HaveValue, "-n -c --adjustment"},
    {"stdbuf", "", Listed::HaveValue, "-i -o -e"},
    {"timeout", "", Listed::HaveValue, "-k -s --kill-after --signal", 1},
    {"taskset flock", "", Listed::HaveValue, "-w", 1},
    {"numactl", "", Listed::HaveNone, "-l -a --localalloc --all"},
    {"screen", "", Listed::HaveValue, "-S -dmS -Logfile"},
    {"uv", "run", Listed::HaveValue,
     "--with -w --with-editable --with-requirements -p --python --extra --no-extra --group "
     "--no-group --only-group --package --project --directory --env-file --index --index-url -i "
     "--default-index --extra-index-url --index-strategy -f --find-links --cache-dir --config-file "
     "--prerelease --resolution --link-mode --exclude-newer --python-platform --color"},
    {"uvx", "", Listed::HaveValue, "--with --from -p --python --index"},
    {"poetry pdm pipenv hatch rye", "run", Listed::HaveValue, "-C -P --directory --project"},
    {"pixi", "run", Listed::HaveValue, "-e -m --environment --manifest-path"},
    {"conda mamba micromamba", "run", Listed::HaveValue, "-n -p --name --prefix --cwd"},
    {kContainers, "run exec", Listed::HaveNone,
     "-i -t -d -it -ti -itd -dit -dt -P -q --rm --init --privileged --interactive --tty --detach "
     "--read-only --publish-all --quiet --no-healthcheck --oom-kill-disable --replace",
     1},
    {"apptainer singularity", "exec run", Listed::HaveValue,
     "-B --bind --env --env-file -H --home -o --overlay --pwd --cwd -W --workdir -S --scratch "
     "--mount --no-mount --network --hostname",
     1},
    {"ssh", "", Listed::HaveValue, "-p -i -l -o -F -J -L -R", 1},
    {"ray", "job", Listed::HaveNone, "--no-wait -v --verbose"},
    {"srun", "", Listed::HaveNone, kSlurmSwitches},
    {"mpirun mpiexec", "", Listed::HaveNone,
     "--allow-run-as-root -allow-run-as-root --oversubscribe --tag-output --report-bindings -v -q "
     "--verbose --use-hwthread-cpus --display-map --merge-stderr-to-stdout -l"},
};

void add_variable(const Text& text, const std::string& wrapper, const Environment& environment,
                  Wrapped& wrapped) {
  const std::string string = string_of(text);
  const std::string name = string.substr(0, string.find('='));
  if (!is_variable_name(name)) {
    wrapped.unread.push_back(text);
  } else if (name != string) {
    wrapped.variables[name] = slice(text, name.size() + 1);
  } else if (const std::optional<Text> value = environment(name); value && wrapper != "env") {
    wrapped.variables[name] = *value;
  }
}

// --gpus all, --gpus 2, --gpus '"device=0,1"'
void add_devices(const Text& request, Wrapped& wrapped) {
  std::string text = string_of(request);
  std::erase_if(text, [](char c) { return c == '"' || c == '\''; });
  const std::size_t devices = text.find("device=");
  if (has_mark(request, kUnknown)) {
    wrapped.variables["NVIDIA_VISIBLE_DEVICES"] = request;
  } else if (devices != std::string::npos) {
    wrapped.variables["NVIDIA_VISIBLE_DEVICES"] = text_of(text.substr(devices + 7));
  } else if (const std::int64_t count = parse_integer(text).value_or(0); count > 0 && count <= 64) {
    std::string list = "0";
    for (std::int64_t i = 1; i < count; ++i) list += ',' + std::to_string(i);
    wrapped.variables["NVIDIA_VISIBLE_DEVICES"] = text_of(list);
  }
}

void read_environment(const std::string& program, const Options& options,
                      const Environment& environment, Wrapped& wrapped) {
  const bool is_container = is_among(program, kContainers);
  const bool is_mpi = program.starts_with("mpi");
  const bool is_apptainer = is_among(program, "apptainer singularity");
  wrapped.starts_clean = is_container || program == "ssh" ||
                         (program == "env" && options.find("-i - --ignore-environment")) ||
                         (program == "sudo" && !options.find("-E --preserve-env")) ||
                         (is_apptainer && options.find("-e --cleanenv -C --containall"));
  for (const auto& [name, value] : options.given) {
    if ((is_container && is_among(name, "-e --env")) || (is_mpi && name == "-x") ||
        (is_apptainer && name == "--env")) {
      add_variable(value, program, environment, wrapped);
    } else if (name == "--env-file") {
      wrapped.unread.push_back(value);
    } else if (is_container && name == "--gpus") {
      add_devices(value, wrapped);
    } else if (program == "env" && is_among(name, "-u --unset")) {
      wrapped.removed.push_back(string_of(value));
    } else if (is_among(name, "--chdir --directory --cwd") || (program == "env" && name == "-C")) {
      wrapped.folder = value;
    }
  }
  if (program == "srun") wrapped.variables = step_variables(options, environment);
  if (is_mpi) {
    wrapped.variables["OMPI_COMM_WORLD_SIZE"] =
        options.find("-np -n --np --n -c").value_or(text_of("one for each slot", kUnknown));
  }
}

}  // namespace

std::optional<Text> Options::find(std::string_view names) const {
  for (auto option = given.rbegin(); option != given.rend(); ++option) {
    if (is_among(option->first, names)) return option->second;
  }
  return std::nullopt;
}

Options read_options(Arguments words, Listed kind, std::string_view listed) {
  Options options;
  const auto next = [&] { return *std::exchange(words, words.subspan(1)).begin(); };
  const auto is_option = [](const Text& word) { return !word.empty() && word[0].is('-'); };
  while (!words.empty()) {
    if (!is_option(words[0])) {
      // What is wholly unknown may be more options, unless it is all that can be the operand.
      const bool is_unknown =
          std::ranges::all_of(words[0], [](Letter letter) { return letter.has(kSplits); });
      if (words[0].empty() || !is_unknown || words.size() < 2 || !is_option(words[1])) break;
      options.unread.push_back(next());
      continue;
    }
    const Text word = next();
    const std::string text = string_of(word);
    if (text == "--") break;
    const std::string name = text.substr(0, text.find('='));
    const auto has_value = [&](std::string_view option) {
      return is_among(option, listed) == (kind == Listed::HaveValue);
    };
    if (name.size() > 2 && name[1] != '-' && (is_digit(name[2]) || word[2].has(kUnknown))) {
      options.given.emplace_back(name.substr(0, 2), slice(word, 2));  // -N2
    } else if (name != text) {
      options.given.emplace_back(name, slice(word, name.size() + 1));
    } else {
      if (is_among(name, "--mca -mca -genv -env") && !words.empty()) next();  // these have two
      const bool takes_next = has_value(name) && !words.empty() && !is_option(words[0]);
      options.given.emplace_back(name, takes_next ? next() : Text{});
    }
  }
  options.rest = words;
  return options;
}

std::optional<Wrapped> unwrap(Arguments words, const Environment& environment) {
  std::string program = base_name(string_of(words[0]));
  if (program.ends_with(".exe")) program.resize(program.size() - 4);
  const auto* wrapper = std::ranges::find_if(kWrappers, [&](const Wrapper& row) {
    return row.programs.find(program) != std::string_view::npos && is_among(program, row.programs);
  });
  if (wrapper == std::end(kWrappers)) return std::nullopt;
  words = words.subspan(1);
  if (!wrapper->subcommands.empty()) {
    if (words.empty() || !is_among(string_of(words[0]), wrapper->subcommands)) return std::nullopt;
    words = words.subspan(program == "ray" && words.size() > 1 ? 2 : 1);  // ray job submit
  }
  const Options options = read_options(words, wrapper->kind, wrapper->listed);
  Wrapped wrapped = {.is_elsewhere = is_among(program, "srun ssh ray"), .unread = options.unread};
  read_environment(program, options, environment, wrapped);
  words = options.rest.subspan(std::min(wrapper->operands, options.rest.size()));
  for (; is_among(program, "env sudo time") && !words.empty(); words = words.subspan(1)) {
    const std::string text = string_of(words[0]);
    if (text.find('=') == std::string::npos || !is_variable_name(text.substr(0, text.find('='))))
      break;
    add_variable(words[0], program, environment, wrapped);
  }
  if (words.size() > 1 && has_mark(words[0], kSplits) &&
      is_among(base_name(string_of(words[1])), "bash sh"))
    wrapped.unread.push_back(std::exchange(words, words.subspan(1)).front());
  if (words.empty()) return std::nullopt;
  if (program == "ssh") {
    wrapped.command = {text_of("bash"), text_of("-c"), join(words, " ")};
    return wrapped;
  }
  const Text entry = options.find("--entrypoint").value_or(Text{});
  if (!entry.empty()) wrapped.command = {entry};
  if (program == "uv" && options.find("-m --module"))
    wrapped.command = {text_of("python"), text_of("-m")};
  wrapped.command.insert(wrapped.command.end(), words.begin(), words.end());
  return wrapped;
}

}  // namespace dryfit::shell
