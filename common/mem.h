/*
 * Heap memory that is wiped when it is freed. Allocation never fails: a process that runs out of
 * memory says so and exits, which fails closed, and the supervisor starts it again.
 */
#pragma once

#include "common/base.h"

#define ALLOCATES __attribute__((returns_nonnull, warn_unused_result))

/* Zeroed memory. */
ALLOCATES void *mem_alloc(size_t size);
ALLOCATES void *mem_array(size_t count, size_t size);
#define NEW(type) ((type *)mem_alloc(sizeof(type)))

/* Moves a block and wipes the old one. Bytes that are added are not zeroed. Takes NULL. */
ALLOCATES void *mem_resize(void *block, size_t size);
ALLOCATES char *mem_strdup(const char *text);
static inline char *mem_strdup_or_null(const char *text)
{
    return text ? mem_strdup(text) : NULL;
}
ALLOCATES char *mem_format(const char *format, ...) PRINTF_LIKE(1, 2);

/* Wipes and frees any block from malloc. Takes NULL. */
void mem_free(void *block);
void mem_free_at(void *address_of_pointer);
#define AUTO_FREE AUTO(mem_free_at)

/* Moves a pointer out of an AUTO variable. */
#define TAKE(pointer)                           \
    ({                                          \
        __typeof__(pointer) taken_ = (pointer); \
        (pointer) = NULL;                       \
        taken_;                                 \
    })

/* Adds a zeroed element to an array that only this macro has sized, and gives its address. */
#define APPEND(array, count) \
    ((array) = mem_extend((array), (count), sizeof *(array)), &(array)[(count)++])
ALLOCATES void *mem_extend(void *array, size_t count, size_t size);

/* Returns `block`, which a library has just allocated, or exits if it is NULL. */
ALLOCATES void *mem_check(void *block);
