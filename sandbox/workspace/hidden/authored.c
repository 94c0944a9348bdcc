#include "sandbox/workspace/hidden/authored.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/digest.h"
#include "common/state.h"
#include "common/writable.h"
#include "sandbox/files/file_version.h"
#include "sandbox/files/tree.h"
#include "sandbox/view/fs_scan.h"
#include "sandbox/workspace/copy/overlay.h"
#include "sandbox/workspace/watch/watcher.h"

#define DIRECTORY "authored/1"

/* The file that records that `path` has the content of `source`, for mem_free; or NULL. */
static char *record_path(const char *path, const char *source)
{
    AUTO_BUF struct buf key = {0};
    struct version version = version_at(source);

    if (!writable_state() || !S_ISREG(version.mode) || version.size > TREE_SMALL_FILE_MAX)
        return NULL;
    version_add_digest(&version, source);
    buf_add(&key, TABLE_KEY(version.digest));
    buf_add_text(&key, path);
    const struct digest digest = digest_of(buf_span(&key));
    AUTO_FREE char *name = digest_to_hex(&digest);
    return version.has_digest ? mem_format("%s/" DIRECTORY "/%s", writable_state(), name) : NULL;
}

bool authored_has(const char *path)
{
    AUTO_FREE char *record = record_path(path, path);
    return record && access(record, F_OK) == 0;
}

static void add(const char *record)
{
    AUTO_FREE char *directory = record ? path_parent(record) : NULL;
    struct error ignored;
    (void)!(record && file_make_directory(directory, STATE_DIRECTORY_MODE, &ignored) &&
            file_replace_unsynced(record, SPAN(""), 0600, &ignored));
}

static void record_live(struct watcher *watcher)
{
    AUTO_STRLIST struct strlist before = {0};
    AUTO_STRLIST struct strlist after = {0};
    AUTO_STRLIST struct strlist records = {0};

    watcher_update(watcher, false);
    watcher_list_agents_files(watcher, &before);
    for (size_t i = 0; i < before.count; i++)
        strlist_take(&records, record_path(before.items[i], before.items[i]) ?: mem_strdup(""));
    /* Ask again, because the user may have written to a file while it was being hashed. */
    watcher_update(watcher, false);
    watcher_list_agents_files(watcher, &after);
    for (size_t i = 0; i < before.count; i++) {
        if (records.items[i][0] && strlist_has(&after, before.items[i]))
            add(records.items[i]);
    }
}

/* Only the agent writes to the upper layer, and `apply` takes a file from there unchanged. */
static void record_copy(const struct plan *plan, const struct mount *root)
{
    AUTO(fs_scan_free) struct fs_scan scan = {0};
    AUTO_FREE char *link = overlay_layer_path(root, "0", "");
    AUTO_FREE char *upper = realpath(link, NULL);
    struct error ignored;

    if (!upper || !fs_scan_tree(&scan, upper, plan->home, &ignored))
        return;
    for (size_t i = 0; i < scan.hidden.count; i++) {
        AUTO_FREE char *host = mem_format("%s%s", root->path, scan.hidden.items[i] + strlen(upper));
        AUTO_FREE char *record = record_path(host, scan.hidden.items[i]);
        add(record);
    }
}

void authored_record(const struct strlist *shown, struct watcher *watcher, const struct plan *plan)
{
    /*
     * P1: the agent can copy a shown secret into any file, so a run with `show` records nothing. A
     * copy that has had such a run can be resumed only by another such run (overlay_check_shown).
     */
    if (shown->count)
        return;
    if (plan->guards)
        record_live(watcher);
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind == MOUNT_COPY)
            record_copy(plan, &plan->mounts[i]);
    }
}
