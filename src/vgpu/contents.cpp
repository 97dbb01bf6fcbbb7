#include "contents.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <mutex>

#include "abi.h"

namespace dryfit::vgpu {
namespace {

constexpr std::size_t kLargestBlindCopy = std::size_t{1} << 20;
// Above the largest tensor that Python computes, with what the allocator may add to it.
constexpr std::size_t kLargestWithValues = std::size_t{64} << 20;

struct Block {
  char* start;
  std::size_t bytes;
  Contents contents;
};

struct Blocks {
  std::mutex lock;
  std::map<const void*, Block> by_start;
};

// Never destroyed: tensors are freed by other libraries' destructors at exit.
Blocks& blocks() {
  static auto* const kBlocks = [] {
    constexpr auto kUnlock = [] { blocks().lock.unlock(); };
    pthread_atfork([] { blocks().lock.lock(); }, kUnlock, kUnlock);
    return new Blocks;
  }();
  return *kBlocks;
}

Block* block_at(const void* pointer) {
  auto found = blocks().by_start.upper_bound(pointer);
  if (found == blocks().by_start.begin()) return nullptr;
  Block& block = (--found)->second;
  return pointer < block.start + block.bytes ? &block : nullptr;
}

bool is_held(Contents contents) { return contents < Contents::Absent; }

// Storing what is already there would make the kernel back the page, and most data here is zeros.
void copy_changes(char* to, const char* from, std::size_t bytes) {
  constexpr std::size_t kStride = 4096;
  for (std::size_t at = 0; at < bytes; at += kStride) {
    const std::size_t count = std::min(kStride, bytes - at);
    if (std::memcmp(to + at, from + at, count) != 0) std::memmove(to + at, from + at, count);
  }
}

// Whole pages go back to the kernel, which hands them out again as zeros.
void clear(const Block& block) {
  static const auto kPage = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t head =
      std::min(block.bytes, -reinterpret_cast<std::uintptr_t>(block.start) % kPage);
  const std::size_t pages = (block.bytes - head) / kPage * kPage;
  std::memset(block.start, 0, head);
  if (pages > 0) madvise(block.start + head, pages, MADV_DONTNEED);
  std::memset(block.start + head + pages, 0, block.bytes - head - pages);
}

bool set(Block& block, Contents contents) {
  if (block.bytes > kLargestWithValues) contents = Contents::Absent;
  if (is_held(block.contents) && !is_held(contents)) clear(block);
  block.contents = contents;
  return is_held(contents);
}

// The copy may cover only a part of the block.
Contents after_copy(Contents before, Contents copied) {
  if (before == Contents::Unwritten) return std::min(copied, Contents::Absent);
  if (!is_held(before) && !is_held(copied)) return Contents::Absent;
  return std::min(std::max(before, copied), Contents::Guessed);
}

}  // namespace

void begin_block(void* block, std::size_t bytes) {
  const std::lock_guard guard(blocks().lock);
  blocks().by_start[block] = {static_cast<char*>(block), bytes, Contents::Unwritten};
}

void end_block(void* block) {
  const std::lock_guard guard(blocks().lock);
  if (auto node = blocks().by_start.extract(block)) set(node.mapped(), Contents::Absent);
}

bool has_values(const void* pointer) {
  const std::lock_guard guard(blocks().lock);
  const Block* block = block_at(pointer);
  return block == nullptr || is_held(block->contents);
}

void copy_contents(void* to, const void* from, std::size_t bytes) {
  const std::lock_guard guard(blocks().lock);
  const Block* source = block_at(from);
  Contents copied = source != nullptr ? source->contents : Contents::True;
  if (bytes > kLargestBlindCopy && (source == nullptr || !is_held(copied)))
    copied = Contents::Absent;
  Block* target = block_at(to);
  if (target != nullptr && !set(*target, after_copy(target->contents, copied))) return;
  if (is_held(copied) || bytes <= kLargestBlindCopy)
    copy_changes(static_cast<char*>(to), static_cast<const char*>(from), bytes);
}

void fill_contents(void* to, int value, std::size_t bytes) {
  if (bytes > kLargestBlindCopy || !has_values(to)) return;
  std::for_each_n(static_cast<char*>(to), bytes, [&](char& byte) {
    if (byte != static_cast<char>(value)) byte = static_cast<char>(value);
  });
}

// A CUDA tensor on other memory, such as an extension's, is never computed.
DRYFIT_EXPORT Contents dryfit_contents(const void* pointer) {
  const std::lock_guard guard(blocks().lock);
  const Block* block = block_at(pointer);
  return block != nullptr ? block->contents : Contents::Absent;
}

// Returns whether the block may now be given values.
DRYFIT_EXPORT int dryfit_set_contents(const void* pointer, Contents contents) {
  const std::lock_guard guard(blocks().lock);
  Block* block = block_at(pointer);
  return block != nullptr && set(*block, contents) ? 1 : 0;
}

}  // namespace dryfit::vgpu
