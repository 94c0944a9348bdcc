#include "common/strlist.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "common/file.h"

#define PACKED_MAX (64 * MIB)

void strlist_take(struct strlist *list, char *text)
{
    size_t slots = list->count + 1;
    if (!list->items)
        list->items = mem_extend(NULL, 0, sizeof *list->items);
    *APPEND(list->items, slots) = NULL;
    list->items[list->count++] = text;
}

void strlist_add_all(struct strlist *list, const char *const *texts)
{
    for (; texts && *texts; texts++)
        strlist_take(list, mem_strdup(*texts));
}

bool strlist_add_once(struct strlist *list, struct span text)
{
    if (strlist_has_span(list, text))
        return false;
    strlist_take(list, span_dup(text));
    return true;
}

bool strlist_has(const struct strlist *list, const char *text)
{
    return strlist_has_span(list, span_of(text));
}

bool strlist_has_span(const struct strlist *list, struct span text)
{
    for (size_t i = 0; i < list->count; i++) {
        if (span_equal(span_of(list->items[i]), text))
            return true;
    }
    return false;
}

static int compare_strings(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void strlist_sort(struct strlist *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof list->items[0], compare_strings);
}

bool strlist_read_directory(int directory, struct strlist *names)
{
    AUTO_FD int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *entries = fd < 0 ? NULL : fdopendir(fd);
    REQUIRE(entries);
    file_take(&fd);

    for (const struct dirent *entry; (errno = 0, entry = readdir(entries));) {
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            STRLIST_ADD(names, entry->d_name);
    }
    int cause = errno;
    closedir(entries);
    strlist_sort(names);
    errno = cause;
    return cause == 0;
}

void strlist_free(struct strlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        mem_free(list->items[i]);
    mem_free(list->items);
    *list = (struct strlist){0};
}

int strlist_pack(const struct strlist *list, struct error *err)
{
    AUTO_BUF struct buf packed = {0};
    for (size_t i = 0; i < list->count; i++)
        buf_add(&packed, span_make(list->items[i], strlen(list->items[i]) + 1));
    return file_in_memory(buf_span(&packed), err);
}

bool strlist_unpack(struct strlist *list, int fd, struct error *err)
{
    AUTO_BUF struct buf packed = {0};
    TRY(file_read_fd(fd, PACKED_MAX, &packed, err));
    for (struct span rest = buf_span(&packed); rest.len;)
        strlist_take(list, span_dup(span_take_until(&rest, '\0')));
    return true;
}
