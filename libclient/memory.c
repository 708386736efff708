/* The linker sends the library's malloc(), calloc() and free() here. The program may have replaced
 * libc's with ones that expect no second thread, so the agent also avoids libc calls that allocate.
 */
#include "libclient/client.h"

#include <string.h>
#include <sys/mman.h>

enum { SMALLEST_ORDER = 5, ORDERS = 13, CHUNK_BYTES = 64 << 10 };

typedef struct Block {
    size_t size; /* With this header; a power of two, unless the block is a mapping of its own. */
    struct Block *next_free;
} Block;

static struct Heap {
    pthread_mutex_t lock;
    Block *free_lists[ORDERS];
} heap = { .lock = PTHREAD_MUTEX_INITIALIZER };

static Block *map(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    return memory == MAP_FAILED ? NULL : memory;
}

static Block *take_small(int order) {
    size_t size = (size_t)1 << order;

    pthread_mutex_lock(&heap.lock);
    char *chunk = heap.free_lists[order] ? NULL : (char *)map(CHUNK_BYTES);
    for (size_t at = 0; chunk && at < CHUNK_BYTES; at += size) {
        *(Block *)(chunk + at) = (Block){ size, heap.free_lists[order] };
        heap.free_lists[order] = (Block *)(chunk + at);
    }
    Block *block = heap.free_lists[order];
    if (block)
        heap.free_lists[order] = block->next_free;
    pthread_mutex_unlock(&heap.lock);
    return block;
}

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker chooses these names. */
void *__wrap_malloc(size_t size) {
    int order = SMALLEST_ORDER;
    Block *block;

    if (__builtin_add_overflow(size, sizeof(Block), &size))
        return NULL;
    while (order < ORDERS && (size_t)1 << order < size)
        order++;
    if (order < ORDERS)
        block = take_small(order);
    else if ((block = map(size)))
        block->size = size;
    return block ? block + 1 : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    void *memory = __builtin_mul_overflow(count, size, &size) ? NULL : __wrap_malloc(size);

    return memory ? memset(memory, 0, size) : NULL;
}

void __wrap_free(void *memory) {
    if (!memory)
        return;
    Block *block = (Block *)memory - 1;
    if (block->size > (size_t)1 << (ORDERS - 1)) {
        munmap(block, block->size);
        return;
    }
    pthread_mutex_lock(&heap.lock);
    block->next_free = heap.free_lists[__builtin_ctzl(block->size)];
    heap.free_lists[__builtin_ctzl(block->size)] = block;
    pthread_mutex_unlock(&heap.lock);
}
/* NOLINTEND(bugprone-reserved-identifier) */

void pfx_memory_forget(void) {
    heap = (struct Heap){ .lock = PTHREAD_MUTEX_INITIALIZER };
}
