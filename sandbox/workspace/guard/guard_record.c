#include "sandbox/workspace/guard/guard_record.h"

#include <errno.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/path.h"
#include "sandbox/files/path_set.h"
#include "sandbox/files/tree.h"

#define HEADER "postern-guards 1\n"
#define ID_LENGTH 16
#define LOCK_TIMEOUT (300 * CLOCK_SECOND)
#define LOCK_RETRY_MS 5

bool guard_is_in_place(const struct guard *guard)
{
    return file_id_equal(guard->self, file_id_of(guard->path));
}

struct guard *guard_record_add(struct guard_record *guards, const char *path, enum guard_kind kind)
{
    struct guard *guard = table_get(&guards->by_path, span_of(path));
    if (!guard) {
        guard = *APPEND(guards->items, guards->count) = NEW(struct guard);
        guard->path = mem_strdup(path);
        table_put(&guards->by_path, span_of(path), guard);
    }
    guard->kind = kind;
    return guard;
}

void guard_record_retire(struct guard_record *guards, struct guard *guard)
{
    guard->kind = GUARD_REMOVED;
    buf_clear(&guard->kept_back);
    table_remove(&guards->by_path, span_of(guard->path));
}

struct guard *guard_record_over(const struct guard_record *guards, const char *path)
{
    AUTO_FREE char *place = mem_strdup(path);
    bool is_in_checkout = false;

    for (char *slash; (slash = strrchr(place, '/')); *slash = '\0') {
        struct guard *guard = table_get(&guards->by_path, span_of(place));
        if (guard && (!is_in_checkout || guard->kind == GUARD_LIVE || guard->kind == GUARD_FIXED))
            return guard;
        if (strlist_has(&guards->roots, place))
            break;
        is_in_checkout = span_ends_with(span_of(place), SPAN("/.claude/worktrees"));
    }
    return NULL;
}

bool guard_record_has_root_over(const struct guard_record *guards, const char *path)
{
    return path_is_within_any(path, &guards->roots);
}

char *guard_private_path(const struct guard_record *guards, const struct guard *guard)
{
    /* The name has the run's id, because a link to it can outlast the run in the workspace. */
    if (guard->is_config)
        return mem_format("%s/git/%s-%ju", guards->directory, basename(guards->directory),
                          (uintmax_t)guard->link_number);
    return mem_format("%s/private/%ju", guards->directory, (uintmax_t)guard->number);
}

void guard_set_exceptions(struct saved_tree *saved, const char *path)
{
    AUTO_FREE char *head = mem_format("%.*sHEAD", (int)(basename(path) - path), path);
    saved->ignores_samples = strcmp(basename(path), "hooks") == 0 && access(head, F_OK) == 0;
    if (strcmp(basename(path), ".claude") == 0 && !strlist_has(&saved->left_out, "worktrees"))
        STRLIST_ADD(&saved->left_out, "worktrees");
}

int guard_record_lock_all(const char *state, struct error *err)
{
    AUTO_FREE char *path = path_join(state, "guards");
    const int64_t deadline = clock_steady() + LOCK_TIMEOUT;

    if (!file_make_directory(path, STATE_DIRECTORY_MODE, err))
        return -1;
    AUTO_FD int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (flock(fd, LOCK_EX | LOCK_NB) < 0) {
        if (errno != EWOULDBLOCK || clock_steady() > deadline) {
            error_format_errno(err, "cannot lock %s, which each run does as it starts and ends",
                               path);
            return -1;
        }
        poll(NULL, 0, LOCK_RETRY_MS);
    }
    return file_take(&fd);
}

void guard_record_list(const char *state, struct strlist *directories)
{
    AUTO_FREE char *path = path_join(state, "guards");
    AUTO_FD int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
    AUTO_STRLIST struct strlist names = {0};

    for (size_t i = tree_list(fd, &names) ? 0 : names.count; i < names.count; i++) {
        if (strlen(names.items[i]) == ID_LENGTH)
            strlist_take(directories, path_join(path, names.items[i]));
    }
}

static struct guard_record *open_record(const char *state, const char *directory)
{
    struct guard_record *guards = NEW(struct guard_record);
    guards->state = mem_strdup(state);
    guards->directory = mem_strdup(directory);
    guards->lock = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (flock(guards->lock, LOCK_EX | LOCK_NB) < 0)
        file_close(&guards->lock);
    return guards;
}

struct guard_record *guard_record_create(const char *state, struct error *err)
{
    char id[ID_LENGTH + 1];
    random_hex(id, ID_LENGTH);
    AUTO_FREE char *directory = mem_format("%s/guards/%s", state, id);
    AUTO_FREE char *private = path_join(directory, "private");
    AUTO_FREE char *git = path_join(directory, "git");

    if (!file_make_directory(private, STATE_DIRECTORY_MODE, err) ||
        !file_make_directory(git, STATE_DIRECTORY_MODE, err))
        return NULL;
    AUTO_GUARDS struct guard_record *guards = open_record(state, directory);
    if (guards->lock < 0)
        error_format_errno(err, "cannot lock %s", directory);
    return guards->lock < 0 ? NULL : TAKE(guards);
}

/* A number is stored as a line. Bytes are stored after their count. */
static void put_number(struct buf *out, uint64_t number)
{
    buf_add_number(out, number);
    buf_add_byte(out, '\n');
}

static void put_bytes(struct buf *out, struct span bytes)
{
    put_number(out, bytes.len);
    buf_add(out, bytes);
}

static void put_words(struct buf *out, const struct strlist *words)
{
    put_number(out, words->count);
    for (size_t i = 0; i < words->count; i++)
        put_bytes(out, span_of(words->items[i]));
}

static void put_saved(struct buf *out, const struct saved_tree *saved)
{
    put_words(out, &saved->left_out);
    put_number(out, saved->ignores_samples);
    put_number(out, saved->count);
    for (size_t i = 0; i < saved->count; i++) {
        put_bytes(out, span_of(saved->files[i].name));
        put_number(out, saved->files[i].mode);
        put_bytes(out, buf_span(&saved->files[i].bytes));
        put_number(out, saved->files[i].has_other_names);
    }
}

static void put_file_id(struct buf *out, struct file_id identity)
{
    put_number(out, identity.device);
    put_number(out, identity.inode);
    put_number(out, identity.born);
}

bool guard_record_save(const struct guard_record *guards, struct error *err)
{
    AUTO_FREE char *path = path_join(guards->directory, "record");
    AUTO_BUF struct buf out = {0};

    buf_add_text(&out, HEADER);
    put_bytes(&out, span_of(guards->workspace));
    put_bytes(&out, span_of(guards->home));
    put_words(&out, &guards->roots);
    put_words(&out, &guards->repositories);
    put_number(&out, guards->count);
    for (size_t i = 0; i < guards->count; i++) {
        const struct guard *guard = guards->items[i];
        if (buf_len(&out) > BUF_MAX - 3 * SAVED_BYTES_MAX)
            return FAIL(err, "the guarded files in %s are over %zu MiB; run in a smaller directory",
                        guards->workspace, (BUF_MAX - 3 * SAVED_BYTES_MAX) / 2 / MIB);
        put_bytes(&out, span_of(guard->path));
        put_number(&out, guard->kind);
        put_number(&out, guard->is_config);
        put_number(&out, guard->is_late);
        put_number(&out, guard->is_exposed);
        put_number(&out, guard->number);
        put_number(&out, guard->link_number);
        put_file_id(&out, guard->self);
        put_file_id(&out, guard->parent);
        put_saved(&out, &guard->host);
        put_saved(&out, &guard->given);
        put_bytes(&out, buf_span(&guard->kept_back));
    }
    return file_replace_unsynced(path, buf_span(&out), 0600, err);
}

struct record_reader {
    struct span rest;
    bool is_broken; /* from then on every number is 0 */
};

static uint64_t take_number(struct record_reader *in)
{
    uint64_t number = 0;
    in->is_broken |= !span_to_number(span_take_until(&in->rest, '\n'), UINT64_MAX, &number);
    return in->is_broken ? 0 : number;
}

static struct span take_bytes(struct record_reader *in)
{
    uint64_t size = take_number(in);
    in->is_broken |= size > in->rest.len;
    return span_take(&in->rest, size);
}

static void take_words(struct record_reader *in, struct strlist *words)
{
    for (uint64_t count = take_number(in); count && !in->is_broken; count--)
        strlist_take(words, span_dup(take_bytes(in)));
}

static void take_saved(struct record_reader *in, struct saved_tree *saved)
{
    take_words(in, &saved->left_out);
    saved->ignores_samples = take_number(in);
    for (uint64_t count = take_number(in); count && !in->is_broken; count--) {
        AUTO_FREE char *name = span_dup(take_bytes(in));
        mode_t mode = (mode_t)take_number(in);
        struct saved_file *file = saved_tree_put(saved, name, mode, take_bytes(in));
        file->has_other_names = take_number(in);
    }
}

static void take_file_id(struct record_reader *in, struct file_id *identity)
{
    identity->device = take_number(in);
    identity->inode = take_number(in);
    identity->born = take_number(in);
}

static bool parse(struct guard_record *guards, struct span text)
{
    struct record_reader in = {text};

    REQUIRE(span_take_prefix(&in.rest, SPAN(HEADER)));
    guards->workspace = span_dup(take_bytes(&in));
    guards->home = span_dup(take_bytes(&in));
    take_words(&in, &guards->roots);
    take_words(&in, &guards->repositories);
    for (uint64_t count = take_number(&in); count && !in.is_broken; count--) {
        AUTO_FREE char *path = span_dup(take_bytes(&in));
        struct guard *guard = guard_record_add(guards, path, (enum guard_kind)take_number(&in));
        guard->is_config = take_number(&in);
        guard->is_late = take_number(&in);
        guard->is_exposed = take_number(&in);
        guard->number = take_number(&in);
        guard->link_number = take_number(&in);
        take_file_id(&in, &guard->self);
        take_file_id(&in, &guard->parent);
        take_saved(&in, &guard->host);
        take_saved(&in, &guard->given);
        buf_add(&guard->kept_back, take_bytes(&in));
        if (guard->kind == GUARD_REMOVED)
            guard_record_retire(guards, guard);
    }
    return !in.is_broken && !in.rest.len;
}

struct guard_record *guard_record_load(const char *state, const char *directory, struct error *err)
{
    AUTO_GUARDS struct guard_record *guards = open_record(state, directory);
    AUTO_FREE char *path = path_join(directory, "record");
    AUTO_BUF struct buf text = {0};

    if (!file_read(path, BUF_MAX - MIB, &text, err))
        return errno == ENOENT ? TAKE(guards) : NULL;
    if (parse(guards, buf_span(&text)))
        return TAKE(guards);
    error_format(err,
                 "%s is damaged or from a newer Postern, so the guarded files of a run that was "
                 "cut off cannot be checked; look at that workspace, then remove %s",
                 path, directory);
    return NULL;
}

void guard_record_remove(const struct guard_record *guards)
{
    AUTO_FREE char *path = path_join(guards->directory, "record");
    struct error err;
    /* Remove the record first, so that half-removed copies never pass for the agent's work. */
    if (unlink(path) == 0 || errno == ENOENT)
        (void)!tree_remove(AT_FDCWD, guards->directory, &err);
}

void guard_record_free(struct guard_record **pointer)
{
    struct guard_record *guards = TAKE(*pointer);
    if (!guards)
        return;
    for (size_t i = 0; i < guards->count; i++) {
        struct guard *guard = guards->items[i];
        saved_tree_free(&guard->host);
        saved_tree_free(&guard->given);
        buf_free(&guard->kept_back);
        buf_free(&guard->unfiltered);
        mem_free(guard->path);
        mem_free(guard);
    }
    mem_free(guards->items);
    table_free(&guards->by_path, NULL);
    strlist_free(&guards->roots);
    strlist_free(&guards->repositories);
    strlist_free(&guards->own);
    strlist_free(&guards->hidden);
    strlist_free(&guards->configs);
    table_free(&guards->plain, NULL);
    file_close(&guards->lock);
    mem_free(guards->state);
    mem_free(guards->directory);
    mem_free(guards->workspace);
    mem_free(guards->home);
    mem_free(guards);
}
