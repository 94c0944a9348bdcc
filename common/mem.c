#include "common/mem.h"

#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/fatal.h"

/* Up to this size glibc has a per-thread cache, which malloc uses and calloc does not. */
#define SMALL_BLOCK_MAX KIB

void *mem_check(void *block)
{
    if (!block)
        fatal_exit("out of memory");
    return block;
}

void *mem_alloc(size_t size)
{
    return mem_array(1, size);
}

void *mem_array(size_t count, size_t size)
{
    size_t total;
    if (__builtin_mul_overflow(count, size, &total) || total > SMALL_BLOCK_MAX)
        return mem_check(calloc(count, size));
    void *block = mem_resize(NULL, total);
    explicit_bzero(block, total); /* a compiler would turn malloc and memset back into calloc */
    return block;
}

void *mem_resize(void *block, size_t size)
{
    void *moved = mem_check(malloc(MAX(size, 1)));
    if (block)
        memcpy(moved, block, MIN(size, malloc_usable_size(block)));
    mem_free(block);
    return moved;
}

void *mem_extend(void *array, size_t count, size_t size)
{
    /* The capacity is the next power of two, so it needs no field of its own. */
    if (!array || (count & (count - 1)) == 0) {
        void *larger = mem_array(MAX(2 * count, 1), size);
        if (array)
            memcpy(larger, array, count * size);
        mem_free(array);
        return larger;
    }
    memset((char *)array + count * size, 0, size);
    return array;
}

char *mem_strdup(const char *text)
{
    return mem_check(strdup(text));
}

char *mem_format(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);

    size_t size = (size_t)MAX(length, 0) + 1;
    char *text = mem_alloc(size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void mem_free(void *block)
{
    if (!block)
        return;
    explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

void mem_free_at(void *address_of_pointer)
{
    mem_free(*(void **)address_of_pointer);
}
