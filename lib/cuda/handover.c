// Turns launches to follow their inputs' writers, and has them fetch the next one's weights.
#include "cuda/handover.h"

#include <string.h>

// Starts each launch at the end where the writer of its largest input stopped, so that it finds that part in L2.
static void orient_launch(Site *site, Launch *launch, bool *written_backwards) {
    int64_t largest = 0;
    bool backwards = false;
    LIST_EACH (argument, launch->arguments) {
        if (!launch->direction || !argument_names_buffer(argument) || argument->written) continue;
        const Buffer *buffer = &site->program->buffers.items[argument->buffer];
        int64_t bytes = buffer->kind == BUFFER_SCRATCH ? site_size(site, buffer->bytes) : 0;
        if (bytes > largest) {
            largest = bytes;
            backwards = !written_backwards[argument->buffer];
        }
    }
    if (launch->direction) launch->arguments.items[launch->direction - 1].value = site_int(site, backwards);
    LIST_EACH (argument, launch->arguments)
        if (argument_names_buffer(argument) && argument->written) written_backwards[argument->buffer] = backwards;
}

// Has the last launch that can do so bring this one's weights into L2, in its place.
static void announce_weights(const Site *site, Launch *launch, Launch **ahead) {
    if (!launch->own_weights) return;
    Argument *own = &launch->arguments.items[launch->own_weights - 1];
    if (*ahead && argument_names_buffer(own) && site->program->buffers.items[own->buffer].kind == BUFFER_WEIGHT) {
        memcpy(&(*ahead)->arguments.items[(*ahead)->next_weights - 1], own, 2 * sizeof *own);
        own[1].value = site_int(site, 0);
    }
    *ahead = launch;
}

void hand_over(Arena *arena, Program *program, const Trials *way) {
    bool *written_backwards = NEW_ARRAY(arena, bool, program->buffers.count);
    Launch *ahead = NULL;
    LIST_EACH (trial, *way) {
        Site site = {.program = program, .symbols = (*trial)->symbols};
        LIST_EACH (launch, (*trial)->variant->launches) {
            orient_launch(&site, launch, written_backwards);
            announce_weights(&site, launch, &ahead);
        }
    }
}
