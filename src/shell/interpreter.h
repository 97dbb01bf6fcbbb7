#pragma once

// Walks a script's tree as bash would, on the state in Paths, and notes the programs that it
// starts.

#include <deque>
#include <set>

#include "shell/arithmetic.h"
#include "shell/paths.h"
#include "shell/shell.h"
#include "shell/syntax.h"
#include "shell/wrappers.h"

namespace dryfit::shell {

// Whether an argument that was not given is unknown, as against empty.
inline const std::string kOpenArguments = "!open";
inline const std::string kFolder = "!folder";
// With its variables after it: a command that was started with "&", and not yet waited for.
inline const std::string kRunningJob = "!job ";

// A variable's attributes are kept beside it, under "-x NAME" and the like.
inline std::string attribute(char letter, const std::string& name) {
  return std::string{'-', letter, ' '} + name;
}

class Interpreter {
 public:
  Interpreter(const std::string& file, const ShellQuery& query) : file_(file), query_(query) {}

  ShellReading read(std::string_view script) &&;

 private:
  using Body = std::function<void()>;
  struct Expanded {  // an Assignment
    const Assignment* written;
    std::vector<std::pair<std::optional<Text>, Text>> items;  // index and value
  };
  struct Parameter {
    Value::State state = Value::State::Set;
    Texts items;
    bool is_list = false;
  };

  // statements.cpp
  void run(const Node& node);
  void run_redirected(const Node& node);
  void run_unredirected(const Node& node);
  void run_chain(const Node& node);
  void run_pipeline(const Node& node);
  void run_if(const Node& node, std::size_t clause);
  void run_while(const Node& node);
  void run_for(const Node& node);
  void run_case(const Node& node);
  void run_simple(const Node& node);
  void run_command(Arguments words);
  void call(const Node& function, Arguments arguments);
  void in_round(std::size_t number, const Body& body);
  void repeat_unknown_times(const Body& round);
  void end_round();
  void end_loop();
  void subshell(const Body& body);
  // With the variables as they were, afterwards.
  void keeping(const std::vector<std::string>& names, const Body& body);

  Flow flow() { return static_cast<Flow>(paths_.number(kFlow)); }
  void set_flow(Flow next) { paths_.set(kFlow, Value::count(static_cast<std::int64_t>(next))); }
  bool succeeded() { return paths_.number(kStatus) == 0; }
  void set_status(bool success) { paths_.set(kStatus, Value::count(success ? 0 : 1)); }
  // The key of a condition that holds for this run of this statement only.
  std::string here(std::string_view what) const;
  void doubt(std::string setting, std::string why);

  // expansion.cpp
  Texts expand_words(std::span<const Word> words);
  Text expand_text(const Word& word);
  // For fnmatch or regcomp: those of the `special` characters that were quoted get a backslash.
  std::optional<std::string> expand_pattern(const Word& word, std::string_view special = "*?[]\\");
  void expand_into(const Word& word, Text& out);
  void split_fields(const Text& text, Texts& fields);
  std::string separators();
  Text substitute(const Part& part);
  Number evaluate(const Text& expression);

  // parameters.cpp
  void expand_parameter(const Part& part, Text& out);
  Parameter look_up(const std::string& name, const std::optional<Text>& index);
  Parameter look_up(const Part& part);
  bool expand_alternative(const Part& part, const Parameter& found, Text& out);
  std::optional<Texts> transform(const Part& part, Parameter found);
  std::optional<Texts> take_range(const Part& part, Parameter found);
  std::optional<std::string> key_of(const std::string& name, const Value& array, const Text& index);
  Expanded expand_assignment(const Assignment& assignment);
  void assign(const Expanded& assignment);
  void assign(const std::string& name, const Text& text,
              const std::optional<Text>& index = std::nullopt, bool appends = false);
  void export_variable(const std::string& name, Text text);

  // conditions.cpp
  class Tester;
  bool test(Arguments words);
  bool test(const Node& node);
  bool matches(const Text& text, const Word& pattern);
  bool matches_regex(const Text& text, const Word& pattern);
  bool is_empty(const Text& text);
  bool are_equal(const Text& a, const Text& b);

  // builtins.cpp
  bool run_builtin(const std::string& name, Arguments words);
  void declare(const std::string& command, Arguments words, const std::vector<Expanded>& made);
  void make_local(const std::string& name);
  void leave(Flow how, Arguments words);
  void shift(Arguments words);
  void set_options(Arguments words);
  void unset(Arguments words);
  void change_folder(Arguments words);
  void read_line(Arguments words);
  void read_lines(Arguments words);
  void get_options(Arguments words);
  void print(const Text& text);
  // Absent unless it is a here-document, or what a known command printed.
  std::optional<Text> input();

  // programs.cpp
  void run_program(Arguments words);
  void run_wrapped(const Wrapped& wrapped);
  bool run_shell(Arguments words);
  bool run_file(const Text& name, Arguments arguments, Arguments slurm_options);
  void run_child(const Text& script, const std::string& name, Arguments arguments, bool is_file);
  void run_text(const Text& script, const std::string& name);
  void enter_job(std::string_view script, Arguments options, const Body& body);
  void source(Arguments words);
  void evaluate_words(Arguments words);
  void forget_unexported(bool and_exported);
  void note_written(const Text& name);
  std::filesystem::path folder();
  std::optional<std::filesystem::path> locate(const Text& name);
  std::optional<Text> exported(const std::string& name);

  // recording.cpp
  void record(Arguments words);
  void doubt_written_files(ShellCommand& command);
  void doubt_sharing(ShellCommand& command);
  void doubt_lost_flag(const Text& flag);

  const std::string& file_;
  const ShellQuery& query_;
  Paths paths_;
  ShellReading reading_;

  std::vector<const Node*> running_;            // from the outermost
  std::string round_;                           // of each loop around the statement at hand
  std::vector<std::set<std::string>> locals_;   // of each function that is running
  std::vector<std::filesystem::path> scripts_;  // that this one started
  std::int32_t last_exit_ = -1;                 // its offset
  int capturing_ = 0;
  int in_background_ = 0;
  int elsewhere_ = 0;  // under the likes of srun, which pick the machine and the devices
  int probing_ = 0;    // while a loop is tried out, and its commands do not count
  bool passed_arguments_ = false;  // whether the words just expanded had a "$@"
  bool substituted_ = false;       // or a command's output
  bool follows_command_ = false;   // whether the last program was one that is asked for

  std::deque<std::pair<Text, Node>> parsed_;  // functions point into these
  std::set<std::string> written_;             // files that the script changes
  std::set<std::string> recorded_;
  std::set<ShellSpan> statements_;
};

}  // namespace dryfit::shell
