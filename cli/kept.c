/* postern kept: lists and removes what `sandbox.keep` has kept. */
#include <stdio.h>
#include <stdlib.h>

#include "cli/cmdline/document.h"
#include "cli/cmdline/options.h"
#include "common/log.h"
#include "common/state.h"
#include "common/text.h"
#include "sandbox/files/tree.h"
#include "sandbox/home/keep.h"

static json_t *describe(const char *state, const struct keep_entry *entry)
{
    AUTO_STRLIST struct strlist paths = {0};
    uint64_t size = keep_measure(state, entry->id, &paths);
    json_t *names = mem_check(json_array());

    for (size_t i = 0; i < paths.count; i++)
        json_array_append_new(names, json_any_text(paths.items[i]));
    return mem_check(json_pack("{so so so so ss so sI so}", "id", json_any_text(entry->id), "agent",
                               json_any_text(entry->agent), "workspace",
                               entry->workspace[0] ? json_any_text(entry->workspace) : json_null(),
                               "mode", json_any_text(entry->mode), "status",
                               entry->is_in_use ? "in use"
                               : entry->is_gone ? "gone"
                                                : "idle",
                               "used_at", json_time(entry->used_at), "bytes", (json_int_t)size,
                               "paths", names));
}

static enum status list(const struct arguments *arguments, struct error *err)
{
    static const struct document_column columns[] = {
        {"ID", "id"},     {"AGENT", "agent"},  {"MODE", "mode"},           {"STATUS", "status"},
        {"SIZE", "size"}, {"USED", "used_at"}, {"WORKSPACE", "workspace"}, {0}};
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    AUTO(keep_list_free) struct keep_list entries = {0};
    json_auto_t *rows = mem_check(json_array());

    if (!state || !keep_list(&entries, state, err))
        return STATUS_FAILED;
    for (size_t i = 0; i < entries.count; i++) {
        json_t *row = describe(state, &entries.items[i]);
        double bytes = json_number_value(json_object_get(row, "bytes"));
        if (!arguments_has(arguments, "json"))
            json_object_set_new(row, "size", json_sprintf("%.1fM", bytes / MIB));
        json_array_append_new(rows, row);
    }
    if (arguments_has(arguments, "json"))
        document_print(rows, 0);
    else
        document_print_table(rows, columns);
    return STATUS_GOOD;
}

const struct command command_kept_list = {
    .name = "kept list",
    .summary = "List the conversations, settings and caches that runs have kept",
    .details =
        "There is one entry for each workspace, agent and --workspace mode. --json adds its paths.",
    .takes_json = true,
    .run = list,
};

/* Whether an ID, or the path of a workspace that may be gone, names the entry. */
static bool is_named(const struct keep_entry *entry, const char *name)
{
    struct error ignored;
    AUTO_FREE char *path = state_absolute(name, &ignored);
    AUTO_FREE char *real = path && name[0] ? tree_resolve(path) : NULL;
    return strcmp(entry->id, name) == 0 || (real && strcmp(entry->workspace, real) == 0);
}

static bool is_chosen(const struct keep_entry *entry, const struct arguments *arguments)
{
    const char *agent = arguments_value(arguments, "agent");
    bool is_gone_wanted = arguments_has(arguments, "gone");

    REQUIRE(!agent || strcmp(agent, entry->agent) == 0);
    for (size_t i = 0; i < arguments->operand_count; i++) {
        if (is_named(entry, arguments->operands[i]))
            return true;
    }
    return arguments_has(arguments, "all") || (is_gone_wanted && entry->is_gone) ||
           (!is_gone_wanted && !arguments->operand_count && is_named(entry, "."));
}

/* A mistyped name removes nothing at all. */
static bool check_names(const struct keep_list *entries, const struct arguments *arguments,
                        struct error *err)
{
    bool means_here = !arguments->operand_count && !arguments_has(arguments, "all") &&
                      !arguments_has(arguments, "gone");
    for (size_t i = 0; i < arguments->operand_count + means_here; i++) {
        const char *name = means_here ? "." : arguments->operands[i];
        bool is_found = false;
        for (const struct keep_entry *entry = entries->items;
             entry < entries->items + entries->count; entry++)
            is_found |= is_named(entry, name) && is_chosen(entry, arguments);
        if (!is_found)
            return FAIL(err, "nothing is kept for %s; see `postern kept list`",
                        means_here ? "this directory" : name);
    }
    return true;
}

static enum status rm(const struct arguments *arguments, struct error *err)
{
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    AUTO(keep_list_free) struct keep_list entries = {0};
    enum status status = STATUS_GOOD;

    if (!state || !keep_list(&entries, state, err) || !check_names(&entries, arguments, err))
        return STATUS_FAILED;
    for (size_t i = 0; i < entries.count; i++) {
        const struct keep_entry *entry = &entries.items[i];
        AUTO_BUF struct buf workspace = {0};
        struct error why;
        if (!is_chosen(entry, arguments))
            continue;
        text_add_escaped(&workspace, span_of(entry->workspace[0] ? entry->workspace : "none"));
        if (keep_remove(state, entry->id, &why)) {
            printf("removed %s (agent %s, mode %s, workspace %s)\n", entry->id, entry->agent,
                   entry->mode, buf_text(&workspace));
        } else {
            log_line("%s", why.text);
            status = STATUS_FAILED;
        }
    }
    return status;
}

const struct command command_kept_rm = {
    .name = "kept rm",
    .operands = "[ID|DIRECTORY]...",
    .summary = "Delete what runs have kept",
    .details = "With no operand it means this directory. What a run is using stays.",
    .flags =
        (const struct flag[]){
            {"agent", "NAME", "Delete only what this agent has kept"},
            {"gone", NULL, "Delete what is kept for workspaces that no longer exist"},
            {"all", NULL, "Delete what is kept for every workspace"},
            {0},
        },
    .run = rm,
};
