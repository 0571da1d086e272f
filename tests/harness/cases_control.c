// Cases for the host's steps: sizes read from data, checks, branches and loops.
#include "harness.h"

static Dim read_size(Test *t, Value *x, int64_t high) {
    Dim size;
    read_dims(t->g, x, 0, high, &size);
    return size;
}

static Value *vector_input(Test *t) {
    return test_input(t, TYPE_F32, SHAPE(test_size(t, 1, 37, 90)), range_of(TYPE_F32));
}

static Value *count_positive(Graph *g, Value *x) {
    return reduce(g, SCALAR_ADD, cast(g, binary(g, SCALAR_LESS, real(g, TYPE_F32, 0), x), TYPE_I64), 1);
}

static void sized_by_data(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = vector_input(t), *doubled = binary(g, SCALAR_ADD, x, x);
    test_output(t, slice(g, doubled, 0, dim(g, 0),
                         dim_min(read_size(t, count_positive(g, doubled), 90), x->shape.dims[0]), dim(g, 1)));
    (void)parameters;
}

static void padded_nothing(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = test_input(t, TYPE_F32, SHAPE(dim(g, 3), test_size(t, 0, 5, 9), dim(g, 4000)), range_of(TYPE_F32));
    test_output(t, pad(g, x, 1, dim(g, 2), dim(g, 1), real(g, TYPE_F32, 7)));
    test_output(t, pad(g, x, 1, dim(g, -2), dim(g, 4), real(g, TYPE_F32, 7)));
    (void)parameters;
}

static void failed_check(Test *t, const void *parameters) {
    Value *x = vector_input(t);
    require(t->g, dim_less(dim(t->g, 95), read_size(t, count_positive(t->g, x), 100)), "too few are positive");
    test_output(t, x);
    (void)parameters;
}

static void branches(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = unary(g, SCALAR_TANH, vector_input(t));
    Block *then = block_open(g);
    block_close(g, then, (Value *[]){concat(g, (Value *[]){x, x}, 2, 0)}, 1);
    Block *otherwise = block_open(g);
    block_close(g, otherwise, (Value *[]){reduce(g, SCALAR_MAX, x, 1)}, 1);
    test_output(t,
                unary(g, SCALAR_NEG, result(g, branch(g, dim_less(x->shape.dims[0], dim(g, 50)), then, otherwise), 0)));
    (void)parameters;
}

// A recurrent layer: each pass reads a row of the input, and the states are stacked.
static void recurrence(Test *t, const void *parameters) {
    Graph *g = t->g;
    Shape state = SIZES(g, 1, 20);
    Value *x = test_input(t, TYPE_F32, SHAPE(test_size(t, 0, 5, 12), dim(g, 20)), range_of(TYPE_F32));
    Value *initial = test_input(t, TYPE_F32, state, range_of(TYPE_F32)),
          *w = test_constant(t, TYPE_F32, SIZES(g, 20, 20), (Range){-0.1, 0.1, false});
    Dim counter = test_size(t, 0, 0, 12);
    Block *body = block_open(g);
    Value *sums = matmul(g, block_parameter(g, TYPE_F32, state), w);
    Value *next = unary(g, SCALAR_TANH, binary(g, SCALAR_ADD, sums, slice(g, x, 0, counter, dim(g, 1), dim(g, 1))));
    block_close(g, body, (Value *[]){next, next}, 2);
    Value *passes = loop(g, counter, x->shape.dims[0], NULL, body, &initial);
    test_output(t, result(g, passes, 0));
    test_output(t, result(g, passes, 1));
    (void)parameters;
}

// A scan is never part of a bundle, so a GPU runs this loop's passes a run at a time. The counts of passes are even,
// odd, and more than one run. The values that it carries are read, replaced unread, and moved along.
static void long_loop(Test *t, const void *parameters) {
    Graph *g = t->g;
    Shape state = SIZES(g, 1, 6);
    Value *x = test_input(t, TYPE_I32, SHAPE(test_size(t, 1, 4, 131), dim(g, 6)), range_of(TYPE_I32));
    Value *initial[3], *carried[COUNT_OF(initial)];
    for (int i = 0; i < COUNT_OF(initial); i++) initial[i] = test_input(t, TYPE_I32, state, range_of(TYPE_I32));
    Dim counter = test_size(t, 0, 0, 131);
    Block *body = block_open(g);
    for (int i = 0; i < COUNT_OF(initial); i++) carried[i] = block_parameter(g, TYPE_I32, state);
    Value *next =
        binary(g, SCALAR_ADD, scan(g, SCALAR_ADD, carried[1], 1), slice(g, x, 0, counter, dim(g, 1), dim(g, 1)));
    block_close(g, body, (Value *[]){next, carried[0], unary(g, SCALAR_NEG, next), next}, 4);
    Value *passes = loop(g, counter, x->shape.dims[0], NULL, body, initial);
    for (int i = 0; i < 4; i++) test_output(t, result(g, passes, i));
    (void)parameters;
}

// The carried value doubles in length until enough of it is positive.
static void growth(Test *t, const void *parameters) {
    Graph *g = t->g;
    Value *x = vector_input(t);
    Dim counter = test_size(t, 0, 0, 9);
    Block *body = block_open(g);
    Value *carried = block_parameter(g, TYPE_F32, SHAPE(test_size(t, 0, 37, INT32_MAX)));
    Value *next = concat(g, (Value *[]){carried, unary(g, SCALAR_NEG, carried)}, 2, 0);
    Dim again = dim_less(read_size(t, count_positive(g, next), INT32_MAX), dim(g, 200));
    block_close(g, body, (Value *[]){next, reduce(g, SCALAR_MAX, carried, 1)}, 2);
    Value *passes = loop(g, counter, dim(g, 9), again, body, &x);
    test_output(t, result(g, passes, 0));
    test_output(t, result(g, passes, 1));
    (void)parameters;
}

const Case control_cases[] = {{"read", .build = sized_by_data},
                              {"pad-empty", .build = padded_nothing},
                              {"check", failed_check, .failure = "too few are positive"},
                              {"branch", .build = branches},
                              {"loop-recurrent", .build = recurrence},
                              {"loop-long", .build = long_loop},
                              {"loop-growing", .build = growth},
                              {0}};
