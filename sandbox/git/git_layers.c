#include "sandbox/git/git_layers.h"

#include <errno.h>
#include <stdio.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"

#define TEXT_MAX (4 * MIB)
#define COMPARED_MAX (64 * MIB)
#define TEMPORARY "postern.lock"
#define DIRECTORY_FLAGS (O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)

const struct layered_root *layered_root_of(const struct layered_copy *copy, const char *path)
{
    for (size_t i = 0; i < copy->root_count; i++) {
        if (path_is_within(path, copy->roots[i].host))
            return &copy->roots[i];
    }
    return NULL;
}

static void add_part(struct layered *directory, int fd, bool is_own)
{
    if (fd >= 0) {
        *APPEND(directory->fds, directory->count) = fd;
        directory->own_count += is_own;
    } else if (errno != ENOENT) {
        directory->failure = errno;
    }
}

struct layered layered_open_oldest(const struct layered_root *root, size_t count, const char *path)
{
    AUTO_LAYERED struct layered top = {0};
    for (size_t i = root->layer_count - count; i < root->layer_count; i++)
        add_part(&top, open(root->layers[i], DIRECTORY_FLAGS), true);
    add_part(&top, open(root->host, DIRECTORY_FLAGS), false);
    return layered_descend(&top, path + strlen(root->host));
}

struct layered layered_open(const struct layered_root *root, const char *path)
{
    return layered_open_oldest(root, root->layer_count, path);
}

struct layered layered_open_host(const struct layered_root *root, const char *path)
{
    return layered_open_oldest(root, 0, path);
}

struct layered layered_open_directory(const char *path)
{
    return layered_open_host(&(struct layered_root){.host = path}, path);
}

static bool is_opaque(int fd)
{
    char value = 0;
    return fgetxattr(fd, TREE_OPAQUE, &value, 1) == 1 && value == 'y';
}

static struct layered open_child(const struct layered *parent, const char *name)
{
    struct layered child = {.hides_host = parent->hides_host, .failure = parent->failure};

    for (size_t i = 0; i < parent->count; i++) {
        bool is_own = i < parent->own_count;
        int fd = openat(parent->fds[i], name, DIRECTORY_FLAGS);
        /* A whiteout, or any other file, covers the layers below it. */
        bool is_file = fd < 0 && (errno == ENOTDIR || errno == ELOOP);
        if (!is_file)
            add_part(&child, fd, is_own);
        if (is_file || (is_own && fd >= 0 && strcmp(name, ".") != 0 && is_opaque(fd))) {
            child.hides_host |= is_own;
            break;
        }
    }
    return child;
}

struct layered layered_descend(const struct layered *from, const char *path)
{
    struct layered directory = {0};
    const struct layered *parent = from;

    for (struct span rest = span_of(path); rest.len;) {
        AUTO_FREE char *name = span_dup(span_take_until(&rest, '/'));
        if (!name[0])
            continue;
        struct layered child = strcmp(name, "..") ? open_child(parent, name) : (struct layered){0};
        layered_close(&directory);
        directory = child;
        parent = &directory;
    }
    return parent == from ? open_child(from, ".") : directory;
}

void layered_close(struct layered *directory)
{
    for (size_t i = 0; i < directory->count; i++)
        close(directory->fds[i]);
    mem_free(directory->fds);
    *directory = (struct layered){0};
}

struct layered_entry layered_find(const struct layered *directory, const char *name)
{
    for (size_t i = 0; i < directory->count; i++) {
        struct stat status;
        if (fstatat(directory->fds[i], name, &status, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        bool is_whiteout = S_ISCHR(status.st_mode) && status.st_rdev == 0;
        return (struct layered_entry){is_whiteout ? 0 : status.st_mode & S_IFMT,
                                      i < directory->own_count, directory->fds[i]};
    }
    return (struct layered_entry){0, directory->hides_host, -1};
}

static struct layered open_parent(const struct layered *directory, const char *path,
                                  const char **name)
{
    const char *slash = strrchr(path, '/');
    AUTO_FREE char *parent = span_dup(span_make(path, slash ? (size_t)(slash - path) : 0));
    *name = slash ? slash + 1 : path;
    return layered_descend(directory, parent);
}

struct layered_entry layered_find_path(const struct layered *directory, const char *path)
{
    const char *name = NULL;
    AUTO_LAYERED struct layered parent = open_parent(directory, path, &name);
    struct layered_entry entry = layered_find(&parent, name);
    entry.parent = -1;
    return entry;
}

static bool check_open(const struct layered *directory, struct error *err)
{
    return !directory->failure ||
           FAIL(err, "cannot open one of git's directories: %s", strerror(directory->failure));
}

bool layered_list(const struct layered *directory, bool is_own_only, struct strlist *names,
                  struct error *err)
{
    AUTO_PATH_TABLE struct table seen = {0};
    TRY(check_open(directory, err));
    for (size_t i = 0; i < (is_own_only ? directory->own_count : directory->count); i++) {
        AUTO_STRLIST struct strlist part = {0};
        if (!strlist_read_directory(directory->fds[i], &part))
            return FAIL_ERRNO(err, "cannot list one of git's directories");
        for (size_t j = 0; j < part.count; j++) {
            if (!table_put(&seen, span_of(part.items[j]), names))
                STRLIST_ADD(names, part.items[j]);
        }
    }
    return true;
}

bool layered_read(const struct layered *directory, const char *path, size_t limit, struct buf *out,
                  struct error *err)
{
    const char *name = path;
    AUTO_LAYERED struct layered parent = {0};

    if (strchr(path, '/')) {
        parent = open_parent(directory, path, &name);
        directory = &parent;
    }
    TRY(check_open(directory, err));
    struct layered_entry entry = layered_find(directory, name);
    if (entry.type != S_IFREG)
        return true;
    AUTO_FD int fd = openat(entry.parent, name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    /* The user's git may be packing refs just now. */
    if (fd < 0)
        return errno == ENOENT || FAIL_ERRNO(err, "cannot open %s", path);
    return file_read_fd(fd, limit, out, err) || FAIL_WITHIN(err, "%s", path);
}

char *layered_read_text(const struct layered *directory, const char *path)
{
    AUTO_BUF struct buf bytes = {0};
    struct error ignored;

    if (!layered_read(directory, path, TEXT_MAX, &bytes, &ignored) ||
        span_contains(buf_span(&bytes), '\0'))
        return NULL;
    struct span text = buf_span(&bytes);
    return span_dup(span_head(text, text.len - span_ends_with(text, SPAN("\n"))));
}

bool layered_differs(const struct layered_root *root, const char *path)
{
    AUTO_FREE char *parent = path_parent(path);
    AUTO_LAYERED struct layered own = layered_open(root, parent);
    const char *name = strrchr(path, '/') + 1;
    struct layered_entry file = layered_find(&own, name);
    REQUIRE(file.is_own);
    AUTO_LAYERED struct layered host = layered_open_host(root, parent);
    AUTO_BUF struct buf ours = {0};
    AUTO_BUF struct buf theirs = {0};
    struct error ignored;

    return file.type != layered_find(&host, name).type || file.type == S_IFLNK ||
           !layered_read(&own, name, COMPARED_MAX, &ours, &ignored) ||
           !layered_read(&host, name, COMPARED_MAX, &theirs, &ignored) ||
           !span_equal(buf_span(&ours), buf_span(&theirs));
}

/* Opens the directory `name` of the top layer for writing, and creates it if necessary. */
static int open_upper(int parent, const char *name, mode_t mode)
{
    int fd = openat(parent, name, DIRECTORY_FLAGS);
    struct stat status;

    if (fd < 0) {
        /* A directory that replaces a whiteout or file must hide the lower layers too. */
        bool was_file = errno != ENOENT && unlinkat(parent, name, 0) == 0;
        if (mkdirat(parent, name, S_IRWXU) < 0 || (fd = openat(parent, name, DIRECTORY_FLAGS)) < 0)
            return -1;
        if ((was_file && fsetxattr(fd, TREE_OPAQUE, "y", 1, 0) < 0) ||
            fchmod(fd, mode | S_IRWXU) < 0)
            file_close(&fd);
    } else if (fstat(fd, &status) == 0 && !(status.st_mode & S_IWUSR)) {
        fchmod(fd, status.st_mode | S_IWUSR);
    }
    return fd;
}

static int open_upper_parent(const struct layered_root *root, const char *path)
{
    AUTO_FD int fd = open(root->layers[0], DIRECTORY_FLAGS);

    for (const char *start = path + strlen(root->host) + 1, *end;
         fd >= 0 && (end = strchr(start, '/')); start = end + 1) {
        AUTO_FREE char *above = span_dup(span_make(path, (size_t)(end - path)));
        AUTO_LAYERED struct layered shown = layered_open(root, above);
        AUTO_FD int parent = file_take(&fd);
        struct stat status = {.st_mode = S_IRWXU};
        /* The overlay shows the mode of the topmost layer, so copy the mode that shows now. */
        if (shown.count)
            fstat(shown.fds[0], &status);
        fd = open_upper(parent, above + (start - path), status.st_mode & ALLPERMS);
    }
    return file_take(&fd);
}

bool layered_write(const struct layered_root *root, const char *path, struct span text,
                   struct error *err)
{
    AUTO_FD int parent = open_upper_parent(root, path);
    const char *name = strrchr(path, '/') + 1;
    struct stat status;

    if (parent < 0)
        return FAIL_ERRNO(err, "cannot write %s in the copy", path);
    if (!text.len ||
        (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISDIR(status.st_mode)))
        TRY(tree_remove(parent, name, err));
    if (!text.len)
        return !layered_types(root, path).copy || mknodat(parent, name, S_IFCHR, 0) == 0 ||
               FAIL_ERRNO(err, "cannot delete %s in the copy", path);
    TRY(tree_remove(parent, TEMPORARY, err));
    AUTO_FD int fd = openat(parent, TEMPORARY, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
    TRY(fd < 0 || file_write_fd(fd, text, err));
    return (fd >= 0 && renameat(parent, TEMPORARY, parent, name) == 0) ||
           FAIL_ERRNO(err, "cannot write %s in the copy", path);
}

bool layered_copy_up(const struct layered_root *root, const char *path, struct error *err)
{
    AUTO_FD int parent = open_upper_parent(root, path);

    TRY(parent < 0 || tree_remove(parent, TEMPORARY, err));
    return (parent >= 0 && tree_copy_file(AT_FDCWD, path, parent, TEMPORARY) &&
            renameat(parent, TEMPORARY, parent, strrchr(path, '/') + 1) == 0) ||
           FAIL_ERRNO(err, "cannot write %s in the copy", path);
}

struct layered_types layered_types(const struct layered_root *root, const char *path)
{
    if (strcmp(path, root->host) == 0)
        return (struct layered_types){S_IFDIR, S_IFDIR};
    AUTO_FREE char *parent = path_parent(path);
    AUTO_LAYERED struct layered copy = layered_open(root, parent);
    AUTO_LAYERED struct layered host = layered_open_host(root, parent);
    const char *name = strrchr(path, '/') + 1;
    return (struct layered_types){layered_find(&copy, name).type, layered_find(&host, name).type};
}

struct layered_types layered_types_in(const struct layered_root *root, const char *directory,
                                      const char *name)
{
    AUTO_FREE char *file = path_join(directory, name);
    return layered_types(root, file);
}
