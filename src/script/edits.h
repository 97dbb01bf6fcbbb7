#pragma once

// Changes parts of a Python file, and leaves every other byte as it is.

#include <nlohmann/json_fwd.hpp>
#include <optional>

#include "script/syntax.h"

namespace dryfit::script {

std::string python_literal(const nlohmann::ordered_json& value);

// Every node is one of `tree`. Edits must not overlap; those at one place keep their order.
class Editor {
 public:
  Editor(const Source& source, const Node& tree) : source_(source), tree_(tree) {}

  void replace(const Node& node, std::string text);
  // A last argument of a call or entry of a dict, on a line of its own if the others are.
  void append(const Node& brackets, const std::string& item);
  // Before the statement that holds `node`. False if that does not start its line.
  bool insert_line(const Node& node, const std::string& line);
  // So that `name` is bound where `node` is: `from module import name`, or with no module
  // `import name`.
  void import(const std::string& module, const std::string& name, const Node& node);

  Source result() const;

 private:
  struct Edit {
    Span span;
    std::string text;
    bool is_import = false;

    bool operator==(const Edit&) const = default;
  };

  void add(Edit edit);
  std::size_t line_start(std::size_t offset) const;
  // What stands before it in its line, if that is blank.
  std::optional<std::string> indentation(std::size_t offset) const;
  std::string_view line_end() const;

  const Source& source_;
  const Node& tree_;
  std::vector<Edit> edits_;
};

}  // namespace dryfit::script
