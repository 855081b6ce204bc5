/* The spool. Frames are built in memory and written at once, so a killed program loses none. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <sys/resource.h>

#include "spool.h"

enum { SPOOL_VERSION = 2 };
enum { MAX_FRAME_BYTES = 1 << 24, MAX_FIELD_BYTES = 1 << 20, CHECKSUM_MODULUS = 65521 };
static const char SEPARATOR = 0x1f;

struct frame_header {
    uint32_t size;
    uint16_t kind, checksum;
};

/* Null if memory ran out. The frames are then counted as lost when they are written. */
void *frame_extend(struct frames *frames, size_t size) {
    if (!frames->failed && frames->used + size > frames->capacity) {
        frames->capacity = 2 * frames->used + size + 512;
        char *grown = realloc(frames->bytes, frames->capacity);
        if (grown) frames->bytes = grown;
        frames->failed = !grown;
    }
    if (frames->failed) return NULL;
    frames->used += size;
    return frames->bytes + frames->used - size;
}

void frame_append(struct frames *frames, const void *bytes, size_t size) {
    void *room = size ? frame_extend(frames, size) : NULL;
    if (room) memcpy(room, bytes, size);
}

void frame_begin(struct frames *frames, enum frame_kind kind, const void *words, size_t size) {
    frames->start = frames->used;
    frames->count++;
    frame_append(frames, &(struct frame_header){.kind = kind}, sizeof(struct frame_header));
    frame_append(frames, words, size);
}

void frame_field(struct frames *frames, const char *text) {
    size_t length = text ? strnlen(text, MAX_FIELD_BYTES) : 0;
    char *room = frame_extend(frames, length + 1);
    if (!room) return;
    for (size_t i = 0; i < length; i++) room[i] = text[i] == SEPARATOR ? ' ' : text[i];
    room[length] = SEPARATOR;
}

void frame_fact(struct frames *frames, const char *name, const char *text) {
    if (!text) return;
    frame_field(frames, name);
    frame_field(frames, text);
}

void frame_digits(struct frames *frames, uint64_t number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    frame_field(frames, digits);
}

void frame_number(struct frames *frames, const char *name, uint64_t number) {
    frame_field(frames, name);
    frame_digits(frames, number);
}

void frame_end(struct frames *frames) {
    uint64_t sum = 0, word = 0;
    frame_append(frames, &word, -frames->used % sizeof word);
    frames->failed |= frames->used - frames->start > MAX_FRAME_BYTES;
    if (frames->failed) return;
    struct frame_header *header = (struct frame_header *)(frames->bytes + frames->start);
    header->size = frames->used - frames->start;
    for (size_t at = frames->start; at < frames->used; at += sizeof word) {
        memcpy(&word, frames->bytes + at, sizeof word);
        sum += word;
    }
    header->checksum = sum % CHECKSUM_MODULUS;
}

/* Lost frames are counted in place, where a full disk still has room for them. */
static struct {
    char magic[8];
    uint64_t version, lost_frames;
} header = {{'R', 'P', 'S', 'P', 'O', 'O', 'L', '\n'}, SPOOL_VERSION, 0};

static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;
static int file = -1;
static uint64_t length, longest;

static void lock(void) { pthread_mutex_lock(&writing); }
static void unlock(void) { pthread_mutex_unlock(&writing); }

static void disown(void) {
    if (file >= 0) close(file);
    file = -1;
    unlock();
}

/* A child gets neither the file, nor a lock that another thread held. */
void spool_guard_fork(void) { pthread_atfork(lock, unlock, disown); }

static bool append(const char *bytes, size_t size) {
    if (length + size > longest) { /* A write past the limit would kill the program. */
        errno = EFBIG;
        return false;
    }
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(file, bytes + done, size - done, length + done);
        if (written > 0)
            done += written;
        else if (written == 0 || errno != EINTR)
            return false;
    }
    length += size;
    return true;
}

static void count_lost(size_t frames) {
    if (!header.lost_frames) complain("records are being lost: %s", strerror(errno));
    header.lost_frames += frames;
    if (ftruncate(file, length) || pwrite(file, &header, sizeof header, 0) < 0) longest = 0;
}

bool spool_open(const char *folder) {
    char path[PATH_MAX];
    struct rlimit limit = {.rlim_cur = RLIM_INFINITY};
    getrlimit(RLIMIT_FSIZE, &limit);
    /* The time keeps apart equal process IDs: after an exec, in containers and on other hosts. */
    snprintf(path, sizeof path, "%s/%d-%" PRIu64 ".spool", folder, getpid(), now_ns());
    lock();
    length = header.lost_frames = 0;
    longest = limit.rlim_cur;
    file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    bool opened = file >= 0 && append((const char *)&header, sizeof header);
    if (opened) { /* The lock tells `record` that this process is still alive. */
        fcntl(file, F_SETLK, &(struct flock){.l_type = F_WRLCK});
    } else {
        complain("nothing is captured: cannot write %s: %s", path, strerror(errno));
        if (file >= 0) close(file);
        file = -1;
    }
    unlock();
    return opened;
}

static bool write_frames(struct frames *frames, bool last) {
    int programs_errno = errno;
    lock();
    errno = ENOMEM;
    bool written = file >= 0 && !frames->failed && append(frames->bytes, frames->used);
    if (file >= 0 && !written) count_lost(frames->count);
    if (file >= 0 && last) {
        close(file);
        file = -1;
    }
    unlock();
    free(frames->bytes);
    errno = programs_errno;
    return written;
}

bool spool_write(struct frames *frames) { return write_frames(frames, false); }

void spool_close(void) {
    struct frames frames = {0};
    frame_begin(&frames, FRAME_END, &(uint64_t){now_ns()}, sizeof(uint64_t));
    frame_end(&frames);
    write_frames(&frames, true);
}

bool spool_frame(enum frame_kind kind, const void *words, size_t size, const char *text) {
    struct frames frames = {0};
    frame_begin(&frames, kind, words, size);
    if (text) frame_field(&frames, text);
    frame_end(&frames);
    return spool_write(&frames);
}

void diagnose(const char *code, uint64_t count, const char *format, ...) {
    char message[1024];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    struct frames frames = {0};
    frame_begin(&frames, FRAME_DIAGNOSTIC, &count, sizeof count);
    frame_field(&frames, code);
    frame_field(&frames, message);
    frame_end(&frames);
    spool_write(&frames);
}
