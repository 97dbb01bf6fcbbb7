#include "script/cells.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "core/text.h"

namespace dryfit {
namespace {

using Lines = std::vector<std::string>;

constexpr std::string_view kBlanks = " \t\f";
// Line magics, by what is done with them. Any other is skipped, and leaves a doubt.
constexpr std::string_view kPrograms =
    "pip conda mamba micromamba uv ls ll mkdir rmdir rm cp mv cat pwd";
constexpr std::string_view kShells = "system sx !";
constexpr std::string_view kWrappers = "time timeit prun memit capture wandb";
constexpr std::string_view kOnlyShow =
    "matplotlib config load_ext reload_ext unload_ext autoreload aimport autosave tensorboard "
    "watermark who whos who_ls lsmagic magic history precision pprint xmode colors pinfo pinfo2 "
    "pdoc psource pycat page less more clear pdb tb wandb tensorflow_version";
constexpr std::string_view kOnlyShowCells =
    "html HTML markdown javascript js latex svg false true echo";

struct Magic {
  std::string_view name;
  std::string_view rest;
};

Magic magic_in(std::string_view text) {
  text = trim(text);
  const std::size_t end = std::min(text.find_first_of(kBlanks), text.size());
  return {text.substr(0, end), trim(text.substr(end))};
}

std::size_t indent_of(std::string_view line) {
  return std::min(line.find_first_not_of(kBlanks), line.size());
}

bool is_code(const std::string& line) { return !trim(line).empty() && trim(line).front() != '#'; }

Lines lines_of_cell(std::string_view cell) {
  Lines lines(1);
  for (std::size_t i = 0; i < cell.size(); ++i) {
    if (cell.substr(i, 2) == "\r\n") continue;
    cell[i] == '\n' || cell[i] == '\r' ? lines.push_back({}) : lines.back().push_back(cell[i]);
  }
  return lines;
}

// A cell may be indented as a whole, by as much as its first line of code.
void dedent(std::span<std::string> lines) {
  const auto first = std::ranges::find_if(lines, is_code);
  if (first == lines.end()) return;
  const std::string indent = first->substr(0, indent_of(*first));
  for (std::string& line : lines) {
    if (line.starts_with(indent)) line.erase(0, indent.size());
  }
}

// Of a session that was pasted from Python's own prompt.
void strip_prompts(std::span<std::string> lines) {
  const auto first = std::ranges::find_if(lines, is_code);
  if (first == lines.end() || !trim(*first).starts_with(">>>")) return;
  for (std::string& line : lines) {
    if (is_among(trim(trim(line).substr(0, 4)), ">>> ...")) line.erase(0, indent_of(line) + 4);
  }
}

// Follows strings and brackets, inside which "%" and "!" are Python's own.
class PythonLines {
 public:
  bool at_statement() const { return quote_.empty() && depth_ == 0 && !continues_; }

  void read(std::string_view line) {
    continues_ = false;
    for (std::size_t i = 0; i < line.size(); ++i) {
      const char c = line[i];
      if (c == '\\') {
        continues_ = ++i == line.size();
      } else if (!quote_.empty()) {
        if (!line.substr(i).starts_with(quote_)) continue;
        i += quote_.size() - 1;
        quote_.clear();
      } else if (c == '#') {
        break;
      } else if (c == '"' || c == '\'') {
        quote_.assign(line.substr(i, 3) == std::string(3, c) ? 3 : 1, c);
        i += quote_.size() - 1;
      } else if (c == '(' || c == '[' || c == '{') {
        ++depth_;
      } else if (c == ')' || c == ']' || c == '}') {
        depth_ = std::max(depth_ - 1, 0);
      }
    }
    if (quote_.size() == 1 && !continues_) quote_.clear();  // Python will report it
  }

 private:
  std::string quote_;
  int depth_ = 0;
  bool continues_ = false;
};

std::string call_of(std::string_view function, std::string_view argument) {
  return fmt::format("_notebook.{}({})", function, python_string(argument));
}

// The statement that %time and its kin run, after options such as "-n 10 -r3".
std::string_view timed_statement(std::string_view text) {
  while (text.starts_with('-')) {
    const Magic option = magic_in(text);
    text = is_among(option.name, "-n -r -p -l -s -T -D") ? magic_in(option.rest).rest : option.rest;
  }
  return text;
}

// `text` starts with "!" or "%". `is_assigned` wants a value.
std::string python_of_escape(std::string_view text, bool is_assigned) {
  if (text.starts_with('!')) {
    const bool both = text.starts_with("!!");
    return call_of(is_assigned || both ? "getoutput" : "system", trim(text.substr(both ? 2 : 1)));
  }
  text.remove_prefix(std::min(text.find_first_not_of('%'), text.size()));
  const auto [name, rest] = magic_in(text);
  if (is_among(name, kPrograms)) return call_of(is_assigned ? "getoutput" : "system", text);
  if (is_among(name, kShells)) return call_of("getoutput", rest);
  if (is_among(name, "env set_env")) return call_of("env", rest);
  if (is_among(name, "cd run")) return call_of(name, rest);
  if (name == "xdel") return fmt::format("del {}", rest);
  if (is_among(name, kOnlyShow) || rest == "?" || name.ends_with('?')) return "None";
  if (!is_among(name, kWrappers)) return call_of("skip", fmt::format("%{}", name));
  const std::string_view statement = timed_statement(rest);
  if (statement.starts_with('!')) return call_of("system", statement.substr(1));
  return statement.empty() ? "None" : std::string(statement);
}

// Where "!" or "%" starts, at the start of a statement or after "names =".
std::optional<std::size_t> escape_in(std::string_view line) {
  std::size_t at = indent_of(line);
  if (const std::size_t equals = line.find('='); equals != std::string_view::npos && equals > at) {
    const bool are_names = std::ranges::all_of(line.substr(0, equals), [](char c) {
      return is_name_character(c) || std::string_view(" \t,.()[]").find(c) != std::string::npos;
    });
    if (are_names) at = equals + 1 + indent_of(line.substr(equals + 1));
  }
  return at < line.size() && (line[at] == '!' || line[at] == '%') ? std::optional(at)
                                                                  : std::nullopt;
}

// "?name" or "name??".
bool asks_for_help(std::string_view line) {
  line = trim(line);
  return line.starts_with('?') ||
         (line.ends_with('?') && line.find_first_of("#\"'") == std::string_view::npos);
}

// A cell of one line may leave out the "%", as in "pip install peft".
void add_automagic(std::span<std::string> lines) {
  if (std::ranges::count_if(lines, is_code) != 1) return;
  std::string& line = *std::ranges::find_if(lines, is_code);
  const auto [name, rest] = magic_in(line);
  const bool is_python = rest.find_first_of("=(,") == 0 || rest.find('=') == 1;
  const bool is_magic =
      is_among(name, kPrograms) || (!rest.empty() && is_among(name, "cd env run"));
  if (is_magic && !is_python) line.insert(indent_of(line), "%");
}

void translate_lines(std::span<std::string> lines) {
  strip_prompts(lines);
  dedent(lines);
  add_automagic(lines);
  PythonLines python;
  for (std::size_t i = 0; i < lines.size(); ++i) {
    std::string& line = lines[i];
    const auto escape = python.at_statement() ? escape_in(line) : std::nullopt;
    if (escape) {
      std::string text = line.substr(*escape);
      while (trim(text).ends_with('\\') && i + 1 < lines.size()) {
        text.resize(text.rfind('\\'));
        text += ' ' + std::exchange(lines[++i], "");
      }
      line = line.substr(0, *escape) + python_of_escape(text, *escape > indent_of(line));
    } else if (python.at_statement() && asks_for_help(line)) {
      line = line.substr(0, indent_of(line)) + "None";
    }
    python.read(line);
  }
}

// For a cell magic whose body is not Python.
std::string python_of_cell_magic(Magic magic, const std::string& body) {
  const auto [name, rest] = magic;
  const auto with_body = [&](std::string_view function, std::string_view argument) {
    return fmt::format("_notebook.{}({}, {})", function, python_string(argument),
                       python_string(body));
  };
  if (is_among(name == "script" ? magic_in(rest).name : name, kOnlyShowCells)) return "";
  if (is_among(name, "writefile file")) return with_body("writefile", rest);
  if (is_among(name, kShells) || name == "shell") return call_of("system", body);
  if (is_among(name, "bash sh python python3 script")) {
    const std::string_view program = name == "script" ? magic_in(rest).name : name;
    const std::string_view words = name == "script" ? magic_in(rest).rest : rest;
    // "-s" passes arguments. The other options are IPython's own.
    return with_body("script",
                     fmt::format("{} {}", program, words.starts_with("-s ") ? words : ""));
  }
  return call_of("skip", fmt::format("%%{}", name));
}

}  // namespace

std::string python_string(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string python_of_cell(std::string_view cell) {
  Lines lines = lines_of_cell(cell);
  // Colab lets comments, such as "#@title", come before a cell magic.
  auto body = lines.begin();
  for (auto line = body; (line = std::find_if(body, lines.end(), is_code)) != lines.end() &&
                         trim(*line).starts_with("%%");) {
    const std::string header = std::exchange(*line, "");
    const Magic magic = magic_in(trim(header).substr(2));
    body = line + 1;
    if (!is_among(magic.name, kWrappers)) {
      *line = python_of_cell_magic(magic, fmt::format("{}", fmt::join(body, lines.end(), "\n")));
      lines.erase(body, lines.end());
      return fmt::format("{}\n", fmt::join(lines, "\n"));
    }
    if (magic.name == "timeit") *line = timed_statement(magic.rest);  // its set-up
    if (const std::string_view output = timed_statement(magic.rest);
        magic.name == "capture" && !output.empty() && !output.starts_with('#'))
      *line = fmt::format("{} = _notebook.Nothing()", magic_in(output).name);
  }
  translate_lines({body, lines.end()});
  return fmt::format("{}\n", fmt::join(lines, "\n"));
}

}  // namespace dryfit
