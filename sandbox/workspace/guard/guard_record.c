#include "sandbox/workspace/guard/guard_record.h"

#include <errno.h>
#include <poll.h>
#include <sys/file.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/random.h"
#include "common/state.h"
#include "sandbox/files/tree.h"

#define HEADER "postern-guards 1\n"
#define ID_LENGTH 16
#define LOCK_TIMEOUT (300 * CLOCK_SECOND)
#define LOCK_RETRY_MS 5

bool guard_is_in_place(const struct guard *guard)
{
    return file_id_equal(guard->self, file_id_of(guard->path));
}

struct guard *guard_record_find(const struct guard_record *guards, const char *path)
{
    return guards ? table_get(&guards->by_path, span_of(path)) : NULL;
}

struct guard *guard_record_add(struct guard_record *guards, const char *path, enum guard_kind kind)
{
    struct guard *guard = guard_record_find(guards, path);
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

    for (char *slash; guards && (slash = strrchr(place, '/')); *slash = '\0') {
        struct guard *guard = guard_record_find(guards, place);
        if (guard && (!is_in_checkout || guard->kind == GUARD_LIVE || guard->kind == GUARD_FIXED))
            return guard;
        if (strlist_has(&guards->roots, place))
            break;
        is_in_checkout = span_ends_with(span_of(place), SPAN("/.claude/worktrees"));
    }
    return NULL;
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
    if (strcmp(basename(path), ".claude") == 0)
        strlist_add_once(&saved->left_out, SPAN("worktrees"));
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

    for (size_t i = strlist_read_directory(fd, &names) ? 0 : names.count; i < names.count; i++) {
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

/*
 * The `code` functions describe the format once, for both directions. Each writes its argument if
 * `out` is set, and else fills the zeroed argument. A number is a line. Bytes follow their count.
 */
struct record_codec {
    struct buf *out;
    struct span rest; /* of the text that is parsed */
    bool is_broken;   /* from then on every number is 0 */
};

static uint64_t code_number(struct record_codec *codec, uint64_t number)
{
    if (codec->out)
        buf_printf(codec->out, "%ju\n", (uintmax_t)number);
    else if (!span_to_number(span_take_until(&codec->rest, '\n'), UINT64_MAX, &number))
        codec->is_broken = true;
    return codec->is_broken ? 0 : number;
}
#define CODE_FIELD(codec, field) ((field) = (__typeof__(field))code_number(codec, field))

/* Returns the bytes that it has parsed, if any. */
static struct span code_bytes(struct record_codec *codec, struct span bytes)
{
    uint64_t size = code_number(codec, bytes.len);
    if (codec->out)
        buf_add(codec->out, bytes);
    codec->is_broken |= !codec->out && size > codec->rest.len;
    return span_take(&codec->rest, size);
}

static void code_text(struct record_codec *codec, char **text)
{
    struct span parsed = code_bytes(codec, span_of(*text));
    *text = *text ?: span_dup(parsed);
}

static void code_strlist(struct record_codec *codec, struct strlist *list)
{
    for (uint64_t i = 0, count = code_number(codec, list->count); i < count && !codec->is_broken;
         i++) {
        struct span text = code_bytes(codec, span_of(codec->out ? list->items[i] : NULL));
        if (!codec->out)
            strlist_take(list, span_dup(text));
    }
}

static void code_tree(struct record_codec *codec, struct saved_tree *saved)
{
    code_strlist(codec, &saved->left_out);
    CODE_FIELD(codec, saved->ignores_samples);
    for (uint64_t i = 0, count = code_number(codec, saved->count); i < count && !codec->is_broken;
         i++) {
        struct saved_file *file =
            codec->out ? &saved->files[i] : APPEND(saved->files, saved->count);
        code_text(codec, &file->name);
        CODE_FIELD(codec, file->mode);
        buf_add(&file->bytes, code_bytes(codec, buf_span(&file->bytes)));
        CODE_FIELD(codec, file->has_other_names);
    }
}

static void code_guard(struct record_codec *codec, struct guard *guard)
{
    uint64_t *numbers[] = {&guard->number,       &guard->link_number, &guard->self.device,
                           &guard->self.inode,   &guard->self.born,   &guard->parent.device,
                           &guard->parent.inode, &guard->parent.born};

    code_text(codec, &guard->path);
    CODE_FIELD(codec, guard->kind);
    CODE_FIELD(codec, guard->is_config);
    CODE_FIELD(codec, guard->is_late);
    CODE_FIELD(codec, guard->is_exposed);
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        CODE_FIELD(codec, *numbers[i]);
    code_tree(codec, &guard->host);
    code_tree(codec, &guard->given);
    buf_add(&guard->kept_back, code_bytes(codec, buf_span(&guard->kept_back)));
}

/* Returns the number of guards that follow. */
static uint64_t code_header(struct record_codec *codec, struct guard_record *guards)
{
    code_text(codec, &guards->workspace);
    code_text(codec, &guards->home);
    code_strlist(codec, &guards->roots);
    code_strlist(codec, &guards->repositories);
    return code_number(codec, guards->count);
}

bool guard_record_save(const struct guard_record *guards, struct error *err)
{
    AUTO_FREE char *path = path_join(guards->directory, "record");
    AUTO_BUF struct buf out = {0};
    struct record_codec codec = {&out};

    buf_add_text(&out, HEADER);
    code_header(&codec, (struct guard_record *)guards);
    for (size_t i = 0; i < guards->count; i++) {
        if (buf_len(&out) > BUF_MAX - 3 * SAVED_BYTES_MAX)
            return FAIL(err, "the guarded files in %s are over %zu MiB; run in a smaller directory",
                        guards->workspace, (BUF_MAX - 3 * SAVED_BYTES_MAX) / 2 / MIB);
        code_guard(&codec, guards->items[i]);
    }
    return file_replace_unsynced(path, buf_span(&out), 0600, err);
}

static bool parse(struct guard_record *guards, struct span text)
{
    struct record_codec codec = {.rest = text};

    REQUIRE(span_take_prefix(&codec.rest, SPAN(HEADER)));
    for (uint64_t count = code_header(&codec, guards); count && !codec.is_broken; count--) {
        struct guard *guard = *APPEND(guards->items, guards->count) = NEW(struct guard);
        code_guard(&codec, guard);
        table_put(&guards->by_path, span_of(guard->path), guard);
        if (guard->kind == GUARD_REMOVED)
            guard_record_retire(guards, guard);
    }
    return !codec.is_broken && !codec.rest.len;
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
