#pragma once

// Python's tokenizer, with the f-strings of 3.12, which may nest any quotes.

#include <cstdint>

#include "script/source.h"

namespace dryfit::script {

// A run of a string's own characters, or one replacement field of an f-string.
struct StringPiece {
  Span span;  // of a field, its expression
  bool is_field = false;
  bool is_plain = true;           // a field with no "=", conversion or format
  std::vector<StringPiece> spec;  // the fields within its format
};

struct Token {
  enum class Kind : std::uint8_t { Name, Number, String, Operator, Newline, Indent, Dedent, End };

  Kind kind;
  Span span;
  std::string_view text;
  std::string prefix;  // of a string, in lower case
  std::vector<StringPiece> pieces;
};

// Brackets, blocks and f-strings within each other. CPython stops at 200, 100 and 150.
inline constexpr int kDeepestNesting = 100;

// These throw Error.
std::vector<Token> tokenize(const Source& source);
// As if it stood between brackets.
std::vector<Token> tokenize_field(const Source& source, Span span);

// With its escapes and doubled braces resolved.
std::string text_of_piece(std::string_view written, std::string_view prefix);

}  // namespace dryfit::script
