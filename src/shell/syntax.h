#pragma once

// Bash's grammar, as a tree. What people paste around a command is let through: a title, a prompt,
// a notebook's "!", Markdown's fences, spaces after a line's backslash.

#include <memory>

#include "shell/letters.h"

namespace dryfit::shell {

struct Node;
struct Part;

struct Word {
  std::vector<Part> parts;
};

struct Part {
  enum class Kind : std::uint8_t { Literal, Parameter, Command, Arithmetic, Opaque };

  Kind kind = Kind::Literal;
  bool quoted = false;
  Text text;  // a literal's own; for the others, as written

  // ${<prefix><name>[<index>]<operation><operands>}
  char prefix = 0;
  std::string name;
  std::vector<Word> index;  // one at most
  std::string operation;
  std::vector<Word> operands;  // also an Arithmetic's expression

  std::vector<Node> body;  // a Command's
};

// name[index]+=value, or name=(items).
struct Assignment {
  std::string name;
  std::vector<Word> index;
  bool appends = false;
  bool is_list = false;
  Word value;
  std::vector<Assignment> items;  // nameless
};

struct Redirection {
  enum class Kind : std::uint8_t { Output, InputFile, InputText };

  Kind kind = Kind::Output;
  std::shared_ptr<Word> word;  // a here-document's is filled in at the end of its line
};

struct Node {
  enum class Kind : std::uint8_t {
    Simple,      // assignments, words
    List,        // children
    Chain,       // children, each but the first after its `joint`, && or ||
    Not,         // a child
    Pipeline,    // children
    Subshell,    // a child
    Background,  // a child
    If,          // condition, branch, condition, branch, ..., and perhaps an else
    While,       // condition, body, and for `for ((...))` a step
    For,         // name, words, a child
    Case,        // a word; the children are Arms
    Arm,         // words, a child, and the `joint` that ends it
    Function,    // name, a child
    Test,        // the words inside [[ ]]
    Arithmetic,  // a word
  };

  Kind kind = Kind::List;
  std::string name;
  std::string joint;
  std::vector<Assignment> assignments;  // with those that follow `export` and its like
  std::vector<Word> words;
  std::vector<Redirection> redirections;
  std::vector<Node> children;
  bool shifts = false;  // a loop that goes through the arguments

  // Offsets in the user's script, or -1.
  std::int32_t begin = -1;
  std::int32_t first_word = -1;
  std::int32_t end = -1;
};

// Throws Error, which starts with `file`.
Node parse(const Text& script, const std::string& file);

// Whether `NAME=value` after this command is an assignment.
bool declares(std::string_view command);

}  // namespace dryfit::shell
