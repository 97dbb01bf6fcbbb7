#include "shell/shell.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "core/text.h"
#include "refusal.h"
#include "sources/launch_line.h"

namespace dryfit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

Names words_of(std::string_view script) {
  Names words;
  const std::vector<ShellCommand> launches = find_launches(script, "run.sh");
  for (const ShellWord& word : launches.front().words) words.push_back(word.text);
  return words;
}

// What follows `python train.py` in each launch, sorted. "<x>" is unresolved, and "<x...>" splits.
std::string arguments_of(std::string_view script) {
  Names all;
  for (const ShellCommand& launch : find_launches(script, "run.sh")) {
    Names words;
    for (const ShellWord& word : std::span(launch.words).subspan(2))
      words.push_back(word.unresolved ? '<' + word.text + (word.splits ? "...>" : ">") : word.text);
    for (const Doubt& doubt : launch.doubts) words.push_back('?' + doubt.setting);
    all.push_back(fmt::format("{}", fmt::join(words, " ")));
  }
  std::ranges::sort(all);
  return fmt::format("{}", fmt::join(all, " | "));
}

void expect_arguments(std::initializer_list<std::pair<std::string, const char*>> cases) {
  for (const auto& [script, arguments] : cases)
    EXPECT_EQ(arguments_of(script), arguments) << script;
}

std::string repeated(int count, const std::string& line) {
  std::string lines;
  for (int i = 0; i < count; ++i) lines += fmt::format(fmt::runtime(line), i);
  return lines;
}

TEST(Shell, JoinsLinesAndDropsWhatIsNotTheCommand) {
  for (const char* script : {
           "python t.py --bf16",
           "#!/bin/bash\n# it's a comment\nset -e\n\npython t.py \\\n  --bf16\n",
           "python t.py \\ \r\n --bf16\r\n",
           "Our team's job\n\n```sh\n$ python 't.py' \"--bf16\" > log 2>&1 &\n```",
           "1) Training (on one card)\n(env) me@box:~/work$ python t.py \\\n> --bf16",
           "pip install trl && python -c 'print(1)'\n!python t.py --bf16 | tee log",
           "%%bash\n%cd work\n%env S=t.py\n! python $S `# why` --bf16",
           "FLAGS=\"t.py --bf16\"\nA=1 python $FLAGS",
           "python ${SCRIPT:-t.py} --bf16 \"$@\" # why",
           "cat <<EOF\npython other.py --fp16 'x\nEOF\npython t.py --bf16",
           "bash <<-EOF\n\tpython t.py --bf16\n\tEOF",
           "sbatch -N 1 --wrap 'python t.py --bf16'",
           "nohup time -p timeout -k 5 2h stdbuf -oL taskset -c 0-3 python t.py --bf16",
           "uv run --with deepspeed --python 3.12 --frozen python t.py --bf16",
           "conda run -n python --no-capture-output poetry run pixi run -e gpu python t.py --bf16",
           "docker run --rm -it --gpus all -v $HOME:/w --ipc=host $IMAGE python t.py --bf16",
           "apptainer exec --nv -B /data i.sif bash -lc 'cd /w && python t.py --bf16'",
           "srun -u --cpu-bind none -c4 ray job submit --address $A -- python t.py --bf16",
       }) {
    EXPECT_THAT(words_of(script), ElementsAre("python", "t.py", "--bf16")) << script;
  }
}

TEST(Shell, LeavesWhatIsUnknownAsItIsWritten) {
  expect_arguments({
      {"python train.py $(rm -rf x; date) \"$HOME/a\" $1",
       "<$(rm -rf x; date)...> <$HOME/a> <$1...>"},
      {"N=$(nproc); python train.py \"$N\" $((N * 2)) \"${N:-1}\"",
       "<$(nproc)> <$((N * 2))> <$(nproc)>"},
      {"B=$1; python train.py ${B:-2} ${GPUS:-4} ${MORE:-}", "2 4"},
      {"python train.py \"${MORE[@]}\" --model <your-model> --bf16",
       "<${MORE[@]}...> --model <<your-model>> --bf16"},
      {"B=1; bash -c 'python train.py \"$B\"'", "<$B>"},
      {"bash -c \"python train.py $MORE '$OUT'\"", "<$MORE...> <$OUT>"},
      {"B=1; read B; python train.py \"$B\"", "<$B>"},
      {"main() { python train.py \"$1\" ${2:-3}; }; main \"$@\"", "<$1> 3"},
  });
}

TEST(Shell, FollowsBothWaysWhatItCannotDecide) {
  expect_arguments({
      {"B=16; if [ \"$1\" = debug ]; then B=1; fi; python train.py $B", "1 | 16"},
      {"B=1; [ -f big ] && B=2; grep -q x f || B=3; python train.py $B", "1 | 2 | 3"},
      {"case $SIZE in 7b) B=8 L=1;; 70b) B=1 L=2;; *) exit 1;; esac; python train.py $B $L",
       "1 2 | 8 1"},
      {"B=1 L=1; [ $X = y ] && B=2; [[ ${X} != y ]] || L=2; python train.py $B $L", "1 1 | 2 2"},
      {"M=; [ -d m ] && M=m; [ -z \"$M\" ] && exit 1; python train.py $M", "m"},
      {"if [ $# -lt 2 ]; then echo usage; exit; fi; python train.py 1", "1"},
      {"B=1; while [ $# -gt 0 ]; do B=$2; shift 2; done; python train.py $B", "1"},
      {"B=1; eval set -- \"$(getopt -o b: -- \"$@\")\"\n"
       "while :; do case $1 in -b) B=$2; shift 2;; --) shift; break;; esac; done; python train.py "
       "$B",
       "1"},
      {"if [ -z \"$B\" ]; then B=4; fi; python train.py $B", "4"},
      {"python train.py 1 ${LORA:+2}", "1 | 1 2"},
      {"python train.py 8 || python train.py 4", "4 | 8"},
      {"for B in 8 4 2; do python train.py $B && break; done", "2 | 4 | 8"},
      {"until python train.py 1; do sleep 5; done", "1"},
      {"B=1; for f in data/*; do B=$((B * 2)); done; python train.py \"$B\"",
       "<$((B * 2))> | <$B>"},
      {"B=1; for f in $(ls); do python train.py $B; B=2; done", "1 | 2"},
      {"B=$(test -f x && echo 2 || echo 3); python train.py $B", "2 | 3"},
      {"#SBATCH --array=0-2%1\nB=(1 4 9); python train.py ${B[$SLURM_ARRAY_TASK_ID]}", "1 | 4 | 9"},
  });
}

TEST(Shell, BranchesCostNothingUntilTheyReachALaunch) {
  const std::string branches = repeated(
      150, "if [ -n \"$V{0}\" ]; then export NCCL_{0}=1; LOG+=.{0}; fi; [ -d d{0} ] || exit 1\n");
  EXPECT_EQ(arguments_of(branches + "echo $LOG; bash -c 'python train.py 1'"), "1");
  // Too many values become one unknown.
  EXPECT_THAT(arguments_of(branches + "python train.py 1 \"$LOG\""), HasSubstr("$LOG"));
  const std::string options = repeated(20, "[ -f {0} ] && A+=(--{0})\n");
  const std::vector<ShellCommand> launches =
      find_launches("A=(--bf16)\n" + options + "python train.py \"${A[@]}\"", "run.sh");
  EXPECT_LE(launches.size(), 64U);
  for (const ShellCommand& launch : launches) {
    EXPECT_EQ(launch.words[2].text, "--bf16");
    EXPECT_TRUE(launch.words[3].splits);
  }
}

TEST(Shell, DoubtsWhatMayChangeTheLaunchAndNothingElse) {
  expect_arguments({
      {"source ~/venv/bin/activate; . /etc/profile; eval \"$(conda shell.bash hook)\"\n"
       "module load cuda; bash get_data.sh; srun $X -l hostname; python train.py 1",
       "1"},
      {"source gone.env; python train.py 1", "1 ?gone.env"},
      {"python train.py 1; source gone.env", "1"},
      {"eval $SETUP; export $(cat .env); python train.py 1", "1 ?eval ?export"},
      {"python train.py 1; bash train_more.sh", "1 ?train_more.sh"},
      {"python train.py 1; tmux new -d 'python train.py --bf16'", "1 ?tmux"},
      {"srun $OPTIONS bash -c 'python train.py 1'", "1 ?$OPTIONS"},
      {"docker run --env-file e image python train.py 1", "1 ?e"},
      {"sed -i s/1/8/ c.yaml; python train.py c.yaml > log.json", "c.yaml ?c.yaml"},
      {"cat > d/ds.json <<EOF\n{}\nEOF\npython train.py --deepspeed=d/ds.json",
       "--deepspeed=d/ds.json ?ds.json"},
      {"python train.py 1 \\\n  # --fp16 \\\n  --max_length 9", "1 ?--max_length"},
      {"python train.py 1 & python train.py 2 & wait; python train.py 3", "1 | 2 ?background | 3"},
      {"for i in 0 1; do CUDA_VISIBLE_DEVICES=$i python train.py $i & done", "0 | 1"},
      {"python train.py 1; f() { f; }; f", "1 ?launch"},
  });
  const auto sweep = find_launches("for i in {1..300}; do python train.py $i; done", "run.sh");
  EXPECT_EQ(sweep.size(), 256U);
  EXPECT_THAT(sweep.front().doubts.at(0).why, HasSubstr("over 256 jobs"));
}

TEST(Shell, HelpersAreNoLaunchesBesideOne) {
  const std::string helpers =
      "python prepare_data.py --config x.yaml; python merge.py; python -c 'import torch'\n"
      "python -m pip install -r r.txt; accelerate config; llamafactory-cli export m.yaml\n"
      "torchrun eval_sft.py --bf16; python other.py; echo python train.py --bf16\n";
  EXPECT_EQ(arguments_of(helpers + "python run.py --bf16"), "--bf16");
  EXPECT_EQ(arguments_of(helpers + "python evaluate.py --do_train"), "--do_train");
  EXPECT_EQ(arguments_of(helpers + "swift sft --model m"), "--model m");
  EXPECT_THAT(words_of(helpers), ElementsAre("python", "other.py"));
}

TEST(Shell, ReadsPowerShellAndCmd) {
  expect_arguments({
      {"python train.py --a 1 `\r\n  --out C:\\out\\ ` \r\n  --b 'it''s' # why",
       "--a 1 --out C:/out/ --b it's"},
      {"<# a\npython x.py --bf16 #>\n$Bs = 4; $env:L=\"8\"\n& python train.py $bs \"n$env:L\" "
       "$true",
       "4 n8 True"},
      {"$a = @(\n \"--x\", \"a b\" # why\n '--y')\n$a += @('1')\npython train.py @a",
       "--x a b --y 1"},
      {"$b = 1\nif ($big) { $b = 8 }\npython train.py \"$b\"\nif ($LASTEXITCODE) { exit 1 }",
       "<$B>"},
      {"$b = 1\nforeach ($b in 2, 4) {\n python train.py \"$b\" }", "<$B>"},
      {"$b = 2 * 4\npython train.py \"$b\" ($b + 1)", "<$B> <($b + 1)...>"},
      {"@echo off\r\nREM it's\r\nset bs=4\r\nset \"N=a b\"\r\npython train.py %BS% ^\r\n  \"%n%\" "
       "2>&1",
       "4 a b"},
      {"set A=2\nset /a B=a*4\nif not defined C set C=3\ncall python train.py %B% %C% %*", "8 3"},
      {"set B=1\nif \"%1\"==\"big\" (\n set B=8\n)\npython train.py \"%B%\" \"%1\"", "<$B> <${1}>"},
      {"set B=1\nfor %%b in (1 2) do python train.py \"%%b\"", "<%%b>"},
  });
}

TEST(Shell, RefusalsNameTheCause) {
  const std::pair<std::string, const char*> cases[] = {
      {"ls\npython t.py \"open", "line 2: the \" is never closed"},
      {"if true; then\npython t.py", "line 1: the if is never closed"},
      {"python t.py\ndone", "line 2: nothing opens the done"},
      {"ls -l", "no command"},
      {"sbatch gone.sh", "starts gone.sh, which is not at hand"},
      {"M=\n[ -z \"$M\" ] && exit 1\npython t.py", "exits at line 2"},
      {"A=xxxxxxxx\n" + repeated(40, "A=$A$A\n"), "too large"},
      {"echo {1..99999}{1..99999}", "too large"},
      {repeated(5000, "$("), "nested over 100 deep"},
  };
  for (const auto& refused : cases)
    EXPECT_THAT(refusal_of([&] { words_of(refused.first); }), HasSubstr(refused.second));
}

TEST(Shell, QuotedWordsComeBackAsTheyWere) {
  EXPECT_TRUE(rc::check([] {
    Names words = *rc::gen::container<Names>(rc::gen::container<std::string>(
        rc::gen::elementOf(std::string("a- '\"\\$#;&|<>(){}`\n*"))));
    words.insert(words.begin(), {"python", "t.py"});
    RC_ASSERT(words_of(join_for_shell(words)) == words);
  }));
}

TEST(Shell, AnyTextIsReadOrRefusedByName) {
  EXPECT_TRUE(rc::check([] {
    const Names pieces = split(
        "python~ torchrun~ accelerate~launch~ deepspeed~ srun~ docker~run~ bash~-c~ eval~ --nnodes "
        "--include~ A= A+=( $A ${ ${A } $( $(( ) ( [ ] [[~ ~]] ' \" ` \\ _ ~ - -- = : 8 t.py # > "
        "<< "
        "; && & if~ then~ fi while~ do~ done for~ ~in~ case~ esac shift read~ % ^ @ / $env: set~",
        " ");
    std::string script;
    for (const std::string& piece : *rc::gen::container<Names>(rc::gen::elementOf(pieces)))
      script += piece;
    std::ranges::replace(script, '~', ' ');
    std::ranges::replace(script, '_', '\n');
    const std::string file = *rc::gen::element("run.sh", "run.ps1", "run.bat");
    Settings settings;
    const std::string refusal =
        refusal_of([&] { read_launch(find_launches(script, file).front(), file, settings); });
    RC_ASSERT(refusal.empty() || refusal.starts_with(file));
  }));
}

}  // namespace
}  // namespace dryfit
