// Runs a launch, one block after another. Each thread is a fiber, which runs until it must wait.
#undef _FORTIFY_SOURCE  // which forbids jumps between stacks
#include <setjmp.h>
#include <ucontext.h>

#include <bit>
#include <cstdarg>
#include <cstdio>

#include "machine.h"

namespace standin {
unsigned block_number, thread_number;

namespace {
constexpr unsigned kWarp = 32, kMostThreads = 1024, kStack = 1 << 18;

enum class State { ready, done, barrier, shuffle, mma };

struct Fiber {
  jmp_buf resume;
  State state;
  int line;
  unsigned long value;
  unsigned distance;
  Fragments* fragments;
};

Fiber fibers[kMostThreads];
alignas(64) char stacks[kMostThreads][kStack];
unsigned started;
jmp_buf scheduler, escape;
const Entry* entry;
const unsigned long* parameters;
char message[300];

void wait(State state, int line) {
  Fiber& self = fibers[thread_number];
  self.state = state;
  self.line = line;
  if (!_setjmp(self.resume)) _longjmp(scheduler, 1);
}

void fiber_main() {
  for (;;) {
    entry->call(parameters);
    wait(State::done, 0);
  }
}

void resume(unsigned thread) {
  thread_number = thread;
  if (_setjmp(scheduler)) return;
  if (thread < started) _longjmp(fibers[thread].resume, 1);
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[started++], 0, kStack};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

void require_together(const Fiber* group, unsigned count, const char* what) {
  for (unsigned i = 1; i < count; ++i)
    if (group[i].state != group->state || group[i].line != group->line)
      fail("the threads of a %s diverge, to lines %d and %d", what, group->line, group[i].line);
}

void exchange(Fiber* warp) {
  unsigned long values[kWarp];
  for (unsigned i = 0; i < kWarp; ++i) values[i] = warp[i ^ warp[i].distance].value;
  for (unsigned i = 0; i < kWarp; ++i) warp[i].value = values[i];
}

// The layouts are those of SM80_16x8x8_F32TF32TF32F32_TN in NVIDIA's CUTLASS: strides that take a
// thread and a register to a place in a column-major matrix, A as M by K, B as N by K, C as M by N.
void multiply(Fiber* warp) {
  auto tf32 = [](unsigned bits) { return std::bit_cast<float>(bits & ~0x1fffu); };
  float a[16 * 8], b[8 * 8];
  for (unsigned t = 0; t < kWarp; ++t) {
    const Fragments& x = *warp[t].fragments;
    for (unsigned v = 0; v < 4; ++v) a[t % 4 * 16 + t / 4 + v % 2 * 8 + v / 2 * 64] = tf32(x.a[v]);
    for (unsigned v = 0; v < 2; ++v) b[t % 4 * 8 + t / 4 + v * 32] = tf32(x.b[v]);
  }
  for (unsigned t = 0; t < kWarp; ++t)
    for (unsigned v = 0; v < 4; ++v) {
      unsigned place = t % 4 * 32 + t / 4 + v % 2 * 16 + v / 2 * 8;
      float sum = 0;
      for (unsigned k = 0; k < 8; ++k) sum += a[place % 16 + k * 16] * b[place / 16 + k * 8];
      warp[t].fragments->c[v] += sum;
    }
}

// Until it ends or reaches a barrier.
void run_warp(unsigned first) {
  for (Fiber* warp = fibers + first;;) {
    for (unsigned i = 0; i < kWarp; ++i) resume(first + i);
    require_together(warp, kWarp, "warp");
    if (warp->state == State::shuffle) exchange(warp);
    else if (warp->state == State::mma) multiply(warp);
    else return;
  }
}

void run_block(unsigned threads) {
  watch_block();
  do {
    for (unsigned first = 0; first < threads; first += kWarp) run_warp(first);
    require_together(fibers, threads, "block");
    watch_barrier();
  } while (fibers->state == State::barrier);
}
}  // namespace

const char* run(const Entry& what, unsigned blocks, unsigned threads, const unsigned long* given) {
  entry = &what;
  parameters = given;
  if (_setjmp(escape)) {
    started = 0;  // the fibers are in the middle of something
    return message;
  }
  if (threads % kWarp) fail("a block must be whole warps");
  watch_launch(what, given);
  for (block_number = 0; block_number < blocks; ++block_number) run_block(threads);
  return nullptr;
}

void fail(const char* format, ...) {
  int used = snprintf(message, sizeof message, "block %u, thread %u: ", block_number, thread_number);
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + used, sizeof message - used, format, arguments);
  va_end(arguments);
  _longjmp(escape, 1);
}

bool is_on_stack(unsigned long address) {
  return address - reinterpret_cast<unsigned long>(stacks[thread_number]) < kStack;
}

void barrier(int line) { wait(State::barrier, line); }

unsigned long shuffle_xor(int line, unsigned mask, unsigned long value, unsigned distance) {
  if (mask != ~0u || distance >= kWarp) fail("a shuffle must be of one whole warp");
  Fiber& self = fibers[thread_number];
  self.value = value;
  self.distance = distance;
  wait(State::shuffle, line);
  return self.value;
}

void mma(int line, Fragments& fragments) {
  fibers[thread_number].fragments = &fragments;
  wait(State::mma, line);
}

}  // namespace standin
