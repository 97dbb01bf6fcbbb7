#include "fit/text_edits.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>

#include "input/document.h"

namespace dryfit {
namespace {

using Json = nlohmann::ordered_json;

TEST(SetKey, KeepsCommentsOrderAndLineEnds) {
  const std::tuple<const char*, const char*, const char*> cases[] = {
      {"# Title\r\nA-b:  8  # why\r\nc: 1\r\n", "a_b", "# Title\r\nA-b:  4  # why\r\nc: 1\r\n"},
      {"a:  # unset\nc: 1", "a", "a: 4  # unset\nc: 1"},
      {"a: 1", "b", "a: 1\nb: 4\n"},
      {"a:\n- x\n# note\n- y\nb: 1\n", "a", "a: 4\n# note\nb: 1\n"},
      {"a:\n    b: 1\n\n# next\nc: 2\n", "a.d.e",
       "a:\n    b: 1\n    d:\n      e: 4\n\n# next\nc: 2\n"},
      {"x:\n  a: 1\na: 'it # is'\n", "a", "x:\n  a: 1\na: 4\n"},
      {"a: {b: 1, c: [2, 3]}\n", "a.c", "a: {b: 1, c: 4}\n"},
      {"{\n\t\"a\": 1 // why\n}", "b.c", "{\n\t\"a\": 1,\n\t\"b\": {\"c\": 4} // why\n}"},
      {R"({"a": {"x": "}", "b": "auto"}})", "a.b", R"({"a": {"x": "}", "b": 4}})"},
  };
  for (const auto& [before, path, after] : cases) EXPECT_EQ(set_key(before, path, 4), after);
}

TEST(SetKey, ChangesThatKeyAndNoOther) {
  EXPECT_TRUE(rc::check([] {
    const Names paths = {"a", "b", "c.a", "c.b", "d.e.f", "d.e.g", "d.h"};
    const std::vector<Json> values = {1, true, "word", "two words", "a: #b", Json::array({1, 2})};
    std::string text =
        *rc::gen::element("{}", "{\r\n  \"z\": 0 /* } */\r\n}\r\n", "z: 0",
                          "---\n# a: 1\nz: 0 # c\n\n", "c: {z: 0}\nd:\n    z: [0,\n      1]\n");
    for (const std::string& path : *rc::gen::container<Names>(rc::gen::elementOf(paths))) {
      const Json value = values[*rc::gen::resize(rc::kNominalSize,
                                                 rc::gen::inRange<std::size_t>(0, values.size()))];
      Document expected = Document::parse(text, {});
      expected.add(path,
                   value.is_array()    ? "1,2"
                   : value.is_string() ? value.get<std::string>()
                                       : value.dump(),
                   {});
      text = set_key(text, path, value);
      const Document now = Document::parse(text, {});
      RC_ASSERT(now.keys.size() == expected.keys.size());
      for (const auto& [name, key] : expected.keys)
        RC_ASSERT((now.has(name) && now.find(name)->text == key.text));
    }
  }));
}

TEST(SetArgument, LeavesTheRestOfTheScriptAsItIs) {
  const std::pair<const char*, const char*> cases[] = {
      {"python t.py --max-length $L --name \"$(date)\" > log",
       "python t.py --max-length 4 --name \"$(date)\" > log"},
      {"python t.py --max_length=8 # why", "python t.py --max_length=4 # why"},
      {"tune run r --config c.yaml max_length=8 b=1",
       "tune run r --config c.yaml max_length=4 b=1"},
      {"python t.py \\\n  --bf16\necho done",
       "python t.py \\\n  --bf16 \\\n  --max_length 4\necho done"},
      {"F='--max_length 8 --bf16'\npython t.py $F",
       "F='--max_length 8 --bf16'\npython t.py $F --max_length 4"},
  };
  for (const auto& [before, after] : cases) EXPECT_EQ(set_argument(before, "max_length", 4), after);
  EXPECT_EQ(set_argument("python t.py --no_bf16", "bf16", true), "python t.py --bf16 True");
  EXPECT_EQ(set_argument("python t.py", "fsdp", "a b;"), "python t.py --fsdp 'a b;'");
  EXPECT_EQ(set_variable("!A=1 python t.py", "A", "x y"), "!A=1 A='x y' python t.py");
}

TEST(UnifiedDiff, HasAHunkForEachChange) {
  EXPECT_EQ(unified_diff("f", "a\nb\nc\n", "a\nB\nc\nd\n"),
            "--- f\n+++ f\n@@ -2,1 +2,1 @@\n-b\n+B\n@@ -3,0 +4,1 @@\n+d\n");
}

}  // namespace
}  // namespace dryfit
