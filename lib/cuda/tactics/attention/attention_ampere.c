// The tactic for attention by mma.sync: attention_ampere.cu.
#include "cuda/tactics/attention/attention.h"
#include "cuda/tactics/attention/masks.h"

enum { QUERIES = 64, FEWEST_KEYS = 16, WIDEST_BESIDE_64_KEYS = 128 };

static int64_t tile_bytes(const Site *site, int operand, int rows) {
    return (int64_t)rows * (2 * attention_width(site, operand) + 16);
}

static void offer(Site *site) {
    Dim guard = attention_tiles_apply(site);
    if (!guard) return;
    AttentionTile tile = {.groups = 1, .keys = attention_width(site, V) > WIDEST_BESIDE_64_KEYS ? 32 : 64, .blocks = 3};
    while (tile_bytes(site, Q, QUERIES + tile.keys) + tile_bytes(site, V, tile.keys) > site->target->shared_bytes)
        if ((tile.keys /= 2) < FEWEST_KEYS) return;
    tile.held_registers = masks_held_registers(site, tile.keys);
    const double efficiency = 0.33; // of the tensor cores, fitted
    site_offer(site, attention_microseconds(site, &tile, efficiency), guard, &tile, sizeof tile, "%dx%d", QUERIES,
               tile.keys);
}

static void emit(Site *site, const void *choice) {
    const AttentionTile *tile = choice;
    Source *source = attention_source(site, tile);
    attention_pass_strided(source, "q", Q, COLUMN);
    attention_pass_strided(source, "k", K, COLUMN);
    attention_pass_strided(source, "v", V, COLUMN);
    source_block(source, 2 * QUERIES);
    source_shared(source, "KeyRoom", tile_bytes(site, K, tile->keys));
    source_shared(source, "ValueRoom", tile_bytes(site, V, tile->keys));
    source_shared(source, "QueryRoom", tile_bytes(site, Q, QUERIES));
    source->launch.grid[0] = attention_task_count(site, tile);
    source_launch(source, "attention_ampere");
}

const Tactic attention_ampere_tactic = {"attention-mma", offer, emit};
