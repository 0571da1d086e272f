// Translates a body's instructions and index expressions to operations on tiles.
#include "runtime/cpu/body.h"

#include "base/attempt.h"

#include <string.h>

typedef struct Translator {
    Arena *arena, *kept; // for the translation, and for the body
    const Nest *nest;
    const Simd *simd;
    Body *body;
    Map shared, dims; // operations by their description, and by the Dim that they compute; each is its number + 1
    int *results;     // by instruction
} Translator;

static const Operation *operation_at(const Translator *t, int number) { return &t->body->operations.items[number]; }
static unsigned varies(const Translator *t, int number) { return number < 0 ? 0 : operation_at(t, number)->varies; }

// Adds an operation, or finds its twin.
static int add(Translator *t, Operation operation) {
    const int *operands = operation.operands;
    int64_t key[] = {operation.kind,
                     operation.varies,
                     operation.bytes,
                     operands[0],
                     operands[1],
                     operands[2],
                     operation.buffer,
                     operation.axis,
                     operation.number,
                     operation.row_stride,
                     (intptr_t)operation.loop,
                     (intptr_t)operation.pool,
                     (intptr_t)operation.affine};
    int **known = (int **)map_slot(&t->shared, key, sizeof key);
    if (!*known) {
        *known = arena_copy(t->arena, &t->body->operations.count, sizeof(int));
        LIST_PUSH(t->arena, t->body->operations, operation);
    }
    return **known;
}

static int constant(Translator *t, Class class, Number number) {
    Operation operation = {TILE_CONSTANT, .bytes = class_bytes(class), .operands = {-1, -1, -1}};
    number_store(class_type(class), &operation.number, 0, number);
    return add(t, operation);
}

static int integer(Translator *t, Class class, int64_t value) { return constant(t, class, (Number){.integer = value}); }
static int real(Translator *t, Class class, double value) { return constant(t, class, (Number){.real = value}); }

// The operand as an operation that varies along `groups` reads it.
static int operand_for(Translator *t, int x, unsigned groups) {
    if (!(groups & BY_COLUMN) || (varies(t, x) & BY_BOTH) != BY_ROW) return x;
    return add(t, (Operation){TILE_SPREAD, varies(t, x), operation_at(t, x)->bytes, .operands = {x, -1, -1}});
}

static int loop_over(Translator *t, unsigned groups, Loop *loop, int bytes, int a, int b, int c) {
    groups |= varies(t, a) | varies(t, b) | varies(t, c);
    Operation operation = {TILE_LOOP, groups, bytes, {a, b < 0 ? a : b, c < 0 ? a : c}, .loop = loop};
    for (int i = 0; i < 3; i++) operation.operands[i] = operand_for(t, operation.operands[i], groups);
    return add(t, operation);
}

static int unary(Translator *t, Loop *loop, int bytes, int a) { return loop_over(t, 0, loop, bytes, a, -1, -1); }

static int scalar(Translator *t, Scalar op, Class class, int a, int b) {
    return loop_over(t, 0, t->simd->scalar[op][class], scalar_compares(op) ? 4 : class_bytes(class), a, b, -1);
}

// Memory is moved lane by lane, so what it takes must have an element in each lane.
static int in_each_lane(Translator *t, int x, Class class, unsigned groups) {
    unsigned lanes = groups & BY_COLUMN ? BY_COLUMN : groups & BY_ROW;
    if (x < 0 || (varies(t, x) & lanes) == lanes) return x;
    return loop_over(t, lanes, t->simd->convert[class][class], class_bytes(class), x, -1, -1);
}

static int decode(Translator *t, int x, DType type) {
    return t->simd->decode[type] ? unary(t, t->simd->decode[type], class_bytes(class_of(type)), x) : x;
}

static int encode(Translator *t, int x, DType type) {
    if (!t->simd->encode[type]) return x;
    const Operation *source = operation_at(t, x);
    if (source->kind == TILE_LOOP && source->loop == t->simd->decode[type]) return source->operands[0];
    for (int is_signed = 0; is_signed < 2 && type == TYPE_I16 && source->kind == TILE_LOOP; is_signed++)
        if (source->loop == t->simd->decode[is_signed ? TYPE_I8 : TYPE_U8])
            return unary(t, t->simd->widen[is_signed], 2, source->operands[0]);
    return unary(t, t->simd->encode[type], dtype_bytes(type), x);
}

// Rounds or wraps a value of the type's class to the type. FP16 and BF16 are rounded only when stored.
static int narrow(Translator *t, int x, DType type) {
    const DTypeInfo *info = dtype_info(type);
    if (type == TYPE_F16 || type == TYPE_BF16) return x;
    if (info->is_float || info->bits >= 8) return decode(t, encode(t, x, type), type);
    x = scalar(t, SCALAR_AND, CLASS_I32, x, integer(t, CLASS_I32, (1 << info->bits) - 1));
    if (!info->is_signed) return x;
    int sign = integer(t, CLASS_I32, 1 << (info->bits - 1));
    return scalar(t, SCALAR_SUB, CLASS_I32, scalar(t, SCALAR_XOR, CLASS_I32, x, sign), sign);
}

static int convert(Translator *t, int x, Class from, Class to) {
    return from == to ? x : unary(t, t->simd->convert[from][to], class_bytes(to), x);
}

static int cast(Translator *t, int x, Class from, DType to) {
    if (to != TYPE_BOOL) return narrow(t, convert(t, x, from, class_of(to)), to);
    int is_zero = scalar(t, SCALAR_EQUAL, from, x, integer(t, from, 0));
    return scalar(t, SCALAR_XOR, CLASS_I32, is_zero, integer(t, CLASS_I32, 1));
}

static int saturate(Translator *t, int x, Class from, DType to) {
    const DTypeInfo *info = dtype_info(to);
    if (info->bits > 16 && to != TYPE_F32) {
        x = convert(t, x, from, CLASS_F64);
        from = CLASS_F64;
    }
    int low = real(t, from, info->lowest), high = real(t, from, info->highest);
    if (!info->is_float && from == CLASS_F32)
        return add(t, (Operation){TILE_SATURATE, varies(t, x), 4, .operands = {x, low, high}});
    x = scalar(t, SCALAR_MIN, from, scalar(t, SCALAR_MAX, from, x, low), high);
    return cast(t, info->is_float ? x : scalar(t, SCALAR_ROUND, from, x, -1), from, to);
}

static int wrapped(Translator *t, int x, DType type) { return dtype_is_float(type) ? x : narrow(t, x, type); }

static int translate_scalar(Translator *t, const Instruction *instruction) {
    Scalar op = instruction->scalar;
    int arity = scalar_info(op)->arity, x[3] = {-1, -1, -1};
    for (int i = 0; i < arity; i++) x[i] = t->results[instruction->operands[i]];
    DType from = t->nest->body[instruction->operands[arity - 1]].type, to = instruction->type;
    Class class = class_of(from);
    switch (op) {
    case SCALAR_CAST: return cast(t, x[0], class, to);
    case SCALAR_SATURATE: return saturate(t, x[0], class, to);
    case SCALAR_BITCAST: return decode(t, encode(t, x[0], from), to);
    case SCALAR_WHERE: return loop_over(t, 0, t->simd->scalar[op][class], class_bytes(class), x[0], x[1], x[2]);
    default: break;
    }
    int result = scalar(t, op, class, x[0], x[1]);
    bool picks_bits = op == SCALAR_AND || op == SCALAR_OR || op == SCALAR_XOR || op == SCALAR_SHR;
    bool stays_in_range = picks_bits || op == SCALAR_MIN || op == SCALAR_MAX || scalar_compares(op);
    return stays_in_range ? result : wrapped(t, result, to);
}

// sum + x * factor, where -1 stands for 0.
static int add_scaled(Translator *t, int sum, int x, int64_t factor) {
    if (x < 0 || !factor) return sum;
    if (sum < 0 && factor == 1) return x;
    int addend = sum < 0 ? integer(t, CLASS_I64, 0) : sum;
    return loop_over(t, 0, t->simd->multiply_add, 8, x, integer(t, CLASS_I64, factor), addend);
}

static int or_zero(Translator *t, int x) { return x < 0 ? integer(t, CLASS_I64, 0) : x; }

static int coordinate(Translator *t, int axis) {
    const CpuTiling *tiling = &t->body->tiling;
    if (tiling->extents[axis] == 1) return -1;
    return add(t, (Operation){TILE_COORDINATE, 1u << tiling->groups[axis], 8, {-1, -1, -1}, .axis = axis});
}

// An offset as two sums, of what does not vary along the columns and of what does, and strides along the tile.
typedef struct Address {
    int base, table;
    int64_t stride, row_stride;
} Address;

static void address_add(Translator *t, Address *address, int x, int64_t factor) {
    int *sum = varies(t, x) & BY_COLUMN ? &address->table : &address->base;
    *sum = add_scaled(t, *sum, x, factor);
}

static int translate_dim(Translator *t, Dim node);

// The only axis of the rows, or -1.
static int row_axis(const Translator *t) {
    const CpuTiling *tiling = &t->body->tiling;
    for (int axis = 0; axis < t->nest->rank; axis++)
        if (tiling->groups[axis] == ROWS && tiling->extents[axis] > 1 && tiling->extents[axis] == tiling->counts[ROWS])
            return axis;
    return -1;
}

static Address translate_address(Translator *t, const Offset *offset) {
    const CpuTiling *tiling = &t->body->tiling;
    Address address = {offset->constant ? integer(t, CLASS_I64, offset->constant) : -1, -1, 0, 0};
    for (int axis = 0; axis < t->nest->rank; axis++) {
        if (!offset->strides[axis] || tiling->extents[axis] == 1) continue;
        if (axis == tiling->column_axis)
            address.stride = offset->strides[axis];
        else if (axis == row_axis(t))
            address.row_stride = offset->strides[axis];
        else
            address_add(t, &address, coordinate(t, axis), offset->strides[axis]);
    }
    LIST_EACH (term, offset->terms) {
        int x = term->node->axes ? translate_dim(t, term->node)
                                 : add(t, (Operation){TILE_SIZE, 0, 8, {-1, -1, -1}, .number = term->node->id});
        address_add(t, &address, x, term->factor);
    }
    return address;
}

static int translate_index(Translator *t, const Offset *offset) {
    Address address = translate_address(t, offset);
    if (address.row_stride) address_add(t, &address, coordinate(t, row_axis(t)), address.row_stride);
    int along = add_scaled(t, address.table, coordinate(t, t->body->tiling.column_axis), address.stride);
    return or_zero(t, add_scaled(t, along, address.base, 1));
}

static int translate_new_dim(Translator *t, Dim node) {
    if (node->kind == DIM_AXIS) return or_zero(t, coordinate(t, (int)node->value));
    if (node->kind == DIM_SUM) {
        Offset offset = offset_of(t->arena, node, t->nest->values);
        return translate_index(t, &offset);
    }
    Scalar op = node->kind == DIM_MIN ? SCALAR_MIN : node->kind == DIM_MAX ? SCALAR_MAX : SCALAR_MUL;
    Loop *loop = node->kind == DIM_DIV ? t->simd->floor_divide : t->simd->scalar[op][CLASS_I64];
    int result = translate_dim(t, node->operands[0]);
    for (int i = 1; i < node->count; i++)
        result = loop_over(t, 0, loop, 8, result, translate_dim(t, node->operands[i]), -1);
    return result;
}

static int translate_dim(Translator *t, Dim node) {
    if (!node->axes) return integer(t, CLASS_I64, t->nest->values[node->id]);
    const int *known = map_find(&t->dims, &node->id, sizeof node->id);
    if (known) return *known;
    int result = translate_new_dim(t, node);
    *map_slot(&t->dims, &node->id, sizeof node->id) = arena_copy(t->arena, &result, sizeof result);
    return result;
}

// A load or store. Where it does not vary along the columns, its lanes are the rows.
static Operation access(Translator *t, const Instruction *instruction, Address address, unsigned groups) {
    groups |= varies(t, address.base) | varies(t, address.table) | (address.stride ? BY_COLUMN : 0) |
              (address.row_stride ? BY_ROW : 0);
    if (!(groups & BY_COLUMN) && varies(t, address.base) & BY_ROW)
        address = (Address){-1, address.base, 0, address.row_stride};
    return (Operation){instruction->kind == DO_STORE ? TILE_STORE : TILE_LOAD,
                       groups,
                       dtype_bytes(instruction->type),
                       {or_zero(t, address.base), address.table, -1},
                       instruction->buffer,
                       .number = address.stride,
                       .row_stride = address.row_stride};
}

static int translate_load(Translator *t, const Instruction *instruction, const Offset *offset) {
    Address address = translate_address(t, offset);
    int check = -1;
    if (instruction->kind == DO_GATHER) {
        const int64_t *values = t->nest->values;
        Class class = class_of(t->nest->body[instruction->operands[0]].type);
        int positions = convert(t, t->results[instruction->operands[0]], class, CLASS_I64);
        check = add(
            t, (Operation){
                   TILE_CHECK, varies(t, positions), 0, {positions, -1, -1}, .number = values[instruction->limit->id]});
        address_add(t, &address, positions, values[instruction->stride->id]);
    }
    Operation load = access(t, instruction, address, varies(t, check));
    load.operands[2] = check;
    return decode(t, add(t, load), instruction->type);
}

static int translate_store(Translator *t, const Instruction *instruction, const Offset *offset) {
    int x = t->results[instruction->operands[0]];
    Operation store = access(t, instruction, translate_address(t, offset), varies(t, x));
    store.operands[2] = encode(t, in_each_lane(t, x, class_of(instruction->type), store.varies), instruction->type);
    return add(t, store);
}

// Steps past an operation on floats whose second operand is a constant, and gives that constant; or else `otherwise`.
static float peel_constant(const Translator *t, const Operation **x, Scalar op, float otherwise) {
    if ((*x)->loop != t->simd->scalar[op][CLASS_F32] || (*x)->kind != TILE_LOOP) return otherwise;
    const Operation *operand = operation_at(t, (*x)->operands[1]);
    if (operand->kind != TILE_CONSTANT) return otherwise;
    *x = operation_at(t, (*x)->operands[0]);
    return (float)number_load(TYPE_F32, &operand->number, 0).real;
}

// If the values are dequantized integers, steps back to those, and says how. Else gives NULL.
static const Affine *peel_dequantizing(const Translator *t, const Operation **values) {
    const Operation *x = *values;
    Affine affine;
    affine.shift = peel_constant(t, &x, SCALAR_ADD, 0);
    affine.scale = peel_constant(t, &x, SCALAR_MUL, 1);
    affine.zero = peel_constant(t, &x, SCALAR_SUB, 0);
    if (x->loop != t->simd->convert[CLASS_I32][CLASS_F32]) return NULL;
    *values = operation_at(t, x->operands[0]);
    return arena_copy(t->kept, &affine, sizeof affine);
}

// A sum or maximum of rows that are loaded whole at each step, or else left out, reads them where they lie. Gives -1
// for any other reduction.
static int translate_pool(Translator *t, const Instruction *instruction, int identity) {
    const Operation *values = operation_at(t, t->results[instruction->operands[0]]);
    Class class = class_of(instruction->type);
    int inside = -1;
    if (values->loop == t->simd->scalar[SCALAR_WHERE][class] && values->operands[2] == identity) {
        inside = values->operands[0];
        if (operation_at(t, inside)->kind == TILE_SPREAD) inside = operation_at(t, inside)->operands[0];
        values = operation_at(t, values->operands[1]);
    }
    if (t->body->tiling.reduced & BY_BOTH || varies(t, inside) & BY_COLUMN) return -1;
    const Affine *affine = instruction->scalar == SCALAR_ADD ? peel_dequantizing(t, &values) : NULL;
    if (affine) class = CLASS_I32;
    for (DType type = 0; type < TYPE_COUNT; type++) {
        Pool *pool = t->simd->pool[instruction->scalar][type];
        if (!pool || class_of(type) != class || values->loop != t->simd->decode[type]) continue;
        Operation load = values->loop ? *operation_at(t, values->operands[0]) : *values;
        if (load.kind != TILE_LOAD || load.number != 1 || load.operands[1] >= 0 || load.operands[2] >= 0) continue;
        load.kind = TILE_WINDOWS;
        load.varies = BY_ROW | 1 << OUTER;
        load.operands[1] = inside;
        tiling_favour_rows(&t->body->tiling);
        return add(
            t,
            (Operation){
                TILE_POOL, load.varies | BY_COLUMN, 4, {add(t, load), identity, -1}, .pool = pool, .affine = affine});
    }
    return -1;
}

static int translate_reduce(Translator *t, const Instruction *instruction) {
    unsigned reduced = t->body->tiling.reduced, kept = ~reduced & ((1 << GROUP_COUNT) - 1);
    Class class = class_of(instruction->type);
    int identity = constant(t, class, scalar_identity(instruction->scalar, instruction->type));
    int result = translate_pool(t, instruction, identity);
    if (result >= 0) return wrapped(t, result, instruction->type);
    Operation operation = {TILE_ACCUMULATE,
                           kept | BY_ROW,
                           class_bytes(class),
                           {operand_for(t, t->results[instruction->operands[0]], BY_BOTH), identity, -1},
                           .loop = t->simd->scalar[instruction->scalar][class],
                           .fold = t->simd->fold[instruction->scalar][class],
                           .copy = t->simd->convert[class][class]};
    result = add(t, operation);
    if (reduced & BY_ROW) {
        operation.kind = TILE_FOLD_ROWS;
        operation.varies = kept;
        operation.operands[0] = result;
        result = add(t, operation);
    }
    return wrapped(t, result, instruction->type);
}

static int translate_instruction(Translator *t, const Instruction *instruction, const Offset *offset) {
    Class class = class_of(instruction->type);
    switch (instruction->kind) {
    case DO_NUMBER: return constant(t, class, instruction->number);
    case DO_INDEX: return convert(t, translate_index(t, offset), CLASS_I64, class);
    case DO_ANCHOR:
        t->body->anchor = add(t, (Operation){TILE_ANCHOR, BY_BOTH, class_bytes(class), .operands = {-1, -1, -1}});
        return wrapped(t, t->body->anchor, instruction->type);
    case DO_LOAD:
    case DO_GATHER: return translate_load(t, instruction, offset);
    case DO_SCALAR: return translate_scalar(t, instruction);
    case DO_REDUCE: return translate_reduce(t, instruction);
    case DO_STORE: return translate_store(t, instruction, offset);
    }
    return -1;
}

Body *body_translate(Arena *arena, const Nest *nest, const CpuTiling *tiling) {
    Arena scratch;
    temporary_open(&scratch, arena);
    Body *body = NEW(arena, Body);
    *body = (Body){simd_best(), *tiling, nest->values, .anchor = -1};
    Translator t = {&scratch, arena, nest, body->simd, body, {.arena = &scratch}, {.arena = &scratch}, NULL};
    t.results = NEW_ARRAY(&scratch, int, nest->count);
    for (int i = 0; i < nest->count; i++) t.results[i] = translate_instruction(&t, &nest->body[i], &nest->offsets[i]);
    body->operations.items = arena_copy(arena, body->operations.items, sizeof(Operation) * body->operations.count);
    temporary_close(&scratch);
    body_schedule(arena, body);
    return body;
}
