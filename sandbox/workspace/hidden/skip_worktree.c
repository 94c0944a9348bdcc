#include "sandbox/workspace/hidden/skip_worktree.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/file.h"
#include "common/log.h"
#include "common/state.h"
#include "sandbox/files/path.h"
#include "sandbox/git/git_index.h"
#include "sandbox/git/git_run.h"
#include "sandbox/git/tracked.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/changes.h"
#include "sandbox/workspace/copy/held_changes.h"
#include "sandbox/workspace/copy/held_report.h"

#define RECORD "skip-worktree"
#define FORMAT "postern-skip-worktree 1"
#define RECORD_MAX (256 * MIB)
/* With more paths than this, git is quicker to list them all. */
#define PATHSPECS_MAX 200
#define NAMED_MAX 3

/* These letters are stored. */
enum index_bit {
    BIT_SKIP = 'S',
    /* For a sparse checkout, in which git sets and clears skip-worktree by itself. */
    BIT_ASSUME = 'A',
    /*
     * The index has no entry for the file. It is not ignored on the host either, because a checkout
     * overwrites an ignored file, including the user's edits.
     */
    BIT_NONE = 'N',
};

/* A run or a copy, the owner, needs one bit on one path. */
struct skip_request {
    char *owner; /* the directory of the run's record, or of the copy */
    char *top, *path;
    enum index_bit bit;
    bool is_for_copy;
    char *id;            /* for a copy: the blob that the index had */
    struct version host; /* the user's file */

    bool is_new, is_wanted;
    bool is_deletion; /* only for a new request */
    char *source;     /* for a new request: the copy's regular file, or NULL */
    bool is_revealed; /* its bit is cleared, and git sees a modification */
};

/* The state of a path in git. */
struct skip_entry {
    char *id; /* NULL if the index lacks it */
    char *mode;
    bool has_skip, has_assume, is_unmerged, is_modified, is_untracked;
    bool has_times;                    /* the index has cached times for the file */
    bool is_behind;                    /* a copy's work has moved the entry past the user's file */
    const struct skip_request *set_by; /* a stored request, which proves that the bit is ours */
    bool is_needed;
};

/* The requests of one repository. */
struct skip_group {
    struct repository repository; /* zeroed if it is gone */
    struct skip_request **requests;
    size_t count;
    struct table entries; /* by path */
    struct index_editor editor;
    const struct copy *copy; /* the owner of the new requests, or NULL */
    bool needs_update, has_failed;
    struct error error; /* if `has_failed`; a thread cannot return it */
};

struct skip_update {
    const char *state;
    const char *owner;               /* the new requests replace this owner's; or NULL */
    const struct guard_record *near; /* check the requests in its roots; or NULL */
    const struct copy *copy;         /* the owner, if that is a copy */
    struct skip_request **requests;
    size_t count;
    struct table groups; /* by top */
};

static void request_free(struct skip_request *request)
{
    mem_free(request->owner);
    mem_free(request->top);
    mem_free(request->path);
    mem_free(request->id);
    mem_free(request->source);
    mem_free(request);
}

static void entry_free(void *pointer)
{
    mem_free(((struct skip_entry *)pointer)->id);
    mem_free(((struct skip_entry *)pointer)->mode);
    mem_free(pointer);
}

static void group_free(void *pointer)
{
    struct skip_group *group = pointer;
    repository_free(&group->repository);
    table_free(&group->entries, entry_free);
    index_editor_close(&group->editor);
    mem_free(group->requests);
    mem_free(group);
}

static void update_free(struct skip_update *update)
{
    for (size_t i = 0; i < update->count; i++)
        request_free(update->requests[i]);
    mem_free(update->requests);
    table_free(&update->groups, group_free);
}

static const char *name_of(const struct skip_request *request)
{
    return request->path + strlen(request->top) + 1;
}

static struct skip_entry *entry_of(const struct skip_group *group,
                                   const struct skip_request *request)
{
    return table_get(&group->entries, span_of(name_of(request)));
}

static struct skip_group *group_of(const struct skip_update *update,
                                   const struct skip_request *request)
{
    return table_get(&update->groups, span_of(request->top));
}

/* The record. Each field ends with a NUL, because a path may hold any other byte. */

static bool parse_request(struct skip_request *request, struct span *rest)
{
    struct span head = span_take_until(rest, 0);
    struct span bit = span_take_until(&head, ' ');

    request->is_for_copy = span_equal(span_take_until(&head, ' '), SPAN("copy"));
    request->id = span_dup(span_take_until(&head, ' '));
    request->owner = span_dup(span_take_until(rest, 0));
    request->top = span_dup(span_take_until(rest, 0));
    request->path = span_dup(span_take_until(rest, 0));
    REQUIRE(bit.len == 1 && strchr("SAN", bit.ptr[0]) && version_parse(&head, &request->host));
    request->bit = (enum index_bit)bit.ptr[0];
    return path_is_within(request->path, request->top) && strcmp(request->path, request->top) != 0;
}

static bool load(struct skip_update *update, const char *path, struct buf *text, struct error *err)
{
    if (!file_read(path, RECORD_MAX, text, err))
        return errno == ENOENT;
    struct span rest = buf_span(text);
    bool is_known = span_equal(span_take_until(&rest, 0), SPAN(FORMAT));
    while (is_known && rest.len) {
        struct skip_request *request = *APPEND(update->requests, update->count) =
            NEW(struct skip_request);
        is_known = parse_request(request, &rest);
    }
    return is_known ||
           FAIL(err,
                "%s is damaged or from a later Postern; upgrade Postern, or remove it and look for "
                "an S in `git ls-files -t`",
                path);
}

/* An unwanted old request stays in the record until its bit is known to be clear. */
static bool save(const struct skip_update *update, const char *path, bool is_written,
                 struct buf *stored, struct error *err)
{
    AUTO_BUF struct buf text = {0};

    for (size_t i = 0; i < update->count; i++) {
        const struct skip_request *request = update->requests[i];
        if (!request->is_wanted &&
            (request->is_new || (is_written && !group_of(update, request)->has_failed)))
            continue;
        if (!buf_len(&text))
            buf_printf(&text, FORMAT "%c", 0);
        buf_printf(&text, "%c %s %s ", request->bit, request->is_for_copy ? "copy" : "run",
                   request->id);
        version_format(&text, &request->host);
        buf_printf(&text, "%c%s%c%s%c%s%c", 0, request->owner, 0, request->top, 0, request->path,
                   0);
    }
    if (span_equal(buf_span(&text), buf_span(stored)))
        return true;
    buf_clear(stored);
    buf_add(stored, buf_span(&text));
    return buf_len(&text) ? file_replace(path, buf_span(&text), 0600, err)
                          : unlink(path) == 0 || FAIL_ERRNO(err, "cannot remove %s", path);
}

/* Reading and writing the index. These run in a thread for each repository. */

static bool run_git(struct skip_group *group, const char *const *arguments, struct buf *out)
{
    return index_editor_run(&group->editor, arguments, SPAN(""), out, &group->error);
}

static bool list_files(struct skip_group *group, const char *const *options, struct buf *out)
{
    AUTO_STRLIST struct strlist arguments = {0};
    STRLIST_ADD(&arguments, "ls-files", "-z");
    strlist_add_all(&arguments, options);
    STRLIST_ADD(&arguments, "--");
    for (size_t i = 0; group->count <= PATHSPECS_MAX && i < group->count; i++)
        STRLIST_ADD(&arguments, name_of(group->requests[i]));
    return run_git(group, (const char *const *)arguments.items, out);
}

/* "TAG MODE ID STAGE\tPATH\0  ctime: SECONDS:NANOSECONDS\n", and lines up to one with "flags:". */
static void take_entry(struct skip_group *group, struct span *rest)
{
    struct span tag = span_take_until(rest, ' ');
    struct span mode = span_take_until(rest, ' ');
    struct span id = span_take_until(rest, ' '), stage = span_take_until(rest, '\t');
    struct skip_entry *entry = table_get(&group->entries, span_take_until(rest, 0));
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

static bool list_entries(struct skip_group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(list_files(group, GIT_LIST("-v", "--stage", "--debug"), &out));
    for (struct span rest = buf_span(&out); rest.len;)
        take_entry(group, &rest);
    return true;
}

static bool is_lost(const struct skip_group *group, const struct skip_request *request)
{
    return !request->is_new && request->bit != BIT_NONE && !entry_of(group, request)->id;
}

/* Fills is_modified and is_untracked. Git does not look at a file whose entry has a bit. */
static bool compare_files(struct skip_group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(
        list_files(group, GIT_LIST("-t", "--modified", "--others", "--exclude-standard"), &out));
    for (struct span rest = buf_span(&out); rest.len;) {
        bool is_untracked = span_equal(span_take_until(&rest, ' '), SPAN("?"));
        struct skip_entry *entry = table_get(&group->entries, span_take_until(&rest, 0));
        if (entry)
            *(is_untracked ? &entry->is_untracked : &entry->is_modified) = true;
    }
    return true;
}

/* `git mv` of a directory takes the bit along, so the request must follow its file. */
static bool follow_moved(struct skip_group *group)
{
    AUTO_BUF struct buf out = {0};
    REQUIRE(run_git(group, GIT_LIST("ls-files", "-z", "-v"), &out));
    for (struct span rest = buf_span(&out); rest.len;) {
        bool has_none = span_equal(span_take_until(&rest, ' '), SPAN("H"));
        struct span name = span_take_until(&rest, 0);
        if (has_none || table_get(&group->entries, name))
            continue;
        AUTO_FREE char *path = mem_format("%s/%.*s", group->repository.top, SPAN_ARGS(name));
        uint64_t inode = version_at(path).inode;
        for (size_t i = 0; inode && i < group->count; i++) {
            struct skip_request *request = group->requests[i];
            if (request->host.inode != inode || !is_lost(group, request))
                continue;
            mem_free(request->path);
            request->path = mem_strdup(path);
            if (!entry_of(group, request))
                table_put(&group->entries, name, NEW(struct skip_entry));
            entry_of(group, request)->set_by = request;
        }
    }
    return list_entries(group);
}

static bool has_blob_of(struct skip_group *group, const struct skip_entry *entry, const char *file)
{
    AUTO_BUF struct buf id = {0};
    return file && run_git(group, GIT_LIST("hash-object", "--no-filters", "--", file), &id) &&
           span_starts_with(buf_span(&id), span_of(entry->id));
}

/* `before` is the entry in the saved index. Git must keep seeing an edit by the user. */
static bool is_behind(struct skip_group *group, const struct skip_request *request,
                      const struct skip_entry *before)
{
    const struct skip_entry *entry = entry_of(group, request);

    REQUIRE(entry->id && (entry->is_modified || entry->has_skip || entry->has_assume));
    REQUIRE(!before->id || strcmp(before->id, entry->id) != 0 ||
            strcmp(before->mode, entry->mode) != 0);
    /* Between a private copy's runs, the user and other applies change the index too. */
    return group->copy->kind == COPY_HELD ||
           (before->id ? !before->is_modified : !request->host.mode) ||
           has_blob_of(group, entry, request->source);
}

static void compare_with_saved(struct skip_group *group)
{
    AUTO_FREE char *saved = index_saved_path(group->copy->directory, group->repository.git_dir);
    struct skip_group before = {
        .requests = group->requests, .count = group->count, .editor = {&group->repository}};

    for (size_t i = 0; i < group->count; i++) {
        if (!entry_of(&before, group->requests[i]))
            table_put(&before.entries, span_of(name_of(group->requests[i])),
                      NEW(struct skip_entry));
    }
    index_editor_open(&before.editor);
    strlist_take(&before.editor.environment, mem_format("GIT_INDEX_FILE=%s", saved));
    (void)!(list_entries(&before) && compare_files(&before));
    for (size_t i = 0; i < group->count; i++) {
        const struct skip_request *request = group->requests[i];
        if (request->is_new)
            entry_of(group, request)->is_behind =
                is_behind(group, request, entry_of(&before, request));
    }
    table_free(&before.entries, entry_free);
    index_editor_close(&before.editor);
}

static void read_index(void *pointer)
{
    struct skip_group *group = pointer;
    bool needs_files = false, has_lost = false;

    group->editor.repository = &group->repository;
    index_editor_open(&group->editor);
    group->has_failed = !list_entries(group);
    for (size_t i = 0; i < group->count; i++) {
        needs_files |= group->requests[i]->is_new && group->requests[i]->is_for_copy;
        has_lost |= is_lost(group, group->requests[i]);
    }
    group->has_failed = group->has_failed || (has_lost && !follow_moved(group)) ||
                        (needs_files && !compare_files(group));
    if (needs_files && !group->has_failed)
        compare_with_saved(group);
}

static bool has_bit(const struct skip_entry *entry, enum index_bit bit)
{
    return bit == BIT_SKIP ? entry->has_skip : bit == BIT_ASSUME && entry->has_assume;
}

static bool write_bits(struct skip_group *group, enum index_bit bit, bool is_set,
                       const char *option)
{
    AUTO_BUF struct buf names = {0};

    for (size_t i = 0; i < group->count; i++) {
        const struct skip_request *request = group->requests[i];
        const struct skip_entry *entry = entry_of(group, request);
        if (request->bit == bit && entry->id && !entry->is_unmerged &&
            has_bit(entry, bit) != is_set &&
            (is_set ? request->is_wanted : !request->is_new && !entry->is_needed))
            buf_printf(&names, "%s%c", name_of(request), 0);
    }
    return index_editor_update(&group->editor, option, &names, &group->error);
}

/* Git refuses to replace a skipped file only if the file's times differ from its entry's. */
static bool clear_times(struct skip_group *group)
{
    AUTO_BUF struct buf lines = {0};

    for (size_t i = 0; i < group->count; i++) {
        const struct skip_request *request = group->requests[i];
        const struct skip_entry *entry = entry_of(group, request);
        if (request->is_new && request->is_wanted && !request->is_for_copy && entry->has_times &&
            !entry->has_skip && !entry->has_assume)
            buf_printf(&lines, "%s %s\t%s%c", entry->mode, entry->id, name_of(request), 0);
    }
    return index_editor_update(&group->editor, "--index-info", &lines, &group->error);
}

static void write_index(void *pointer)
{
    struct skip_group *group = pointer;
    bool has_released = false;

    group->has_failed = group->has_failed || !clear_times(group) ||
                        !write_bits(group, BIT_SKIP, false, "--no-skip-worktree") ||
                        !write_bits(group, BIT_ASSUME, false, "--no-assume-unchanged") ||
                        !write_bits(group, BIT_SKIP, true, "--skip-worktree") ||
                        !write_bits(group, BIT_ASSUME, true, "--assume-unchanged");
    for (size_t i = 0; !group->has_failed && i < group->count; i++) {
        struct skip_request *request = group->requests[i];
        const struct skip_entry *entry = entry_of(group, request);
        request->is_revealed = request->is_for_copy && !request->is_new && !entry->is_needed &&
                               has_bit(entry, request->bit);
        has_released |= request->is_revealed;
    }
    if (has_released)
        compare_files(group);
    for (size_t i = 0; i < group->count; i++)
        group->requests[i]->is_revealed &= entry_of(group, group->requests[i])->is_modified;
}

/* Deciding which requests are wanted. */

static bool is_replaced(const struct skip_update *update, const struct skip_request *request)
{
    return update->owner && strcmp(request->owner, update->owner) == 0;
}

static bool is_near(const struct guard_record *run, const struct skip_request *request)
{
    return run && (path_is_within_any(request->path, &run->roots) ||
                   path_is_within(run->workspace, request->top));
}

/* A file that has changed was applied, checked out or edited, and git must see an edit. */
static bool is_current(const struct skip_request *request)
{
    struct version present = version_at(request->path);
    return (access(request->owner, F_OK) == 0 || errno != ENOENT) &&
           (!request->is_for_copy || version_is_unchanged(&request->host, &present, request->path));
}

static void add_to_group(struct skip_update *update, struct skip_request *request)
{
    struct skip_group *group = group_of(update, request);
    if (!group) {
        group = NEW(struct skip_group);
        group->copy = update->copy;
        table_put(&update->groups, span_of(request->top), group);
    }
    if (!entry_of(group, request))
        table_put(&group->entries, span_of(name_of(request)), NEW(struct skip_entry));
    *APPEND(group->requests, group->count) = request;
    if (!request->is_new) {
        request->is_wanted = is_current(request);
        if (request->bit != BIT_NONE)
            entry_of(group, request)->set_by = request;
    }
    group->needs_update |=
        !request->is_wanted || is_replaced(update, request) || is_near(update->near, request);
}

static void decide_new(const struct skip_group *group, struct skip_request *request)
{
    const struct skip_entry *entry = entry_of(group, request);
    bool is_users = (entry->has_skip || entry->has_assume) && !entry->set_by;

    request->id = mem_strdup(entry->id ?: "");
    request->bit = !entry->id                ? BIT_NONE
                   : entry->set_by           ? entry->set_by->bit
                   : group->editor.is_sparse ? BIT_ASSUME
                                             : BIT_SKIP;
    if (!entry->id)
        request->is_wanted = request->is_deletion && entry->is_untracked;
    else if (!entry->is_unmerged)
        request->is_wanted = !is_users && (!request->is_for_copy || entry->is_behind);
    else if (request->is_for_copy)
        log_line("warning: %s has a merge conflict, which `git commit -a` would resolve to your "
                 "old version; first apply %s, or abort the merge",
                 request->path, basename(request->owner));
}

static void decide(const struct skip_update *update, struct skip_group *group)
{
    for (size_t i = 0; !group->has_failed && i < group->count; i++) {
        struct skip_request *request = group->requests[i];
        struct skip_entry *entry = entry_of(group, request);
        if (request->is_new)
            decide_new(group, request);
        else if (is_replaced(update, request) ||
                 (request->is_for_copy && strcmp(request->id, entry->id ?: "") != 0))
            request->is_wanted = false;
        entry->is_needed |= request->is_wanted && request->bit != BIT_NONE;
    }
}

static bool find_repository(struct skip_group *group)
{
    const char *top = group->requests[0]->top;
    const struct skip_request *lost = NULL;

    if (repository_at(&group->repository, top))
        return true;
    for (size_t i = 0; i < group->count; i++) {
        struct skip_request *request = group->requests[i];
        request->is_wanted = false;
        if (!request->is_new && request->bit != BIT_NONE)
            lost = request;
    }
    if (lost)
        log_line("the repository %s is gone; if it was moved, git there still skips %s, until you "
                 "give it to `git update-index --no-%s`",
                 top, name_of(lost), lost->bit == BIT_SKIP ? "skip-worktree" : "assume-unchanged");
    return false;
}

/* Messages. */

static void add_name(struct strlist *names, const struct skip_request *request)
{
    AUTO_FREE char *here = names->count > NAMED_MAX ? NULL : realpath(".", NULL);
    strlist_take(names, here ? path_relative(here, request->path) : mem_strdup(request->path));
}

/* Replaces the text. One more name takes no more room than "and 1 more". */
static const char *format_names(struct buf *text, const struct strlist *names)
{
    buf_clear(text);
    path_list_format(text, names, NAMED_MAX + 1, NAMED_MAX);
    return buf_text(text);
}

static void warn_of_revealed(const struct skip_update *update)
{
    AUTO_STRLIST struct strlist names = {0};
    AUTO_BUF struct buf text = {0};
    for (size_t i = 0; i < update->count; i++) {
        if (update->requests[i]->is_revealed && !is_replaced(update, update->requests[i]))
            add_name(&names, update->requests[i]);
    }
    if (names.count)
        log_line(
            "warning: git has the agent's change to %s and your working tree does not, so `git "
            "commit -a` would undo it; look at `git diff`",
            format_names(&text, &names));
}

static void announce(const struct skip_update *update, const char *owner)
{
    AUTO_STRLIST struct strlist skipped = {0};
    AUTO_STRLIST struct strlist deleted = {0};
    AUTO_BUF struct buf text = {0};

    for (size_t i = 0; i < update->count; i++) {
        const struct skip_request *request = update->requests[i];
        if (request->is_wanted && strcmp(request->owner, owner) == 0 &&
            !group_of(update, request)->has_failed)
            add_name(request->bit == BIT_NONE ? &deleted : &skipped, request);
    }
    if (skipped.count)
        log_line("until you apply or discard %s, git skips %s: it does not commit your version, "
                 "and refuses a checkout that would replace it",
                 basename(owner), format_names(&text, &skipped));
    if (deleted.count)
        log_line("until you apply %s, `git add -A` outside the sandbox would add %s, which the "
                 "agent deleted",
                 basename(owner), format_names(&text, &deleted));
}

/* Updates the record and the indexes to the wanted requests. `update` has the new requests. */
static bool synchronize(struct skip_update *update, struct error *err)
{
    AUTO_FREE char *path = path_join(update->state, RECORD);
    AUTO_FREE void **due = NULL;
    AUTO_BUF struct buf stored = {0};
    struct table_cursor cursor = {0};
    size_t count = 0, new_count = update->count;

    if (!update->count && access(path, F_OK) < 0 && errno == ENOENT)
        return true;
    AUTO_FD int lock = state_file_lock(path, err);
    bool is_loaded = lock >= 0 && load(update, path, &stored, err);
    while (!is_loaded && update->count > new_count)
        request_free(update->requests[--update->count]);
    TRY(is_loaded);

    for (size_t i = 0; i < update->count; i++)
        add_to_group(update, update->requests[i]);
    for (struct skip_group *group; (group = table_next(&update->groups, &cursor));) {
        if (group->needs_update && find_repository(group))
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
        const struct skip_group *group = due[i];
        if (group->has_failed)
            return FAIL(err, "cannot tell git in %s which files to skip: %s", group->repository.top,
                        group->error.text);
    }
    return true;
}

static void synchronize_or_warn(struct skip_update *update)
{
    struct error why;
    if (!synchronize(update, &why))
        log_line("warning: %s", why.text);
}

/* NULL if the path is in no working tree. The directories above it may be missing. */
static struct skip_request *add_request(struct skip_update *update, const char *path)
{
    AUTO_REPOSITORY struct repository repository = {0};
    AUTO_FREE char *directory = path_parent(path);

    while (!S_ISDIR(version_at(directory).mode) && directory[1])
        path_step(&directory, SPAN(".."));
    if (!git_is_installed() || !repository_find(&repository, directory) ||
        path_is_within(path, repository.common_dir))
        return NULL;
    struct skip_request *request = *APPEND(update->requests, update->count) =
        NEW(struct skip_request);
    *request = (struct skip_request){mem_strdup(update->owner), TAKE(repository.top),
                                     mem_strdup(path), .host = version_at(path), .is_new = true};
    return request;
}

bool skip_worktree_for_run(const struct guard_record *guards, const struct strlist *paths,
                           struct strlist *skipped, struct error *err)
{
    AUTO(update_free) struct skip_update update = {guards->state, guards->directory};

    for (size_t i = 0; i < paths->count; i++)
        add_request(&update, paths->items[i]);
    bool is_done = synchronize(&update, err);
    for (size_t i = 0; i < update.count; i++) {
        const struct skip_request *request = update.requests[i];
        if (request->is_new && request->is_wanted && !group_of(&update, request)->has_failed)
            STRLIST_ADD(skipped, request->path);
    }
    return is_done;
}

void skip_worktree_for_copy(const struct copy *copy, const struct guard_record *run)
{
    const struct changes_options options = {0};
    AUTO_CHANGES struct changes changes = {0};
    AUTO(update_free) struct skip_update update = {copy->state, copy->directory, .copy = copy};
    struct error why;

    if (run) {
        index_move_saved(run->directory, copy->directory);
        held_changes_set_start(copy, version_birth_time(run->directory));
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
        struct skip_request *request =
            change->differs && is_file && !change->is_git && !change->is_conflict
                ? add_request(&update, change->path)
                : NULL;
        if (!request)
            continue;
        request->is_for_copy = true;
        request->source = S_ISREG(change->copy.mode) ? mem_strdup(change->source) : NULL;
        request->is_deletion = !change->copy.mode && !change->is_hidden;
        /* P1: a digest of a hidden file would let its reader test guesses. */
        if (!change->is_hidden)
            version_for_record(&request->host, request->path);
    }
    synchronize_or_warn(&update);
    announce(&update, copy->directory);
}

void skip_worktree_release(const struct copy *copy)
{
    AUTO(update_free) struct skip_update update = {copy->state, copy->directory};
    synchronize_or_warn(&update);
}

void skip_worktree_update(const char *state)
{
    AUTO(update_free) struct skip_update update = {state};
    synchronize_or_warn(&update);
}

void skip_worktree_begin_run(const struct guard_record *guards, struct strlist *deleted)
{
    AUTO(update_free) struct skip_update update = {guards->state, .near = guards};
    AUTO_STRLIST struct strlist owners = {0};

    index_save_all(guards->directory, &guards->repositories);
    synchronize_or_warn(&update);
    for (size_t i = 0; i < update.count; i++) {
        const struct skip_request *request = update.requests[i];
        if (!request->is_wanted || !request->is_for_copy || !is_near(guards, request))
            continue;
        if (request->bit == BIT_NONE)
            STRLIST_ADD(deleted, request->path);
        if (strlist_add_once(&owners, span_of(request->owner))) {
            announce(&update, request->owner);
            held_report_advise(guards->state, basename(request->owner));
        }
    }
}
