// How the tensor-core attention kernels divide their work: into tasks, and a task into the tiles of keys that it sees.
#pragma once
#include "packed.cuh"

constexpr int PANELS = (VALUE_SIZE + VALUE_WIDTH - 1) / VALUE_WIDTH; // of the columns of V

// Rows outside a packed sequence may hold anything, so its tiles pass only one of its ends. That is its start, unless
// masks are generated: those and their map count from there.
constexpr bool TILES_START_EARLY = PACKED && !GENERATED_BIAS && !GENERATED_KEEP;

// Weights can be rounded only once their total is known, so a task with several tiles first surveys them all.
constexpr bool SURVEYS = ROUNDS_WEIGHTS && !ONE_KEY_TILE;

// One head of one sequence, a block's first query in it, and one panel of its result.
struct Task {
    i32 batch, head, query, query_end; // the first is the sequence, though packed operands have one entry for all
    i32 first_key, key_end;
    i32 first_tile_key; // tiles start here, and the last reaches `key_end`
    i32 first_column;

    METHOD i32 place_of(i32 row) const { return PACKED ? row - first_key : row; } // in its sequence
    METHOD i32 key_tiles() const { return ONE_KEY_TILE ? 1 : (key_end - first_tile_key + KEYS - 1) / KEYS; }
};

DEVICE i32 visit_count(const Task &task) { return (1 + SURVEYS) * task.key_tiles(); } // where there is no map

DEVICE Task find_task(const Parameters &p, i32 number, i32 block_queries) {
#if HAS_MAP
    // Later queries tend to see more keys. They go first, within sections of heads whose keys stay in L2.
    const i32 left = p.tasks - 1 - number, first_head = left / p.section_tasks * p.section_heads;
    const u32 heads = lesser(p.section_heads, p.tasks / p.query_tiles - first_head), within = left % p.section_tasks;
    const i32 query_tile = within / heads, from_end = first_head + within % heads;
    const i32 flat_head = p.backwards ? from_end : p.tasks / p.query_tiles - 1 - from_end;
#else
    if (p.backwards) number = p.tasks - 1 - number;
    const i32 flat_head = number / p.query_tiles;
    const i32 query_tile = (number + flat_head) % p.query_tiles; // rotated, so that no block gets all short tiles
#endif
    const i32 pair = flat_head / PANELS;
    const auto [first, query_end, key_end] = sequence_span<i32>(p, pair / p.heads, p.queries, p.keys);
    const i32 first_tile_key = TILES_START_EARLY ? key_end - (key_end - first + KEYS - 1) / KEYS * KEYS : first;
    return {pair / p.heads, pair % p.heads, first + query_tile * block_queries, query_end, first,
            key_end,        first_tile_key, flat_head % PANELS * VALUE_WIDTH};
}

// A task's turn at one tile of keys.
struct Visit {
    static constexpr i32 SURVEY_BIT = SURVEYS << 30;
    i32 bits;

    DEVICE Visit of(i32 tile, bool is_changed, bool is_last) { return {4 * tile + 2 * is_changed + is_last}; }
    METHOD Visit as_survey() const { return {(bits & ~1) | SURVEY_BIT}; }

    DEVICE Visit numbered(const Task &task, i32 number) {
        if (SURVEYS && number < task.key_tiles()) return of(number, true, false).as_survey();
        return of(number - SURVEYS * task.key_tiles(), true, number + 1 >= visit_count(task));
    }

    METHOD bool is_survey() const { return bits & SURVEY_BIT; }
    METHOD i32 tile() const { return (bits & ~SURVEY_BIT) >> 2; }
    METHOD bool is_changed() const { return !HAS_MAP || bits & 2; } // the mapped masks change some of its scores
    METHOD bool is_last() const { return ONE_KEY_TILE || bits & 1; }
};

// Lists the tiles that the QUERIES of a task see, or the first if they see none.
template <int QUERIES> struct Visits {
    i32 tile = 0;
#if HAS_MAP
    static constexpr int WORD_KEYS = MAP_BLOCK * MAP_WORD_BLOCKS, BLOCKS_EACH = (KEYS + MAP_BLOCK - 1) / MAP_BLOCK;
    static constexpr u32 EACH_BLOCK = ~0u / 3 >> (32 - 2 * BLOCKS_EACH);
    static_assert(WORD_KEYS % KEYS == 0 && QUERIES % MAP_BLOCK == 0, "tiles straddle the map's words");
    u32 word = 0; // of all the task's queries together
    bool is_surveying = SURVEYS;

    METHOD u32 bits() const { return word >> tile * KEYS % WORD_KEYS / MAP_BLOCK * 2; }

    METHOD void load(const Parameters &p, const Task &task) {
        const auto words = p.map + (i64)task.batch * p.map_stride0 + (i64)task.head * p.map_stride1 +
                           tile * KEYS / WORD_KEYS * p.map_stride3;
        word = 0;
        LANES(QUERIES / MAP_BLOCK)
        word |= words[(i64)(task.place_of(lesser(task.query + MAP_BLOCK * i, task.query_end - 1)) / MAP_BLOCK) *
                      p.map_stride2];
    }

    METHOD void skip_hidden(const Parameters &p, const Task &task) {
        _Pragma("unroll 1") for (; tile < task.key_tiles(); tile++) {
            if (tile * KEYS % WORD_KEYS == 0) load(p, task);
            if (bits() & MAP_SEEN * EACH_BLOCK) return;
            if (!(word & ~0u / 3 * MAP_SEEN)) tile |= WORD_KEYS / KEYS - 1;
        }
    }

    METHOD Visits(const Parameters &p, const Task &task) { skip_hidden(p, task); }

    METHOD Visit next_seen(const Parameters &p, const Task &task) {
        if (tile >= task.key_tiles()) return Visit::of(0, true, true);
        const Visit visit = Visit::of(tile, bits() & MAP_CHANGED * EACH_BLOCK, false);
        tile++;
        skip_hidden(p, task);
        return {visit.bits + (tile >= task.key_tiles())};
    }

    METHOD Visit next(const Parameters &p, const Task &task) {
        const Visit visit = next_seen(p, task);
        if (!SURVEYS || !is_surveying) return visit;
        if (visit.is_last()) {
            is_surveying = false;
            tile = 0;
            skip_hidden(p, task);
        }
        return visit.as_survey();
    }
#else
    METHOD Visits(const Parameters &, const Task &) {}

    METHOD Visit next(const Parameters &, const Task &task) { return Visit::numbered(task, tile++); }
#endif
};
