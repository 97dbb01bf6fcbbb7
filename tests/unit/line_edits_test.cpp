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
      {"F='--max_length 8 --bf16'\npython t.py $F", "F='--max_length 4 --bf16'\npython t.py $F"},
      {"A=(\n  \"--max_length\" \"$((2 * L))\"\n)\npython t.py \"${A[@]}\"",
       "A=(\n  \"--max_length\" \"4\"\n)\npython t.py \"${A[@]}\""},
      {"for L in 8 9; do python t.py --max_length $L --out $L; done\npython t.py --bf16",
       "for L in 8 9; do python t.py --max_length 4 --out $L; done\npython t.py --bf16 "
       "--max_length 4"},
      {"[ -f x ] && F='--max_length 8' || F='--max_length=9'\npython t.py $F",
       "[ -f x ] && F='--max_length 4' || F='--max_length=4'\npython t.py $F"},
      {"B=2\nC=\"python t.py --b $B\"\nsrun bash -c \"$C\"",
       "B=2\nC=\"python t.py --b $B\"\nsrun bash -c \"$C --max_length 4\""},
      {"python t.py `\r\n  --bf16\r\n", "python t.py `\r\n  --bf16 `\r\n  --max_length 4\r\n"},
      {"set L=8\npython t.py ^\n --max_length %L% ^\n --bf16",
       "set L=8\npython t.py ^\n --max_length 4 ^\n --bf16"},
      {"set L=8\npython t.py ^\n --b %L%", "set L=8\npython t.py ^\n --b %L% ^\n --max_length 4"},
      {"$a = @('--max_length', '8')\npython t.py @a",
       "$a = @('--max_length', '4')\npython t.py @a"},
  };
  for (const auto& [before, after] : cases) EXPECT_EQ(set_argument(before, "max_length", 4), after);
  EXPECT_EQ(set_argument("python t.py --no_bf16", "bf16", true), "python t.py --bf16 True");
  EXPECT_EQ(set_argument("python t.py", "fsdp", "a b;"), "python t.py --fsdp 'a b;'");
  EXPECT_EQ(set_argument("python t.py --on q v --bf16", "on", {"a", "b", "c"}),
            "python t.py --on a b c --bf16");
}

TEST(SetVariable, PutsItWhereTheLaunchSeesIt) {
  const std::pair<const char*, const char*> cases[] = {
      {"!A=1 python t.py", "!A=1 PYTORCH_ALLOC_CONF=a:1 python t.py"},
      {"srun bash -c 'python t.py'", "srun bash -c 'PYTORCH_ALLOC_CONF=a:1 python t.py'"},
      {"docker run image python t.py", "docker run image env PYTORCH_ALLOC_CONF=a:1 python t.py"},
      {"python t.py `\n --bf16", "$env:PYTORCH_ALLOC_CONF = 'a:1'\npython t.py `\n --bf16"},
      {"python t.py ^\r\n --bf16", "set \"PYTORCH_ALLOC_CONF=a:1\"\r\npython t.py ^\r\n --bf16"},
  };
  for (const auto& [before, after] : cases)
    EXPECT_EQ(set_variable(before, "PYTORCH_ALLOC_CONF", "a:1"), after);
}

TEST(LaunchText, HasTheAssignmentsThatTheLaunchDrawsOn) {
  EXPECT_EQ(launch_text(
                "# Title\nLOG=x\nA=(\n  --bf16\n)\necho $LOG\npython t.py \\\n  \"${A[@]}\"\nls\n",
                "run.sh"),
            "A=(\n  --bf16\n)\npython t.py \\\n  \"${A[@]}\"\n");
}

TEST(UnifiedDiff, HasAHunkForEachChange) {
  EXPECT_EQ(unified_diff("f", "a\nb\nc\n", "a\nB\nc\nd\n"),
            "--- f\n+++ f\n@@ -2,1 +2,1 @@\n-b\n+B\n@@ -3,0 +4,1 @@\n+d\n");
}

}  // namespace
}  // namespace dryfit
