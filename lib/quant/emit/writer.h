// What the files that write a placement into a model share.
#pragma once
#include "quant/network/branches.h"
#include "quant/quantizer.h"

// The forms that a tensor has so far.
typedef struct Forms {
    const char *name; // as it is computed; NULL until its writer is emitted, and for a carrier's output
    DType type;
    const char *half, *single, *original;
    const char *coded[QUANTIZED_PRECISIONS]; // after the DQ
    const char *restored;                    // the INT8 form, with its factors, shifts and drifts undone
} Forms;

typedef struct ModelWriter {
    Quantizer *q;
    OnnxModel *model;
    PlacedNodes nodes; // the model's, by layer
    OnnxGraph *graph;  // that new nodes go to
    const Precision *precisions;
    const bool *half;  // by layer
    const char *gates; // the input of a gated model, or NULL
    Forms *forms;      // by wire
} ModelWriter;

// forms.c
const char *part_name(ModelWriter *e, const char *stem, const char *suffix);
OnnxNode *write_node(ModelWriter *e, const char *op_type, const char *const *inputs, const char *stem,
                     const char *suffix);
OnnxNode *write_cast(ModelWriter *e, const char *name, DType type);
const char *write_number(ModelWriter *e, const char *stem, const char *suffix, DType type, double value);
const char *write_pair(ModelWriter *e, const char *name, const Wire *wire, const Coding *coding);
const char *write_coding(ModelWriter *e, const char *name, const Activation *activation, const Coding *coding);
// Makes an output of `node`, which is of `type`, the wire's value.
void define_wire(ModelWriter *e, const Wire *wire, OnnxNode *node, int slot, DType type);
const char *form_as(ModelWriter *e, const Wire *wire, DType type);
const char *coded_form(ModelWriter *e, const Activation *activation, Precision precision);
// Undoes the INT8 form's factors and shifts, and these drifts unless they are NULL.
const char *write_decoding(ModelWriter *e, const Activation *activation, const float *drifts);
const char *restored_form(ModelWriter *e, const Activation *activation);

// products.c
// A product of INT4 weights keeps the type of a source that has 16 bits.
DType written_type(const ModelWriter *e, const Layer *layer);
// Returns the last node of the product's quantized form, which also stands for the nodes that it absorbs.
OnnxNode *write_product(ModelWriter *e, const Layer *layer);

// tables.c
OnnxNode *write_lookup(ModelWriter *e, const Layer *lookup, const Layer *product); // gives F32
