#include "sandbox/workspace/hidden/skip_worktree.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/file.h"
#include "common/log.h"
#include "sandbox/files/tree.h"
#include "sandbox/git/git_config.h"
#include "sandbox/git/git_keys.h"
#include "sandbox/git/git_run.h"
#include "sandbox/util/path.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/hidden/tracked.h"
#include "sandbox/workspace/review/held_report.h"

#define RECORD "skip-worktree"
#define FORMAT "postern-skip-worktree 1"
#define RECORD_MAX (256 * MIB)
/* In a held copy's directory: when its run began. */
#define BEGAN "began"
/* In the directory of a run or copy: each index as it was before the agent's work. */
#define INDEXES "indexes"
/* With more paths than this, git is quicker to list them all. */
#define PATHSPECS_MAX 200
#define WRITE_TRIES 3
#define NAMED_MAX 3
#define NANOSECONDS 1000000000

/* These letters are stored. */
enum bit {
    BIT_SKIP = 'S',
    /* In a sparse checkout git sets and clears skip-worktree itself. This one does nearly as much.
     */
    BIT_ASSUME = 'A',
    /*
     * The index has no entry to put a bit on. The file is not ignored on the host either, since a
     * checkout overwrites an ignored file, with any edit of the user's.
     */
    BIT_NONE = 'N',
};

/* One owner's need for one bit. */
struct mark {
    char *owner; /* the directory of the run's record, or of the copy */
    char *top, *path;
    enum bit bit;
    bool is_copys;
    char *id;            /* for a copy: of the blob that the index had */
    struct version host; /* the user's file */

    bool is_new, is_wanted;
    bool is_deletion; /* for a new one */
    char *source;     /* for a new one: the copy's regular file, or NULL */
    bool is_revealed; /* its bit is cleared, and git sees a modification */
};

/* What git says of a path. */
struct entry {
    char *id; /* NULL if the index lacks it */
    char *mode;
    bool has_skip, has_assume, is_unmerged, is_modified, is_untracked;
    bool has_times;             /* of the file in which git last saw this content */
    bool is_behind;             /* a copy's work has moved the entry past the user's file */
    const struct mark *setting; /* a stored mark, so that the bit is ours */
    bool is_needed;
};

/* The marks of one repository. */
struct group {
    struct repository repository; /* zeroed if it is gone */
    struct mark **marks;
    size_t count;
    struct table entries;                /* by path */
    struct strlist options, environment; /* for git */
    const struct copy *copy;             /* whose marks are new, or NULL */
    bool is_sparse, is_due, has_failed;
    struct error why;
};

struct update {
    const char *state;
    const char *owner;               /* whose marks the new ones replace, or NULL */
    const struct guard_record *near; /* marks in its roots are checked against the index; or NULL */
    const struct copy *copy;         /* the owner, if that is a copy */
    struct mark **marks;
    size_t count;
    struct table groups; /* by top */
};

static void mark_free(struct mark *mark)
{
    mem_free(mark->owner);
    mem_free(mark->top);
    mem_free(mark->path);
    mem_free(mark->id);
    mem_free(mark->source);
    mem_free(mark);
}

static void entry_free(void *pointer)
{
    mem_free(((struct entry *)pointer)->id);
    mem_free(((struct entry *)pointer)->mode);
    mem_free(pointer);
}

static void group_free(void *pointer)
{
    struct group *group = pointer;
    repository_free(&group->repository);
    table_free(&group->entries, entry_free);
    strlist_free(&group->options);
    strlist_free(&group->environment);
    mem_free(group->marks);
    mem_free(group);
}

static void update_free(struct update *update)
{
    for (size_t i = 0; i < update->count; i++)
        mark_free(update->marks[i]);
    mem_free(update->marks);
    table_free(&update->groups, group_free);
}

static const char *name_of(const struct mark *mark)
{
    return mark->path + strlen(mark->top) + 1;
}

static struct entry *entry_of(const struct group *group, const struct mark *mark)
{
    return table_get(&group->entries, span_of(name_of(mark)));
}

static struct group *group_of(const struct update *update, const struct mark *mark)
{
    return table_get(&update->groups, span_of(mark->top));
}

/* The record. Each field ends with a NUL, because a path may hold any other byte. */

static bool parse_mark(struct mark *mark, struct span *rest)
{
    struct span head = span_take_until(rest, 0);
    struct span bit = span_take_until(&head, ' ');

    mark->is_copys = span_equal(span_take_until(&head, ' '), SPAN("copy"));
    mark->id = span_dup(span_take_until(&head, ' '));
    mark->owner = span_dup(span_take_until(rest, 0));
    mark->top = span_dup(span_take_until(rest, 0));
    mark->path = span_dup(span_take_until(rest, 0));
    REQUIRE(bit.len == 1 && strchr("SAN", bit.ptr[0]) && version_parse(&head, &mark->host));
    mark->bit = (enum bit)bit.ptr[0];
    return path_is_within(mark->path, mark->top) && strcmp(mark->path, mark->top) != 0;
}

static bool load(struct update *update, const char *path, struct buf *text, struct error *err)
{
    if (!file_read(path, RECORD_MAX, text, err))
        return errno == ENOENT;
    struct span rest = buf_span(text);
    bool is_known = span_equal(span_take_until(&rest, 0), SPAN(FORMAT));
    while (is_known && rest.len) {
        struct mark *mark = *APPEND(update->marks, update->count) = NEW(struct mark);
        is_known = parse_mark(mark, &rest);
    }
    return is_known ||
           FAIL(err,
                "%s is damaged or from a later Postern; upgrade Postern, or remove it and look for "
                "an S in `git ls-files -t`",
                path);
}

/* An old mark that is not wanted stays until its bit is known to be clear. */
static bool save(const struct update *update, const char *path, bool is_written, struct buf *stored,
                 struct error *err)
{
    AUTO_BUF struct buf text = {0};

    for (size_t i = 0; i < update->count; i++) {
        const struct mark *mark = update->marks[i];
        if (!mark->is_wanted &&
            (mark->is_new || (is_written && !group_of(update, mark)->has_failed)))
            continue;
        if (!buf_len(&text))
            buf_printf(&text, FORMAT "%c", 0);
        buf_printf(&text, "%c %s %s ", mark->bit, mark->is_copys ? "copy" : "run", mark->id);
        version_format(&text, &mark->host);
        buf_printf(&text, "%c%s%c%s%c%s%c", 0, mark->owner, 0, mark->top, 0, mark->path, 0);
    }
    if (span_equal(buf_span(&text), buf_span(stored)))
        return true;
    buf_clear(stored);
    buf_add(stored, buf_span(&text));
    return buf_len(&text) ? file_replace(path, buf_span(&text), 0600, err)
                          : unlink(path) == 0 || FAIL_ERRNO(err, "cannot remove %s", path);
}

/* Git. These run in a thread for each repository. */

static bool says_sparse(const char *directory, const char *name)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *path = path_join(directory, name);
    struct error ignored;

    (void)!git_config_read(&config, path, &ignored);
    return !git_key_matches(git_config_get(&config, "core.sparsecheckout") ?: "false",
                            GIT_LIST("false", "no", "off", "0"));
}

/*
 * In a sparse checkout git ignores the skip-worktree bit of a file that is present. Either file
 * counts, since git may not be reading the second.
 */
bool skip_worktree_is_sparse(const struct repository *repository)
{
    return says_sparse(repository->common_dir, "config") ||
           says_sparse(repository->git_dir, "config.worktree");
}

static void read_settings(struct group *group)
{
    AUTO_GIT_CONFIG struct git_config config = {0};
    AUTO_FREE char *shared = path_join(group->repository.common_dir, "config");
    AUTO_FREE char *own = path_join(group->repository.git_dir, "config.worktree");
    struct error ignored;

    (void)!git_config_read(&config, shared, &ignored);
    (void)!git_config_read(&config, own, &ignored);
    group->is_sparse = skip_worktree_is_sparse(&group->repository);
    /* Git filters a recent file to write the index, and ours can start no filter. */
    for (size_t i = 0; i < config.count; i++) {
        const char *key = config.items[i].key;
        if (span_starts_with(span_of(key), SPAN("filter.")) &&
            span_ends_with(span_of(key), SPAN(".required"))) {
            STRLIST_ADD(&group->options, "-c");
            strlist_take(&group->options, mem_format("%s=false", key));
        }
    }
}

static bool run_git(struct group *group, const char *const *arguments, struct span input,
                    struct buf *out)
{
    AUTO_STRLIST struct strlist all = {0};
    strlist_add_all(&all, (const char *const *)group->options.items);
    strlist_add_all(&all, arguments);
    const struct git_call call = {&group->repository, (const char *const *)all.items,
                                  (const char *const *)group->environment.items, .input = input,
                                  .timeout_seconds = TRACKED_SECONDS};
    return git_run(&call, out, &group->why);
}

static bool list_files(struct group *group, const char *const *options, struct buf *out)
{
    AUTO_STRLIST struct strlist arguments = {0};
    STRLIST_ADD(&arguments, "ls-files", "-z");
    strlist_add_all(&arguments, options);
    STRLIST_ADD(&arguments, "--");
    for (size_t i = 0; group->count <= PATHSPECS_MAX && i < group->count; i++)
        STRLIST_ADD(&arguments, name_of(group->marks[i]));
    return run_git(group, (const char *const *)arguments.items, SPAN(""), out);
}

/* "TAG MODE ID STAGE\tPATH\0  ctime: SECONDS:NANOSECONDS\n", and lines up to one with "flags:". */
static void take_entry(struct group *group, struct span *rest)
{
    struct span tag = span_take_until(rest, ' ');
    struct span mode = span_take_until(rest, ' ');
    struct span id = span_take_until(rest, ' '), stage = span_take_until(rest, '\t');
    struct entry *entry = table_get(&group->entries, span_take_until(rest, 0));
    bool has_times = !span_starts_with(*rest, SPAN("  ctime: 0:"));

    span_take(rest, span_search(*rest, SPAN("flags: ")));
    span_take_until(rest, '\n');
    if (!entry || entry->id || !tag.len)
        return;
    entry->id = span_dup(id);
    entry->has_skip = ascii_lower(tag.ptr[0]) == 's';
    entry->has_assume = ascii_lower(tag.ptr[0]) == tag.ptr[0];
    entry->is_unmerged = !span_equal(stage, SPAN("0"));
    entry->mode = span_dup(mode);
    entry->has_times = has_times;
}

static bool list_entries(struct group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(list_files(group, GIT_LIST("-v", "--stage", "--debug"), &out));
    for (struct span rest = buf_span(&out); rest.len;)
        take_entry(group, &rest);
    return true;
}

static bool is_lost(const struct group *group, const struct mark *mark)
{
    return !mark->is_new && mark->bit != BIT_NONE && !entry_of(group, mark)->id;
}

/* Git does not look at a file whose entry has a bit. */
static bool compare_files(struct group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(
        list_files(group, GIT_LIST("-t", "--modified", "--others", "--exclude-standard"), &out));
    for (struct span rest = buf_span(&out); rest.len;) {
        bool is_untracked = span_equal(span_take_until(&rest, ' '), SPAN("?"));
        struct entry *entry = table_get(&group->entries, span_take_until(&rest, 0));
        if (entry)
            *(is_untracked ? &entry->is_untracked : &entry->is_modified) = true;
    }
    return true;
}

/* `git mv` of a directory takes the bit along, so the mark must follow its file. */
static bool follow_moved(struct group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(run_git(group, GIT_LIST("ls-files", "-z", "-v"), SPAN(""), &out));
    for (struct span rest = buf_span(&out); rest.len;) {
        bool has_none = span_equal(span_take_until(&rest, ' '), SPAN("H"));
        struct span name = span_take_until(&rest, 0);
        if (has_none || table_get(&group->entries, name))
            continue;
        AUTO_FREE char *path = mem_format("%s/%.*s", group->repository.top, SPAN_ARGS(name));
        uint64_t inode = version_at(path).inode;
        for (size_t i = 0; inode && i < group->count; i++) {
            struct mark *mark = group->marks[i];
            if (mark->host.inode != inode || !is_lost(group, mark))
                continue;
            mem_free(mark->path);
            mark->path = mem_strdup(path);
            if (!entry_of(group, mark))
                table_put(&group->entries, name, NEW(struct entry));
            entry_of(group, mark)->setting = mark;
        }
    }
    return list_entries(group);
}

char *skip_worktree_saved_index(const char *directory, const char *git_dir)
{
    /* By inode, since the agent can rename a repository. */
    return mem_format("%s/" INDEXES "/%" PRIu64, directory, version_at(git_dir).inode);
}

static bool has_blob_of(struct group *group, const struct entry *entry, const char *file)
{
    AUTO_BUF struct buf id = {0};
    return file &&
           run_git(group, GIT_LIST("hash-object", "--no-filters", "--", file), SPAN(""), &id) &&
           span_starts_with(buf_span(&id), span_of(entry->id));
}

/* `before` is the entry in the saved index. An edit of the user's must stay in git's sight. */
static bool is_behind(struct group *group, const struct mark *mark, const struct entry *before)
{
    const struct entry *entry = entry_of(group, mark);

    REQUIRE(entry->id && (entry->is_modified || entry->has_skip || entry->has_assume));
    REQUIRE(!before->id || strcmp(before->id, entry->id) != 0 ||
            strcmp(before->mode, entry->mode) != 0);
    /* Around a private copy's runs, the user and other applies change the index and files too. */
    return group->copy->kind == COPY_HELD ||
           (before->id ? !before->is_modified : !mark->host.mode) ||
           has_blob_of(group, entry, mark->source);
}

static void compare_with_saved(struct group *group)
{
    AUTO_FREE char *saved =
        skip_worktree_saved_index(group->copy->directory, group->repository.git_dir);
    struct group before = {group->repository, group->marks, group->count};

    for (size_t i = 0; i < group->count; i++) {
        if (!entry_of(&before, group->marks[i]))
            table_put(&before.entries, span_of(name_of(group->marks[i])), NEW(struct entry));
    }
    strlist_add_all(&before.options, (const char *const *)group->options.items);
    strlist_take(&before.environment, mem_format("GIT_INDEX_FILE=%s", saved));
    (void)!(list_entries(&before) && compare_files(&before));
    for (size_t i = 0; i < group->count; i++) {
        const struct mark *mark = group->marks[i];
        if (mark->is_new)
            entry_of(group, mark)->is_behind = is_behind(group, mark, entry_of(&before, mark));
    }
    table_free(&before.entries, entry_free);
    strlist_free(&before.options);
    strlist_free(&before.environment);
}

static void read_index(void *pointer)
{
    struct group *group = pointer;
    bool needs_files = false, has_lost = false;

    read_settings(group);
    group->has_failed = !list_entries(group);
    for (size_t i = 0; i < group->count; i++) {
        needs_files |= group->marks[i]->is_new && group->marks[i]->is_copys;
        has_lost |= is_lost(group, group->marks[i]);
    }
    group->has_failed = group->has_failed || (has_lost && !follow_moved(group)) ||
                        (needs_files && !compare_files(group));
    if (needs_files && !group->has_failed)
        compare_with_saved(group);
}

static bool has_bit(const struct entry *entry, enum bit bit)
{
    return bit == BIT_SKIP ? entry->has_skip : bit == BIT_ASSUME && entry->has_assume;
}

static bool update_index(struct group *group, const char *const *arguments, struct span input)
{
    AUTO_FREE char *index = path_join(group->repository.git_dir, "index");
    struct stat status;

    if (!input.len)
        return true;
    /* An agent can have made a link, through which git would write another repository's index. */
    if (lstat(index, &status) < 0 || !S_ISREG(status.st_mode))
        return FAIL(&group->why, "%s is not a regular file", index);
    for (int tries = 0; tries < WRITE_TRIES; tries++) {
        if (!tracked_await_index(group->repository.git_dir))
            return FAIL(&group->why, "%s.lock exists; remove it if no git is running", index);
        if (run_git(group, arguments, input, NULL))
            return true;
    }
    return false;
}

static bool write_bits(struct group *group, enum bit bit, bool is_set, const char *option)
{
    AUTO_BUF struct buf names = {0};

    for (size_t i = 0; i < group->count; i++) {
        const struct mark *mark = group->marks[i];
        const struct entry *entry = entry_of(group, mark);
        if (mark->bit == bit && entry->id && !entry->is_unmerged && has_bit(entry, bit) != is_set &&
            (is_set ? mark->is_wanted : !mark->is_new && !entry->is_needed))
            buf_printf(&names, "%s%c", name_of(mark), 0);
    }
    return update_index(group, GIT_LIST("update-index", "-z", option, "--stdin"), buf_span(&names));
}

/* Git refuses to replace a skipped file only if the file's times differ from its entry's. */
static bool clear_times(struct group *group)
{
    AUTO_BUF struct buf lines = {0};

    for (size_t i = 0; i < group->count; i++) {
        const struct mark *mark = group->marks[i];
        const struct entry *entry = entry_of(group, mark);
        if (mark->is_new && mark->is_wanted && !mark->is_copys && entry->has_times &&
            !entry->has_skip && !entry->has_assume)
            buf_printf(&lines, "%s %s\t%s%c", entry->mode, entry->id, name_of(mark), 0);
    }
    return update_index(group, GIT_LIST("update-index", "-z", "--index-info"), buf_span(&lines));
}

static void write_index(void *pointer)
{
    struct group *group = pointer;
    bool has_released = false;

    group->has_failed = group->has_failed || !clear_times(group) ||
                        !write_bits(group, BIT_SKIP, false, "--no-skip-worktree") ||
                        !write_bits(group, BIT_ASSUME, false, "--no-assume-unchanged") ||
                        !write_bits(group, BIT_SKIP, true, "--skip-worktree") ||
                        !write_bits(group, BIT_ASSUME, true, "--assume-unchanged");
    for (size_t i = 0; !group->has_failed && i < group->count; i++) {
        struct mark *mark = group->marks[i];
        const struct entry *entry = entry_of(group, mark);
        mark->is_revealed =
            mark->is_copys && !mark->is_new && !entry->is_needed && has_bit(entry, mark->bit);
        has_released |= mark->is_revealed;
    }
    if (has_released)
        compare_files(group);
    for (size_t i = 0; i < group->count; i++)
        group->marks[i]->is_revealed &= entry_of(group, group->marks[i])->is_modified;
}

/* Which marks are wanted. */

static bool is_replaced(const struct update *update, const struct mark *mark)
{
    return update->owner && strcmp(mark->owner, update->owner) == 0;
}

static bool is_near(const struct guard_record *run, const struct mark *mark)
{
    return run && (guard_record_has_root_over(run, mark->path) ||
                   path_is_within(run->workspace, mark->top));
}

/* A file that has changed has been applied, checked out, or edited; and git must see an edit. */
static bool is_current(const struct mark *mark)
{
    struct version present = version_at(mark->path);
    return (access(mark->owner, F_OK) == 0 || errno != ENOENT) &&
           (!mark->is_copys || version_is_unchanged(&mark->host, &present, mark->path));
}

static void add_to_group(struct update *update, struct mark *mark)
{
    struct group *group = group_of(update, mark);
    if (!group) {
        group = NEW(struct group);
        group->copy = update->copy;
        table_put(&update->groups, span_of(mark->top), group);
    }
    if (!entry_of(group, mark))
        table_put(&group->entries, span_of(name_of(mark)), NEW(struct entry));
    *APPEND(group->marks, group->count) = mark;
    if (!mark->is_new) {
        mark->is_wanted = is_current(mark);
        if (mark->bit != BIT_NONE)
            entry_of(group, mark)->setting = mark;
    }
    group->is_due |= !mark->is_wanted || is_replaced(update, mark) || is_near(update->near, mark);
}

static void decide_new(const struct group *group, struct mark *mark)
{
    const struct entry *entry = entry_of(group, mark);
    bool is_users = (entry->has_skip || entry->has_assume) && !entry->setting;

    mark->id = mem_strdup(entry->id ?: "");
    mark->bit = !entry->id         ? BIT_NONE
                : entry->setting   ? entry->setting->bit
                : group->is_sparse ? BIT_ASSUME
                                   : BIT_SKIP;
    if (!entry->id)
        mark->is_wanted = mark->is_deletion && entry->is_untracked;
    else if (!entry->is_unmerged)
        mark->is_wanted = !is_users && (!mark->is_copys || entry->is_behind);
    else if (mark->is_copys)
        log_line("warning: %s has a merge conflict, which `git commit -a` would resolve to your "
                 "old version; first apply %s, or abort the merge",
                 mark->path, basename(mark->owner));
}

static void decide(const struct update *update, struct group *group)
{
    for (size_t i = 0; !group->has_failed && i < group->count; i++) {
        struct mark *mark = group->marks[i];
        struct entry *entry = entry_of(group, mark);
        if (mark->is_new)
            decide_new(group, mark);
        else if (is_replaced(update, mark) ||
                 (mark->is_copys && strcmp(mark->id, entry->id ?: "") != 0))
            mark->is_wanted = false;
        entry->is_needed |= mark->is_wanted && mark->bit != BIT_NONE;
    }
}

static bool find_repository(struct group *group)
{
    const char *top = group->marks[0]->top;
    const struct mark *lost = NULL;

    if (repository_at(&group->repository, top))
        return true;
    for (size_t i = 0; i < group->count; i++) {
        struct mark *mark = group->marks[i];
        mark->is_wanted = false;
        if (!mark->is_new && mark->bit != BIT_NONE)
            lost = mark;
    }
    if (lost)
        log_line("the repository %s is gone; if it was moved, git there still skips %s, until you "
                 "give it to `git update-index --no-%s`",
                 top, name_of(lost), lost->bit == BIT_SKIP ? "skip-worktree" : "assume-unchanged");
    return false;
}

/* Messages. */

struct names {
    struct buf text;
    size_t count;
    size_t named_length; /* of the text, without its last name */
};

static void names_free(struct names *names)
{
    buf_free(&names->text);
}

static void add_name(struct names *names, const struct mark *mark)
{
    if (names->count++ > NAMED_MAX)
        return;
    AUTO_FREE char *here = realpath(".", NULL);
    AUTO_FREE char *path = here ? path_relative(here, mark->path) : mem_strdup(mark->path);
    names->named_length = buf_len(&names->text);
    buf_printf(&names->text, "%s%s", names->count > 1 ? ", " : "", path);
}

/* One more name is no longer than its count. */
static const char *end_names(struct names *names)
{
    if (names->count > NAMED_MAX + 1) {
        buf_truncate(&names->text, names->named_length);
        buf_printf(&names->text, " and %zu more", names->count - NAMED_MAX);
    }
    return buf_text(&names->text);
}

static void warn_of_revealed(const struct update *update)
{
    AUTO(names_free) struct names names = {0};
    for (size_t i = 0; i < update->count; i++) {
        if (update->marks[i]->is_revealed && !is_replaced(update, update->marks[i]))
            add_name(&names, update->marks[i]);
    }
    if (names.count)
        log_line(
            "warning: git has the agent's change to %s and your working tree does not, so `git "
            "commit -a` would undo it; look at `git diff`",
            end_names(&names));
}

static void announce(const struct update *update, const char *owner)
{
    AUTO(names_free) struct names skipped = {0};
    AUTO(names_free) struct names deleted = {0};

    for (size_t i = 0; i < update->count; i++) {
        const struct mark *mark = update->marks[i];
        if (mark->is_wanted && strcmp(mark->owner, owner) == 0 &&
            !group_of(update, mark)->has_failed)
            add_name(mark->bit == BIT_NONE ? &deleted : &skipped, mark);
    }
    if (skipped.count)
        log_line("until you apply or discard %s, git skips %s: it does not commit your version, "
                 "and refuses a checkout that would replace it",
                 basename(owner), end_names(&skipped));
    if (deleted.count)
        log_line("until you apply %s, `git add -A` outside the sandbox would add %s, which the "
                 "agent deleted",
                 basename(owner), end_names(&deleted));
}

/* Makes the record and the indexes agree with what is wanted. `update` has the new marks. */
static bool carry_out(struct update *update, struct error *err)
{
    AUTO_FREE char *path = path_join(update->state, RECORD);
    AUTO_FREE char *lock_path = mem_format("%s.lock", path);
    AUTO_FREE void **due = NULL;
    AUTO_BUF struct buf stored = {0};
    struct table_cursor cursor = {0};
    size_t count = 0, new_count = update->count;

    if (!update->count && access(path, F_OK) < 0 && errno == ENOENT)
        return true;
    AUTO_FD int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    bool is_loaded = lock >= 0 && TEMP_FAILURE_RETRY(flock(lock, LOCK_EX)) == 0
                         ? load(update, path, &stored, err)
                         : FAIL_ERRNO(err, "cannot lock %s", lock_path);
    while (!is_loaded && update->count > new_count)
        mark_free(update->marks[--update->count]);
    TRY(is_loaded);

    for (size_t i = 0; i < update->count; i++)
        add_to_group(update, update->marks[i]);
    for (struct group *group; (group = table_next(&update->groups, &cursor));) {
        if (group->is_due && find_repository(group))
            *APPEND(due, count) = group;
    }
    tracked_in_parallel(read_index, due, count);
    for (size_t i = 0; i < count; i++)
        decide(update, due[i]);
    TRY(save(update, path, false, &stored, err));
    tracked_in_parallel(write_index, due, count);
    warn_of_revealed(update);
    TRY(save(update, path, true, &stored, err));

    for (size_t i = 0; i < count; i++) {
        const struct group *group = due[i];
        if (group->has_failed)
            return FAIL(err, "cannot tell git in %s which files to skip: %s", group->repository.top,
                        group->why.text);
    }
    return true;
}

static void carry_out_or_warn(struct update *update)
{
    struct error why;
    if (!carry_out(update, &why))
        log_line("warning: %s", why.text);
}

/* NULL if the path is in no working tree. The directories above it may be missing. */
static struct mark *propose(struct update *update, const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *directory = path_parent(path);

    while (!S_ISDIR(version_at(directory).mode) && directory[1]) {
        AUTO_FREE char *below = directory;
        directory = path_parent(below);
    }
    if (!git_is_installed() || !repository_find(&repository, directory) ||
        path_is_within(path, repository.common_dir))
        return NULL;
    struct mark *mark = *APPEND(update->marks, update->count) = NEW(struct mark);
    *mark = (struct mark){mem_strdup(update->owner), TAKE(repository.top), mem_strdup(path),
                          .host = version_at(path), .is_new = true};
    return mark;
}

bool skip_worktree_for_run(const struct guard_record *guards, const struct strlist *paths,
                           struct strlist *skipped, struct error *err)
{
    AUTO(update_free) struct update update = {guards->state, guards->directory};

    for (size_t i = 0; i < paths->count; i++)
        propose(&update, paths->items[i]);
    bool is_done = carry_out(&update, err);
    for (size_t i = 0; i < update.count; i++) {
        const struct mark *mark = update.marks[i];
        if (mark->is_new && mark->is_wanted && !group_of(&update, mark)->has_failed)
            STRLIST_ADD(skipped, mark->path);
    }
    return is_done;
}

bool skip_worktree_in_copy(const struct repository *repository, const char *root, const char *path,
                           struct error *err)
{
    AUTO_FREE char *index = path_join(repository->git_dir, "index");
    AUTO_FD int top = open(root, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_BUF struct buf entry = {0};
    struct stat status;

    if (top < 0)
        return FAIL_ERRNO(err, "cannot open the sandbox's files");
    /* P7: git would follow an earlier agent's link out of the copy. */
    AUTO_FD int fd = tree_open(top, index + 1, O_PATH);
    if (fd < 0 || fstat(fd, &status) < 0 || !S_ISREG(status.st_mode))
        return true;
    struct group *group = NEW(struct group);
    group->repository = *repository;
    read_settings(group);
    /* The other half of a split index would be written on the host. */
    STRLIST_ADD(&group->options, "-c", "core.splitIndex=false");
    strlist_take(&group->environment, mem_format("GIT_INDEX_FILE=%s%s", root, index));
    const char *option = group->is_sparse ? "--assume-unchanged" : "--skip-worktree";
    bool is_done = run_git(group, GIT_LIST("ls-files", "-v", "--", path), SPAN(""), &entry) &&
                   (!span_starts_with(buf_span(&entry), SPAN("H ")) ||
                    run_git(group, GIT_LIST("update-index", option, "--", path), SPAN(""), NULL));
    if (!is_done)
        error_format(err, "cannot keep git in the copy from committing the stand-in for %s: %s",
                     path, group->why.text);
    group->repository = (struct repository){0};
    group_free(group);
    return is_done;
}

/* When the work began that can have changed the host's index. A later undo needs it again. */
static uint64_t find_beginning(const struct copy *copy, const struct guard_record *run)
{
    AUTO_FREE char *path = copy_path(copy, BEGAN);
    AUTO_BUF struct buf text = {0};
    uint64_t began = (uint64_t)copy->used * (NANOSECONDS / CLOCK_SECOND);
    struct error ignored;

    /* Held changes that a later run has resumed keep the time of the first. */
    if (run && access(path, F_OK) < 0) {
        struct statx made = {0};
        statx(AT_FDCWD, run->directory, 0, STATX_BTIME, &made);
        began = (uint64_t)made.stx_btime.tv_sec * NANOSECONDS + made.stx_btime.tv_nsec;
        buf_printf(&text, "%" PRIu64, began);
        (void)!file_replace_unsynced(path, buf_span(&text), 0600, &ignored);
    } else if (file_read(path, KIB, &text, &ignored)) {
        (void)!span_to_number(buf_span(&text), UINT64_MAX, &began);
    }
    return began;
}

void skip_worktree_save_indexes(const char *directory, const struct strlist *git_dirs)
{
    AUTO_FREE char *all = path_join(directory, INDEXES);
    struct error ignored;

    if (!tree_remove(AT_FDCWD, all, &ignored) || mkdir(all, 0700) < 0)
        return;
    /* Without its index, each entry of a repository counts as changed. */
    for (size_t i = 0; i < git_dirs->count; i++) {
        AUTO_FREE char *index = path_join(git_dirs->items[i], "index");
        AUTO_FREE char *saved = skip_worktree_saved_index(directory, git_dirs->items[i]);
        (void)!(S_ISREG(version_at(index).mode) &&
                tree_copy_file(AT_FDCWD, index, AT_FDCWD, saved));
    }
}

void skip_worktree_for_copy(const struct copy *copy, const struct guard_record *run)
{
    const struct changes_options options = {0};
    AUTO_CHANGES struct changes changes = {0};
    AUTO(update_free) struct update update = {copy->state, copy->directory, .copy = copy};
    struct error why;

    if (run) {
        AUTO_FREE char *saved = path_join(run->directory, INDEXES);
        AUTO_FREE char *kept = copy_path(copy, INDEXES);
        /* It fails for held changes that were resumed, which keep those of their first run. */
        rename(saved, kept);
        find_beginning(copy, run);
    }
    /* An overlay's work reaches the index only by an apply. */
    if ((copy->kind == COPY_HELD || journal_count(copy)) &&
        !changes_compare(&changes, copy, &options, &why)) {
        log_line("warning: cannot tell git which files to skip: %s", why.text);
        return;
    }
    for (size_t i = 0; i < changes.list.count; i++) {
        const struct change *change = &changes.list.items[i];
        bool is_file = version_has_contents(&change->host) || version_has_contents(&change->copy);
        struct mark *mark = change->differs && is_file && !change->is_git && !change->is_conflict
                                ? propose(&update, change->path)
                                : NULL;
        if (!mark)
            continue;
        mark->is_copys = true;
        mark->source = S_ISREG(change->copy.mode) ? mem_strdup(change->source) : NULL;
        mark->is_deletion = !change->copy.mode && !change->is_hidden;
        /* P1: a digest of a hidden file would let its reader test guesses. */
        if (!change->is_hidden && mark->host.size <= VERSION_DIGEST_MAX)
            version_add_digest(&mark->host, mark->path);
    }
    carry_out_or_warn(&update);
    announce(&update, copy->directory);
}

void skip_worktree_release(const struct copy *copy)
{
    AUTO(update_free) struct update update = {copy->state, copy->directory};
    carry_out_or_warn(&update);
}

uint64_t skip_worktree_began(const struct copy *copy)
{
    return find_beginning(copy, NULL);
}

bool skip_worktree_set_entries(const struct repository *repository, const struct git_index *changes,
                               struct error *err)
{
    AUTO_BUF struct buf names = {0};
    AUTO_BUF struct buf entries = {0};
    AUTO_BUF struct buf skipped = {0};
    AUTO_BUF struct buf assumed = {0};
    struct group *group = NEW(struct group);

    for (size_t i = 0; i < changes->paths.count; i++) {
        const char *name = changes->paths.items[i], *text = git_index_get(changes, name);
        /* An entry of stage 0 replaces all others in one step. */
        if (!span_ends_with(span_of(text), SPAN(" 0\n")))
            buf_printf(&names, "%s%c", name, 0);
        for (struct span rest = span_of(text); rest.len;) {
            struct span entry = span_skip(span_take_until(&rest, '\n'), 2);
            buf_printf(&entries, "%.*s\t%s%c", SPAN_ARGS(entry), name, 0);
        }
        if (text[0] == 'S' || text[0] == 's')
            buf_printf(&skipped, "%s%c", name, 0);
        if (text[0] == 'h' || text[0] == 's')
            buf_printf(&assumed, "%s%c", name, 0);
    }
    group->repository = *repository;
    read_settings(group);
    bool is_done =
        update_index(group, GIT_LIST("update-index", "-z", "--force-remove", "--stdin"),
                     buf_span(&names)) &&
        update_index(group, GIT_LIST("update-index", "-z", "--index-info"), buf_span(&entries)) &&
        update_index(group, GIT_LIST("update-index", "-z", "--skip-worktree", "--stdin"),
                     buf_span(&skipped)) &&
        update_index(group, GIT_LIST("update-index", "-z", "--assume-unchanged", "--stdin"),
                     buf_span(&assumed));
    *err = group->why;
    group->repository = (struct repository){0};
    group_free(group);
    return is_done;
}

void skip_worktree_update(const char *state)
{
    AUTO(update_free) struct update update = {state};
    carry_out_or_warn(&update);
}

void skip_worktree_begin_run(const struct guard_record *guards, struct strlist *deleted)
{
    AUTO(update_free) struct update update = {guards->state, .near = guards};
    AUTO_STRLIST struct strlist owners = {0};

    skip_worktree_save_indexes(guards->directory, &guards->repositories);
    carry_out_or_warn(&update);
    for (size_t i = 0; i < update.count; i++) {
        const struct mark *mark = update.marks[i];
        if (!mark->is_wanted || !mark->is_copys || !is_near(guards, mark))
            continue;
        if (mark->bit == BIT_NONE)
            STRLIST_ADD(deleted, mark->path);
        if (!strlist_has(&owners, mark->owner)) {
            STRLIST_ADD(&owners, mark->owner);
            announce(&update, mark->owner);
            held_report_advise(guards->state, basename(mark->owner));
        }
    }
}
