// Neighbouring products that wgmma_chain.cu can do in one launch.
#pragma once
#include "cuda/tactics/product/product_ring.h"

// In the order of their kernels. Only the main layer is always there.
typedef enum ChainSeat { SEAT_HEAD, SEAT_SIDE, SEAT_MAIN, SEAT_TAIL, SEAT_COUNT } ChainSeat;

enum { CHAIN_RUN_BYTES = 64 }; // a quad's runs of one row

typedef struct ChainLayer {
    bool present;
    Product product;
    bool reads_memory; // side, main: its input is not the head's result
    int link;          // the store that a later layer takes from registers, or -1
} ChainLayer;

typedef struct Chain {
    ChainLayer layers[SEAT_COUNT];
    int span;
    int side_load; // the main body's load that is the side's result
    Dim unread;    // over axis 0, the row: not 0 where no later kernel reads what the main layer stores
    Dim guard;
} Chain;

// Reads `span` kernels as the layers whose bits are set in `seats`. False when they are not such a chain.
bool chain_describe(Site *site, const Kernel *first, unsigned seats, Chain *chain);
