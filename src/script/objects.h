#pragma once

// What a Python expression is known to be. What comes from a library stays a term, such as
// `AutoModel.from_pretrained("gpt2").config`, which says how it was got.

#include <optional>

#include "script/syntax.h"

namespace dryfit::script {

struct Site {
  const Source* source = nullptr;
  const Node* node = nullptr;

  explicit operator bool() const { return node != nullptr; }
  bool operator==(const Site&) const = default;
  std::string_view text() const { return source->at(node->span); }
  std::string place() const { return source->place_of(node->span.begin); }
};

struct Object;

// A variable, an attribute, a keyword or an entry of a dict.
struct Field {
  std::string name;
  Object* value;
  Site site;  // the expression that was written for it
};
using Fields = std::vector<Field>;

struct Object {
  enum class Kind : std::uint8_t {
    Unknown,  // one of `items`, if there are any; or with the text "-", `keywords`' difference
    None,
    Bool,  // `number`, as for the next two
    Int,
    Float,
    Str,       // `text`
    List,      // `items`, of a tuple and a set too
    Dict,      // `fields`; `parent` is the object whose attributes they are, after vars()
    Scope,     // `fields`, within `parent`
    Function,  // defined at `site` in the scope `parent`; `keywords` are its defaults
    Bound,     // `parent`, with `items` and `keywords` given already
    Method,    // `text`, of the string, list, dict or parser `parent`
    Class,     // `fields`, after the bases in `items`
    Instance,  // `fields`, of the class `parent`; `items` has the Call that made a library's base
    Parser,    // argparse's, with its options in `items`; or HfArgumentParser's, with its classes
    // A library's.
    Import,     // `text`, with dots
    Attribute,  // `text` of `parent`
    Item,       // of `parent`, at the index `text` if that is known
    Call,       // of `parent`, with `items` and `keywords`
  };

  Kind kind = Kind::Unknown;
  Site site;  // the expression that made it
  std::string text;
  double number = 0;
  Object* parent = nullptr;
  std::vector<Object*> items;
  Fields fields;
  Fields keywords;
  bool is_open = false;  // it may have further items, fields or keywords
  Object* subclass =
      nullptr;       // the script's class, whose base a Call makes or whose method this is
  std::string flag;  // the option of the command line that gave it
  std::size_t serial = 0;

  bool is(Kind other) const { return kind == other; }
  bool is_number() const { return kind >= Kind::Bool && kind <= Kind::Float; }
  bool is_constant() const { return kind >= Kind::None && kind <= Kind::Str; }
  bool is_term() const { return kind >= Kind::Import; }
};

const Field* find_field(const Fields& fields, std::string_view name);
// Null where there is none.
Object* value_of(const Fields& fields, std::string_view name);
void put_field(Fields& fields, Field field);
// Of a Call: by its position, or else by one of the `names`, which are apart by spaces.
Object* argument_of(const Object& call, std::size_t position, std::string_view names);

// "torch.cuda.is_available", for a term that is made of names alone. Else empty.
std::string dotted_name(const Object& term);
// "is_available", of that term or of a call of it.
std::string_view last_name(const Object& term);

// Absent where it cannot be known.
std::optional<bool> truth_of(const Object& object);
std::optional<bool> are_equal(const Object& one, const Object& other);
// As str() gives a constant.
std::string constant_text(const Object& constant);

}  // namespace dryfit::script
