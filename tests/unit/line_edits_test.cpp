#include "fit/text_edits.h"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

namespace dryfit {
namespace {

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
