// Checks each launch of a program against the limits of every card that would load it. The figures are those of CUDA's
// programming guide, and are kept apart from the compiler's on purpose.
#pragma once
#include "program/parameters.h"
#include "runtime/backend.h"

#include <elf.h>
#include <stdlib.h>
#include <string.h>

typedef struct CardLimits {
    int sm, shared_kilobytes, cluster_blocks;
} CardLimits;

static inline int64_t declared_in_ptx(const char *text) {
    int64_t bytes = 0;
    for (const char *line = text; (line = strstr(line, "\t.shared .align")); line++) {
        const char *count = line + strcspn(line, "[;");
        bytes += *count == '[' ? strtoll(count + 1, NULL, 10) : (int64_t)sizeof(double);
    }
    return bytes;
}

// The shared memory that the code itself declares. In machine code for sm_90 that has the system's kilobyte too.
static inline int64_t declared_shared_bytes(const Module *module, int sm) {
    const char *image = module->image;
    if (module->image_bytes < sizeof(Elf64_Ehdr)) return 0;
    if (memcmp(image, ELFMAG, SELFMAG) != 0) return declared_in_ptx(image);
    Elf64_Ehdr file;
    Elf64_Shdr names, section;
    memcpy(&file, image, sizeof file);
    memcpy(&names, image + file.e_shoff + sizeof names * file.e_shstrndx, sizeof names);
    for (int i = 0; i < file.e_shnum; i++) {
        static const char prefix[] = ".nv.shared.";
        memcpy(&section, image + file.e_shoff + sizeof section * i, sizeof section);
        const char *name = image + names.sh_offset + section.sh_name;
        if (!strncmp(name, prefix, strlen(prefix)) && !strcmp(name + strlen(prefix), module->entry))
            return MAX((int64_t)section.sh_size - (sm == 90 ? 1024 : 0), 0);
    }
    return 0;
}

static inline double most_of(const Dim sizes[3]) {
    return (double)sizes[0]->high * (double)sizes[1]->high * (double)sizes[2]->high;
}

// What the launch has too much of, or NULL. `is_last` says that no other variant could run in its place.
static inline const char *launch_excess(const Program *program, const Launch *launch, bool is_last, CardLimits card) {
    enum { THREADS = 1024, PARAMETER_BYTES = 4096, SMALLEST_PARTITION = 8 };
    int64_t declared = declared_shared_bytes(&program->code->modules.items[launch->module], program->sm);
    size_t parameter_bytes = 0;
    LIST_EACH (argument, launch->arguments) parameter_place(argument->kind, &parameter_bytes);
    if (launch->shared_bytes->high > (card.shared_kilobytes << 10) - declared) return "shared memory";
    if (most_of(launch->block) > THREADS) return "threads";
    if (most_of(launch->cluster) > card.cluster_blocks) return "blocks in a cluster";
    if (parameter_bytes > PARAMETER_BYTES) return "parameters";
    return is_last && launch->resident_blocks > SMALLEST_PARTITION ? "blocks that wait for each other" : NULL;
}

static inline bool launches_fit_card(const Program *program, CardLimits card, Error *err) {
    LIST_EACH (kernel, program->kernels) {
        LIST_EACH (variant, kernel->code->variants) {
            bool is_last = variant == &kernel->code->variants.items[kernel->code->variants.count - 1];
            LIST_EACH (launch, variant->launches) {
                const char *excess = launch_excess(program, launch, is_last, card);
                if (excess)
                    return error_set(err, "\"%s\" for sm_%d is past the limit of sm_%d on %s", variant->name,
                                     program->sm, card.sm, excess);
            }
        }
    }
    return true;
}

static inline bool launches_fit_every_card(const Program *program, Error *err) {
    static const CardLimits cards[] = {{75, 64, 1},   {80, 163, 1}, {86, 99, 1},   {87, 163, 1},
                                       {89, 99, 1},   {90, 227, 8}, {100, 227, 8}, {103, 227, 8},
                                       {110, 227, 8}, {120, 99, 8}, {121, 99, 8}};
    for (int i = 0; program->sm && i < COUNT_OF(cards); i++)
        if (cuda_runs_on(program->sm, cards[i].sm) && !launches_fit_card(program, cards[i], err)) return false;
    return true;
}
