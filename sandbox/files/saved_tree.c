#include "sandbox/files/saved_tree.h"

#include <errno.h>
#include <unistd.h>

#include "sandbox/files/path.h"
#include "sandbox/files/sorted.h"
#include "sandbox/files/tree.h"

static int compare_name(const void *name, const void *file)
{
    return strcmp(name, ((const struct saved_file *)file)->name);
}

static size_t find_place(const struct saved_tree *saved, const char *name)
{
    return sorted_lower_bound(name, saved->files, saved->count, sizeof *saved->files, compare_name);
}

const struct saved_file *saved_tree_find(const struct saved_tree *saved, const char *name)
{
    size_t i = find_place(saved, name);
    return i < saved->count && strcmp(saved->files[i].name, name) == 0 ? &saved->files[i] : NULL;
}

struct span saved_tree_text(const struct saved_tree *saved)
{
    const struct saved_file *top = saved_tree_find(saved, "");
    return top && S_ISREG(top->mode) ? buf_span(&top->bytes) : SPAN("");
}

struct saved_file *saved_tree_put(struct saved_tree *saved, const char *name, mode_t mode,
                                  struct span bytes)
{
    struct saved_file made = {mem_strdup(name), mode};
    size_t i = find_place(saved, name);

    buf_add(&made.bytes, bytes);
    if (saved_tree_find(saved, name)) {
        mem_free(saved->files[i].name);
        buf_free(&saved->files[i].bytes);
    } else {
        const struct saved_file *last = APPEND(saved->files, saved->count);
        memmove(&saved->files[i + 1], &saved->files[i],
                (size_t)(last - &saved->files[i]) * sizeof made);
    }
    saved->files[i] = made;
    return &saved->files[i];
}

static bool is_under(const char *name, const char *top)
{
    return !top[0] || path_is_within(name, top);
}

void saved_tree_remove(struct saved_tree *saved, const char *name)
{
    size_t kept = 0;
    for (size_t i = 0; i < saved->count; i++) {
        if (!is_under(saved->files[i].name, name)) {
            saved->files[kept++] = saved->files[i];
            continue;
        }
        mem_free(saved->files[i].name);
        buf_free(&saved->files[i].bytes);
    }
    saved->count = kept;
}

static bool is_left_out(const struct saved_tree *saved, const char *name)
{
    return strlist_has(&saved->left_out, name) || (saved->ignores_samples && !strchr(name, '/') &&
                                                   span_ends_with(span_of(name), SPAN(".sample")));
}

static bool read_bytes(int parent, const char *entry, mode_t mode, size_t limit, struct buf *out)
{
    return S_ISLNK(mode) ? tree_read_link(parent, entry, out)
                         : tree_read_at(parent, entry, limit, out);
}

/* NOLINTNEXTLINE(misc-no-recursion): SAVED_DEPTH_MAX bounds it. */
static bool read_entry(struct saved_tree *saved, int parent, const char *entry, const char *name,
                       int depth, size_t *room)
{
    AUTO_BUF struct buf bytes = {0};
    AUTO_STRLIST struct strlist entries = {0};
    struct stat status;

    if (is_left_out(saved, name))
        return true;
    if (fstatat(parent, entry, &status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT;
    errno = EFBIG;
    REQUIRE(saved->count < SAVED_FILES_MAX && depth < SAVED_DEPTH_MAX &&
            (size_t)status.st_size <= *room);
    if (S_ISREG(status.st_mode) || S_ISLNK(status.st_mode)) {
        REQUIRE(read_bytes(parent, entry, status.st_mode, *room, &bytes));
        *room -= MIN(*room, buf_len(&bytes));
    } else if (!S_ISDIR(status.st_mode)) {
        return true;
    }
    struct saved_file *file = saved_tree_put(saved, name, status.st_mode, buf_span(&bytes));
    file->has_other_names = S_ISREG(status.st_mode) && status.st_nlink > 1;
    if (!S_ISDIR(status.st_mode))
        return true;

    AUTO_FD int directory = tree_open(parent, entry, O_PATH | O_DIRECTORY);
    REQUIRE(directory >= 0 && strlist_read_directory(directory, &entries));
    for (size_t i = 0; i < entries.count; i++) {
        AUTO_FREE char *below = tree_join(name, entries.items[i]);
        REQUIRE(read_entry(saved, directory, entries.items[i], below, depth + 1, room));
    }
    return true;
}

bool saved_tree_read(struct saved_tree *saved, const char *top, const char *name, struct error *err)
{
    AUTO_FREE char *path = tree_join(top, name);
    const char *entry;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &entry);
    bool is_absent = parent < 0 && (errno == ENOENT || errno == ENOTDIR);
    size_t room = SAVED_BYTES_MAX;

    saved_tree_remove(saved, name);
    if (is_absent)
        return true;
    if (parent < 0 || !read_entry(saved, parent, entry, name, 0, &room))
        return errno == EFBIG ? FAIL(err, "%s has over %zu MiB or %d files", path,
                                     SAVED_BYTES_MAX / MIB, SAVED_FILES_MAX)
                              : FAIL_ERRNO(err, "cannot read all of %s", path);
    for (size_t end = 0; saved_tree_find(saved, name) && name[end]; end++) {
        AUTO_FREE char *above = span_dup(span_make(name, end));
        if ((!end || name[end] == '/') && !saved_tree_find(saved, above))
            saved_tree_put(saved, above, S_IFDIR | 0755, SPAN(""));
    }
    return true;
}

bool saved_tree_read_regular(const char *path, struct saved_tree *file)
{
    struct error ignored;
    struct stat status;
    return tree_stat(path, &status) && S_ISREG(status.st_mode) &&
           saved_tree_read(file, path, "", &ignored);
}

bool saved_tree_read_entry(struct saved_tree *saved, const char *top, const char *name,
                           struct error *err)
{
    AUTO_FREE char *path = tree_join(top, name);
    AUTO_SAVED_TREE struct saved_tree entry = {0};
    struct stat status;
    size_t size = 0;

    if (is_left_out(saved, name))
        return true;
    if (tree_stat(path, &status) && S_ISDIR(status.st_mode))
        saved_tree_put(&entry, "", status.st_mode, SPAN(""));
    else
        TRY(saved_tree_read(&entry, path, "", err));
    for (size_t i = 0; i < saved->count; i++)
        size += strcmp(saved->files[i].name, name) ? buf_len(&saved->files[i].bytes) : 0;
    const struct saved_file *file = saved_tree_find(&entry, "");
    if (file && (saved->count >= SAVED_FILES_MAX || size + buf_len(&file->bytes) > SAVED_BYTES_MAX))
        return FAIL(err, "%s has over %zu MiB or %d files", top, SAVED_BYTES_MAX / MIB,
                    SAVED_FILES_MAX);
    if (!file || !S_ISDIR(file->mode))
        saved_tree_remove(saved, name);
    if (file)
        saved_tree_put(saved, name, file->mode, buf_span(&file->bytes))->has_other_names =
            file->has_other_names;
    return true;
}

static bool write_file(const struct saved_file *file, const char *path)
{
    struct error ignored;
    const char *entry;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &entry);

    REQUIRE(parent >= 0);
    if (S_ISDIR(file->mode))
        return mkdirat(parent, entry, (file->mode & ACCESSPERMS) | S_IRWXU) == 0;
    if (S_ISLNK(file->mode)) {
        AUTO_FREE char *target = span_dup(buf_span(&file->bytes));
        return symlinkat(target, parent, entry) == 0;
    }
    AUTO_FD int fd = openat(parent, entry, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    return fd >= 0 && file_write_fd(fd, buf_span(&file->bytes), &ignored) &&
           fchmod(fd, file->mode & ACCESSPERMS) == 0;
}

bool saved_tree_write(const struct saved_tree *saved, const char *top, const char *name,
                      struct error *err)
{
    for (size_t i = 0; i < saved->count; i++) {
        if (!is_under(saved->files[i].name, name))
            continue;
        AUTO_FREE char *path = tree_join(top, saved->files[i].name);
        if (!write_file(&saved->files[i], path))
            return FAIL_ERRNO(err, "cannot write %s", path);
    }
    return true;
}

static bool is_same_file(const struct saved_file *file, int parent, const char *entry,
                         const struct stat *status)
{
    AUTO_BUF struct buf bytes = {0};
    return !((file->mode ^ status->st_mode) & (S_IFMT | S_IXUSR)) &&
           (size_t)status->st_size == buf_len(&file->bytes) &&
           read_bytes(parent, entry, file->mode, buf_len(&file->bytes), &bytes) &&
           span_equal(buf_span(&bytes), buf_span(&file->bytes));
}

static void add_missing(const struct saved_tree *saved, int directory, const char *name,
                        struct strlist *names)
{
    AUTO_FREE char *prefix = mem_format("%s%s", name, name[0] ? "/" : "");
    for (size_t i = find_place(saved, prefix); i < saved->count; i++) {
        struct span rest = span_of(saved->files[i].name);
        if (!span_take_prefix(&rest, span_of(prefix)))
            break;
        if (rest.len && !span_contains(rest, '/') && !is_left_out(saved, saved->files[i].name) &&
            faccessat(directory, rest.ptr, F_OK, AT_SYMLINK_NOFOLLOW) < 0)
            STRLIST_ADD(names, saved->files[i].name);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than what was saved. */
static void compare_entry(const struct saved_tree *saved, int parent, const char *entry,
                          const char *name, struct strlist *names)
{
    const struct saved_file *file = saved_tree_find(saved, name);
    AUTO_STRLIST struct strlist entries = {0};
    struct stat status;

    if (is_left_out(saved, name))
        return;
    if (fstatat(parent, entry, &status, AT_SYMLINK_NOFOLLOW) < 0) {
        if (file)
            STRLIST_ADD(names, name);
        return;
    }
    if (!S_ISDIR(status.st_mode)) {
        bool is_special = !S_ISREG(status.st_mode) && !S_ISLNK(status.st_mode);
        /* A socket or FIFO in a guarded directory belongs to some tool, and has no contents. */
        if (file ? !is_same_file(file, parent, entry, &status) : !(is_special && name[0]))
            STRLIST_ADD(names, name);
        return;
    }
    AUTO_FD int directory = tree_open(parent, entry, O_PATH | O_DIRECTORY);
    if ((file ? !S_ISDIR(file->mode) : name[0] != '\0') ||
        !strlist_read_directory(directory, &entries)) {
        STRLIST_ADD(names, name);
        return;
    }
    for (size_t i = 0; i < entries.count; i++) {
        AUTO_FREE char *below = tree_join(name, entries.items[i]);
        compare_entry(saved, directory, entries.items[i], below, names);
    }
    add_missing(saved, directory, name, names);
}

void saved_tree_compare(const struct saved_tree *saved, const char *top, struct strlist *names)
{
    const char *entry;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, top, &entry);
    compare_entry(saved, parent, entry, "", names);
}

bool saved_tree_differs(const struct saved_tree *saved, const char *top, const char *name)
{
    AUTO_FREE char *path = tree_join(top, name);
    AUTO_STRLIST struct strlist names = {0};
    const char *entry;
    AUTO_FD int parent = tree_open_parent(AT_FDCWD, path, &entry);
    compare_entry(saved, parent, entry, name, &names);
    return names.count > 0;
}

void saved_tree_copy(struct saved_tree *to, const struct saved_tree *from)
{
    saved_tree_free(to);
    for (size_t i = 0; i < from->count; i++) {
        const struct saved_file *file = &from->files[i];
        struct saved_file *copy =
            saved_tree_put(to, file->name, file->mode, buf_span(&file->bytes));
        copy->has_other_names = file->has_other_names;
    }
    strlist_add_all(&to->left_out, (const char *const *)from->left_out.items);
    to->ignores_samples = from->ignores_samples;
}

void saved_tree_free(struct saved_tree *saved)
{
    saved_tree_remove(saved, "");
    mem_free(saved->files);
    strlist_free(&saved->left_out);
    *saved = (struct saved_tree){0};
}
