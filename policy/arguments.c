#include "policy/arguments.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/writable.h"

/* What stands around a path in a shell's command or an option. */
#define SEPARATORS " \t\n\"'`=:,;&|<>()@"

/* Whether a path that has a separator in it is there, or a directory with one in its name is. */
static bool is_likely(const char *path)
{
    AUTO_FREE char *directory = span_dup(span_make(path, (size_t)(strrchr(path, '/') - path)));
    return access(path, F_OK) == 0 ||
           (strpbrk(directory, SEPARATORS) && access(directory, F_OK) == 0);
}

/* `text` starts with a path, which may end at any separator, since a name can have one in it. */
static void add_readings(struct strlist *paths, const char *directory, const char *text)
{
    size_t first = strcspn(text, SEPARATORS);
    for (size_t end = first; end < PATH_MAX; end += 1 + strcspn(text + end + 1, SEPARATORS)) {
        AUTO_FREE char *path = mem_format("%s/%.*s", directory, (int)end, text);
        if (end == first || is_likely(path))
            strlist_add_once(paths, span_of(path));
        if (!text[end])
            break;
    }
}

/* Only at a word's start, or after a short option. */
static bool may_start_path(const char *word, const char *at)
{
    if (at > word && at[-1] == ':' && at[0] == '/' && at[1] == '/' && at[2] != '/')
        return false; /* a URL's host */
    return at == word || strchr(SEPARATORS, at[-1]) ||
           (at - word >= 2 && at[-2] == '-' && ascii_is_letter(at[-1]));
}

/* The command starts in the root directory. A name such as work/github is mostly no file's. */
static bool is_file_from_root(const char *text)
{
    AUTO_FREE char *path = mem_format("/%.*s", (int)strcspn(text, SEPARATORS), text);
    return strchr(path + 1, '/') && access(path, F_OK) == 0;
}

static void add_mentions(struct strlist *paths, const char *word)
{
    static const char *const homes[] = {"~/", "$HOME/", "${HOME}/"};

    for (const char *at = word; *at; at++) {
        if (!may_start_path(word, at))
            continue;
        if (at[0] == '/' || is_file_from_root(at))
            add_readings(paths, "", at + strspn(at, "/"));
        for (size_t i = 0; i < COUNT_OF(homes); i++) {
            struct span rest = span_of(at);
            if (span_take_prefix(&rest, span_of(homes[i])))
                add_readings(paths, getenv("HOME") ?: "", rest.ptr);
        }
    }
}

static bool leads_through(const struct strlist *roots, const char *path)
{
    AUTO_STRLIST struct strlist links = {0};
    AUTO_FREE char *real = path_trace_links(path, &links);
    for (size_t i = 0; i < links.count; i += 2) {
        if (writable_root_of(roots, links.items[i]))
            return true;
    }
    return writable_root_of(roots, path) || (real && writable_root_of(roots, real));
}

bool arguments_mention(const struct strlist *roots, const char *word)
{
    AUTO_STRLIST struct strlist paths = {0};
    add_mentions(&paths, word);
    for (size_t i = 0; i < paths.count; i++) {
        if (leads_through(roots, paths.items[i]))
            return true;
    }
    return false;
}

/* Anyone can write these, or something in them, and no program comes from there. */
static bool is_harmless(const char *path)
{
    static const char *const harmless[] = {"/",           "/dev/null",    "/dev/zero",
                                           "/dev/random", "/dev/urandom", "/dev/stdin",
                                           "/dev/stdout", "/dev/stderr",  "/dev/tty"};
    for (size_t i = 0; i < COUNT_OF(harmless); i++) {
        if (strcmp(path, harmless[i]) == 0)
            return true;
    }
    return false;
}

void arguments_list_paths(const struct source *source, struct strlist *paths)
{
    AUTO_STRLIST struct strlist all = {0};
    for (size_t i = 0; source->kind == SOURCE_COMMAND && i < source->arguments.count; i++)
        add_mentions(&all, source->arguments.items[i]);
    for (size_t i = 0; i < all.count; i++) {
        if (!is_harmless(all.items[i]))
            strlist_add_once(paths, span_of(all.items[i]));
    }
}
