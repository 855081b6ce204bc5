/* Code objects, which alone have a kernel's true registers, its spills and its source lines. */
#include <search.h>
#include <sys/stat.h>

#include "code.h"
#include "spool.h"

enum { PART_BYTES = 1 << 22 };

struct code {
    uint64_t id, first_address, size, block;
    char *image;
};

static pthread_mutex_t holding = PTHREAD_MUTEX_INITIALIZER;
static void *codes;

static struct code *find(uint64_t id) {
    struct code **node = tfind(&id, &codes, by_id);
    return node ? *node : NULL;
}

static void copy_image(struct code *code, const struct sdk_code_object *stated) {
    struct stat file;
    if (stated->storage_type == STORED_IN_MEMORY) {
        if ((code->image = malloc(code->size = stated->memory_size)))
            memcpy(code->image, stated->memory_base, code->size);
    } else if (stated->storage_type == STORED_IN_FILE && !fstat(stated->storage_file, &file)) {
        if ((code->image = malloc(file.st_size))) {
            ssize_t size = pread(stated->storage_file, code->image, file.st_size, 0);
            code->size = size > 0 ? size : 0;
        }
    }
}

void code_loaded(const struct sdk_code_object *stated) {
    struct code *code = stated->size >= sizeof *stated ? malloc(sizeof *code) : NULL;
    if (!code) return;
    *code = (struct code){.id = stated->code_object_id,
                          .first_address = stated->load_base - stated->load_delta};
    copy_image(code, stated);
    pthread_mutex_lock(&holding);
    if (find(code->id) || !tsearch(code, &codes, by_id)) {
        free(code->image);
        free(code);
    }
    pthread_mutex_unlock(&holding);
}

/* The rest stays, for samples that are still on their way. */
void code_unloaded(uint64_t id) {
    pthread_mutex_lock(&holding);
    struct code *code = find(id);
    if (code) {
        free(code->image);
        code->image = NULL;
    }
    pthread_mutex_unlock(&holding);
}

void code_spool(uint64_t id, uint64_t block) {
    pthread_mutex_lock(&holding);
    struct code *code = find(id);
    if (code && code->image && code->block != block) {
        code->block = block;
        for (uint64_t at = 0, size; at < code->size; at += size) {
            struct frames frames = {0};
            size = code->size - at < PART_BYTES ? code->size - at : PART_BYTES;
            uint64_t words[] = {id, at, size};
            frame_begin(&frames, FRAME_CODE, words, sizeof words);
            frame_append(&frames, code->image + at, size);
            frame_end(&frames);
            spool_write(&frames);
        }
    }
    pthread_mutex_unlock(&holding);
}

uint64_t code_address(uint64_t id, uint64_t offset) {
    pthread_mutex_lock(&holding);
    const struct code *code = find(id);
    if (code) offset += code->first_address;
    pthread_mutex_unlock(&holding);
    return offset;
}
