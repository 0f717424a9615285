// Runs CUDA kernels on the CPU. Blocks run one after another; each thread of a block is a
// fiber, and a seeded scheduler picks the next one at every barrier, warp call and atomic.
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>
#include <type_traits>
#include <utility>
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(...)
#define __sanitizer_finish_switch_fiber(...)
#endif

#define __global__
#define __device__
#define __host__
#define __constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __syncthreads() emu::barrier(__LINE__)
#define EMU_RAW __attribute__((noinline, no_sanitize_address)) static

struct dim3 { unsigned x, y, z; };
struct alignas(16) int4 { int x, y, z, w; };
struct alignas(16) uint4 { unsigned x, y, z, w; };
static dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 32;

namespace emu {
constexpr size_t STACK = 64 << 10;
struct Context { void* jump[5]; const void* stack; size_t size; };
struct Thread { Context* context; dim3 index; unsigned mask, source, votes; uint64_t sent, got; };
static Thread threads[1024];
static Context host, fibers[1024];
// A thread takes a fiber when it starts and gives it back when it ends, so that few stacks are in the cache at once.
static Context* idle[1024];
static int n_idle, n_fibers;
static int self, ready[1024], n_ready, n_threads, n_live, n_waiting, barrier_line;
static unsigned live[32], arrived[32];
static uint64_t state, block_serial;
static void (*body)(void**);
static void** arguments;
static void* dynamic_shared;
static char error[200];

static unsigned random_below(unsigned n) {
    state = state * 6364136223846793005ull + 1442695040888963407ull;
    return (state >> 32) * n >> 32;
}

// swapcontext makes a system call on every switch, so it only starts a fiber.
EMU_RAW void jump(Context& to) { __builtin_longjmp(to.jump, 1); }
EMU_RAW void transfer(Context& from, Context& to, ucontext_t* fresh = nullptr) {
    __sanitizer_start_switch_fiber(nullptr, to.stack, to.size);
    if (!__builtin_setjmp(from.jump)) fresh ? (void)setcontext(fresh) : jump(to);
    __sanitizer_finish_switch_fiber(nullptr, nullptr, nullptr);
}
static void suspend() { transfer(*threads[self].context, host); }
static void preempt() { ready[n_ready++] = self; suspend(); }
static void fail(const char* what) {
    snprintf(error, sizeof error, "%s in block (%u,%u,%u), thread %d", what, blockIdx.x, blockIdx.y, blockIdx.z, self);
}

static void barrier(int line) {
    if (n_waiting && line != barrier_line) fail("threads wait at different __syncthreads()");
    barrier_line = line;
    if (++n_waiting == n_threads)
        for (; n_waiting; --n_waiting) ready[n_ready++] = n_waiting - 1;
    suspend();
}

// Completes the warp call of `mask` once every lane it names has arrived or exited.
static void complete(int warp, unsigned mask) {
    mask &= live[warp];
    if (mask & ~arrived[warp]) return;
    Thread* lanes = threads + 32 * warp;
    unsigned votes = 0;
    for (int i = 0; i < 32; ++i) if (mask >> i & 1 && lanes[i].sent) votes |= 1u << i;
    for (int i = 0; i < 32; ++i) if (mask >> i & 1) {
        if (!(mask >> lanes[i].source & 1)) fail("shuffle reads an exited or unnamed lane");
        lanes[i].got = lanes[lanes[i].source].sent;
        lanes[i].votes = votes;
        ready[n_ready++] = 32 * warp + i;
    }
    arrived[warp] &= ~mask;
}
static int lane() { return self & 31; }
template <class T> T exchange(unsigned mask, T value, int source) {
    Thread& me = threads[self];
    if (!(mask >> lane() & 1)) fail("lane is missing from its own mask");
    me.mask = mask, me.source = source, me.sent = 0;
    memcpy(&me.sent, &value, sizeof value);
    arrived[self / 32] |= 1u << lane();
    complete(self / 32, mask);
    suspend();
    memcpy(&value, &me.got, sizeof value);
    return value;
}

static void fiber() {
    __sanitizer_finish_switch_fiber(nullptr, &host.stack, &host.size);
    for (;; suspend()) {
        body(arguments);
        --n_live, idle[n_idle++] = threads[self].context;
        live[self / 32] &= ~(1u << lane());
        for (int warp = self / 32, i = 0; arrived[warp] && i < 32; ++i)
            if (arrived[warp] >> i & 1) complete(warp, threads[32 * warp + i].mask);
    }
}

static void run_block() {
    ++block_serial, n_ready = n_live = n_threads, n_waiting = 0;
    memset(live, 0, sizeof live), memset(arrived, 0, sizeof arrived);
    for (int t = 0; t < n_threads; ++t) ready[t] = t, threads[t].context = nullptr, live[t / 32] |= 1u << t % 32;
    while (n_ready && !*error) {
        std::swap(ready[random_below(n_ready)], ready[n_ready - 1]);
        Thread& thread = threads[self = ready[--n_ready]];
        threadIdx = thread.index;
        if (!thread.context && n_idle) thread.context = idle[--n_idle];
        if (thread.context) { transfer(host, *thread.context); continue; }
        Context& context = *(thread.context = &fibers[n_fibers++]);
        ucontext_t fresh;
        getcontext(&fresh);
        free((void*)context.stack);
        context.stack = fresh.uc_stack.ss_sp = malloc(STACK);
        context.size = fresh.uc_stack.ss_size = STACK;
        makecontext(&fresh, fiber, 0);
        transfer(host, context, &fresh);
    }
    if (n_live && !*error) fail("some threads never reach a barrier or warp call");
    if (*error) n_idle = n_fibers = 0;
}

// Shared memory starts each block as junk, as it may on a GPU.
static void poison(void* memory, size_t size, uint64_t& serial) {
    if (std::exchange(serial, block_serial) != block_serial) memset(memory, 0x7f, size);
}

template <class T> char* describe(char* out) {
    using U = std::remove_cv_t<std::remove_pointer_t<T>>;
    char kind = std::is_same_v<U, bool> ? 'b' : std::is_floating_point_v<U> ? 'f'
              : std::is_signed_v<U> ? 'i' : std::is_unsigned_v<U> ? 'u' : 'V';
    return out + sprintf(out, "%s%c%zu ", std::is_pointer_v<T> ? "*" : "", kind, sizeof(U));
}
template <class... A> void signature(void (*)(A...), char* out) { ((out = describe<A>(out)), ...); }
template <class... A, size_t... I> void call(void (*f)(A...), void** a, std::index_sequence<I...>) { f(*(A*)a[I]...); }
template <class... A> void call(void (*f)(A...), void** a) { call(f, a, std::index_sequence_for<A...>{}); }
}  // namespace emu

extern "C" const char* emu_launch(void (*body)(void**), void** arguments, const dim3* shape, size_t shared, uint64_t seed) {
    using namespace emu;
    emu::body = body, emu::arguments = arguments, state = seed, *error = 0;
    gridDim = shape[0], blockDim = shape[1], n_threads = blockDim.x * blockDim.y * blockDim.z;
    for (unsigned t = 0; t < n_threads; ++t)
        threads[t].index = {t % blockDim.x, t / blockDim.x % blockDim.y, t / blockDim.x / blockDim.y};
    dynamic_shared = malloc(shared);
    const uint64_t n = 1ull * gridDim.x * gridDim.y * gridDim.z, first = random_below(n);
    for (uint64_t i = 0; i < n && !*error; ++i) {
        const uint64_t b = (first + i * 2654435761) % n;  // A prime stride scrambles block order.
        blockIdx = {unsigned(b % gridDim.x), unsigned(b / gridDim.x % gridDim.y), unsigned(b / gridDim.x / gridDim.y)};
        memset(dynamic_shared, 0x7f, shared);
        run_block();
    }
    free(dynamic_shared);
    return error;
}

template <class T> T __shfl_sync(unsigned m, T v, int i) { return emu::exchange(m, v, i & 31); }
template <class T> T __shfl_xor_sync(unsigned m, T v, int x) { return emu::exchange(m, v, emu::lane() ^ x); }
template <class T> T __shfl_up_sync(unsigned m, T v, int d) { int i = emu::lane(); return emu::exchange(m, v, i < d ? i : i - d); }
template <class T> T __shfl_down_sync(unsigned m, T v, int d) { int i = emu::lane(); return emu::exchange(m, v, i + d > 31 ? i : i + d); }
inline unsigned __ballot_sync(unsigned m, int p) { emu::exchange(m, p, emu::lane()); return emu::threads[emu::self].votes; }
inline int __any_sync(unsigned m, int p) { return __ballot_sync(m, p) != 0; }
inline int __all_sync(unsigned m, int p) { return __ballot_sync(m, !p) == 0; }
inline void __syncwarp(unsigned m = ~0u) { __ballot_sync(m, 0); }
inline int __popc(unsigned v) { return __builtin_popcount(v); }
inline int __ffs(int v) { return __builtin_ffs(v); }
inline int __clz(int v) { return v ? __builtin_clz(v) : 32; }
inline float rsqrtf(float v) { return 1 / sqrtf(v); }
template <class T> T __ldg(const T* p) { return *p; }
template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }

// Other threads run between a thread's reads and its atomic, so retry loops are exercised.
#define EMU_ATOMIC(name, result) \
    template <class T> T name(T* p, std::common_type_t<T> v) { emu::preempt(); T old = *p; *p = result; return old; }
EMU_ATOMIC(atomicAdd, old + v)
EMU_ATOMIC(atomicMin, min(old, v))
EMU_ATOMIC(atomicMax, max(old, v))
EMU_ATOMIC(atomicOr, old | v)
EMU_ATOMIC(atomicExch, v)
template <class T> T atomicCAS(T* p, T expected, T v) { emu::preempt(); T old = *p; if (old == expected) *p = v; return old; }
