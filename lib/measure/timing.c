// Warms up and measures, with a thread and a context for each stream.
#include "measure/timing.h"
#include "program/cost.h"

#include <errno.h>
#include <math.h>
#include <pthread.h>

enum { MAX_REPEATS = 200, MAX_MEASUREMENTS = 1 << 20, COPY_MEASUREMENTS = 3, MAX_PROFILE_RUNS = 20 };
// An idle GPU takes some microseconds to start, which a measurement of this length hides.
#define HIDING_SECONDS 2e-3
#define CLOCK_READING_SECONDS 0.25 // from one to the next

typedef struct Stream {
    Arena arena;
    int number;
    Context *context;
    const TimingSettings *settings;
    Progress *progress;        // the first stream's alone,
    const ClockReader *clocks; // as is this
    ClockReadings readings;
    int repeats;
    double origin;
    Measurements measured;
    pthread_t thread;
    bool failed;
    Error err;
} Stream;

static bool measure_once(Stream *stream, int repeats, bool transfers, Measurement *measurement) {
    Timing timing = {.repeats = repeats, .no_transfers = !transfers, .no_graph = stream->settings->no_graph};
    double start = seconds_now() - stream->origin;
    stream->failed = !context_time(stream->context, &timing, &stream->err);
    *measurement = (Measurement){stream->number, start,
                                 timing.enqueue, transfers ? timing.to_device : 0,
                                 timing.compute, transfers ? timing.to_host : 0};
    return !stream->failed;
}

// The first run copies the inputs in and binds the kernels, and on a GPU the second makes the graphs.
static bool warm_up(Stream *stream, const Engine *engine, const Tensor *inputs) {
    const Program *program = engine_program(engine);
    const TimingSettings *settings = stream->settings;
    stream->context = context_open(engine, &stream->err);
    stream->failed = !stream->context || !context_state_pretend(stream->context, settings->cached, &stream->err);
    for (int i = 0; !stream->failed && i < program->inputs.count; i++)
        stream->failed = !context_set_input(stream->context, i, &inputs[i], ON_HOST, &stream->err);
    Measurement last;
    double end = seconds_now() + settings->warm_up_ms / 1e3 / settings->streams;
    if (stream->failed || !measure_once(stream, 1, true, &last)) return false;
    for (int runs = program->sm ? 0 : 2; runs < 2 || seconds_now() < end; runs++)
        if (!measure_once(stream, 1, false, &last)) return false;
    bool hides_start = program->sm && !settings->transfers;
    stream->repeats = settings->repeats ? settings->repeats
                      : hides_start     ? (int)fmin(ceil(HIDING_SECONDS / fmax(last.compute, 1e-9)), MAX_REPEATS)
                                        : 1;
    return true;
}

static void *measure_stream(void *context) {
    Stream *stream = context;
    const TimingSettings *settings = stream->settings;
    Measurement measurement;
    double next_reading = CLOCK_READING_SECONDS;
    do {
        if (!measure_once(stream, stream->repeats, settings->transfers, &measurement)) break;
        LIST_PUSH(&stream->arena, stream->measured, measurement);
        if (measurement.start >= next_reading) {
            clock_reader_add(stream->clocks, &stream->readings);
            next_reading = measurement.start + CLOCK_READING_SECONDS;
        }
        if (stream->progress)
            progress_advance(stream->progress, (int64_t)(measurement.start * 1e3) - stream->progress->done);
    } while (stream->measured.count < settings->iterations ||
             (seconds_now() - stream->origin < settings->duration &&
              stream->measured.count < MAX_MEASUREMENTS / settings->streams));
    return NULL;
}

static void measure_together(Stream *streams, int count, Timings *timings) {
    double origin = seconds_now();
    int started = 1;
    timings->repeats = streams[0].repeats;
    for (int i = 0; i < count; i++) {
        streams[i].origin = origin;
        streams[i].repeats = timings->repeats;
    }
    for (; started < count; started++) {
        errno = pthread_create(&streams[started].thread, NULL, measure_stream, &streams[started]);
        if (!errno) continue;
        streams[started].failed = !error_errno(&streams[started].err, "cannot start stream %d", started);
        break;
    }
    measure_stream(&streams[0]);
    for (int i = 1; i < started; i++) pthread_join(streams[i].thread, NULL);
    timings->seconds = seconds_now() - origin;
    clock_reader_add(streams[0].clocks, &streams[0].readings);
    timings->clocks = streams[0].readings;
}

static bool measure_copies(Arena *arena, Stream *stream, Timings *timings) {
    Measurement measurement;
    for (int i = 0; i < COPY_MEASUREMENTS; i++) {
        if (!measure_once(stream, 1, true, &measurement)) return false;
        LIST_PUSH(arena, timings->copies, measurement);
    }
    return true;
}

// On a GPU one run is enough, as it repeats each kernel itself.
static bool measure_kernels(Arena *arena, Stream *stream, const Program *program, Timings *timings) {
    timings->kernel_seconds = NEW_ARRAY(arena, double, program->kernels.count);
    double end = seconds_now() + stream->settings->duration / 2;
    int runs = 0;
    do {
        Timing timing = {.repeats = 1, .no_transfers = true, .kernel_seconds = timings->kernel_seconds};
        stream->failed = !context_time(stream->context, &timing, &stream->err);
    } while (++runs < MAX_PROFILE_RUNS && !stream->failed && !program->sm && seconds_now() < end);
    for (int i = 0; i < program->kernels.count; i++) timings->kernel_seconds[i] /= runs;
    return !stream->failed;
}

static void measure_all(Arena *arena, const Engine *engine, const Tensor *inputs, Stream *streams, Timings *timings) {
    const TimingSettings *settings = streams[0].settings;
    const Program *program = engine_program(engine);
    for (int i = 0; i < settings->streams; i++)
        if (!warm_up(&streams[i], engine, inputs)) return;
    progress_begin(streams[0].progress, "timing, ms", (int64_t)(settings->duration * 1e3));
    measure_together(streams, (int)settings->streams, timings);
    progress_end(streams[0].progress);
    for (int i = 0; i < settings->streams; i++) {
        if (streams[i].failed) return;
        LIST_EACH (measurement, streams[i].measured) LIST_PUSH(arena, timings->measured, *measurement);
        timings->context_bytes += context_memory_bytes(streams[i].context);
    }
    timings->sizes = program_sizes(arena, program, context_symbols(streams[0].context));
    if (settings->transfers) timings->copies = timings->measured;
    if (program->sm && !settings->transfers && !settings->no_transfers && !measure_copies(arena, streams, timings))
        return;
    if (settings->profile) measure_kernels(arena, streams, program, timings);
}

bool timings_measure(Arena *arena, const Engine *engine, const Tensor *inputs, const TimingSettings *settings,
                     const ClockReader *clocks, Progress *progress, Timings *timings, Error *err) {
    *timings = (Timings){0};
    Stream *streams = NEW_ARRAY(arena, Stream, settings->streams);
    for (int i = 0; i < settings->streams; i++) streams[i] = (Stream){.number = i, .settings = settings};
    streams[0].progress = progress;
    streams[0].clocks = clocks;
    measure_all(arena, engine, inputs, streams, timings);
    bool measured = true;
    for (Stream *stream = streams; stream < streams + settings->streams; stream++) {
        if (measured && stream->failed) *err = stream->err;
        measured &= !stream->failed;
        context_close(stream->context);
        arena_free(&stream->arena);
    }
    return measured;
}
