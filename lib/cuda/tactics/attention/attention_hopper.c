// The tactic for attention by wgmma and TMA, on sm_90: attention_hopper.cu.
#include "cuda/tactics/attention/attention.h"
#include "cuda/tactics/attention/masks.h"
#include "cuda/tactics/product/product.h"
#include "cuda/tactics/wgmma_widths.h"

#include <math.h>

enum { MOST_TABLE_BYTES = 32 << 10, TASK_BYTES = 32, VISIT_ROOM_BYTES = 16, STAGE_BARRIER_BYTES = 16 };
enum { KEY_STEP = 16, MOST_KEYS = 256, WORKING_REGISTERS = 32 };

typedef struct HopperChoice {
    AttentionTile tile;
    int stages, query_stages;
    int table_runs, slot_bytes; // the body's column terms in shared memory; no runs when they are read as needed
} HopperChoice;

typedef struct Room {
    const char *name;
    int bytes;
} Room;

enum { ROOM_COUNT = 9 };

// The block's shared memory, in order. Returns its size.
static int list_rooms(const Site *site, const HopperChoice *c, Room *rooms) {
    const Room all[ROOM_COUNT] = {{"QueryRoom", c->query_stages * 64 * c->tile.groups * 2 * attention_width(site, Q)},
                                  {"KeyRoom", c->stages * c->tile.keys * 2 * attention_width(site, K)},
                                  {"ValueRoom", c->stages * c->tile.keys * 2 * attention_width(site, V)},
                                  {"QueryBarrierRoom", c->query_stages * STAGE_BARRIER_BYTES},
                                  {"KeyBarrierRoom", c->stages * STAGE_BARRIER_BYTES},
                                  {"ValueBarrierRoom", c->stages * STAGE_BARRIER_BYTES},
                                  {"TaskRoom", c->query_stages * TASK_BYTES},
                                  {"VisitRoom", VISIT_ROOM_BYTES},
                                  {"TableRoom", c->table_runs * c->slot_bytes}};
    int bytes = 0;
    for (int i = 0; i < ROOM_COUNT; i++) bytes += (rooms[i] = all[i]).bytes;
    return bytes;
}

static void plan_column_table(Site *site, HopperChoice *c) {
    BodySummary body = body_summarize_in(site, site->kernel, attention_plane(site));
    if (!body.column_values || !body.column_is_constant || !dim_is_constant(body.columns)) return;
    int64_t runs = body.columns->value / attention_run_width(site);
    c->slot_bytes = product_slot_bytes(&(Product){.body = body}, attention_run_width(site));
    c->table_runs = runs * c->slot_bytes <= MOST_TABLE_BYTES ? (int)runs : 0;
}

// A lone block with several consumers has a whole producer warpgroup, whose registers they take.
static bool moves_registers(const AttentionTile *tile) { return tile->blocks == 1 && tile->groups > 1; }

static int consumer_registers(const AttentionTile *tile) {
    int each = attention_launch_registers(tile);
    return MIN(240,
               moves_registers(tile) ? (each * attention_scheduler_warps(tile) - 32) / tile->groups / 8 * 8 : each);
}

static bool fit_registers(Site *site, AttentionTile *tile) {
    int scores = tile->keys / 2, weights = tile->keys / 4, sums = attention_width(site, V) / 2;
    if (MAX(scores, sums) + WORKING_REGISTERS > attention_launch_registers(tile)) return false; // the assembler insists
    int spare = consumer_registers(tile) - WORKING_REGISTERS -
                (tile->one_key_tile ? MAX(scores, weights + sums) : scores + sums + weights);
    int held = spare > 0 && !tile->one_key_tile ? masks_held_registers(site, tile->keys) : 0;
    tile->held_registers = held <= spare ? held : 0;
    return spare >= 0;
}

// A bias that is loaded anew for each tile wants the cache that shared memory would take.
static bool loads_bias(const Site *site, const AttentionTile *tile) {
    return site->kernel->masks && site->kernel->masks->bias >= 0 && !tile->held_registers &&
           !site->kernel->attributes.attention.map_has_bias;
}

// Picks the deepest pipeline that fits.
static bool fit_stages(const Site *site, HopperChoice *c) {
    static const int depths[][2] = {{2, 4}, {2, 3}, {2, 2}, {1, 2}, {1, 1}};
    bool one_tile = c->tile.one_key_tile;
    for (int i = one_tile || loads_bias(site, &c->tile) ? 2 : 0; i < COUNT_OF(depths) - !one_tile; i++) {
        c->query_stages = depths[i][0];
        c->stages = depths[i][1];
        if (list_rooms(site, c, (Room[ROOM_COUNT]){0}) <= shared_bytes_each(site->target, c->tile.blocks)) return true;
    }
    return false;
}

static bool offer_tile(Site *site, Dim applies, AttentionTile tile) {
    HopperChoice c = {.tile = tile};
    if (!fit_registers(site, &c.tile)) return false;
    plan_column_table(site, &c);
    if (!fit_stages(site, &c)) c.table_runs = 0;
    if (!fit_stages(site, &c)) return false;
    Dim keys = attention_length(site->kernel, K);
    Dim guard = tile.one_key_tile ? dim_mul(applies, dim_less(keys, site_int(site, tile.keys + 1))) : applies;
    const double efficiency = tile.one_key_tile ? 0.65 : 0.67; // of the tensor cores, fitted
    site_offer(site, attention_microseconds(site, &c.tile, efficiency), guard, &c, sizeof c,
               "%dx%d, %d a multiprocessor%s", 64 * tile.groups, tile.keys, tile.blocks,
               tile.one_key_tile ? ", one tile" : "");
    return true;
}

// Cuts the keys into the fewest equal tiles that fit, where that leaves less padding than the usual size does.
static void offer_even_tiles(Site *site, Dim applies, AttentionTile tile) {
    int64_t keys = site_size(site, attention_length(site->kernel, K)), usual = ROUND_UP(keys, tile.keys);
    for (int64_t tiles = CEIL_DIV(keys, MOST_KEYS); tiles * tile.keys / 2 < keys; tiles++) {
        AttentionTile even = tile;
        even.keys = (int)ROUND_UP(CEIL_DIV(keys, tiles), KEY_STEP);
        even.one_key_tile = tiles == 1;
        if (tiles * even.keys * 20 <= usual * 19 && offer_tile(site, applies, even)) return;
    }
}

static void offer(Site *site) {
    static const AttentionTile usual[] = {{3, 128, .blocks = 1},
                                          {4, 64, .blocks = 1},
                                          {2, 128, .blocks = 1},
                                          {1, 64, .blocks = 3},
                                          {1, 64, .blocks = 1},
                                          {1, 128, 3, .one_key_tile = true},
                                          {1, 64, 3, .one_key_tile = true}};
    // These leave registers and shared memory for wide heads and for generated masks.
    static const AttentionTile roomy[] = {{3, 64, .blocks = 1}, {2, 64, .blocks = 1}, {1, 64, .blocks = 2}};
    Dim applies = site->target->hopper ? attention_tiles_apply(site) : NULL;
    if (!applies) return;
    for (const AttentionTile *tile = usual; tile < usual + COUNT_OF(usual); tile++) {
        if (!tile->one_key_tile || !attention_has_map(site)) offer_tile(site, applies, *tile);
        if (!tile->one_key_tile && !attention_has_map(site)) offer_even_tiles(site, applies, *tile);
    }
    if (!site->kernel->masks && attention_width(site, Q) + attention_width(site, V) <= 256) return;
    for (int i = 0; i < COUNT_OF(roomy); i++) offer_tile(site, applies, roomy[i]);
    if (attention_width(site, Q) > 256) offer_tile(site, applies, (AttentionTile){2, 32, .blocks = 1});
}

static void pass_tensor_map(Source *source, const char *name, int number, int rows) {
    static const int axes[] = {COLUMN, ROW, HEAD, BATCH};
    const Site *site = source->site;
    const Access *access = &site->kernel->operands[number];
    int columns = MIN(64, attention_width(site, number));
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
    if (steps_by_rows) {
        map.sizes[3] = map.sizes[1];
        map.strides[3] = map.strides[1];
    }
    // Where tiles pass their sequence's end, it steps to a tile's last row instead: entry n is the tile of rows that
    // ends before row n. The map thus starts a tile before the values, at rows that are never asked for.
    Dim start = dim_muli(access->offset, 2);
    if (steps_by_rows && site->kernel->masks) {
        map.sizes[3] = dim_addi(map.sizes[3], 1);
        map.sizes[1] = site_int(site, rows);
        start = dim_sub(start, dim_muli(map.strides[1], rows));
    }
    source_tensor_map(source, name, access->buffer, start, &map);
    source_size(source, arena_printf(site->arena, "%s_has_heads", name), site_int(site, access_varies(access, HEAD)));
    source_size(source, arena_printf(site->arena, "%s_has_batch", name),
                site_int(site, steps_by_rows || access_varies(access, BATCH)));
}

static void emit(Site *site, const void *choice) {
    const HopperChoice *c = choice;
    const AttentionTile *tile = &c->tile;
    Source *source = attention_source(site, tile);
    Room rooms[ROOM_COUNT];
    list_rooms(site, c, rooms);
    for (int i = 0; i < ROOM_COUNT; i++) source_shared(source, rooms[i].name, rooms[i].bytes);
    source_block(source, 128 * tile->groups + (moves_registers(tile) ? 128 : 32));
    wgmma_widths_emit(source, (int[]){tile->keys, attention_width(site, V)}, 2);
    source_define(source, "TABLE_RUNS", c->table_runs);
    source_define(source, "GROUPS", tile->groups);
    source_define(source, "BLOCKS", tile->blocks);
    source_define(source, "STAGES", c->stages);
    source_define(source, "QUERY_STAGES", c->query_stages);
    source_define(source, "CONSUMER_REGISTERS", moves_registers(tile) ? consumer_registers(tile) : 0);
    if (kernel_counts(site->kernel) || attention_has_map(site))
        source_pointer(source, "taken", TYPE_U32, MEMORY_COUNTERS, NULL);
    pass_tensor_map(source, "q", Q, 64 * tile->groups);
    pass_tensor_map(source, "k", K, tile->keys);
    pass_tensor_map(source, "v", V, tile->keys);
    Dim resident = site_int(site, (int64_t)site->target->multiprocessors * tile->blocks);
    source->launch.grid[0] = dim_min(attention_task_count(site, tile), resident);
    source_launch(source, "attention_hopper");
}

const Tactic attention_hopper_tactic = {"attention-wgmma", offer, emit};
