#include "common/writable.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "common/file.h"
#include "common/state.h"

#define LIST_NAME "writable"
#define LIST_HEAD "postern-writable 1\n"
#define LIST_MAX MIB

static char *own_state;

void writable_use_state(const char *state)
{
    mem_free(own_state);
    own_state = mem_strdup(state);
}

const char *writable_state(void)
{
    return own_state;
}

static bool read_list(const char *state, struct strlist *roots, struct error *err)
{
    AUTO_FREE char *path = state_path(state, LIST_NAME);
    AUTO_BUF struct buf text = {0};
    /* A state directory that is closed to us is another user's. */
    if (access(path, F_OK) < 0 && (errno == ENOENT || errno == ENOTDIR || errno == EACCES))
        return true;
    TRY(file_read(path, LIST_MAX, &text, err));

    struct span rest = buf_span(&text);
    if (!span_take_prefix(&rest, SPAN(LIST_HEAD)))
        return FAIL(err, "%s is damaged, or from a newer Postern; fix it, or upgrade", path);
    while (rest.len) {
        struct span line = span_take_until(&rest, '\n');
        if (span_starts_with(line, SPAN("/")))
            strlist_take(roots, span_dup(line));
    }
    return true;
}

bool writable_list(struct strlist *roots, struct error *err)
{
    struct error ignored;
    AUTO_FREE char *default_state = state_find(NULL, &ignored);
    bool has_other = own_state && (!default_state || strcmp(default_state, own_state) != 0);

    if ((!default_state || read_list(default_state, roots, err)) &&
        (!has_other || read_list(own_state, roots, err)))
        return true;
    strlist_take(roots, mem_strdup("/"));
    return false;
}

const struct strlist *writable_past(void)
{
    static struct strlist roots;
    static bool is_read;
    struct error ignored;
    is_read = is_read || writable_list(&roots, &ignored);
    return &roots;
}

/* Without `keeps_absent`, it leaves out the paths that do not exist. */
static bool format_list(struct buf *text, const struct strlist *roots, bool keeps_absent)
{
    buf_add_text(text, LIST_HEAD);
    for (size_t i = 0; i < roots->count; i++) {
        if (keeps_absent || access(roots->items[i], F_OK) == 0 || errno != ENOENT)
            buf_printf(text, "%s\n", roots->items[i]);
    }
    return buf_len(text) <= LIST_MAX;
}

static bool extend_list(const char *root, struct error *err)
{
    AUTO_FREE char *path = state_path(own_state, LIST_NAME);
    AUTO_STRLIST struct strlist roots = {0};
    AUTO_BUF struct buf all = {0};
    AUTO_BUF struct buf present = {0};

    AUTO_FD int lock = state_file_lock(path, err);
    TRY(lock >= 0 && read_list(own_state, &roots, err));
    strlist_add_once(&roots, span_of(root));
    if (format_list(&all, &roots, true))
        return file_replace(path, buf_span(&all), 0600, err);
    if (format_list(&present, &roots, false))
        return file_replace(path, buf_span(&present), 0600, err);
    return FAIL(err, "%s is full; replace some of its lines by a directory above them", path);
}

bool writable_record(const char *root, struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    if (strchr(root, '\n'))
        return FAIL(err, "a writable path has a line break in its name; rename it");
    TRY(read_list(own_state, &roots, err));
    return writable_root_of(&roots, root) || extend_list(root, err);
}

const char *writable_root_of(const struct strlist *roots, const char *path)
{
    for (size_t i = 0; i < roots->count; i++) {
        struct span rest = span_of(path);
        if (span_take_prefix(&rest, span_of(roots->items[i])) &&
            (rest.len == 0 || rest.ptr[0] == '/' || strcmp(roots->items[i], "/") == 0))
            return roots->items[i];
    }
    return NULL;
}

char *path_trace_links(const char *path, struct strlist *links)
{
    AUTO_FREE char *real = mem_strdup(""); /* the root directory */
    AUTO_FREE char *todo = mem_strdup(path);

    for (struct span rest = span_of(todo); rest.len;) {
        struct span name = span_take_until(&rest, '/');
        if (span_equal(name, SPAN("..")) && real[0])
            *strrchr(real, '/') = '\0';
        if (!name.len || span_equal(name, SPAN(".")) || span_equal(name, SPAN("..")))
            continue;
        AUTO_FREE char *next = mem_format("%s/%.*s", real, SPAN_ARGS(name));
        char target[PATH_MAX] = "";
        if (readlink(next, target, sizeof target - 1) < 0) {
            if (errno != EINVAL)
                return NULL;
            mem_free(real);
            real = TAKE(next);
            continue;
        }
        errno = ELOOP;
        if (links->count / 2 == FILE_LINKS_MAX)
            return NULL;
        strlist_take(links, TAKE(next));
        strlist_take(links, mem_strdup(target));
        char *onward = mem_format("%s/%.*s", target, SPAN_ARGS(rest));
        mem_free(todo);
        todo = onward;
        rest = span_of(todo);
        if (target[0] == '/')
            real[0] = '\0';
    }
    return real[0] ? TAKE(real) : mem_strdup("/");
}

char *writable_resolve(const struct strlist *roots, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    for (size_t i = 0; i < links.count; i += 2) {
        if (writable_root_of(roots, links.items[i]))
            return NULL;
    }
    return TAKE(real);
}
