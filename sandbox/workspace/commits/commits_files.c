#include "sandbox/workspace/commits/commits_files.h"

#include "common/encode.h"
#include "sandbox/files/file_names.h"
#include "sandbox/files/path.h"
#include "sandbox/files/path_set.h"
#include "sandbox/git/git_keys.h"

/* Files that commits.c merges, and caches and temporary files that git creates again. */
static const char *const own_names[] = {
    "HEAD",       "refs",          "refs/*",      "packed-refs*",    "reftable",       "reftable/*",
    "index",      "sharedindex.*", "objects",     "objects/*",       "logs",           "logs/*",
    "lfs",        "lfs/*",         "config",      "config.worktree", "shallow",        "ORIG_HEAD",
    "FETCH_HEAD", "*_EDITMSG",     "MERGE_RR",    "rr-cache",        "rr-cache/*",     "gc.pid",
    "gc.log",     "info/refs",     "description", "branches",        "hooks/*.sample", "*.lock",
    NULL};
/* Files that git writes for an editor or for a moment, and does not always remove. */
static const char *const scratch_files[] = {"ADD_EDIT.patch",   "addp-hunk-edit.diff",
                                            "EDIT_DESCRIPTION", "index.stash.*",
                                            "gitk.cache",       NULL};
/* These mean nothing outside an operation. Git leaves the first two behind, as after a stash. */
static const char *const leftover_files[] = {"AUTO_MERGE", "REBASE_HEAD", "MERGE_MODE", "BISECT_*",
                                             NULL};
/* Claude Code notes in CLAUDE_BASE the commit at which its worktree began. */
static const char *const plain_files[] = {"info/exclude", "info/sparse-checkout", "locked",
                                          "CLAUDE_BASE", NULL};
static const char *const plain_directories[] = {"hooks",   "info",      "worktrees",
                                                "modules", "modules/*", NULL};
/* The state of an unfinished merge, rebase, cherry-pick, revert, am or bisect. */
static const char *const operation_files[] = {
    "MERGE_HEAD",  "MERGE_MSG",  "MERGE_MODE",       "MERGE_AUTOSTASH",
    "AUTO_MERGE",  "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD",
    "REBASE_HEAD", "BISECT_*",   "rebase-merge/*",   "rebase-apply/*",
    "sequencer/*", NULL};
static const char *const operation_directories[] = {"rebase-merge", "rebase-apply", "sequencer",
                                                    NULL};
/* Every command of a to-do list but `exec`. */
static const char *const todo_commands[] = {
    "",      "#*",    "pick",   "p",    "revert", "edit", "e",     "reword", "r",
    "fixup", "f",     "squash", "s",    "break",  "b",    "label", "l",      "reset",
    "t",     "merge", "m",      "noop", "drop",   "d",    NULL};

/* An unreadable file counts as one that does not match. */
static bool file_matches(const struct layered *directory, const char *path,
                         const char *const *patterns)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    REQUIRE(text);
    for (struct span rest = span_of(text); rest.len;) {
        AUTO_FREE char *line = span_dup(span_trim(span_take_until(&rest, '\n')));
        REQUIRE(!line[0] || (git_key_matches(line, patterns) && !strstr(line, "..")));
    }
    return true;
}

static bool is_harmless_todo(const struct layered *directory, const char *path)
{
    AUTO_FREE char *text = layered_read_text(directory, path);
    REQUIRE(text);
    for (struct span rest = span_of(text); rest.len;) {
        struct span line = span_trim(span_take_until(&rest, '\n'));
        AUTO_FREE char *command = span_dup(span_take_until(&line, ' '));
        REQUIRE(git_key_matches(command, todo_commands));
    }
    return true;
}

static bool is_written(const struct layered *directory, const char *path)
{
    struct layered_entry entry = layered_find_path(directory, path);
    return entry.is_own && entry.type;
}

/* `git rebase --continue` runs the commands in these files, and writes the refs that they name. */
bool commits_is_harmless_operation(const struct layered *directory)
{
    const struct {
        const char *path;
        const char *const *lines; /* NULL for a to-do list */
    } files[] = {
        {"rebase-merge/git-rebase-todo"},
        {"sequencer/todo"},
        {"rebase-merge/strategy", GIT_LIST("ort", "recursive")},
        {"rebase-merge/head-name", GIT_LIST("refs/heads/*", "detached HEAD")},
        {"rebase-merge/refs-to-delete", GIT_LIST("refs/rewritten/*")},
        {"sequencer/opts", GIT_LIST("[[]options]", "* = true", "* = false", "mainline = [0-9]")},
    };
    /* A later commit or `--continue` applies these stashes and patches, and moves these refs. */
    const char *const *always_guarded = GIT_LIST("MERGE_AUTOSTASH", "rebase-merge/autostash",
                                                 "rebase-apply", "rebase-merge/update-refs");

    for (; *always_guarded; always_guarded++)
        REQUIRE(!is_written(directory, *always_guarded));
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        if (is_written(directory, files[i].path))
            REQUIRE(files[i].lines ? file_matches(directory, files[i].path, files[i].lines)
                                   : is_harmless_todo(directory, files[i].path));
    }
    AUTO_FREE char *options = layered_read_text(directory, "sequencer/opts");
    return options && !strcasestr(options, "strategy");
}

bool commits_rebase_matches(const struct git_dir *git_dir, const struct git_state *refs)
{
    AUTO_LAYERED struct layered directory = layered_open(git_dir->root, git_dir->path);

    for (const char *const *name = GIT_LIST("rebase-merge", "rebase-apply"); *name; name++) {
        AUTO_LAYERED struct layered rebase = layered_descend(&directory, *name);
        AUTO_FREE char *branch = layered_read_text(&rebase, "head-name");
        AUTO_FREE char *start = layered_read_text(&rebase, "orig-head");
        /* `git am` keeps its state in rebase-apply too, and names no branch. */
        if (is_written(&directory, *name) && layered_find(&rebase, "head-name").type)
            REQUIRE(branch && start &&
                    (strcmp(branch, "detached HEAD") == 0 ||
                     git_value_equal(git_state_get(refs, branch), start)));
    }
    return true;
}

static bool is_not_hex_digit(char c)
{
    return !hex_is_digit(c);
}

static bool add_ids_in(const struct layered *parent, const char *name, struct strlist *ids,
                       struct error *err)
{
    AUTO_LAYERED struct layered directory = layered_descend(parent, name);
    AUTO_STRLIST struct strlist files = {0};

    TRY(layered_list(&directory, true, &files, err));
    for (size_t i = 0; i < files.count; i++) {
        AUTO_FREE char *text = name[0] || git_key_matches(files.items[i], operation_files)
                                   ? layered_read_text(&directory, files.items[i])
                                   : NULL;
        for (struct span rest = span_of(text);
             span_take_while(&rest, is_not_hex_digit), rest.len;) {
            struct span word = span_take_while(&rest, hex_is_digit);
            if (git_is_object_id(word))
                strlist_take(ids, span_dup(word));
        }
    }
    return true;
}

bool commits_add_operation_ids(const struct layered *directory, struct strlist *ids,
                               struct error *err)
{
    for (const char *const *name = operation_directories; *name; name++)
        TRY(add_ids_in(directory, *name, ids, err));
    return add_ids_in(directory, "", ids, err);
}

static bool has_entries(const struct layered_root *root, const char *path)
{
    AUTO_LAYERED struct layered directory = layered_open(root, path);
    AUTO_STRLIST struct strlist names = {0};
    struct error ignored;

    if (!layered_list(&directory, false, &names, &ignored))
        return true;
    for (size_t i = 0; i < names.count; i++) {
        if (layered_find(&directory, names.items[i]).type)
            return true;
    }
    return false;
}

/* A `.git` file decides which configuration and hooks git uses in its directory. */
static enum commits_treatment treat_git_file(const struct commits *commits, const char *path)
{
    const struct layered_root *root = layered_root_of(commits->copy, path);
    const struct git_dir *named = table_get(&commits->pointers, span_of(path));
    AUTO_FREE char *top = path_parent(path);
    struct layered_types types = layered_types(root, path);

    if (strlen(top) > strlen(root->host) && names_is_guarded(top + strlen(root->host) + 1))
        return COMMITS_GUARDED;
    /* Without the `.git` file, the directory's files would belong to the repository above. */
    if (!types.copy)
        return strcmp(top, root->host) == 0 || has_entries(root, top) ? COMMITS_GUARDED
                                                                      : COMMITS_ORDINARY;
    bool is_usable = named && (named->outcome == OUTCOME_CHANGED ||
                               (named->outcome == OUTCOME_CREATED && named->is_selected));
    /* Git fails in the whole repository if a submodule's core.worktree names another directory. */
    is_usable =
        is_usable && (named->common != named || !named->top || strcmp(named->top, top) == 0);
    return is_usable && !types.host ? COMMITS_ORDINARY : COMMITS_GUARDED;
}

/* Git writes through a link, so an entry is harmless only with the type that git gives it. */
static bool has_type(const struct git_dir *git_dir, const char *path, mode_t type)
{
    struct layered_types types = layered_types(git_dir->root, path);
    return (!types.copy || types.copy == type) && (!types.host || types.host == type);
}

static bool is_leftover(const struct git_dir *git_dir, const char *name)
{
    REQUIRE(git_key_matches(name, leftover_files));
    /* The host's operation counts too: the agent may have finished it, and removed them. */
    for (const char *const *sign = git_operation_names; *sign; sign++) {
        struct layered_types types = layered_types_in(git_dir->root, git_dir->path, *sign);
        REQUIRE(!types.copy && !types.host);
    }
    return true;
}

static bool is_word_character(char c)
{
    return ascii_is_alnum(c) || c == '-' || c == '_';
}

/* Accepts only names like git's own. Through a link, any other could be a project's settings. */
static bool is_operation_file(const char *name)
{
    struct span rest = span_of(name);

    REQUIRE(git_key_matches(name, operation_files));
    if (git_key_matches(name, GIT_LIST("rebase-*/*", "sequencer/*")))
        span_take_until(&rest, '/');
    return span_all(rest, is_word_character) || span_equal(rest, SPAN("git-rebase-todo.backup"));
}

static enum commits_treatment treat_entry(const struct commits *commits,
                                          const struct git_dir *git_dir, const char *path,
                                          const char *name)
{
    bool is_operation_directory = git_key_matches(name, operation_directories);

    if (!name[0])
        return git_dir->outcome == OUTCOME_CREATED ? COMMITS_ORDINARY : COMMITS_SKIP;
    if (git_key_matches(name, own_names) || git_key_matches(name, scratch_files) ||
        is_leftover(git_dir, name))
        return COMMITS_SKIP;
    if (is_operation_directory || is_operation_file(name)) {
        if (!git_dir->takes_operation ||
            !has_type(git_dir, path, is_operation_directory ? S_IFDIR : S_IFREG))
            return COMMITS_SKIP;
        /* These names could turn the operation's directory into a repository. */
        if (git_key_matches(name, GIT_LIST("*/HEAD", "*/config", "*/commondir", "*/.git")))
            return COMMITS_SKIP;
        return git_dir->is_operation_guarded ? COMMITS_GUARDED : COMMITS_ORDINARY;
    }
    if (git_dir->common != git_dir && git_key_matches(name, GIT_LIST("gitdir", "commondir")))
        return git_dir_is_sound_worktree(commits, git_dir) ? COMMITS_ORDINARY : COMMITS_GUARDED;
    return (git_key_matches(name, plain_files) && has_type(git_dir, path, S_IFREG)) ||
                   (git_key_matches(name, plain_directories) && has_type(git_dir, path, S_IFDIR))
               ? COMMITS_ORDINARY
               : COMMITS_GUARDED;
}

enum commits_treatment commits_treatment(const struct commits *commits, const char *path)
{
    const struct git_dir *git_dir = path_find_nearest(&commits->by_path, span_of(path));
    if (!git_dir)
        return treat_git_file(commits, path);
    if (git_dir->outcome == OUTCOME_INVALID)
        return COMMITS_GUARDED;
    /* Git leaves nothing of a worktree that it removes, so only deletions are taken. */
    if (git_dir->outcome == OUTCOME_REMOVED)
        return git_dir->is_selected && !layered_types(git_dir->root, path).copy ? COMMITS_ORDINARY
                                                                                : COMMITS_SKIP;
    if (!git_dir_is_kept(git_dir) || (git_dir->outcome == OUTCOME_CREATED && !git_dir->is_selected))
        return COMMITS_SKIP;
    const char *name = path + strlen(git_dir->path);
    return treat_entry(commits, git_dir, path, name + (name[0] == '/'));
}
