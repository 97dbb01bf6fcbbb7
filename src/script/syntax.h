#pragma once

// The tree of a Python file. Kinds and their spans are those of CPython's `ast`.

#include <cstdint>

#include "script/source.h"

namespace dryfit::script {

// Beside each kind are its text, in quotes, and its children. A name in the plural is a Group.
// clang-format off
#define DRYFIT_PYTHON_NODES(X) \
  X(Absent)         /* in place of an optional child */ \
  X(Group)          /* any number of nodes */ \
  X(FunctionDef)    /* "name" decorators, type parameters, parameters, returns, statements */ \
  X(ClassDef)       /* "name" decorators, type parameters, arguments, statements */ \
  X(Parameter)      /* "name", or "*name", "**name", "*" or "/"; annotation, default */ \
  X(Return)         /* value */ \
  X(Delete)         /* target... */ \
  X(Assign)         /* target..., value */ \
  X(AugAssign)      /* "+" target, value */ \
  X(AnnAssign)      /* target, annotation, value */ \
  X(TypeAlias)      /* "name" type parameters, value */ \
  X(For)            /* target, iterable, statements, else's statements */ \
  X(While)          /* test, statements, else's statements */ \
  X(If)             /* likewise */ \
  X(With)           /* items, statements */ \
  X(WithItem)       /* value, target */ \
  X(Match)          /* subject, case... */ \
  X(MatchCase)      /* pattern, guard, statements */ \
  X(Raise)          /* exception, cause */ \
  X(Try)            /* statements, handlers, else's statements, finally's statements */ \
  X(ExceptHandler)  /* "name" type, statements */ \
  X(Assert)         /* test, message */ \
  X(Import)         /* alias... */ \
  X(ImportFrom)     /* "..module" alias... */ \
  X(Alias)          /* "a.b" the Name after `as` */ \
  X(Global)         /* name... */ \
  X(Nonlocal)       /* name... */ \
  X(Expr)           /* value */ \
  X(Pass) X(Break) X(Continue) \
  X(BoolOp)         /* "and" value... */ \
  X(NamedExpr)      /* name, value */ \
  X(BinOp)          /* "+" left, right */ \
  X(UnaryOp)        /* "not" operand */ \
  X(Lambda)         /* parameters, value */ \
  X(IfExp)          /* test, value, else's value */ \
  X(Dict)           /* key, value, key, value...; the key of **value is Absent */ \
  X(Set) X(List) X(Tuple) /* item... */ \
  X(ListComp) X(SetComp) X(GeneratorExp) /* item, comprehensions */ \
  X(DictComp)       /* key, value, comprehensions */ \
  X(Comprehension)  /* target, iterable, condition... */ \
  X(Await) X(Yield) X(YieldFrom) X(Starred) /* value */ \
  X(Compare)        /* left, comparison... */ \
  X(Comparison)     /* "not in" right */ \
  X(Call)           /* function, argument... */ \
  X(Keyword)        /* "name", which is empty for **value; value */ \
  X(JoinedStr)      /* a Str or a FormattedValue... */ \
  X(FormattedValue) /* "!" unless it is plain; value, the fields of its format... */ \
  X(Str) X(Bytes)   /* "what it holds" */ \
  X(Number)         /* "as written" */ \
  X(Constant)       /* "None", "True", "False" or "..." */ \
  X(Attribute)      /* "name" value */ \
  X(Subscript)      /* value, index */ \
  X(Slice)          /* lower, upper, step */ \
  X(Name)           /* "name" */ \
  X(MatchValue)     /* value */ \
  X(MatchSequence) X(MatchOr) /* pattern... */ \
  X(MatchMapping)   /* "the name after **" key, pattern, key, pattern... */ \
  X(MatchClass)     /* class, a pattern or a Keyword with one... */ \
  X(MatchStar)      /* "name" */ \
  X(MatchAs)        /* "name" pattern */
// clang-format on

struct Node {
#define DRYFIT_ENUMERATOR(name) name,
  enum class Kind : std::uint8_t { DRYFIT_PYTHON_NODES(DRYFIT_ENUMERATOR) };
#undef DRYFIT_ENUMERATOR

  Kind kind = Kind::Absent;
  Span span;
  std::string text;
  std::vector<Node> children;
  int height = 1;

  bool is(Kind other) const { return kind == other; }
  explicit operator bool() const { return kind != Kind::Absent; }
  const Node& operator[](std::size_t index) const { return children[index]; }
};

// A Group of statements, in the grammar of Python 3.14. Throws Error.
Node parse(const Source& source);

}  // namespace dryfit::script
