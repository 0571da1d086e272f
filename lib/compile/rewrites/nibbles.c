// Packs weights of 4 bits, and finds one of them again.
#include "compile/rewrites/nibbles.h"

enum { VECTOR = 32 };
enum { COLUMN, AT_VECTOR, BYTE, NIBBLE, WORD, HALF, PARTS }; // of an element's number

static Shape parts_of(Graph *g, const Value *steps) {
    const Dim *sizes = steps->shape.dims;
    return static_shape(g, PARTS, (int64_t[]){sizes[0]->value, sizes[1]->value / VECTOR, 2, 2, 4, 2});
}

Value *nibbles_of(Graph *g, Value *steps) {
    Value *offset = integer(g, TYPE_I8, nibble_offset(steps->type));
    return cast(g, binary(g, SCALAR_ADD, cast(g, steps, TYPE_I8), offset), TYPE_U8);
}

Value *paired_nibbles(Graph *g, Value *low, Value *high) {
    return binary(g, SCALAR_OR, low, binary(g, SCALAR_SHL, high, integer(g, TYPE_U8, 4)));
}

Value *stored_nibbles(Graph *g, Value *steps) {
    Value *x = reshape(g, nibbles_of(g, steps), parts_of(g, steps));
    x = permute(g, x, (int[]){NIBBLE, COLUMN, AT_VECTOR, WORD, HALF, BYTE});
    Value *halves[2];
    for (int i = 0; i < 2; i++) halves[i] = slice(g, x, 0, dim(g, i), dim(g, 1), dim(g, 1));
    return paired_nibbles(g, halves[0], halves[1]);
}

Value *look_up_nibbles(Graph *g, Value *steps, Value *columns, Dim place) {
    Shape parts = parts_of(g, steps);
    Dim at[PARTS], none = dim(g, 0);
    for (int part = HALF; part > COLUMN; place = dim_div(place, parts.dims[part--]))
        at[part] = dim_mod(place, parts.dims[part]);
    Dim index[] = {none, none, at[AT_VECTOR], at[WORD], at[HALF], at[BYTE]};
    Value *bytes = gather(g, stored_nibbles(g, steps), 1, columns, index);
    Value *shift = cast(g, index_value(g, columns->shape, dim_muli(at[NIBBLE], 4)), TYPE_U8);
    return binary(g, SCALAR_AND, binary(g, SCALAR_SHR, bytes, shift), integer(g, TYPE_U8, 15));
}
