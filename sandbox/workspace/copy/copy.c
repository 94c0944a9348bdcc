#include "sandbox/workspace/copy/copy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"

#define STORE "workspaces"
#define LAYERS STORE "/.layers"
#define FORMAT "postern-copy 1"
#define DESCRIPTION_MAX (16 * MIB)
#define LAYER_ID_LENGTH 8
#define NAME_SUFFIX_LENGTH 6
/* How long a run waits for a `list` or `diff` that happens to be reading its copy. */
#define READER_WAIT_MS 3000

/* Without this attribute, overlayfs shows the whiteouts in a directory that is not merged. */
#define ORIGIN "user.overlay.origin"

static bool is_name(const char *name)
{
    return ascii_is_alnum(name[0]) && strlen(name) <= COPY_NAME_MAX &&
           span_all(span_of(name), ascii_is_name_char);
}

static bool check_name(const char *name, const char *what, struct error *err)
{
    return is_name(name) ||
           FAIL(err,
                "\"%s\" cannot name a %s; use up to %d letters, digits, '.', '_' and '-', starting "
                "with a letter or digit",
                name, what, COPY_NAME_MAX);
}

char *copy_path(const struct copy *copy, const char *name)
{
    return mem_format("%s/%s", copy->directory, name);
}

bool copy_read_file(const struct copy *copy, const char *name, struct buf *text, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, name);
    return state_file_read(path, COPY_FILE_MAX, text, err);
}

bool copy_write_file(const struct copy *copy, const char *name, const struct buf *text,
                     struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, name);
    return file_replace(path, buf_span(text), 0600, err);
}

char *copy_layer_path(const struct copy *copy, size_t layer, size_t root)
{
    return mem_format("%s/.layers/%s/%zu", copy->store, copy->layers.items[layer], root);
}

void copy_layer_paths(const struct copy *copy, size_t root, size_t first, struct strlist *paths)
{
    for (size_t layer = first; layer < copy->layers.count; layer++) {
        AUTO_FREE char *path = copy_layer_path(copy, layer, root);
        if (layer == 0 || access(path, F_OK) == 0 || errno != ENOENT)
            STRLIST_ADD(paths, path);
    }
}

char *copy_unapplied_layer(const struct copy *copy, size_t root)
{
    AUTO_FREE char *path = mem_format("%s/" COPY_UNAPPLIED "/%zu", copy->directory, root);
    return access(path, F_OK) == 0 ? TAKE(path) : NULL;
}

void copy_lower_layers(const struct copy *copy, size_t root, struct strlist *paths)
{
    AUTO_FREE char *unapplied = copy_unapplied_layer(copy, root);
    if (unapplied)
        STRLIST_ADD(paths, unapplied);
    else
        copy_layer_paths(copy, root, 1, paths);
}

char *copy_new_work_directory(const struct copy *copy, size_t root, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/work/%zu", copy->directory, root);
    bool is_made =
        tree_remove(AT_FDCWD, path, err) && file_make_directory(path, STATE_DIRECTORY_MODE, err);
    return is_made ? TAKE(path) : NULL;
}

static struct copy *new_copy(const char *state, const char *name)
{
    struct copy *copy = NEW(struct copy);
    /* Resolve the state directory now, because layers are opened without following any link. */
    AUTO_FREE char *store = state_path(state, STORE);
    AUTO_FREE char *real = realpath(store, NULL);
    copy->store = real ? TAKE(real) : TAKE(store);
    copy->state = mem_strdup(state);
    copy->name = mem_strdup(name);
    copy->directory = tree_join(copy->store, name);
    copy->lock = -1;
    return copy;
}

void copy_close(struct copy *copy)
{
    if (!copy)
        return;
    file_close(&copy->lock);
    strlist_free(&copy->roots);
    strlist_free(&copy->layers);
    strlist_free(&copy->snapshots);
    mem_free(copy->workspace);
    mem_free(copy->directory);
    mem_free(copy->name);
    mem_free(copy->store);
    mem_free(copy->state);
    mem_free(copy);
}

void copy_close_at(struct copy **copy)
{
    copy_close(*copy);
}

static void add_fields(struct buf *out, const char *key, const struct strlist *values)
{
    for (size_t i = 0; i < values->count; i++)
        buf_printf(out, "%s=%s%c", key, values->items[i], 0);
}

/* Each field ends with a NUL, because a path may hold any other byte. */
static bool save(const struct copy *copy, struct error *err)
{
    AUTO_BUF struct buf out = {0};

    buf_printf(&out, FORMAT "%ckind=%s%cused=%" PRId64 "%cworkspace=%s%c", 0,
               copy->kind == COPY_HELD ? "held" : "overlay", 0, copy->used, 0, copy->workspace, 0);
    if (copy->own_layer)
        buf_printf(&out, "own=1%c", 0);
    add_fields(&out, "root", &copy->roots);
    add_fields(&out, "layer", &copy->layers);
    add_fields(&out, "snapshot", &copy->snapshots);
    return copy_write_file(copy, "copy", &out, err);
}

static bool load(struct copy *copy, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, "copy");
    AUTO_BUF struct buf text = {0};
    uint64_t used = 0;

    TRY(file_read(path, DESCRIPTION_MAX, &text, err));
    struct span rest = buf_span(&text);
    bool is_known = span_equal(span_take_until(&rest, 0), SPAN(FORMAT));
    while (is_known && rest.len) {
        struct span value = span_take_until(&rest, 0);
        if (span_take_prefix(&value, SPAN("kind=")))
            copy->kind = span_equal(value, SPAN("held")) ? COPY_HELD : COPY_OVERLAY;
        else if (span_take_prefix(&value, SPAN("used=")))
            is_known = span_to_number(value, INT64_MAX, &used);
        else if (!copy->workspace && span_take_prefix(&value, SPAN("workspace=")))
            copy->workspace = span_dup(value);
        else if (span_equal(value, SPAN("own=1")))
            copy->own_layer = 1;
        else if (span_take_prefix(&value, SPAN("root=")))
            strlist_take(&copy->roots, span_dup(value));
        else if (span_take_prefix(&value, SPAN("layer=")))
            strlist_take(&copy->layers, span_dup(value));
        else if (span_take_prefix(&value, SPAN("snapshot=")))
            strlist_take(&copy->snapshots, span_dup(value));
        else
            is_known = false;
    }
    copy->used = (int64_t)used;
    return (is_known && copy->workspace && copy->roots.count &&
            copy->layers.count > copy->own_layer) ||
           FAIL(err, "%s is damaged or from a later Postern; upgrade Postern, or remove %s", path,
                copy->directory);
}

/* Hold this lock to create or remove copies and layers, so that no layer in use looks unused. */
static int lock_store(const char *state, struct error *err)
{
    AUTO_FREE char *path = state_path(state, LAYERS);
    return file_make_directory(path, STATE_DIRECTORY_MODE, err)
               ? state_file_lock_directory(path, err)
               : -1;
}

/* The kernel would mount one upper directory twice, and corrupt it, so a copy has a lock. */
static bool lock_copy(struct copy *copy, enum copy_access access, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, "lock");
    const struct flock whole = {.l_type = access == COPY_WRITE ? F_WRLCK : F_RDLCK};

    copy->lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    for (int waited = 0; waited < READER_WAIT_MS; waited++) {
        struct flock holder = whole;
        if (copy->lock >= 0 && fcntl(copy->lock, F_OFD_SETLK, &whole) == 0)
            return true;
        if (copy->lock < 0 || errno != EAGAIN || fcntl(copy->lock, F_OFD_GETLK, &holder) < 0)
            return FAIL_ERRNO(err, "cannot lock %s", path);
        if (holder.l_type == F_WRLCK)
            break;
        usleep(1000);
    }
    return FAIL(err, "the copy %s is in use by a run or another command; wait until that ends",
                copy->name);
}

bool copy_is_busy(const struct copy *copy)
{
    AUTO_FREE char *path = copy_path(copy, "lock");
    AUTO_FD int fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock whole = {.l_type = F_RDLCK};
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &whole) == 0 && whole.l_type != F_UNLCK;
}

static bool exists(const char *state, const char *name)
{
    AUTO_FREE char *path = mem_format("%s/" STORE "/%s/copy", state, name);
    return access(path, F_OK) == 0 || errno != ENOENT;
}

struct copy *copy_open(const char *state, const char *name, enum copy_access access,
                       struct error *err)
{
    if (!is_name(name) || !exists(state, name)) {
        error_format(err, "there is no copy named %s; see `postern workspace list`", name);
        return NULL;
    }
    AUTO_COPY struct copy *copy = new_copy(state, name);
    bool is_open = (access == COPY_PEEK || lock_copy(copy, access, err)) && load(copy, err);
    return is_open ? TAKE(copy) : NULL;
}

bool copy_list(const char *state, struct strlist *names, struct error *err)
{
    AUTO_FREE char *path = state_path(state, STORE);
    AUTO_STRLIST struct strlist all = {0};

    TRY(state_file_list(path, &all, err));
    for (size_t i = 0; i < all.count; i++) {
        if (is_name(all.items[i]) && exists(state, all.items[i]))
            STRLIST_ADD(names, all.items[i]);
    }
    return true;
}

/* An overlay's top has the upper directory's mode, so copy the mode of the directory below. */
static bool make_upper_roots(const struct copy *copy, struct error *err)
{
    for (size_t root = 0; root < copy->roots.count; root++) {
        AUTO_FREE char *path = copy_layer_path(copy, 0, root);
        AUTO_STRLIST struct strlist below = {0};
        struct stat status;

        if (access(path, F_OK) == 0)
            continue;
        copy_layer_paths(copy, root, 1, &below);
        STRLIST_ADD(&below, copy->roots.items[root]);
        if (stat(below.items[0], &status) < 0 || mkdir(path, S_IRWXU) < 0 ||
            chmod(path, status.st_mode & ALLPERMS) < 0)
            return FAIL_ERRNO(err, "cannot make a copy of %s in %s", copy->roots.items[root], path);
    }
    return true;
}

/* Puts an empty upper layer above the present ones. The store is locked. */
static bool push_layer(struct copy *copy, int store, struct error *err)
{
    char id[LAYER_ID_LENGTH + 1];
    struct strlist layers = {0};
    int made;

    if (copy->layers.count >= COPY_LAYERS_MAX)
        return FAIL(err, "a copy can have at most %d layers; apply it and start a new one",
                    COPY_LAYERS_MAX);
    do
        random_hex(id, LAYER_ID_LENGTH);
    while ((made = mkdirat(store, id, STATE_DIRECTORY_MODE)) < 0 && errno == EEXIST);
    if (made < 0)
        return FAIL_ERRNO(err, "cannot make a layer in %s/" LAYERS, copy->state);

    STRLIST_ADD(&layers, id);
    strlist_add_all(&layers, (const char *const *)copy->layers.items);
    strlist_free(&copy->layers);
    copy->layers = layers;
    return make_upper_roots(copy, err);
}

/* A directory without a description was left by a killed command, so replace it. */
static bool make_directory(struct copy *copy, struct error *err)
{
    return tree_remove(AT_FDCWD, copy->directory, err) &&
           file_make_directory(copy->directory, STATE_DIRECTORY_MODE, err) &&
           lock_copy(copy, COPY_WRITE, err);
}

static char *unused_name(const char *state, enum copy_kind kind)
{
    for (;;) {
        char suffix[NAME_SUFFIX_LENGTH + 1];
        random_hex(suffix, NAME_SUFFIX_LENGTH);
        AUTO_FREE char *name = mem_format("%s-%s", kind == COPY_HELD ? "held" : "copy", suffix);
        AUTO_FREE char *path = mem_format("%s/" STORE "/%s", state, name);
        if (access(path, F_OK) < 0)
            return TAKE(name);
    }
}

static bool start_or_resume(struct copy *copy, enum copy_kind kind, const char *workspace,
                            const struct strlist *roots, int store, struct error *err)
{
    bool is_new = !exists(copy->state, copy->name);
    if (is_new) {
        copy->kind = kind;
        copy->workspace = mem_strdup(workspace);
        TRY(make_directory(copy, err));
    } else {
        TRY(lock_copy(copy, COPY_WRITE, err) && load(copy, err));
        if (copy->kind != kind)
            return FAIL(err, "%s is %s; choose another name", copy->name,
                        copy->kind == COPY_HELD ? "the held changes of a live run" : "a copy");
        if (strcmp(copy->roots.items[0], roots->items[0]) != 0)
            return FAIL(err, "the copy %s belongs to %s; run there, or choose another name",
                        copy->name, copy->workspace);
    }
    for (size_t i = 0; i < roots->count; i++)
        strlist_add_once(&copy->roots, span_of(roots->items[i]));
    return (is_new ? push_layer(copy, store, err) : make_upper_roots(copy, err)) &&
           copy_mark_used(copy, err);
}

struct copy *copy_create(const char *state, const char *name, enum copy_kind kind,
                         const char *workspace, const struct strlist *roots, struct error *err)
{
    if (name && !check_name(name, "copy", err))
        return NULL;
    AUTO_FD int store = lock_store(state, err);
    if (store < 0)
        return NULL;
    AUTO_FREE char *chosen = name ? mem_strdup(name) : unused_name(state, kind);
    AUTO_COPY struct copy *copy = new_copy(state, chosen);
    return start_or_resume(copy, kind, workspace, roots, store, err) ? TAKE(copy) : NULL;
}

bool copy_root_for(struct copy *copy, const char *path, size_t *root, struct error *err)
{
    for (*root = 0; *root < copy->roots.count; ++*root) {
        const char *top = copy->roots.items[*root];
        if (path_is_within(path, top) && strcmp(path, top) != 0)
            return true;
    }
    strlist_take(&copy->roots, path_parent(path));
    return make_upper_roots(copy, err) && save(copy, err);
}

bool copy_mark_used(struct copy *copy, struct error *err)
{
    copy->used = clock_wall();
    return save(copy, err);
}

/* Whether nothing was written since the last layer was frozen. */
static bool is_upper_unused(const struct copy *copy)
{
    for (size_t root = 0; root < copy->roots.count; root++) {
        AUTO_FREE char *path = copy_layer_path(copy, 0, root);
        REQUIRE(tree_is_empty(AT_FDCWD, path));
    }
    return true;
}

static char *used_mark_path(const struct copy *copy, size_t layer)
{
    return mem_format("%s/.layers/%s/used", copy->store, copy->layers.items[layer]);
}

bool copy_mark_layer_used(const struct copy *copy, struct error *err)
{
    AUTO_FREE char *path = used_mark_path(copy, copy->own_layer);
    return file_replace(path, SPAN(""), 0600, err);
}

static bool merge_directory(const char *upper, const char *lower);

/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool merge_entry(const char *upper, const char *lower)
{
    struct stat top, below;
    struct error ignored;

    REQUIRE(tree_make_readable(upper, &top));
    bool has_below = lstat(lower, &below) == 0;
    REQUIRE(has_below || errno == ENOENT);
    if (!S_ISDIR(top.st_mode))
        return tree_remove(AT_FDCWD, lower, &ignored) && rename(upper, lower) == 0;
    if (has_below && S_ISDIR(below.st_mode) && !tree_is_opaque(upper))
        return merge_directory(upper, lower) && rmdir(upper) == 0;

    /* Only a writable directory can be moved. The file that it replaces hid the deeper layers. */
    bool is_moved = chmod(upper, top.st_mode | S_IWUSR) == 0 &&
                    (!has_below || lsetxattr(upper, TREE_OPAQUE, "y", 1, 0) == 0) &&
                    tree_remove(AT_FDCWD, lower, &ignored) && rename(upper, lower) == 0;
    return chmod(is_moved ? lower : upper, top.st_mode) == 0 && is_moved;
}

/*
 * Moves the contents of `upper`, a directory in one layer, to `lower`, the same directory in the
 * next layer. Together they show the same files after each step, so a failure loses nothing.
 */
/* NOLINTNEXTLINE(misc-no-recursion): PATH_MAX bounds it. */
static bool merge_directory(const char *upper, const char *lower)
{
    AUTO_STRLIST struct strlist names = {0};
    struct stat top;

    REQUIRE(tree_make_readable(upper, &top) && tree_list_at(upper, &names) &&
            (mkdir(lower, S_IRWXU) == 0 || errno == EEXIST) && chmod(lower, S_IRWXU) == 0 &&
            lsetxattr(lower, ORIGIN, "", 0, 0) == 0 && chmod(upper, top.st_mode | S_IWUSR) == 0);
    bool is_merged = true;
    for (size_t i = 0; is_merged && i < names.count; i++) {
        AUTO_FREE char *from = tree_join(upper, names.items[i]);
        AUTO_FREE char *to = tree_join(lower, names.items[i]);
        is_merged = merge_entry(from, to);
    }
    return chmod(upper, top.st_mode) == 0 && chmod(lower, top.st_mode) == 0 &&
           utimensat(AT_FDCWD, lower, (struct timespec[]){top.st_atim, top.st_mtim}, 0) == 0 &&
           is_merged;
}

/* Without this merge each run would add a layer, and a copy could be resumed only so often. */
static bool merge_upper_down(const struct copy *copy)
{
    for (size_t root = 0; root < copy->roots.count; root++) {
        AUTO_FREE char *upper = copy_layer_path(copy, 0, root);
        AUTO_FREE char *lower = copy_layer_path(copy, 1, root);
        REQUIRE(merge_directory(upper, lower));
    }
    return true;
}

bool copy_clear_upper(struct copy *copy, struct error *err)
{
    if (is_upper_unused(copy) || (copy->own_layer && merge_upper_down(copy)))
        return true;
    AUTO_FD int store = lock_store(copy->state, err);
    TRY(store >= 0 && push_layer(copy, store, err));
    copy->own_layer = 1;
    return save(copy, err);
}

/* The ids of the snapshot's layers, with a space before each; or NULL. */
static const char *find_snapshot(const struct copy *copy, const char *label)
{
    for (size_t i = 0; i < copy->snapshots.count; i++) {
        const char *line = copy->snapshots.items[i];
        size_t length = strcspn(line, " ");
        if (span_equal(span_make(line, length), span_of(label)))
            return line + length;
    }
    return NULL;
}

/* Freezes the upper layer if it is in use, and adds the frozen ids in find_snapshot's form. */
static bool freeze(struct copy *copy, int store, struct buf *ids, struct error *err)
{
    AUTO_FREE char *mark = used_mark_path(copy, 0);
    TRY((is_upper_unused(copy) && access(mark, F_OK) < 0) || push_layer(copy, store, err));
    copy->own_layer = 0;
    for (size_t i = 1; i < copy->layers.count; i++)
        buf_printf(ids, " %s", copy->layers.items[i]);
    return true;
}

static bool save_snapshot_time(const struct copy *copy, const char *label, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/time@%s", copy->directory, label);
    AUTO_FREE char *text = mem_format("%" PRIu64, version_now(CLOCK_REALTIME));
    return file_replace(path, span_of(text), 0600, err);
}

uint64_t copy_read_number(const struct copy *copy, const char *name, uint64_t fallback)
{
    AUTO_FREE char *path = copy_path(copy, name);
    AUTO_BUF struct buf text = {0};
    uint64_t number;
    return tree_read_small(path, &text) && span_to_number(buf_span(&text), UINT64_MAX, &number)
               ? number
               : fallback;
}

uint64_t copy_snapshot_time(const struct copy *copy, const char *label)
{
    AUTO_FREE char *name = mem_format("time@%s", label);
    return copy_read_number(copy, name, UINT64_MAX);
}

bool copy_snapshot(struct copy *copy, const char *label, char **chosen, struct error *err)
{
    AUTO_FREE char *name = label ? mem_strdup(label) : NULL;
    AUTO_BUF struct buf ids = {0};

    for (size_t number = copy->snapshots.count + 1; !label; number++) {
        mem_free(name);
        name = mem_format("%zu", number);
        label = find_snapshot(copy, name) ? NULL : name;
    }
    TRY(check_name(label, "snapshot", err));
    if (find_snapshot(copy, label))
        return FAIL(err, "the snapshot %s@%s exists; choose another label", copy->name, label);

    AUTO_FD int store = lock_store(copy->state, err);
    TRY(store >= 0 && freeze(copy, store, &ids, err) && save_snapshot_time(copy, label, err));
    strlist_take(&copy->snapshots, mem_format("%s%s", label, buf_text(&ids)));
    TRY(save(copy, err));
    *chosen = TAKE(name);
    return true;
}

static bool fill_fork(struct copy *fork, struct copy *copy, const char *label, copy_fill *fill,
                      struct error *err)
{
    AUTO_BUF struct buf ids = {0};
    AUTO_FD int store = lock_store(copy->state, err);

    TRY(store >= 0 && check_name(fork->name, "copy", err));
    if (exists(fork->state, fork->name))
        return FAIL(err, "the copy %s exists; choose another name, or discard it", fork->name);
    if (label && !find_snapshot(copy, label))
        return FAIL(err, "the copy %s has no snapshot %s; see `postern workspace list`", copy->name,
                    label);
    if (label)
        buf_add_text(&ids, find_snapshot(copy, label));
    else
        TRY(freeze(copy, store, &ids, err) && save(copy, err));

    fork->kind = copy->kind;
    fork->workspace = mem_strdup(copy->workspace);
    strlist_add_all(&fork->roots, (const char *const *)copy->roots.items);
    for (struct span rest = span_skip(buf_span(&ids), 1); rest.len;)
        strlist_take(&fork->layers, span_dup(span_take_until(&rest, ' ')));
    return make_directory(fork, err) && push_layer(fork, store, err) &&
           fill(fork, copy, label, err) && copy_mark_used(fork, err);
}

struct copy *copy_fork(struct copy *copy, const char *label, const char *name, copy_fill *fill,
                       struct error *err)
{
    AUTO_COPY struct copy *fork = new_copy(copy->state, name);
    return fill_fork(fork, copy, label, fill, err) ? TAKE(fork) : NULL;
}

/* False if some copy cannot be read, in which case any layer may be in use. */
static bool find_used_layers(const char *state, struct table *used)
{
    AUTO_STRLIST struct strlist names = {0};
    struct error ignored;

    REQUIRE(copy_list(state, &names, &ignored));
    for (size_t i = 0; i < names.count; i++) {
        AUTO_COPY struct copy *copy = copy_open(state, names.items[i], COPY_PEEK, &ignored);
        REQUIRE(copy);
        for (size_t layer = 0; layer < copy->layers.count; layer++)
            table_put(used, span_of(copy->layers.items[layer]), used);
        for (size_t snapshot = 0; snapshot < copy->snapshots.count; snapshot++) {
            for (struct span rest = span_of(copy->snapshots.items[snapshot]); rest.len;)
                table_put(used, span_take_until(&rest, ' '), used);
        }
    }
    return true;
}

bool copy_discard(struct copy *copy, struct error *err)
{
    AUTO_FREE char *description = copy_path(copy, "copy");
    AUTO_FD int store = lock_store(copy->state, err);
    AUTO_STRLIST struct strlist layers = {0};
    AUTO_PATH_TABLE struct table used = {0};

    TRY(store >= 0 && tree_remove(AT_FDCWD, description, err) &&
        tree_remove(AT_FDCWD, copy->directory, err));
    if (!find_used_layers(copy->state, &used) || !strlist_read_directory(store, &layers))
        return true;
    for (size_t i = 0; i < layers.count; i++)
        TRY(table_get(&used, span_of(layers.items[i])) || tree_remove(store, layers.items[i], err));
    return true;
}

struct layered_copy copy_layered(const struct copy *copy)
{
    struct layered_root *roots = mem_array(copy->roots.count, sizeof *roots);
    for (size_t i = 0; i < copy->roots.count; i++) {
        struct strlist layers = {0};
        copy_layer_paths(copy, i, 0, &layers);
        roots[i] = (struct layered_root){copy->roots.items[i], layers.items, layers.count,
                                         .is_git_dir = tree_is_git_dir(copy->roots.items[i])};
    }
    return (struct layered_copy){copy->name, roots, copy->roots.count, copy_path(copy, "git")};
}

void copy_layered_free(struct layered_copy *layered)
{
    for (size_t i = 0; i < layered->root_count; i++) {
        strlist_free(&(struct strlist){layered->roots[i].layers, layered->roots[i].layer_count});
        mem_free(layered->roots[i].unapplied);
    }
    mem_free(layered->roots);
    mem_free(layered->record);
    *layered = (struct layered_copy){0};
}
