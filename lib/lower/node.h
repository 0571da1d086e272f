// What an operator's lowering sees: its row of the table, and its node's operands, attributes and outputs.
#pragma once
#include "lower/compose.h"
#include "onnx/model.h"

typedef struct Node Node;
typedef struct Sequence Sequence;

// What a name of the model stands for. With neither member it is an omitted input or an empty optional.
typedef struct Item {
    Value *tensor;
    const Sequence *sequence;
} Item;
typedef LIST(Item) Items;

// `lower` returns the first output, or NULL when it has set that itself.
typedef struct Operator {
    const char *name; // led by its domain, as MICROSOFT "Gelu" is
    Value *(*lower)(Graph *g, Node *n);
    int variant;      // tells apart operators that share a function
    const char *note; // for the manual: where it departs from the specification
    bool any_opset;   // it has not changed since before the oldest opset
} Operator;

#define MICROSOFT "com.microsoft."
#define MACHINE_LEARNING "ai.onnx.ml."
#define ANY_DOMAIN "*." // TensorRT finds a plugin by its name alone

struct Node {
    Graph *g;
    const OnnxNode *proto; // with references to a function's attributes resolved
    const Operator *row;
    int variant, opset; // the default domain's opset
    Items inputs, outputs;
    struct Walk *walk;
};

const Operator *find_operator(const char *domain, const char *op_type); // NULL when there is none
// Lowers a default-domain operator over other operands, with the attributes of `n`. An operand may be NULL.
Value *lower_as(const Node *n, const char *op_type, Value *const *operands, int count);
#define LOWER_AS(n, op_type, ...) lower_as(n, op_type, (Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})))

Item input_item(const Node *n, int at);
Value *optional_input(const Node *n, int at); // NULL when omitted
Value *input(const Node *n, int at);
Value *ranked_input(const Node *n, int at, int least_rank, int most_rank);
Value *scalar_input(const Node *n, int at); // a tensor of one element, as rank 0; NULL when omitted
Values all_inputs(const Node *n);           // at least one

bool wants_output(const Node *n, int at);
void set_output(Node *n, int at, Value *value); // ignored past the node's last output

typedef struct Integers {
    int count;
    const int64_t *at;
} Integers;

int64_t attr_int(const Node *n, const char *name, int64_t otherwise);
bool attr_flag(const Node *n, const char *name, bool otherwise); // runtimes disagree on values but 0 and 1
int attr_count(const Node *n, const char *name, int otherwise);  // from 1 to 2^24
double attr_real(const Node *n, const char *name, double otherwise);
Integers attr_ints(const Node *n, const char *name);
Value *attr_floats(const Node *n, const char *name); // an F32 vector, or NULL
bool has_attr(const Node *n, const char *name);
DType attr_type(const Node *n, const char *name, DType otherwise);
int attr_axis(const Node *n, const char *name, int otherwise, int rank); // counted from 0
// Which of the choices a string attribute is. The first is the default.
int attr_choice(const Node *n, const char *name, const char *const *choices);
#define ATTR_CHOICE(n, name, ...) attr_choice(n, name, (const char *const[]){__VA_ARGS__, NULL})

// A plugin's setting, which its exporter may have written as an integer, a float, or a list or tensor of one.
// One whose `otherwise` is NaN must be given.
double plugin_number(const Node *n, const char *name, double otherwise);
int plugin_int(const Node *n, const char *name, double otherwise, int low, int high);

Value *tensor_constant(Graph *g, const OnnxTensor *proto);
Value *sparse_constant(Graph *g, const OnnxSparseTensor *proto);
DType checked_type(Graph *g, int64_t number);
int checked_axis(Graph *g, int64_t axis, int rank); // counts a negative one from the end

// An input of integers, or else the attribute that older opsets have in its place. Either may be missing.
Sizes sizes_operand(const Node *n, int at, const char *attribute);
Dim size_input(const Node *n, int at); // one integer
