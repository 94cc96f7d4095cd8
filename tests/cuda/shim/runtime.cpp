// Runs a kernel on the host: one fiber per thread, and one block after another.
//
// Blocks, and the threads that are ready, run in a random order, so that a missing barrier or a
// race shows as a wrong result. Divergent barriers and shuffles, misaligned accesses and accesses
// to unmapped memory end the launch with a message.

#include <setjmp.h>
#include <signal.h>
#include <sys/mman.h>

#if !defined(__x86_64__)
#error "the shim switches fibers with x86-64 instructions"
#endif

struct dim3 {
  unsigned x, y, z;
};
typedef int (*Entry)(void** arguments, int* sizes);

extern "C" {
dim3 threadIdx, blockIdx, blockDim, gridDim;
void shim_switch(void** save, void* resume);
}

asm(R"(
  .text
  .hidden shim_switch
  .globl shim_switch
shim_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace {

constexpr int MOST_THREADS = 1024, WARP = 32, SAVED_REGISTERS = 6;
// The odd cache line keeps the tops of the stacks in different sets of the cache.
constexpr long STACK_BYTES = (256 << 10) + 64;
constexpr int SIGNALS[] = {SIGSEGV, SIGBUS, SIGFPE};

struct Fiber {
  void* context;  // Null until it starts.
  char* stack;
  dim3 index;
  unsigned long long value;
  int lane;
};

Fiber fibers[MOST_THREADS];
char* stacks[MOST_THREADS];
int idle_stacks, ready[MOST_THREADS], ready_count, current, threads, finished;
int at_barrier, votes, verdict, at_shuffle[MOST_THREADS / WARP];
void *scheduler, *barrier_site, **arguments;
Entry entry;
unsigned long long state;
sigjmp_buf escape;
const char* volatile fault;

[[noreturn]] void stop(const char* message) {
  fault = message;
  siglongjmp(escape, 1);
}

void on_signal(int signal) {
  stop(signal == SIGFPE ? "an integer division trapped" : "an access was out of bounds");
}

unsigned long long random_below(unsigned long long limit) {
  state = state * 6364136223846793005 + 1442695040888963407;
  return (unsigned __int128)state * limit >> 64;
}

dim3 unflatten(unsigned long long flat, dim3 shape) {
  return {unsigned(flat % shape.x), unsigned(flat / shape.x % shape.y),
          unsigned(flat / shape.x / shape.y)};
}

void wait() { shim_switch(&fibers[current].context, scheduler); }

void wake(int first, int count) {
  for (int thread = first; thread < first + count; ++thread) ready[ready_count++] = thread;
}

void run_thread() {
  entry(arguments, nullptr);
  stacks[idle_stacks++] = fibers[current].stack;
  ++finished;
  wait();
}

void run_block() {
  finished = 0;
  for (int thread = 0; thread < threads; ++thread) fibers[thread].context = nullptr;
  wake(0, threads);
  while (ready_count > 0) {
    const int chosen = random_below(ready_count);
    current = ready[chosen];
    ready[chosen] = ready[--ready_count];
    Fiber& fiber = fibers[current];
    if (!fiber.context) {
      fiber.stack = stacks[--idle_stacks];
      void** top = (void**)fiber.stack;
      top[-1] = nullptr;
      top[-2] = (void*)run_thread;
      fiber.context = top - 2 - SAVED_REGISTERS;
    }
    threadIdx = fiber.index;
    shim_switch(&scheduler, fiber.context);
  }
  if (finished < threads)
    stop("some threads never reach a barrier or shuffle at which others wait");
}

void run_grid() {
  static char* const memory =
      (char*)mmap(nullptr, MOST_THREADS * STACK_BYTES, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) stop("there is no memory for the stacks");
  idle_stacks = threads;
  ready_count = at_barrier = votes = 0;
  for (int& count : at_shuffle) count = 0;
  for (int thread = 0; thread < threads; ++thread) {
    stacks[thread] = memory + (thread + 1) * STACK_BYTES;
    fibers[thread].index = unflatten(thread, blockDim);
  }
  // A prime above any extent of a grid shares no factor with the count, so every block comes once.
  const unsigned long long blocks = 1ull * gridDim.x * gridDim.y * gridDim.z;
  const unsigned long long step = (random_below(2) ? 2654435761 : 4294967291) % blocks;
  for (unsigned long long left = blocks, block = random_below(blocks); left > 0; --left) {
    blockIdx = unflatten(block = (block + step) % blocks, gridDim);
    run_block();
  }
}

}  // namespace

extern "C" int shim_barrier(int vote) {
  void* const site = __builtin_return_address(0);
  if (at_barrier > 0 && site != barrier_site)
    stop("the threads of a block wait at different barriers");
  barrier_site = site;
  votes |= vote != 0;
  if (++at_barrier == threads) {
    verdict = votes;
    at_barrier = votes = 0;
    wake(0, threads);
  }
  wait();
  return verdict;
}

extern "C" unsigned long long shim_shuffle(unsigned mask, unsigned long long value, int lane) {
  if (mask != ~0u) stop("the shim shuffles whole warps only");
  const int warp = current / WARP;
  fibers[current].value = value;
  fibers[current].lane = lane & (WARP - 1);
  if (++at_shuffle[warp] == WARP) {
    Fiber* const lanes = fibers + warp * WARP;
    unsigned long long offered[WARP];
    for (int it = 0; it < WARP; ++it) offered[it] = lanes[it].value;
    for (int it = 0; it < WARP; ++it) lanes[it].value = offered[lanes[it].lane];
    at_shuffle[warp] = 0;
    wake(warp * WARP, WARP);
  }
  wait();
  return fibers[current].value;
}

// What -fsanitize=alignment calls. A GPU faults on such an access, where x86-64 would carry on.
extern "C" void __ubsan_handle_type_mismatch_v1(void*, void*) { stop("an access was misaligned"); }

// Returns null, or what went wrong. `shape` is the grid and then the block.
extern "C" const char* shim_launch(Entry kernel, void** values, const dim3* shape,
                                   unsigned long long seed) {
  entry = kernel, arguments = values, gridDim = shape[0], blockDim = shape[1], state = seed;
  threads = blockDim.x * blockDim.y * blockDim.z;
  fault = nullptr;
  struct sigaction action = {}, previous[3];
  action.sa_handler = on_signal;
  action.sa_flags = SA_NODEFER;
  for (int it = 0; it < 3; ++it) sigaction(SIGNALS[it], &action, &previous[it]);
  if (!sigsetjmp(escape, 0)) run_grid();
  for (int it = 0; it < 3; ++it) sigaction(SIGNALS[it], &previous[it], nullptr);
  return fault;
}
