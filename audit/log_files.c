#include "audit/log_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/table.h"

#define READ_SIZE (64 * KIB)

struct chain_search {
    struct audit_listing *listing;
    const char *instance;
    struct table chains; /* by name */
};

/* NULL if `name` is no chain's name. */
static struct audit_chain *find_or_add(struct chain_search *search, struct span name)
{
    struct audit_chain *chain = table_get(&search->chains, name);
    if (chain)
        return chain;

    AUTO_FREE char *copy = span_dup(name);
    struct audit_chain parsed = {0};
    if (!chain_parse_name(span_of(copy), &parsed.started, &parsed.instance))
        return NULL;
    chain = NEW(struct audit_chain);
    *chain = parsed;
    chain->name = TAKE(copy);
    table_put(&search->chains, name, chain);
    return chain;
}

static void add_log(struct chain_search *search, const char *directory, struct span entry)
{
    AUTO_FREE char *path = mem_format("%s/%.*s", directory, SPAN_ARGS(entry));
    AUTO_FREE char *name = span_dup(span_take_until(&entry, '.'));
    uint64_t number = 0;
    bool is_numbered = span_to_number(span_take_until(&entry, '.'), UINT32_MAX, &number) && number;
    AUTO_FREE char *canonical = chain_file_path(directory, name, number);

    struct audit_chain *chain =
        is_numbered && strcmp(path, canonical) == 0 ? find_or_add(search, span_of(name)) : NULL;
    if (chain)
        *APPEND(chain->files, chain->file_count) = number;
    else if (!search->instance)
        strlist_take(&search->listing->strays, TAKE(path));
}

static bool scan(struct chain_search *search, const char *directory, bool has_seals,
                 struct error *err)
{
    DIR *entries = opendir(directory);
    if (!entries)
        return errno == ENOENT || FAIL_ERRNO(err, "cannot list %s", directory);
    for (struct dirent *entry; (errno = 0, entry = readdir(entries));) {
        struct span name = span_of(entry->d_name);
        if (has_seals && span_drop_suffix(&name, SPAN(CHAIN_SEAL_SUFFIX)))
            find_or_add(search, name);
        else if (!has_seals && span_ends_with(name, SPAN(CHAIN_FILE_SUFFIX)))
            add_log(search, directory, name);
    }
    bool is_complete = errno == 0 || FAIL_ERRNO(err, "cannot list %s", directory);
    closedir(entries);
    return is_complete;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct audit_chain *)a)->name, ((const struct audit_chain *)b)->name);
}

static int by_number(const void *a, const void *b)
{
    uint64_t first = *(const uint64_t *)a, second = *(const uint64_t *)b;
    return (first > second) - (first < second);
}

static void free_chain(struct audit_chain *chain)
{
    mem_free(chain->name);
    mem_free(chain->files);
}

bool audit_list(const char *logs, const char *seals, const char *instance,
                struct audit_listing *listing, struct error *err)
{
    struct chain_search search = {.listing = listing, .instance = instance};
    bool listed = (!seals || scan(&search, seals, true, err)) && scan(&search, logs, false, err);

    struct table_cursor cursor = {0};
    for (struct audit_chain *chain; (chain = table_next(&search.chains, &cursor));) {
        if (chain->files)
            qsort(chain->files, chain->file_count, sizeof *chain->files, by_number);
        if (!instance || span_equal(chain->instance, span_of(instance)))
            *APPEND(listing->chains, listing->count) = *chain;
        else
            free_chain(chain);
    }
    table_free(&search.chains, mem_free);
    if (listing->chains)
        qsort(listing->chains, listing->count, sizeof *listing->chains, by_name);
    return listed;
}

void audit_listing_free(struct audit_listing *listing)
{
    for (size_t i = 0; i < listing->count; i++)
        free_chain(&listing->chains[i]);
    mem_free(listing->chains);
    strlist_free(&listing->strays);
    *listing = (struct audit_listing){0};
}

int audit_file_open(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
}

bool audit_file_is_absent(const char *path)
{
    return access(path, F_OK) < 0 && errno == ENOENT;
}

static ssize_t read_ahead(struct audit_lines *lines)
{
    AUTO_FD int fd = audit_file_open(lines->path);
    if (fd < 0)
        return -1;
    off_t offset = (off_t)(lines->offset + buf_len(&lines->ahead));
    ssize_t got = pread(fd, buf_reserve(&lines->ahead, READ_SIZE), READ_SIZE, offset);
    buf_commit(&lines->ahead, (size_t)MAX(got, 0));
    return got;
}

enum audit_read_result audit_lines_next(struct audit_lines *lines, struct span *line,
                                        struct error *err)
{
    size_t end;
    while ((end = span_find(buf_span(&lines->ahead), '\n')) == buf_len(&lines->ahead) &&
           end < CHAIN_LINE_MAX) {
        ssize_t got = read_ahead(lines);
        if (got < 0) {
            error_format_errno(err, "cannot read %s", lines->path);
            return AUDIT_BROKEN;
        }
        if (got == 0) {
            /* The writer may yet truncate a partial line, so the next call reads it again. */
            buf_free(&lines->ahead);
            return end ? AUDIT_TORN : AUDIT_END;
        }
    }
    *line = span_head(buf_span(&lines->ahead), end);
    size_t taken = MIN(end + 1, buf_len(&lines->ahead));
    buf_consume(&lines->ahead, taken);
    lines->offset += taken;
    lines->number++;
    return AUDIT_LINE;
}

void audit_lines_free(struct audit_lines *lines)
{
    mem_free(lines->path);
    buf_free(&lines->ahead);
    *lines = (struct audit_lines){0};
}
