/* What counting needs of the installation: the SDK's definitions with ours added, and aqlprofile.
 * Python looks too, but only the program itself can tell which ROCm it has loaded. */
#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <sys/mman.h>

#include "installation.h"

#define AQLPROFILE "libhsa-amd-aqlprofile64.so"
#define SHARED "share/rocprofiler-sdk/"
#define MISSING " is missing; arm with rp.arm(counters=True), or set ROCPROFILER_METRICS_PATH"

/* `path` becomes that of `name` in the folder that is the first `length` characters. */
static bool readable(char path[PATH_MAX], const char *folder, int length, const char *name) {
    return snprintf(path, PATH_MAX, "%.*s/%s", length, folder, name) < PATH_MAX &&
           !access(path, R_OK);
}

/* The length of a path without its last `parts` parts. */
static int without(const char *path, int parts) {
    const char *end = strchr(path, 0);
    while (end && parts--) end = memrchr(path, '/', end - path);
    return end ? end - path : 0;
}

/* The variable is one folder, and the only one that is tried. */
static bool has_older_definitions(void) {
    char path[PATH_MAX];
    const char *folder = getenv("ROCPROFILER_METRICS_PATH");
    if (folder) return readable(path, folder, strlen(folder), "counter_defs.yaml");
    return readable(path, sdk.path, without(sdk.path, 2), SHARED "counter_defs.yaml");
}

/* The variable is a list, after which the SDK follows links to its own folder. */
static bool has_newer_definitions(void) {
    char path[PATH_MAX], own[PATH_MAX];
    for (const char *at = getenv("ROCPROFILER_METRICS_PATH"); at && *at; at += *at == ':') {
        int length = strcspn(at, ":");
        if (length && readable(path, at, length, "config.yaml")) return true;
        at += length;
    }
    return realpath(sdk.path, own) &&
           readable(path, own, without(own, 2), SHARED "config.yaml");
}

/* capture/sdk_counters.py writes the file. If the SDK does not take it, it refuses the counters. */
static void add_definitions(void) {
    const char *path = getenv("ROCPROF_PIPELINE_DEFINITIONS");
    FILE *file = path ? fopen(path, "re") : NULL;
    if (!file) return;
    char *yaml = NULL;
    ssize_t length = getdelim(&yaml, &(size_t){0}, 0, file);
    if (length > 0) sdk.load_counter_definition(yaml, length, APPEND_DEFINITION);
    free(yaml);
    fclose(file);
}

/* Whether the folders that the dynamic linker searches on behalf of `library` hold `name`. */
static bool is_on_search_path(void *library, const char *name) {
    char path[PATH_MAX];
    Dl_serinfo sizes, *search;
    if (dlinfo(library, RTLD_DI_SERINFOSIZE, &sizes) || !(search = malloc(sizes.dls_size)))
        return false;
    bool found = false;
    if (!dlinfo(library, RTLD_DI_SERINFOSIZE, search) && !dlinfo(library, RTLD_DI_SERINFO, search))
        for (Dl_serpath *at = search->dls_serpath; at < search->dls_serpath + sizes.dls_cnt; at++)
            found |= readable(path, at->dls_name, strlen(at->dls_name), name);
    free(search);
    return found;
}

extern const ElfW(Ehdr) __ehdr_start; /* This library's own header, from the linker. */

/* Loading a file does not make it answer to another name than its soname. So this loads an empty
 * library that has the bare name as its soname, and depends on the file. */
static bool load_as_aqlprofile(const char *file) {
    struct alias {
        ElfW(Ehdr) header;
        ElfW(Phdr) segments[3];
        ElfW(Dyn) dynamic[5];
        ElfW(Sym) no_symbol;
        char nothing, soname[sizeof AQLPROFILE], needed[PATH_MAX];
    } alias = {.header = __ehdr_start, .soname = AQLPROFILE};
#define AT(field) offsetof(struct alias, field)
    alias.header.e_phoff = AT(segments);
    alias.header.e_phnum = COUNT(alias.segments);
    alias.header.e_shoff = alias.header.e_shnum = alias.header.e_shstrndx = 0;
    alias.segments[0] = (ElfW(Phdr)){.p_type = PT_LOAD, .p_flags = PF_R | PF_W,
                                     .p_filesz = sizeof alias, .p_memsz = sizeof alias,
                                     .p_align = getpagesize()};
    alias.segments[1] = (ElfW(Phdr)){.p_type = PT_DYNAMIC, .p_flags = PF_R | PF_W,
                                     .p_offset = AT(dynamic), .p_vaddr = AT(dynamic),
                                     .p_filesz = sizeof alias.dynamic,
                                     .p_memsz = sizeof alias.dynamic};
    alias.segments[2] = (ElfW(Phdr)){.p_type = PT_GNU_STACK, .p_flags = PF_R | PF_W};
    alias.dynamic[0] = (ElfW(Dyn)){DT_STRTAB, {AT(nothing)}};
    alias.dynamic[1] = (ElfW(Dyn)){DT_SYMTAB, {AT(no_symbol)}};
    alias.dynamic[2] = (ElfW(Dyn)){DT_SONAME, {AT(soname) - AT(nothing)}};
    alias.dynamic[3] = (ElfW(Dyn)){DT_NEEDED, {AT(needed) - AT(nothing)}};
    strcpy(alias.needed, file);

    /* It stays open: the linker would take a later file with the same number for this one. */
    int memory = memfd_create(AQLPROFILE, MFD_CLOEXEC);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", memory);
    return write(memory, &alias, sizeof alias) == sizeof alias && dlopen(path, RTLD_LAZY);
}

/* The runtime asks for the bare name, which AMD's wheels lack. A runtime that has yet to load lies
 * beside the SDK. */
static bool provide_aqlprofile(void) {
    char path[PATH_MAX];
    void *asking = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (!asking) asking = dlopen(sdk.path, RTLD_LAZY | RTLD_NOLOAD);
    if (is_on_search_path(asking, AQLPROFILE)) return true;
    int folder = without(sdk.path, 1);
    if (readable(path, sdk.path, folder, AQLPROFILE) ||
        readable(path, sdk.path, folder, AQLPROFILE ".1"))
        return load_as_aqlprofile(path);
    return dlopen(AQLPROFILE, RTLD_LAZY);
}

const char *prepare_counting(void) {
    if (sdk.version < SDK_1_2_1 && !has_older_definitions()) return "counter_defs.yaml" MISSING;
    if (sdk.version >= SDK_1_2_1 && !has_newer_definitions()) return "config.yaml" MISSING;
    if (!provide_aqlprofile()) return AQLPROFILE " is missing; add its folder to LD_LIBRARY_PATH";
    add_definitions();
    return NULL;
}
