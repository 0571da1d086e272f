// How wgmma finds an operand in shared memory.
#pragma once

// Rows of ROW_BYTES (32, 64 or 128) are swizzled as TMA does it; rows of 16 bytes are not swizzled.
// `stride` is the distance between groups of 8 rows. `leading` is the distance between the two 16-byte halves of an
// unswizzled K step, or between a transposed operand's blocks of ROW_BYTES. Adding n to the result moves it 16 n bytes.
template <int ROW_BYTES> DEVICE u64 matrix_descriptor(u32 address, u32 stride = 8 * ROW_BYTES, u32 leading = 16) {
    constexpr u32 swizzle = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : ROW_BYTES == 32 ? 3 : 0;
    return (u64)(stride >> 4 | swizzle << 30) << 32 | ((address & 0x3ffff) >> 4 | leading >> 4 << 16);
}

// Where the byte at `offset` of a tile with such rows is kept. The tile starts at a multiple of 8 rows' bytes.
template <int ROW_BYTES> DEVICE u32 swizzled(u32 offset) { return offset ^ (offset >> 3 & (ROW_BYTES - 16)); }
