// tests/test_key_edits.py holds set_key against PyYAML. These tests say which bytes change.

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "fit/text_edits.h"

namespace dryfit {
namespace {

struct KeyEdit {
  const char *before, *path, *after;
};

void expect_set_to_4(std::initializer_list<KeyEdit> edits) {
  for (const auto& [before, path, after] : edits) EXPECT_EQ(set_key(before, path, 4), after);
}

TEST(SetKey, KeepsCommentsOrderAndLineEnds) {
  expect_set_to_4({
      {"# Title\r\nA-b:  8  # why\r\nc: 1\r\n", "a_b", "# Title\r\nA-b:  4  # why\r\nc: 1\r\n"},
      {"\xEF\xBB\xBFx: \xC3\xA9\na: 1", "a", "\xEF\xBB\xBFx: \xC3\xA9\na: 4"},
      {"a:  # unset\nc: 1", "a", "a: 4  # unset\nc: 1"},
      {"a: 1", "b", "a: 1\nb: 4\n"},
      {"a: 1\nA: 2\n", "a", "a: 4\nA: 2\n"},
      {"a: !!str 1\n", "a", "a: 4\n"},
      {"a:\n- x\n# note\n- y\nb: 1\n", "a", "a: 4\n# note\nb: 1\n"},
      {"a: |\n  x\n  # text\n# note\nb: 1\n", "a", "a: 4\n# note\nb: 1\n"},
      {"a: 1\nb: |\n  x", "c", "a: 1\nc: 4\nb: |\n  x"},
      {"a:\n    b: 1\n\n# next\nc: 2\n", "a.d.e",
       "a:\n    b: 1\n    d:\n      e: 4\n\n# next\nc: 2\n"},
      {"x:\n  a: 1\na: 'it # is'\n", "a", "x:\n  a: 1\na: 4\n"},
      {"a: {b: 1, c: [2, 3]}\n", "a.c", "a: {b: 1, c: 4}\n"},
      {"a: 1\n---\na: 2\n", "a", "a: 4\n---\na: 2\n"},
  });
}

TEST(SetKey, KeepsJsonAsPeopleWriteIt) {
  expect_set_to_4({
      {"{\n\t\"a\": 1 // why\n}", "b.c", "{\n\t\"a\": 1, // why\n\t\"b\": {\"c\": 4}\n}"},
      {R"({"a": {"x": "}", "b": "auto"}})", "a.b", R"({"a": {"x": "}", "b": 4}})"},
      {"/* { */{\"a\"\n:None/* , */,\"b\":True}", "a", "/* { */{\"a\"\n:4/* , */,\"b\":True}"},
      {"{ }", "a", "{\"a\": 4 }"},
  });
}

TEST(SetKey, LeavesWhatSharesTheValueAsItWas) {
  expect_set_to_4({
      {"a: &n 8\nb: *n  # too\n", "a", "a: &n 4\nb: 8  # too\n"},
      {"a: &n 8\nb: *n\n", "b", "a: &n 8\nb: 4\n"},
      {"a: &n 4\nb: *n\n", "a", "a: &n 4\nb: *n\n"},
      {"a:\n- &n x\nb: [*n]\n", "a", "a: 4\nb: [x]\n"},
      {"a: &m\n  x: 1\nb: *m\n", "a.x", "a: &m\n  x: 4\nb: {x: 1}\n"},
      {"a: &m\n  x: 1\nb:\n  <<: *m\n", "a.y", "a: &m\n  x: 1\n  y: 4\nb:\n  <<: {x: 1}\n"},
      {"a: &m {x: 1, y: '2'}\nb: *m\n", "b.x", "a: &m {x: 1, y: '2'}\nb: {x: 4, y: '2'}\n"},
      {"a: &m {x: 1}\nb:\n  <<: *m\n", "b.x", "a: &m {x: 1}\nb:\n  <<: *m\n  x: 4\n"},
      {"a: &m {z: {x: 1, y: 2}}\n<<: *m\n", "z.x",
       "a: &m {z: {x: 1, y: 2}}\n<<: *m\nz:\n  x: 4\n  y: 2\n"},
  });
}

TEST(SetKey, RefusesWhatItCannotEditSafely) {
  std::string bomb = "a0: &a0 [x, x]\n";
  for (int i = 1; i < 40; ++i) bomb += fmt::format("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  // The last two parse, but their key has no colon to write after.
  for (const char* text : {"", "- a", "a: [", "{\"a\": 1,}", "a: &n [*n]", bomb.c_str(),
                           "a: &a {x: 1}\nb: &b {<<: *a, x: 2}\n<<: [*a, *b]",
                           "<<: {a: 1}\n<<: {b: 1}", "? a\nb: 1", "# flow\n{a, b: 1}"}) {
    EXPECT_THROW(set_key(text, "a", 4), Error) << text;
  }
}

// A file is made of parts around one value. Only that value may differ afterwards.
TEST(SetKey, ReplacesTheValuesBytesAndNoOthers) {
  EXPECT_TRUE(rc::check([] {
    const auto others = [](const std::string& indent, char name) {
      const auto spelling = rc::gen::resize(
          rc::kNominalSize,
          rc::gen::element<std::string>("1", "", "'a: 1'  # a: 2", "{a: [1,\n~  2]}", "|\n~  a: 1",
                                        "\n~- a: 1\n# a: 1", "\n~  a: 1\n", "\"\xE2\x82\xAC\\\"\"",
                                        "long\n~  text"));
      std::string lines;
      int number = 0;
      for (const std::string& value :
           *rc::gen::resize(4, rc::gen::container<std::vector<std::string>>(spelling))) {
        lines += fmt::format("{}{}{}: ", indent, name, number++);
        for (const char letter : value + '\n')
          lines += letter == '~' ? indent : std::string{letter};
      }
      return lines;
    };
    const std::string above = *rc::gen::element<std::string>("", "\xEF\xBB\xBF", "---\n") +
                              others("", 'p') + "m: &m\n" + others("   ", 'q') +
                              "   a:  " + *rc::gen::element<std::string>("", "&n ");
    const std::string below =
        *rc::gen::element<std::string>("\n", " # why\n") + others("   ", 'r') + others("", 's');
    const std::string old = *rc::gen::element<std::string>("8", "null", "'# x'", "two\n     lines",
                                                           "[1, {a: \"]\"},  # ]\n     2, ]");
    const bool windows = *rc::gen::arbitrary<bool>();
    const auto file = [&](const std::string& value) {
      std::string text;
      for (const char letter : fmt::format("{}{}{}", above, value, below))
        text += letter == '\n' && windows ? "\r\n" : std::string{letter};
      return text;
    };
    RC_ASSERT(set_key(file(old), "m.a", 4) == file("4"));
  }));
}

}  // namespace
}  // namespace dryfit
