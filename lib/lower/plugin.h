// Puts a user's kernel in the place of a call to the function that defines its operator.
#pragma once
#include "graph/plugin.h"
#include "lower/node.h"

// `defined` are the function's results, which settle the outputs' types and shapes. They are returned as they are when
// there is no plugin for the call, or when they are constants.
Items apply_plugin(Graph *g, const Plugins *plugins, const OnnxFunction *function, const OnnxNode *call, Items inputs,
                   Items defined);
