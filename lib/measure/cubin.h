// Reads what the assembler noted of a kernel in its machine code.
#pragma once
#include "program/launch.h"

// The local memory that each thread takes, as spilled registers do. 0 for PTX, and for what is no valid ELF file.
int64_t cubin_stack_bytes(const Module *module);
