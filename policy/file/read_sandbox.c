/* An agent's `sandbox`, and the flags that stand for its keys. */
#include <limits.h>
#include <stdlib.h>

#include "common/encode.h"
#include "common/quantity.h"
#include "common/variable.h"
#include "policy/file/load.h"
#include "policy/file/sections.h"

/* Below these not even a shell starts, and the likely cause is a missing unit. */
#define MEMORY_MIN (8 * MIB)
#define PIDS_MIN 4
#define PIDS_MAX 4194304
#define KEEP_MAX 128

static KEY_READER(read_workspace)
{
    for (size_t i = 0; i < WORKSPACE_COUNT; i++) {
        if (span_equal_nocase(node->text, span_of(workspace_names[i]))) {
            *(enum workspace_access *)into = (enum workspace_access)i;
            return true;
        }
    }
    return FAIL(err, "the workspace is the working directory; write how the agent gets it: write, "
                     "copy, read or none");
}

static KEY_READER(read_home)
{
    bool is_persistent = span_equal_nocase(node->text, SPAN("persistent"));
    *(enum home_mode *)into = is_persistent ? HOME_PERSISTENT : HOME_PRIVATE;
    return is_persistent || span_equal_nocase(node->text, SPAN("private")) ||
           FAIL(err, "the home is private or persistent; write one of those");
}

static KEY_READER(read_path)
{
    AUTO_FREE char *path = reader_path(reader, node->text, err);
    TRY(path);
    strlist_add_once(into, span_of(path));
    return true;
}

static KEY_READER(read_workspace_path)
{
    /* It would be taken for a file's name, and so protect nothing. */
    if (span_contains(node->text, '*'))
        return FAIL(err, "a path here takes no wildcard; name each file, or their directory");
    if (node->text.len == 0 || span_starts_with(node->text, SPAN("~/")))
        return read_path(reader, node, into, err);
    strlist_add_once(into, node->text);
    return true;
}

/* Makes a path start at the home directory. A shell has already expanded the ~ of a flag. */
static bool take_home_path(struct span *path, struct error *err)
{
    struct span home = span_of(getenv("HOME")), rest = *path;
    AUTO_BUF struct buf stored = {0};

    span_drop_suffix(&home, SPAN("/"));
    if (span_take_prefix(&rest, SPAN("~/")) ||
        (home.len && span_take_prefix(&rest, home) && span_take_prefix(&rest, SPAN("/"))))
        *path = rest;
    rest = *path;
    bool is_plain = rest.len && rest.ptr[0] != '~' && rest.ptr[0] != '$' &&
                    span_all(rest, ascii_is_not_control) && !span_contains(rest, '*');
    percent_encode(&stored, rest);
    while (is_plain && rest.len) {
        struct span name = span_take_until(&rest, '/');
        is_plain = name.len && !span_equal(name, SPAN(".")) && !span_equal(name, SPAN(".."));
    }
    if (!is_plain)
        return FAIL(err, "this is not a path under the home directory; write one like "
                         "~/.cache/tool/, with no \"..\" and no wildcard");
    return buf_len(&stored) <= NAME_MAX ||
           FAIL(err, "this path is too long; name a directory above it");
}

static KEY_READER(read_keep)
{
    struct sandbox_settings *settings = into;
    struct span path = node->text;
    TRY(take_home_path(&path, err));
    strlist_add_once(reader->file.service ? &settings->service_keep : &settings->keep, path);
    return settings->keep.count + settings->service_keep.count <= KEEP_MAX ||
           FAIL(err, "an agent keeps at most %d paths; name the directories above them", KEEP_MAX);
}

static KEY_READER(read_import_path)
{
    struct span path = node->text;
    TRY(take_home_path(&path, err));
    span_drop_suffix(&path, SPAN("/"));
    strlist_add_once(into, path);
    return true;
}

static KEY_READER(read_pattern)
{
    strlist_add_once(into, node->text);
    return node->text.len || FAIL(err, "this pattern is empty; write one like model or \"*.md\"");
}

static KEY_READER(read_variable)
{
    TRY(variable_check(node->text, err));
    *(char **)into = span_dup(node->text);
    return true;
}

static KEY_READER(read_import)
{
    static const struct key_spec keys[] = {
        {"paths", read_import_path, SHAPE_TEXTS, "[.tool/settings.json]", .is_required = true,
         .offset = offsetof(struct import_setting, paths)},
        {"only", read_pattern, SHAPE_TEXTS, "[model, theme]",
         .offset = offsetof(struct import_setting, only)},
        {"warn", read_pattern, SHAPE_TEXTS, "[hooks]",
         .offset = offsetof(struct import_setting, warn)},
        {"variable", read_variable, SHAPE_TEXT, "TOOL_HOME",
         .offset = offsetof(struct import_setting, variable)},
        {0},
    };
    struct sandbox_settings *settings = into;
    struct import_setting *import = APPEND(settings->imports, settings->import_count);

    import->is_from_service = reader->file.service != NULL;
    if (node->kind == NODE_TEXT)
        return read_import_path(reader, node, &import->paths, err);
    /* P1: an empty list must not come to mean that everything passes. */
    return !reader_keys(reader, node, keys, import) || !node_get(node, "only") ||
           import->only.count ||
           FAIL(err, "\"only\" lists nothing; list what may pass, or remove this entry");
}

/* P1 */
bool sandbox_check_variable(const struct policy *policy, const struct agent *agent,
                            struct span variable, struct error *err)
{
    if (policy_backend_reads_variable(policy, variable))
        return FAIL(err, "%.*s opens Vault or the store, so it cannot pass into the sandbox",
                    SPAN_ARGS(variable));
    const struct credential *credential = policy_credential_reading(policy, agent, variable);
    return !credential ||
           FAIL(err,
                "%.*s holds the secret of the credential \"%s\", so it cannot pass into the "
                "sandbox; grant the credential instead",
                SPAN_ARGS(variable), credential->name);
}

static KEY_READER(read_env)
{
    TRY(variable_check(node->text, err));
    TRY(sandbox_check_variable(reader->policy, reader->policy->run_agent, node->text, err));
    strlist_add_once(into, node->text);
    return true;
}

static KEY_READER(read_memory)
{
    uint64_t *bytes = into;
    TRY(quantity_parse_size(node->text, bytes, err));
    return *bytes >= MEMORY_MIN ||
           FAIL(err, "the limit on memory is under %zuM; write one like 4G", MEMORY_MIN / MIB);
}

static KEY_READER(read_pids)
{
    uint64_t *count = into;
    TRY(quantity_parse_number(node->text, count, err));
    return (*count >= PIDS_MIN && *count <= PIDS_MAX) ||
           FAIL(err, "the limit on processes is out of range; write %d to %d", PIDS_MIN, PIDS_MAX);
}

#define FIELD(name) .offset = offsetof(struct sandbox_settings, name)

static const struct key_spec keys[] = {
    {"workspace", read_workspace, SHAPE_TEXT, "read", FIELD(workspace)},
    {"read", read_path, SHAPE_TEXTS, "[/srv/data]", FIELD(read)},
    {"write", read_path, SHAPE_TEXTS, "[/srv/output]", FIELD(write)},
    {"protect", read_workspace_path, SHAPE_TEXTS, "[Makefile]", FIELD(protect)},
    {"hide", read_workspace_path, SHAPE_TEXTS, "[keys.json]", FIELD(hide)},
    {"show", read_workspace_path, SHAPE_TEXTS, "[.env.test]", FIELD(show)},
    {"env", read_env, SHAPE_TEXTS, "[EDITOR]", FIELD(env)},
    {"memory", read_memory, SHAPE_TEXT, "4G", FIELD(memory)},
    {"pids", read_pids, SHAPE_TEXT, "1024", FIELD(pids)},
    {"home", read_home, SHAPE_TEXT, "persistent", FIELD(home)},
    {"keep", read_keep, SHAPE_TEXTS, "[~/.cache/tool/]"},
    {"import", read_import, SHAPE_TEXTS_OR_MAPS, "[~/.vimrc]"},
    {0},
};

KEY_READER(section_sandbox)
{
    struct sandbox_settings *settings = &((struct agent_part *)into)->agent->sandbox;
    reader_keys(reader, node, keys, settings);
    return settings->home != HOME_PRIVATE || !settings->keep.count ||
           FAIL(err, "`home: private` keeps nothing, so `keep` has no effect; remove one of them");
}

bool sandbox_settings_set(struct sandbox_settings *settings, struct policy *policy, const char *key,
                          const char *value, struct error *err)
{
    const struct node node = {NODE_TEXT, .text = span_of(value)};
    for (const struct key_spec *row = keys; row->name; row++) {
        if (strcmp(row->name, key) == 0)
            return row->read(&(struct policy_reader){policy}, &node, (char *)settings + row->offset,
                             err);
    }
    return FAIL(err, "a sandbox has no setting \"%s\"", key);
}
