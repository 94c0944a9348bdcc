#include "policy/host/named_paths.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/writable.h"

/*
 * Only a program knows how it reads its arguments, so any text in them that looks like a path
 * counts, inside a shell's command or an option too. These characters may stand around such a path.
 */
#define SEPARATORS " \t\n\"'`=:,;&|<>()@"

/* For a path with a separator in it: whether it exists, or its directory has one and exists. */
static bool is_likely_path(const char *path)
{
    AUTO_FREE char *directory = span_dup(span_make(path, (size_t)(strrchr(path, '/') - path)));
    return access(path, F_OK) == 0 ||
           (strpbrk(directory, SEPARATORS) && access(directory, F_OK) == 0);
}

/* `text` starts with a path, which may end at any separator, since a name can have one in it. */
static void add_path_prefixes(struct strlist *paths, const char *directory, const char *text)
{
    size_t first = strcspn(text, SEPARATORS);
    for (size_t end = first; end < PATH_MAX; end += 1 + strcspn(text + end + 1, SEPARATORS)) {
        AUTO_FREE char *path = mem_format("%s/%.*s", directory, (int)end, text);
        if (end == first || is_likely_path(path))
            strlist_add_once(paths, span_of(path));
        if (!text[end])
            break;
    }
}

/* A path starts a word, or follows a separator or a short option. */
static bool may_start_path(const char *word, const char *at)
{
    if (at > word && at[-1] == ':' && at[0] == '/' && at[1] == '/' && at[2] != '/')
        return false; /* a URL's host */
    return at == word || strchr(SEPARATORS, at[-1]) ||
           (at - word >= 2 && at[-2] == '-' && ascii_is_letter(at[-1]));
}

/* The command starts in the root directory. A name such as work/github is seldom a file. */
static bool is_file_from_root(const char *text)
{
    AUTO_FREE char *path = mem_format("/%.*s", (int)strcspn(text, SEPARATORS), text);
    return strchr(path + 1, '/') && access(path, F_OK) == 0;
}

void named_paths_list(struct strlist *paths, const char *text)
{
    static const char *const homes[] = {"~/", "$HOME/", "${HOME}/"};

    for (const char *at = text; *at; at++) {
        if (!may_start_path(text, at))
            continue;
        if (at[0] == '/' || is_file_from_root(at))
            add_path_prefixes(paths, "", at + strspn(at, "/"));
        for (size_t i = 0; i < COUNT_OF(homes); i++) {
            struct span rest = span_of(at);
            if (span_take_prefix(&rest, span_of(homes[i])))
                add_path_prefixes(paths, getenv("HOME") ?: "", rest.ptr);
        }
    }
}

/* One step back from a path that does not exist: a dangling link's target, or else its directory.
 */
static char *step_back(const char *path)
{
    char target[PATH_MAX] = "";
    int length = (int)(strrchr(path, '/') - path);
    if (readlink(path, target, sizeof target - 1) < 0)
        return mem_format("%.*s", MAX(length, 1), path);
    return target[0] == '/' ? mem_strdup(target) : mem_format("%.*s/%s", length, path, target);
}

const char *path_find_root(const struct strlist *roots, const char *path)
{
    AUTO_FREE char *at = mem_strdup(path);
    const char *root = writable_root_of(roots, at);

    while (!root && at[0] == '/') {
        AUTO_STRLIST struct strlist links = {0};
        AUTO_FREE char *real = path_trace_links(at, &links);
        bool is_absent = !real && errno == ENOENT;
        for (size_t i = 0; !root && i < links.count; i += 2)
            root = writable_root_of(roots, links.items[i]);
        if (!is_absent)
            return root || !real ? root : writable_root_of(roots, real);
        AUTO_FREE char *last = at;
        at = step_back(last);
    }
    return root;
}

bool named_paths_lead_into(const struct strlist *roots, const char *text)
{
    AUTO_STRLIST struct strlist paths = {0};
    named_paths_list(&paths, text);
    for (size_t i = 0; i < paths.count; i++) {
        if (path_find_root(roots, paths.items[i]))
            return true;
    }
    return false;
}

const char *path_find_writable_part(const struct strlist *roots, const char *path)
{
    const char *root = path_find_root(roots, path);
    AUTO_FREE char *real = realpath(path, NULL);
    for (size_t i = 0; !root && real && i < roots->count; i++) {
        if (writable_root_of(&(struct strlist){&real, 1}, roots->items[i]))
            root = roots->items[i];
    }
    return root;
}
