// The judge, which onnx-qdq and plan-diff share. It compares a built program's outputs with those of the user's model
// as it was read: not upgraded, not taken apart, and with nothing that calibration assumed.
#pragma once
#include "compile/analyses/choices.h"
#include "measure/metric.h"
#include "onnx/model.h"
#include "quant/budget/criteria.h"
#include "quant/network/runner.h"

typedef struct JudgedOutput {
    const char *name;
    Value *value;
    bool is_judged;
    Discreteness discreteness;
    int real_at; // the place of its flags of real elements among the runner's outputs, or -1
} JudgedOutput;

typedef struct JudgedMask {
    const char *input;
    int real_at;
} JudgedMask;

typedef struct Judge {
    Graph *graph;
    Criteria criteria;
    Metric metric;
    InputSpecs inputs;
    LIST(JudgedOutput) outputs;
    LIST(JudgedMask) masks;
    bool has_lists, has_labels; // among the outputs that are judged
    int *device;
    Runner runner; // opened for the first inference
} Judge;

// What has been seen of one output.
typedef struct Finding {
    Difference difference, at_padding;
    Ratio changed; // the labels that differ, or the rows of a list that have no partner
    Ratio loss;    // by the metric
} Finding;

// What has been seen of some inferences.
typedef struct Verdict {
    Arena *arena;
    const Judge *judge;
    const struct Verdict *usual; // of other inferences, for the scale of an output that has few values; or NULL
    Finding *findings;           // by output
    Ratio *padding;              // by mask: padding tokens over all
    int64_t inferences;
    Results *expected, *got; // for a metric that is a command
} Verdict;

typedef struct Ruling {
    Estimate error; // of the worst output
    const char *worst;
    double bound;            // the largest of any output
    double padding_error;    // of the outputs at padding tokens, which `error` leaves out
    double loss, loss_bound; // NaN without a metric, or with nothing for it to count
} Ruling;

// Takes over the graph of the user's model, or NULL if that did not lower. The model and `device` must outlive it.
Judge *judge_open(Graph *g, const Criteria *criteria, int *device, Error *err);
void judge_close(Judge *judge); // takes NULL
bool judge_check_ports(const Judge *judge, const Program *program, Error *err);
bool judge_covers(const Judge *judge, const char *output);
bool judge_run(Judge *judge, const Tensor *inputs, Error *err); // the float model

Verdict *verdict_open(Arena *arena, const Judge *judge, Error *err);
// Compares outputs with those of the judge's last run, which was on these inputs.
bool verdict_add(Verdict *verdict, const Tensor *inputs, const Tensor *outputs, Error *err);
bool verdict_add_losses(Verdict *verdict, const Tensor *inputs, const Tensor *outputs, Error *err); // but no errors
Estimate verdict_error(const Verdict *verdict, int output);
Ruling verdict_ruling(const Verdict *verdict);                                 // of the errors alone
bool verdict_rule_on_loss(const Verdict *verdict, Ruling *ruling, Error *err); // may run the metric's command
// Says which inputs mark how many tokens as padding. NULL when none does.
const char *verdict_padding_text(const Verdict *verdict);
void verdict_close(Verdict *verdict); // takes NULL
