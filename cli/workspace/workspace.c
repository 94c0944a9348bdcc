/* postern workspace: private copies, and the held changes of live runs. */
#include <stdlib.h>
#include <unistd.h>

#include "cli/cmdline/document.h"
#include "cli/workspace/prompt.h"
#include "cli/workspace/review.h"
#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "common/writable.h"
#include "sandbox/files/path.h"
#include "sandbox/workspace/copy/apply.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/hidden/skip_worktree.h"

static enum status status_of(bool is_good)
{
    return is_good ? STATUS_GOOD : STATUS_FAILED;
}

static char *find_here(struct error *err)
{
    char *here = getcwd(NULL, 0);
    if (!here)
        error_format_errno(err, "cannot find the working directory");
    return here;
}

/*
 * The latest copy of the nearest directory, at or above this one, that has any. A copy that was
 * made of the whole home directory is thus not taken for a project's.
 */
static char *find_latest(const char *state, bool is_for_undo, struct error *err)
{
    AUTO_FREE char *here = find_here(err);
    AUTO_STRLIST struct strlist names = {0};
    const char *latest = NULL;
    size_t latest_top = 0;
    size_t latest_bottom = 0;
    uint64_t time = 0;

    if (!here || !copy_list(state, &names, err))
        return NULL;
    for (size_t i = 0; i < names.count; i++) {
        /* P8: an unreadable copy may be the latest, so an older one must not be taken for it. */
        AUTO_COPY struct copy *copy = copy_open(state, names.items[i], COPY_PEEK, err);
        if (!copy)
            return NULL;
        /* A run that is still live may end with no held changes. */
        if (copy->kind == COPY_HELD && copy_is_busy(copy))
            continue;
        /* A copy counts as one of each directory from its root down to where it was started. */
        size_t top = strlen(copy->roots.items[0]);
        size_t bottom = path_is_within(here, copy->workspace) ? strlen(copy->workspace) : top;
        uint64_t used =
            is_for_undo ? journal_time(copy, journal_count(copy)) : (uint64_t)copy->used;
        if (path_is_within(here, copy->roots.items[0]) &&
            (top > latest_bottom || (bottom >= latest_top && used > time))) {
            latest = names.items[i];
            latest_top = top;
            latest_bottom = bottom;
            time = used;
        }
    }
    if (latest)
        return mem_strdup(latest);
    error_format(err,
                 "%s has no copy and no held changes; name one from `postern workspace list`, "
                 "or make one with `postern run --workspace copy`",
                 here);
    return NULL;
}

/* A NULL name means the latest for this directory. */
static struct copy *open_copy(const struct arguments *arguments, const char *name,
                              enum copy_access access, struct error *err)
{
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    if (!state)
        return NULL;
    writable_use_state(state);
    bool is_for_undo = strcmp(arguments->command->name, "workspace undo") == 0;
    AUTO_FREE char *chosen = name ? mem_strdup(name) : find_latest(state, is_for_undo, err);
    return chosen ? copy_open(state, chosen, access, err) : NULL;
}

static const char *operand(const struct arguments *arguments, size_t index)
{
    return index < arguments->operand_count ? arguments->operands[index] : NULL;
}

/* No link in the workspace is resolved, since the copy may have a directory in its place. */
static char *resolve_path(const struct copy *copy, const char *here, const char *given)
{
    char *path = mem_strdup(given[0] == '/'                          ? "/"
                            : path_is_within_any(here, &copy->roots) ? here
                                                                     : copy->roots.items[0]);

    for (struct span rest = span_of(given); rest.len;) {
        path_step(&path, span_take_until(&rest, '/'));
        char *real = path_is_within_any(path, &copy->roots) ? NULL : realpath(path, NULL);
        if (real) {
            mem_free(path);
            path = real;
        }
    }
    return path;
}

/* For "[NAME] [PATH]...": the first operand is a name if there is such a copy. */
static struct copy *open_with_paths(const struct arguments *arguments, enum copy_access access,
                                    struct strlist *paths, struct error *err)
{
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    AUTO_FREE char *here = state ? find_here(err) : NULL;
    AUTO_STRLIST struct strlist names = {0};

    if (!here || !copy_list(state, &names, err))
        return NULL;
    bool is_named = arguments->operand_count && strlist_has(&names, arguments->operands[0]);
    AUTO_COPY struct copy *copy =
        open_copy(arguments, is_named ? operand(arguments, 0) : NULL, access, err);
    for (size_t i = is_named; copy && i < arguments->operand_count; i++) {
        /* P8: an unset shell variable must not select everything. */
        if (!arguments->operands[i][0]) {
            error_format(err,
                         "a NAME or PATH is empty; leave it out to mean all of the latest copy");
            return NULL;
        }
        strlist_take(paths, resolve_path(copy, here, arguments->operands[i]));
    }
    return TAKE(copy);
}

static enum status run_diff(const struct arguments *arguments, struct error *err)
{
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_COPY struct copy *copy = open_with_paths(arguments, COPY_READ, &paths, err);
    const struct changes_options options = {.paths = paths};
    enum review_detail detail = arguments_has(arguments, "stat") ? REVIEW_PATHS : REVIEW_PATCH;
    return status_of(copy && review_diff(copy, &options, detail, stdout, err));
}

static enum status run_apply(const struct arguments *arguments, struct error *err)
{
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_COPY struct copy *copy = open_with_paths(arguments, COPY_WRITE, &paths, err);
    const struct changes_options options = {
        .paths = paths,
        .takes_guarded = arguments_has(arguments, "guarded"),
        .takes_conflicts = arguments_has(arguments, "force"),
    };
    return status_of(copy && review_apply(copy, &options, stdout, err));
}

static enum status run_undo(const struct arguments *arguments, struct error *err)
{
    AUTO_COPY struct copy *copy = open_copy(arguments, operand(arguments, 0), COPY_WRITE, err);
    return status_of(copy && review_undo(copy, arguments_has(arguments, "force"), stdout, err));
}

static void add_loss(struct buf *losses, const char *text)
{
    buf_printf(losses, "%s%s", buf_len(losses) ? " and " : "", text);
}

/*
 * Describes the data that only the copy has, as "its unapplied changes (1 added) and the backups
 * ...".
 */
static void describe_losses(struct copy *copy, struct buf *losses)
{
    AUTO_BUF struct buf summary = {0};
    struct error ignored;

    if (!changes_summary(copy, &summary, &ignored))
        add_loss(losses, "changes that cannot be compared");
    else if (buf_len(&summary))
        buf_printf(losses, "its unapplied changes (%s)", buf_text(&summary));
    if (copy->snapshots.count)
        add_loss(losses, "its snapshots");
    if (journal_count(copy) > journal_is_unfinished(copy))
        add_loss(losses, "the backups that undo needs");
}

static bool discard_paths(const struct arguments *arguments, struct error *err)
{
    /* NAME is required, or a mistyped one would pass for a PATH of the latest copy. */
    AUTO_COPY struct copy *named = open_copy(arguments, operand(arguments, 0), COPY_PEEK, err);
    AUTO_STRLIST struct strlist paths = {0};
    AUTO_COPY struct copy *copy =
        named ? open_with_paths(arguments, COPY_WRITE, &paths, err) : NULL;
    const struct changes_options options = {.paths = paths};

    TRY(copy);
    AUTO_FREE char *question = mem_format("Discard the changes that %s has there?", copy->name);
    if (prompt_is_possible() && !prompt_confirm(question))
        return FAIL(err, "nothing was discarded");
    return review_drop(copy, &options, stdout, err);
}

static enum status run_discard(const struct arguments *arguments, struct error *err)
{
    if (arguments->operand_count > 1)
        return status_of(discard_paths(arguments, err));

    AUTO_COPY struct copy *copy = open_copy(arguments, operand(arguments, 0), COPY_WRITE, err);
    AUTO_BUF struct buf losses = {0};

    if (!copy)
        return STATUS_FAILED;
    describe_losses(copy, &losses);
    AUTO_FREE char *question = mem_format("Discard %s, with %s?", copy->name, buf_text(&losses));
    if (buf_len(&losses) && prompt_is_possible() && !prompt_confirm(question))
        return FAIL_STATUS(STATUS_FAILED, err, "%s was not discarded", copy->name);

    /* P8: an interrupted apply has the only version of the files that it has replaced. */
    AUTO_FD int lock = apply_lock(copy, err);
    if (lock < 0 || !apply_recover(copy, err) || !copy_discard(copy, err))
        return STATUS_FAILED;
    skip_worktree_update(copy->state);
    printf("Discarded %s%s%s.\n", copy->name, buf_len(&losses) ? ", with " : "", buf_text(&losses));
    return STATUS_GOOD;
}

static enum status run_snapshot(const struct arguments *arguments, struct error *err)
{
    AUTO_COPY struct copy *copy = open_copy(arguments, operand(arguments, 0), COPY_WRITE, err);
    AUTO_FREE char *label = NULL;

    if (!copy || !changes_snapshot(copy, operand(arguments, 1), &label, err))
        return STATUS_FAILED;
    printf("%s@%s\n", copy->name, label);
    return STATUS_GOOD;
}

static enum status run_fork(const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *name = mem_strdup(operand(arguments, 0));
    char *label = strchr(name, '@');
    const char *fork = operand(arguments, 1);

    if (label)
        *label++ = 0;
    AUTO_COPY struct copy *copy = open_copy(arguments, name, COPY_WRITE, err);
    if (!copy || !changes_fork(copy, label, fork, err))
        return STATUS_FAILED;
    printf("Forked %s. To run in it: postern run --workspace copy --copy %s -- COMMAND\n", fork,
           fork);
    fflush(stdout);
    if (label && journal_time(copy, journal_count(copy)) > copy_snapshot_time(copy, label))
        log_line("%s was applied after that snapshot, and the fork shows that work in files that "
                 "the snapshot did not change; to leave it out, run `postern workspace undo %s`",
                 copy->name, copy->name);
    return STATUS_GOOD;
}

static json_t *describe(const struct copy *peeked)
{
    AUTO_BUF struct buf summary = {0};
    json_t *labels = json_array();
    struct error err;
    const char *state = copy_is_busy(peeked)            ? "running"
                        : journal_is_unfinished(peeked) ? "interrupted"
                                                        : NULL;
    if (!state) {
        AUTO_COPY struct copy *copy = copy_open(peeked->state, peeked->name, COPY_READ, &err);
        const struct changes_options options = {.takes_guarded = peeked->kind == COPY_HELD};
        AUTO_CHANGES struct changes changes = {0};
        if (!copy || !changes_compare(&changes, copy, &options, &err)) {
            buf_add_text(&summary, err.text);
            state = "unreadable";
        } else {
            changes_count_all(&changes, &summary);
            state = changes_are_pending(&changes) ? "changed"
                    : journal_count(copy)         ? "applied"
                                                  : "unchanged";
        }
    }
    for (size_t i = 0; i < peeked->snapshots.count; i++) {
        struct span line = span_of(peeked->snapshots.items[i]);
        json_array_append_new(labels, json_escaped(span_take_until(&line, ' ')));
    }
    return json_pack("{ss ss ss so so so so}", "name", peeked->name, "kind",
                     peeked->kind == COPY_HELD ? "held" : "copy", "state", state, "used_at",
                     json_time(peeked->used), "directory", json_escaped(span_of(peeked->workspace)),
                     "changes", json_escaped(buf_span(&summary)), "snapshots", labels);
}

static enum status run_list(const struct arguments *arguments, struct error *err)
{
    static const struct document_column columns[] = {
        {"NAME", "name"},           {"KIND", "kind"},
        {"STATE", "state"},         {"USED", "used_at"},
        {"SNAPSHOTS", "snapshots"}, {"DIRECTORY", "directory"},
        {"CHANGES", "changes"},     {0}};
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    AUTO_STRLIST struct strlist names = {0};
    json_auto_t *copies = json_array();

    if (!state || !copy_list(state, &names, err))
        return STATUS_FAILED;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_COPY struct copy *copy = copy_open(state, names.items[i], COPY_PEEK, err);
        if (copy)
            json_array_append_new(copies, describe(copy));
    }
    if (arguments_has(arguments, "json"))
        document_print(copies, 0);
    else
        document_print_table(copies, columns);
    return status_of(json_array_size(copies) == names.count);
}

#define LATEST "With no NAME it means the latest copy, or held changes, of this directory."

const struct command command_workspace_list = {
    .name = "workspace list",
    .summary = "List private copies and held changes",
    .takes_json = true,
    .run = run_list,
};

const struct command command_workspace_diff = {
    .name = "workspace diff",
    .operands = "[NAME] [PATH]...",
    .summary = "Show what applying a copy would change",
    .details = LATEST,
    .flags = (const struct flag[]){{"stat", NULL, "Print one line for each path"}, {0}},
    .run = run_diff,
};

const struct command command_workspace_apply = {
    .name = "workspace apply",
    .operands = "[NAME] [PATH]...",
    .summary = "Make a copy's changes in your own directory",
    .details = LATEST "\nIf you changed one of the paths too, nothing is changed.",
    .flags =
        (const struct flag[]){
            {"guarded", NULL, "Also take files that git, an editor or an agent would run"},
            {"force", NULL, "Replace files that you changed too; undo brings yours back"},
            {0},
        },
    .run = run_apply,
};

const struct command command_workspace_undo = {
    .name = "workspace undo",
    .operands = "[NAME]",
    .summary = "Take back the last apply",
    .details = "With no NAME it means the copy of this directory that was applied last.",
    .flags =
        (const struct flag[]){
            {"force", NULL, "Also undo files that you changed since; your versions are kept"}, {0}},
    .run = run_undo,
};

const struct command command_workspace_discard = {
    .name = "workspace discard",
    .operands = "[NAME [PATH]...]",
    .summary = "Delete a copy, with its snapshots and what undo needs",
    .details = LATEST "\nWith PATHs it drops only the copy's changes at and under them."
                      "\nOn a terminal it asks first, if anything would be lost.",
    .run = run_discard,
};

const struct command command_workspace_snapshot = {
    .name = "workspace snapshot",
    .operands = "NAME [LABEL]",
    .summary = "Keep a copy's present state, to fork from later",
    .run = run_snapshot,
};

const struct command command_workspace_fork = {
    .name = "workspace fork",
    .operands = "NAME[@LABEL] NEW",
    .summary = "Start a new copy from a copy or its snapshot",
    .run = run_fork,
};
