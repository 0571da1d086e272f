// The tactics for attention on tensor cores: wgmma and TMA on sm_90, and mma.sync from sm_80 on.
#include "cuda/tactics/product/product.h"
#include "cuda/tactics/wgmma_widths.h"

#include <math.h>

enum { Q = ATTENTION_Q, K, V, BIAS, KEEP };
enum { BATCH, HEAD, ROW, COLUMN }; // the operands' axes
enum { MAX_HEAD_SIZE = 256, MAX_VALUE_SIZE = 128, ALIGNED_ELEMENTS = 8 };
enum { RUN_WIDTH = 8, MOST_TABLE_BYTES = 32 << 10, TASK_BYTES = 32 };
enum { KEY_STEP = 16, MOST_KEYS = 256, WORKING_REGISTERS = 32 };

typedef struct Tiling {
    int groups; // of 64 queries in a block
    int keys;   // in a tile
    int blocks; // on a multiprocessor
    bool one_key_tile;
    int stages, query_stages, table_bytes;
} Tiling;

static const Access *operand(const Site *site, int number) { return &site->kernel->operands[number]; }
static Dim size_of(const Site *site, int number, int axis) { return operand(site, number)->shape.dims[axis]; }
static int head_size(const Site *site, int number) { return (int)size_of(site, number, COLUMN)->value; }
static int padded_size(const Site *site, int number) {
    return head_size(site, number) <= 32 ? 32 : ROUND_UP(head_size(site, number), 64);
}
static bool present(const Site *site, int number) {
    return number < site->kernel->operand_count && operand(site, number)->buffer >= 0;
}

static Dim longest(const Site *site, int number) { return attention_length(site->kernel, number); }
static Dim query_tiles(const Site *site, int queries) { return dim_ceil_divi(longest(site, Q), queries); }

static Dim task_count(const Site *site, int queries) {
    return dim_mul(dim_mul(attention_sequences(site->kernel), size_of(site, Q, HEAD)), query_tiles(site, queries));
}

// Rows of 16-bit elements that can be copied in pieces of 16 bytes.
static bool is_tileable(const Access *access, DType type, int most_columns) {
    Dim columns = access->shape.dims[COLUMN];
    bool fits = access->type == type && dim_is(access->strides[COLUMN], 1) && dim_is_constant(columns) &&
                columns->value > 0 && columns->value <= most_columns && columns->value % ALIGNED_ELEMENTS == 0 &&
                dim_known_multiple(access->offset, ALIGNED_ELEMENTS) &&
                (access_varies(access, ROW) || dim_is(access->shape.dims[ROW], 1));
    for (int axis = BATCH; axis < COLUMN; axis++)
        fits &= !access_varies(access, axis) || (dim_known_nonnegative(access->strides[axis]) &&
                                                 dim_known_multiple(access->strides[axis], ALIGNED_ELEMENTS));
    return fits;
}

// When the kernels are right, or NULL if they never are.
static Dim applicability(const Site *site) {
    if (site->kernel->op != OP_ATTENTION || site->target->sm < 80) return NULL;
    DType type = operand(site, Q)->type;
    if ((type != TYPE_F16 && type != TYPE_BF16) || !is_tileable(operand(site, Q), type, MAX_HEAD_SIZE) ||
        !is_tileable(operand(site, K), type, MAX_HEAD_SIZE) || !is_tileable(operand(site, V), type, MAX_VALUE_SIZE))
        return NULL;
    Dim rows = dim_add(dim_muli(task_count(site, 256), 256), size_of(site, K, ROW));
    return dim_mul(dim_less(site_int(site, 0), size_of(site, K, ROW)), dim_less(rows, site_int(site, INT32_MAX / 2)));
}

// A score costs its two products or its exponential, whichever is slower, and the two overlap only in part.
static double estimate(const Site *site, const Tiling *tiling, double efficiency) {
    const Target *target = site->target;
    int64_t tasks = site_size(site, task_count(site, 64 * tiling->groups));
    int64_t key_tiles = CEIL_DIV(site_size(site, longest(site, K)), tiling->keys);
    int64_t tasks_each = CEIL_DIV(tasks, target->multiprocessors), waves = CEIL_DIV(tasks_each, tiling->blocks);
    double score = fmax((padded_size(site, Q) + padded_size(site, V)) / target->tensor_rate, 8 / target->scalar_rate);
    double task = 64.0 * tiling->groups * (double)key_tiles * (tiling->keys + 16) * score * target->multiprocessors;
    double overlap = 1 - 0.5 / (tiling->groups * tiling->blocks);
    return site_memory_time(site, 0) + (double)tasks_each * task / (efficiency * overlap) + 1.0 + 0.3 * (double)waves;
}

static void pass_strided(Source *source, const char *name, int number, int axes) {
    const Access *access = operand(source->site, number);
    source_pointer(source, name, access->type, access->buffer, access->offset);
    for (int axis = 0; axis < axes; axis++) {
        Dim stride = access_varies(access, axis) ? access->strides[axis] : site_int(source->site, 0);
        source_size(source, arena_printf(source->site->arena, "%s_stride%d", name, axis), stride);
    }
}

static void pass_masks(Source *source) {
    const Site *site = source->site;
    const Attention *how = &site->kernel->attributes.attention;
    source_real(source, "SCALE", how->scale);
    source_define(source, "FILL_IS_FINITE", present(site, KEEP) && isfinite(how->fill));
    source_real(source, "FILL", isfinite(how->fill) ? how->fill : 0);
    source_define(source, "ZERO_EMPTY_ROWS", how->zero_empty_rows);
    source_define(source, "HAS_BIAS", present(site, BIAS));
    source_define(source, "HAS_KEEP", present(site, KEEP));
    source_sequences(source);
    source_define(source, "BIAS_VARIES", present(site, BIAS) && access_varies(operand(site, BIAS), ROW));
    source_define(source, "KEEP_VARIES", present(site, KEEP) && access_varies(operand(site, KEEP), ROW));
    if (present(site, BIAS))
        source_type(source, "Bias", operand(site, BIAS)->type), pass_strided(source, "bias", BIAS, 4);
    if (present(site, KEEP)) pass_strided(source, "keep", KEEP, 4);
}

// A row is a token, so that what varies by head, such as a factor for each channel, varies by column alone.
static Plane token_plane(const Site *site) {
    return plane_make(site->program->dims, &site->kernel->space, 1U << 2 | 1U << 3, -1);
}

// Room in shared memory for the body's terms of every run of columns, or 0 when they are read as they are needed.
static int column_table_bytes(Site *site) {
    BodySummary body = body_summarize_in(site, site->kernel, token_plane(site));
    if (!body.column_values || !body.column_is_constant || !dim_is_constant(body.columns)) return 0;
    int64_t bytes = body.columns->value / RUN_WIDTH * product_slot_bytes(&(Product){.body = body}, RUN_WIDTH);
    return bytes <= MOST_TABLE_BYTES ? (int)bytes : 0;
}

// All that attention.cuh needs.
static Source *attention_source(Site *site, const Tiling *tiling) {
    Source *source = source_new(site);
    source_type(source, "Operand", operand(site, Q)->type);
    source_define(source, "HEAD_SIZE", head_size(site, Q));
    source_define(source, "HEAD_WIDTH", padded_size(site, Q));
    source_define(source, "VALUE_SIZE", head_size(site, V));
    source_define(source, "VALUE_WIDTH", padded_size(site, V));
    source_define(source, "KEYS", tiling->keys);
    source_define(source, "ONE_KEY_TILE", tiling->one_key_tile);
    source_int(source, "queries", size_of(site, Q, ROW));
    source_int(source, "keys", size_of(site, K, ROW));
    source_divisor(source, "heads", size_of(site, Q, HEAD));
    source_divisor(source, "query_tiles", query_tiles(site, 64 * tiling->groups));
    pass_masks(source);
    Plane plane = token_plane(site);
    body_emit(source, &(BodyOptions){.width = RUN_WIDTH, .plane = &plane});
    return source;
}

static int hopper_shared_bytes(const Site *site, const Tiling *tiling) {
    int queries = 64 * tiling->groups * 2 * padded_size(site, Q) + 16 + TASK_BYTES;
    return tiling->table_bytes + tiling->query_stages * queries +
           tiling->stages * (tiling->keys * 2 * (padded_size(site, K) + padded_size(site, V)) + 32);
}

// A lone block with several consumers has a whole producer warpgroup, whose registers they take.
static bool moves_registers(const Tiling *tiling) { return tiling->blocks == 1 && tiling->groups > 1; }

static int scheduler_warps(const Tiling *tiling) { return CEIL_DIV(tiling->blocks * (4 * tiling->groups + 1), 4); }

// Each of a multiprocessor's four schedulers has 512 registers a lane for its warps.
static int launch_registers(const Tiling *tiling) { return 512 / scheduler_warps(tiling) / 8 * 8; }

static int consumer_registers(const Tiling *tiling) {
    int each = launch_registers(tiling);
    return MIN(240, moves_registers(tiling) ? (each * scheduler_warps(tiling) - 32) / tiling->groups / 8 * 8 : each);
}

// Picks the deepest pipeline that fits.
static bool fit_hopper(const Site *site, Tiling *tiling) {
    static const int depths[][2] = {{2, 4}, {2, 3}, {2, 2}, {1, 2}, {1, 1}};
    int scores = tiling->keys / 2, weights = tiling->keys / 4, sums = padded_size(site, V) / 2;
    if (scores + WORKING_REGISTERS > launch_registers(tiling)) return false; // the assembler insists
    int registers = WORKING_REGISTERS + (tiling->one_key_tile ? MAX(scores, weights + sums) : scores + sums + weights);
    int room = shared_bytes_each(site->target, tiling->blocks);
    for (int i = tiling->one_key_tile ? 2 : 0; i < COUNT_OF(depths) - !tiling->one_key_tile; i++) {
        tiling->query_stages = depths[i][0], tiling->stages = depths[i][1];
        if (hopper_shared_bytes(site, tiling) <= room) return registers <= consumer_registers(tiling);
    }
    return false;
}

static bool offer_tiling(Site *site, Dim applies, Tiling tiling) {
    tiling.table_bytes = column_table_bytes(site);
    if (!fit_hopper(site, &tiling) && (tiling.table_bytes = 0, !fit_hopper(site, &tiling))) return false;
    Dim guard =
        tiling.one_key_tile ? dim_mul(applies, dim_less(longest(site, K), site_int(site, tiling.keys + 1))) : applies;
    site_offer(site, estimate(site, &tiling, tiling.one_key_tile ? 0.65 : 0.67), guard, &tiling, sizeof tiling,
               "%dx%d, %d a multiprocessor%s", 64 * tiling.groups, tiling.keys, tiling.blocks,
               tiling.one_key_tile ? ", one tile" : "");
    return true;
}

// Cuts the keys into the fewest equal tiles that fit, where that leaves less padding than the usual size does.
static void offer_even_tiles(Site *site, Dim applies, Tiling tiling) {
    int64_t keys = site_size(site, longest(site, K)), usual = ROUND_UP(keys, tiling.keys);
    for (int64_t tiles = CEIL_DIV(keys, MOST_KEYS); tiles * tiling.keys / 2 < keys; tiles++) {
        Tiling even = tiling;
        even.keys = (int)ROUND_UP(CEIL_DIV(keys, tiles), KEY_STEP);
        even.one_key_tile = tiles == 1;
        if (tiles * even.keys * 20 <= usual * 19 && offer_tiling(site, applies, even)) return;
    }
}

static void offer_hopper(Site *site) {
    static const Tiling tilings[] = {{3, 128, .blocks = 1},
                                     {4, 64, .blocks = 1},
                                     {2, 128, .blocks = 1},
                                     {1, 64, .blocks = 3},
                                     {1, 64, .blocks = 1},
                                     {1, 128, 3, .one_key_tile = true},
                                     {1, 64, 3, .one_key_tile = true}};
    Dim applies = applicability(site);
    for (int i = 0; applies && site->target->hopper && i < COUNT_OF(tilings); i++) {
        offer_tiling(site, applies, tilings[i]);
        if (!tilings[i].one_key_tile) offer_even_tiles(site, applies, tilings[i]);
    }
}

static void pass_tensor_map(Source *source, const char *name, int number, int rows) {
    static const int axes[] = {COLUMN, ROW, HEAD, BATCH};
    const Site *site = source->site;
    const Access *access = operand(site, number);
    int columns = MIN(64, padded_size(site, number));
    TensorMap map = {
        .element_bytes = 2, .rank = 4, .box = {columns, rows, 1, 1}, .swizzle = 2 * columns, .promotion = 128};
    for (int i = 0; i < COUNT_OF(axes); i++) {
        bool moves = access_varies(access, axes[i]);
        map.sizes[i] = moves ? access->shape.dims[axes[i]] : site_int(site, 1);
        map.strides[i] = moves ? dim_muli(access->strides[axes[i]], 2) : site_int(site, 16);
    }
    // A weight of zero does not hide another sequence's NaN. So the batch axis of packed values steps by rows, to their
    // sequence's first, and the rows before that are outside the map and read as zeros.
    bool steps_by_rows = number == V && kernel_counts(site->kernel);
    if (steps_by_rows) map.sizes[3] = map.sizes[1], map.strides[3] = map.strides[1];
    source_tensor_map(source, name, access->buffer, dim_muli(access->offset, 2), &map);
    source_size(source, arena_printf(site->arena, "%s_has_heads", name), site_int(site, access_varies(access, HEAD)));
    source_size(source, arena_printf(site->arena, "%s_has_batch", name),
                site_int(site, steps_by_rows || access_varies(access, BATCH)));
}

static void emit_hopper(Site *site, const void *choice) {
    const Tiling *tiling = choice;
    Source *source = attention_source(site, tiling);
    int threads = 128 * tiling->groups + (moves_registers(tiling) ? 128 : 32);
    Dim tasks = task_count(site, 64 * tiling->groups);
    wgmma_widths_emit(source, (int[]){tiling->keys, padded_size(site, V)}, 2);
    source_define(source, "HAS_COLUMN_TABLE", tiling->table_bytes > 0);
    source_define(source, "GROUPS", tiling->groups);
    source_define(source, "THREADS", threads);
    source_define(source, "BLOCKS", tiling->blocks);
    source_define(source, "STAGES", tiling->stages);
    source_define(source, "QUERY_STAGES", tiling->query_stages);
    source_define(source, "CONSUMER_REGISTERS", moves_registers(tiling) ? consumer_registers(tiling) : 0);
    source_int(source, "tasks", tasks);
    source_direction(source);
    if (kernel_counts(site->kernel)) source_pointer(source, "taken", TYPE_U32, MEMORY_COUNTERS, NULL);
    pass_tensor_map(source, "q", Q, 64 * tiling->groups);
    pass_tensor_map(source, "k", K, tiling->keys);
    pass_tensor_map(source, "v", V, tiling->keys);
    source->launch.grid[0] = dim_min(tasks, site_int(site, (int64_t)site->target->multiprocessors * tiling->blocks));
    source->launch.block[0] = site_int(site, threads);
    source->launch.shared_bytes = site_int(site, hopper_shared_bytes(site, tiling));
    source_launch(source, "attention_hopper");
}

static void offer_ampere(Site *site) {
    Dim guard = applicability(site);
    Tiling tiling = {.groups = 1, .keys = 64, .blocks = 3};
    if (guard) site_offer(site, estimate(site, &tiling, 0.33), guard, &tiling, sizeof tiling, "64x64");
}

static void emit_ampere(Site *site, const void *choice) {
    const Tiling *tiling = choice;
    Source *source = attention_source(site, tiling);
    int queries = 64 * tiling->groups, key_pitch = 2 * padded_size(site, K) + 16,
        value_pitch = 2 * padded_size(site, V) + 16;
    source_define(source, "WARPS", queries / 16);
    pass_strided(source, "q", Q, COLUMN);
    pass_strided(source, "k", K, COLUMN);
    pass_strided(source, "v", V, COLUMN);
    source->launch.grid[0] = task_count(site, queries);
    source->launch.block[0] = site_int(site, 2L * queries);
    source->launch.shared_bytes = site_int(site, (queries + tiling->keys) * key_pitch + tiling->keys * value_pitch);
    source_launch(source, "attention_ampere");
}

const Tactic attention_hopper_tactic = {"attention-wgmma", offer_hopper, emit_hopper};
const Tactic attention_ampere_tactic = {"attention-mma", offer_ampere, emit_ampere};
