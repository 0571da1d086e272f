// The share of a detector's boxes that its quantized form loses or invents.
#pragma once
#include "measure/compared.h"

// Reads detections from the outputs of one inference, in whichever of the usual layouts they have, and adds to the
// loss. `inputs` are for the size of the image. Fails when the outputs hold no boxes.
bool boxes_compare(const Compared *outputs, int count, const Tensor *inputs, int input_count, Ratio *loss, Error *err);
