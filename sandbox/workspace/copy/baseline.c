#include "sandbox/workspace/copy/baseline.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#include "sandbox/files/tree.h"
#include "sandbox/git/git_run.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/view/git_paths.h"
#include "sandbox/workspace/copy/apply_history.h"

/* The copy's description carries the version of all of these files. */
#define STORED_MAX (BUF_MAX / 2)
/* `rm -rf` must not make the end of a run read the whole tree. */
#define DELETED_DIGESTS_MAX (64 * MIB)
#define LINKS_MAX 40

/* In place of a layer, in the record of a held change. */
#define HELD "-"

struct base {
    struct version version;
    char *source;     /* the layer's file, if that is the base and has yet to be read */
    uint64_t apply;   /* the number of the last one that moved it, or 0 */
    size_t layer;     /* the number of the layer that was written when it was set */
    bool is_recorded; /* a run has set it since that apply */
    bool is_held;
    char path[];
};

/* A line of the file `base`. It counts in each copy that has the layer. */
struct record {
    size_t layer;
    uint64_t apply;
    bool is_held;
    struct version version;
    struct span path;
};

struct records {
    struct buf text;
    struct record *items;
    size_t count;
};

static struct base *base_for(struct baseline *baseline, struct span path)
{
    struct base *base = table_get(&baseline->bases, path);
    if (!base) {
        base = mem_alloc(sizeof *base + path.len + 1);
        memcpy(base->path, path.ptr, path.len);
        base->layer = SIZE_MAX;
        table_put(&baseline->bases, path, base);
    }
    return base;
}

static void set_base(struct base *base, struct version version, uint64_t apply, size_t layer)
{
    mem_free(TAKE(base->source));
    base->version = version;
    base->apply = apply;
    base->layer = layer;
    base->is_recorded = false;
}

static void free_base(void *base)
{
    mem_free(((struct base *)base)->source);
    mem_free(base);
}

static const struct base *find_base(const struct baseline *baseline, const char *path)
{
    static const struct base nothing;
    const struct base *base = table_get(&baseline->bases, span_of(path));
    return base ? base : &nothing;
}

struct version baseline_version(const struct baseline *baseline, const struct change *change)
{
    const struct base *base = find_base(baseline, change->path);
    struct version version = base->version;

    if (base->source && version.inode != change->copy.inode && version.size <= VERSION_DIGEST_MAX)
        version_add_digest(&version, base->source);
    return version;
}

bool baseline_is_applied(const struct baseline *baseline, const char *path)
{
    const struct base *base = find_base(baseline, path);
    return base->apply && !base->is_recorded;
}

struct marks {
    unsigned set;
    char path[];
};

unsigned baseline_marks(const struct baseline *baseline, const char *path)
{
    const struct marks *marks = table_get(&baseline->marks, span_of(path));
    return marks ? marks->set : 0;
}

static void add_marks(struct baseline *baseline, struct span path, unsigned set)
{
    struct marks *marks = table_get(&baseline->marks, path);
    if (!marks) {
        marks = mem_alloc(sizeof *marks + path.len + 1);
        memcpy(marks->path, path.ptr, path.len);
        table_put(&baseline->marks, path, marks);
    }
    marks->set |= set;
}

void baseline_free(struct baseline *baseline)
{
    table_free(&baseline->bases, free_base);
    table_free(&baseline->marks, mem_free);
}

static bool read_stored(const struct copy *copy, const char *name, struct buf *text,
                        struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, name);
    return (access(path, F_OK) < 0 && errno == ENOENT) || file_read(path, STORED_MAX, text, err);
}

static bool write_stored(const struct copy *copy, const char *name, const struct buf *text,
                         struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, name);
    return file_replace(path, buf_span(text), 0600, err);
}

static bool load_marks(struct baseline *baseline, const struct copy *copy, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    TRY(read_stored(copy, "marks", &text, err));
    for (struct span rest = buf_span(&text); rest.len;) {
        unsigned set = (unsigned)(span_take(&rest, 1).ptr[0] - '0');
        add_marks(baseline, span_take_until(&rest, 0), set);
    }
    return true;
}

/* Its number in the copy, or the number of layers if the copy lacks it. */
static size_t find_layer(const struct copy *copy, struct span id)
{
    size_t layer = 0;
    while (layer < copy->layers.count && !span_equal(id, span_of(copy->layers.items[layer])))
        layer++;
    return layer;
}

static void free_records(struct records *records)
{
    buf_free(&records->text);
    mem_free(records->items);
}

static bool load_records(struct records *records, const struct copy *copy, struct error *err)
{
    TRY(read_stored(copy, "base", &records->text, err));
    /* A record without its NUL is from a hold that was killed. */
    for (struct span rest = buf_span(&records->text); span_contains(rest, 0);) {
        struct record record = {.path = span_take_until(&rest, 0)};
        struct span layer = span_take_until(&record.path, ' ');
        if (!span_to_number(span_take_until(&record.path, ' '), UINT64_MAX, &record.apply) ||
            !version_parse(&record.path, &record.version))
            return FAIL(err, "%s/base is damaged; discard the copy", copy->directory);
        record.is_held = span_equal(layer, SPAN(HELD));
        record.layer = record.is_held ? copy->layers.count - 1 : find_layer(copy, layer);
        if (record.layer < copy->layers.count)
            *APPEND(records->items, records->count) = record;
    }
    return true;
}

static void take_records(struct baseline *baseline, const struct records *records, uint64_t apply)
{
    for (const struct record *record = records->items; record < records->items + records->count;
         record++) {
        struct base *base = record->apply == apply ? base_for(baseline, record->path) : NULL;
        if (base && base->apply == apply) {
            set_base(base, record->version, apply, record->layer);
            base->is_recorded = true;
            base->is_held = record->is_held;
        }
    }
}

static void take_own_apply(struct baseline *baseline, const struct copy *copy,
                           const struct history_entry *entry)
{
    size_t layer = find_layer(copy, span_of(entry->layers.items[0]));

    for (size_t i = 0; i < entry->count; i++) {
        if (entry->lines[i].kind == HISTORY_WRITTEN)
            set_base(base_for(baseline, entry->lines[i].path), entry->lines[i].version,
                     entry->number, layer < copy->layers.count ? layer : 0);
    }
}

/* What the table has for the nearest directory above the path, or NULL. */
static const void *find_above(const struct table *table, struct span path)
{
    const void *found = NULL;
    for (const char *slash; !found && (slash = memrchr(path.ptr, '/', path.len));) {
        path.len = (size_t)(slash - path.ptr);
        found = table_get(table, path);
    }
    return found;
}

/* `shared` is the path in the layers from `first` down, or NULL if they hide it. */
static void take_shared(struct baseline *baseline, struct span path, const struct change *shared,
                        uint64_t apply, size_t first)
{
    struct base *base = base_for(baseline, path);

    /* A base that the copy has got since the two parted is the later one. */
    if (base->layer < first)
        return;
    set_base(base, shared ? shared->copy : (struct version){0}, apply, first);
    base->source = shared && shared->source ? mem_strdup(shared->source) : NULL;
}

static bool take_relatives_apply(struct baseline *baseline, const struct copy *copy,
                                 const struct history_entry *entry, struct error *err)
{
    AUTO_CHANGE_LIST struct change_list list = {0};
    struct table lines = {0}, shared = {0};
    size_t first = 0;

    while (first < copy->layers.count && !strlist_has(&entry->layers, copy->layers.items[first]))
        first++;
    TRY(layers_scan_from(copy, first, &list, err));
    for (size_t i = 0; i < entry->count; i++) {
        if (entry->lines[i].kind != HISTORY_WRITTEN)
            table_put(&lines, entry->lines[i].path, &entry->lines[i]);
    }
    for (size_t i = 0; i < list.count; i++) {
        struct span path = span_of(list.items[i].path);
        const struct history_line *own = table_get(&lines, path);
        const struct history_line *line = own ?: find_above(&lines, path);
        table_put(&shared, path, &list.items[i]);
        if (line && (line->kind == HISTORY_MERGED_OPAQUE || (own && own->kind == HISTORY_MERGED)))
            take_shared(baseline, path, &list.items[i], entry->number, first);
    }
    /* What the apply removed under a deleted directory is in no list of the host any more. */
    for (const struct history_line *line = entry->lines; line < entry->lines + entry->count;
         line++) {
        if (line->kind != HISTORY_WRITTEN || table_get(&shared, line->path))
            continue;
        const struct change *above = find_above(&shared, line->path);
        if (above && above->is_opaque)
            take_shared(baseline, line->path, NULL, entry->number, first);
    }
    table_free(&lines, NULL);
    table_free(&shared, NULL);
    return true;
}

/* `inherited` is that file's text: each number between spaces. */
static bool is_own_apply(const struct copy *copy, struct span inherited,
                         const struct history_entry *entry)
{
    AUTO_FREE char *word = mem_format(" %" PRIu64 " ", entry->number);
    return strlist_has(&copy->layers, entry->layers.items[0]) ||
           span_search(inherited, span_of(word)) < inherited.len;
}

/* Applies after the time `until` are passed over. */
static bool load_bases(struct baseline *baseline, const struct copy *copy, uint64_t until,
                       struct error *err)
{
    AUTO(free_records) struct records records = {0};
    AUTO_HISTORY struct history history = {0};
    AUTO_BUF struct buf inherited = {0};

    TRY(load_records(&records, copy, err) && history_load(&history, copy, err) &&
        read_stored(copy, "inherited", &inherited, err));
    baseline->has_applies = history.count > 0;
    take_records(baseline, &records, 0);
    for (size_t i = 0; i < history.count && history.items[i].number <= until; i++) {
        if (is_own_apply(copy, buf_span(&inherited), &history.items[i]))
            take_own_apply(baseline, copy, &history.items[i]);
        else
            TRY(take_relatives_apply(baseline, copy, &history.items[i], err));
        take_records(baseline, &records, history.items[i].number);
    }
    return true;
}

bool baseline_load(struct baseline *baseline, const struct copy *copy, struct error *err)
{
    return baseline_end_run(copy, err) && load_marks(baseline, copy, err) &&
           load_bases(baseline, copy, UINT64_MAX, err);
}

static void add_record(struct buf *out, const char *layer, uint64_t apply,
                       const struct version *version, const char *path)
{
    buf_printf(out, "%s %" PRIu64 " ", layer, apply);
    version_format(out, version);
    buf_printf(out, "%s%c", path, 0);
}

/*
 * The file `run` has the time at which the run began, and then a key for each fact about the host:
 * that a path exists, that a directory has this inode, and that it has this mode. The file
 * `covered` has a key for each fact that baseline_add_covered is told. Keys are FNV-1a.
 */
static uint64_t key_add(uint64_t key, struct span bytes)
{
    for (size_t i = 0; i < bytes.len; i++)
        key = (key ^ (unsigned char)bytes.ptr[i]) * UINT64_C(0x100000001b3);
    return key;
}

static uint64_t key_of(const char *path)
{
    return key_add(UINT64_C(0xcbf29ce484222325), span_of(path));
}

static uint64_t key_with(uint64_t key, uint64_t number)
{
    return key_add(key_add(key, SPAN("//")), TABLE_KEY(number));
}

static uint64_t covered_key(const char *path, bool is_opaque)
{
    return key_add(key_of(path), is_opaque ? SPAN("///opaque") : SPAN("///covered"));
}

void baseline_add_covered(struct buf *covered, const char *path, bool is_opaque)
{
    const uint64_t keys[] = {covered_key(path, false), covered_key(path, true)};
    buf_add(covered, span_make(keys, sizeof keys[0] * (is_opaque ? 2 : 1)));
}

bool baseline_save_covered(const struct copy *copy, const struct buf *covered, struct error *err)
{
    return write_stored(copy, "covered", covered, err);
}

struct listing {
    struct buf keys;
    uint64_t directory; /* the key of the one that is being read, with a slash */
    struct strlist *git_dirs;
};

static void add_key(struct listing *listing, uint64_t key)
{
    buf_add(&listing->keys, TABLE_KEY(key));
}

static bool list_directory(void *context, const char *path, int fd, struct error *err)
{
    struct listing *listing = context;
    struct stat status;

    if (fstat(fd, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s", path);
    uint64_t key = key_of(path);
    listing->directory = key_add(key, SPAN("/"));
    add_key(listing, key);
    add_key(listing, key_with(key, status.st_ino));
    add_key(listing, key_with(key_with(key, status.st_ino), status.st_mode));
    return true;
}

static bool list_entry(void *context, const char *path, int fd, const char *name, unsigned type,
                       struct error *err)
{
    struct listing *listing = context;
    (void)fd;
    (void)err;
    add_key(listing, key_add(listing->directory, span_of(name)));
    if (type == DT_DIR && strcmp(name, ".git") == 0)
        strlist_take(listing->git_dirs, tree_join(path, name));
    return true;
}

/* Marks where a guarded path leads, and each link and directory on the way, existing or not. Says
 * whether the host has something at its end. */
static bool mark_guarded(struct baseline *baseline, const char *guarded)
{
    AUTO_FREE char *unread = mem_strdup(guarded);
    AUTO_BUF struct buf path = {0};
    int links = 0;

    for (struct span rest = span_of(unread); rest.len && links < LINKS_MAX;) {
        struct span name = span_take_until(&rest, '/');
        size_t above = buf_len(&path);
        char target[PATH_MAX];

        if (span_equal(name, SPAN("..")) && above)
            buf_truncate(&path, (size_t)(strrchr(buf_text(&path), '/') - buf_bytes(&path)));
        if (!name.len || span_equal(name, SPAN(".")) || span_equal(name, SPAN("..")))
            continue;
        buf_printf(&path, "/%.*s", SPAN_ARGS(name));
        add_marks(baseline, buf_span(&path), MARK_LEADS_TO_GUARDED);
        ssize_t length = readlink(buf_text(&path), target, sizeof target);
        if (length <= 0)
            continue;
        add_marks(baseline, buf_span(&path), MARK_GUARDED);
        buf_truncate(&path, target[0] == '/' ? 0 : above);
        char *next = mem_format("%.*s/%.*s", (int)length, target, SPAN_ARGS(rest));
        mem_free(unread);
        unread = next;
        rest = span_of(unread);
        links++;
    }
    add_marks(baseline, buf_span(&path), MARK_GUARDED);
    return version_at(buf_text(&path)).mode != 0;
}

static bool write_marks(struct baseline *baseline, const struct copy *copy, struct error *err)
{
    AUTO_BUF struct buf text = {0};
    struct table_cursor cursor = {0};

    for (const struct marks *marks; (marks = table_next(&baseline->marks, &cursor));)
        buf_printf(&text, "%c%s%c", '0' + marks->set, marks->path, 0);
    return write_stored(copy, "marks", &text, err);
}

bool baseline_list_shown(const struct copy *copy, struct strlist *paths, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};
    struct table_cursor cursor = {0};

    TRY(load_marks(&baseline, copy, err));
    for (const struct marks *marks; (marks = table_next(&baseline.marks, &cursor));) {
        if (marks->set & MARK_SHOWN)
            STRLIST_ADD(paths, marks->path);
    }
    return true;
}

bool baseline_add_shown(const struct copy *copy, const struct strlist *paths, struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};

    TRY(load_marks(&baseline, copy, err));
    for (size_t i = 0; i < paths->count; i++)
        add_marks(&baseline, span_of(paths->items[i]), MARK_SHOWN);
    return write_marks(&baseline, copy, err);
}

static bool save_marks(const struct copy *copy, const struct strlist *hidden,
                       const struct strlist *guarded, const struct strlist *found,
                       struct error *err)
{
    AUTO_BASELINE struct baseline baseline = {0};

    TRY(load_marks(&baseline, copy, err));
    for (size_t i = 0; i < hidden->count; i++)
        add_marks(&baseline, span_of(hidden->items[i]), MARK_HIDDEN);
    for (size_t i = 0; i < guarded->count; i++)
        mark_guarded(&baseline, guarded->items[i]);
    for (size_t i = 0; i < found->count; i++)
        mark_guarded(&baseline, found->items[i]);
    return write_marks(&baseline, copy, err);
}

/* The host's git directory that the copy's `.git` file in `top` leads to or into, or NULL. */
static char *find_named_git_dir(const struct change *file, const char *top)
{
    AUTO_BUF struct buf text = {0};
    struct error ignored;

    if (!S_ISREG(file->copy.mode) || !file_read(file->source, PATH_MAX, &text, &ignored))
        return NULL;
    struct span name = git_path_in(buf_span(&text));
    span_take_prefix(&name, SPAN("gitdir: "));
    AUTO_FREE char *path = mem_strdup(span_starts_with(name, SPAN("/")) ? "" : top);
    char *found = NULL;
    /* By spelling, since the host may lack `top`. commits.h guards a file that goes by a link. */
    while (name.len) {
        AUTO_FREE char *part = span_dup(span_take_until(&name, '/'));
        AUTO_FREE char *above = path;
        path = strcmp(part, "..") == 0 && above[0] ? path_parent(above)
                                                   : mem_format("%s/%s", above, part);
        AUTO_FREE char *head = tree_join(path, "HEAD");
        if (!part[0] || strcmp(part, ".") == 0) {
            mem_free(path);
            path = TAKE(above);
        } else if (S_ISREG(version_at(head).mode)) {
            mem_free(found);
            found = mem_strdup(path);
        }
    }
    return found;
}

/* What git's settings would name if the copy's `.git` were in `place`. */
static void add_named_in(struct strlist *named, const struct change *change, const char *place,
                         const char *home)
{
    AUTO_FREE char *top = path_parent(change->path);
    AUTO_FREE char *git_dir = find_named_git_dir(change, top);
    if (git_dir)
        git_add_named_for(named, git_dir, place, home);
    else
        git_add_named_by_user(named, place, home);
}

static void add_named_by(struct strlist *named, const struct change *change, const char *home)
{
    if (S_ISDIR(change->host.mode) && !strstr(change->path, "/.git/")) {
        AUTO_FREE char *git = tree_join(change->path, ".git");
        mode_t mode = version_at(git).mode;
        if (S_ISDIR(mode))
            git_add_named(named, git, home);
        else if (mode)
            git_add_named_by_link(named, change->path, home);
    }
    if (strcmp(basename(change->path), ".git") != 0 || !change->copy.mode ||
        (S_ISDIR(change->copy.mode) && S_ISDIR(change->host.mode)))
        return;
    /* Settings such as a relative core.hooksPath name files in a new checkout too. */
    AUTO_FREE char *top = path_parent(change->path);
    add_named_in(named, change, top, home);
}

/* Whether it takes this new `.git` to name `path`, unlike a config file or an absolute path. */
static bool is_named_anew(const struct change *change, const char *path, const char *home)
{
    AUTO_STRLIST struct strlist anywhere = {0};

    REQUIRE(!change->host.mode && strcmp(basename(change->path), ".git") == 0);
    add_named_in(&anywhere, change, "/dev/null", home);
    return !strlist_has(&anywhere, path);
}

/* Marks what the links at and under the host's guarded `path` lead to. */
/* NOLINTNEXTLINE(misc-no-recursion): the path gets longer, up to PATH_MAX. */
static void mark_links(struct baseline *baseline, const char *path, bool is_top)
{
    AUTO_STRLIST struct strlist names = {0};
    mode_t mode = version_at(path).mode;

    if (S_ISLNK(mode)) {
        AUTO_FREE char *real = realpath(path, NULL);
        /* A link to a directory above it, such as the whole project, is no setting. */
        if (real && path_is_within(path, real))
            return;
        mark_guarded(baseline, path);
        if (real && is_top)
            mark_links(baseline, real, false);
    }
    if (!S_ISDIR(mode) || span_ends_with(span_of(path), SPAN("/.claude/worktrees")) ||
        !tree_list_at(path, &names))
        return;
    for (size_t i = 0; i < names.count; i++) {
        AUTO_FREE char *below = tree_join(path, names.items[i]);
        mark_links(baseline, below, false);
    }
}

/* The user may have linked a hook or a setting to one of the agent's files since the run. */
static void mark_linked_from(struct baseline *baseline, const char *directory)
{
    AUTO_REPOSITORY struct repository repository = {0};

    for (const char *const *name = names_settings; *name; name++) {
        AUTO_FREE char *path = tree_join(directory, *name);
        mark_links(baseline, path, true);
    }
    if (!repository_at(&repository, directory))
        return;
    for (const char *const *name = names_git_settings; *name; name++) {
        AUTO_FREE char *path = tree_join(repository.common_dir, *name);
        mark_links(baseline, path, true);
    }
}

void baseline_mark_named(struct baseline *baseline, const struct change_list *list)
{
    const char *home = getenv("HOME") ?: "/";

    for (size_t i = 0; i < list->count; i++) {
        AUTO_STRLIST struct strlist named = {0};
        const struct change *change = &list->items[i];
        add_named_by(&named, change, home);
        for (size_t at = 0; at < named.count; at++) {
            /* P7: an earlier apply may have brought it, when it was an ordinary file. */
            if (mark_guarded(baseline, named.items[at]) &&
                is_named_anew(change, named.items[at], home))
                add_marks(baseline, span_of(change->path), MARK_GUARDED);
            AUTO_FREE char *real = realpath(named.items[at], NULL);
            /* core.hooksPath may be the top itself, all of which is guarded then. */
            if (real && !path_is_within(change->path, real))
                mark_links(baseline, real, true);
        }
        if (S_ISDIR(change->host.mode) && (change->copy.mode || change->parent == i) &&
            !strstr(change->path, "/.git/"))
            mark_linked_from(baseline, change->path);
    }
}

static uint64_t read_clock(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return version_time(now);
}

bool baseline_begin_run(const struct copy *copy, const struct strlist *hidden,
                        const struct strlist *guarded, struct strlist *git_dirs, struct error *err)
{
    struct listing listing = {.git_dirs = git_dirs};
    AUTO(fs_scan_free)
    struct fs_scan survey = {
        .on_directory = list_directory, .on_entry = list_entry, .context = &listing};
    const char *home = getenv("HOME");

    TRY(baseline_end_run(copy, err));
    uint64_t began = read_clock(CLOCK_REALTIME);
    add_key(&listing, began);
    bool is_listed = true;
    for (size_t i = 0; is_listed && i < copy->roots.count; i++)
        is_listed = fs_scan_tree(&survey, copy->roots.items[i], home ? home : "/", err);
    is_listed = is_listed && save_marks(copy, hidden, guarded, &survey.runnable, err) &&
                write_stored(copy, "run", &listing.keys, err);
    buf_free(&listing.keys);

    /* Files get their times from a clock that lags by up to a tick, which is 10 ms at most. */
    for (int i = 0; i < 20 && read_clock(CLOCK_REALTIME_COARSE) <= began; i++)
        usleep(1000);
    return is_listed;
}

struct run {
    uint64_t began;
    uint64_t *keys; /* sorted */
    size_t count;
    uint64_t deleted_bytes;
};

static int compare_keys(const void *a, const void *b)
{
    return (*(const uint64_t *)a > *(const uint64_t *)b) -
           (*(const uint64_t *)a < *(const uint64_t *)b);
}

static bool had(const struct run *run, uint64_t key)
{
    return bsearch(&key, run->keys, run->count, sizeof key, compare_keys) != NULL;
}

/* What the host had at the path throughout the run. */
static struct version original_of(const struct change *change, const struct change *parent,
                                  const struct run *run)
{
    const struct version unknown = {.mode = VERSION_UNKNOWN};
    struct version host = change->host;
    uint64_t key = key_of(change->path);

    /* The user made it during the run. It takes a whiteout to show that the agent saw it. */
    if (!had(run, key))
        return change->is_whiteout && host.mode ? unknown : (struct version){0};
    if (S_ISDIR(host.mode)) {
        /* If the user changed the mode, the copy's may be only the old one. */
        if (S_ISDIR(change->copy.mode) && !had(run, key_with(key_with(key, host.inode), host.mode)))
            host.mode = change->copy.mode;
        return host;
    }
    /* A file that arrives with its directory keeps its ctime. */
    bool is_unchanged = host.mode && host.changed <= run->began &&
                        had(run, key_with(key_of(parent->path), parent->host.inode));
    return is_unchanged ? host : unknown;
}

/* No digest is stored of what may be a secret, nor of git's own files, which are many and large. */
static bool wants_digest(const struct change *change, struct run *run)
{
    REQUIRE(change->host.size <= VERSION_DIGEST_MAX && !change->is_hidden &&
            !strstr(change->path, "/.git/"));
    if (change->copy.mode)
        return true;
    run->deleted_bytes += MAX(change->host.size, 16 * KIB);
    return run->deleted_bytes <= DELETED_DIGESTS_MAX;
}

static bool add_base(struct buf *records, const struct copy *copy, const struct base *old,
                     const struct version *version, const char *path, struct error *err)
{
    /* A record that says nothing new would only keep a relative's apply from moving the base. */
    if (version->mode || old->version.mode)
        add_record(records, copy->layers.items[copy->own_layer], old->apply, version, path);
    return buf_len(records) <= STORED_MAX - 2 * PATH_MAX ||
           FAIL(err, "the copy %s changes too many paths to compare; its files are in %s",
                copy->name, copy->store);
}

/* Adds a record for each path that the run covered anew. */
static bool record_covered(struct buf *records, const struct baseline *baseline,
                           const struct copy *copy, struct change_list *list, struct run *run,
                           struct error *err)
{
    /* Whether the agent saw nothing of the host's under the path. */
    AUTO_FREE bool *was_opaque = mem_array(list->count, sizeof was_opaque[0]);

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        const struct change *parent = &list->items[change->parent];
        const struct base *base = find_base(baseline, change->path);
        struct version original = {0};

        change->is_hidden =
            parent->is_hidden || (baseline_marks(baseline, change->path) & MARK_HIDDEN);
        was_opaque[i] = was_opaque[change->parent] || had(run, covered_key(change->path, true));
        if (base->is_held || !change->is_in_upper || had(run, covered_key(change->path, false)))
            continue;
        if (!was_opaque[change->parent])
            original = original_of(change, parent, run);
        if (wants_digest(change, run))
            version_add_digest(&original, change->path);
        TRY(add_base(records, copy, base, &original, change->path, err));
    }
    return true;
}

/*
 * And for each that neither side has any more, under a directory that the agent deleted. What the
 * user makes there later is then not taken for a file that the agent deleted (P8).
 */
static bool record_gone(struct buf *records, const struct baseline *baseline,
                        const struct copy *copy, const struct change_list *list, struct error *err)
{
    struct table listed = {0};
    struct table_cursor cursor = {0};
    bool is_added = true;

    for (size_t i = 0; i < list->count; i++)
        table_put(&listed, span_of(list->items[i].path), &list->items[i]);
    for (const struct base *base; is_added && (base = table_next(&baseline->bases, &cursor));) {
        struct span path = span_of(base->path);
        const struct change *above = table_get(&listed, path) ? NULL : find_above(&listed, path);
        if (above && above->is_opaque)
            is_added = add_base(records, copy, base, &(struct version){0}, base->path, err);
    }
    table_free(&listed, NULL);
    return is_added;
}

static bool read_whole_records(const struct copy *copy, struct buf *records, struct error *err)
{
    TRY(read_stored(copy, "base", records, err));
    while (buf_len(records) && buf_bytes(records)[buf_len(records) - 1])
        buf_truncate(records, buf_len(records) - 1);
    return true;
}

bool baseline_end_run(const struct copy *copy, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, "run");
    AUTO_BASELINE struct baseline baseline = {0};
    AUTO_CHANGE_LIST struct change_list list = {0};
    AUTO_BUF struct buf keys = {0};
    AUTO_BUF struct buf records = {0};

    TRY(read_stored(copy, "run", &keys, err));
    if (buf_len(&keys) < sizeof(uint64_t))
        return true;
    TRY(read_stored(copy, "covered", &keys, err));
    uint64_t *numbers = (uint64_t *)(void *)buf_bytes(&keys);
    struct run run = {numbers[0], numbers + 1, buf_len(&keys) / sizeof(uint64_t) - 1};
    qsort(run.keys, run.count, sizeof run.keys[0], compare_keys);
    TRY(load_marks(&baseline, copy, err) && load_bases(&baseline, copy, UINT64_MAX, err) &&
        layers_scan(copy, &list, err) && read_whole_records(copy, &records, err));
    return record_covered(&records, &baseline, copy, &list, &run, err) &&
           record_gone(&records, &baseline, copy, &list, err) &&
           write_stored(copy, "base", &records, err) && tree_remove(AT_FDCWD, path, err);
}

bool baseline_inherit(const struct copy *fork, const struct copy *origin, struct error *err)
{
    AUTO_HISTORY struct history history = {0};
    AUTO_BUF struct buf inherited = {0};
    AUTO_BUF struct buf own = {0};

    TRY(history_load(&history, origin, err) && read_stored(origin, "inherited", &inherited, err));
    for (size_t i = 0; i < history.count; i++) {
        if (is_own_apply(origin, buf_span(&inherited), &history.items[i]))
            buf_printf(&own, " %" PRIu64 " ", history.items[i].number);
    }
    return write_stored(fork, "inherited", &own, err);
}

bool baseline_rewind(const struct copy *fork, uint64_t taken, struct error *err)
{
    AUTO_BASELINE struct baseline then = {0};
    AUTO_BASELINE struct baseline now = {0};
    AUTO_CHANGE_LIST struct change_list list = {0};
    AUTO_BUF struct buf records = {0};

    TRY(load_bases(&now, fork, UINT64_MAX, err));
    if (!now.has_applies)
        return true;
    TRY(load_bases(&then, fork, taken, err) && layers_scan(fork, &list, err));
    for (struct change *change = list.items; change < list.items + list.count; change++) {
        const struct version applied = baseline_version(&now, change);
        const struct version original = baseline_version(&then, change);
        uint64_t apply = find_base(&now, change->path)->apply;
        if (apply > taken && !version_is_unchanged(&applied, &change->host, change->path))
            add_record(&records, fork->layers.items[0], apply, &original, change->path);
    }
    return baseline_save_settled(fork, &records, err);
}

void baseline_settle(struct baseline *baseline, const struct copy *copy, struct change *change,
                     struct buf *records)
{
    struct base *base = base_for(baseline, span_of(change->path));

    /* Of any size, since each resumed run changes the file's ctime. */
    version_add_digest(&change->copy, change->source);
    set_base(base, change->copy, base->apply, copy->own_layer);
    base->is_recorded = true;
    if (records)
        add_record(records, copy->layers.items[copy->own_layer], base->apply, &change->copy,
                   change->path);
}

bool baseline_save_settled(const struct copy *copy, const struct buf *records, struct error *err)
{
    AUTO_BUF struct buf all = {0};

    if (!buf_len(records))
        return true;
    /* Forks share the file, so it is replaced. */
    TRY(copy_mark_layer_used(copy, err) && read_whole_records(copy, &all, err));
    if (buf_len(records) > STORED_MAX - buf_len(&all))
        return FAIL(err, "the copy %s changes too many paths to compare; its files are in %s",
                    copy->name, copy->store);
    buf_add(&all, buf_span(records));
    return write_stored(copy, "base", &all, err);
}

void baseline_add_record(struct buf *records, const char *path, struct version host)
{
    if (host.size <= VERSION_DIGEST_MAX)
        version_add_digest(&host, path);
    add_record(records, HELD, 0, &host, path);
}

bool baseline_append(const struct copy *copy, struct span records, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, "base");
    AUTO_FD int fd = open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0600);
    if (fd < 0)
        return FAIL_ERRNO(err, "cannot write %s", path);
    return file_write_fd(fd, records, err) || FAIL_WITHIN(err, "%s", path);
}
