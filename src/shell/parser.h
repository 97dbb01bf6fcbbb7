#pragma once

#include "shell/syntax.h"

namespace dryfit::shell {

class Parser {
 public:
  Parser(const Text& script, const std::string& file, int depth);

  Node whole_script();

 private:
  enum class Quoting : std::uint8_t { None, Double, Document };

  struct Document {
    std::string end;
    bool expands;
    bool strips_tabs;
    std::shared_ptr<Word> body;
  };

  // Refuses what is nested too deeply for the stack.
  class Level {
   public:
    explicit Level(Parser& parser);
    ~Level() { --parser_.depth_; }

   private:
    Parser& parser_;
  };

  // parse_commands.cpp
  Node list();
  Node chain();
  Node pipeline();
  Node command();
  std::optional<Node> compound();
  Node conditional();
  Node loop(bool until);
  Node for_loop();
  Node counted_loop(std::size_t close);
  Node loop_body();
  Node selection();
  Node function(std::string name);
  Node test();
  Node simple();
  std::optional<Assignment> assignment(bool named);
  bool redirection(Node& node);
  void read_documents();

  // parse_words.cpp
  Word word();
  void read_parts(Word& word, std::string_view stops, Quoting quoting);
  void add_literal(Word& word, const Text& text, bool quoted);
  void backslash(Word& word, Quoting quoting);
  void single_quotes(Word& word);
  void double_quotes(Word& word);
  Part c_string();
  std::optional<Part> expansion(bool quoted);
  void braced_parameter(Part& part);
  Node backticks();
  Word expanded_text(const Text& text) const;
  // Where the "))" stands that closes an arithmetic expression which starts at `from`.
  std::size_t end_of_arithmetic(std::size_t from) const;
  std::size_t placeholder_length() const;

  std::string_view rest() const { return std::string_view(view_).substr(at_); }
  char peek() const { return at_ < view_.size() ? view_[at_] : '\0'; }
  bool at_end() const { return at_ >= view_.size(); }
  bool take(std::string_view token);
  Text take_text(std::size_t count);
  std::string_view next_token() const;
  bool take_keyword(std::string_view keyword);
  void expect(std::string_view keyword, std::string_view opener, std::size_t opened);
  bool take_continuation();
  void skip_blanks();
  void skip_lines();
  bool at_closer() const;
  std::int32_t offset(std::size_t index) const;
  [[noreturn]] void fail(std::size_t where, std::string_view what) const;
  [[noreturn]] void never_closed(std::string_view opener, std::size_t opened) const;

  const Text& script_;
  std::string view_;  // the same, with a plain character for each unknown one
  const std::string& file_;
  std::size_t at_ = 0;
  int depth_;
  std::vector<Document> documents_;  // those that start after this line
};

}  // namespace dryfit::shell
