// The tactic for attention with few queries, as in a decoder's step: attention_split.cu.
#include "cuda/tactics/attention/attention.h"
#include "cuda/tactics/attention/masks.h"

#include <math.h>

enum { MOST_WARPS = 8, WARP_KEYS = 16, MOST_ROWS = 64, WIDEST_HEAD = 256, PANEL_STEP = 64, WIDEST_PANEL = 128 };
enum { SHARE_BYTES = 16 };
enum { ALIGNED_ELEMENTS = 8, PART_EXTRAS = 2 }; // a row's maximum and total lie after its sums

typedef struct SplitChoice {
    int rows;        // of a task: 8 or 16
    int most_splits; // of its keys
    int blocks;      // on a multiprocessor, which splitting aims for; 0 for a cluster of `most_splits` blocks
    int warps;       // of a block; 0 stands for the fewest, which suit very few keys
    bool loads_ahead;
} SplitChoice;

static int group(const Site *site) { return (int)attention_group(site->kernel, K); }
static Dim group_rows(const Site *site) { return dim_muli(attention_size(site, Q, ROW), group(site)); }
static Dim key_heads(const Site *site) { return dim_divi(attention_size(site, Q, HEAD), group(site)); }
static Dim row_tiles(const Site *site, const SplitChoice *c) { return dim_ceil_divi(group_rows(site), c->rows); }

static int panel_width(const Site *site) {
    return (int)MIN(ROUND_UP(attention_size(site, V, COLUMN)->value, PANEL_STEP), WIDEST_PANEL);
}

static Dim task_count(const Site *site, const SplitChoice *c) {
    Dim panels = dim_ceil_divi(attention_size(site, V, COLUMN), panel_width(site));
    return dim_mul(dim_mul(attention_size(site, Q, BATCH), key_heads(site)), dim_mul(row_tiles(site, c), panels));
}

// It does not depend on the number of keys, so a decoder's steps all have one grid.
static Dim split_count(const Site *site, const SplitChoice *c) {
    if (!c->blocks) return site_int(site, c->most_splits);
    Dim one = site_int(site, 1), room = site_int(site, (int64_t)c->blocks * site->target->multiprocessors);
    return dim_clamp(dim_div(room, dim_max(task_count(site, c), one)), one, site_int(site, c->most_splits));
}

static double microseconds(const Site *site, const SplitChoice *c) {
    const Target *target = site->target;
    const double meeting_latencies = c->blocks ? 3 : 0.5; // in global memory: a fence, a counter and the parts' loads
    double keys = (double)site_size(site, attention_size(site, K, ROW)),
           tasks = (double)site_size(site, task_count(site, c));
    double launched = (double)site_size(site, split_count(site, c)); // of each task's blocks, with keys or without
    double splits = fmin(launched, ceil(keys / (c->warps * WARP_KEYS / 2.0)));
    double bytes = 2 * tasks * keys * (double)(attention_size(site, K, COLUMN)->value + panel_width(site));
    double waves = ceil(tasks * launched / (2.0 * MOST_WARPS / c->warps * target->multiprocessors));
    double turns = ceil(keys / splits / (c->warps * WARP_KEYS));
    double latencies = waves * (1 + (turns - 1) * (c->loads_ahead ? 0.6 : 1) + 0.1 * c->loads_ahead) +
                       (splits > 1) * meeting_latencies;
    const double row_time = 0.12; // fitted: the microseconds in which a wave merges and stores one row of its tasks
    double rows = fmin((double)site_size(site, group_rows(site)), c->rows);
    return site_memory_time(site, bytes) + latencies * target->latency / 2 + waves * rows * row_time;
}

static bool takes_head(const Site *site, int operand) {
    int64_t size = attention_size(site, operand, COLUMN)->value;
    return size <= WIDEST_HEAD && size % ALIGNED_ELEMENTS == 0;
}

static void offer(Site *site) {
    static const SplitChoice choices[] = {{.most_splits = 16, .blocks = 1, .warps = MOST_WARPS},
                                          {.most_splits = 16, .blocks = 2, .warps = MOST_WARPS},
                                          {.most_splits = 1, .blocks = 1, .warps = MOST_WARPS},
                                          {.most_splits = 1, .blocks = 1},
                                          {.most_splits = 8, .warps = MOST_WARPS},
                                          {.most_splits = 4, .warps = MOST_WARPS},
                                          {.most_splits = 2, .warps = MOST_WARPS}};
    Dim applies = attention_applies(site);
    if (!applies || site->target->sm < 80 || kernel_counts(site->kernel) || !takes_head(site, K) ||
        !takes_head(site, V) || group(site) != attention_group(site->kernel, V))
        return;
    for (int i = 0; i < 2 * COUNT_OF(choices); i++) {
        SplitChoice c = choices[i / 2];
        c.loads_ahead = i % 2;
        c.warps = c.warps ?: panel_width(site) / 32;
        if ((!c.blocks && !site->target->hopper) ||
            (c.loads_ahead && attention_size(site, K, COLUMN)->value > WIDEST_PANEL))
            continue;
        c.rows = site_size(site, group_rows(site)) > 8 ? 16 : 8;
        Dim is_few = dim_less(group_rows(site), site_int(site, (c.rows == 8 ? 8 : MOST_ROWS) + 1));
        const char *parts =
            c.blocks ? arena_printf(site->arena, "up to %d parts, %d a multiprocessor", c.most_splits, c.blocks)
                     : arena_printf(site->arena, "a cluster of %d", c.most_splits);
        site_offer(site, microseconds(site, &c), dim_mul(applies, is_few), &c, sizeof c, "%d rows, %d warps, %s%s",
                   c.rows, c.warps, parts, c.loads_ahead ? ", ahead" : "");
    }
}

static void declare_meeting(Source *source, const SplitChoice *c, int part_bytes) {
    Site *site = source->site;
    if (!c->blocks) {
        source->launch.cluster[0] = site_int(site, c->most_splits);
        source_shared(source, "ShareRoom", (int64_t)c->rows * panel_width(site) * SHARE_BYTES);
        source_shared(source, "BarrierRoom", sizeof(uint64_t));
        return;
    }
    source_pointer(source, "parts", TYPE_F32, MEMORY_WORKSPACE, NULL);
    source_pointer(source, "arrivals", TYPE_U32, MEMORY_COUNTERS, NULL);
    source_shared(source, "VerdictRoom", sizeof(uint32_t));
    if (c->most_splits > 1)
        site->variant->workspace_bytes =
            site_int(site, (int64_t)c->blocks * site->target->multiprocessors * part_bytes);
}

static void emit(Site *site, const void *choice) {
    const SplitChoice *c = choice;
    Source *source = source_new(site);
    int part_bytes = c->rows * (panel_width(site) + PART_EXTRAS) * (int)sizeof(float);
    attention_pass_scores(source);
    masks_emit_points(source);
    attention_pass_strided(source, "q", Q, COLUMN);
    attention_pass_strided(source, "k", K, COLUMN);
    attention_pass_strided(source, "v", V, COLUMN);
    source_define(source, "ROWS", c->rows);
    source_define(source, "GROUP", group(site));
    source_define(source, "PANEL_WIDTH", panel_width(site));
    source_define(source, "MOST_SPLITS", c->most_splits);
    source_define(source, "CLUSTERED", !c->blocks);
    source_define(source, "LOADS_AHEAD", c->loads_ahead);
    source_divisor(source, "key_heads", key_heads(site));
    source_divisor(source, "row_tiles", row_tiles(site, c));
    source_divisor(source, "splits", split_count(site, c));
    Plane plane = attention_plane(site);
    body_emit(source, &(BodyOptions){.width = 1, .plane = &plane, .waits = true});
    source->launch.grid[0] = dim_mul(task_count(site, c), split_count(site, c));
    source_block(source, 32 * c->warps);
    source_shared(source, "PartRoom", (int64_t)c->warps * part_bytes);
    declare_meeting(source, c, part_bytes);
    source_launch(source, "attention_split");
}

const Tactic attention_split_tactic = {"attention-split", offer, emit};
