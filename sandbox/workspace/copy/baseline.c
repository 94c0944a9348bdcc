#include "sandbox/workspace/copy/baseline.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/state.h"
#include "sandbox/files/path.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/apply_journal.h"
#include "sandbox/workspace/copy/path_marks.h"

/* `rm -rf` must not make the end of a run read the whole tree. */
#define DELETED_DIGESTS_MAX (64 * MIB)

/* In the record of a held change, this stands in place of a layer's id. */
#define HELD "-"

struct path_base {
    struct version version;
    char *source;     /* the layer's file, if that is the base and has yet to be read */
    uint64_t apply;   /* the number of the last apply that moved the base, or 0 */
    size_t layer;     /* the layer that was being written when the base was set */
    bool is_recorded; /* a run has set it since that apply */
    bool is_held;
    char path[];
};

/* A line of the file `base`. It counts in each copy that has the layer. */
struct base_record {
    size_t layer;
    uint64_t apply;
    bool is_held;
    struct version version;
    struct span path;
};

struct base_records {
    struct buf text;
    struct base_record *items;
    size_t count;
};

static struct path_base *base_for(struct baseline *baseline, struct span path)
{
    struct path_base *base = table_get(&baseline->bases, path);
    if (!base) {
        base = mem_alloc(sizeof *base + path.len + 1);
        memcpy(base->path, path.ptr, path.len);
        base->layer = SIZE_MAX;
        table_put(&baseline->bases, path, base);
    }
    return base;
}

static void set_base(struct path_base *base, struct version version, uint64_t apply, size_t layer)
{
    mem_free(TAKE(base->source));
    base->version = version;
    base->apply = apply;
    base->layer = layer;
    base->is_recorded = false;
}

static void free_base(void *base)
{
    mem_free(((struct path_base *)base)->source);
    mem_free(base);
}

static const struct path_base *find_base(const struct baseline *baseline, const char *path)
{
    static const struct path_base nothing;
    const struct path_base *base = table_get(&baseline->bases, span_of(path));
    return base ? base : &nothing;
}

struct version baseline_version(const struct baseline *baseline, const struct change *change)
{
    const struct path_base *base = find_base(baseline, change->path);
    struct version version = base->version;

    if (base->source && version.inode != change->copy.inode)
        version_for_record(&version, base->source);
    return version;
}

bool baseline_is_applied(const struct baseline *baseline, const char *path)
{
    const struct path_base *base = find_base(baseline, path);
    return base->apply && !base->is_recorded;
}

void baseline_free(struct baseline *baseline)
{
    table_free(&baseline->bases, free_base);
    path_marks_free(&baseline->marks);
}

/* The layer's number in the copy, or the number of layers if the copy lacks it. */
static size_t find_layer(const struct copy *copy, struct span id)
{
    size_t layer = 0;
    while (layer < copy->layers.count && !span_equal(id, span_of(copy->layers.items[layer])))
        layer++;
    return layer;
}

static void free_records(struct base_records *records)
{
    buf_free(&records->text);
    mem_free(records->items);
}

static bool load_records(struct base_records *records, const struct copy *copy, struct error *err)
{
    TRY(copy_read_file(copy, "base", &records->text, err));
    /* A last record without its NUL was cut off by a kill, and is ignored. */
    for (struct span rest = buf_span(&records->text); span_contains(rest, 0);) {
        struct base_record record = {.path = span_take_until(&rest, 0)};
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

static void take_records(struct baseline *baseline, const struct base_records *records,
                         uint64_t apply)
{
    for (const struct base_record *record = records->items;
         record < records->items + records->count; record++) {
        struct path_base *base = record->apply == apply ? base_for(baseline, record->path) : NULL;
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

/* `shared` is the path's state in the layers from `first` down, or NULL if they hide it. */
static void take_shared(struct baseline *baseline, struct span path, const struct change *shared,
                        uint64_t apply, size_t first)
{
    struct path_base *base = base_for(baseline, path);

    /* A base that was set after the fork is newer than the shared one, so keep it. */
    if (base->layer < first)
        return;
    set_base(base, shared ? shared->copy : (struct version){0}, apply, first);
    base->source = shared && shared->source ? mem_strdup(shared->source) : NULL;
}

static bool take_relatives_apply(struct baseline *baseline, const struct copy *copy,
                                 const struct history_entry *entry, struct error *err)
{
    AUTO_CHANGE_LIST struct change_list list = {0};
    AUTO_PATH_TABLE struct table lines = {0};
    AUTO_PATH_TABLE struct table shared = {0};
    size_t first = 0;

    while (first < copy->layers.count && !strlist_has(&entry->layers, copy->layers.items[first]))
        first++;
    TRY(layers_scan(copy, first, &list, err));
    for (size_t i = 0; i < entry->count; i++) {
        if (entry->lines[i].kind != HISTORY_WRITTEN)
            table_put(&lines, entry->lines[i].path, &entry->lines[i]);
    }
    for (size_t i = 0; i < list.count; i++) {
        struct span path = span_of(list.items[i].path);
        const struct history_line *own = table_get(&lines, path);
        const struct history_line *line = path_find_nearest(&lines, path);
        table_put(&shared, path, &list.items[i]);
        if (line && (line->kind == HISTORY_MERGED_OPAQUE || (own && own->kind == HISTORY_MERGED)))
            take_shared(baseline, path, &list.items[i], entry->number, first);
    }
    /* Files that the apply removed under a deleted directory are not in `list` any more. */
    for (const struct history_line *line = entry->lines; line < entry->lines + entry->count;
         line++) {
        if (line->kind != HISTORY_WRITTEN || table_get(&shared, line->path))
            continue;
        const struct change *above = path_find_nearest(&shared, line->path);
        if (above && above->is_opaque)
            take_shared(baseline, line->path, NULL, entry->number, first);
    }
    return true;
}

/* `inherited` is the text of that file: the number of each apply, between spaces. */
static bool is_own_apply(const struct copy *copy, struct span inherited,
                         const struct history_entry *entry)
{
    AUTO_FREE char *word = mem_format(" %" PRIu64 " ", entry->number);
    return strlist_has(&copy->layers, entry->layers.items[0]) ||
           span_search(inherited, span_of(word)) < inherited.len;
}

/* Ignores the applies after the time `until`. */
static bool load_bases(struct baseline *baseline, const struct copy *copy, uint64_t until,
                       struct error *err)
{
    AUTO(free_records) struct base_records records = {0};
    AUTO_HISTORY struct apply_history history = {0};
    AUTO_BUF struct buf inherited = {0};

    TRY(load_records(&records, copy, err) && history_load(&history, copy, err) &&
        copy_read_file(copy, "inherited", &inherited, err));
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
    return baseline_end_run(copy, err) && path_marks_load(&baseline->marks, copy, err) &&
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
 * The file `run` has the time at which the run began, and then an FNV-1a hash (a key) for each fact
 * about the host: that a path exists, that a directory has this inode, and that it has this mode.
 * The file `covered` has a key for each fact that baseline_add_covered is given.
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
    return copy_write_file(copy, "covered", covered, err);
}

struct host_listing {
    struct buf keys;
    uint64_t directory; /* the key of the one that is being read, with a slash */
    struct strlist *git_dirs;
};

static void add_key(struct host_listing *listing, uint64_t key)
{
    buf_add(&listing->keys, TABLE_KEY(key));
}

static bool list_directory(void *context, const char *path, int fd, struct error *err)
{
    struct host_listing *listing = context;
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
    struct host_listing *listing = context;
    (void)fd;
    (void)err;
    add_key(listing, key_add(listing->directory, span_of(name)));
    if (type == DT_DIR && strcmp(name, ".git") == 0)
        strlist_take(listing->git_dirs, tree_join(path, name));
    return true;
}

bool baseline_begin_run(const struct copy *copy, const struct strlist *hidden,
                        const struct strlist *guarded, struct strlist *git_dirs, struct error *err)
{
    struct host_listing listing = {.git_dirs = git_dirs};
    AUTO(fs_scan_free)
    struct fs_scan scan = {
        .on_directory = list_directory, .on_entry = list_entry, .context = &listing};
    const char *home = getenv("HOME");

    TRY(baseline_end_run(copy, err));
    uint64_t began = version_now(CLOCK_REALTIME);
    add_key(&listing, began);
    bool is_listed = true;
    for (size_t i = 0; is_listed && i < copy->roots.count; i++)
        is_listed = fs_scan_tree(&scan, copy->roots.items[i], home ? home : "/", err);
    is_listed = is_listed && path_marks_save_run(copy, hidden, guarded, &scan.runnable, err) &&
                copy_write_file(copy, "run", &listing.keys, err);
    buf_free(&listing.keys);

    /* File times lag by up to a 10 ms tick. Wait, so that every later change is after `began`. */
    for (int i = 0; i < 20 && version_now(CLOCK_REALTIME_COARSE) <= began; i++)
        usleep(1000);
    return is_listed;
}

struct run_start {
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

static bool has_key(const struct run_start *run, uint64_t key)
{
    return bsearch(&key, run->keys, run->count, sizeof key, compare_keys) != NULL;
}

/* The host's version throughout the run, or VERSION_UNKNOWN if the user changed it meanwhile. */
static struct version original_of(const struct change *change, const struct change *parent,
                                  const struct run_start *run)
{
    const struct version unknown = {.mode = VERSION_UNKNOWN};
    struct version host = change->host;
    uint64_t key = key_of(change->path);

    /* The user made the path during the run. Only a whiteout proves that the agent saw it. */
    if (!has_key(run, key))
        return change->is_whiteout && host.mode ? unknown : (struct version){0};
    if (S_ISDIR(host.mode)) {
        /* If the user changed the mode, the copy's may be only the old one. */
        if (S_ISDIR(change->copy.mode) &&
            !has_key(run, key_with(key_with(key, host.inode), host.mode)))
            host.mode = change->copy.mode;
        return host;
    }
    /* A file keeps its ctime when its directory is replaced, so check the directory's inode too. */
    bool is_unchanged = host.mode && host.changed <= run->began &&
                        has_key(run, key_with(key_of(parent->path), parent->host.inode));
    return is_unchanged ? host : unknown;
}

/* P1: a hidden file gets no stored digest. Nor do git's own files, which are many and large. */
static bool wants_digest(const struct change *change, struct run_start *run)
{
    REQUIRE(change->host.size <= VERSION_DIGEST_MAX && !change->is_hidden &&
            !strstr(change->path, "/.git/"));
    if (change->copy.mode)
        return true;
    run->deleted_bytes += MAX(change->host.size, 16 * KIB);
    return run->deleted_bytes <= DELETED_DIGESTS_MAX;
}

static bool add_base(struct buf *records, const struct copy *copy, const struct path_base *old,
                     const struct version *version, const char *path, struct error *err)
{
    /* A redundant record would only keep a relative's apply from moving the base. */
    if (version->mode || old->version.mode)
        add_record(records, copy->layers.items[copy->own_layer], old->apply, version, path);
    return buf_len(records) <= COPY_FILE_MAX - 2 * PATH_MAX ||
           FAIL(err, "the copy %s changes too many paths to compare; its files are in %s",
                copy->name, copy->store);
}

/* Adds a record for each path that this run was the first to change. */
static bool record_covered(struct buf *records, const struct baseline *baseline,
                           const struct copy *copy, struct change_list *list, struct run_start *run,
                           struct error *err)
{
    /* Whether the copy hid all of the host's files under the path. */
    AUTO_FREE bool *was_opaque = mem_array(list->count, sizeof was_opaque[0]);

    for (size_t i = 0; i < list->count; i++) {
        struct change *change = &list->items[i];
        const struct change *parent = &list->items[change->parent];
        const struct path_base *base = find_base(baseline, change->path);
        struct version original = {0};

        change->is_hidden =
            parent->is_hidden || (path_marks_get(&baseline->marks, change->path) & MARK_HIDDEN);
        was_opaque[i] = was_opaque[change->parent] || has_key(run, covered_key(change->path, true));
        if (base->is_held || !change->is_in_upper || has_key(run, covered_key(change->path, false)))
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
 * Adds an empty record for each path that neither side has any more, under a directory that the
 * agent deleted. A file that the user makes there later then does not count as deleted (P8).
 */
static bool record_gone(struct buf *records, const struct baseline *baseline,
                        const struct copy *copy, const struct change_list *list, struct error *err)
{
    AUTO_PATH_TABLE struct table listed = {0};
    struct table_cursor cursor = {0};

    for (size_t i = 0; i < list->count; i++)
        table_put(&listed, span_of(list->items[i].path), &list->items[i]);
    for (const struct path_base *base; (base = table_next(&baseline->bases, &cursor));) {
        struct span path = span_of(base->path);
        const struct change *above =
            table_get(&listed, path) ? NULL : path_find_nearest(&listed, path);
        if (above && above->is_opaque)
            TRY(add_base(records, copy, base, &(struct version){0}, base->path, err));
    }
    return true;
}

static bool read_whole_records(const struct copy *copy, struct buf *records, struct error *err)
{
    TRY(copy_read_file(copy, "base", records, err));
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

    TRY(copy_read_file(copy, "run", &keys, err));
    if (buf_len(&keys) < sizeof(uint64_t))
        return true;
    TRY(copy_read_file(copy, "covered", &keys, err));
    uint64_t *numbers = (uint64_t *)(void *)buf_bytes(&keys);
    struct run_start run = {numbers[0], numbers + 1, buf_len(&keys) / sizeof(uint64_t) - 1};
    qsort(run.keys, run.count, sizeof run.keys[0], compare_keys);
    TRY(path_marks_load(&baseline.marks, copy, err) &&
        load_bases(&baseline, copy, UINT64_MAX, err) && layers_scan(copy, 0, &list, err) &&
        read_whole_records(copy, &records, err));
    return record_covered(&records, &baseline, copy, &list, &run, err) &&
           record_gone(&records, &baseline, copy, &list, err) &&
           copy_write_file(copy, "base", &records, err) && tree_remove(AT_FDCWD, path, err);
}

bool baseline_inherit(const struct copy *fork, const struct copy *origin, struct error *err)
{
    AUTO_HISTORY struct apply_history history = {0};
    AUTO_BUF struct buf inherited = {0};
    AUTO_BUF struct buf own = {0};

    TRY(history_load(&history, origin, err) &&
        copy_read_file(origin, "inherited", &inherited, err));
    for (size_t i = 0; i < history.count; i++) {
        if (is_own_apply(origin, buf_span(&inherited), &history.items[i]))
            buf_printf(&own, " %" PRIu64 " ", history.items[i].number);
    }
    return copy_write_file(fork, "inherited", &own, err);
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
    TRY(load_bases(&then, fork, taken, err) && layers_scan(fork, 0, &list, err));
    for (struct change *change = list.items; change < list.items + list.count; change++) {
        const struct version applied = baseline_version(&now, change);
        const struct version original = baseline_version(&then, change);
        uint64_t apply = find_base(&now, change->path)->apply;
        if (apply > taken && !version_is_unchanged(&applied, &change->host, change->path))
            add_record(&records, fork->layers.items[0], apply, &original, change->path);
    }
    return baseline_save_records(fork, &records, err);
}

void baseline_take_copy(struct baseline *baseline, const struct copy *copy, struct change *change,
                        struct buf *records)
{
    struct path_base *base = base_for(baseline, span_of(change->path));

    /* Hash a file of any size, because each resumed run changes its ctime. */
    version_add_digest(&change->copy, change->source);
    set_base(base, change->copy, base->apply, copy->own_layer);
    base->is_recorded = true;
    if (records)
        add_record(records, copy->layers.items[copy->own_layer], base->apply, &change->copy,
                   change->path);
}

bool baseline_save_records(const struct copy *copy, const struct buf *records, struct error *err)
{
    AUTO_BUF struct buf all = {0};

    if (!buf_len(records))
        return true;
    /* Forks share the file by a hard link, so replace it and do not append. */
    TRY(copy_mark_layer_used(copy, err) && read_whole_records(copy, &all, err));
    if (buf_len(records) > COPY_FILE_MAX - buf_len(&all))
        return FAIL(err, "the copy %s changes too many paths to compare; its files are in %s",
                    copy->name, copy->store);
    buf_add(&all, buf_span(records));
    return copy_write_file(copy, "base", &all, err);
}

void baseline_add_record(struct buf *records, const char *path, struct version host)
{
    version_for_record(&host, path);
    add_record(records, HELD, 0, &host, path);
}

bool baseline_append(const struct copy *copy, struct span records, struct error *err)
{
    AUTO_FREE char *path = copy_path(copy, "base");
    return state_file_append(path, records, err);
}
