// Joins runs of float operations into chains, whose intermediate values never leave the processor's registers.
#include "runtime/cpu/body.h"

#include <math.h>

static LinkKind link_kind(const Simd *simd, const Operation *operation) {
    static const LinkKind scalars[SCALAR_CAST] = {
        [SCALAR_ADD] = LINK_ADD, [SCALAR_MUL] = LINK_MUL,   [SCALAR_MIN] = LINK_MIN,         [SCALAR_MAX] = LINK_MAX,
        [SCALAR_SUB] = LINK_SUB, [SCALAR_DIV] = LINK_DIV,   [SCALAR_EXP] = LINK_EXP,         [SCALAR_TANH] = LINK_TANH,
        [SCALAR_ERF] = LINK_ERF, [SCALAR_SILU] = LINK_SILU, [SCALAR_SIGMOID] = LINK_SIGMOID, [SCALAR_GELU] = LINK_GELU};
    const struct {
        Loop *loop;
        LinkKind kind;
    } conversions[] = {{simd->decode[TYPE_I8], LINK_LOAD_I8},     {simd->decode[TYPE_U8], LINK_LOAD_U8},
                       {simd->decode[TYPE_F16], LINK_LOAD_F16},   {simd->convert[CLASS_I32][CLASS_F32], LINK_FROM_I32},
                       {simd->encode[TYPE_I8], LINK_STORE_BYTES}, {simd->encode[TYPE_F16], LINK_STORE_F16}};
    if (operation->kind != TILE_LOOP) return operation->kind == TILE_SATURATE ? LINK_SATURATE : LINK_NONE;
    for (int i = 0; i < COUNT_OF(conversions); i++)
        if (operation->loop == conversions[i].loop) return conversions[i].kind;
    for (Scalar op = 0; op < SCALAR_CAST; op++)
        if (operation->loop == simd->scalar[op][CLASS_F32]) return scalars[op];
    return LINK_NONE;
}

// Of the kinds that link_kind gives.
static bool is_binary(LinkKind kind) {
    return kind == LINK_ADD || kind == LINK_MUL || kind == LINK_MIN || kind == LINK_MAX || kind == LINK_SUB ||
           kind == LINK_DIV;
}
static bool is_load(LinkKind kind) { return kind == LINK_LOAD_I8 || kind == LINK_LOAD_U8 || kind == LINK_LOAD_F16; }

// Whether an operation can leave its work to its only reader.
static bool can_join(const Body *body, const int *readers, int number, const Operation *reader) {
    const Operation *operation = &body->operations.items[number];
    return readers[number] == 1 && operation->links.count && operation->varies == reader->varies;
}

// Takes over an operation's chain, all but its last link.
static void take_links(Operation *operation, Operation *from, int reader) {
    operation->links = from->links;
    operation->links.count--;
    from->joined_to = reader;
}

static float constant_at(const Body *body, int number) {
    return (float)number_load(TYPE_F32, &body->operations.items[number].number, 0).real;
}

// Beside a constant that is no NaN, a minimum or maximum is one instruction.
static Link bound_by_constant(const Body *body, Link link) {
    if (body->operations.items[link.operand].kind != TILE_CONSTANT || isnan(constant_at(body, link.operand)))
        return link;
    link.kind = link.kind == LINK_MAX ? LINK_AT_LEAST : LINK_AT_MOST;
    link.low = link.high = constant_at(body, link.operand);
    return link;
}

// The side whose chain an operation goes on with, or -1.
static int side_to_continue(const Body *body, const int *readers, const Operation *operation, LinkKind kind) {
    const int *x = operation->operands;
    if (is_load(kind) || (is_binary(kind) && x[0] == x[1])) return -1;
    for (int side = 0; side <= is_binary(kind); side++) {
        const Operation *operand = &body->operations.items[x[side]];
        if (can_join(body, readers, x[side], operation) && operand->bytes == 4 && operand->links.count < MAX_LINKS - 1)
            return side;
    }
    return -1;
}

// The pairs of links that begin and end an 8-bit product's epilogue become one.
static void add_link(Arena *arena, Operation *operation, Link link) {
    Link *last = operation->links.count ? &operation->links.items[operation->links.count - 1] : NULL;
    if (last && last->kind == LINK_LOAD && link.kind == LINK_FROM_I32)
        last->kind = LINK_LOAD_I32;
    else if (last && last->kind == LINK_SATURATE && link.kind == LINK_STORE_BYTES)
        *last = (Link){LINK_STORE_SATURATED, link.bytes, .operand = link.operand, .low = last->low, .high = last->high};
    else
        LIST_PUSH(arena, operation->links, link);
}

// Each chain ends with a link that stores its result.
static void link_operation(Arena *arena, Body *body, const int *readers, int number, LinkKind kind) {
    Operation *operations = body->operations.items, *operation = &operations[number];
    const int *x = operation->operands;
    int side = side_to_continue(body, readers, operation, kind);
    if (side >= 0)
        take_links(operation, &operations[x[side]], number);
    else if (!is_load(kind))
        LIST_PUSH(arena, operation->links, (Link){LINK_LOAD, 4, .operand = x[0]});
    Link link = {kind, 4, .operand = number};
    if (is_load(kind)) link = (Link){kind, operations[x[0]].bytes, .operand = x[0]};
    if (is_binary(kind)) link.operand = x[side == 1 ? 0 : 1];
    if (side == 1 && (kind == LINK_SUB || kind == LINK_DIV))
        link.kind = kind == LINK_SUB ? LINK_SUB_FROM : LINK_DIV_INTO;
    if (kind == LINK_MIN || kind == LINK_MAX) link = bound_by_constant(body, link);
    if (kind == LINK_SATURATE) {
        link.low = constant_at(body, x[1]);
        link.high = constant_at(body, x[2]);
    }
    if (link_stores(kind)) link.bytes = operation->bytes;
    add_link(arena, operation, link);
    if (!link_stores(kind)) LIST_PUSH(arena, operation->links, (Link){LINK_STORE, 4, .operand = number});
}

void body_link(Arena *arena, Body *body, const int *readers) {
    for (int i = 0; i < body->operations.count; i++) {
        Operation *operation = &body->operations.items[i];
        LinkKind kind = link_kind(body->simd, operation);
        if (kind != LINK_NONE && readers[i]) link_operation(arena, body, readers, i, kind);
        if (operation->kind == TILE_STORE && can_join(body, readers, operation->operands[2], operation))
            body->operations.items[operation->operands[2]].joined_to = i;
    }
}

void state_chain(const ThreadState *state, const Operation *operation, const View *out, int rows, int lanes) {
    Link links[MAX_LINKS];
    int count = operation->links.count;
    for (int i = 0; i < count; i++) {
        links[i] = operation->links.items[i];
        links[i].view = i < count - 1 ? state->slots[links[i].operand].view : *out;
    }
    state->body->simd->chain(links, count, rows, lanes);
}
