#include "explain/log.h"

#include <fmt/format.h>
#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <numeric>
#include <sstream>

#include "core/text.h"
#include "explain/explanation.h"

namespace dryfit {
namespace {

using testing::ElementsAre;

Explanation explained(const std::string& text) {
  std::istringstream stream(text);
  return diagnose(read_log(stream));
}

const std::string kMessage =
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 1.50 GiB. GPU 2 has a total "
    "capacity of 23.50 GiB of which 512.00 MiB is free. Process 7 has 3.00 GiB memory in use. "
    "Process 8 has 20.00 GiB memory in use. Of the allocated memory 19.25 GiB is allocated by "
    "PyTorch, and 256.00 MiB is reserved by PyTorch but unallocated.";

std::vector<std::pair<std::string, Bytes>> ledger_of(const std::string& text) {
  std::vector<std::pair<std::string, Bytes>> rows;
  for (const Share& row : explained(text).ledger) rows.emplace_back(row.name, row.bytes / kMiB);
  return rows;
}

TEST(Log, TheLedgerFindsItsOwnProcessAmongTheOthers) {
  using testing::Pair;
  EXPECT_THAT(
      ledger_of(kMessage),
      ElementsAre(Pair("live tensors", 19712), Pair("cached but unusable", 256),
                  Pair("outside PyTorch", 512), Pair("other processes", 3072), Pair("free", 512)));
}

TEST(Log, NoWidthOfWrappingHidesARanksMessage) {
  for (std::size_t width = 30; width < kMessage.size(); ++width) {
    std::string text;
    for (std::size_t at = 0; at < kMessage.size(); at += width)
      text.append("[rank3]: ").append(kMessage, at, width).append("\n");
    EXPECT_EQ(ledger_of(text), ledger_of(kMessage)) << width;
  }
}

TEST(Log, AMessageReadsTheSameHoweverItIsPasted) {
  EXPECT_TRUE(rc::check([] {
    const std::string prefix = *rc::gen::element(
        "", "[rank3]: ", "> ", "node-2: ", "│ ", "3: ", "2026-01-31T10:00:00.5Z ",
        "\x1b[36m(Worker pid=12)\x1b[0m ", "[default3]:", "[2026-01-31 10:00:00] [rank3]: ");
    const std::string newline = *rc::gen::element("\n", "\r\n", " \n");
    const auto width = *rc::gen::resize(rc::kNominalSize, rc::gen::inRange<std::size_t>(30, 400));
    // Some lie across the edge of a chunk.
    std::string text(
        *rc::gen::weightedElement<std::size_t>({{9, 0}, {1, 4 * kMiB - 16 * kKiB - 40}}), '\n');
    for (std::size_t at = 0; at < kMessage.size(); at += width)
      text.append(prefix).append(kMessage, at, width).append(newline);
    RC_ASSERT(ledger_of(text) == ledger_of(kMessage));
    RC_ASSERT(explained(text).message.requested.value_or(Printed{}).bytes == 1536 * kMiB);
  }));
}

TEST(Log, ACutMessageGivesNoWrongFigure) {
  for (std::size_t length = kMessage.find("Tried"); length < kMessage.size(); ++length) {
    const Explanation result = explained(kMessage.substr(0, length));
    const Message& message = result.message;
    ASSERT_EQ(result.memory, Memory::Device);
    EXPECT_EQ(message.requested.value_or(Printed{1536 * kMiB}).bytes, 1536 * kMiB) << length;
    EXPECT_EQ(message.capacity.value_or(Printed{24064 * kMiB}).bytes, 24064 * kMiB) << length;
    EXPECT_EQ(message.allocated.value_or(19712 * kMiB), 19712 * kMiB) << length;
  }
}

TEST(Log, ManyRanksGiveOneDiagnosis) {
  std::string text;
  for (const char* line :
       {"Traceback (most recent call last):", "  File \"t.py\", line 3, in train",
        "  File \"adam.py\", line 9, in _multi_tensor_adam"}) {
    for (const int rank : {5, 1, 2}) text += fmt::format("[rank{}]: {}\n", rank, line);
    text += "[rank0]:   File \"t.py\", line 3, in evaluate\n";
  }
  for (const int rank : {5, 1, 2}) text += fmt::format("[rank{}]: {}\n", rank, kMessage);
  const Explanation result = explained(text + "failed (exitcode: -15) local_rank: 0");
  EXPECT_THAT(result.ranks, ElementsAre(1, 2, 5));
  EXPECT_EQ(result.phase, Phase::Optimizer);
}

TEST(Log, ThePhaseComesFromTheTraceback) {
  const std::pair<const char*, Phase> cases[] = {
      {"from_pretrained _load_state_dict_into_meta_model", Phase::Loading},
      {"training_step compute_loss forward forward", Phase::Forward},
      {"optimizer_step closure forward to", Phase::Forward},
      {"compute_loss forward ForCausalLMLoss cross_entropy", Phase::Loss},
      {"backward _engine_run_backward recompute_fn forward", Phase::Backward},
      {"train step _init_group", Phase::Optimizer},
      {"train evaluate evaluation_loop forward", Phase::Evaluation},
      {"_maybe_log_save_evaluate _save_checkpoint state_dict", Phase::Saving},
      {"_load_optimizer_and_scheduler load_state_dict to", Phase::Resuming},
  };
  for (const char* form : {"  File \"a.py\", line 1, in {}\n",
                           "File ~/a.py:1, in Model.{}(self, x)\n", "│ /a.py:1 in {}   │\n"}) {
    for (const auto& [functions, phase] : cases) {
      std::string text;
      for (const std::string& function : split(functions, " "))
        text += fmt::format(fmt::runtime(form), function);
      EXPECT_EQ(explained(text + kMessage).phase, phase) << text;
    }
  }
}

TEST(Log, EachRuntimeHasItsMemoryAndItsSize) {
  using enum Memory;
  const std::tuple<const char*, Memory, Bytes> cases[] = {
      {"CUDA out of memory. Tried to allocate 6.00 MiB (GPU 0; 4.00 GiB total capacity; 3.00 GiB "
       "already allocated; 1.00 MiB free; 9.00 MiB cached)",
       Device, 6 * kMiB},
      {"HIP out of memory. Tried to allocate **2.00 GiB**. GPU ", Device, 2 * kGiB},
      {"Allocation on device 0 would exceed allowed memory.\nCurrently allocated : 1.00 "
       "GiB\nRequested : 3.00 MiB",
       Device, 3 * kMiB},
      {"MPS backend out of memory (MPS allocated: 5.00 GB, max allowed: 6.00 GB). Tried to "
       "allocate 256 bytes on",
       Device, 256},
      {"XPU out of memory. Tried to allocate 4.00 GiB (GPU  0;", Device, 4 * kGiB},
      {"NPU out of memory. NPUWorkspaceAllocator tried to allocate 8.00 MiB(NPU 0;", Device,
       8 * kMiB},
      {"[malloc_or_wait] Unable to allocate 4096 bytes.", Device, 4096},
      {"MODULE:PT_DEVMEM Allocation failed for size::1048576 (1)MB", Device, kMiB},
      {"MODULE:PT_SYNHELPER workspace Allocation of size ::2048 failed!", Device, 2048},
      {"Ran out of memory in memory space hbm. Used 1.50T of 15.48G hbm. Exceeded", Device,
       1536 * kGiB},
      {"Error allocating device buffer: Attempting to allocate 12.50M. That was", Device,
       12800 * kKiB},
      {"RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8192 bytes.", Device, 8192},
      {"OOM when allocating tensor with shape[4,8] and type half on", Device, 64},
      {"failed to allocate 1.00M (1048576 bytes) from device: CUDA_ERROR_OUT_OF_MEMORY", Device,
       kMiB},
      {"Failed to CUDA calloc async 24 bytes", Device, 24},
      {"CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`", Device, 0},
      {"DefaultCPUAllocator: not enough memory: you tried to allocate 512 bytes.", Host, 512},
      {"step 1\nKilled\n", Host, 0},
      {"run.sh: line 4: 77 Killed python t.py", Host, 0},
      {"command terminated with exit code 137", Host, 0},
      {"DataLoader worker (pid 3) is killed by signal: Bus error.\nexitcode: -9", SharedMemory, 0},
      {"CUDA out of memory. Tried to allocate more than 1EB memory.", None, 0},
      {"device-side assert triggered\nCUBLAS_STATUS_NOT_INITIALIZED", None, 0},
      {"out of resource: shared memory, Required: 9, Hardware limit: 8", None, 0},
      {"failed (exitcode: -11)", None, 0},
  };
  for (const auto& [text, memory, requested] : cases) {
    const Explanation result = explained(text);
    EXPECT_TRUE(result.found) << text;
    EXPECT_EQ(result.memory, memory) << text;
    EXPECT_EQ(result.message.requested.value_or(Printed{}).bytes, requested) << text;
  }
}

TEST(Log, WordsThatOnlyLookLikeAFailureAreNone) {
  for (const char* text :
       {"", "he killed the dragon", "Killing subprocess 7", "exit code 1370",
        "\"OOMKilled\": false", "srun: error: node1: task 0: Exited with exit code 1",
        "Allocation of 9 exceeds 10% of system memory."})
    EXPECT_FALSE(explained(text).found) << text;
}

TEST(Log, AnyLedgerSumsToTheCard) {
  EXPECT_TRUE(rc::check([] {
    std::string text = kMessage;
    for (const auto& [place, digit] :
         *rc::gen::arbitrary<std::vector<std::pair<unsigned, unsigned>>>()) {
      if (char& c = text[place % text.size()]; c >= '0' && c <= '9')
        c = static_cast<char>('0' + digit % 10);
    }
    const Explanation result = explained(text);
    const auto add = [](Bytes sum, const Share& row) { return sum + row.bytes; };
    RC_ASSERT(std::accumulate(result.ledger.begin(), result.ledger.end(), Bytes{0}, add) ==
              result.message.capacity.value_or(Printed{}).bytes);
  }));
}

}  // namespace
}  // namespace dryfit
