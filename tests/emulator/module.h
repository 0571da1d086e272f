// What a translated module and the emulated driver know of each other. Compiled as C and as C++.
#pragma once

enum { EMULATED_MAX_PARAMETERS = 16 };

typedef struct EmulatedIndex {
    unsigned x, y, z;
} EmulatedIndex;

typedef struct EmulatedPlace {
    EmulatedIndex thread, block, block_size, grid_size;
} EmulatedPlace;

// A variable that an asm statement names.
typedef struct EmulatedOperand {
    void *address;
    unsigned long bytes;
} EmulatedOperand;

// An asm statement. Its text is parsed when it first runs.
typedef struct EmulatedSite {
    const char *text;
    struct Assembly *parsed;
} EmulatedSite;

// A module exports one for each kernel, as `entry_` and the kernel's name.
typedef struct EmulatedEntry {
    void (*call)(void **parameters);
    int count;
    unsigned short bytes[EMULATED_MAX_PARAMETERS];
} EmulatedEntry;

extern const EmulatedPlace *emulated_place; // of the running thread

void emulated_asm(EmulatedSite *site, const EmulatedOperand *operands);
// The running block's copy of the __shared__ declaration that `key` stands for; with no key, its dynamic memory.
void *emulated_shared(const void *key, unsigned long bytes, unsigned long alignment);
