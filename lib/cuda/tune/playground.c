// Lays out a heat's buffers, and fills those that cannot hold noise.
#include "cuda/tune/playground.h"
#include "cuda/tactics/join.h"

#include <string.h>

enum { PATTERN_BYTES = 1 << 20, RESERVED_BYTES = MAX_COUNTERS * sizeof(uint32_t) + BUFFER_ALIGNMENT };

static const Kernel *kernel_of(const Playground *ground, const Trial *trial) {
    return &ground->program->kernels.items[trial->kernel];
}

static size_t buffer_bytes(const Playground *ground, int buffer, const int64_t *values) {
    return values[ground->program->buffers.items[buffer].bytes->id];
}

// The buffer that counts a trial's packed tokens, or -1. It cannot hold noise, nor can the one that maps its masks.
static int counts_buffer(const Playground *ground, const Trial *trial) {
    const Kernel *kernel = kernel_of(ground, trial);
    const Access *counts = kernel_counts(kernel) ?: kernel->live_rows;
    return counts ? counts->buffer : -1;
}

static int map_buffer(const Playground *ground, const Trial *trial) {
    return trial->variant->trial_map ? kernel_of(ground, trial)->operands[ATTENTION_MAP].buffer : -1;
}

static bool is_position_type(DType type) { return type == TYPE_I32 || type == TYPE_I64; }

// Whether the buffer may hold positions, and so cannot hold noise either. A kernel need not check those of a weight,
// and it gathers nothing from the others if they are out of range.
static bool may_hold_positions(const Playground *ground, const Trial *trial, int buffer) {
    const Value *constant = ground->program->buffers.items[buffer].constant;
    if (constant) return is_position_type(constant->type);
    const Kernel *kernel = kernel_of(ground, trial);
    LIST_EACH (load, kernel->body)
        if (load->kind == DO_LOAD && load->buffer == buffer && is_position_type(load->type))
            return kernel_gathers(kernel);
    return false;
}

// Wide integers may be counts or a map. Noise soon overflows, which sends a float convolution with gaps or joined
// groups down its slow path. The times of sorts and the like depend on their data too.
bool playground_chains(const Kernel *kernel) {
    LIST_EACH (instruction, kernel->body)
        if (instruction->kind == DO_STORE && !dtype_is_float(instruction->type) && dtype_bytes(instruction->type) >= 4)
            return false;
    if (kernel->op == OP_CONV && dtype_is_float(kernel->operands[0].type))
        return !kernel->attributes.conv.has_gaps && kernel->attributes.conv.groups == 1;
    return op_takes_epilogue(kernel->op) || !op_is_anchor(kernel->op);
}

static size_t take(size_t *used, size_t bytes) {
    size_t start = *used;
    *used += ROUND_UP(bytes, 1024);
    return start;
}

// Whether the buffer is filled before the heat runs.
static bool is_filled(const Playground *ground, const Trial *trial, int buffer) {
    const int *sparse = trial->variant->sparse_weights;
    return buffer == counts_buffer(ground, trial) || buffer == map_buffer(ground, trial) ||
           may_hold_positions(ground, trial, buffer) || (sparse && buffer == *sparse);
}

// Forgets where the buffers of a heat's trial lay, and notes that it uses them.
static void note_buffers(Playground *ground, const Trial *trial, int number) {
    int counts = counts_buffer(ground, trial), map = map_buffer(ground, trial);
    if (counts >= 0) ground->buffers[counts] = NULL;
    if (map >= 0) ground->buffers[map] = NULL;
    LIST_EACH (launch, trial->variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (!argument_names_buffer(argument)) continue;
            ground->buffers[argument->buffer] = NULL;
            ground->last_users[argument->buffer] = number;
        }
    }
}

static char *read_part(const Playground *ground) {
    return (char *)ground->pool + RESERVED_BYTES; // NOLINT(*-int-to-ptr)
}

static char *written_part(const Playground *ground) { return read_part(ground) + ground->size.read_bytes; }

// A heat's buffers so far.
typedef struct Layout {
    Playground *ground;
    const int64_t *values;
    PoolSize used;
    LIST(int) results; // that the heat writes, and whose places no other has taken
} Layout;

// As in a plan, a result takes the place of a dead one, which is still in L2.
static void *place_result(Layout *layout, int buffer, int number) {
    Playground *ground = layout->ground;
    size_t bytes = buffer_bytes(ground, buffer, layout->values);
    LIST_EACH (result, layout->results) {
        if (ground->last_users[*result] >= number || buffer_bytes(ground, *result, layout->values) != bytes) continue;
        void *place = ground->buffers[*result];
        *result = buffer;
        return place;
    }
    LIST_PUSH(ground->arena, layout->results, buffer);
    return written_part(ground) + take(&layout->used.written_bytes, bytes);
}

typedef enum Contents { FILLED, RESULTS, NOISE } Contents;

static void place_buffers(Layout *layout, const Trial *trial, int number, Contents contents) {
    Playground *ground = layout->ground;
    LIST_EACH (launch, trial->variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            int buffer = argument->buffer;
            if (!argument_names_buffer(argument) || ground->buffers[buffer]) continue;
            size_t bytes = buffer_bytes(ground, buffer, layout->values);
            if (contents == FILLED && is_filled(ground, trial, buffer))
                ground->buffers[buffer] = written_part(ground) + take(&layout->used.written_bytes, bytes);
            else if (contents == RESULTS && argument->written)
                ground->buffers[buffer] = place_result(layout, buffer, number);
            else if (contents == NOISE)
                ground->buffers[buffer] = read_part(ground) + take(&layout->used.read_bytes, bytes);
        }
    }
}

// Gives each of the heat's buffers a place in the pool. The workspace comes first.
static PoolSize lay_out(Playground *ground, const Heat *heat, const int64_t *values) {
    Layout layout = {.ground = ground, .values = values};
    Trial **trials = heat->trials.items;
    size_t workspace = 0;
    for (int i = 0; i < heat->trials.count; i++) {
        note_buffers(ground, trials[i], i);
        workspace = MAX(workspace, (size_t)values[trials[i]->variant->workspace_bytes->id]);
    }
    take(&layout.used.written_bytes, workspace);
    for (Contents contents = FILLED; contents <= NOISE; contents++)
        for (int i = 0; i < heat->trials.count; i++) place_buffers(&layout, trials[i], i, contents);
    return layout.used;
}

Playground playground_new(Arena *arena, const Program *program, const Gpu *gpu, CuStream stream) {
    return (Playground){arena,
                        program,
                        gpu,
                        stream,
                        .buffers = NEW_ARRAY(arena, void *, program->buffers.count),
                        .last_users = NEW_ARRAY(arena, int, program->buffers.count)};
}

bool playground_reserve(Playground *ground, const Heat *heat, const int64_t *values, size_t free_bytes) {
    PoolSize needed = lay_out(ground, heat, values);
    if (MAX(needed.read_bytes, needed.written_bytes) > free_bytes / 3) return false;
    ground->size.read_bytes = MAX(ground->size.read_bytes, needed.read_bytes);
    ground->size.written_bytes = MAX(ground->size.written_bytes, needed.written_bytes);
    return true;
}

static CuResult repeat(const Playground *ground, CuAddress start, const uint8_t *pattern, size_t pattern_bytes,
                       size_t bytes) {
    const Gpu *gpu = ground->gpu;
    CuResult result = gpu->copy(start, (CuAddress)pattern, MIN(bytes, pattern_bytes), ground->stream);
    for (size_t done = pattern_bytes; !result && done < bytes; done *= 2)
        result = gpu->copy(start + done, start, MIN(done, bytes - done), ground->stream);
    return result ?: gpu->stream_synchronize(ground->stream);
}

// Zeros would run faster than real data. With the top bit of each exponent clear, the bytes are small numbers in
// every float format.
static CuResult randomize(const Playground *ground, size_t bytes) {
    uint8_t *pattern = arena_alloc(ground->arena, PATTERN_BYTES);
    uint32_t state = 1;
    for (int i = 0; i < PATTERN_BYTES; i++) pattern[i] = (state = state * 1664525 + 1013904223) >> 24 & 0xbf;
    return ground->gpu->fill(ground->pool, 0, RESERVED_BYTES, ground->stream)
               ?: repeat(ground, ground->pool + RESERVED_BYTES, pattern, PATTERN_BYTES, bytes);
}

bool playground_open(Playground *ground, Error *err) {
    size_t bytes = ground->size.read_bytes + ground->size.written_bytes;
    return gpu_allocate(ground->gpu, &ground->pool, RESERVED_BYTES + bytes, err) &&
           gpu_check(ground->gpu, randomize(ground, bytes), "fill GPU memory", err);
}

// Says that no token is padding, and hides only the keys that positions do.
static CuResult fill_counts(const Playground *ground, const int64_t *values, int buffer, const void *map) {
    if (buffer < 0 || !ground->buffers[buffer]) return 0;
    size_t bytes = buffer_bytes(ground, buffer, values);
    int32_t *counts = arena_alloc(ground->arena, bytes);
    for (size_t i = 0; i < bytes / sizeof *counts; i++) counts[i] = (int32_t)i + 1;
    if (map) memcpy(counts, map, bytes);
    return ground->gpu->copy((CuAddress)ground->buffers[buffer], (CuAddress)counts, bytes, ground->stream);
}

static CuResult count_all_tokens(const Playground *ground, const Trial *trial, const int64_t *values) {
    return fill_counts(ground, values, counts_buffer(ground, trial), NULL)
               ?: fill_counts(ground, values, map_buffer(ground, trial), trial->variant->trial_map);
}

static CuResult zero_positions(const Playground *ground, const Trial *trial, const int64_t *values) {
    CuResult result = 0;
    LIST_EACH (launch, trial->variant->launches) {
        LIST_EACH (argument, launch->arguments) {
            if (result || !argument_names_buffer(argument) || !may_hold_positions(ground, trial, argument->buffer))
                continue;
            result = ground->gpu->fill((CuAddress)ground->buffers[argument->buffer], 0,
                                       buffer_bytes(ground, argument->buffer, values), ground->stream);
        }
    }
    return result;
}

// Sparse weights lie among their places, and any four bits of those must name two of a group in rising order.
static CuResult fill_sparse_weights(const Playground *ground, const Trial *trial, const int64_t *values) {
    static const uint8_t places[] = {0x4, 0x8, 0x9, 0xc, 0xd, 0xe};
    const int *buffer = trial->variant->sparse_weights;
    if (!buffer) return 0;
    uint8_t pattern[4093]; // a prime, so that no two rows are alike
    for (uint32_t i = 0, state = 1; i < sizeof pattern; i++) {
        state = state * 1664525 + 1013904223;
        pattern[i] = places[(state >> 16) % COUNT_OF(places)] | places[(state >> 24) % COUNT_OF(places)] << 4;
    }
    return repeat(ground, (CuAddress)ground->buffers[*buffer], pattern, sizeof pattern,
                  buffer_bytes(ground, *buffer, values));
}

bool playground_set_up(Playground *ground, const Heat *heat, const int64_t *values, Addresses *addresses, Error *err) {
    lay_out(ground, heat, values);
    *addresses = (Addresses){.buffers = ground->buffers,
                             .workspace = written_part(ground),
                             .counters = ground->pool + BUFFER_ALIGNMENT,
                             .fault = ground->pool};
    CuResult result = 0;
    LIST_EACH (trial, heat->trials) {
        if (!result) result = zero_positions(ground, *trial, values);
        if (!result) result = count_all_tokens(ground, *trial, values);
        if (!result) result = fill_sparse_weights(ground, *trial, values);
    }
    return gpu_check(ground->gpu, result, "fill GPU memory", err);
}

void playground_close(Playground *ground) {
    if (ground->pool) ground->gpu->release(ground->pool);
}
