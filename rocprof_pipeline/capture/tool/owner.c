/* Which process the tool's state belongs to. */
#include <sys/mman.h>

#include "owner.h"

static _Atomic pid_t owner;
/* True in the owner. It lies in a page that Linux zeroes in a child, however that was forked, and
 * is null where Linux cannot. It spares each callback a system call. */
static atomic_bool *mark;

static atomic_bool *wiped_on_fork(void) {
#ifdef MADV_WIPEONFORK
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page != MAP_FAILED && !madvise(page, 1, MADV_WIPEONFORK)) return page;
#endif
    return NULL;
}

void take_ownership(void) {
    if (!owner) mark = wiped_on_fork();
    if (mark) *mark = true;
    owner = getpid();
}

bool has_owner(void) { return owner; }

bool is_child(void) { return owner && owner != getpid(); }

bool forked(void) { return owner && !(mark && *mark) && is_child(); }
