// Where only one token of each sequence is read, as a classifier reads the first, the last layer computes no other.
#include "compile/analyses/tokens.h"

typedef struct ChosenToken {
    Tokens tokens;
    Thinning how;
    Dim place; // of the token in its sequence
} ChosenToken;

static void note_read(ChosenToken *choice, const Value *reader, int operand, Value *x) {
    const Tokens *tokens = &choice->tokens;
    bool *thinned = &tokens->thinned[value_base(x)->id];
    bool passes_on = reader && tokens->thinned[reader->id] && (reader->op != OP_ATTENTION || operand == ATTENTION_Q);
    if (!*thinned || (passes_on && follows_tokens(tokens, x, operand_token_axes(tokens, reader, operand)))) return;
    Dim place = picked_place(tokens, x);
    if (!choice->place) choice->place = place;
    *thinned = place && place == choice->place;
}

static Value *select_token(void *context, Value *x, unsigned axes) {
    const ChosenToken *choice = context;
    const Tokens *tokens = &choice->tokens;
    Shape shape = thin_shape(tokens, &choice->how, x->shape, axes);
    Dim index[MAX_RANK];
    shape_axes(&shape, index);
    Dim token = dim_add(dim_mul(index[0], tokens->length), choice->place);
    for (int axis = shape.rank - 1; axis > 0; axis--)
        if (axes >> axis & 1) {
            index[axis] = dim_mod(token, x->shape.dims[axis]);
            token = dim_div(token, x->shape.dims[axis]);
        }
    index[0] = token;
    return view(tokens->g, x, shape, index);
}

static Value *spread_token(void *context, Value *twin, const Shape *whole) {
    const Tokens *tokens = &((ChosenToken *)context)->tokens;
    Dim index[MAX_RANK], token = dim(tokens->g, 0);
    shape_axes(whole, index);
    for (unsigned axes = token_axes(tokens, whole), axis = 0; axes >> axis; axis++) {
        token = dim_add(dim_mul(token, whole->dims[axis]), index[axis]);
        index[axis] = dim(tokens->g, 0);
    }
    index[0] = dim_div(token, tokens->length);
    return view(tokens->g, twin, *whole, index);
}

static Value *attend_once(void *context, const Value *x) {
    const ChosenToken *choice = context;
    Value *inputs[ATTENTION_KEEP + 1];
    for (int i = 0; i < COUNT_OF(inputs); i++)
        inputs[i] = !x->inputs[i] || i == ATTENTION_K || i == ATTENTION_V
                        ? whole_operand(&choice->tokens, &choice->how, x->inputs[i])
                        : thin_operand(&choice->tokens, &choice->how, x->inputs[i], ROW_AXES);
    return attention(choice->tokens.g, inputs[0], inputs[1], inputs[2], inputs[3], inputs[4], x->attributes.attention);
}

void keep_one_token(Compiler *compiler) {
    Graph *g = compiler->g;
    Values values = straight_values(g);
    const Value *last = NULL;
    LIST_EACH (x, values)
        if ((*x)->op == OP_ATTENTION) last = *x;
    if (!last || dim_typical(last->shape.dims[1]) == 1) return;
    ChosenToken choice = {tokens_of(g, last, &values), {false, select_token, spread_token, attend_once, &choice}, NULL};
    choice.tokens.thinned[last->id] = true;
    LIST_EACH (output, g->top->results) note_read(&choice, NULL, 0, *output);
    for (int at = values.count - 1; at >= 0; at--) {
        const Value *x = values.items[at];
        for (int i = 0; i < x->input_count && x->op != OP_VIEW; i++)
            if (x->inputs[i]) note_read(&choice, x, i, x->inputs[i]);
    }
    if (choice.place && choice.tokens.thinned[last->id]) thin_graph(&choice.tokens, &choice.how);
}
