#include "sandbox/workspace/hidden.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "common/log.h"

#define NAMED_MAX 8

static bool is_among(const struct stat *file, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat other;
        if (stat(paths->of[i], &other) == 0 && other.st_dev == file->st_dev &&
            other.st_ino == file->st_ino)
            return true;
    }
    return false;
}

const struct hidden_file *hidden_find(const struct hidden *hidden, const char *path)
{
    for (size_t i = 0; i < hidden->count; i++) {
        if (strcmp(hidden->files[i].path, path) == 0)
            return &hidden->files[i];
    }
    return NULL;
}

void hidden_add(struct hidden *hidden, const struct plan *plan, const struct words *paths)
{
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *real = realpath(paths->of[i], NULL);
        AUTO_FREE char *parent = real ? path_parent(real) : NULL;
        enum name_kind kind = names_kind(paths->of[i]);
        struct stat status;
        if (kind && real && stat(real, &status) == 0 && !S_ISDIR(status.st_mode) &&
            plan_shows(plan, parent) && !is_among(&status, &hidden->show) &&
            !hidden_find(hidden, real))
            *APPEND(hidden->files, hidden->count) = (struct hidden_file){TAKE(real), kind};
    }
}

const struct hidden_file *hidden_check(struct hidden *hidden, const struct plan *plan,
                                       const char *path)
{
    AUTO_WORDS struct words paths = {0};
    WORDS_ADD(&paths, path);
    hidden_add(hidden, plan, &paths);
    AUTO_FREE char *real = realpath(path, NULL);
    return real ? hidden_find(hidden, real) : NULL;
}

void hidden_text(const struct hidden *hidden, const struct hidden_file *file, struct buf *text)
{
    (void)hidden;
    buf_add(text, buf_span(&file->committed));
}

void hidden_add_excludes(const struct hidden *hidden, const char *top, struct buf *lines)
{
    for (size_t i = 0; i < hidden->count; i++) {
        const struct hidden_file *file = &hidden->files[i];
        if (file->is_tracked || !path_is_within(file->path, top))
            continue;
        /* gitignore(5) has no way to write a line break, but "?" matches one. */
        for (const char *c = file->path + strlen(top); *c; c++) {
            if (strchr("\\*?[ ", *c))
                buf_add_byte(lines, '\\');
            buf_add_byte(lines, *c == '\n' || *c == '\r' ? '?' : *c);
        }
        buf_add_byte(lines, '\n');
    }
}

void hidden_announce(const struct hidden *hidden, const char *workspace)
{
    AUTO_BUF struct buf names = {0};
    for (size_t i = 0; i < MIN(hidden->count, NAMED_MAX); i++) {
        const char *path = hidden->files[i].path;
        buf_printf(&names, "%s%s", i ? ", " : "",
                   path_is_within(path, workspace) ? path + strlen(workspace) + 1 : path);
    }
    if (hidden->count > NAMED_MAX)
        buf_printf(&names, " and %zu more", hidden->count - NAMED_MAX);
    if (hidden->count)
        log_line("hidden from the agent: %s (--show PATH shows one)", buf_text(&names));
}

void hidden_free(struct hidden *hidden)
{
    for (size_t i = 0; i < hidden->count; i++) {
        mem_free(hidden->files[i].path);
        buf_free(&hidden->files[i].committed);
    }
    mem_free(hidden->files);
    words_free(&hidden->show);
    words_free(&hidden->sources);
    words_free(&hidden->placeholders);
    *hidden = (struct hidden){0};
}
