/* A list of strings that owns them and ends with NULL, as execve wants. Zeroed, it is empty. */
#pragma once

#include "common/error.h"
#include "common/span.h"

struct strlist {
    char **items; /* NULL until the first string is added */
    size_t count;
};

/* Takes ownership of `text`, which must be fit for mem_free. */
void strlist_take(struct strlist *list, char *text);
/* Adds a copy of each string. */
#define STRLIST_ADD(list, ...) strlist_add_all(list, (const char *const[]){__VA_ARGS__, NULL})
void strlist_add_all(struct strlist *list, const char *const *texts);
/* Adds a copy, unless the list has that text. Returns whether it added one. */
bool strlist_add_once(struct strlist *list, struct span text);

bool strlist_has(const struct strlist *list, const char *text);
bool strlist_has_span(const struct strlist *list, struct span text);

void strlist_sort(struct strlist *list);
/* Adds the names in an open directory, sorted. Failure leaves errno set. */
MUST_USE bool strlist_read_directory(int directory, struct strlist *names);

void strlist_free(struct strlist *list);
#define AUTO_STRLIST AUTO(strlist_free)

/*
 * A file in memory with a NUL after each string, or -1. Lists go to other processes in such a
 * file, because any user can read an argv.
 */
MUST_USE int strlist_pack(const struct strlist *list, struct error *err);
MUST_USE bool strlist_unpack(struct strlist *list, int fd, struct error *err);
