// Losses in a task's own terms: what the outputs of a quantized model lose against those of the float one.
#pragma once
#include "data/results.h"
#include "measure/compared.h"

typedef enum Metric { METRIC_TOP1, METRIC_BOXES, METRIC_COSINE, METRIC_KL, METRIC_COMMAND, METRIC_NONE } Metric;
#define METRIC_NAMES "top1|boxes|cosine|kl"

Metric metric_named(const char *text);     // any other text is a command, and NULL is none
double metric_default_loss(Metric metric); // NaN for a command

// Adds the loss of each of the output's rows, by top1, cosine or kl.
void metric_add_rows(Metric metric, const Compared *output, Ratio *loss);
// Runs the command on two .npz files of these outputs, and reads the number that it prints last.
bool metric_run_command(const char *command, Results *expected, Results *got, double *loss, Error *err);
