// What the stand-in's parts, and the kernels compiled for it, know of each other.
#pragma once

namespace standin {

struct Buffer {
  unsigned long length, item_size;
  bool is_writable;
};

// A kernel's function. Its parameters are `buffers`, and then one integer.
struct Entry {
  void (*call)(const unsigned long* parameters);
  unsigned most_threads;
  unsigned buffer_count;
  const Buffer* buffers;
};

// One thread's part of an mma.m16n8k8.
struct Fragments {
  unsigned a[4], b[2];
  float c[4];
};

// For the driver. Returns what the kernel did wrong, or null.
const char* run(const Entry& entry, unsigned blocks, unsigned threads,
                const unsigned long* parameters);

// For kernels. Threads that meet must do so at the same `line`.
extern unsigned block_number, thread_number;
void barrier(int line);
unsigned long shuffle_xor(int line, unsigned mask, unsigned long value, unsigned distance);
void mma(int line, Fragments& fragments);
void* block_array(unsigned number, unsigned long length, unsigned long item_size);
int compare_and_swap(int* place, int expected, int desired);

// Between the threads and the checks of memory.
[[noreturn]] void fail(const char* format, ...);
bool is_on_stack(unsigned long address);
void watch_launch(const Entry& entry, const unsigned long* parameters);
void watch_block();
void watch_barrier();

}  // namespace standin
