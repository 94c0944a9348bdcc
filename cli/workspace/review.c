#include "cli/workspace/review.h"

#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>

#include "cli/workspace/diff.h"
#include "common/log.h"
#include "common/text.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/workspace/copy/apply.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/held_report.h"
#include "sandbox/workspace/copy/merged.h"
#include "sandbox/workspace/hidden/skip_worktree.h"

/* A larger file is named, and not shown. */
#define SHOWN_MAX (16 * MIB)
/* git takes a file for binary by a NUL this near its start. */
#define BINARY_TEST_LENGTH 8000
/* How many paths of one kind a message names. */
#define NAMED_MAX 50

/* In double quotes with C's escapes if it needs them, as in git. */
static char *quote_path(const char *prefix, const char *path)
{
    AUTO_BUF struct buf name = {0};
    bool is_quoted = false;

    for (struct span rest = span_of(path); rest.len;) {
        unsigned long code;
        struct span character = text_take_character(&rest, &code);
        if (code == '"' || code == '\\') {
            buf_printf(&name, "\\%c", (char)code);
        } else if (text_is_visible(code)) {
            buf_add(&name, character);
            continue;
        } else {
            for (size_t i = 0; i < character.len; i++)
                buf_printf(&name, "\\%03o", (unsigned char)character.ptr[i]);
        }
        is_quoted = true;
    }
    return mem_format(is_quoted ? "\"%s%s\"" : "%s%s", prefix, buf_text(&name));
}

/* A patch's paths start at the first root, so that `git apply` takes it. */
static char *patch_path(const struct copy *copy, const char *prefix, const char *path)
{
    return quote_path(prefix, path_below(copy->roots.items[0], path));
}

/* Any other path is shown as the user would give it for a PATH. */
static char *shown_path(const struct copy *copy, const char *path)
{
    AUTO_FREE char *here = getcwd(NULL, 0);
    if (!here || !path_is_within_any(here, &copy->roots))
        return patch_path(copy, "", path);
    AUTO_FREE char *relative = path_relative(here, path);
    return quote_path("", relative);
}

static const char *verb(const struct change *change)
{
    return !change->copy.mode ? "deleted" : change->host.mode ? "modified" : "added";
}

/* Why a plain `apply` would not make the change, or NULL. */
static const char *obstacle(const struct change *change)
{
    if (change->is_hidden)
        return "hidden: never applied";
    if (change->is_dropped)
        return "special file or overlong path: never applied";
    if (change->is_blocked)
        return "conflict: the directory has files that stay";
    if (change->is_conflict && change->base.mode && !change->host.mode)
        return change->is_guarded ? "guarded; conflict: you removed or renamed it"
                                  : "conflict: you removed or renamed it";
    if (change->is_conflict)
        return change->is_guarded ? "guarded; conflict: you changed it too"
                                  : "conflict: you changed it too";
    return !change->is_guarded ? NULL : change->is_taken ? "guarded" : "guarded: needs --guarded";
}

/* One side of a patch. */
struct patch_side {
    mode_t mode; /* 0 unless it is a file or link */
    struct buf text;
    const char *omitted_as; /* "Large", "Binary" or "Unreadable" if its text is not shown */
};

static void free_side(struct patch_side *side)
{
    buf_free(&side->text);
}

static void read_side(struct patch_side *side, const struct version *version, const char *path)
{
    struct error ignored;

    if (!version_has_contents(version))
        return;
    if (S_ISLNK(version->mode)) {
        tree_read_link(AT_FDCWD, path, &side->text);
        side->mode = S_IFLNK;
        return;
    }
    side->mode = version->mode & (S_IFMT | ACCESSPERMS);
    AUTO_FD int fd = tree_open(AT_FDCWD, path, O_RDONLY);
    if (version->size > SHOWN_MAX)
        side->omitted_as = "Large";
    else if (fd < 0 || !file_read_fd(fd, SHOWN_MAX, &side->text, &ignored))
        side->omitted_as = "Unreadable";
    else if (span_contains(span_head(buf_span(&side->text), BINARY_TEST_LENGTH), 0))
        side->omitted_as = "Binary";
}

static void print_patch(const struct copy *copy, const char *path, const struct patch_side *old,
                        const struct patch_side *new, FILE *out)
{
    AUTO_FREE char *a = patch_path(copy, "a/", path);
    AUTO_FREE char *b = patch_path(copy, "b/", path);
    const char *from = old->mode ? a : "/dev/null";
    const char *to = new->mode ? b : "/dev/null";

    fprintf(out, "diff --git %s %s\n", a, b);
    if (!old->mode)
        fprintf(out, "new file mode %06o\n", new->mode);
    else if (!new->mode)
        fprintf(out, "deleted file mode %06o\n", old->mode);
    else if (old->mode != new->mode)
        fprintf(out, "old mode %06o\nnew mode %06o\n", old->mode, new->mode);

    if (old->omitted_as || new->omitted_as) {
        fprintf(out, "%s files %s and %s differ\n",
                new->omitted_as ? new->omitted_as : old->omitted_as, from, to);
    } else if (!span_equal(buf_span(&old->text), buf_span(&new->text))) {
        /* A tab ends a name that has a space. */
        fprintf(out, "--- %s%s\n+++ %s%s\n", from, strchr(from, ' ') ? "\t" : "", to,
                strchr(to, ' ') ? "\t" : "");
        diff_texts(buf_span(&old->text), buf_span(&new->text), out);
    }
}

static void add_details(struct buf *line, const struct change *change, const struct patch_side *old,
                        const struct patch_side *new)
{
    mode_t before = change->host.mode;
    mode_t after = change->copy.mode;

    if (before && after && (before & S_IFMT) != (after & S_IFMT))
        buf_printf(line, "  becomes a %s",
                   S_ISDIR(after)   ? "directory"
                   : S_ISLNK(after) ? "link"
                                    : "file");
    else if (before && after && (before ^ after) & ACCESSPERMS)
        buf_printf(line, "  mode %03o to %03o", before & ACCESSPERMS, after & ACCESSPERMS);

    if (old->omitted_as || new->omitted_as) {
        buf_printf(line, "  %" PRIu64 " to %" PRIu64 " bytes", old->mode ? change->host.size : 0,
                   new->mode ? change->copy.size : 0);
        return;
    }
    struct diff_counts counts = diff_texts(buf_span(&old->text), buf_span(&new->text), NULL);
    if (counts.added || counts.removed)
        buf_printf(line, "  +%zu -%zu", counts.added, counts.removed);
}

/* Puts the version that both sides began with in place of the user's, if git has it. */
static bool use_base(struct patch_side *old, const struct change *change)
{
    AUTO_BUF struct buf text = {0};

    REQUIRE(change->base.size <= SHOWN_MAX && merged_read_base(change, &text) &&
            !span_contains(span_head(buf_span(&text), BINARY_TEST_LENGTH), 0));
    buf_clear(&old->text);
    buf_add(&old->text, buf_span(&text));
    old->mode = change->base.mode & (S_IFMT | ACCESSPERMS);
    return true;
}

static void print_change(const struct copy *copy, const struct change *change, bool is_stat,
                         FILE *out)
{
    static const struct patch_side nothing;
    AUTO(free_side) struct patch_side old = {0};
    AUTO(free_side) struct patch_side new = {0};
    AUTO_FREE char *name = shown_path(copy, change->path);
    AUTO_BUF struct buf line = {0};
    bool is_directory = S_ISDIR(change->copy.mode ? change->copy.mode : change->host.mode);

    /* P1: the host's side of a hidden file is a secret. */
    if (change_is_applicable(change)) {
        read_side(&old, &change->host, change->path);
        read_side(&new, &change->copy, change->source);
    }
    bool has_both = change->is_conflict && old.mode && !old.omitted_as;
    bool is_from_base = has_both && use_base(&old, change);
    if (is_stat || obstacle(change) || is_directory || S_ISDIR(change->host.mode)) {
        buf_printf(&line, is_stat ? "%-8s  %s%s" : "# %s %s%s", verb(change), name,
                   is_directory ? "/" : "");
        if (change_is_applicable(change))
            add_details(&line, change, &old, &new);
        if (obstacle(change))
            buf_printf(&line, "  (%s)", obstacle(change));
        fprintf(out, "%s\n", buf_text(&line));
    }
    if (is_stat)
        return;
    if (has_both)
        fputs(is_from_base
                  ? "# This is the agent's change alone. `apply --force` would also drop yours.\n"
                  : "# This goes from your version to the agent's, so it also takes back your "
                    "change.\n",
              out);
    if (old.mode && new.mode && (old.mode ^ new.mode) & S_IFMT) {
        print_patch(copy, change->path, &old, &nothing, out);
        print_patch(copy, change->path, &nothing, &new, out);
    } else if (old.mode || new.mode) {
        print_patch(copy, change->path, &old, &new, out);
    }
}

static void print_git(const struct changes *changes, bool is_brief, FILE *out)
{
    AUTO_BUF struct buf text = {0};
    if (changes->commits)
        commits_describe(changes->commits, is_brief, &text);
    fputs(buf_text(&text), out);
}

/* A PATH that is mistyped must not pass for one without changes. */
static bool check_paths(const struct changes *changes, const struct changes_options *options,
                        struct error *err)
{
    for (size_t i = 0; i < options->paths.count; i++) {
        const char *path = options->paths.items[i];
        bool is_known = path_is_within_any(path, &changes->copy->roots) && version_at(path).mode;
        for (size_t at = 0; !is_known && at < changes->list.count; at++)
            is_known = path_is_within(changes->list.items[at].path, path);
        if (!is_known)
            return FAIL(err,
                        "%s is not in the copy %s, nor the name of a copy; see `postern workspace "
                        "list` and `postern workspace diff --stat`",
                        path, changes->copy->name);
    }
    return true;
}

bool review_diff(const struct copy *copy, const struct changes_options *options,
                 enum review_detail detail, FILE *out, struct error *err)
{
    bool is_stat = detail != REVIEW_PATCH;
    AUTO_CHANGES struct changes changes = {0};
    AUTO_BUF struct buf totals = {0};

    TRY(changes_compare(&changes, copy, options, err) && check_paths(&changes, options, err));
    print_git(&changes, is_stat, out);
    AUTO_FREE size_t *lines = detail == REVIEW_GROUPS ? changes_group(&changes) : NULL;
    for (size_t i = 0; i < changes.list.count && !ferror(out); i++) {
        const struct change *change = &changes.list.items[i];
        size_t count = lines ? lines[i] : change_is_listed(change);
        AUTO_FREE char *name = count > 1 ? shown_path(copy, change->path) : NULL;
        if (name)
            fprintf(out, "%-8s  %s/  %zu files\n", verb(change), name, count);
        else if (count)
            print_change(copy, change, is_stat, out);
    }
    changes_count_all(&changes, &totals);
    if (is_stat)
        fprintf(out, "%s: %s\n", copy->name, buf_len(&totals) ? buf_text(&totals) : "no changes");
    return true;
}

/* Names each change that `matches`, with its obstacle, and gives their number. */
static size_t log_changes(const struct changes *changes, const char *label,
                          bool (*matches)(const struct change *))
{
    size_t count = 0;
    for (size_t i = 0; i < changes->list.count; i++)
        count += matches(&changes->list.items[i]);
    size_t named = count > NAMED_MAX + 1 ? NAMED_MAX : count;

    for (size_t i = 0, seen = 0; seen < named; i++) {
        const struct change *change = &changes->list.items[i];
        if (!matches(change))
            continue;
        seen++;
        AUTO_FREE char *name = shown_path(changes->copy, change->path);
        log_line("%s%s (%s)", label, name, obstacle(change));
    }
    if (named < count)
        log_line("and %zu more; see `postern workspace diff %s --stat`", count - named,
                 changes->copy->name);
    return count;
}

static bool is_taken_conflict(const struct change *change)
{
    return change->is_taken && change->is_conflict;
}

static bool is_blocked(const struct change *change)
{
    return change->is_blocked;
}

static bool is_left_guarded(const struct change *change)
{
    return change_is_listed(change) && change_is_applicable(change) && change->is_guarded &&
           !change->is_taken;
}

static bool is_refused(const struct change *change)
{
    return change_is_listed(change) && !change_is_applicable(change);
}

static void log_conflict_fixes(const struct changes *changes)
{
    AUTO_BUF struct buf operands = {0};

    held_report_add_operands(&operands, changes->copy->state, changes->copy->name);
    if (changes->git.commits)
        log_line("to merge with git, run `postern workspace apply %s .git`, and then the command "
                 "that it prints",
                 buf_text(&operands));
    log_line("to keep your version, after any merge by hand: postern workspace discard %s PATH...",
             buf_text(&operands));
}

static bool check_conflicts(const struct changes *changes, const struct changes_options *options,
                            struct error *err)
{
    size_t count =
        log_changes(changes, "", options->takes_conflicts ? is_blocked : is_taken_conflict);
    struct span rest = changes->git.conflicts ? buf_span(&changes->commits->conflicts) : SPAN("");

    while (rest.len) {
        struct span line = span_take_until(&rest, '\n');
        log_line("%.*s", SPAN_ARGS(line));
    }
    if (count)
        log_conflict_fixes(changes);
    bool can_force = count && !options->takes_conflicts;
    count += changes->git.conflicts;
    return count == 0 ||
           FAIL(err, "nothing was applied, because of %zu conflict%s; name the PATHs to apply%s",
                count, count == 1 ? "" : "s",
                can_force ? ", or give --force to replace your versions with the copy's" : "");
}

bool review_apply(const struct copy *copy, const struct changes_options *options, FILE *out,
                  struct error *err)
{
    AUTO_FD int lock = apply_lock(copy, err);
    AUTO_CHANGES struct changes changes = {0};
    AUTO_BUF struct buf totals = {0};

    TRY(lock >= 0);
    if (journal_is_unfinished(copy))
        log_line("taking back an apply of %s that was interrupted", copy->name);
    TRY(apply_recover(copy, err) && changes_compare(&changes, copy, options, err) &&
        check_paths(&changes, options, err) && check_conflicts(&changes, options, err));

    bool has_work = changes.git.changes || changes.git.commits;
    for (size_t i = 0; i < changes.list.count; i++)
        has_work |= changes.list.items[i].is_taken;
    if (has_work) {
        TRY(apply_changes(&changes, err));
        print_git(&changes, true, out);
        changes_count(&changes, &totals);
        fprintf(out, "Applied %s%s%s. To take it back: postern workspace undo %s\n", copy->name,
                buf_len(&totals) ? ": " : "", buf_text(&totals), copy->name);
    }
    fflush(out);

    log_changes(&changes, "left out ", is_refused);
    bool has_left = log_changes(&changes, "left out ", is_left_guarded) + changes.git.guarded;
    AUTO_BUF struct buf operands = {0};
    held_report_add_operands(&operands, copy->state, copy->name);
    AUTO_FREE char *advice = mem_format(
        "guarded files can run programs on this machine; read `postern workspace diff %s`, then "
        "take them with `postern workspace apply %s --guarded`",
        buf_text(&operands), buf_text(&operands));
    if (has_work && has_left)
        log_line("%s", advice);
    if (!has_work && !has_left)
        fprintf(out, "Nothing to apply from %s.\n", copy->name);
    skip_worktree_for_copy(copy, NULL);
    return has_work || !has_left || FAIL(err, "nothing was applied: %s", advice);
}

bool review_drop(const struct copy *copy, const struct changes_options *options, FILE *out,
                 struct error *err)
{
    AUTO_CHANGES struct changes changes = {0};
    size_t count = 0;

    TRY(changes_compare(&changes, copy, options, err) && check_paths(&changes, options, err) &&
        apply_drop(&changes, &count, err));
    fprintf(out, "Discarded %zu change%s from %s. Your files are unchanged.\n", count,
            count == 1 ? "" : "s", copy->name);
    fflush(out);
    skip_worktree_for_copy(copy, NULL);
    return true;
}

bool review_undo(const struct copy *copy, bool is_forced, FILE *out, struct error *err)
{
    AUTO_FD int lock = apply_lock(copy, err);
    AUTO_STRLIST struct strlist conflicts = {0};

    TRY(lock >= 0);
    if (apply_undo(copy, is_forced, &conflicts, err)) {
        fprintf(out, "Undid the last apply of %s. The copy still has those changes.\n", copy->name);
        fflush(out);
        skip_worktree_for_copy(copy, NULL);
        return true;
    }
    if (is_forced)
        return false;
    size_t named = conflicts.count > NAMED_MAX + 1 ? NAMED_MAX : conflicts.count;
    for (size_t i = 0; i < named; i++) {
        AUTO_FREE char *name = shown_path(copy, conflicts.items[i]);
        log_line("%s (conflict: you changed it after the apply)", name);
    }
    if (named < conflicts.count)
        log_line("and %zu more", conflicts.count - named);
    return false;
}
