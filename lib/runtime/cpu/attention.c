// Attention in FP32. Each task takes a block of one head's queries through scores, softmax and values, in the cache.
// With few queries, as in a decoder's step, a task has all the heads that share a key head, and nothing is packed.
#include "runtime/cpu/anchors.h"
#include "runtime/cpu/panels.h"

enum { QUERY_ROWS = 24, TILE_BYTES = TILE_COLUMNS * sizeof(float), SUMS_BYTES = QUERY_ROWS * TILE_BYTES };

typedef struct Heads {
    const Simd *simd;
    Attention how;
    Operand queries, bias, keep, counts; // an absent one has no type
    Panels keys, values;
    int64_t head_count, rows, key_count, width; // heads of all batches; `width` is the values'
    int64_t key_group, value_group;             // the heads that share one of each
    bool in_place;                              // keys and values are only the `source` of their panels
    int64_t task_heads, task_count;
    size_t score_bytes; // of one row
    Body *epilogue;
    size_t home, thread_bytes;
    int threads;
} Heads;

static Operand bind_rows(Binder *binder, const Kernel *kernel, int number, DType type) {
    if (!kernel_operand(kernel, number)) return (Operand){0};
    Operand operand = {.at = strided_of(&kernel->operands[number], binder->values)};
    operand_require(binder, &operand, &(Staging){.type = type});
    return operand;
}

static bool can_scan(const Strided *x) {
    return (x->type == TYPE_F32 || x->type == TYPE_F16) && x->strides[3] == 1 && x->extents[3] % LANES == 0;
}

static void bind_keys(Binder *binder, Heads *heads, const Kernel *kernel) {
    enum { MOST_IN_PLACE = 4 }; // queries of a head. For more, packing pays.
    Strided keys = strided_of(&kernel->operands[ATTENTION_K], binder->values),
            values = strided_of(&kernel->operands[ATTENTION_V], binder->values);
    heads->key_count = keys.extents[2];
    heads->width = values.extents[3];
    heads->in_place = heads->rows <= MOST_IN_PLACE && !kernel_counts(kernel) && can_scan(&keys) && can_scan(&values);
    bool fits = heads->key_group == heads->value_group && heads->key_group * heads->rows <= QUERY_ROWS;
    heads->task_heads = heads->in_place && fits ? heads->key_group : 1;
    heads->task_count = heads->head_count / heads->task_heads * CEIL_DIV(heads->rows, QUERY_ROWS);
    heads->keys.source.at = keys;
    heads->values.source.at = values;
    if (heads->in_place) return;
    strided_move_last(&values, 2);
    heads->keys = panels_bind(binder, &keys, 2, false, false);
    heads->values = panels_bind(binder, &values, 2, false, false);
}

void *attention_bind(Binder *binder, const Kernel *kernel) {
    Heads *heads = NEW(binder->arena, Heads);
    heads->simd = simd_best();
    heads->how = kernel->attributes.attention;
    heads->queries = bind_rows(binder, kernel, 0, TYPE_F32);
    heads->bias = bind_rows(binder, kernel, 3, TYPE_F32);
    heads->keep = bind_rows(binder, kernel, 4, TYPE_BOOL);
    if (kernel_counts(kernel)) heads->counts.at = strided_of(kernel_counts(kernel), binder->values);
    heads->head_count = strided_count(&heads->queries.at, 0, 2);
    heads->key_group = attention_group(kernel, ATTENTION_K);
    heads->value_group = attention_group(kernel, ATTENTION_V);
    heads->rows = heads->queries.at.extents[2];
    bind_keys(binder, heads, kernel);
    heads->score_bytes = (ROUND_UP(heads->key_count, LANES) + LANES) * sizeof(float);

    Nest nest = nest_of(binder->arena, kernel, binder->values);
    heads->epilogue = body_for_anchor(binder->arena, &nest, (int[]){0, 2, 1, 3}, (int)MIN(heads->width, TILE_COLUMNS));
    double cycles =
        (double)heads->head_count * (double)heads->rows * (double)heads->key_count * (double)heads->width / 12;
    heads->threads = threads_for(binder->threads, cycles, heads->task_count);
    heads->thread_bytes = SUMS_BYTES + heads->epilogue->state_bytes + QUERY_ROWS * heads->score_bytes;
    heads->home = binder_reserve(binder, heads->threads, heads->thread_bytes);
    return heads;
}

typedef struct KeyRange {
    int64_t first, end;
} KeyRange;

// The keys that a query attends to: all of them, or those of its own packed sequence.
static KeyRange keys_of(const Heads *heads, const Run *run, int64_t query) {
    const Strided *at = &heads->counts.at;
    if (!at->type) return (KeyRange){0, heads->key_count};
    const int32_t *ends = (const int32_t *)operand_data(&heads->counts, run) + (at->extents[1] - 1) * at->strides[1];
    int64_t low = 0, high = at->extents[0];
    while (low < high) {
        int64_t middle = (low + high) / 2;
        if (ends[middle * at->strides[0]] > query)
            high = middle;
        else
            low = middle + 1;
    }
    int64_t first = low ? ends[(low - 1) * at->strides[0]] : 0;
    return (KeyRange){first, low < at->extents[0] ? ends[low * at->strides[0]] : first};
}

// Some queries of one head, and the thread's memory.
typedef struct Queries {
    const Heads *heads;
    const Run *run;
    int64_t head, first;
    int count;
    KeyRange keys;
    char *sums, *scores;
    float scales[QUERY_ROWS][LANES]; // 1 over each row's sum, in every lane
} Queries;

// An element of one of the queries' rows in an operand, or NULL if that is absent.
static const void *element_at(const Queries *queries, const Operand *operand, int row, int64_t column) {
    const Strided *at = &operand->at;
    if (!at->type) return NULL;
    int64_t each = queries->count / queries->heads->task_heads;
    int64_t offset =
        strided_offset(at, 0, 2, queries->head + row / each) + (queries->first + row % each) * at->strides[2];
    return operand_data(operand, queries->run) + (offset + column) * dtype_bytes(at->type);
}

// Over `width` of the columns of the queries' own keys or values.
static KeyScan scan_of(const Queries *queries, const char **rows, const Panels *panels, int64_t column, int width,
                       View out) {
    const Heads *heads = queries->heads;
    const Strided *at = &panels->source.at;
    int64_t group = panels == &heads->keys ? heads->key_group : heads->value_group, bytes = dtype_bytes(at->type);
    const char *keys =
        strided_data(at, queries->run) + (strided_offset(at, 0, 2, queries->head / group) + column) * bytes;
    return (KeyScan){rows,     queries->count,         width,       keys, at->type == TYPE_F16, heads->key_count,
                     out.data, at->strides[2] * bytes, out.row_step};
}

// One tile of columns of rows x panels.
static void multiply(const Queries *queries, const char **rows, const Panels *panels, KeyRange depth, int64_t column,
                     View out) {
    static const float zeros[TILE_COLUMNS];
    char *sums[QUERY_ROWS];
    int64_t group = panels == &queries->heads->keys ? queries->heads->key_group : queries->heads->value_group;
    for (int row = 0; row < queries->count; row++) sums[row] = out.data + row * out.row_step;
    Multiply job = {rows,
                    sums,
                    queries->count,
                    panels_data(panels, queries->run, queries->head / group, column),
                    panels->panel_bytes,
                    (int)MIN(panels->panel_count * LANES - column, TILE_COLUMNS),
                    &(Stretch){depth.first * (ptrdiff_t)sizeof(float), depth.first * (ptrdiff_t)sizeof(float) * LANES,
                               sizeof(float), (int)(depth.end - depth.first)},
                    1,
                    .start = zeros};
    queries->heads->simd->multiply[CLASS_F32](&job);
}

static void score(Queries *queries) {
    const Heads *heads = queries->heads;
    const char *rows[QUERY_ROWS];
    const KeyRange own = queries->keys;
    for (int row = 0; row < queries->count; row++) rows[row] = element_at(queries, &heads->queries, row, 0);
    if (heads->in_place) {
        KeyScan scan = scan_of(queries, rows, &heads->keys, 0, (int)heads->keys.source.at.extents[3],
                               (View){queries->scores, (ptrdiff_t)heads->score_bytes, 0});
        heads->simd->score_keys(&scan);
    }
    for (int64_t key = own.first / LANES * LANES; key < own.end && !heads->in_place; key += TILE_COLUMNS)
        multiply(queries, rows, &heads->keys, (KeyRange){0, heads->keys.steps}, key,
                 (View){queries->scores + key * sizeof(float), (ptrdiff_t)heads->score_bytes, 0});
    for (int row = 0; row < queries->count; row++) {
        float *scores = (float *)(queries->scores + row * heads->score_bytes);
        float sum = heads->simd->softmax(
            &(Softmax){scores + own.first, element_at(queries, &heads->bias, row, own.first),
                       element_at(queries, &heads->keep, row, own.first), (int)(own.end - own.first), heads->how.scale,
                       heads->how.fill, heads->how.cap});
        bool empty = sum == 0 && (heads->how.zero_empty_rows || own.first == own.end);
        float scale = empty ? 0 : 1 / sum;
        for (int lane = 0; lane < LANES; lane++) queries->scales[row][lane] = scale;
    }
}

static void weigh_values(Queries *queries, ThreadState *state) {
    const Heads *heads = queries->heads;
    const char *rows[QUERY_ROWS];
    for (int row = 0; row < queries->count; row++) rows[row] = queries->scores + row * heads->score_bytes;
    View sums = {queries->sums, TILE_BYTES, sizeof(float) * LANES},
         scales = {(char *)queries->scales, sums.block_step, 0};
    for (int64_t column = 0; column < heads->width; column += TILE_COLUMNS) {
        int columns = (int)MIN(heads->width - column, TILE_COLUMNS);
        if (heads->in_place) {
            KeyScan scan = scan_of(queries, rows, &heads->values, column, columns, sums);
            heads->simd->weigh_keys(&scan);
        } else {
            multiply(queries, rows, &heads->values, queries->keys, column, sums);
        }
        heads->simd->scalar[SCALAR_MUL][CLASS_F32](&sums, &sums, &scales, &sums, queries->count,
                                                   CEIL_DIV(columns, LANES));
        state_finish(state, sums, queries->head * heads->rows + queries->first, queries->count, column, columns);
    }
}

static void attend(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const Heads *heads = kernel;
    char *memory = run->workspace + heads->home + thread * heads->thread_bytes;
    Queries queries = {heads, run, .sums = memory, .scores = memory + SUMS_BYTES + heads->epilogue->state_bytes};
    ThreadState state;
    state_open(&state, heads->epilogue, run, memory + SUMS_BYTES);
    int64_t blocks = CEIL_DIV(heads->rows, QUERY_ROWS);
    for (int64_t task = first; task < end; task++) {
        queries.head = task / blocks * heads->task_heads;
        int64_t block_end = MIN((task % blocks + 1) * QUERY_ROWS, heads->rows);
        for (queries.first = task % blocks * QUERY_ROWS; queries.first < block_end; queries.first += queries.count) {
            queries.keys = keys_of(heads, run, queries.first);
            bool ends_early = heads->counts.at.type && queries.keys.end > queries.first; // with its packed sequence
            queries.count = (int)((ends_early ? MIN(queries.keys.end, block_end) : block_end) - queries.first);
            queries.count *= (int)heads->task_heads;
            score(&queries);
            weigh_values(&queries, &state);
        }
    }
}

void attention_run(const void *kernel, const Run *run) {
    const Heads *heads = kernel;
    operand_prepare(&heads->queries, run);
    operand_prepare(&heads->bias, run);
    operand_prepare(&heads->keep, run);
    panels_prepare(&heads->keys, run);
    panels_prepare(&heads->values, run);
    run_tasks(attend, heads, run, heads->threads, heads->task_count);
}
