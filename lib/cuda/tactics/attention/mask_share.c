// Estimates the map of attention's masks, by evaluating them at a few scores of each block. What depends on data
// is taken to hide nothing.
#include "cuda/tactics/attention/masks.h"

enum { QUERY = 2, KEY };
static const double HIDING_BIAS = -1e30;

// Sets `*known` to false where it depends on data.
static Number evaluate(const Site *site, const int64_t *place, int at, bool *known) {
    const Instruction *body = site->kernel->masks->kernel->body.items, *instruction = &body[at];
    *known = !instruction_touches_memory(instruction);
    if (instruction->kind == DO_INDEX) return (Number){.integer = site_index(site, instruction->offset, place)};
    if (instruction->kind != DO_SCALAR) return instruction->number;
    Number operands[3] = {0};
    bool each[3] = {0};
    int last = instruction_arity(instruction) - 1;
    for (int k = 0; k <= last; k++) {
        operands[k] = evaluate(site, place, instruction->operands[k], &each[k]);
        *known &= each[k];
    }
    Scalar op = instruction->scalar;
    if (*known) return scalar_apply(op, body[instruction->operands[last]].type, instruction->type, operands);
    int chosen = op == SCALAR_WHERE && each[0] ? (operands[0].integer ? 1 : 2) : each[1];
    bool is_mask = op == SCALAR_AND || (op == SCALAR_ADD && dtype_is_float(instruction->type));
    *known = (is_mask || (op == SCALAR_WHERE && each[0])) && each[chosen];
    return operands[chosen];
}

static bool is_seen(const Site *site, int64_t query, int64_t key) {
    const Masks *masks = site->kernel->masks;
    const int64_t place[MAX_RANK] = {[QUERY] = query, [KEY] = key};
    bool known = false;
    if (masks->keep >= 0 && !evaluate(site, place, masks->keep, &known).integer && known) return false;
    return masks->bias < 0 || !(evaluate(site, place, masks->bias, &known).real <= HIDING_BIAS && known);
}

// A band that meets a block holds one of its two far corners, or else the place nearest to the diagonal.
static uint8_t block_bits(const Site *site, int64_t query, int64_t last_query, int64_t key, int64_t last_key) {
    int64_t nearest_key = MIN(MAX(query, key), last_key);
    int seen = is_seen(site, last_query, key) + is_seen(site, query, last_key) +
               is_seen(site, MIN(MAX(nearest_key, query), last_query), nearest_key);
    return (seen > 0) * MAP_SEEN | (seen < 3) * MAP_CHANGED;
}

typedef struct BlockMap {
    int64_t rows, columns;
    uint8_t *bits;
} BlockMap;

// Layers that share a map share its estimate.
static const BlockMap *estimated_map(const Site *site) {
    const intptr_t key[] = {(intptr_t)estimated_map, site->kernel->operands[ATTENTION_MAP].buffer,
                            (intptr_t)site->symbols};
    BlockMap *map = map_find(site->memo, key, sizeof key);
    if (map) return map;
    const Dim *sizes = site->kernel->masks->kernel->space.dims;
    int64_t queries = site_size(site, sizes[QUERY]), keys = site_size(site, sizes[KEY]);
    *map_slot(site->memo, key, sizeof key) = map = NEW(site->memo->arena, BlockMap);
    *map = (BlockMap){.rows = CEIL_DIV(queries, MAP_BLOCK), .columns = CEIL_DIV(keys, MAP_BLOCK)};
    uint8_t *bits = map->bits = arena_alloc(site->memo->arena, map->rows * map->columns);
    for (int64_t query = 0; query < queries; query += MAP_BLOCK)
        for (int64_t at = 0; at < keys; at += MAP_BLOCK)
            *bits++ = block_bits(site, query, MIN(query + MAP_BLOCK, queries) - 1, at, MIN(at + MAP_BLOCK, keys) - 1);
    return map;
}

double masks_seen_share(const Site *site, int queries, int keys) {
    if (!kernel_operand(site->kernel, ATTENTION_MAP)) return 1;
    const BlockMap *map = estimated_map(site);
    int64_t height = CEIL_DIV(queries, MAP_BLOCK), width = CEIL_DIV(keys, MAP_BLOCK), seen = 0, all = 0;
    for (int64_t top = 0; top < map->rows; top += height)
        for (int64_t left = 0; left < map->columns; left += width, all++) {
            int bits = 0;
            for (int64_t row = top; row < MIN(top + height, map->rows); row++)
                for (int64_t column = left; column < MIN(left + width, map->columns); column++)
                    bits |= map->bits[row * map->columns + column];
            seen += bits & MAP_SEEN;
        }
    return seen ? (double)seen / (double)all : 1;
}

const void *masks_trial_map(const Site *site) {
    const Access *access = &site->kernel->operands[ATTENTION_MAP];
    const BlockMap *map = estimated_map(site);
    int64_t count = site_size(site, site->program->buffers.items[access->buffer].bytes) / (int64_t)sizeof(uint32_t);
    int64_t row_words = CEIL_DIV(map->columns, MAP_WORD_BLOCKS);
    uint32_t *words = NEW_ARRAY(site->program->arena, uint32_t, count);
    for (int64_t i = 0; map->rows * row_words > 0 && i < count; i++) {
        const uint8_t *row = map->bits + i / row_words % map->rows * map->columns;
        for (int64_t block = 0, first = i % row_words * MAP_WORD_BLOCKS; block < MAP_WORD_BLOCKS; block++)
            words[i] |= (uint32_t)row[MIN(first + block, map->columns - 1)] << 2 * block;
    }
    return words;
}
