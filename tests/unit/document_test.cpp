#include "input/document.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "refusal.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

std::map<std::string, std::string> keys_of(std::string_view text) {
  std::map<std::string, std::string> keys;
  for (const auto& [name, key] : Document::parse(text, {Origin::Kind::Recipe, "job.yaml"}).keys)
    keys[name] = key.text;
  return keys;
}

TEST(Document, YamlAndJsonFlattenAlike) {
  for (const char* text : {
           "zero:\n  on: true\nto: [q, v]\nunset:\n",
           "# A title\r\n---\r\n\r\nZero: {ON: true}  # why\r\nto:\r\n- q\r\n- 'v'\r\n",
           "unset: null\nto: q,v\nzero:\n  <<: {on: true}\n",
           R"({"zero": {"on": true}, "to": ["q", "v"], "unset": null})",
           "// A title\n{\"zero\": {\"on\": True}, \"to\": [\"q\", \"v\"], \"unset\": None}",
           "# A title\n{\"zero\": {\"on\": true,}, \"to\": [\"q\", \"v\"]}",
       }) {
    EXPECT_THAT(keys_of(text), ElementsAre(Pair("to", "q,v"), Pair("zero.on", "true"))) << text;
  }
}

TEST(Document, RefusesWhatGrowsWithoutBound) {
  std::string aliases = "a0: &a0 [x, x, x, x]\n";
  for (int i = 1; i < 30; ++i)
    aliases += fmt::format("a{0}: &a{0} [*a{1}, *a{1}, *a{1}, *a{1}]\n", i, i - 1);
  EXPECT_THAT(refusal_of([&] { keys_of(aliases); }), HasSubstr("once its aliases are expanded"));
  EXPECT_THAT(refusal_of([] { keys_of("a: &a [*a]"); }), HasSubstr("32 levels deep"));
  EXPECT_THAT(refusal_of([] { keys_of("a: " + std::string(100'000, '[')); }),
              HasSubstr("job.yaml"));
}

TEST(Document, AnyTextIsReadOrRefusedByName) {
  EXPECT_TRUE(rc::check([] {
    const auto text = *rc::gen::container<std::string>(
        rc::gen::elementOf(std::string("ab1:: \n\n-[]{},&*<#\"'|?\xff")));
    const std::string refusal = refusal_of([&] { keys_of(text); });
    RC_ASSERT(refusal.empty() || refusal.starts_with("job.yaml"));
  }));
}

}  // namespace
}  // namespace dryfit
