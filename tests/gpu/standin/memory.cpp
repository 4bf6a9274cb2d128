// Checks every load and store of a kernel. Kernels are compiled with -fsanitize=thread, which makes
// each access call a hook, and this file defines the hooks in place of the sanitizer's library.
//
// Threads are ordered only by the barriers of their own block. Warps do not count as in step.
#include <vector>

#include "machine.h"

namespace standin {
namespace {
constexpr unsigned long kBlockMemory = 48 << 10, kGap = 4096;
constexpr unsigned kSeveral = ~0u;

// Who last wrote and read an element, and when. Threads are numbered from 1 through the launch.
struct Cell {
  unsigned writer, written, reader, read;
};

struct Region {
  unsigned long start, size, item_size;
  bool is_block_memory;
  std::vector<Cell> cells;  // none if it is read-only
};

std::vector<Region> buffers, arrays;
alignas(16) char block_memory[kBlockMemory + 64 * kGap];
unsigned long block_memory_used;
unsigned now, block_began;  // barriers are the clock

void check_order(Region& region, Cell& cell, bool is_write) {
  unsigned me = block_number * 1024 + thread_number + 1;
  unsigned since = region.is_block_memory ? now : 1;  // a barrier orders nothing between blocks
  if (cell.written >= since && cell.writer != me) fail("a race: another thread wrote this element");
  if (is_write) {
    if (cell.read >= since && cell.reader != me) fail("a race: another thread read this element");
    cell.writer = me;
    cell.written = now;
    return;
  }
  if (region.is_block_memory && cell.written < block_began)
    fail("a read of shared memory that nothing has written");
  cell.reader = cell.read >= since && cell.reader != me ? kSeveral : me;
  cell.read = now;
}

Region* find(unsigned long address, unsigned long size) {
  for (auto* regions : {&arrays, &buffers})
    for (Region& region : *regions)
      if (address >= region.start && address + size <= region.start + region.size) return &region;
  return nullptr;
}

void access(void* pointer, unsigned long size, bool is_write) {
  auto address = reinterpret_cast<unsigned long>(pointer);
  if (is_on_stack(address)) return;
  Region* region = find(address, size);
  if (!region) fail("a %s of %lu bytes is out of bounds", is_write ? "write" : "read", size);
  if (address & (size - 1)) fail("an access of %lu bytes is misaligned", size);
  if (region->cells.empty()) {
    if (is_write) fail("a write to an input");
    return;
  }
  int shift = __builtin_ctzl(region->item_size);
  Cell* cell = &region->cells[(address - region->start) >> shift];
  for (unsigned long i = 0; i < size; i += region->item_size)
    check_order(*region, *cell++, is_write);
}
}  // namespace

void watch_launch(const Entry& entry, const unsigned long* parameters) {
  buffers.clear();
  arrays.clear();
  block_memory_used = now = 0;
  for (unsigned i = 0; i < entry.buffer_count; ++i) {
    auto [length, item_size, is_writable] = entry.buffers[i];
    unsigned long start = parameters[i], size = length * item_size;
    for (const Region& other : buffers)
      if (is_writable && size && other.size && start < other.start + other.size &&
          other.start < start + size)
        fail("buffer %u is written, and overlaps another", i);
    buffers.push_back({start, size, item_size, false, std::vector<Cell>(is_writable ? length : 0)});
  }
}

void watch_block() { block_began = ++now; }
void watch_barrier() { ++now; }

void* block_array(unsigned number, unsigned long length, unsigned long item_size) {
  if (number == arrays.size()) {
    char* start = block_memory + block_memory_used + (number + 1) * kGap;
    block_memory_used += (length * item_size + 15) / 16 * 16;
    if (block_memory_used > kBlockMemory || number > 60) fail("too much shared memory");
    auto address = reinterpret_cast<unsigned long>(start);
    arrays.push_back({address, length * item_size, item_size, true, std::vector<Cell>(length)});
  }
  return reinterpret_cast<void*>(arrays[number].start);
}

int compare_and_swap(int* place, int expected, int desired) {
  if (!find(reinterpret_cast<unsigned long>(place), 4)) fail("an atomic is out of bounds");
  int before = *place;
  if (before == expected) *place = desired;
  return before;
}

#define HOOKS(size)                                                   \
  void __tsan_read##size(void* place) { access(place, size, false); } \
  void __tsan_write##size(void* place) { access(place, size, true); }

extern "C" {
void __tsan_init() {}
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
}

}  // namespace standin
