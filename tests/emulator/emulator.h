// The emulator's insides: threads, blocks, and parsed PTX statements.
#pragma once
#include "base/arena.h"
#include "module.h"

#include <setjmp.h>
#include <stdint.h>
#include <string.h>

#pragma GCC visibility push(hidden)

enum { WARP_SIZE = 32, MAX_CLUSTER = 8, NAMED_BARRIERS = 16, MULTIPROCESSORS = 132, MAX_SHARED = 227 * 1024 };

// Statements.

typedef enum TypeKind { KIND_UNSIGNED, KIND_SIGNED, KIND_FLOAT, KIND_BFLOAT, KIND_E4M3, KIND_E5M2 } TypeKind;

typedef struct Type {
    TypeKind kind;
    int bits, count; // of one element, and how many share a register
} Type;

typedef enum TermKind { TERM_NUMBER, TERM_OPERAND, TERM_LOCAL, TERM_SPECIAL } TermKind;

// A register plus a constant. The sink `_` is a number, and what is written to a number is dropped.
typedef struct Term {
    TermKind kind;
    int index;
    uint64_t number;
    bool negated;
} Term;

typedef struct Call Call;

typedef struct Statement {
    const char *opcode;
    void (*run)(Call *call);
    int variant;          // from the opcode's row
    LIST(uint64_t) words; // the first eight letters of each part of the opcode
    LIST(Type) types;     // those that the opcode names, in order
    LIST(Term) terms;     // of all arguments, with vectors and addresses flattened
    LIST(int) starts;     // each argument's first term, then the count of terms
    Term guard;
    const char *label; // of this statement
    const char *target;
} Statement;

// A statement being run by one thread.
struct Call {
    const Statement *statement;
    const EmulatedOperand *operands;
    uint64_t *locals;
};

typedef struct Opcode {
    const char *prefix;
    void (*run)(Call *call);
    int variant;
} Opcode;

// Each ends with an empty row. The first row that matches is taken.
extern const Opcode arithmetic_opcodes[], memory_opcodes[], barrier_opcodes[], warp_opcodes[], matrix_opcodes[],
    tensor_opcodes[];

uint64_t get(const Call *call, int argument, int element);
void put(const Call *call, int argument, int element, uint64_t value);
void *operand_address(const Call *call, int argument, int element);

static inline int argument_count(const Call *call) { return call->statement->starts.count - 1; }
static inline int element_count(const Call *call, int argument) {
    return call->statement->starts.items[argument + 1] - call->statement->starts.items[argument];
}
static inline Type type_of(const Call *call, int number) { return call->statement->types.items[number]; }
static inline Type last_type(const Call *call) { return type_of(call, call->statement->types.count - 1); }

static inline uint64_t packed_word(const char *word, size_t length) {
    uint64_t packed = 0;
    memcpy(&packed, word, MIN(length, sizeof packed));
    return packed;
}

static inline bool has(const Call *call, const char *word) {
    uint64_t packed = packed_word(word, strlen(word));
    LIST_EACH (part, call->statement->words)
        if (*part == packed) return true;
    return false;
}

int64_t decode_integer(Type type, uint64_t bits);
double decode_real(Type type, uint64_t bits); // of any type, from the low bits
uint64_t encode_real(Type type, double real);

// Threads.

// Work that hardware does in the background. It is done as late as a correct kernel allows, so a missing wait shows.
typedef struct Pending {
    struct Pending *next;
    void (*finish)(struct Pending *pending);
    uint64_t tag; // the group that it was committed in, or the mbarrier that it completes on
} Pending;

typedef struct Queue {
    Pending *first;
    uint64_t committed;
} Queue;

void queue_add(Queue *queue, Pending *pending, uint64_t tag); // takes ownership of a block from malloc
void queue_finish(Queue *queue, uint64_t first_tag, uint64_t end_tag);
static inline void queue_wait(Queue *queue, uint64_t groups_left) {
    queue_finish(queue, 0, queue->committed - MIN(queue->committed, groups_left));
}

typedef struct Barrier {
    uint64_t generation;
    unsigned arrived, expected; // all live threads when `expected` is 0
    unsigned votes, last_votes;
} Barrier;

typedef struct Warp {
    unsigned live, waiting; // bit k for lane k
    uint64_t released[WARP_SIZE];
    Call *calls[WARP_SIZE];
    Queue products;
} Warp;

typedef struct Block {
    struct Cluster *cluster;
    unsigned rank, live;
    Warp warps[32];
    Barrier barriers[NAMED_BARRIERS];
    Queue arriving; // bulk copies into its shared memory
    char *shared;
    unsigned shared_used;
    LIST(struct SharedVariable {
        const void *key;
        unsigned offset;
    })
    variables;
} Block;

typedef struct Thread {
    EmulatedPlace place;
    Block *block;
    unsigned number; // within the block
    bool finished;
    bool polling; // since it last polled, it has done nothing but vote
    struct Fiber *fiber;
    const uint64_t *watched; // it sleeps while this holds `seen`
    uint64_t seen, cluster_generation;
    const char *doing;
    Queue copies;
} Thread;

typedef struct Cluster {
    struct Cluster *next;
    Arena arena;
    unsigned number, size, live;
    Barrier barrier;
    Block *blocks;
    Thread *threads;
} Cluster;

typedef struct Launch {
    const char *name;
    const EmulatedEntry *entry;
    void **parameters;
    EmulatedIndex grid, block, cluster;
    unsigned shared_bytes;
    unsigned resident_blocks; // the most that can run at once
} Launch;

extern Thread *self;
extern const Launch *running;

static inline unsigned volume(EmulatedIndex size) { return size.x * size.y * size.z; }
static inline Warp *own_warp(void) { return &self->block->warps[self->number / WARP_SIZE]; }

void run_launch(const Launch *launch);
_Noreturn void fail(const char *format, ...) PRINTF_LIKE(1); // names the kernel and thread, and ends the process
void sleep_until_changed(const uint64_t *word);
void poll_again(void); // lets other threads run, and is no sign of progress
void barrier_settle(Barrier *barrier, unsigned live);
// Waits for the lanes in `mask`. The last to come runs `work` once, on all their calls.
void warp_together(Call *call, unsigned mask, void (*work)(Call **lanes, unsigned mask));

// Memory. A shared address holds its block's rank in the cluster from bit 24 on.

enum { RANK_SHIFT = 24, SHARED_START = 1024 };

Block *shared_block(uint32_t address);
char *shared_pointer(uint32_t address, unsigned bytes, unsigned alignment);
static inline uint32_t in_block(uint32_t address, unsigned rank) {
    return address % (1U << RANK_SHIFT) | rank << RANK_SHIFT;
}
// The address with its 16-byte chunk moved as a swizzle over rows of `span` bytes does.
static inline uint32_t swizzled(uint32_t address, unsigned span) {
    return address ^ (address >> 7 & (span / 16 - 1)) << 4;
}
void mbarrier_expect_copy(uint32_t barrier, Pending *copy);
void mbarrier_complete(uint32_t barrier, int bytes);

#pragma GCC visibility pop
