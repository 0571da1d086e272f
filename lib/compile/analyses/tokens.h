// Sees a graph's tensors as rows of tokens, and rebuilds those of which only some rows are needed with fewer rows.
// Shared by the passes that skip padded tokens and that compute only one token of each sequence.
#pragma once
#include "compile/pass.h"

enum { ROW_AXES = 1 << 0 | 1 << 2, KEY_AXES = 1 << 0 | 1 << 3 }; // of attention's operands, and of its masks

typedef struct Tokens {
    Graph *g;
    Dim sequences, length, count;
    int value_count; // when the pass began
    bool *thinned;   // by id: only some of its tokens are needed
    Value **twins;   // by id: the value rebuilt, with just those tokens if it is thinned
} Tokens;

// How a pass thins.
typedef struct Thinning {
    bool packs; // the rows go along a value's last axis of tokens and are as many; else one a sequence, along its first
    Value *(*select)(void *context, Value *x, unsigned axes);         // the needed rows of a value that is not thinned
    Value *(*spread)(void *context, Value *twin, const Shape *whole); // every row, right where it is needed
    Value *(*attend)(void *context, const Value *x);                  // the twin of a thinned attention
    void *context;
} Thinning;

// The top block's values, or none if it has control flow or sizes that depend on data.
Values straight_values(Graph *g);
// The tokens are an attention's queries. Marks as thinned each value but attentions whose rows do not depend on each
// other.
Tokens tokens_of(Graph *g, const Value *attention, const Values *values);

unsigned token_axes(const Tokens *tokens, const Shape *shape); // the leading axes that number them, as bits; or 0
unsigned operand_token_axes(const Tokens *tokens, const Value *x, int operand);
bool follows_tokens(const Tokens *tokens, Value *x, unsigned axes); // x reads what it views token for token
Dim viewed_token(const Tokens *tokens, Value *x); // the number of each element's token in what x is or views
Dim picked_place(const Tokens *tokens, Value *x); // when a view reads one place of every sequence; else NULL

Shape thin_shape(const Tokens *tokens, const Thinning *how, Shape shape, unsigned axes);
Value *thin_operand(const Tokens *tokens, const Thinning *how, Value *x, unsigned axes);
Value *whole_operand(const Tokens *tokens, const Thinning *how, Value *x);
void thin_graph(Tokens *tokens, const Thinning *how);
