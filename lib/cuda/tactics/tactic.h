// Tactics: the ways to turn a kernel into GPU code. A tactic looks at a kernel and offers candidates, each with an
// estimated time; the tuner picks among them and has the chosen ones emit their launches.
//
// Both steps run under graph_try, so a tactic may build views of constant operands and get their buffers from
// program_weight. A buffer that no chosen launch names is never stored.
#pragma once
#include "graph/graph.h"
#include "program/launch.h"

// The GPU to build for: the one present, or else the best known card of its kind.
typedef struct Target {
    int sm;
    bool hopper;     // wgmma, TMA and clusters may be used: sm_90, but not as PTX
    bool dense_only; // the user wants no sparse instructions
    int multiprocessors;
    int shared_bytes; // the most that a block may have, on every card that loads the code
    int multiprocessor_shared_bytes;
    int64_t l2_bytes;
    double memory_rate;          // bytes a microsecond
    double tensor_rate;          // dense FP16 multiply-adds a microsecond, over the whole card; twice that for 8 bits
    double scalar_rate;          // FP32 multiply-adds a microsecond
    double launch_time, latency; // microseconds: what a kernel costs before any work, and a load that misses
    double block_time;           // microseconds between the starts of two blocks, over the whole card
    int resident_threads;        // that run at once, over the whole card
} Target;

// The shared memory that each of so many blocks on a multiprocessor may have. The system takes 1 KB for each.
static inline int shared_bytes_each(const Target *target, int blocks) {
    return MIN(target->multiprocessor_shared_bytes / blocks - 1024, target->shared_bytes);
}

typedef struct Candidate {
    const struct Tactic *tactic;
    const char *name;    // the tactic's, a space, then its choices: the same for the same code at any size
    double microseconds; // estimated, the launch included
    Dim guard;           // it gives right results unless this is 0
    int span;            // the consecutive kernels that it runs
    const void *choice;
} Candidate;

// The first and last kernels that use a buffer. One that anything but kernels uses has -1 and INT_MAX.
typedef struct UseSpan {
    int first, last;
} UseSpan;

// One kernel at one size class.
typedef struct Site {
    Graph *graph;
    Program *program;
    const Kernel *kernel;
    int following; // the kernels after it in its segment: kernel[1] and so on
    int span;      // 1, unless the tactic sets it before site_offer to run some of those too
    const Target *target;
    Arena *arena;
    const int64_t *symbols; // the sizes to be fast at; the code must be right at all that its guard admits
    const struct Tactic *tactic;
    LIST(Candidate) candidates;
    Variant *variant;         // the one being emitted: set its workspace_bytes if it needs any
    Map *modules;             // numbers by source
    const UseSpan *lifetimes; // by buffer, of those that the compiler made
    Map *memo;                // for what a tactic wants to keep between sites
    struct Source *bundle;    // set when the kernel is a stage within another's launch: see general/bundle.c
} Site;

typedef struct Tactic {
    const char *name;
    void (*offer)(Site *site);                    // calls site_offer any number of times
    void (*emit)(Site *site, const void *choice); // calls source_launch once or more
} Tactic;

// Every tactic, each defined as `const Tactic NAME_tactic`. One of the general ones applies to any kernel.
// clang-format off
#define TACTICS(X) \
    X(pointwise) X(reduce) X(scan) X(sort) X(scatter) X(histogram) X(tiled) X(direct) X(tiled_attention) \
    X(suppress) X(plugin) X(warp_product) X(warp_attention) X(bundle) \
    X(wgmma) X(mma) X(chain) X(stack) X(attention_hopper) X(attention_ampere) X(attention_split) X(attention_projected) \
    X(stem) X(depthwise) X(fed) X(down) X(few_rows) X(sparse) X(sparse_mma)
// clang-format on

#define X(name) extern const Tactic name##_tactic;
TACTICS(X)
#undef X

bool kernel_stores_to(const Kernel *kernel, int buffer);
int kernel_read_count(const Kernel *kernel, int buffer); // its operands and loads that name the buffer
UseSpan *buffer_lifetimes(Arena *arena, const Program *program);
// Whether only the `span` kernels from the site's use the buffer, so that a launch that spans them need not store it.
bool site_encloses(const Site *site, int span, int buffer);
int64_t site_index(const Site *site, Dim index, const int64_t *axes); // at the site's symbols; NULL axes are zeros
static inline int64_t site_size(const Site *site, Dim size) { return site_index(site, size, NULL); }
static inline Dim site_int(const Site *site, int64_t value) { return dim_int(site->program->dims, value); }
int power_of_two_above(int64_t value, int limit); // the least that is at least `value`, or else `limit`
#define LAUNCH_MICROSECONDS 1.5
#define INSTRUCTION_MICROSECONDS 0.002 // for each of a warp's, when too few warps run to hide it
// The time that moving this many bytes takes at the memory's limit, with a launch's own cost.
double site_memory_time(const Site *site, double bytes);
// A launch's time, from those of three limits that overlap in part.
double overlapped_time(const Site *site, double moving, double computing, double waiting);
// Copies `choice`. A NULL guard always holds; a candidate whose guard fails at the site's sizes is dropped.
void site_offer(Site *site, double microseconds, Dim guard, const void *choice, size_t choice_bytes, const char *format,
                ...) PRINTF_LIKE(6);
