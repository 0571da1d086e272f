// The tensor cores: mma.sync and wgmma. A warp multiplies 16 rows of up to 32 bytes by up to 256 such columns.
#include "base/minifloat.h"
#include "emulator.h"

#include <stdlib.h>

enum { ROWS = 16, MAX_COLUMNS = 256, DEPTH_BYTES = 32 };

typedef struct Factor {
    Type type;
    uint64_t descriptor; // 0 for one from registers
    bool transposed;
    float values[DEPTH_BYTES][ROWS]; // [k][row], of one from registers
} Factor;

typedef struct Product {
    Pending pending;
    Factor a, b;
    Type sum;
    int first_row, columns;
    float sign;
    bool accumulate, sparse;
    uint32_t places[WARP_SIZE]; // of a sparse A's elements
    uint32_t *sums[];           // [lane][columns / 2]
} Product;

// Every code of a type, decoded.
static const float *decoding(Type type) {
    static float *tables[KIND_E5M2 + 1];
    if (type.bits != (type.kind == KIND_FLOAT || type.kind == KIND_BFLOAT ? 16 : 8)) fail("this type is not emulated");
    if (tables[type.kind]) return tables[type.kind];
    float *table = tables[type.kind] = malloc(sizeof(float) << type.bits);
    for (int code = 0; code < 1 << type.bits; code++) table[code] = (float)decode_real(type, code);
    return table;
}

// From the `first`, register i holds 4 bytes of row lane / 4, 8 rows down for odd i when there are 16 rows.
static void read_registers(Call **lanes, int argument, int rows, int first, Factor *factor) {
    int bits = factor->type.bits, each = 32 / bits, halves = rows / 8;
    const float *table = decoding(factor->type);
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (int i = 0; i < MIN(element_count(lanes[lane], argument), 2 * halves); i++) {
            uint32_t word = get(lanes[lane], argument, first + i);
            for (int j = 0; j < each; j++)
                factor->values[(i / halves * 4 + lane % 4) * each + j][lane / 4 + i % halves * 8] =
                    table[(word >> j * bits) % (1U << bits)];
        }
}

// The 16 bytes that start at a row's byte `depth`; for a transposed matrix, 8 rows at element `depth`.
static const uint8_t *descriptor_chunk(const Factor *factor, unsigned row, unsigned depth) {
    static const unsigned spans[] = {16, 128, 64, 32};
    uint64_t descriptor = factor->descriptor;
    unsigned span = spans[descriptor >> 62], leading = (descriptor >> 16 & 0x3fff) * 16,
             stride = (descriptor >> 32 & 0x3fff) * 16;
    unsigned line = factor->transposed ? depth : row, byte = factor->transposed ? row * 2 : depth;
    bool swapped = factor->transposed && span == 16;
    unsigned address = (descriptor & 0x3fff) * 16 + line / 8 * (swapped ? leading : stride) + line % 8 * span +
                       byte / span * (swapped ? stride : leading) + byte % span;
    return (uint8_t *)shared_pointer(in_block(swizzled(address, span), self->block->rank), 16, 16);
}

static void read_shared(Factor *factor, int first_row, int rows, int first_byte) {
    const float *table = decoding(factor->type);
    for (int row = 0; row < rows; row++)
        for (int half = 0; half < 2; half++) {
            int across = row / 8 * 8, k = half * 8 + row % 8;
            const uint8_t *chunk = factor->transposed
                                       ? descriptor_chunk(factor, first_row + across, k)
                                       : descriptor_chunk(factor, first_row + row, first_byte + half * 16);
            const uint16_t *wide = (const uint16_t *)chunk;
            if (factor->transposed)
                for (int j = 0; j < 8; j++) factor->values[k][across + j] = table[wide[j]];
            else if (factor->type.bits == 16)
                for (int j = 0; j < 8; j++) factor->values[half * 8 + j][row] = table[wide[j]];
            else
                for (int j = 0; j < 16; j++) factor->values[half * 16 + j][row] = table[chunk[j]];
        }
}

// Floats hold such a short sum of 8-bit products exactly.
static void multiply(const Factor *a, const Factor *b, float tile[8][ROWS]) {
    for (int column = 0; column < 8; column++) {
        float sums[ROWS] = {0};
        for (int k = 0; k < DEPTH_BYTES * 8 / a->type.bits; k++)
            for (int row = 0; row < ROWS; row++) sums[row] += a->values[k][row] * b->values[k][column];
        memcpy(tile[column], sums, sizeof sums);
    }
}

static uint32_t accumulated(Type type, uint32_t sum, float tile[8][ROWS], int lane, int i, float sign) {
    float term = sign * tile[lane % 4 * 2 + i % 2][lane / 4 + i / 2 * 8];
    if (type.bits != 32) fail("only 32-bit sums are emulated");
    return type.kind == KIND_FLOAT ? float_to_bits(float_from_bits(sum) + term) : sum + (int32_t)term;
}

// One half of a sparse A, with its zeros. Each lane has a word of places.
static Factor spread(const Factor *kept, const uint32_t *words, int half) {
    Factor dense = {.type = kept->type};
    int groups = DEPTH_BYTES * 8 / dense.type.bits / 4;
    for (int row = 0; row < ROWS; row++) {
        const uint32_t *quad = &words[row % 8 * 4L];
        uint32_t places = dense.type.bits == 8 ? quad[2 * half + row / 8] : quad[half] >> row / 8 * 16;
        for (int group = 0; group < groups; group++, places >>= 4) {
            if (places % 4 >= places / 4 % 4) fail("the places of a sparse group must rise");
            for (int i = 0; i < 2; i++)
                dense.values[4 * group + (places >> 2 * i) % 4][row] =
                    kept->values[2 * (half * groups + group) + i][row];
        }
    }
    return dense;
}

// A sparse one has twice as much of b, and then its places and their selector.
static void multiply_registers(Call **lanes, unsigned mask) {
    const Call *call = lanes[0];
    int count = element_count(call, 0);
    bool sparse = argument_count(call) > 4;
    if (mask != ~0U || !strstr(call->statement->opcode, count == 4 ? ".m16n8k" : ".m8n8k"))
        fail("needs a whole warp, and a 16x8 or 8x8 result");
    if (sparse && get(call, 5, 0)) fail("only the first selector of places is emulated");
    Factor a = {.type = type_of(call, 1)}, b = {.type = type_of(call, 2)};
    uint32_t places[WARP_SIZE];
    for (int lane = 0; sparse && lane < WARP_SIZE; lane++) places[lane] = get(lanes[lane], 4, 0);
    read_registers(lanes, 1, 4 * count, 0, &a);
    for (int half = 0; half <= sparse; half++) {
        const Factor part = sparse ? spread(&a, places, half) : a;
        float tile[8][ROWS];
        read_registers(lanes, 2, 8, 2 * half, &b);
        multiply(&part, &b, tile);
        for (int lane = 0; lane < WARP_SIZE; lane++)
            for (int i = 0; i < count; i++)
                put(lanes[lane], 0, i,
                    accumulated(type_of(call, 0), get(lanes[lane], half ? 0 : 3, i), tile, lane, i, 1));
    }
}

static void add_product(Product *product, const Factor *a, int first_byte) {
    for (int column = 0; column < product->columns; column += 8) {
        float tile[8][ROWS];
        read_shared(&product->b, column, 8, first_byte);
        multiply(a, &product->b, tile);
        for (int lane = 0; lane < WARP_SIZE; lane++)
            for (int i = 0; i < 4; i++) {
                uint32_t *sum = product->sums[(lane * product->columns + column) / 2 + i];
                *sum = accumulated(product->sum, product->accumulate ? *sum : 0, tile, lane, i, product->sign);
            }
    }
    product->accumulate = true;
}

static void finish_product(Pending *pending) {
    Product *product = (Product *)pending;
    if (product->a.descriptor) read_shared(&product->a, product->first_row, ROWS, 0);
    for (int half = 0; half <= product->sparse; half++) {
        const Factor a = product->sparse ? spread(&product->a, product->places, half) : product->a;
        add_product(product, &a, half * DEPTH_BYTES);
    }
}

// The arguments are d, a, b and whether to accumulate; for floats two signs; for 16 bits what is transposed.
// A sparse product has its places and their selector after b.
static void issue_product(Call **lanes, unsigned mask) {
    const Call *call = lanes[0];
    int count = element_count(call, 0), last = argument_count(call) - 1;
    bool sparse = strstr(call->statement->opcode, ".sp.");
    int add = sparse ? 5 : 3;
    if (sparse && get(call, 4, 0)) fail("only the first selector of places is emulated");
    if (mask != ~0U || strtol(strstr(call->statement->opcode, "m64n") + 4, NULL, 10) != 2L * count)
        fail("needs a whole warp, and a register for every two columns");
    Product *product = malloc(sizeof *product + sizeof(uint32_t *) * WARP_SIZE * count);
    *product = (Product){.pending.finish = finish_product,
                         .sum = type_of(call, 0),
                         .a.type = type_of(call, 1),
                         .b = {.type = type_of(call, 2),
                               .descriptor = get(call, 2, 0),
                               .transposed = last > add + 2 && get(call, last, 0)},
                         .first_row = (int)self->number / WARP_SIZE % 4 * ROWS,
                         .columns = 2 * count,
                         .accumulate = get(call, add, 0),
                         .sparse = sparse,
                         .sign = last > add && (int)get(call, add + 1, 0) != (int)get(call, add + 2, 0) ? -1 : 1};
    if (element_count(call, 1) > 1)
        read_registers(lanes, 1, ROWS, 0, &product->a);
    else {
        product->a.descriptor = get(call, 1, 0);
        product->a.transposed = last > add + 2 && get(call, add + 3, 0);
    }
    for (int lane = 0; sparse && lane < WARP_SIZE; lane++) product->places[lane] = get(lanes[lane], 3, 0);
    for (int lane = 0; lane < WARP_SIZE; lane++)
        for (int i = 0; i < count; i++) product->sums[lane * count + i] = operand_address(lanes[lane], 0, i);
    queue_add(&own_warp()->products, &product->pending, own_warp()->products.committed);
}

static void commit_products(Call **lanes, unsigned mask) {
    (void)lanes;
    (void)mask;
    own_warp()->products.committed++;
}
static void await_products(Call **lanes, unsigned mask) {
    queue_wait(&own_warp()->products, get(lanes[__builtin_ctz(mask)], 0, 0));
}

static void together(Call *call) {
    static void (*const works[])(Call **, unsigned) = {multiply_registers, issue_product, commit_products,
                                                       await_products};
    warp_together(call, ~0U, works[call->statement->variant]);
}

const Opcode matrix_opcodes[] = {
    {"mma.sync", together, 0},
    {"mma.sp", together, 0},
    {"wgmma.mma_async", together, 1},
    {"wgmma.commit_group", together, 2},
    {"wgmma.wait_group", together, 3},
    {"wgmma.fence", NULL, 0},
    {0},
};
