#include "sandbox/home/home_files.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#include "common/log.h"
#include "common/state.h"
#include "sandbox/control/late_mount.h"
#include "sandbox/files/tree.h"
#include "sandbox/home/trust.h"

#define FILE_SIZE_MAX (16 * MIB)
#define SAVE_INTERVAL_MS 1000
#define JOIN_DEPTH_MAX 64
#define COMPARED_SIZE_MAX (1024 * MIB)
#define GIT_USER_CONFIG ".gitconfig"

static const struct contents missing;

/* Anything but a regular file within the limit reads as missing, and leaves errno set. */
static void read_from(const char *top, const char *path, struct contents *contents)
{
    AUTO_FD int fd = open(top, O_PATH | O_DIRECTORY | O_CLOEXEC);
    contents->exists =
        fd >= 0 && home_read(fd, path, FILE_SIZE_MAX, &contents->bytes, &contents->is_executable);
}

static bool write_to(const char *top, const char *path, const struct contents *before,
                     const struct contents *contents, struct error *err)
{
    if (contents_equal(before, contents))
        return true;
    if (!contents->exists)
        return home_remove(top, path, err);
    return home_put(top, path, buf_span(&contents->bytes), contents->is_executable, err);
}

struct placing {
    const struct plan *plan;
    struct home_files *files;
    char *home;           /* the sandbox's, as a path for this process */
    struct mount *covers; /* for late_mount */
    size_t cover_count;
};

static void placing_free(struct placing *placing)
{
    for (size_t i = 0; i < placing->cover_count; i++) {
        mem_free(placing->covers[i].path);
        mem_free(placing->covers[i].source);
    }
    mem_free(placing->covers);
    mem_free(placing->home);
}

/*
 * A user's or a policy's file that is not in its format can only replace the other. Returns whether
 * it has replaced changes in `into` whole.
 */
static bool apply(const char *path, const struct contents *base, const struct contents *changed,
                  struct contents *into)
{
    enum merge_result result = settings_file_merge(path, base, changed, into);
    if (result == MERGE_FAILED)
        contents_copy(into, changed);
    return result != MERGE_DONE;
}

/* P8: stores a version that is about to be replaced. `notice` gets the line that says where. */
static bool keep_replaced(const struct plan *plan, const char *path, const struct contents *old,
                          const char *why, char **notice, struct error *err)
{
    AUTO_FREE char *directory = path_join(plan->kept, "replaced");
    if (!buf_len(&old->bytes))
        return true;
    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err) &&
        write_to(directory, path, &missing, old, err));
    mem_free(*notice);
    *notice = mem_format("~/%s %s; the version that was saved before is now %s/%s", path, why,
                         directory, path);
    return true;
}

/* P8: nothing can be merged into a damaged file, so it is moved aside. */
static bool set_aside(const char *top, const char *path, struct contents *saved, struct error *err)
{
    AUTO_FREE char *aside = mem_format("%s.damaged", path);
    TRY(home_rename(top, path, basename(aside), err));
    log_line("the saved ~/%s is not valid or is too large, so it starts afresh; the old one is "
             "kept as %s",
             path, aside);
    contents_free(saved);
    return true;
}

/*
 * Brings the lasting file under `top` up to date with `layer`, and gives the result in `merged`.
 * `forced` is applied whether or not it has changed since the last run.
 */
static bool update(const struct placing *placing, const char *top, const char *path,
                   const struct contents *layer, const struct contents *forced, bool must_be_valid,
                   struct contents *merged, struct error *err)
{
    AUTO_CONTENTS struct contents saved = {0};
    AUTO_CONTENTS struct contents recorded = {0};
    AUTO_FREE char *notice = NULL;

    read_from(placing->files->applied, path, &recorded);
    read_from(top, path, &saved);
    bool is_damaged =
        saved.exists ? !contents_equal(&saved, &recorded) && settings_file_is_damaged(path, &saved)
                     : errno == EFBIG;
    bool is_empty = saved.exists && !buf_len(&saved.bytes);
    TRY(!is_damaged || !must_be_valid || is_empty || set_aside(top, path, &saved, err));
    contents_copy(merged, is_damaged && must_be_valid ? &missing : &saved);
    /* A file that the agent has deleted comes back as the user has it. */
    const struct contents *base = merged->exists ? &recorded : &missing;
    bool is_replaced =
        !settings_file_merge_notes(path, base, layer, merged) && apply(path, base, layer, merged);
    is_replaced |= apply(path, &missing, forced, merged);
    if (is_replaced && !contents_equal(&saved, &recorded))
        TRY(keep_replaced(placing->plan, path, &saved,
                          "follows your own file or the policy, so it loses the agent's changes",
                          &notice, err));
    if (notice)
        log_line("%s", notice);
    return write_to(top, path, &saved, merged, err) &&
           write_to(placing->files->applied, path, &recorded, layer, err);
}

static bool has_placeholder(const struct home_files *files, const struct contents *contents)
{
    struct span text = buf_span(&contents->bytes);
    for (size_t i = 0; i < files->placeholders.count; i++) {
        if (span_search(text, span_of(files->placeholders.items[i])) < text.len)
            return true;
    }
    return false;
}

/* P4: parallel runs share a kept directory, so each gets its placeholders in a mount of its own. */
static bool cover(struct placing *placing, const char *path, const struct contents *contents,
                  struct error *err)
{
    AUTO_CONTENTS struct contents below = {0};
    read_from(placing->home, path, &below);
    TRY(below.exists || home_put(placing->home, path, SPAN(""), false, err));
    *APPEND(placing->covers, placing->cover_count) = (struct mount){
        MOUNT_TEXT, path_join(placing->plan->home, path), span_dup(buf_span(&contents->bytes))};
    return true;
}

static struct kept_file *find_kept(const struct home_files *files, const char *path)
{
    for (size_t i = 0; i < files->keep.files.count; i++) {
        if (strcmp(files->keep.files.items[i], path) == 0)
            return &files->kept[i];
    }
    return NULL;
}

static bool place(struct placing *placing, const char *path, const struct contents *user,
                  const struct contents *policy, struct error *err)
{
    const struct home_files *files = placing->files;
    struct kept_file *kept = find_kept(files, path);
    bool is_shared = keep_has_directory_over(&files->keep, path);
    bool has_layers = user->exists || policy->exists;
    AUTO_CONTENTS struct contents layers = {0};
    AUTO_CONTENTS struct contents merged = {0};

    if (kept) {
        AUTO_FREE char *stored = path_join(files->keep.store, KEEP_FILES);
        TRY(update(placing, stored, path, user, &missing, has_layers, &kept->contents, err));
        apply(path, &missing, policy, &kept->contents);
        return write_to(placing->home, path, &missing, &kept->contents, err);
    }
    contents_copy(&layers, user);
    apply(path, &missing, policy, &layers);
    if (is_shared && has_placeholder(files, policy))
        return cover(placing, path, &layers, err);
    if (is_shared || files->is_persistent)
        return update(placing, placing->home, path, &layers, policy, has_layers, &merged, err);
    return write_to(placing->home, path, &missing, &layers, err);
}

static bool is_lasting(const struct home_files *files, const char *path)
{
    return files->is_persistent || keep_has_directory_over(&files->keep, path) ||
           find_kept(files, path);
}

/* Git merges its two files itself, and `git config --global` writes to this one if it exists. */
static bool add_git_user_config(const struct placing *placing, struct error *err)
{
    AUTO_FREE char *path = path_join(placing->home, GIT_USER_CONFIG);
    struct stat status;
    return !is_lasting(placing->files, GIT_USER_CONFIG) ||
           plan_shows_in_home(placing->plan, GIT_USER_CONFIG) || lstat(path, &status) == 0 ||
           home_put(placing->home, GIT_USER_CONFIG, SPAN(""), false, err);
}

static bool place_all(struct placing *placing, const struct job *job, struct error *err)
{
    const struct home_files *files = placing->files;
    AUTO_PATH_TABLE struct table users = {0};
    AUTO_PATH_TABLE struct table placed = {0};
    AUTO_STRLIST struct strlist others = {0};

    for (size_t i = 0; i < files->imported.count; i++) {
        struct imported_file *file = &files->imported.files[i];
        table_put(&users, span_of(file->path), &file->contents);
        STRLIST_ADD(&others, file->path);
    }
    for (size_t i = 0; i + 1 < job->files.count; i += 2) {
        const char *path = job->files.items[i];
        AUTO_CONTENTS struct contents policy = {.exists = true};
        buf_add_text(&policy.bytes, job->files.items[i + 1]);
        settings_file_join_parts(path, &policy);
        table_put(&placed, span_of(path), placing);
        TRY(place(placing, path, table_get(&users, span_of(path)) ?: &missing, &policy, err));
    }
    strlist_add_all(&others, (const char *const *)files->keep.files.items);
    /* What the user has deleted since the last run goes too. */
    if (files->applied)
        home_list_files(files->applied, &others);
    for (size_t i = 0; i < others.count; i++) {
        const char *path = others.items[i];
        const struct contents *user = table_get(&users, span_of(path));
        if (!table_put(&placed, span_of(path), placing) && (user || is_lasting(files, path)) &&
            keep_is_sandboxes_own(&files->keep, placing->plan, path))
            TRY(place(placing, path, user ?: &missing, &missing, err));
    }
    return add_git_user_config(placing, err);
}

bool home_files_place(const struct plan *plan, const struct job *job, int init, struct error *err)
{
    struct home_files *files = plan->home_files;
    AUTO(placing_free) struct placing placing = {plan, files};
    AUTO_FD int root = late_open_entry(init, "root", err);
    TRY(root >= 0 && trust_fill(plan, &files->trust_directories, root, err));
    AUTO_FD int home = tree_open(root, plan->home + 1, O_PATH | O_DIRECTORY);
    if (home < 0)
        return FAIL_ERRNO(err, "cannot open the sandbox's home directory");

    AUTO_FD int lock = files->applied ? state_file_lock_directory(files->applied, err) : -1;
    TRY(!files->applied || lock >= 0);
    placing.home = mem_format("/proc/self/fd/%d", home);
    files->kept = mem_array(files->keep.files.count + 1, sizeof *files->kept);
    TRY(place_all(&placing, job, err));
    file_close(&lock);
    return late_mount(init, placing.covers, placing.cover_count, err);
}

/* Saving. */

/* P4: a tool may have copied a placeholder into its settings or its history. */
static void blank_placeholders(const struct home_files *files, struct contents *contents)
{
    for (size_t i = 0; i < files->placeholders.count; i++) {
        struct span wanted = span_of(files->placeholders.items[i]);
        for (size_t at = 0; (at += span_search(span_skip(buf_span(&contents->bytes), at), wanted)) <
                            buf_len(&contents->bytes);
             at += wanted.len)
            memset(buf_bytes(&contents->bytes) + at, 'x', wanted.len);
    }
}

static bool save_changes(const struct plan *plan, const char *path, struct kept_file *kept,
                         const struct contents *now, struct error *err)
{
    const struct home_files *files = plan->home_files;
    AUTO_FREE char *stored = path_join(files->keep.store, KEEP_FILES);
    AUTO_CONTENTS struct contents before = {0};
    AUTO_CONTENTS struct contents merged = {0};
    /* A tool that is killed as it rewrites a file leaves it empty. */
    bool is_emptied = now->exists && !buf_len(&now->bytes) && buf_len(&kept->contents.bytes);

    if (contents_equal(&kept->contents, now))
        return true;
    AUTO_FD int lock = state_file_lock_directory(files->applied, err);
    TRY(lock >= 0);
    read_from(stored, path, &before);
    contents_copy(&merged, &before);
    enum merge_result result = settings_file_merge_notes(path, &kept->contents, now, &merged)
                                   ? MERGE_DONE
                                   : settings_file_merge(path, &kept->contents, now, &merged);
    if (result == MERGE_FAILED || (is_emptied && settings_file_is_damaged(path, now)))
        return FAIL(err, "it is not valid in its format, or has too many values; the last good "
                         "version stays");
    if (buf_len(&merged.bytes) > FILE_SIZE_MAX)
        return FAIL(err, "it is over %zu MiB; keep its directory instead", FILE_SIZE_MAX / MIB);
    blank_placeholders(files, &merged);

    /* What this run saved last differs from the stored file only by its placeholders. */
    AUTO_CONTENTS struct contents own = {0};
    contents_copy(&own, &kept->contents);
    blank_placeholders(files, &own);
    if (is_emptied || (result == MERGE_REPLACED && !contents_equal(&own, &before)))
        TRY(keep_replaced(plan, path, &before,
                          is_emptied ? "was left empty" : "cannot be merged with other changes",
                          &kept->notice, err));
    TRY(write_to(stored, path, &before, &merged, err));
    contents_copy(&kept->contents, now);
    return true;
}

static bool is_same_file(int from, int to, const char *name)
{
    AUTO_BUF struct buf our_link = {0};
    AUTO_BUF struct buf their_link = {0};
    AUTO_FD int ours = tree_open(from, name, O_RDONLY);
    AUTO_FD int theirs = tree_open(to, name, O_RDONLY);
    char our_piece[16 * KIB], their_piece[sizeof our_piece];

    if (tree_read_link(from, name, &our_link) && tree_read_link(to, name, &their_link))
        return span_equal(buf_span(&our_link), buf_span(&their_link));
    for (size_t done = 0; done <= COMPARED_SIZE_MAX; done += sizeof our_piece) {
        ssize_t size = pread(ours, our_piece, sizeof our_piece, (off_t)done);
        REQUIRE(size >= 0 && pread(theirs, their_piece, sizeof their_piece, (off_t)done) == size &&
                memcmp(our_piece, their_piece, (size_t)size) == 0);
        if (!size)
            return true;
    }
    return false;
}

static bool is_directory_at(int parent, const char *name)
{
    struct stat status;
    return fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode);
}

/*
 * Moves the directory `from_name` to `to_name`, which a parallel run may have made and may be
 * using. P8: it replaces nothing, and is false if something is left. Files that lie side by side
 * may belong together, as a database and its journal do, so they all stay if one of them clashes.
 * NOLINTNEXTLINE(misc-no-recursion): it goes JOIN_DEPTH_MAX deep */
static bool join(int from_parent, const char *from_name, int to_parent, const char *to_name,
                 unsigned depth)
{
    AUTO_STRLIST struct strlist names = {0};
    AUTO_FD int from = tree_open(from_parent, from_name, O_RDONLY | O_DIRECTORY);
    bool has_clash = false;
    struct stat status;

    if (renameat2(from_parent, from_name, to_parent, to_name, RENAME_NOREPLACE) == 0)
        return true;
    /* Even if there is none: NFS has no such flag, and a read-only directory cannot be moved. */
    REQUIRE(depth < JOIN_DEPTH_MAX &&
            (mkdirat(to_parent, to_name, STATE_DIRECTORY_MODE) == 0 || errno == EEXIST));
    AUTO_FD int to = tree_open(to_parent, to_name, O_RDONLY | O_DIRECTORY);
    REQUIRE(from >= 0 && to >= 0 && strlist_read_directory(from, &names));
    tree_make_writable(from);
    tree_make_writable(to);
    for (size_t i = 0; i < names.count && !has_clash; i++) {
        const char *name = names.items[i];
        has_clash = !is_directory_at(from, name) &&
                    fstatat(to, name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
                    !is_same_file(from, to, name);
    }
    for (size_t i = 0; i < names.count; i++) {
        const char *name = names.items[i];
        if (is_directory_at(from, name))
            join(from, name, to, name, depth + 1);
        else if (!has_clash && (linkat(from, name, to, name, 0) == 0 ||
                                (errno == EEXIST && is_same_file(from, to, name))))
            unlinkat(from, name, 0);
    }
    return unlinkat(from_parent, from_name, AT_REMOVEDIR) == 0;
}

/* Only a path that has never been a file becomes a kept directory. */
static bool save_directory(const struct plan *plan, int home, const char *path, struct error *err)
{
    const struct keep *keep = &plan->home_files->keep;
    const char *name;
    AUTO_FD int from = tree_open_parent(home, path, &name);
    AUTO_FREE char *copy = mem_format("%s%s/%s", plan->kept, plan->home, path);
    AUTO_FREE char *directory = path_parent(copy);
    AUTO_FREE char *stored = keep_directory_path(keep, path);
    struct table copies = {0}; /* the process is about to exit */

    TRY(file_make_directory(directory, STATE_DIRECTORY_MODE, err));
    if (from < 0 || !tree_copy(from, name, directory, &copies))
        return FAIL_ERRNO(err, "cannot copy it to %s", directory);
    if (!strlist_has(&keep->undecided, path) || keep_has_file(keep, path))
        return FAIL(err,
                    "it is kept as a file, and this run made a directory there, whose files are in "
                    "%s; to keep a directory, end its path with a slash",
                    copy);
    AUTO_FREE char *stores = path_parent(stored);
    AUTO_FD int ours = open(directory, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_FD int theirs = open(stores, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (is_directory_at(ours, name) && !join(ours, name, theirs, basename(stored), 0))
        return FAIL(err, "another run has made some of its files too; this run's are in %s", copy);
    tree_remove_empty(directory, plan->kept);
    return true;
}

static bool save(const struct plan *plan, int home, size_t number, bool is_last, struct error *err)
{
    const struct home_files *files = plan->home_files;
    const char *path = files->keep.files.items[number];
    struct kept_file *kept = &files->kept[number];
    AUTO_FD int found = tree_open(home, path, O_PATH);
    AUTO_CONTENTS struct contents now = {0};
    struct stat status;

    /* A tool may remove a file for a moment, so only the last look counts that as a change. */
    if (found < 0 && errno == ENOENT)
        return !is_last || save_changes(plan, path, kept, &now, err);
    if (found < 0 || fstat(found, &status) < 0)
        return FAIL(err, "it is a symbolic link, or cannot be reached");
    if (S_ISDIR(status.st_mode))
        return !is_last || save_directory(plan, home, path, err);

    AUTO_FREE char *self = mem_format("/proc/self/fd/%d", found);
    const struct file_stamp stamp = file_stamp_of(self);
    if (!is_last && (!stamp.size || file_stamp_equal(&stamp, &kept->stamp)))
        return true;
    kept->stamp = stamp;
    now.exists = home_read(home, path, FILE_SIZE_MAX, &now.bytes, &now.is_executable);
    if (!now.exists)
        return FAIL(err, "it is not a readable, regular file of at most %zu MiB",
                    FILE_SIZE_MAX / MIB);
    return save_changes(plan, path, kept, &now, err);
}

void home_files_save_until_end(const struct plan *plan, int home, int init,
                               struct strlist *problems)
{
    const struct strlist *paths = &plan->home_files->keep.files;
    for (bool is_last = !paths->count; !is_last;) {
        is_last = poll(&(struct pollfd){init, POLLIN}, 1, SAVE_INTERVAL_MS) > 0;
        for (size_t i = 0; i < paths->count; i++) {
            struct error why;
            if (!save(plan, home, i, is_last, &why) && is_last)
                strlist_take(problems,
                             mem_format("cannot keep ~/%s: %s", paths->items[i], why.text));
            if (is_last && plan->home_files->kept[i].notice)
                STRLIST_ADD(problems, plan->home_files->kept[i].notice);
        }
    }
}

void home_files_free(struct home_files *files)
{
    if (!files)
        return;
    for (size_t i = 0; files->kept && i < files->keep.files.count; i++)
        contents_free(&files->kept[i].contents);
    mem_free(files->kept);
    keep_free(&files->keep);
    imported_free(&files->imported);
    strlist_free(&files->placeholders);
    strlist_free(&files->trust_directories);
    mem_free(files->applied);
    mem_free(files);
}
