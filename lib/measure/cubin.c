// Walks a cubin's sections of attributes. A plan may come from anywhere, so every offset is checked.
#include "measure/cubin.h"

#include <elf.h>
#include <string.h>

enum { SECTION_OF_ATTRIBUTES = SHT_LOPROC, FORMAT_WITH_BYTES = 4, FRAME_SIZE = 0x11 };

// With FORMAT_WITH_BYTES, `value` counts the bytes that follow.
typedef struct Attribute {
    uint8_t format, kind;
    uint16_t value;
} Attribute;

typedef struct FrameSize {
    uint32_t function, bytes;
} FrameSize;

static bool read_at(const Module *module, uint64_t at, void *to, size_t bytes) {
    if (at > module->image_bytes || bytes > module->image_bytes - at) return false;
    memcpy(to, (const char *)module->image + at, bytes);
    return true;
}

static int64_t largest_frame(const Module *module, const Elf64_Shdr *section) {
    int64_t largest = 0;
    Attribute attribute;
    FrameSize frame;
    uint64_t at = section->sh_offset;
    while (at - section->sh_offset < section->sh_size && read_at(module, at, &attribute, sizeof attribute)) {
        at += sizeof attribute;
        if (attribute.format != FORMAT_WITH_BYTES) continue;
        if (attribute.kind == FRAME_SIZE && read_at(module, at, &frame, sizeof frame))
            largest = MAX(largest, frame.bytes);
        at += attribute.value;
    }
    return largest;
}

int64_t cubin_stack_bytes(const Module *module) {
    Elf64_Ehdr header;
    Elf64_Shdr section;
    int64_t largest = 0;
    if (!read_at(module, 0, &header, sizeof header) || memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return 0;
    for (int i = 0;
         i < header.e_shnum && read_at(module, header.e_shoff + i * sizeof section, &section, sizeof section); i++)
        if (section.sh_type == SECTION_OF_ATTRIBUTES) largest = MAX(largest, largest_frame(module, &section));
    return largest;
}
