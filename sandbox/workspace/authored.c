#include "sandbox/workspace/authored.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/encode.h"
#include "common/file.h"
#include "common/state.h"
#include "policy/writable.h"
#include "sandbox/view/survey.h"
#include "sandbox/workspace/overlay_internal.h"
#include "sandbox/workspace/tracked.h"
#include "sandbox/workspace/version.h"

#define DIRECTORY "authored/1"

/* Where the content of `path` is recorded, for mem_free; or NULL. */
static char *record_path(const char *path)
{
    AUTO_BUF struct buf name = {0};
    struct version version = version_at(path);

    if (!writable_state() || !S_ISREG(version.mode) || version.size > TRACKED_SIZE_MAX)
        return NULL;
    version_add_digest(&version, path);
    hex_encode(&name, TABLE_KEY(version.digest));
    return version.has_digest ? mem_format("%s/" DIRECTORY "/%s", writable_state(), buf_text(&name))
                              : NULL;
}

bool authored_has(const char *path)
{
    AUTO_FREE char *record = record_path(path);
    return record && access(record, F_OK) == 0;
}

static void add(const char *record)
{
    AUTO_FREE char *directory = record ? path_parent(record) : NULL;
    struct error ignored;
    (void)!(record && file_make_folder(directory, STATE_FOLDER_MODE, &ignored) &&
            file_replace_unsynced(record, SPAN(""), 0600, &ignored));
}

/* P1: what `show` lets one run read may be the user's secrets, with an edit of the agent's. */
static void record_live(const struct view *view, const struct plan *plan)
{
    AUTO_WORDS struct words before = {0};
    AUTO_WORDS struct words after = {0};
    AUTO_WORDS struct words records = {0};

    watcher_update(view->watcher, false);
    watcher_list_agents_files(view->watcher, &before);
    for (size_t i = 0; i < before.count; i++)
        words_take(&records, record_path(before.of[i]) ?: mem_strdup(""));
    /* The user may have written to one while it was read. */
    watcher_update(view->watcher, false);
    watcher_list_agents_files(view->watcher, &after);
    for (size_t i = 0; i < before.count; i++) {
        if (records.of[i][0] && words_has(&after, before.of[i]) &&
            !hidden_is_shown(&view->hidden, plan, before.of[i]))
            add(records.of[i]);
    }
}

/* Only the agent writes to the upper layer, and `apply` takes a file from there as it is. */
static void record_copy(const struct view *view, const struct plan *plan, const struct mount *root)
{
    AUTO(survey_free) struct survey survey = {0};
    AUTO_FREE char *link = overlay_layer_path(root, "0", "");
    AUTO_FREE char *upper = realpath(link, NULL);
    struct error ignored;

    if (!upper || !survey_tree(&survey, upper, plan->home, &ignored))
        return;
    for (size_t i = 0; i < survey.hidden.count; i++) {
        AUTO_FREE char *host = mem_format("%s%s", root->path, survey.hidden.of[i] + strlen(upper));
        AUTO_FREE char *record =
            hidden_is_shown(&view->hidden, plan, host) ? NULL : record_path(survey.hidden.of[i]);
        add(record);
    }
}

void authored_record(const struct view *view, const struct plan *plan)
{
    if (view->guards)
        record_live(view, plan);
    for (size_t i = 0; i < plan->mount_count; i++) {
        if (plan->mounts[i].kind == MOUNT_COPY)
            record_copy(view, plan, &plan->mounts[i]);
    }
}
