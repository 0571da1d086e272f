// Decodes JPEG and PNG files to upright RGB pictures.
#include "data/picture.h"

#include <stdio.h>

#include <jerror.h>
#include <jpeglib.h>
#include <png.h>
#include <setjmp.h>
#include <string.h>

enum { MAX_JPEG_SCANS = 500, ORIENTATION_TAG = 0x112 };

// Both libraries report a failure by calling a function that must not return.
typedef struct Decoder {
    Arena *arena;
    const uint8_t *data;
    size_t bytes;
    Picture picture;
    unsigned orientation;
    jmp_buf failure;
    Error *err;
} Decoder;

static _Noreturn void fail(Decoder *decoder, const char *cause) {
    error_set(decoder->err, "the image cannot be decoded: %s", cause);
    longjmp(decoder->failure, 1);
}

static void allocate_picture(Decoder *decoder, uint64_t height, uint64_t width, bool is_deep) {
    if (height > MAX_SIDE || width > MAX_SIDE || height * width > MAX_PIXELS)
        fail(decoder, "it is past the limit of 65,536 pixels a side, or 2^27 in all");
    decoder->picture = (Picture){(int)height, (int)width, .is_deep = is_deep};
    decoder->picture.pixels =
        arena_try_alloc(decoder->arena, height * width * pixel_bytes(&decoder->picture), decoder->err);
    if (!decoder->picture.pixels) longjmp(decoder->failure, 1);
}

static uint8_t *picture_row(const Picture *picture, int row) {
    return picture->pixels + (size_t)row * picture->width * pixel_bytes(picture);
}

// A number of a TIFF structure, or 0 when it lies outside.
static uint32_t tiff_number(const uint8_t *tiff, size_t bytes, size_t at, int width) {
    uint32_t number = 0;
    for (int i = 0; at + width <= bytes && i < width; i++)
        number = number << 8 | tiff[at + (tiff[0] == 'M' ? i : width - 1 - i)];
    return number;
}

static unsigned exif_orientation(const uint8_t *tiff, size_t bytes) {
    size_t directory = tiff_number(tiff, bytes, 4, 4), count = tiff_number(tiff, bytes, directory, 2);
    for (size_t at = directory + 2; count--; at += 12)
        if (tiff_number(tiff, bytes, at, 2) == ORIENTATION_TAG) return tiff_number(tiff, bytes, at + 8, 2);
    return 1;
}

static void fail_jpeg(j_common_ptr jpeg) {
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    fail(jpeg->client_data, cause);
}

// libjpeg would make up the pixels that are missing.
static void warn_jpeg(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE)) fail_jpeg(jpeg);
}

static void count_scans(j_common_ptr jpeg) {
    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_JPEG_SCANS)
        fail(jpeg->client_data, "it has more scans than the limit of 500");
}

static void read_jpeg(Decoder *decoder, j_decompress_ptr jpeg) {
    jpeg_mem_src(jpeg, decoder->data, decoder->bytes);
    jpeg_save_markers(jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(jpeg, TRUE);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > 6 && !memcmp(marker->data, "Exif\0", 6))
            decoder->orientation = exif_orientation(marker->data + 6, marker->data_length - 6);
    allocate_picture(decoder, jpeg->image_height, jpeg->image_width, false);
    bool has_inks = jpeg->num_components == 4;
    uint8_t *inks = has_inks ? arena_alloc(decoder->arena, jpeg->image_width * 4) : NULL;
    jpeg->out_color_space = has_inks ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    for (int y = 0; y < decoder->picture.height; y++) {
        uint8_t *row = picture_row(&decoder->picture, y);
        jpeg_read_scanlines(jpeg, has_inks ? &inks : &row, 1);
        // Inks are stored inverted, as Photoshop writes them, so 255 is none.
        for (int i = 0; has_inks && i < decoder->picture.width * 3; i++)
            row[i] = (inks[i / 3 * 4 + i % 3] * inks[i / 3 * 4 + 3] + 127) / 255;
    }
}

static void read_png_bytes(png_structp png, png_bytep out, size_t bytes) {
    Decoder *decoder = png_get_io_ptr(png);
    if (bytes > decoder->bytes) fail(decoder, "the file is cut short");
    memcpy(out, decoder->data, bytes);
    decoder->data += bytes;
    decoder->bytes -= bytes;
}

static void fail_png(png_structp png, const char *cause) { fail(png_get_error_ptr(png), cause); }
static void warn_png(png_structp png, const char *cause) {
    (void)png;
    (void)cause;
}

static void read_png(Decoder *decoder, png_structp png, png_infop info) {
    png_set_read_fn(png, decoder, read_png_bytes);
    // These are of no use here, and may unpack to gigabytes.
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, (png_const_bytep) "zTXt\0iTXt\0iCCP", 3);
    png_read_info(png, info);
    png_uint_32 exif_bytes;
    png_bytep exif;
    if (png_get_eXIf_1(png, info, &exif_bytes, &exif)) decoder->orientation = exif_orientation(exif, exif_bytes);
    allocate_picture(decoder, png_get_image_height(png, info), png_get_image_width(png, info),
                     png_get_bit_depth(png, info) == 16);
    png_set_expand(png);
    png_set_swap(png);
    png_set_strip_alpha(png);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (int y = 0; y < decoder->picture.height; y++) png_read_row(png, picture_row(&decoder->picture, y), NULL);
}

static bool try_jpeg(Decoder *decoder, j_decompress_ptr jpeg, struct jpeg_progress_mgr *progress) {
    if (setjmp(decoder->failure)) return false;
    jpeg_create_decompress(jpeg);
    jpeg->progress = progress;
    read_jpeg(decoder, jpeg);
    return true;
}

static bool decode_jpeg(Decoder *decoder) {
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = decoder};
    errors.error_exit = fail_jpeg;
    errors.emit_message = warn_jpeg;
    bool decoded = try_jpeg(decoder, &jpeg, &(struct jpeg_progress_mgr){.progress_monitor = count_scans});
    jpeg_destroy_decompress(&jpeg);
    return decoded;
}

static bool try_png(Decoder *decoder, png_structp png, png_infop info) {
    if (setjmp(decoder->failure)) return false;
    if (!info) fail(decoder, "there is no memory for it");
    read_png(decoder, png, info);
    return true;
}

static bool decode_png(Decoder *decoder) {
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, decoder, fail_png, warn_png);
    png_infop info = png_create_info_struct(png);
    bool decoded = try_png(decoder, png, info);
    png_destroy_read_struct(&png, &info, NULL);
    return decoded;
}

// Orientations 5 to 8 exchange the axes, and all but 1 and 5 reverse one or both of the stored ones.
static Picture turn_upright(Arena *arena, const Picture *stored, unsigned orientation, Error *err) {
    if (orientation < 2 || orientation > 8) return *stored;
    bool exchanged = orientation >= 5;
    bool reverse_x = orientation == 2 || orientation == 3 || orientation >= 7;
    bool reverse_y = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    size_t bytes = pixel_bytes(stored);
    Picture upright = {exchanged ? stored->width : stored->height, exchanged ? stored->height : stored->width,
                       arena_try_alloc(arena, (size_t)stored->height * stored->width * bytes, err), stored->is_deep};
    for (int row = 0; upright.pixels && row < upright.height; row++) {
        for (int column = 0; column < upright.width; column++) {
            int y = exchanged ? column : row, x = exchanged ? row : column;
            const uint8_t *source = picture_row(stored, reverse_y ? stored->height - 1 - y : y);
            memcpy(picture_row(&upright, row) + column * bytes,
                   source + (reverse_x ? stored->width - 1 - x : x) * bytes, bytes);
        }
    }
    return upright;
}

bool picture_decode(Arena *arena, const uint8_t *data, size_t bytes, Picture *picture, Error *err) {
    Decoder decoder = {.arena = arena, .data = data, .bytes = bytes, .err = err};
    bool is_jpeg = bytes >= 2 && data[0] == 0xff && data[1] == 0xd8, is_png = bytes >= 8 && !png_sig_cmp(data, 0, 8);
    if (!is_jpeg && !is_png) {
        error_set(err, "it is neither a JPEG nor a PNG image");
        return error_hint(err, "convert it to one, or move it away");
    }
    if (!(is_jpeg ? decode_jpeg(&decoder) : decode_png(&decoder))) return false;
    *picture = turn_upright(arena, &decoder.picture, decoder.orientation, err);
    return picture->pixels;
}

// A phone's JPEG may carry more pictures behind its own, and says so with an MPF marker.
bool pictures_are_joined(const uint8_t *data, size_t bytes) {
    static const char *const seams[] = {"\xff\xd9\xff\xd8\xff", "\xff\xd9\x89PNG", "IEND\xae\x42\x60\x82\x89PNG",
                                        "IEND\xae\x42\x60\x82\xff\xd8"};
    for (int i = 0; i < COUNT_OF(seams); i++)
        if (memmem(data, bytes, seams[i], strlen(seams[i])))
            return !memmem(data, bytes, "MPF\0MM", 6) && !memmem(data, bytes, "MPF\0II", 6);
    return false;
}
