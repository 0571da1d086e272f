// Generates the loads and stores of runs.
#include "cuda/emit/run.h"

enum { WIDEST_PIECE = 16 };

void split_position(Dim flat, const Dim *sizes, int count, Dim *positions) {
    for (int k = count - 1; k >= 0; k--) {
        bool outermost = true;
        for (int outer = 0; outer < k; outer++) outermost &= dim_is(sizes[outer], 1);
        positions[k] = outermost ? flat : dim_mod(flat, sizes[k]);
        flat = outermost ? dim_int(flat->pool, 0) : dim_div(flat, sizes[k]);
    }
}

static Dim flatten(DimPool *pool, const Shape *space, const int *axes, int count, int coordinate, Plane *plane) {
    Dim sizes[MAX_RANK], positions[MAX_RANK], extent = dim_int(pool, 1);
    for (int k = 0; k < count; k++) extent = dim_mul(extent, sizes[k] = space->dims[axes[k]]);
    split_position(dim_axis(coordinate, extent), sizes, count, positions);
    for (int k = 0; k < count; k++) plane->axes[axes[k]] = positions[k];
    return extent;
}

Plane plane_make(DimPool *pool, const Shape *space, unsigned column_axes, int fastest_row) {
    int rows[MAX_RANK], columns[MAX_RANK], row_count = 0, column_count = 0;
    for (int k = 0; k < space->rank; k++)
        if (column_axes >> k & 1)
            columns[column_count++] = k;
        else if (k != fastest_row)
            rows[row_count++] = k;
    if (fastest_row >= 0) rows[row_count++] = fastest_row;
    Plane plane = {0};
    plane.rows = flatten(pool, space, rows, row_count, AXIS_ROW, &plane);
    plane.columns = flatten(pool, space, columns, column_count, AXIS_COLUMN, &plane);
    return plane;
}

static bool steps_by(const RunPlace *place, Dim value, int step, Dim *start) {
    if (!(value->axes & BY_COLUMN)) {
        *start = value;
        return step == 0;
    }
    Dim stride = dim_run_stride(value, AXIS_COLUMN, place->columns, place->width, start);
    return stride && dim_is(stride, step);
}

// The largest piece, up to `piece`, that divides this many elements.
static int dividing_piece(const RunPlace *place, Dim elements, int piece) {
    int size = dtype_bytes(place->type);
    while (piece > size && !dim_known_multiple(elements, piece / size)) piece /= 2;
    return piece;
}

int place_piece(const RunPlace *place) {
    int size = dtype_bytes(place->type);
    if (place->width == 1 || dim_is(place->columns, 1)) return size;
    Dim start;
    for (int i = 0; i < place->bound_count; i++)
        if (!steps_by(place, place->positions[i], 0, &start)) return 0;
    if (place->gathered_varies || !steps_by(place, place->offset, 1, &start)) return 0;
    int piece = dividing_piece(place, start, MIN(place->width * size, WIDEST_PIECE));
    return place->gathered ? dividing_piece(place, place->stride, piece) : piece;
}

// The widest equal parts of a scattered run that each lie in one place and fill whole words. Of width 0 if none do.
static RunPlace adjacent_part(const RunPlace *place) {
    RunPlace part = *place;
    while (part.width > 2 && part.width % 2 == 0 && (part.width /= 2) * dtype_bytes(part.type) % 4 == 0)
        if (place_piece(&part)) return part;
    return (RunPlace){0};
}

static int index_cost(Dim a, int depth) {
    if (!a->axes || a->kind == DIM_AXIS || depth == 0) return 0;
    int cost = a->kind == DIM_DIV ? 3 : 1;
    for (int i = 0; i < a->count; i++) cost += index_cost(a->operands[i], depth - 1);
    return cost;
}

int place_cost(const RunPlace *place) {
    int piece = place_piece(place), address = 2 + index_cost(place->offset, 5) + 4 * place->bound_count;
    RunPlace part = piece ? (RunPlace){0} : adjacent_part(place);
    if (part.width) return place->width / part.width * place_cost(&part);
    if (!piece) return place->width * (3 + (dim_stride(place->offset, AXIS_COLUMN) ? 1 : address)) + address;
    return address + 3 * CEIL_DIV(place->width * dtype_bytes(place->type), piece);
}

// Whatever of the offset is the same everywhere goes into the pointer, so slices of one tensor share their code.
static const char *address(IndexScope *scope, const RunPlace *place) {
    Arena *arena = scope->source->site->arena;
    Dim offset = place->offset, fixed = offset->axes ? dim_int(offset->pool, 0) : offset;
    if (offset->axes && offset->kind == DIM_SUM) fixed = dim_int(offset->pool, offset->value);
    const char *pointer = source_buffer(scope->source, place->type, place->buffer, fixed);
    const char *text = arena_printf(arena, "%s + %s", pointer, source_index(scope, dim_sub(offset, fixed)));
    if (!place->gathered) return text;
    return arena_printf(arena, "%s + (i64)%s * %s", text, place->gathered, source_index(scope, place->stride));
}

// What must hold for the element to be touched, after `exists`.
static const char *condition(IndexScope *scope, const RunPlace *place, const char *exists) {
    Text text = {.arena = scope->source->site->arena};
    text_printf(&text, "%s", exists);
    for (int i = 0; i < place->bound_count; i++) {
        const char *position = source_index(scope, place->positions[i]);
        text_printf(&text, " && within(%s, %s)", position, source_index(scope, place->limits[i]));
    }
    if (place->gathered && place->limit) {
        const char *fault = source_buffer(scope->source, TYPE_U32, MEMORY_FAULT, NULL);
        text_printf(&text, " && checked(%s, %s, %s)", place->gathered, source_index(scope, place->limit), fault);
    }
    return text.chars;
}

// A store IF_LIVE is for code that has a condition named `live`.
typedef enum Move { LOAD, STORE, STORE_IF_LIVE } Move;

// Whole pieces take that condition as a predicate. Single elements, and positions that are checked, need a branch.
static const char *if_live(Text *out, const RunPlace *place, Move how, const char *exists) {
    bool branches = how == STORE_IF_LIVE && (place->gathered || !place_piece(place));
    return branches ? arena_printf(out->arena, "live && %s", exists) : exists;
}

static void move_parts(Source *source, Text *out, const RunPlace *part, const char *packed, Move how) {
    int piece = place_piece(part);
    bool storing = how != LOAD;
    IndexScope scope = {.source = source, .axes = (const char *[]){"row", "column + at", "layer"}, .statements = out};
    text_printf(out, "{ ");
    if (!storing) text_printf(out, "%s = {}; ", packed);
    text_printf(out, "UNROLL for (int at = 0; at < %s.BYTES / %s.SIZE; at += %d) { ", packed, packed, part->width);
    const char *at = address(&scope, part), *test = condition(&scope, part, if_live(out, part, how, "at < count"));
    text_printf(out, "if (%s) %s_part<%d, %d, %d>(%s, at, %s, count%s); } }\n", test, storing ? "store" : "load",
                part->width, piece, dividing_piece(part, part->columns, piece), packed, at,
                how == STORE_IF_LIVE ? ", live" : "");
}

static void move(Source *source, Text *out, const RunPlace *place, const char *packed, Move how) {
    int piece = place_piece(place);
    bool storing = how != LOAD;
    RunPlace part = piece ? (RunPlace){0} : adjacent_part(place);
    if (part.width) return move_parts(source, out, &part, packed, how);
    const char *axes[] = {"row", piece ? "column" : "column + i", "layer"};
    IndexScope scope = {.source = source, .axes = axes, .statements = out};
    text_printf(out, "{ ");
    if (!storing) text_printf(out, "%s = {}; ", packed);
    if (!piece) text_printf(out, "LANES(%d) { ", place->width);
    const char *at = address(&scope, place),
               *test = condition(&scope, place, if_live(out, place, how, piece ? "count > 0" : "i < count"));
    if (piece)
        text_printf(out, "if (%s) %s_run<%d, %d>(%s, %s, count%s); }\n", test, storing ? "store" : "load", piece,
                    dividing_piece(place, place->columns, piece), packed, at, how == STORE_IF_LIVE ? ", live" : "");
    else if (storing)
        text_printf(out, "if (%s) *(%s) = %s.stored(i); } }\n", test, at, packed);
    else
        text_printf(out, "%s.put(i, %s ? *(%s) : 0); } }\n", packed, test, at);
}

void place_load(Source *source, Text *out, const RunPlace *place, const char *packed) {
    move(source, out, place, packed, LOAD);
}

void place_store(Source *source, Text *out, const RunPlace *place, const char *packed) {
    move(source, out, place, packed, STORE);
}

void place_store_if_live(Source *source, Text *out, const RunPlace *place, const char *packed) {
    move(source, out, place, packed, STORE_IF_LIVE);
}

void run_count(Source *source, Text *out, Dim columns, int width) {
    if (dim_known_multiple(columns, width))
        text_printf(out, "constexpr int count = %d;\n", width);
    else
        text_printf(out, "const int count = run_count<%d>(column, %s);\n", width, source_dim(source, columns, NULL));
}

void place_loader(Source *source, const char *name, const RunPlace *place, Dim rows, Dim layers) {
    Text *out = &source->code;
    const char *packed = arena_printf(out->arena, "Packed<%s, %d>", source_type_name(place->type), place->width);
    text_printf(out, "DEVICE %s %s(const Parameters &p, %s row, %s column, %s layer) {\n%s run = {};\n", packed, name,
                source_index_type(rows), source_index_type(place->columns), source_index_type(layers), packed);
    const char *row_count = source_dim(source, rows, NULL);
    text_printf(out, "if (row >= %s || column >= %s) return run;\n", row_count,
                source_dim(source, place->columns, NULL));
    run_count(source, out, place->columns, place->width);
    place_load(source, out, place, "run");
    text_printf(out, "return run;\n}\n\n");
}
