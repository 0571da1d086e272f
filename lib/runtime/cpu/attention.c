// Attention in FP32. Each task takes a block of one head's queries through scores, softmax and values, in the cache.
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
    size_t score_bytes;                         // of one row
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

void *attention_bind(Binder *binder, const Kernel *kernel) {
    Heads *heads = NEW(binder->arena, Heads);
    Strided keys = strided_of(&kernel->operands[1], binder->values),
            values = strided_of(&kernel->operands[2], binder->values);
    strided_move_last(&values, 2);
    heads->simd = simd_best();
    heads->how = kernel->attributes.attention;
    heads->queries = bind_rows(binder, kernel, 0, TYPE_F32);
    heads->bias = bind_rows(binder, kernel, 3, TYPE_F32);
    heads->keep = bind_rows(binder, kernel, 4, TYPE_BOOL);
    if (kernel_counts(kernel)) heads->counts.at = strided_of(kernel_counts(kernel), binder->values);
    heads->keys = panels_bind(binder, &keys, 2, false, false);
    heads->values = panels_bind(binder, &values, 2, false, false);
    heads->head_count = strided_count(&heads->queries.at, 0, 2);
    heads->key_group = attention_group(kernel, ATTENTION_K);
    heads->value_group = attention_group(kernel, ATTENTION_V);
    heads->rows = heads->queries.at.extents[2];
    heads->key_count = keys.extents[2];
    heads->width = values.extents[2];
    heads->score_bytes = (ROUND_UP(heads->key_count, LANES) + LANES) * sizeof(float);

    Nest nest = nest_of(binder->arena, kernel, binder->values);
    heads->epilogue = body_for_anchor(binder->arena, &nest, (int[]){0, 2, 1, 3}, (int)MIN(heads->width, TILE_COLUMNS));
    double cycles =
        (double)heads->head_count * (double)heads->rows * (double)heads->key_count * (double)heads->width / 12;
    heads->threads = threads_for(binder->threads, cycles, heads->head_count * CEIL_DIV(heads->rows, QUERY_ROWS));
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

// The first of the queries' rows in an operand, and the step to the next.
static View rows_of(const Queries *queries, const Operand *operand) {
    const Strided *at = &operand->at;
    if (!at->type) return (View){0};
    ptrdiff_t bytes = dtype_bytes(at->type),
              offset = strided_offset(at, 0, 2, queries->head) + queries->first * at->strides[2];
    return (View){(char *)operand_data(operand, queries->run) + offset * bytes, at->strides[2] * bytes, bytes};
}

static const void *element_at(View rows, int row, int64_t column) {
    return rows.data ? rows.data + row * rows.row_step + column * rows.block_step : NULL;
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
    View q = rows_of(queries, &heads->queries), bias = rows_of(queries, &heads->bias),
         keep = rows_of(queries, &heads->keep);
    for (int row = 0; row < queries->count; row++) rows[row] = element_at(q, row, 0);
    for (int64_t key = queries->keys.first / LANES * LANES; key < queries->keys.end; key += TILE_COLUMNS)
        multiply(queries, rows, &heads->keys, (KeyRange){0, heads->keys.steps}, key,
                 (View){queries->scores + key * sizeof(float), (ptrdiff_t)heads->score_bytes, 0});
    for (int row = 0; row < queries->count; row++) {
        float *scores = (float *)(queries->scores + row * heads->score_bytes);
        float sum = heads->simd->softmax(&(Softmax){scores + own.first, element_at(bias, row, own.first),
                                                    element_at(keep, row, own.first), (int)(own.end - own.first),
                                                    heads->how.scale, heads->how.fill, heads->how.cap});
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
        multiply(queries, rows, &heads->values, queries->keys, column, sums);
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
        queries.head = task / blocks;
        int64_t block_end = MIN((task % blocks + 1) * QUERY_ROWS, heads->rows);
        for (queries.first = task % blocks * QUERY_ROWS; queries.first < block_end; queries.first += queries.count) {
            queries.keys = keys_of(heads, run, queries.first);
            bool ends_early = heads->counts.at.type && queries.keys.end > queries.first; // with its packed sequence
            queries.count = (int)((ends_early ? MIN(queries.keys.end, block_end) : block_end) - queries.first);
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
    run_tasks(attend, heads, run, heads->threads, heads->head_count * CEIL_DIV(heads->rows, QUERY_ROWS));
}
