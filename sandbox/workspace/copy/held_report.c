#include "sandbox/workspace/copy/held_report.h"

#include <stdlib.h>

#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "common/text.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_run.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_changes.h"

/* How many moves of HEAD in one run are looked at. */
#define MOVES_MAX "2000"
#define NULL_ID "0000000000000000000000000000000000000000"
#define NAMED_MAX 4
/* Longer operands go to a file. */
#define OPERANDS_MAX 400

void held_report_add_operands(struct buf *out, const char *state, const char *name)
{
    struct error ignored;
    AUTO_FREE char *default_state = state_find(NULL, &ignored);
    AUTO_FREE char *real = default_state ? realpath(default_state, NULL) : NULL;

    buf_add_text(out, name);
    if ((default_state && strcmp(default_state, state) == 0) || (real && strcmp(real, state) == 0))
        return;
    buf_add_text(out, " --state ");
    text_add_shell(out, span_of(state));
}

static void add_apply_command(struct buf *command, const char *state, const char *name,
                              bool is_guarded)
{
    buf_add_text(command, "postern workspace apply ");
    held_report_add_operands(command, state, name);
    buf_add_text(command, is_guarded ? " --guarded" : "");
}

void held_report_advise(const char *state, const char *name)
{
    const struct changes_options options = {0};
    struct error ignored;
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_READ, &ignored);
    AUTO_CHANGES struct changes changes = {0};
    AUTO_BUF struct buf operands = {0};
    AUTO_BUF struct buf command = {0};

    /* Advise --guarded only if it is needed, or users will learn to type it without thought. */
    add_apply_command(&command, state, name,
                      copy && changes_compare(&changes, copy, &options, &ignored) &&
                          changes_count_guarded(&changes));
    held_report_add_operands(&operands, state, name);
    log_line("to see these changes: postern workspace diff %s", buf_text(&operands));
    log_line("to apply them: %s", buf_text(&command));
}

/* A file with a held change, and the moves of HEAD that changed it since the run began. */
struct held_file {
    const struct change *change;
    size_t moves;
    struct span commit;            /* the last of them, if that made a commit */
    struct span first_id, last_id; /* the blob before the first move, and after the last */
};

/* The held files of one repository. */
struct held_files {
    struct repository repository;
    struct table by_name;
};

static void clear_held_files(void *files)
{
    table_free(&((struct held_files *)files)->by_name, mem_free);
}

/*
 * Adds a line "NEW OLD" for each move, newest first, and puts the commits that were made into
 * `made`. The reflog shows an amended commit too, which the history does not.
 */
static bool list_moves(const struct repository *repository, uint64_t began, struct buf *moves,
                       struct strlist *made)
{
    AUTO_BUF struct buf out = {0};

    REQUIRE(GIT_QUERY(repository, &out, "log", "--walk-reflogs", "--no-show-signature",
                      "--date=unix", "--format=%H %gd %gs", "-n", MOVES_MAX, "HEAD", "--"));
    for (struct span rest = buf_span(&out); rest.len;) {
        struct span line = span_take_until(&rest, '\n'), next = rest;
        struct span id = span_take_until(&line, ' '), before = span_take_until(&next, ' ');
        uint64_t time;
        span_take_until(&line, '{');
        if (!span_to_number(span_take_until(&line, '}'), UINT64_MAX, &time) || time < began ||
            !before.len)
            break;
        buf_printf(moves, "%.*s %.*s\n", SPAN_ARGS(id), SPAN_ARGS(before));
        /* A commit in the same second as the start may be from before the run. */
        if (time > began && span_starts_with(line, SPAN(" commit")))
            strlist_take(made, span_dup(id));
    }
    return true;
}

/* git-diff-tree(1): each commit, and then ":MODE MODE OLD NEW STATUS\0PATH\0" for its changes. */
static void follow_moves(struct held_files *files, struct span diff, const struct strlist *made)
{
    for (struct span commit = {0}; diff.len;) {
        struct span line = span_take_until(&diff, 0);
        if (!span_starts_with(line, SPAN(":"))) {
            AUTO_FREE char *id = span_dup(line);
            commit = strlist_has(made, id) ? line : SPAN("");
            continue;
        }
        struct held_file *file = table_get(&files->by_name, span_take_until(&diff, 0));
        if (!file)
            continue;
        span_take_until(&line, ' ');
        span_take_until(&line, ' ');
        file->first_id = span_take_until(&line, ' ');
        if (file->moves++ == 0) {
            file->commit = commit;
            file->last_id = span_take_until(&line, ' ');
        }
    }
}

/* Whether HEAD had the agent's version during the run, and a commit restored the user's. */
static bool is_undone(const struct repository *repository, const struct held_file *file)
{
    AUTO_BUF struct buf id = {0};

    REQUIRE(file->moves > 1 && file->commit.len);
    if (!file->change->host.mode)
        return span_starts_with(file->last_id, SPAN(NULL_ID));
    /* The user's file may have had an edit when the run began. */
    return span_equal(file->first_id, file->last_id) ||
           (S_ISREG(file->change->host.mode) &&
            GIT_QUERY(repository, &id, "hash-object", "--", file->change->path) &&
            span_equal(span_trim(buf_span(&id)), file->last_id));
}

/* Adds operands with which `git add` and `git commit` take exactly these untrusted paths. */
static void add_pathspecs(struct buf *operands, const struct copy *copy, const char *directory,
                          const struct strlist *paths, size_t number)
{
    AUTO_BUF struct buf list = {0};
    struct error why;
    bool is_plain = true;

    buf_add_text(operands, "--");
    for (size_t i = 0; i < paths->count; i++) {
        AUTO_FREE char *path = path_relative(directory, paths->items[i]);
        is_plain &= path_is_plain(path);
        buf_printf(operands, " %s", path);
        buf_printf(&list, ":(literal)%s%c", paths->items[i], 0);
    }
    if (is_plain && buf_len(operands) <= OPERANDS_MAX)
        return;
    AUTO_FREE char *file = mem_format("%s/undone-%zu", copy->directory, number);
    if (!file_replace(file, buf_span(&list), 0600, &why))
        log_line("warning: %s", why.text);
    buf_clear(operands);
    buf_add_text(operands, "--pathspec-file-nul --pathspec-from-file=");
    text_add_shell(operands, span_of(file));
}

static void log_undone(const struct copy *copy, const struct strlist *commits,
                       const struct strlist *paths)
{
    AUTO_BUF struct buf ids = {0};
    AUTO_BUF struct buf names = {0};
    AUTO_STRLIST struct strlist relative = {0};

    for (size_t i = 0; i < paths->count; i++)
        strlist_take(&relative, path_relative(copy->workspace, paths->items[i]));
    path_list_format(&names, &relative, NAMED_MAX, NAMED_MAX - 1);
    path_list_format(&ids, commits, SIZE_MAX, 0);
    log_line("warning: commit%s %s undid the agent's change to %s: git outside the sandbox still "
             "had your old version, as the change was held",
             commits->count > 1 ? "s" : "", buf_text(&ids), buf_text(&names));
}

static void log_restoring_command(const struct copy *copy, const struct repository *repository,
                                  const struct strlist *paths, bool is_guarded, size_t number)
{
    AUTO_REPOSITORY struct repository own = {0};
    AUTO_BUF struct buf apply = {0};
    AUTO_BUF struct buf git = {0};
    AUTO_BUF struct buf operands = {0};
    bool is_own = repository_find(&own, copy->workspace) && !strcmp(own.top, repository->top);
    AUTO_FREE char *top = path_relative(copy->workspace, repository->top);

    add_apply_command(&apply, copy->state, copy->name, is_guarded);
    buf_add_text(&git, is_own ? "git" : "git -C ");
    if (!is_own)
        text_add_shell(&git, span_of(top));
    add_pathspecs(&operands, copy, is_own ? copy->workspace : repository->top, paths, number);
    log_line("to restore it%s: %s && %s add -f %s && %s commit -m 'Restore undone changes' %s",
             is_guarded ? ", once you have read the diff" : "", buf_text(&apply), buf_text(&git),
             buf_text(&operands), buf_text(&git), buf_text(&operands));
}

static void report_repository(const struct changes *changes, struct held_files *files,
                              size_t number)
{
    const struct repository *repository = &files->repository;
    AUTO_BUF struct buf moves = {0};
    AUTO_BUF struct buf diff = {0};
    AUTO_STRLIST struct strlist made = {0};
    AUTO_STRLIST struct strlist commits = {0};
    AUTO_STRLIST struct strlist paths = {0};
    struct error why;
    bool is_guarded = false;

    /* A repository with no commit has no reflog. */
    if (!list_moves(repository, held_changes_start(changes->copy) / VERSION_SECOND, &moves,
                    &made) ||
        !made.count)
        return;
    if (!git_run(&(struct git_call){repository,
                                    GIT_LIST("diff-tree", "--stdin", "-r", "-z", "--no-renames"),
                                    .input = buf_span(&moves)},
                 &diff, &why))
        log_line("warning: cannot tell whether a commit undid a held change: %s", why.text);
    follow_moves(files, buf_span(&diff), &made);
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        struct span name = span_skip(span_of(change->path), strlen(repository->top) + 1);
        const struct held_file *file = table_get(&files->by_name, name);
        if (!file || file->change != change || !is_undone(repository, file))
            continue;
        strlist_add_once(&commits, span_head(file->commit, SHORT_ID));
        STRLIST_ADD(&paths, change->path);
        is_guarded |= change->is_guarded;
    }
    if (!paths.count)
        return;
    log_undone(changes->copy, &commits, &paths);
    log_restoring_command(changes->copy, repository, &paths, is_guarded, number);
}

/* The nearest directory above the change that the host has. */
static const char *find_host_parent(const struct change_list *list, size_t index)
{
    do
        index = list->items[index].parent;
    while (!S_ISDIR(list->items[index].host.mode) && list->items[index].parent != index);
    return list->items[index].path;
}

void held_report_undone(const char *state, const char *name)
{
    const struct changes_options options = {0};
    struct error ignored;
    AUTO_COPY struct copy *copy = copy_open(state, name, COPY_READ, &ignored);
    AUTO_CHANGES struct changes changes = {0};
    AUTO_REPOSITORY_CACHE struct repository_cache cache = {sizeof(struct held_files),
                                                           clear_held_files};
    struct table_cursor cursor = {0};
    size_t number = 0;

    if (!copy || !git_is_installed() || !changes_compare(&changes, copy, &options, &ignored))
        return;
    for (size_t i = 0; i < changes.list.count; i++) {
        const struct change *change = &changes.list.items[i];
        bool is_file = version_has_contents(&change->host) || version_has_contents(&change->copy);
        struct held_files *files =
            is_file && change_is_applicable(change) && !change->is_conflict
                ? repository_cache_find(&cache, find_host_parent(&changes.list, i))
                : NULL;
        if (!files)
            continue;
        struct held_file *file = NEW(struct held_file);
        file->change = change;
        table_put(&files->by_name, span_of(change->path + strlen(files->repository.top) + 1), file);
    }
    for (struct held_files *files; (files = table_next(&cache.by_top, &cursor));)
        report_repository(&changes, files, ++number);
}
