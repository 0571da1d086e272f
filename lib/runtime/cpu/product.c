// Runs a product: each task sums a block of the result, and hands it to the epilogue while it is hot.
#include "runtime/cpu/product.h"

#include "runtime/cpu/subnormals.h"

typedef struct ProductBlock {
    int64_t first_row, matrix, group, first_column; // the row counts over all batches, the column within its group
    int rows, columns;
    bool backwards; // on every other run, so that a loop starts on the weights that are still in the cache
    const char *panels, *addresses[BLOCK_ROWS];
    int64_t phases[BLOCK_ROWS];
    View sums;
    char *sum_rows[BLOCK_ROWS];
} ProductBlock;

static const char zeros[sizeof(int64_t) * TILE_COLUMNS] __attribute__((aligned(64)));

static ptrdiff_t sum_bytes(const CpuProduct *product) { return MAX(dtype_bytes(product->first.at.type), 4); }

static const char *locate_row(const CpuProduct *product, const char *address, int64_t row, int64_t *phase) {
    *phase = 0;
    for (const RowAxis *axis = product->axes + product->axis_count - 1; axis >= product->axes; row /= axis--->extent) {
        int64_t position = row % axis->extent * axis->step + axis->shift;
        if (axis->spread > 1) {
            int64_t remainder = (position % axis->spread + axis->spread) % axis->spread;
            *phase = *phase * axis->spread + remainder;
            position = (position - remainder) / axis->spread;
        }
        address += position * axis->stride;
    }
    return address;
}

// Along the last axis, rows `spread` apart share a phase and are evenly spaced.
static void locate_rows(const CpuProduct *product, const char *origin, ProductBlock *block) {
    const RowAxis last = product->axes[product->axis_count - 1];
    for (int64_t start = 0, end = last.extent - block->first_row % last.extent; start < block->rows;
         start = end, end += last.extent)
        for (int64_t first = start, stop = MIN(end, block->rows); first < MIN(start + last.spread, stop); first++) {
            int64_t phase;
            const char *address = locate_row(product, origin, block->first_row + first, &phase);
            for (int64_t row = first; row < stop; row += last.spread, address += last.step * last.stride) {
                block->addresses[row] = address;
                block->phases[row] = phase;
            }
        }
}

// Flipping the rows' top bits adds the same to every row's sums: what a row of zeros then gives.
static void cancel_flip(const CpuProduct *product, const Multiply *whole, uint32_t *start) {
    Multiply job = *whole;
    Stretch stretch;
    job.rows = (const char *[]){zeros};
    job.sums = (char *[]){(char *)start};
    job.sums_offset = 0;
    job.row_count = job.stretch_count = 1;
    job.stretches = &stretch;
    for (int i = 0; i < whole->stretch_count; i++, job.start = NULL) {
        stretch = (Stretch){0, whole->stretches[i].panel_offset, 0, whole->stretches[i].steps};
        product->simd->multiply[product->arithmetic](&job);
    }
    for (int column = 0; column < ROUND_UP(whole->columns, LANES); column++) start[column] = -start[column];
}

// The depth goes in chunks, so that each chunk of the panels stays in the cache for all the rows.
static void multiply_chunks(const CpuProduct *product, Multiply *job, const Phase *phase) {
    uint32_t start[TILE_COLUMNS];
    int left = job->stretch_count = phase->stretches.count;
    job->stretches = phase->stretches.items;
    job->start = zeros;
    if (job->flip && left) {
        cancel_flip(product, job, start);
        job->start = start;
    }
    for (;; job->stretches += job->stretch_count, job->start = NULL) {
        int count = 0, steps = 0;
        for (; left && steps + job->stretches[count].steps <= CHUNK_STEPS; left--)
            steps += job->stretches[count++].steps;
        ptrdiff_t done = count ? job->stretches->panel_offset : 0;
        job->stretch_count = count;
        job->ahead = left ? steps * product->panels.step_bytes : TILE_PANELS * job->panel_step - done;
        product->simd->multiply[product->arithmetic](job);
        if (!left) break;
    }
    job->start = NULL;
}

// A phase that no tap has gives zeros.
static const Phase *find_phase(const CpuProduct *product, int64_t number) {
    static const Phase empty;
    LIST_EACH (phase, product->phases)
        if (phase->number == number) return phase;
    return &empty;
}

// Takes some rows of a block across its columns, a tile at a time.
static void multiply_rows(const CpuProduct *product, const ProductBlock *block, Multiply *job, const Phase *phase) {
    job->panel_step = product->panels.panel_bytes;
    job->flip = product->flip;
    for (int tile = 0, tiles = CEIL_DIV(block->columns, TILE_COLUMNS); tile < tiles; tile++) {
        int column = (block->backwards ? tiles - 1 - tile : tile) * TILE_COLUMNS;
        job->columns = MIN(block->columns - column, TILE_COLUMNS);
        job->panels = block->panels + column / LANES * job->panel_step;
        job->sums_offset = column * sum_bytes(product);
        multiply_chunks(product, job, phase);
    }
}

// The rows of each phase are multiplied together.
static void multiply_phases(const CpuProduct *product, ProductBlock *block) {
    const char *rows[BLOCK_ROWS];
    char *sums[BLOCK_ROWS];
    for (int first = 0, done = 0; done < block->rows; first++) {
        int64_t number = block->phases[first];
        if (number < 0) continue;
        int count = 0;
        for (int row = first; row < block->rows; row++) {
            if (block->phases[row] != number) continue;
            block->phases[row] = -1;
            rows[count] = block->addresses[row];
            sums[count++] = block->sum_rows[row];
        }
        done += count;
        multiply_rows(product, block, &(Multiply){rows, sums, .row_count = count}, find_phase(product, number));
    }
}

// A plain matrix is read a few rows at a time, from side to side, which the processor fetches ahead.
static void multiply_plain(const CpuProduct *product, const ProductBlock *block) {
    enum { STEPS_AT_ONCE = 16 };
    const Panels *panels = &product->panels;
    Stretch stretch = {.row_step = sizeof(float)};
    Multiply job = {block->addresses,      block->sum_rows,    block->rows,    .panel_step = panels->panel_bytes,
                    .stretches = &stretch, .stretch_count = 1, .start = zeros, .plain_step = panels->step_bytes};
    for (int64_t step = 0; job.start || step < panels->steps; step += STEPS_AT_ONCE, job.start = NULL) {
        stretch.steps = (int)MIN(STEPS_AT_ONCE, panels->steps - step);
        stretch.row_offset = step * stretch.row_step;
        stretch.panel_offset = step * panels->step_bytes;
        for (int column = 0; column < block->columns; column += TILE_COLUMNS) {
            job.columns = MIN(block->columns - column, TILE_COLUMNS);
            job.sums_offset = column * sum_bytes(product);
            job.panels = block->panels + job.sums_offset;
            product->simd->multiply[PLAIN_PANELS](&job);
        }
    }
}

static void multiply_block(const CpuProduct *product, const Run *run, ProductBlock *block) {
    block->panels = panels_data(&product->panels, run, block->matrix, block->first_column);
    if (product->transposed)
        multiply_phases(product, block);
    else if (product->arithmetic == PLAIN_PANELS)
        multiply_plain(product, block);
    else
        multiply_rows(product, block, &(Multiply){block->addresses, block->sum_rows, .row_count = block->rows},
                      find_phase(product, 0));
}

// The blocks of one batch.
typedef struct Grid {
    int64_t rows, down, across; // `across` is for one group
} Grid;

static Grid grid_of(const CpuProduct *product, const Run *run) {
    int64_t rows = rows_needed(run, product->rows);
    return (Grid){rows, CEIL_DIV(rows, product->block_rows), CEIL_DIV(product->columns, product->block_columns)};
}

static void place_block(const CpuProduct *product, const Grid *grid, int64_t task, ProductBlock *block) {
    int64_t tiles = grid->across * product->groups, batch = task / (tiles * grid->down),
            within = task % (tiles * grid->down);
    int64_t tile = product->rows_inner ? within / grid->down : within % tiles;
    int64_t row = (product->rows_inner ? within % grid->down : within / tiles) * product->block_rows;
    block->first_row = batch * product->rows + row;
    block->rows = (int)MIN(product->block_rows, grid->rows - row);
    block->group = tile / grid->across;
    block->matrix = batch + block->group;
    block->first_column = tile % grid->across * product->block_columns;
    block->columns = (int)MIN(product->block_columns, product->columns - block->first_column);
}

static void run_blocks(const void *kernel, const Run *run, int thread, int64_t first, int64_t end) {
    const CpuProduct *product = kernel;
    const Grid grid = grid_of(product, run);
    char *memory = run->workspace + product->home + thread * product->thread_bytes;
    ptrdiff_t block_step = sum_bytes(product) * LANES;
    ProductBlock block;
    block.backwards = run->is_odd;
    block.sums = (View){memory, block_step * CEIL_DIV(product->block_columns, LANES), block_step};
    for (int row = 0; row < product->block_rows; row++) block.sum_rows[row] = memory + row * block.sums.row_step;
    ThreadState state;
    state_open(&state, product->epilogue, run, memory + SUMS_BYTES);
    for (int64_t task = first; task < end; task++) {
        place_block(product, &grid, task, &block);
        locate_rows(product, operand_data(&product->first, run) + block.group * product->group_step, &block);
        unsigned mode = flush_subnormals(run);
        multiply_block(product, run, &block);
        restore_subnormals(run, mode);
        int64_t column = block.group * product->columns + block.first_column;
        state_finish(&state, block.sums, block.first_row, block.rows, column, block.columns);
    }
}

void product_run(const void *kernel, const Run *run) {
    const CpuProduct *product = kernel;
    const Grid grid = grid_of(product, run);
    int64_t tasks = product->batches * grid.down * product->groups * grid.across;
    if (!tasks) return;
    operand_prepare(&product->first, run);
    panels_prepare(&product->panels, run);
    run_tasks(run_blocks, product, run, product->threads, tasks);
}
