// Says when attention can run on tensor cores, estimates its time, and emits what its kernels have in common.
#include "cuda/tactics/attention/attention.h"

#include "compile/tensor_cores.h"
#include "cuda/tactics/attention/masks.h"
#include "cuda/tactics/attention/roundings.h"

#include <math.h>

enum { WIDEST_PANEL = 256, ALIGNED_ELEMENTS = 8, WIDEST_RUN = 8 };
enum { SECTION_WAVES = 4 }; // of tasks in a section of heads, so that its short ones level its long ones

static const Access *operand(const Site *site, int number) { return &site->kernel->operands[number]; }
static int head_size(const Site *site, int number) { return (int)attention_size(site, number, COLUMN)->value; }
static int panel_count(const Site *site) { return CEIL_DIV(head_size(site, V), WIDEST_PANEL); }

bool attention_has_map(const Site *site) { return kernel_operand(site->kernel, ATTENTION_MAP); }

int attention_width(const Site *site, int number) {
    int size = number == V ? CEIL_DIV(head_size(site, V), panel_count(site)) : head_size(site, number);
    return size <= 32 ? 32 : ROUND_UP(size, 64);
}

static Dim query_tiles(const Site *site, const AttentionTile *tile) {
    return dim_ceil_divi(attention_length(site->kernel, Q), 64L * tile->groups);
}

Dim attention_task_count(const Site *site, const AttentionTile *tile) {
    Dim heads = dim_mul(attention_sequences(site->kernel), attention_size(site, Q, HEAD));
    return dim_mul(dim_muli(heads, panel_count(site)), query_tiles(site, tile));
}

// Rows of 16-bit elements that start at multiples of 16 bytes.
static bool is_tileable(const Access *access, DType type) {
    Dim columns = access->shape.dims[COLUMN];
    bool fits = access->type == type && dim_is(access->strides[COLUMN], 1) && dim_is_constant(columns) &&
                columns->value > 0 && columns->value <= MAX_HEAD_SIZE &&
                dim_known_multiple(access->offset, ALIGNED_ELEMENTS) &&
                (access_varies(access, ROW) || dim_is(access->shape.dims[ROW], 1));
    for (int axis = BATCH; axis < COLUMN; axis++)
        fits &= !access_varies(access, axis) || (dim_known_nonnegative(access->strides[axis]) &&
                                                 dim_known_multiple(access->strides[axis], ALIGNED_ELEMENTS));
    return fits;
}

static bool varies_by_query(const Access *mask) { return mask && access_varies(mask, ROW); }

Dim attention_tiles_apply(const Site *site) {
    const Kernel *kernel = site->kernel;
    if (kernel->op != OP_ATTENTION) return NULL;
    DType type = operand(site, Q)->type;
    if ((type != TYPE_F16 && (type != TYPE_BF16 || site->target->sm < 80)) || !is_tileable(operand(site, Q), type) ||
        !is_tileable(operand(site, K), type) || !is_tileable(operand(site, V), type) ||
        varies_by_query(kernel_operand(kernel, ATTENTION_BIAS)) ||
        varies_by_query(kernel_operand(kernel, ATTENTION_KEEP)))
        return NULL;
    Dim rows =
        dim_add(dim_muli(attention_task_count(site, &(AttentionTile){.groups = 4}), 256), attention_size(site, K, ROW));
    return dim_mul(dim_less(site_int(site, 0), attention_size(site, K, ROW)),
                   dim_less(rows, site_int(site, INT32_MAX / 4)));
}

Dim attention_applies(const Site *site) {
    return site->kernel->attributes.attention.is_quantized ? NULL : attention_tiles_apply(site);
}

// A score costs its two products or its exponential, whichever is slower, and the two overlap only in part.
double attention_microseconds(const Site *site, const AttentionTile *tile, double efficiency) {
    const Target *target = site->target;
    const Masks *masks = site->kernel->masks;
    int64_t tasks = site_size(site, attention_task_count(site, tile));
    int64_t all_key_tiles = CEIL_DIV(site_size(site, attention_length(site->kernel, K)), tile->keys);
    double key_tiles = (double)all_key_tiles * masks_seen_share(site, 64 * tile->groups, tile->keys);
    if (rounds_weights(&site->kernel->attributes.attention) && !tile->one_key_tile) key_tiles *= 2;
    int64_t tasks_each = CEIL_DIV(tasks, target->multiprocessors), waves = CEIL_DIV(tasks_each, tile->blocks);
    double score =
        fmax((attention_width(site, Q) + attention_width(site, V)) / target->tensor_rate, 8 / target->scalar_rate);
    const double bias_instructions = 2, load_instructions = 2; // for each score
    if (masks && masks->bias >= 0)
        score += (bias_instructions + (tile->held_registers ? 0 : load_instructions)) / target->scalar_rate;
    double task = 64.0 * tile->groups * key_tiles * (tile->keys + 16) * score * target->multiprocessors;
    const double lone_loss = 0.5, start_time = 1, wave_time = 0.3; // fitted; the first is a lone warpgroup's
    double overlap = 1 - lone_loss / (tile->groups * tile->blocks);
    return site_memory_time(site, 0) + (double)tasks_each * task / (efficiency * overlap) + start_time +
           wave_time * (double)waves;
}

void attention_pass_strided(Source *source, const char *name, int number, int axes) {
    const Access *access = operand(source->site, number);
    source_pointer(source, name, access->type, access->buffer, access->offset);
    for (int axis = 0; axis < axes; axis++) {
        Dim stride = access_varies(access, axis) ? access->strides[axis] : site_int(source->site, 0);
        source_size(source, arena_printf(source->site->arena, "%s_stride%d", name, axis), stride);
    }
}

void attention_pass_scores(Source *source) {
    const Site *site = source->site;
    const Kernel *kernel = site->kernel;
    const Attention *how = &kernel->attributes.attention;
    const Access *bias = kernel_operand(kernel, ATTENTION_BIAS), *keep = kernel_operand(kernel, ATTENTION_KEEP);
    source_type(source, "Operand", operand(site, Q)->type);
    source_define(source, "HEAD_SIZE", head_size(site, Q));
    source_define(source, "VALUE_SIZE", head_size(site, V));
    source_int(source, "queries", attention_size(site, Q, ROW));
    source_int(source, "keys", attention_size(site, K, ROW));
    roundings_emit(source);
    source_real(source, "CAP", how->cap);
    source_define(source, "FILL_IS_FINITE", (keep || kernel->masks) && isfinite(how->fill));
    source_real(source, "FILL", isfinite(how->fill) ? how->fill : 0);
    source_define(source, "ZERO_EMPTY_ROWS", how->zero_empty_rows);
    source_define(source, "HAS_BIAS", bias != NULL);
    source_define(source, "HAS_KEEP", keep != NULL);
    if (bias) source_type(source, "Bias", bias->type);
    if (bias) attention_pass_strided(source, "bias", ATTENTION_BIAS, 4);
    if (keep) attention_pass_strided(source, "keep", ATTENTION_KEEP, 4);
}

static void pass_masks(Source *source, const AttentionTile *tile) {
    const Kernel *kernel = source->site->kernel;
    attention_pass_scores(source);
    source_define(source, "MAP_HAS_BIAS", kernel->attributes.attention.map_has_bias);
    source_define(source, "WHOLE_TILES",
                  kernel->masks && !kernel_counts(kernel) &&
                      dim_known_multiple(attention_length(kernel, K), tile->keys));
    source_sequences(source);
    masks_emit_tiles(source, tile->keys, tile->held_registers > 0);
}

static void pass_map(Source *source, const AttentionTile *tile) {
    Site *site = source->site;
    source_define(source, "HAS_MAP", attention_has_map(site));
    if (!attention_has_map(site)) return;
    source_define(source, "MAP_BLOCK", MAP_BLOCK);
    source_define(source, "MAP_WORD_BLOCKS", MAP_WORD_BLOCKS);
    source_define(source, "MAP_SEEN", MAP_SEEN);
    source_define(source, "MAP_CHANGED", MAP_CHANGED);
    site->variant->trial_map = masks_trial_map(site);
    attention_pass_strided(source, "map", ATTENTION_MAP, 4);
    Dim tiles = dim_max(query_tiles(site, tile), site_int(site, 1));
    Dim heads =
        dim_ceil_div(site_int(site, (int64_t)SECTION_WAVES * site->target->multiprocessors * tile->blocks), tiles);
    source_int(source, "section_heads", heads);
    source_divisor(source, "section_tasks", dim_mul(heads, tiles));
}

int attention_run_width(const Site *site) { return MIN(WIDEST_RUN, head_size(site, V) & -head_size(site, V)); }

Plane attention_plane(const Site *site) {
    return plane_make(site->program->dims, &site->kernel->space, 1U << 2 | 1U << 3, -1);
}

Source *attention_source(Site *site, const AttentionTile *tile) {
    Source *source = source_new(site);
    source_define(source, "HEAD_WIDTH", attention_width(site, Q));
    source_define(source, "VALUE_WIDTH", attention_width(site, V));
    source_define(source, "KEYS", tile->keys);
    source_define(source, "ONE_KEY_TILE", tile->one_key_tile);
    source_int(source, "tasks", attention_task_count(site, tile));
    source_direction(source);
    source_divisor(source, "heads", attention_size(site, Q, HEAD));
    source_divisor(source, "k_group", site_int(site, attention_group(site->kernel, K)));
    source_divisor(source, "v_group", site_int(site, attention_group(site->kernel, V)));
    source_divisor(source, "query_tiles", query_tiles(site, tile));
    pass_masks(source, tile);
    pass_map(source, tile);
    Plane plane = attention_plane(site);
    body_emit(source, &(BodyOptions){.width = attention_run_width(site), .plane = &plane});
    return source;
}
