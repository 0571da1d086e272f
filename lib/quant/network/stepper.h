// Turns samples that lack a model's states into whole inferences, by running the float model and feeding them back.
//
// For a decoder, which takes token ids and has a state that starts empty, each row of a sample is one sequence. Its
// mask, its positions and the like are made here. For any other model the samples are the steps of one stream.
#pragma once
#include "data/samples.h"
#include "onnx/pairs.h"
#include "quant/network/runner.h"

typedef struct Stepper Stepper;

// With `always_steps`, each sequence is a prompt and a later step even where one run would show as much.
// The model and the device must outlive it.
Stepper *stepper_open(const OnnxModel *model, const StatePairs *pairs, bool always_steps, int *device, Error *err);
void stepper_close(Stepper *stepper); // takes NULL
SampleCompleter *stepper_completer(Stepper *stepper);
bool stepper_began_anew(const Stepper *stepper); // the last inference started from empty or zero states
// A pattern for --outputs that matches those which are no state; NULL if there are none. Ask before the first
// inference.
const char *stepper_other_outputs(Stepper *stepper);
