// An allocator that puts each block against a page which may not be touched: behind its last byte
// with GUARD=end, and before its first with GUARD=start. No address is ever used twice.
//
// NumPy takes it as a handler, for arguments, results and arenas. Preloaded, it also serves blocks
// that are aligned to a cache line, which are the scratch and the packed constants of products.

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define SPACE ((size_t)1 << 44)
#define UNBACKED (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define CACHE_LINE 64
#define MOST_POISONED (1 << 24)

void __libc_free(void *block);
void *__libc_memalign(size_t alignment, size_t size);

static char *space;
static size_t page, *sizes;  // By a block's first page.
static atomic_size_t used;
static int is_at_end;
atomic_size_t aligned_blocks;

__attribute__((constructor)) static void start(void) {
    page = sysconf(_SC_PAGESIZE);
    is_at_end = strcmp(getenv("GUARD"), "end") == 0;
    sizes = mmap(NULL, SPACE / page * sizeof *sizes, PROT_READ | PROT_WRITE, UNBACKED, -1, 0);
    space = mmap(NULL, SPACE, PROT_NONE, UNBACKED, -1, 0);
    if (sizes == MAP_FAILED || space == MAP_FAILED) abort();
}

static size_t in_pages(size_t size) { return (size + page - 1) / page * page; }

static size_t *size_of(void *block) { return &sizes[((char *)block - space) / page]; }

static void *take_zeros(void *context, size_t count, size_t each) {
    size_t size = count * each, span = in_pages(size);
    if (size > SPACE / 256) return NULL;
    size_t offset = atomic_fetch_add(&used, span + page) + page;
    if (offset + span >= SPACE || mprotect(space + offset, span, PROT_READ | PROT_WRITE)) return NULL;
    char *block = space + offset + (is_at_end ? span - size : 0);
    *size_of(block) = size;
    return block;
}

// Fresh pages hold zeros, which would hide a read of what was never written.
static void *take(void *context, size_t size) {
    void *block = take_zeros(context, size, 1);
    return block && size <= MOST_POISONED ? memset(block, 0xff, size) : block;
}

static void give_back(void *context, void *block, size_t unused) {
    if (!block) return;
    void *first = (void *)((uintptr_t)block / page * page);
    mmap(first, in_pages(*size_of(block)), PROT_NONE, UNBACKED | MAP_FIXED, -1, 0);
}

static void *resize(void *context, void *block, size_t size) {
    void *moved = take(context, size);
    if (moved && block) {
        memcpy(moved, block, size < *size_of(block) ? size : *size_of(block));
        give_back(context, block, 0);
    }
    return moved;
}

// NumPy's PyDataMem_Handler.
struct {
    char name[127];
    uint8_t version;
    void *context, *malloc, *calloc, *realloc, *free;
} handler = {"guard_pages", 1, NULL, take, take_zeros, resize, give_back};

int posix_memalign(void **block, size_t alignment, size_t size) {
    int is_guarded = space && alignment == CACHE_LINE && size && size % CACHE_LINE == 0;
    aligned_blocks += is_guarded;
    *block = is_guarded ? take(NULL, size) : __libc_memalign(alignment, size);
    return *block ? 0 : ENOMEM;
}

void free(void *block) {
    if (space && (uintptr_t)block - (uintptr_t)space < SPACE) {
        give_back(NULL, block, 0);
    } else {
        __libc_free(block);
    }
}
