#include "sandbox/git/git_state.h"

#include <errno.h>
#include <unistd.h>

#include "common/encode.h"
#include "common/file.h"

#define RECORD_VERSION "postern git record 2\n"
/* The limit for each file of `enum git_file` but the index. */
#define SMALL_FILE_MAX (16 * MIB)
#define REF_NAME_MAX 1024
#define REF_DEPTH_MAX 64
#define REFS_MAX 2000000
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

const char *const git_file_names[GIT_FILE_COUNT] = {"index", "config", "config.worktree",
                                                    "logs/refs/stash", "shallow"};
const char *const git_operation_names[] = {
    "MERGE_HEAD",   "CHERRY_PICK_HEAD", "REVERT_HEAD",  "rebase-merge",
    "rebase-apply", "sequencer",        "BISECT_START", NULL};

const char *git_ref_target(const char *value)
{
    return span_starts_with(span_of(value), SPAN(GIT_SYMBOLIC)) ? value + strlen(GIT_SYMBOLIC)
                                                                : NULL;
}

bool git_value_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool git_has_prefix(const char *text, const char *prefix)
{
    return span_starts_with(span_of(text), span_of(prefix));
}

static bool is_id_digit(char c)
{
    return hex_is_digit(c) && c == ascii_lower(c);
}

bool git_is_object_id(struct span text)
{
    return (text.len == SHA1_DIGITS || text.len == SHA256_DIGITS) && span_all(text, is_id_digit);
}

bool git_is_ref_name(const char *name)
{
    struct span text = span_of(name);
    return span_starts_with(text, SPAN("refs/")) && text.len <= REF_NAME_MAX &&
           span_all(text, ascii_is_not_control) && !strpbrk(name, " ~^:?*[\\") &&
           !strstr(name, "..") && !strstr(name, "@{") && !strstr(name, "//") &&
           !strstr(name, "/.") && !strstr(name, ".lock/") && !span_ends_with(text, SPAN(".lock")) &&
           !strchr("/.", name[text.len - 1]);
}

bool git_is_ref_value(const char *value)
{
    const char *target = git_ref_target(value);
    return target ? git_is_ref_name(target) : git_is_object_id(span_of(value));
}

static void ref_free(void *pointer)
{
    struct git_ref *ref = pointer;
    mem_free(ref->name);
    mem_free(ref->value);
    mem_free(ref);
}

const char *git_state_get(const struct git_state *state, const char *name)
{
    const struct git_ref *ref = table_get(&state->refs, span_of(name));
    return ref ? ref->value : NULL;
}

struct git_ref *git_state_set(struct git_state *state, const char *name, const char *value)
{
    struct git_ref *ref = table_get(&state->refs, span_of(name));
    if (!ref) {
        ref = NEW(struct git_ref);
        ref->name = mem_strdup(name);
        table_put(&state->refs, span_of(name), ref);
    }
    AUTO_FREE char *old = ref->value;
    ref->value = value ? mem_strdup(value) : NULL;
    return ref;
}

const char *git_state_head(const struct git_state *state)
{
    return git_state_get(state, "HEAD");
}

const char *git_state_commit(const struct git_state *state, const struct git_state *refs)
{
    const char *head = git_state_head(state);
    const char *value = git_ref_target(head) ? git_state_get(refs, git_ref_target(head)) : head;
    return git_ref_target(value) ? NULL : value;
}

bool git_ref_collides(const struct git_state *refs, const struct table *directories,
                      const char *name)
{
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));) {
        const struct git_ref *ref = table_get(&refs->refs, span_make(name, (size_t)(slash - name)));
        if (ref && ref->value)
            return true;
    }
    return table_get(directories, span_of(name));
}

void git_ref_add_directories(struct table *directories, const char *name)
{
    for (const char *slash = name; (slash = strchr(slash + 1, '/'));)
        table_put(directories, span_make(name, (size_t)(slash - name)), directories);
}

struct span git_reflog_id(struct span log)
{
    struct span line = {0};
    while (log.len)
        line = span_take_until(&log, '\n');
    span_take_until(&line, ' ');
    return span_take_until(&line, ' ');
}

void git_state_names(const struct git_state *a, const struct git_state *b, struct strlist *names)
{
    const struct git_ref *ref;
    for (struct table_cursor at = {0}; (ref = table_next(&a->refs, &at));) {
        if (strcmp(ref->name, "HEAD") != 0)
            STRLIST_ADD(names, ref->name);
    }
    for (struct table_cursor at = {0}; (ref = table_next(&b->refs, &at));) {
        if (strcmp(ref->name, "HEAD") != 0 && !table_get(&a->refs, span_of(ref->name)))
            STRLIST_ADD(names, ref->name);
    }
    strlist_sort(names);
}

void git_state_differences(const struct git_state *a, const struct git_state *b,
                           struct strlist *names)
{
    AUTO_STRLIST struct strlist all = {0};

    git_state_names(a, b, &all);
    STRLIST_ADD(&all, "HEAD");
    for (size_t i = 0; i < all.count; i++) {
        if (!git_value_equal(git_state_get(a, all.items[i]), git_state_get(b, all.items[i])))
            STRLIST_ADD(names, all.items[i]);
    }
}

void git_state_copy_ref(struct git_state *to, const struct git_state *from, const char *name)
{
    const struct git_ref *ref = table_get(&from->refs, span_of(name));
    git_state_set(to, name, ref ? ref->value : NULL)->is_loose = ref && ref->is_loose;
}

/* Git ignores a loose ref that it cannot parse, and so does this. */
static void read_ref(struct git_state *state, const struct layered *directory, const char *file,
                     const char *name)
{
    AUTO_FREE char *value = layered_read_text(directory, file);
    if (git_is_ref_value(value))
        git_state_set(state, name, value)->is_loose = true;
}

/* NOLINTNEXTLINE(misc-no-recursion): REF_DEPTH_MAX bounds it. */
static bool read_loose(struct git_state *state, const struct layered *parent, const char *child,
                       const char *prefix, int depth, struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_descend(parent, child);
    AUTO_STRLIST struct strlist files = {0};

    TRY(layered_list(&directory, false, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *name = mem_format("%s/%s", prefix, files.items[i]);
        mode_t type = layered_find(&directory, files.items[i]).type;
        if (type == S_IFDIR && depth < REF_DEPTH_MAX)
            TRY(read_loose(state, &directory, files.items[i], name, depth + 1, err));
        else if (type == S_IFREG && git_is_ref_name(name))
            read_ref(state, &directory, files.items[i], name);
    }
    return true;
}

static bool read_packed(struct git_state *state, const struct layered *directory, struct error *err)
{
    AUTO_BUF struct buf packed = {0};

    TRY(layered_read(directory, "packed-refs", GIT_FILE_MAX, &packed, err));
    for (struct span rest = buf_span(&packed); rest.len;) {
        struct span line = span_take_until(&rest, '\n');
        struct span id = span_take_until(&line, ' ');
        AUTO_FREE char *name = span_dup(line);
        AUTO_FREE char *value = span_dup(id);
        if (git_is_object_id(id) && git_is_ref_name(name) && !git_state_get(state, name))
            git_state_set(state, name, value);
        if (state->refs.count > REFS_MAX)
            return FAIL(err, "it has over %d refs", REFS_MAX);
    }
    return true;
}

static bool is_busy(const struct layered *directory)
{
    for (const char *const *name = git_operation_names; *name; name++) {
        if (layered_find(directory, *name).type)
            return true;
    }
    return false;
}

static bool read_refs(struct git_state *state, const struct layered *directory, struct error *err)
{
    read_ref(state, directory, "HEAD", "HEAD");
    /* Read loose refs first, as git does, so that a ref that is being packed is not missed. */
    return read_loose(state, directory, "refs", "refs", 0, err) &&
           read_packed(state, directory, err);
}

static bool read_file(struct git_state *state, const struct layered *directory, enum git_file file,
                      struct error *err)
{
    return layered_read(directory, git_file_names[file],
                        file == GIT_INDEX ? GIT_FILE_MAX : SMALL_FILE_MAX, &state->files[file],
                        err);
}

bool git_state_read(struct git_state *state, const struct layered *directory, struct error *err)
{
    for (size_t i = 0; i < GIT_FILE_COUNT; i++)
        TRY(read_file(state, directory, i, err));
    state->is_busy = is_busy(directory);
    return read_refs(state, directory, err);
}

/* Whether the recorded value still holds for a ref that has no valid loose file in `own`. */
static bool shows_recorded(const struct layered *own, const char *name, bool was_loose)
{
    struct layered_entry loose = layered_find_path(own, name);

    /* An empty file from a crash, a link or a FIFO is not a ref, but not a deletion either. */
    if (loose.type && loose.type != S_IFDIR)
        return true;
    return was_loose ? !loose.is_own : !layered_find(own, "packed-refs").is_own;
}

bool git_state_read_copy_refs(struct git_state *state, const struct layered *directory,
                              const struct git_state *base, struct error *err)
{
    /* Leave out the host's directory, which has the user's later changes. */
    struct layered own = *directory;
    const struct git_ref *recorded;

    own.count = own.own_count;
    TRY(read_refs(state, &own, err));
    for (struct table_cursor at = {0}; (recorded = table_next(&base->refs, &at));) {
        const struct git_ref *ref = table_get(&state->refs, span_of(recorded->name));
        /* A repository needs its HEAD. */
        if (recorded->value && !(ref && ref->is_loose) &&
            (strcmp(recorded->name, "HEAD") == 0 ||
             shows_recorded(&own, recorded->name, recorded->is_loose)))
            git_state_set(state, recorded->name, recorded->value)->is_loose = recorded->is_loose;
    }
    state->is_busy = is_busy(directory);
    return true;
}

bool git_state_read_copy(struct git_state *state, const struct layered *directory,
                         const struct git_state *base, struct error *err)
{
    TRY(git_state_read_copy_refs(state, directory, base, err));
    for (size_t i = 0; i < GIT_FILE_COUNT; i++) {
        struct layered_entry file = layered_find_path(directory, git_file_names[i]);
        if (file.is_own && (!file.type || file.type == S_IFREG))
            TRY(read_file(state, directory, i, err));
        else
            buf_add(&state->files[i], buf_span(&base->files[i]));
    }
    return true;
}

bool git_state_catch_up(struct git_state *base, const struct git_state *host,
                        const struct layered_root *root, const char *path, struct error *err)
{
    AUTO_STRLIST struct strlist moved = {0};

    git_state_differences(base, host, &moved);
    /* P8: skip layers from before the last apply. A user who resets to one has moved the ref. */
    for (size_t count = MAX(base->layers, (size_t)1); moved.count && count < root->layer_count;
         count++) {
        AUTO_LAYERED struct layered directory = layered_open_oldest(root, count, path);
        AUTO_GIT_STATE struct git_state frozen = {0};
        TRY(git_state_read_copy_refs(&frozen, &directory, base, err));
        for (size_t i = 0; i < moved.count; i++) {
            const char *name = moved.items[i];
            if (git_value_equal(git_state_get(&frozen, name), git_state_get(host, name)))
                git_state_copy_ref(base, &frozen, name);
        }
    }
    return true;
}

void git_state_format_packed(const struct git_state *state, bool takes_loose, struct buf *out)
{
    AUTO_STRLIST struct strlist names = {0};

    git_state_names(state, state, &names);
    for (size_t i = 0; i < names.count; i++) {
        const struct git_ref *ref = table_get(&state->refs, span_of(names.items[i]));
        if (git_is_object_id(span_of(ref->value)) && (takes_loose || !ref->is_loose))
            buf_printf(out, "%s%s %s\n", buf_len(out) ? "" : "# pack-refs with: sorted \n",
                       ref->value, ref->name);
    }
}

size_t git_state_size(const struct git_state *state)
{
    size_t size = state->refs.count * 100;
    for (size_t i = 0; i < GIT_FILE_COUNT; i++)
        size += buf_len(&state->files[i]);
    return size;
}

void git_state_free(struct git_state *state)
{
    mem_free(state->path);
    table_free(&state->refs, ref_free);
    for (size_t i = 0; i < GIT_FILE_COUNT; i++)
        buf_free(&state->files[i]);
    *state = (struct git_state){0};
}

static void git_field_add(struct buf *out, const char *bytes, size_t length)
{
    if (bytes)
        buf_add_number(out, length);
    buf_add_text(out, bytes ? ":" : "-:");
    buf_add(out, span_make(bytes, bytes ? length : 0));
}

void git_field_add_text(struct buf *out, const char *text)
{
    git_field_add(out, text, span_of(text).len);
}

bool git_field_take(struct span *cursor, struct span *field)
{
    uint64_t length = 0;
    *field = (struct span){0};
    if (span_take_prefix(cursor, SPAN("-:")))
        return true;
    struct span digits = span_take_until(cursor, ':');
    REQUIRE(span_to_number(digits, cursor->len, &length));
    *field = span_take(cursor, length);
    return true;
}

static void format_state(const struct git_state *state, struct buf *out)
{
    AUTO_FREE char *layers = mem_format("%zu", state->layers);
    const struct git_ref *ref;

    git_field_add_text(out, state->path);
    git_field_add_text(out, state->is_busy ? "busy" : NULL);
    git_field_add_text(out, state->is_from_copy ? "from copy" : NULL);
    git_field_add_text(out, layers);
    for (size_t i = 0; i < GIT_FILE_COUNT; i++)
        git_field_add(out, buf_span(&state->files[i]).ptr, buf_len(&state->files[i]));
    for (struct table_cursor at = {0}; (ref = table_next(&state->refs, &at));) {
        git_field_add_text(out, ref->name);
        git_field_add_text(out, ref->value);
        git_field_add_text(out, ref->is_loose ? "loose" : NULL);
    }
    git_field_add_text(out, NULL);
}

static bool parse_state(struct git_state *state, struct span *rest)
{
    struct span name, value, field;
    uint64_t layers = 0;

    REQUIRE(git_field_take(rest, &field));
    state->is_busy = field.ptr;
    REQUIRE(git_field_take(rest, &field));
    state->is_from_copy = field.ptr;
    REQUIRE(git_field_take(rest, &field) && span_to_number(field, SIZE_MAX, &layers));
    state->layers = layers;
    for (size_t i = 0; i < GIT_FILE_COUNT; i++) {
        REQUIRE(git_field_take(rest, &field));
        buf_add(&state->files[i], field);
    }
    for (;;) {
        REQUIRE(git_field_take(rest, &name));
        if (!name.ptr)
            return true;
        REQUIRE(git_field_take(rest, &value) && git_field_take(rest, &field));
        AUTO_FREE char *text = span_dup(name);
        struct git_ref *ref = git_state_set(state, text, NULL);
        ref->value = value.ptr ? span_dup(value) : NULL;
        ref->is_loose = field.ptr;
    }
}

struct git_state *git_record_get(struct table *states, struct span git_dir)
{
    struct git_state *state = table_get(states, git_dir);
    if (!state) {
        state = NEW(struct git_state);
        state->path = span_dup(git_dir);
        table_put(states, git_dir, state);
    }
    return state;
}

bool git_record_load(struct table *states, const char *path, struct error *err)
{
    AUTO_BUF struct buf bytes = {0};

    if (access(path, F_OK) < 0 && errno == ENOENT)
        return true;
    TRY(file_read(path, BUF_MAX / 2, &bytes, err));
    struct span rest = buf_span(&bytes), git_dir;
    if (!span_take_prefix(&rest, SPAN(RECORD_VERSION)))
        return FAIL(err, "%s is from another version of Postern; use that version", path);
    while (rest.len) {
        if (!git_field_take(&rest, &git_dir) ||
            !parse_state(git_record_get(states, git_dir), &rest))
            return FAIL(err, "%s is damaged; remove it, and commits will wait under a ref", path);
    }
    return true;
}

bool git_record_save(const struct table *states, const char *path, struct error *err)
{
    AUTO_BUF struct buf bytes = {0};

    buf_add_text(&bytes, RECORD_VERSION);
    const struct git_state *state;
    for (struct table_cursor at = {0}; (state = table_next(states, &at));) {
        if (buf_len(&bytes) + git_state_size(state) > BUF_MAX / 2)
            return FAIL(err,
                        "the git indexes and refs in the workspace take over %zu MiB; run in "
                        "a smaller directory",
                        BUF_MAX / 2 / MIB);
        format_state(state, &bytes);
    }
    return file_replace(path, buf_span(&bytes), 0600, err);
}

static void state_delete(void *state)
{
    git_state_free(state);
    mem_free(state);
}

void git_record_free(struct table *states)
{
    table_free(states, state_delete);
}
