// Runs a launch: each GPU thread is a fiber, and a cluster runs until it ends or can only wait for another.
#undef _FORTIFY_SOURCE // which refuses a longjmp to another stack
#include "emulator.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <ucontext.h>

enum { STACK_BYTES = 256 * 1024, WINDOW_BYTES = 256 * 1024, GUARD_BYTES = 1024, POISON = 0xff, IDLE_ROUNDS = 80 };

typedef struct Fiber {
    struct Fiber *next;
    jmp_buf context;
} Fiber;

Thread *self;
const Launch *running;
const EmulatedPlace *emulated_place;
static jmp_buf scheduler;
static Fiber *idle_fibers;

void fail(const char *format, ...) {
    fputs("emulator: ", stderr);
    if (running) fprintf(stderr, "kernel %s: ", running->name);
    if (self)
        fprintf(stderr, "block %u,%u,%u: thread %u (last PTX: %s): ", self->place.block.x, self->place.block.y,
                self->place.block.z, self->number, self->doing);
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

static void report_fault(int number, siginfo_t *info, void *context) {
    (void)context;
    if (number == SIGSEGV) fail("stray access at %p", info->si_addr);
    fail(number == SIGFPE ? "integer division by zero" : "misaligned access, or an index outside an array");
}

static void switch_out(void) {
    if (!_setjmp(self->fiber->context)) _longjmp(scheduler, 1);
}

void sleep_until_changed(const uint64_t *word) {
    self->watched = word;
    self->seen = *word;
    switch_out();
    self->watched = NULL;
}

void poll_again(void) {
    self->polling = true;
    switch_out();
}

static void finish_thread(void) {
    Block *block = self->block;
    queue_finish(&self->copies, 0, UINT64_MAX);
    self->finished = true;
    own_warp()->live &= ~(1U << self->number % WARP_SIZE);
    for (int lane = 0; own_warp()->waiting && lane < WARP_SIZE; lane++) own_warp()->released[lane]++;
    barrier_settle(&block->barriers[0], --block->live);
    barrier_settle(&block->cluster->barrier, --block->cluster->live);
    if (block->live) return;
    if (block->arriving.first) fail("the block ends without waiting for a copy into its shared memory");
    for (int i = 0; i < GUARD_BYTES; i++)
        if (block->shared[SHARED_START + running->shared_bytes + i] != (char)POISON)
            fail("the block wrote past its dynamic shared memory");
}

static void fiber_main(void) {
    for (;;) {
        running->entry->call(running->parameters);
        finish_thread();
        self->fiber->next = idle_fibers;
        idle_fibers = self->fiber;
        switch_out();
    }
}

static _Noreturn void start_fiber(void) {
    static ucontext_t start;
    char *stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) fail("no memory for a thread's stack");
    self->fiber = (Fiber *)(stack + STACK_BYTES) - 1;
    getcontext(&start);
    start.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES - sizeof(Fiber)};
    makecontext(&start, fiber_main, 0);
    setcontext(&start);
    abort();
}

static void resume(Thread *thread) {
    self = thread;
    emulated_place = &thread->place;
    if (_setjmp(scheduler)) return;
    if (!self->fiber && !idle_fibers) start_fiber();
    if (!self->fiber) {
        self->fiber = idle_fibers;
        idle_fibers = idle_fibers->next;
    }
    _longjmp(self->fiber->context, 1);
}

static EmulatedIndex unflatten(unsigned number, EmulatedIndex size) {
    return (EmulatedIndex){number % size.x, number / size.x % size.y, number / size.x / size.y};
}

static void start_block(Cluster *cluster, unsigned rank) {
    EmulatedIndex grid = running->grid, size = running->cluster, inner = unflatten(rank, size);
    EmulatedIndex outer = unflatten(cluster->number, (EmulatedIndex){grid.x / size.x, grid.y / size.y, 1});
    EmulatedIndex place = {outer.x * size.x + inner.x, outer.y * size.y + inner.y, outer.z * size.z + inner.z};
    Block *block = &cluster->blocks[rank];
    block->cluster = cluster;
    block->rank = rank;
    block->live = volume(running->block);
    block->shared = aligned_alloc(1024, WINDOW_BYTES);
    block->shared_used = SHARED_START + running->shared_bytes + GUARD_BYTES;
    memset(block->shared, POISON, block->shared_used);
    for (unsigned i = 0; i < block->live; i++) {
        block->warps[i / WARP_SIZE].live |= 1U << i % WARP_SIZE;
        cluster->threads[rank * block->live + i] =
            (Thread){.place = {unflatten(i, running->block), place, running->block, grid},
                     .block = block,
                     .number = i,
                     .doing = "none"};
    }
}

static Cluster *start_cluster(unsigned number, Cluster *next) {
    Cluster *cluster = calloc(1, sizeof *cluster);
    cluster->next = next;
    cluster->number = number;
    cluster->size = volume(running->cluster);
    cluster->live = cluster->size * volume(running->block);
    cluster->blocks = calloc(cluster->size, sizeof(Block));
    cluster->threads = malloc(cluster->live * sizeof(Thread));
    for (unsigned rank = 0; rank < cluster->size; rank++) start_block(cluster, rank);
    return cluster;
}

static void free_cluster(Cluster *cluster) {
    for (unsigned rank = 0; rank < cluster->size; rank++) free(cluster->blocks[rank].shared);
    arena_free(&cluster->arena);
    free(cluster->blocks);
    free(cluster->threads);
    free(cluster);
}

// Gives each thread a turn, backward in odd clusters so that a race has two chances to show. True if any got further.
static bool run_round(Cluster *cluster) {
    bool progress = false;
    unsigned count = cluster->size * volume(running->block);
    for (unsigned i = 0; i < count; i++) {
        Thread *thread = &cluster->threads[cluster->number % 2 ? count - 1 - i : i];
        if (thread->finished || (thread->watched && *thread->watched == thread->seen)) continue;
        resume(thread);
        progress |= thread->finished || !thread->polling;
    }
    self = NULL;
    return progress;
}

static _Noreturn void report_deadlock(const Cluster *cluster) {
    const Thread *last = NULL;
    for (unsigned i = 0; i < cluster->size * volume(running->block); i++) {
        const Thread *thread = &cluster->threads[i];
        if (thread->finished || (last && last->doing == thread->doing && last->block == thread->block)) continue;
        fprintf(stderr, "emulator: block %u, from thread %u on: in %s\n", thread->place.block.x, thread->number,
                thread->doing);
        last = thread;
    }
    fail("deadlock");
}

static void run_clusters(void) {
    unsigned count = volume(running->grid) / volume(running->cluster), started = 0, resident = 0, idle = 0;
    for (Cluster *active = NULL; active || started < count; idle++) {
        if (!active || idle > IDLE_ROUNDS) {
            if (started == count || (active && resident * volume(running->cluster) >= running->resident_blocks))
                report_deadlock(active);
            active = start_cluster(started++, active);
            resident++;
            idle = 0;
        }
        for (Cluster **link = &active; *link;) {
            Cluster *cluster = *link;
            while (run_round(cluster)) idle = 0;
            if (cluster->live)
                link = &cluster->next;
            else {
                *link = cluster->next;
                free_cluster(cluster);
                resident--;
            }
        }
    }
}

void run_launch(const Launch *launch) {
    static const int faults[] = {SIGSEGV, SIGILL, SIGTRAP, SIGFPE};
    struct sigaction action = {.sa_sigaction = report_fault, .sa_flags = SA_SIGINFO}, previous[COUNT_OF(faults)];
    for (int i = 0; i < COUNT_OF(faults); i++) sigaction(faults[i], &action, &previous[i]);
    running = launch;
    run_clusters();
    running = NULL;
    for (int i = 0; i < COUNT_OF(faults); i++) sigaction(faults[i], &previous[i], NULL);
}

void *emulated_shared(const void *key, unsigned long bytes, unsigned long alignment) {
    Block *block = self->block;
    if (!key) return block->shared + SHARED_START;
    LIST_EACH (variable, block->variables)
        if (variable->key == key) return block->shared + variable->offset;
    unsigned offset = ROUND_UP(block->shared_used, alignment);
    block->shared_used = offset + bytes;
    if (block->shared_used > SHARED_START + MAX_SHARED + GUARD_BYTES) fail("too much shared memory");
    LIST_PUSH(&block->cluster->arena, block->variables, (struct SharedVariable){key, offset});
    return memset(block->shared + offset, POISON, bytes);
}

void queue_add(Queue *queue, Pending *pending, uint64_t tag) {
    Pending **link = &queue->first;
    while (*link) link = &(*link)->next;
    *link = pending;
    pending->next = NULL;
    pending->tag = tag;
}

void queue_finish(Queue *queue, uint64_t first_tag, uint64_t end_tag) {
    for (Pending **link = &queue->first; *link;) {
        Pending *pending = *link;
        if (pending->tag < first_tag || pending->tag >= end_tag) {
            link = &pending->next;
            continue;
        }
        *link = pending->next;
        pending->finish(pending);
        free(pending);
    }
}
