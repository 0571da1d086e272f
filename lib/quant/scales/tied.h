// Tied embeddings: a lookup in the table that a product has as its weights.
#pragma once
#include "quant/quantizer.h"

const Layer *tied_product(Quantizer *q, const Layer *lookup); // whose weights are the table that it reads; or NULL
bool is_looked_up(Quantizer *q, const Layer *product);
