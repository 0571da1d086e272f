// Skipping padded tokens: padding.c proves which values need not be computed for them, and packing.c drops their rows.
//
// A token stays if it is unmasked, if anything outside those values reads it, or if one of those in its
// sequence may see no key.
#pragma once
#include "compile/analyses/tokens.h"

typedef struct Padding {
    Tokens tokens;
    Values maskers; // the attentions whose keys are the tokens, and whose masks drop some
    Values reads;   // bool [sequences, length]: the tokens that each outside reader needs
} Padding;

bool find_padding(const Compiler *compiler, Padding *padding); // false when nothing can be skipped
Value *staying_tokens(const Padding *padding);                 // bool [sequences, length]
