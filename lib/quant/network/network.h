// A float model as the quantizer sees it: its nodes and tensors, and the places where 8 bits could go.
// Nothing here depends on samples or options, so calibration and quantization find the same places.
#pragma once
#include "base/shapes.h"
#include "compile/analyses/places.h"
#include "quant/network/operators.h"

enum { QUANT_OPSET = 21 };

typedef struct Layer Layer;
typedef struct Activation Activation;
typedef LIST(Layer *) Layers;
typedef LIST(Activation *) Activations;

// A tensor.
typedef struct Wire {
    const char *name;
    int id;
    Value *value;  // NULL for what is no tensor, such as a sequence. Inside an If, it is empty when its branch does not
                   // run.
    Value *own;    // the same in the block that computes it, which only the analyses may read
    Layer *writer; // NULL for an input or an initializer
    Layers readers;           // of its values
    const Layer *beside;      // a layer of the loop's body that it is an input of, or NULL
    bool pinned;              // an output, or read by a subgraph: it keeps its name and type
    bool measured;            // a node reads its shape
    bool is_signal;           // carries the model's data, and not sizes, positions or masks
    bool is_map;              // a convolution's feature map
    bool is_padded;           // some of its tokens may be padding, which no other token reads
    int depth;                // the most products and table lookups on a way here
    Layer *kernel;            // the last node on that way that does not fuse into the one before
    const struct Wire *holds; // the signal in a sequence, or in quantized codes
    bool is_from_input;       // it depends on the values of the model's inputs
    Activation *activation;
} Wire;

typedef LIST(Wire *) Wires;

// A tensor that can be stored in 8 bits, with a step for each position along `axis`.
struct Activation {
    Wire *wire;
    int id, axis;
    int64_t channels;
    Layers readers; // that can take its 8-bit form
};

// A product with constant weights, together with the constant scaling and bias that follow it.
typedef struct WeightedProduct {
    Value *weights; // F32 [outputs, channels, taps], where `channels` are those of one group
    Value *bias;    // F32 [outputs], or NULL
    int64_t groups, outputs, channels, taps;
    int axis;           // of the input's channels
    bool reads_padding; // some of its sums take in zeros that are not in the input
    bool can_pad_first; // those can come from a Pad before the input is coded, by `pads` as ONNX orders them
    int64_t pads[2 * MAX_RANK];
    Wire *result; // of the last node that it absorbs
} WeightedProduct;

typedef enum Role {
    ROLE_NONE,
    ROLE_PRODUCT,
    ROLE_READER,  // a skip connection's join, or a pool: reads stored feature maps
    ROLE_CARRIER, // passes 8-bit values from its inputs to its outputs
} Role;

// A node.
struct Layer {
    OnnxNode *node;
    const OnnxGraph *graph; // the model's, or a branch
    const char *name;
    int id;
    unsigned traits;
    Wires inputs, outputs; // NULL where omitted
    Wires branch_results;  // of an If or a loop
    bool is_in_loop;       // where only products are quantized, and the rest stays as it is
    Role role;
    WeightedProduct *product;
    const char *obstacle; // why a node that multiplies and adds has no `product`
    bool was_quantized;   // in the source, so it is left as it is
    Layer *absorbed_by;
    Activations activations; // that it reads
    int64_t first_channel;   // of its input that a carrier passes on
};

typedef struct Network {
    Arena *arena;     // the graph's
    OnnxModel *model; // a copy of the source, upgraded and restated
    Graph *graph;
    InputSpecs inputs;
    Layers layers; // in the order of branch_nodes
    Wires wires, outputs;
    Map wires_by_name, own_values;
    Activations activations;
    Places places;
} Network;

// `source` must outlive the network.
Network *network_open(const OnnxModel *source, Error *err);
void network_close(Network *network); // takes NULL
// Takes these inputs' sizes as the typical ones.
void network_expect(Network *network, const Tensor *inputs);
bool network_is_quantized(const Network *network); // and has no product left in float

static inline bool wire_is_float(const Wire *wire) { return wire && wire->value && dtype_is_float(wire->value->type); }
static inline bool wire_is_data(const Wire *wire) { return wire_is_float(wire) && !wire->value->constant; }
static inline bool wire_is_dequantized(const Wire *wire) {
    return wire->writer && wire->writer->traits & TRAIT_QUANTIZED;
}
// Of the tensors in a loop, a run can fetch only the inputs of products.
static inline bool wire_is_hidden(const Wire *wire) {
    return (wire->beside || (wire->writer && wire->writer->is_in_loop)) && wire->value == wire->own;
}
double wire_elements(const Wire *wire); // at the typical sizes

bool layer_reads_activation(const Layer *layer, const Wire *wire);
int64_t window_setting(const OnnxNode *node, const char *name, size_t at, int64_t otherwise); // such as a stride
double layer_multiply_adds(const Layer *layer);                                               // at the typical sizes
double network_multiply_adds(const Network *network);
double network_work(const Network *network); // of one run, as a number of a product's operations

// The stages of network_open. Both fail the graph.
void find_products(Network *network);
void find_activations(Network *network);
// One value a channel, such as a squeeze-and-excitation gate: too small to be worth rounding.
bool wire_is_gate(const Wire *wire);
