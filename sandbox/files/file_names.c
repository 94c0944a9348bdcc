#include "sandbox/files/file_names.h"

#include "common/error.h"
#include "common/span.h"

const char *const names_settings[] = {
    ".claude", ".vscode", ".mcp.json", ".envrc",        ".codex", ".cursor",
    ".gemini", ".idea",   ".zed",      ".devcontainer", ".husky", ".pre-commit-config.yaml",
    NULL};

const char *const names_git_settings[] = {"config", "config.worktree", "commondir", "hooks", NULL};

static const struct {
    struct span name;
    enum name_kind kind;
    const char *directory; /* how the path of its directory ends, or NULL for anywhere */
} credential_files[] = {
    {SPAN_INIT(".flaskenv"), NAME_DOTENV},
    {SPAN_INIT(".secrets"), NAME_DOTENV},
    {SPAN_INIT(".Renviron"), NAME_DOTENV},
    {SPAN_INIT(".npmrc"), NAME_NPMRC},
    {SPAN_INIT(".netrc"), NAME_CREDENTIAL},
    {SPAN_INIT("_netrc"), NAME_CREDENTIAL},
    {SPAN_INIT(".pypirc"), NAME_CREDENTIAL},
    {SPAN_INIT(".pgpass"), NAME_CREDENTIAL},
    {SPAN_INIT(".my.cnf"), NAME_CREDENTIAL},
    {SPAN_INIT(".s3cfg"), NAME_CREDENTIAL},
    {SPAN_INIT(".dockercfg"), NAME_CREDENTIAL},
    {SPAN_INIT(".terraformrc"), NAME_CREDENTIAL},
    {SPAN_INIT(".vault-token"), NAME_CREDENTIAL},
    {SPAN_INIT(".git-credentials"), NAME_CREDENTIAL},
    {SPAN_INIT(".credentials.json"), NAME_CREDENTIAL},
    {SPAN_INIT(".claude.json"), NAME_CREDENTIAL},
    {SPAN_INIT("credentials.tfrc.json"), NAME_CREDENTIAL},
    {SPAN_INIT("application_default_credentials.json"), NAME_CREDENTIAL},
    {SPAN_INIT("id_rsa"), NAME_CREDENTIAL},
    {SPAN_INIT("id_dsa"), NAME_CREDENTIAL},
    {SPAN_INIT("id_ecdsa"), NAME_CREDENTIAL},
    {SPAN_INIT("id_ecdsa_sk"), NAME_CREDENTIAL},
    {SPAN_INIT("id_ed25519"), NAME_CREDENTIAL},
    {SPAN_INIT("id_ed25519_sk"), NAME_CREDENTIAL},
    {SPAN_INIT("auth.json"), NAME_LOGIN, "/.codex"},
    {SPAN_INIT("auth.json"), NAME_LOGIN, "/.composer"},
    {SPAN_INIT("auth.json"), NAME_LOGIN, "/.config/composer"},
    {SPAN_INIT("auth.json"), NAME_LOGIN, "/.config/containers"},
    {SPAN_INIT("auth.json"), NAME_LOGIN, "/share/opencode"},
    {SPAN_INIT("oauth_creds.json"), NAME_LOGIN, "/.gemini"},
    {SPAN_INIT("credentials"), NAME_LOGIN, "/.aws"},
    {SPAN_INIT("credentials"), NAME_LOGIN, "/.cargo"},
    {SPAN_INIT("credentials"), NAME_LOGIN, "/.gem"},
    {SPAN_INIT("credentials"), NAME_LOGIN, "/.config/git"},
    {SPAN_INIT("credentials.toml"), NAME_LOGIN, "/.cargo"},
    {SPAN_INIT("credentials.db"), NAME_LOGIN, "/gcloud"},
    {SPAN_INIT("access_tokens.db"), NAME_LOGIN, "/gcloud"},
    {SPAN_INIT("msal_token_cache.json"), NAME_LOGIN, "/.azure"},
    {SPAN_INIT("config.json"), NAME_LOGIN, "/.docker"},
    {SPAN_INIT("config"), NAME_LOGIN, "/.kube"},
    {SPAN_INIT("hosts.yml"), NAME_LOGIN, "/.config/gh"},
    {SPAN_INIT("config.yml"), NAME_LOGIN, "/glab-cli"},
    {SPAN_INIT("hosts.json"), NAME_LOGIN, "/github-copilot"},
    {SPAN_INIT("apps.json"), NAME_LOGIN, "/github-copilot"},
    {SPAN_INIT("auth.toml"), NAME_LOGIN, "/pypoetry"},
    {SPAN_INIT("token"), NAME_LOGIN, "/.cache/huggingface"},
    {SPAN_INIT("stored_tokens"), NAME_LOGIN, "/.cache/huggingface"},
};

/* Every file in these directories is a login, under a name that cannot be predicted. */
static const char *const login_directories[] = {"/.aws/sso/cache", "/.aws/cli/cache", NULL};

/* A name with one of these words, such as .env.example, is meant to be shared. */
static const char *const examples[] = {"example", "sample", "template", "dist", "defaults", NULL};
/* The suffixes that editors, patch, git mergetool and people give to a backup. */
static const char *const copies[] = {"bak", "backup", "old", "orig", "save", "tmp", "copy", NULL};

static bool is_among(struct span word, const char *const *list)
{
    while (*list && !span_equal(word, span_of(*list)))
        list++;
    return *list;
}

/* The text after the last dot. A leading dot starts no extension. */
static struct span extension_of(struct span name)
{
    const char *dot = name.len ? memrchr(name.ptr, '.', name.len) : NULL;
    return dot && dot != name.ptr ? span_skip(name, (size_t)(dot + 1 - name.ptr)) : SPAN("");
}

static bool take_suffix(struct span *name, struct span suffix)
{
    return name->len > suffix.len && span_drop_suffix(name, suffix);
}

static bool is_separator(char c)
{
    return c == '.' || c == '-' || c == '_' || c == ' ';
}

static bool is_not_separator(char c)
{
    return !is_separator(c);
}

static struct span last_word(struct span text)
{
    struct span word = SPAN("");
    while (span_take_while(&text, is_separator), text.len)
        word = span_take_while(&text, is_not_separator);
    return word;
}

static bool is_dotenv(struct span name)
{
    static const struct span stems[] = {SPAN_INIT(".env"), SPAN_INIT(".envrc"),
                                        SPAN_INIT(".dev.vars")};
    for (size_t i = 0; name.ptr[0] == '.' && i < COUNT_OF(stems); i++) {
        struct span rest = span_skip(name, stems[i].len);
        if (!span_equal_nocase(span_head(name, stems[i].len), stems[i]) ||
            (rest.len && !is_separator(rest.ptr[0]) && !ascii_is_digit(rest.ptr[0])))
            continue;
        return !is_among(last_word(rest), examples);
    }
    /* prod.env, and prod.env.local */
    take_suffix(&name, SPAN(".local"));
    return take_suffix(&name, SPAN(".env")) && !is_among(last_word(name), examples);
}

/* Removes one backup suffix from `name`. Vim's swap and undo files are binary. */
static bool take_copy_mark(struct span *name, bool *is_binary)
{
    struct span extension = extension_of(*name);
    bool is_swap = extension.len == 3 && span_starts_with(extension, SPAN("sw")) &&
                   extension.ptr[2] >= 'a' && extension.ptr[2] <= 'p';

    if (is_swap || span_equal(extension, SPAN("un~")) || span_equal(extension, SPAN("kate-swp"))) {
        name->len -= extension.len + 1;
        return *is_binary = true;
    }
    if (name->len > 2 && name->ptr[0] == '#' && take_suffix(name, SPAN("#")))
        return span_take_prefix(name, SPAN("#"));
    if (take_suffix(name, SPAN("~")) || take_suffix(name, SPAN(" copy")) ||
        take_suffix(name, SPAN("___jb_old___")) || take_suffix(name, SPAN("___jb_tmp___")))
        return true;
    /* Numbered backups: .npmrc.1, .npmrc.20250102, and .npmrc.~1~ without its last "~". */
    struct span number = extension;
    span_take_prefix(&number, SPAN("~"));
    REQUIRE(is_among(extension, copies) || (number.len && span_all(number, ascii_is_digit)));
    name->len -= extension.len + 1;
    return true;
}

static enum name_kind kind_of(struct span directory, struct span name)
{
    for (size_t i = 0; i < COUNT_OF(credential_files); i++) {
        if (name.len && name.ptr[0] == credential_files[i].name.ptr[0] &&
            span_equal(name, credential_files[i].name) &&
            span_ends_with(directory, span_of(credential_files[i].directory)))
            return credential_files[i].kind;
    }
    return name.len && is_dotenv(name) ? NAME_DOTENV : NAME_ORDINARY;
}

static enum name_kind classify(struct span directory, struct span name)
{
    for (const char *const *login = login_directories; *login; login++) {
        if (span_ends_with(directory, span_of(*login)))
            return NAME_LOGIN;
    }
    /* A backup has the kind of its original, so .env.example.bak is not hidden. */
    bool is_binary = false;
    while (take_copy_mark(&name, &is_binary))
        continue;
    enum name_kind kind = kind_of(directory, name);
    /* Vim puts a dot before the name: .id_rsa.swp, and ..env.un~ */
    if (!kind && is_binary && span_take_prefix(&name, SPAN(".")))
        kind = kind_of(directory, name);
    return kind && kind != NAME_LOGIN && is_binary ? NAME_CREDENTIAL : kind;
}

enum name_kind names_kind_in(const char *directory, const char *name)
{
    return classify(span_of(directory), span_of(name));
}

enum name_kind names_kind(const char *path)
{
    /* The table's directories start with a slash, so that only whole components match. */
    AUTO_FREE char *rooted = mem_format("/%s", path);
    const char *slash = strrchr(rooted, '/');
    return classify(span_make(rooted, (size_t)(slash - rooted)), span_of(slash + 1));
}

bool names_is_hidden(const char *path)
{
    return names_kind(path) != NAME_ORDINARY;
}

bool names_is_in_package(const char *path)
{
    static const char *const directories[] = {"node_modules", "site-packages", NULL};
    for (struct span rest = span_of(path); rest.len;) {
        if (is_among(span_take_until(&rest, '/'), directories))
            return rest.len > 0;
    }
    return false;
}

/* `rest` follows ".git/". Returns the end of the guarded component, or NULL if it has none. */
static const char *find_git_setting(struct span rest)
{
    /* A submodule's name may have any number of components, and a branch may be named "config". */
    bool is_nested = span_starts_with(rest, SPAN("modules/"));
    if (span_take_prefix(&rest, SPAN("worktrees/"))) {
        span_take_until(&rest, '/');
        is_nested = span_starts_with(rest, SPAN("modules/"));
    }
    if (is_nested) {
        span_take_until(&rest, '/');
        span_take_until(&rest, '/');
    }
    do {
        struct span name = span_take_until(&rest, '/');
        if (is_among(name, names_git_settings))
            return name.ptr + name.len;
        if (span_equal(name, SPAN("refs")))
            return NULL;
    } while (is_nested && rest.len);
    return NULL;
}

size_t names_guarded_length(const char *relative)
{
    for (struct span rest = span_of(relative); rest.len;) {
        struct span name = span_take_until(&rest, '/');
        const char *end = name.ptr + name.len;
        if (span_equal(name, SPAN(".git"))) {
            end = rest.len ? find_git_setting(rest) : end;
            return end ? (size_t)(end - relative) : 0;
        }
        bool has_worktrees =
            span_equal(name, SPAN(".claude")) &&
            (span_equal(rest, SPAN("worktrees")) || span_starts_with(rest, SPAN("worktrees/")));
        if (is_among(name, names_settings) && !has_worktrees)
            return (size_t)(end - relative);
    }
    return 0;
}

bool names_is_settings(const char *name)
{
    return is_among(span_of(name), names_settings);
}

bool names_is_guarded(const char *relative)
{
    return names_guarded_length(relative) > 0;
}
