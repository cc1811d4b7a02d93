// Runs a grid on one host thread. Each GPU thread is a coroutine, so barriers and shuffles are real.
//
// Blocks run one after the other, except that one more starts whenever those running have polled memory: they may be
// waiting for it.
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "device.h"

constexpr unsigned WAVEFRONT = 64, MAX_THREADS = 1024, SHARED_BYTES = 64 << 10, STACK_BYTES = 256 << 10;
constexpr unsigned char POISON = 0xff;

extern "C" {
Index gridDim, blockIdx, threadIdx;
alignas(1024) unsigned char shared[SHARED_BYTES];
}

namespace {

// Opens when `size` threads have come.
struct Barrier {
    unsigned size, waiting, round;
};

struct Wavefront {
    Barrier barrier;
    // A lane may bring its next offer before the others have read the last.
    Offer offers[2][WAVEFRONT];
};

// Its coroutine is made once, and then serves every launch.
struct Thread {
    jmp_buf place;
    bool exists, finished;
    const Barrier* awaited;
    unsigned round;
};

struct Block {
    Block* next;
    unsigned id;
    Barrier barrier;
    Wavefront wavefronts[MAX_THREADS / WAVEFRONT];
    Thread threads[MAX_THREADS];
    unsigned char shared[SHARED_BYTES];
};

jmp_buf scheduler;
Block *current, *idle;
void (*instance)(void**);
void** arguments;
bool polled;

void suspend() {
    if (!_setjmp(current->threads[threadIdx.x].place)) _longjmp(scheduler, 1);
}

void serve() {
    for (;;) {
        instance(arguments);
        current->threads[threadIdx.x].finished = true;
        suspend();
    }
}

void resume(Thread& thread) {
    if (_setjmp(scheduler)) return;
    if (thread.exists) _longjmp(thread.place, 1);
    thread.exists = true;
    ucontext_t context;
    getcontext(&context);
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    context.uc_stack = {mmap(nullptr, STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0), 0, STACK_BYTES};
    context.uc_link = nullptr;
    makecontext(&context, serve, 0);
    setcontext(&context);
}

void meet(Barrier& barrier) {
    Thread& thread = current->threads[threadIdx.x];
    thread.awaited = &barrier, thread.round = barrier.round;
    if (++barrier.waiting == barrier.size) barrier.waiting = 0, ++barrier.round;
    suspend();
}

Block* start(unsigned id, unsigned threads, unsigned shared_bytes, Block* others) {
    Block* block = idle ? idle : new Block();
    idle = block->next;
    block->next = others, block->id = id, block->barrier = {threads};
    for (unsigned first = 0; first < threads; first += WAVEFRONT) {
        block->wavefronts[first / WAVEFRONT] = {{threads - first < WAVEFRONT ? threads - first : WAVEFRONT}};
    }
    for (unsigned i = 0; i < threads; ++i) block->threads[i].finished = false, block->threads[i].awaited = nullptr;
    memset(block->shared, POISON, shared_bytes);
    return block;
}

enum Progress { GOING, FINISHED, STUCK };

// Runs the block until it ends or polls. Each wavefront goes as far as it can before the next has a turn, so that a
// missing barrier shows.
Progress advance(Block& block, unsigned shared_bytes) {
    current = &block, blockIdx.x = block.id, polled = false;
    memcpy(shared, block.shared, shared_bytes);
    const unsigned count = block.barrier.size;
    const auto take_turns = [&](unsigned first) {
        bool moved = false;
        for (threadIdx.x = first; threadIdx.x < count && threadIdx.x < first + WAVEFRONT; ++threadIdx.x) {
            Thread& thread = block.threads[threadIdx.x];
            if (thread.finished || (thread.awaited && thread.awaited->round == thread.round)) continue;
            resume(thread);
            moved = true;
        }
        return moved;
    };
    for (bool moved = true; moved && !polled;) {
        moved = false;
        for (unsigned first = 0; first < count; first += WAVEFRONT) {
            while (take_turns(first) && (moved = true) && !polled) {}
        }
    }
    memcpy(block.shared, shared, shared_bytes);
    for (unsigned i = 0; i < count; ++i) {
        if (!block.threads[i].finished) return polled ? GOING : STUCK;
    }
    return FINISHED;
}

int fail(const char* why) { return fprintf(stderr, "HIP model: %s\n", why), 1; }

}  // namespace

extern "C" {

void __syncthreads() { meet(current->barrier); }
void let_others_run() { polled = true, suspend(); }

const Offer* exchange_in_wavefront(const Offer& offer) {
    Wavefront& wavefront = current->wavefronts[threadIdx.x / WAVEFRONT];
    Offer* offers = wavefront.offers[wavefront.barrier.round % 2];
    offers[threadIdx.x % WAVEFRONT] = offer;
    meet(wavefront.barrier);
    return offers;
}

// Lane `l` brings row `l % 16` of the left factor and that column of the right one, for the `l / 16`th quarter of the
// depth. It holds the sums of column `l % 16`, from row `4 * (l / 16)`.
void multiply_in_wavefront(const Offer& offer, int each, float* sums) {
    const Offer* offers = exchange_in_wavefront(offer);
    const unsigned lane = threadIdx.x % WAVEFRONT;
    for (unsigned i = 0; i < 4; ++i) {
        for (unsigned quarter = 0; quarter < WAVEFRONT; quarter += 16) {
            const float* row = offers[quarter + lane / 16 * 4 + i].factors.left;
            const float* column = offers[quarter + lane % 16].factors.right;
            for (int step = 0; step < each; ++step) sums[i] = fmaf(row[step], column[step], sums[i]);
        }
    }
}

int launch(void (*kernel)(void**), unsigned grid, unsigned threads, unsigned shared_bytes, void** given) {
    if (threads > MAX_THREADS || shared_bytes > SHARED_BYTES) return fail("the block is too large");
    instance = kernel, arguments = given, gridDim.x = grid;
    Block* running = nullptr;
    for (unsigned started = 0; running || started < grid;) {
        if (started < grid) running = start(started++, threads, shared_bytes, running);
        for (Block** link = &running; Block* block = *link;) {
            switch (advance(*block, shared_bytes)) {
                case GOING: link = &block->next; break;
                case FINISHED: *link = block->next, block->next = idle, idle = block; break;
                case STUCK: return fail("threads wait at different barriers");
            }
        }
    }
    return 0;
}
}
