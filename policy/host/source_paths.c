#include "policy/host/source_paths.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/writable.h"
#include "policy/file/locate.h"
#include "policy/host/program.h"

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

static void add_paths_in(struct strlist *paths, const char *word)
{
    static const char *const homes[] = {"~/", "$HOME/", "${HOME}/"};

    for (const char *at = word; *at; at++) {
        if (!may_start_path(word, at))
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

/* Whether a path in this argument lies in one of `roots`, or leads through a link that does. */
static bool names_writable_path(const struct strlist *roots, const char *word)
{
    AUTO_STRLIST struct strlist paths = {0};
    add_paths_in(&paths, word);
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

/* Every source that the policy names, and then NULL. A source that is not set has no `where`. */
static const struct source **list_sources(const struct policy *policy)
{
    const struct source **sources = NULL;
    size_t count = 0;
    *APPEND(sources, count) = &policy->vault.proof;
    *APPEND(sources, count) = &policy->vault.role_source;
    *APPEND(sources, count) = &policy->store.source;
    *APPEND(sources, count) = &policy->notify;
    for (size_t i = 0; i < policy->credential_count; i++) {
        for (size_t j = 0; j < policy->credentials[i]->listed_count; j++)
            *APPEND(sources, count) = &policy->credentials[i]->listed[j];
    }
    *APPEND(sources, count) = NULL;
    return sources;
}

void sources_list_paths(const struct policy *policy, struct strlist *secrets,
                        struct strlist *programs)
{
    struct error ignored;
    AUTO_FREE const struct source **sources = list_sources(policy);
    AUTO_FREE char *default_key = locate_path(NULL, SPAN(STORE_DEFAULT_KEY), &ignored);

    if (default_key)
        strlist_take(secrets, TAKE(default_key));
    if (policy->console.key)
        strlist_add_once(secrets, span_of(policy->console.key));
    for (size_t i = 0; i < policy->credential_count; i++) {
        const struct strlist *files = &policy->credentials[i]->login_files;
        for (size_t j = 0; j < files->count; j++)
            strlist_add_once(secrets, span_of(files->items[j]));
    }
    for (const struct source **source = sources; *source; source++) {
        enum source_kind kind = (*source)->kind;
        AUTO_FREE char *program =
            kind == SOURCE_COMMAND ? source_find_command(policy, *source, &ignored) : NULL;
        if (program)
            strlist_add_once(programs, span_of(program));
        if (source_is_file(*source))
            strlist_add_once(secrets, span_of((*source)->where));
    }
}

void sources_list_arguments(const struct policy *policy, struct strlist *paths)
{
    AUTO_FREE const struct source **sources = list_sources(policy);
    AUTO_STRLIST struct strlist all = {0};
    for (const struct source **source = sources; *source; source++) {
        for (size_t i = 0; i < (*source)->arguments.count; i++)
            add_paths_in(&all, (*source)->arguments.items[i]);
    }
    for (size_t i = 0; i < all.count; i++) {
        if (!is_harmless(all.items[i]))
            strlist_add_once(paths, span_of(all.items[i]));
    }
}

/* P1: an agent that could change the command would get to run on the host, beside the secrets. */
char *source_find_command(const struct policy *policy, const struct source *source,
                          struct error *err)
{
    AUTO_STRLIST struct strlist roots = {0};
    program_list_writable(&roots, &policy->writable);
    for (size_t i = 0; i < source->arguments.count; i++) {
        if (names_writable_path(&roots, source->arguments.items[i])) {
            error_format(err,
                         "argument %zu of %s names a file that an agent can write, or could in an "
                         "earlier run; move it out of the workspace",
                         i + 1, source->where);
            return NULL;
        }
    }
    return program_find(source->where, &policy->writable, err);
}

pid_t source_start_command(const struct policy *policy, const struct source *source, int output,
                           struct error *err)
{
    AUTO_STRLIST struct strlist command = {0};
    char *program = source_find_command(policy, source, err);
    if (!program)
        return -1;
    strlist_take(&command, program);
    strlist_add_all(&command, (const char *const *)source->arguments.items);
    return program_start(&command, &policy->writable, output, err);
}
