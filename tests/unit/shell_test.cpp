#include "input/shell.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "input/launch_line.h"
#include "refusal.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Names words_of(std::string_view script) { return find_launches(script, "run.sh").front().words; }

TEST(Shell, JoinsLinesAndDropsWhatIsNotTheCommand) {
  for (const char* script : {
           "python t.py --bf16",
           "#!/bin/bash\n# it's a comment\nset -e\n\npython t.py \\\n  --bf16\n",
           "python t.py \\ \r\n --bf16\r\n",
           "Our team's job\n\n```sh\n$ python 't.py' \"--bf16\" > log 2>&1 &\n```",
           "pip install trl && python -c 'print(1)'\n!python t.py --bf16 | tee log",
           "FLAGS=\"t.py --bf16\"\nA=1 python $FLAGS",
           "python ${SCRIPT:-t.py} --bf16  # why",
       }) {
    EXPECT_THAT(words_of(script), ElementsAre("python", "t.py", "--bf16")) << script;
  }
}

TEST(Shell, LeavesSubstitutionsAsText) {
  EXPECT_THAT(words_of("python t.py --name $(rm -rf x; date) $HOME"),
              ElementsAre("python", "t.py", "--name", "$(rm -rf x; date)", "$HOME"));
}

TEST(Shell, RefusalsNameTheCause) {
  std::string doubling = "A=xxxxxxxx\n";
  for (int i = 0; i < 40; ++i) doubling += "A=$A$A\n";
  const std::pair<std::string, const char*> cases[] = {
      {"python t.py \"open", "never closed"},
      {"ls -l", "no command"},
      {doubling, "too large"},
  };
  for (const auto& refused : cases)
    EXPECT_THAT(refusal_of([&] { words_of(refused.first); }), HasSubstr(refused.second));
}

TEST(Shell, QuotedWordsComeBackAsTheyWere) {
  EXPECT_TRUE(rc::check([] {
    Names words = *rc::gen::container<Names>(rc::gen::container<std::string>(
        rc::gen::elementOf(std::string("a- '\"\\$#;&|<>(){}`\n*"))));
    words.insert(words.begin(), "python");
    RC_ASSERT(words_of(join_for_shell(words)) == words);
  }));
}

TEST(Shell, AnyTextIsReadOrRefusedByName) {
  EXPECT_TRUE(rc::check([] {
    const Names pieces = {"python ",    "torchrun ", "accelerate launch ",
                          "deepspeed ", "--nnodes",  "--include ",
                          "A=",         "$A",        "${",
                          "}",          "$(",        ")",
                          "'",          "\"",        "\\",
                          "\n",         " ",         "-",
                          "--",         "=",         ":",
                          "8",          "t.py",      "#",
                          ">",          ";"};
    std::string script;
    for (const std::string& piece : *rc::gen::container<Names>(rc::gen::elementOf(pieces)))
      script += piece;
    Settings settings;
    const std::string refusal = refusal_of(
        [&] { read_launch(find_launches(script, "run.sh").front(), "run.sh", settings); });
    RC_ASSERT(refusal.empty() || refusal.starts_with("run.sh"));
  }));
}

}  // namespace
}  // namespace dryfit
