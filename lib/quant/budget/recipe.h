// Recipes: the settings, and each layer's precision with the reason, as JSON that users edit and replay.
#pragma once
#include "quant/quantizer.h"

enum { RECIPE_VERSION = 1 };

// Takes from the recipe each setting that is UNSET, and the precisions if none is allowed yet.
bool recipe_read_settings(const json_t *recipe, QuantOptions *options, Error *err);
// Fixes the choice of each layer that the recipe lists.
bool recipe_read_layers(const json_t *recipe, Quantizer *q, Choice *choices, Error *err);
// `choices` hold the precisions that the model was given.
json_t *recipe_make(const Quantizer *q, const Choice *choices);

void settings_fill_defaults(Settings *settings);
