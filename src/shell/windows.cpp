#include "shell/windows.h"

#include <algorithm>
#include <cctype>

#include "core/text.h"
#include "shell/shell.h"

namespace dryfit::shell {
namespace {

class Rewriter {
 public:
  explicit Rewriter(Text script)
      : script_(std::move(script)), view_(to_lower(string_of(script_))) {}
  virtual ~Rewriter() = default;

  Text rewrite() && {
    while (!at_end()) statement();
    return std::move(out_);
  }

 protected:
  virtual void statement() = 0;

  std::string_view rest() const { return std::string_view(view_).substr(at_); }
  char peek() const { return at_ < view_.size() ? view_[at_] : '\n'; }
  bool at_end() const { return at_ >= view_.size(); }
  std::string_view token() const {
    return rest().substr(0, rest().substr(0, 64).find_first_of(" \t\n({;"));
  }

  bool take(std::string_view start) {
    const bool is_next = rest().starts_with(start);
    at_ += is_next ? start.size() : 0;
    return is_next;
  }

  void skip_to(std::string_view end) { at_ = std::min(view_.find(end, at_), view_.size()); }
  void skip_blanks() { at_ = std::min(view_.find_first_not_of(" \t", at_), view_.size()); }

  bool take_continuation(char mark) {
    if (peek() != mark) return false;
    const std::size_t end = std::min(view_.find_first_not_of(" \t", at_ + 1), view_.size());
    if (end < view_.size() && view_[end] != '\n') return false;
    at_ = std::min(end + 1, view_.size());
    return true;
  }

  // Neither shell minds the case of a name.
  std::string take_name() {
    std::string name;
    for (; is_name_character(peek()); ++at_)
      name += static_cast<char>(std::toupper(static_cast<unsigned char>(peek())));
    return name;
  }

  // What is written stands where the last letter that was read stood.
  void write(std::string_view text) {
    for (const char c : text) out_.push_back({c, 0, at_ > 0 ? script_[at_ - 1].at : -1});
  }

  // The next letter, as itself. A path's backslash becomes a slash.
  void copy(bool quoted) {
    if (at_end()) return;
    Letter letter = script_[at_++];
    if (letter.c == '\\') letter.c = '/';
    const std::string_view special = quoted ? "$`\"" : "$`\"'(){}[]#*?;&|<>!";
    if (special.find(letter.c) != std::string_view::npos) out_.push_back({'\\', 0, letter.at});
    out_.push_back(letter);
  }

  void copy_sign() { out_.push_back(script_[at_++]); }

  // What was read since `start`, as unknown.
  void write_unknown(std::size_t start) {
    append(out_, with_marks(slice(script_, start, at_ - start), kUnknown));
  }

  void forget(const std::string& name) {
    write(name + '=');
    append(out_, text_of('$' + name, kUnknown));
    write("\n");
  }

  // To the bracket that closes the next one.
  void skip_brackets() {
    for (int open = 0; !at_end();) {
      open += peek() == '(' ? 1 : peek() == ')' ? -1 : 0;
      if (++at_; open <= 0) return;
    }
  }

  Text script_;
  std::string view_;
  std::size_t at_ = 0;
  Text out_;
  int blocks_ = 0;  // that are open
};

class PowerShell : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void statement() override {
    skip_blanks();
    if (take("<#")) return skip_to("#>");
    if (peek() == '#' || rest().starts_with("```")) return skip_to("\n");
    if (take("\n") || take(";") || take("& ")) return write("\n");
    if (take("{")) return void(++blocks_);
    if (take("}")) return void(blocks_ = std::max(blocks_ - 1, 0));
    if (rest().starts_with("ps ") && rest().find("> ") < rest().substr(0, 256).find('\n')) {
      skip_to("> ");
      return void(take(">"));
    }
    if (is_among(
            token(),
            "if elseif else foreach for while do until switch try catch finally function param"))
      return control();
    if (is_among(token(), "exit return break continue throw") && blocks_ > 0)
      return skip_statement();
    if (take("set-location ") || take("push-location ")) write("cd ");
    if (!assignment()) words("\n;}");
    write("\n");
  }

  void skip_statement() { at_ = std::min(view_.find_first_of("\n;}", at_), view_.size()); }

  // The variables of a loop, and a function's or the script's parameters, are unknown.
  void control() {
    const bool sets = is_among(token(), "foreach for function param");
    const std::size_t start = at_;
    at_ = std::min(view_.find_first_of("({\n", at_), view_.size());
    if (peek() == '(') skip_brackets();
    const std::size_t end = at_;
    for (at_ = start; sets && at_ < end;) {
      if (view_[at_++] != '$') continue;
      if (const std::string name = take_name(); is_variable_name(name)) forget(name);
    }
    at_ = end;
  }

  bool assignment() {
    const std::size_t start = at_;
    const bool exports = take("$env:");
    const std::string name = exports || take("$") ? take_name() : "";
    skip_blanks();
    const char sign =
        std::string_view("+-*/").find(peek()) != std::string_view::npos ? view_[at_++] : '=';
    if (!is_variable_name(name) || !(take("=") || take("+") || take("-"))) {
      at_ = start;
      return false;
    }
    skip_blanks();
    if (exports) write("export " + name + '\n');
    const std::size_t written = out_.size();
    const bool is_list = take("@(");
    const bool is_text = peek() == '"' || peek() == '\'';
    write(name + (sign == '+' ? "+=" : "=") + (is_list ? "(" : ""));
    const bool is_simple = is_list || is_text || is_digit(peek()) || peek() == '$';
    words(is_list ? ")" : " \t\n;},", is_list);
    if (is_list) write(take(")") ? ")" : " )");
    skip_blanks();
    // A sum, a command's output, or `+=` on what may be a list or a number.
    if (blocks_ > 0 || !is_simple || (sign != '=' && !(is_list && sign == '+')) ||
        std::string_view("\n;}#").find(peek()) == std::string_view::npos) {
      skip_statement();
      out_.resize(written);
      forget(name);
    }
    return true;
  }

  void words(std::string_view ends, bool is_list = false) {
    for (bool starts = true; !at_end() && ends.find(peek()) == std::string_view::npos;) {
      const char c = peek();
      const std::size_t start = at_;
      const bool continues = take_continuation('`');
      if (continues || (is_list && take(","))) {
        write(" ");
      } else if (c == '#' && starts) {
        skip_to("\n");
      } else if (c == '"' || c == '\'') {
        quotes();
      } else if (c == '$' || (c == '@' && starts)) {
        variable(false);
      } else if (c == '(') {
        skip_brackets();
        write_unknown(start);
      } else if (c == '{' && !is_list) {
        return;  // a block, as after ForEach-Object
      } else if (!is_list && std::string_view("|&>").find(c) != std::string_view::npos) {
        copy_sign();
      } else {
        take("`");
        copy(false);
      }
      starts = continues || c == ' ' || c == '\t' || c == '\n' || c == ',';
    }
  }

  void quotes() {
    const char mark = view_[at_++];
    write("\"");
    while (!at_end()) {
      if (peek() == mark && view_[++at_] != mark) return write("\"");
      if (mark == '"' && peek() == '$') {
        variable(true);
      } else {
        if (mark == '"') take("`");
        copy(true);
      }
    }
  }

  void variable(bool quoted) {
    const std::size_t start = at_++;
    const bool braced = take("{");
    take("env:");
    const std::string name = take_name();
    if (braced) take("}");
    const bool has_member = !quoted && (peek() == '[' || (peek() == '.' && !braced));
    if (!is_variable_name(name) || has_member) {
      if (peek() == '(') skip_brackets();
      if (has_member) at_ = std::min(view_.find_first_of(" \t\n", at_), view_.size());
      return write_unknown(start);
    }
    if (name == "TRUE" || name == "FALSE") return write(name == "TRUE" ? "True" : "False");
    // An array gives a word for each item, and a string is never split.
    write(name == "PSSCRIPTROOT" ? (quoted ? "$(dirname \"$0\")" : "\"$(dirname \"$0\")\"")
          : name == "ARGS"       ? "$@"
          : quoted               ? "${" + name + "[*]}"
                                 : "\"${" + name + "[@]}\"");
  }
};

class Cmd : public Rewriter {
 public:
  using Rewriter::Rewriter;

 private:
  void statement() override {
    skip_blanks();
    if (take("\n") || take("&")) return write("\n");
    if (take("@")) return;
    if (take("(")) return void(++blocks_);
    if (take(")")) return void(blocks_ = std::max(blocks_ - 1, 0));
    jumps_ |= token() == "goto" || rest().starts_with("call :");
    if (peek() == ':' || rest().starts_with("```") ||
        is_among(token(), "rem echo echo. goto title"))
      return skip_to("\n");
    if (is_among(token(), "if for else")) return control();
    if (token() == "exit") return skip_to("\n");
    if (take("call ") || take("start ")) return;
    if (take("set ")) return assignment();
    if (take("cd /d ")) write("cd ");
    words(false);
    write("\n");
  }

  // What it governs on its own line is read as a block.
  void control() {
    const std::size_t end = std::min(view_.find('\n', at_), view_.size());
    const std::string_view line = trim(rest().substr(0, end - at_));
    jumps_ |= line.find("goto ") != std::string_view::npos;
    if (rest().starts_with("if not defined ") && line.find(" set ") != std::string_view::npos)
      defaults_ = true;
    std::size_t body = line.size();
    for (const char* start :
         {" set ", "(set ", " python", " torchrun ", " accelerate ", " deepspeed ", " uv "})
      body = std::min(body, std::min(line.find(start), line.size() - 1) + 1);
    const bool opens = line.ends_with('(');
    at_ += body;
    ++blocks_;
    if (body < line.size()) statement();
    blocks_ = std::max(blocks_ - (opens ? 0 : 1), 0);
    defaults_ = false;
  }

  // set A=1, set "A=1", set /a A=B*2
  void assignment() {
    skip_blanks();
    const bool is_sum = take("/a ");
    const bool asks = take("/p ");
    const bool quoted = take("\"");
    const std::string name = take_name();
    if (!is_variable_name(name)) return skip_to("\n");
    write("export " + name + '\n');
    if ((blocks_ > 0 && !defaults_) || jumps_ || asks || !take("=")) {
      skip_to("\n");
      return forget(name);
    }
    write(name + "=\"" + (defaults_ ? "${" + name + ":-" : "") + (is_sum ? "$((" : ""));
    const std::size_t start = out_.size();
    while (peek() != '\n' && peek() != (quoted ? '"' : '&')) {
      if (!take_continuation('^') && !variable()) copy(true);
    }
    for (Letter& letter : std::span(out_).subspan(start))
      letter.c =
          is_sum ? static_cast<char>(std::toupper(static_cast<unsigned char>(letter.c))) : letter.c;
    take("\"");
    write(std::string(is_sum ? "))" : "") + (defaults_ ? "}" : "") + "\"\n");
  }

  void words(bool quoted) {
    while (peek() != '\n' && (quoted || (peek() != '&' && (peek() != ')' || blocks_ == 0)))) {
      if ((!quoted && take_continuation('^')) || variable()) continue;
      if (take("\\\"")) {
        write("\\\"");
      } else if (peek() == '"' || (!quoted && (peek() == '|' || peek() == '>'))) {
        quoted ^= peek() == '"';
        copy_sign();
        if (!quoted && peek() == '&' && view_[at_ - 1] == '>') copy_sign();
      } else {
        if (!quoted) take("^");
        copy(quoted);
      }
    }
    if (quoted) write("\"");
  }

  // %A%, !A!, %1, %* and a loop's %%i.
  bool variable() {
    const std::size_t start = at_;
    const char mark = peek();
    if (take("%~dp0")) return write("$(dirname \"$0\")/"), true;
    if (take("%*")) return write("$@"), true;
    if (mark != '%' && mark != '!') return false;
    ++at_;
    const bool of_loop = mark == '%' && take("%");
    const bool is_argument =
        mark == '%' && !of_loop && (take("~") || is_digit(peek())) && is_digit(peek());
    const std::string name = is_argument ? std::string(1, view_[at_++]) : take_name();
    if (is_argument || (!of_loop && is_variable_name(name) && take({&mark, 1})))
      return write("${" + name + '}'), true;
    if (mark == '!' || name.empty()) {
      at_ = start;
      return false;
    }
    if (!of_loop) at_ = std::min(view_.find_first_of("% \n", at_), view_.size());
    take("%");
    write_unknown(start);
    return true;
  }

  bool jumps_ = false;     // a goto was seen, so any later line may be left out
  bool defaults_ = false;  // if not defined A set A=1
};

}  // namespace

Text as_bash(std::string_view script, const std::string& file, bool placed) {
  Text text = text_of_script(script, placed);
  switch (dialect_of(script, file)) {
    case ShellDialect::PowerShell:
      return PowerShell(std::move(text)).rewrite();
    case ShellDialect::Cmd:
      return Cmd(std::move(text)).rewrite();
    default:
      return text;
  }
}

}  // namespace dryfit::shell
